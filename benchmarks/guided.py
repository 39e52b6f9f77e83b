"""Guided domains with simulated users on public sections, and the time of an update."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cases import DEFAULT_DATA, show
from large_cases import add_results
from simulated_user import SimulatedUser
from sklearn.metrics import adjusted_rand_score

import napari_cosmos as nc

DOMAIN, SEEDS = "cosmos_domain", range(3)
# A stroke is at the most interior of this many random cells of its region.
CANDIDATE_COUNT = 5
EXTRA_STROKE_COUNT = 6
SERIAL_SECTIONS = "dlpfc_151673", "dlpfc_151674"


def read_case(directory):
    tissue = nc.read(*sorted(directory.glob("*.h5ad")))
    truth = pd.read_csv(directory / "truth.csv", dtype=str).set_index("cell").iloc[:, 0]
    return tissue, pd.factorize(truth.reindex(tissue.obs_names), sort=True)[0]


def train_case(directory, cache_directory):
    """Return a trained tissue with the automatic number of domains, and its true regions."""
    tissue, regions = read_case(directory)
    path = cache_directory and cache_directory / f"{directory.name}.h5mu"
    if path and path.exists():
        return nc.read(path), regions
    nc.tl.cosmos(tissue, progress=False)
    if path:
        cache_directory.mkdir(parents=True, exist_ok=True)
        nc.write(tissue, path)
    return tissue, regions


def compute_ari(regions, domains, annotated_rows=()):
    is_scored = regions >= 0
    is_scored[list(annotated_rows)] = False
    return adjusted_rand_score(regions[is_scored], domains.cat.codes[is_scored])


def fit_strokes(tissue, regions, strokes, wrong_fraction=0, rng=None):
    """Fit the domains, with wrong names on `wrong_fraction` of the strokes, and return the ARI."""
    labels, region_count = np.full(len(regions), -1), regions.max() + 1
    wrong = set()
    if wrong_fraction:
        wrong_count = int(wrong_fraction * len(strokes) + rng.random())
        wrong = set(rng.permutation(len(strokes))[:wrong_count])
    for index, rows in enumerate(strokes):
        shift = rng.integers(1, region_count) if index in wrong else 0
        labels[rows] = (regions[rows] + shift) % region_count
    rows = np.flatnonzero(labels >= 0)
    nc.tl.fit_guided_domains(
        tissue, pd.Series(labels[rows], tissue.obs_names[rows]), progress=False
    )
    return compute_ari(regions, tissue.obs[DOMAIN], rows)


def draw_cells(regions, count, rng):
    """Return up to `count` random cells of each region, and at most half, each as a stroke."""
    members = (np.flatnonzero(regions == region) for region in range(regions.max() + 1))
    samples = [rng.permutation(rows)[: np.clip(len(rows) // 2, 1, count)] for rows in members]
    return list(np.concatenate(samples)[:, None])


def measure_strokes(tissue, regions, seed, unguided):
    user = SimulatedUser(nc.coordinates(tissue), regions, seed)
    strokes, anywhere = user.draw_in_each_region(CANDIDATE_COUNT), user.draw_in_each_region()
    scores = {name: compute_ari(regions, each, np.concatenate(strokes)) for name, each in unguided}
    scores["A stroke anywhere"] = fit_strokes(tissue, regions, anywhere)
    scores["A stroke inside"] = fit_strokes(tissue, regions, strokes)
    suggested, random = list(strokes), list(strokes)
    for _ in range(EXTRA_STROKE_COUNT):
        # The user skips suggestions in tissue that has no true region.
        rows = tissue.obs_names.get_indexer(nc.tl.suggest_annotations(tissue, 5).index)
        random_row = user.rng.choice(np.setdiff1d(np.flatnonzero(regions >= 0), np.hstack(random)))
        suggested.append(user.draw_stroke([*rows[regions[rows] >= 0], random_row][0]))
        random.append(user.draw_stroke(random_row))
        suggested_ari = fit_strokes(tissue, regions, suggested)
    scores[f"+{EXTRA_STROKE_COUNT} random"] = fit_strokes(tissue, regions, random)
    return scores | {f"+{EXTRA_STROKE_COUNT} suggested": suggested_ari}


def measure_errors(tissue, regions, seed, _unguided):
    user, scores = SimulatedUser(nc.coordinates(tissue), regions, seed), {}
    for name, strokes in {
        "5 cells": draw_cells(regions, 5, user.rng),
        "20 cells": draw_cells(regions, 20, user.rng),
        "3 strokes": [s for _ in range(3) for s in user.draw_in_each_region(CANDIDATE_COUNT)],
    }.items():
        scores[name] = fit_strokes(tissue, regions, strokes)
        scores[f"{name}, a tenth wrong"] = fit_strokes(tissue, regions, strokes, 0.1, user.rng)
    return scores


def measure_suite(measure, data_directory, cache_directory):
    cases, rows = pd.read_csv(data_directory / "suites.csv").query("task == 'domains'"), []
    for case in cases.itertuples():
        tissue, regions = train_case(data_directory / case.case, cache_directory)
        unguided = [("Unguided", tissue.obs[DOMAIN])]
        # The annotation of P22 leaves one further region unnamed.
        nc.tl.domains(tissue, n_domains=int(regions.max()) + 1 + (case.study == "p22"))
        unguided.append(("Unguided, true number", tissue.obs[DOMAIN]))
        rows += [{"study": case.study} | measure(tissue, regions, s, unguided) for s in SEEDS]
    table = pd.DataFrame(rows).groupby("study").mean()
    return pd.concat([table, table.mean().to_frame("Mean").T])


def measure_sections(data_directory):
    """Annotate the first of two serial sections, and score the second."""
    cases = [read_case(data_directory / "sections" / name) for name in SERIAL_SECTIONS]
    (first, first_regions), (second, regions) = cases
    # The two files hold different selections of genes, and a model needs all of its own.
    genes = first["rna"].var_names.intersection(second["rna"].var_names)
    first, second = (nc.io.join({"rna": each["rna"][:, genes].copy()}) for each in (first, second))
    joined = nc.io.join_sections(dict(zip(SERIAL_SECTIONS, (first, second), strict=True)))
    for tissue in first, second, joined:
        nc.tl.cosmos(tissue, n_domains=int(regions.max()) + 1, progress=False)

    def score_sections():
        domains = joined.obs[DOMAIN][first.n_obs :], second.obs[DOMAIN]
        return [compute_ari(regions, each) for each in domains]

    rows, padded = (
        {"Unguided": score_sections()},
        np.append(first_regions, np.full(len(regions), -1)),
    )
    for stroke_count in 1, 3:
        scores = []
        for seed in SEEDS:
            user = SimulatedUser(nc.coordinates(first), first_regions, seed)
            strokes = [
                s for _ in range(stroke_count) for s in user.draw_in_each_region(CANDIDATE_COUNT)
            ]
            fit_strokes(joined, padded, strokes)
            fit_strokes(first, first_regions, strokes)
            nc.tl.apply_model(second, first, progress=False)
            scores.append(score_sections())
        rows[f"Strokes a region: {stroke_count}"] = np.mean(scores, axis=0)
    return pd.DataFrame(rows, ["Both in one tissue", "Alone, or by the saved model"]).T


def measure_times(cell_counts):
    """Return the CPU seconds of the first fit, and the median of those after further strokes."""
    rows = {}
    for cell_count in cell_counts:
        tissue = nc.datasets.synthetic_tissue(cell_count, n_genes=1, n_proteins=1, image=False)
        embedding = add_results(tissue).obsm["X_cosmos"]
        tissue.obsm["X_cosmos"], tissue.obsm["X_cosmos_inputs"] = (
            embedding[:, :width].copy() for width in (32, 16)
        )
        regions = tissue.obs["region"].cat.codes.to_numpy()
        user = SimulatedUser(nc.coordinates(tissue), regions, 0)
        strokes = [s for _ in range(3) for s in user.draw_in_each_region(CANDIDATE_COUNT)]
        times = {False: [], True: []}
        for is_local in times:
            for end in range(len(strokes) - 5, len(strokes) + 1):
                # A correction has work to do only where it contradicts the domains.
                cells = np.unique(np.concatenate(strokes[:end]))
                annotations = pd.Series(regions[cells] + is_local, tissue.obs_names[cells])
                start = time.process_time()
                nc.tl.fit_guided_domains(
                    tissue, annotations, correct_locally=is_local, progress=False
                )
                times[is_local].append(time.process_time() - start)
        rows[f"{cell_count:,}"] = [times[False][0], *(np.median(t[1:]) for t in times.values())]
    return pd.DataFrame(rows, ["First fit", "Update", "Local correction"]).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["strokes", "errors", "sections", "times"])
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA.parent)
    parser.add_argument("--cache", type=Path, help="a directory that keeps the trained sections")
    parser.add_argument("--cells", type=int, nargs="+", default=[10_000, 1_000_000])
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        if options.part == "times":
            show(measure_times(options.cells))
        elif options.part == "sections":
            show(measure_sections(options.data))
        else:
            measure = measure_strokes if options.part == "strokes" else measure_errors
            show(measure_suite(measure, options.data, options.cache))


if __name__ == "__main__":
    main()
