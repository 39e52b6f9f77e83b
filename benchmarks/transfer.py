"""Score label transfer on real data, and the share of a removed class that is left unassigned."""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score
from transfer_cases import DEFAULT_DATA, LABEL, Case, compute_balanced_accuracy, load_cases

import napari_cosmos as nc

PREDICTION_COLUMN = f"stabmap_{LABEL}"
VARIANTS = {
    "paper": {"preset": "paper"},
    "vote": {"classifier": "vote", "n_neighbors": 5},
    "default": {},
}


def score_variants(case: Case) -> dict[str, float]:
    row, truth = {}, case.truth.dropna()
    for name, settings in VARIANTS.items():
        nc.tl.project(case.tissue, case.references, label=LABEL, **settings)
        row[name] = compute_balanced_accuracy(truth, case.tissue.obs[PREDICTION_COLUMN])
    obs = case.tissue.obs.loc[truth.index]
    row["unassigned"] = (obs[PREDICTION_COLUMN] == "unassigned").mean()
    row["confidence AUC"] = roc_auc_score(
        obs[PREDICTION_COLUMN] == truth, obs[f"{PREDICTION_COLUMN}_confidence"]
    )
    return row


def describe_removals(case: Case) -> str:
    reports = []
    for name in case.removable:
        references = {key: data[data.obs[LABEL] != name] for key, data in case.references.items()}
        nc.tl.project(case.tissue, references, label=LABEL)
        fractions = (
            (case.tissue.obs[PREDICTION_COLUMN] == "unassigned").groupby(case.truth == name).mean()
        )
        reports.append(f"{name} {fractions[True]:.0%} (the rest {fractions[False]:.0%})")
    return ", ".join(reports)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    parser.add_argument(
        "--seed", type=int, default=1, help="seed of the splits; 0 was used for tuning"
    )
    arguments = parser.parse_args()
    rows = {}
    for case in load_cases(arguments.data, arguments.seed):
        rows[case.name] = score_variants(case)
        if case.removable:
            print(f"{case.name}: {describe_removals(case)}", flush=True)
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
