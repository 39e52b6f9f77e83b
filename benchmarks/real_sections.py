"""Score the defaults on the annotated sections of suites.csv, by study, and test the confidence."""

import argparse
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from accuracy import compute_ari, run_cosmos
from cases import DEFAULT_DATA, list_case_files, read_regions, show
from joblib import Parallel, delayed

import napari_cosmos as nc

CONFIDENCE_BINS = [0, 0.5, 0.7, 0.9, 1]


def measure_section(data_directory, case, seeds):
    tissue = nc.read(*list_case_files(data_directory, case))
    truth = read_regions(data_directory, case).dropna()
    # The P22 annotation leaves one further region unnamed.
    domain_count = truth.nunique() + case.endswith("p22_brain")
    untrained = run_cosmos(tissue, domain_count, seeds[0], preset="averaging")
    second, first = (run_cosmos(tissue, domain_count, seed) for seed in seeds[::-1])
    majorities = pd.crosstab(first[truth.index].astype(str), truth).idxmax(axis=1)
    is_correct = first[truth.index].astype(str).map(majorities) == truth
    confidence = tissue.obs["cosmos_domain_confidence"][truth.index]
    nc.tl.domains(tissue)
    row = {
        "ARI": np.mean([compute_ari(truth, domains) for domains in (first, second)]),
        "Untrained": compute_ari(truth, untrained),
        "Automatic number": compute_ari(truth, tissue.obs["cosmos_domain"]),
        "Regions found": majorities.nunique() / truth.nunique(),
        "Between seeds": compute_ari(first, second),
        "Smoothing": tissue.uns["cosmos"]["smoothing"],
    }
    labels = [f"Up to {limit}" for limit in CONFIDENCE_BINS[1:]]
    bins = pd.cut(confidence, CONFIDENCE_BINS, labels=labels, include_lowest=True)
    by_bin = is_correct.groupby(bins, observed=False)
    return row, pd.concat({"correct": by_bin.sum(), "all": by_bin.size()}) / len(truth)


def measure_joint(data_directory, cases, seeds):
    sections = {}
    for case in cases.split():
        sections[case] = section = anndata.read_h5ad(data_directory / case / "rna.h5ad")
        section.obs["truth"] = read_regions(data_directory, case).reindex(section.obs_names)
    joined = anndata.concat(sections, label="slide", index_unique="-")
    truth, row = joined.obs.pop("truth").dropna(), {}
    for name, is_corrected in {"Corrected": True, "Uncorrected": False}.items():
        settings = {"section": "slide", "correct_sections": is_corrected}
        runs = [run_cosmos(joined, truth.nunique(), seed, **settings) for seed in seeds]
        row[name] = np.mean([compute_ari(truth, domains) for domains in runs])
    return row


def main(argv=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA.parent, help="has suites.csv")
    parser.add_argument("--seeds", type=int, nargs=2, default=[10, 11])
    parser.add_argument("--jobs", type=int, default=-1, help="number of cases to run in parallel")
    options = parser.parse_args(argv)
    suites = pd.read_csv(options.data / "suites.csv", index_col="study")

    def map_cases(function, task):
        cases = suites["case"][suites["task"] == task]
        jobs = (delayed(function)(options.data, case, options.seeds) for case in cases)
        return Parallel(options.jobs)(jobs), cases.index

    def show_by_study(rows, studies):
        table = pd.DataFrame(list(rows), studies).groupby("study").mean()
        show(pd.concat([table, table.mean().to_frame("Mean").T]))

    results, studies = map_cases(measure_section, "domains")
    rows, fractions = zip(*results, strict=True)
    show_by_study(rows, studies)
    pooled = pd.DataFrame(list(fractions), studies).groupby("study").mean().mean()
    show(pd.DataFrame({"Cells": pooled["all"], "Accuracy": pooled["correct"] / pooled["all"]}).T)
    show_by_study(*map_cases(measure_joint, "joint"))


if __name__ == "__main__":
    main()
