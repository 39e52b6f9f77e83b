"""Print the accuracy tables: each case, and an ablation of the default settings."""

import argparse
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from cases import DEFAULT_DATA, DOMAIN_COUNTS, list_case_files, read_regions, show
from joblib import Parallel, delayed
from more_cases import list_held_out_cases, list_more_cases
from sklearn.metrics import adjusted_rand_score

import napari_cosmos as nc

ABLATIONS = {
    "Default": {},
    "No training: `averaging`": {"preset": "averaging"},
    "No reconstruction": {"reconstruction": 0},
    "No spatial penalty": {"alpha": 0},
    "Inputs not weighed by pattern": {"spatial_inputs": False},
    "Random start": {"start": "random"},
    "Borders not sharpened": {"border_cost": 0},
    "k-means": {"clustering": "kmeans"},
    "Infomax alone, four random starts, k-means": {
        **{"start": "random", "n_models": 4, "reconstruction": 0, "spatial_inputs": False},
        **{"learning_rate": 0.01, "wnn_epoch": 40, "max_epochs": 80, "clustering": "kmeans"},
    },
}


def load_case(data_directory, case):
    """Return the tissue, its annotated regions and its number of domains."""
    if case in DOMAIN_COUNTS:
        return (
            nc.read(*list_case_files(data_directory, case)),
            read_regions(data_directory, case),
            DOMAIN_COUNTS[case],
        )
    tissue = (
        list_more_cases(data_directory.parent / "tissue")
        | list_held_out_cases(data_directory.parent / "tissue")
    )[case]()
    return tissue, tissue.obs["truth"].dropna(), tissue.obs["truth"].nunique()


def run_cosmos(tissue, domain_count, seed, **settings):
    with warnings.catch_warnings(action="ignore"):
        nc.tl.cosmos(tissue, n_domains=domain_count, seed=seed, **settings)
    return tissue.obs["cosmos_domain"].copy()


def compute_ari(truth, predicted):
    shared = truth.index.intersection(predicted.index)
    # Unassigned cells count as one further domain.
    return adjusted_rand_score(truth[shared], pd.factorize(predicted[shared])[0])


def compute_smallest_recall(truth, predicted):
    """Return the smallest region's recall, with each domain mapped to its majority region."""
    table = pd.crosstab(truth.astype(str), predicted[truth.index])
    smallest = table.sum(axis=1).idxmin()
    return table.loc[smallest, table.idxmax() == smallest].sum() / table.loc[smallest].sum()


def measure_case(data_directory, case, seeds, preset):
    tissue, truth, domain_count = load_case(data_directory, case)
    predicted = [run_cosmos(tissue, domain_count, seed, preset=preset) for seed in seeds]
    scores = [compute_ari(truth, domains) for domains in predicted]
    is_confident = tissue.obs["cosmos_domain_confidence"] >= 0.9
    row = {"ARI": np.mean(scores), "Lowest": min(scores)}
    row["Between seeds"] = np.mean(
        [adjusted_rand_score(*pair) for pair in combinations(predicted, 2)]
    )
    row["Smallest region"] = np.mean(
        [compute_smallest_recall(truth, domains) for domains in predicted]
    )
    row["Confident cells"] = compute_ari(truth, predicted[-1][is_confident])
    nc.tl.domains(tissue)
    row |= {"Suggested": tissue.obs["cosmos_domain"].nunique()}
    row["Its ARI"] = compute_ari(truth, tissue.obs["cosmos_domain"])

    tiled = {"preset": preset, "sample_cells": max(tissue.n_obs // 8, 100)}
    row["Tiled"] = np.mean(
        [compute_ari(truth, run_cosmos(tissue, domain_count, seed, **tiled)) for seed in seeds]
    )

    rng = np.random.default_rng(0)
    subsample = nc.io.join(tissue, without=tissue.obs_names[rng.random(tissue.n_obs) < 0.1])
    row["Less a tenth"] = compute_ari(
        predicted[0], run_cosmos(subsample, domain_count, seeds[0], preset=preset)
    )
    noise = next(iter(tissue.mod.values()))[rng.permutation(tissue.n_obs)].copy()
    noise.obs_names = tissue.obs_names
    noisy = nc.io.join(tissue, {"shuffled": noise})
    row["ARI lost to noise"] = scores[0] - compute_ari(
        truth, run_cosmos(noisy, domain_count, seeds[0], preset=preset)
    )
    return row | {"Its weight": noisy.obs["cosmos_weight_shuffled"].mean()}


def run_ablations(data_directory, case, seeds):
    tissue, truth, domain_count = load_case(data_directory, case)
    row = {}
    for name, settings in ABLATIONS.items():
        predicted = [run_cosmos(tissue, domain_count, seed, **settings) for seed in seeds]
        for metric, score in {
            "ari": compute_ari,
            "smallest_recall": compute_smallest_recall,
        }.items():
            row[metric, name] = np.mean([score(truth, domains) for domains in predicted])
    return pd.Series(row)


def main(argv=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12, 13, 14])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--ablate", action="store_true", help="on the first two seeds")
    parser.add_argument("--public", action="store_true", help="only the first six cases")
    parser.add_argument("--jobs", type=int, default=-1, help="number of cases to run in parallel")
    options = parser.parse_args(argv)
    public, additional = list(DOMAIN_COUNTS), list(list_more_cases(options.data.parent / "tissue"))
    held_out_cases = list(list_held_out_cases(options.data.parent / "tissue"))

    def map_cases(function, cases, *arguments):
        rows = Parallel(options.jobs)(delayed(function)(options.data, c, *arguments) for c in cases)
        return pd.DataFrame(rows, cases)

    if not options.ablate:
        for cases in [public] if options.public else [public, additional, held_out_cases]:
            table = map_cases(measure_case, cases, options.seeds, options.preset)
            show(pd.concat([table, table.mean().to_frame("Mean").T]))
        return
    ablations = map_cases(run_ablations, public + additional, options.seeds[:2])
    table = ablations["ari"]
    means = {"Public": table.loc[public].mean(), "Further": table.loc[additional].mean()}
    show(
        pd.DataFrame(
            means
            | {
                "p22_brain": table.loc["p22_brain"],
                "Smallest region": ablations["smallest_recall"].mean(),
            }
        )
    )
    held_out = [table.loc[case, table.drop(case).mean().idxmax()] for case in public]
    print(f"\nChoosing among these rows without the case that is scored: {np.mean(held_out):.3f}")


if __name__ == "__main__":
    main()
