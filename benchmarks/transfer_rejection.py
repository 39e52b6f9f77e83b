"""Score label transfer with one type missing from the reference, or alone in the tissue."""

import argparse
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from anndata import read_h5ad
from transfer_cases import DEFAULT_DATA, LABEL, attach_labels, build_query_tissue

import napari_cosmos as nc
from napari_cosmos.core.stabmap import transfer

STRICTNESS_VALUES = [0, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3]
MIN_MISSING_CELL_COUNT, MIN_SINGLE_TYPE_CELL_COUNT = 25, 80
MAX_ACCURACY_LOSS = 0.02


def predict_labels(assay, reference) -> pd.DataFrame:
    """Project once, and return each cell's label at each of `STRICTNESS_VALUES`."""
    tissue, combine = build_query_tissue(assay), transfer._combine_predictions
    with mock.patch.object(transfer, "_combine_predictions", wraps=combine) as spy:
        nc.tl.project(tissue, {"reference": reference}, label=LABEL, progress=False)
    # "unassigned" is last, where the index -1 finds it.
    classes = tissue.obs[f"stabmap_{LABEL}"].cat.categories
    columns = {s: classes[combine(*spy.call_args.args[:2], s)[0]] for s in STRICTNESS_VALUES}
    table = pd.DataFrame(columns, sorted(tissue.obs_names))
    assert (table[1] == tissue.obs[f"stabmap_{LABEL}"].astype(str)[table.index]).mean() > 0.99
    return table


def score_case(row, data_directory: Path, mode: str):
    """Yield the metric's name and its value at each strictness, for each run."""
    assay = read_h5ad(data_directory / row.case / "tissue.h5ad")
    truth = pd.read_csv(data_directory / row.case / "truth.csv", dtype=str, index_col="cell")
    truth, reference = truth.iloc[:, 0].dropna(), read_h5ad(data_directory / row.reference)
    reference = attach_labels(reference, reference.obs[row.label])
    if mode == "missing":
        is_correct = predict_labels(assay, reference).loc[truth.index].eq(truth, axis=0)
        yield "accuracy", is_correct.groupby(truth).mean().mean()
    for name, cells in truth.groupby(truth).groups.items():
        if mode == "missing" and len(cells) >= MIN_MISSING_CELL_COUNT:
            labels = predict_labels(assay, reference[reference.obs[LABEL] != name].copy())
            yield "unassigned", (labels.loc[cells] == "unassigned").mean()
        if mode == "single" and len(cells) >= MIN_SINGLE_TYPE_CELL_COUNT:
            labels = predict_labels(assay[cells].copy(), reference)
            yield "misnamed", (~labels.isin([name, "unassigned"])).mean()


def print_held_out_scores(scores: pd.DataFrame) -> None:
    """Choose the strictness on two studies, and score the third."""
    accuracy, unassigned = scores.loc["accuracy"].groupby("study").mean(), scores.loc["unassigned"]
    accuracies, rates = [], []
    for study in accuracy.index:
        others = accuracy.drop(study).mean()
        strictness = others.index[others >= others[0] - MAX_ACCURACY_LOSS].max()
        accuracies.append(accuracy.loc[study, strictness])
        rates += list(unassigned.loc[study, strictness])
        print(f"Without {study}: strictness {strictness}")
    print(f"Held out: accuracy {np.mean(accuracies):.3f}, unassigned {np.mean(rates):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["missing", "single"])
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", nc.CosmosWarning)
    runs = [
        values.rename((metric, row.study))
        for row in pd.read_csv(arguments.data / "suites.csv").query("task == 'labels'").itertuples()
        for metric, values in score_case(row, arguments.data, arguments.mode)
    ]
    scores = pd.DataFrame(runs).rename_axis(["metric", "study"]).sort_index()
    print(scores.groupby(["metric", "study"]).mean().round(3).to_string())
    runs = scores.drop("accuracy", errors="ignore")
    print(f"Mean of {len(runs)} runs:", runs.mean().round(3).to_dict())
    if arguments.mode == "missing":
        print_held_out_scores(scores)


if __name__ == "__main__":
    main()
