"""The public cases with annotated regions, and their scoring."""

from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score

DEFAULT_DATA = Path(__file__).parents[2] / "shared" / "data" / "domains"
DOMAIN_COUNTS = {
    "p22_brain": 9,
    "visual_cortex": 6,
    "mpfc_bz5": 4,
    "dlpfc_151675": 7,
    "lymph_node_a1": 10,
    "simulated_rna_protein": 5,
}


def list_case_files(data_directory: Path, case: str) -> list[Path]:
    return sorted((data_directory / case).glob("*.h5ad"))


def read_regions(data_directory: Path, case: str) -> pd.Series:
    return (
        pd.read_csv(data_directory / case / "truth.csv", dtype=str)
        .set_index("cell")["region"]
        .dropna()
    )


def score_domains(data_directory: Path, case: str, domains: pd.Series) -> float:
    """Return the adjusted Rand index on annotated cells."""
    truth = read_regions(data_directory, case)
    return adjusted_rand_score(truth, domains[truth.index])


def show(table: pd.DataFrame) -> None:
    print("\n| |", " | ".join(table.columns), "|\n" + "|---" * (table.shape[1] + 1) + "|")
    for name, row in table.iterrows():
        cells = (f"{value:,.0f}" if value >= 1000 else f"{value:.3g}" for value in row)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
