"""References and tissues with known labels, from the public data."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from mudata import MuData

import napari_cosmos as nc

DEFAULT_DATA = Path(__file__).parents[2] / "shared" / "data"
LABEL = "label"


class Case(NamedTuple):
    name: str
    tissue: MuData
    truth: pd.Series
    references: dict[str, AnnData | MuData]
    removable: tuple[str, ...] = ()
    """Classes to remove from the reference, one at a time."""


def attach_labels(assay: AnnData, labels: pd.Series) -> AnnData:
    labeled = assay.copy()
    labeled.obs = pd.DataFrame({LABEL: labels.astype(object).reindex(labeled.obs_names)})
    return labeled


def build_query_tissue(assay: AnnData, modality: str = "rna") -> MuData:
    unannotated = AnnData(assay.X, obs=assay.obs[[]], var=assay.var, obsm=dict(assay.obsm))
    return nc.io.join({modality: unannotated})


def read_starmap(data_directory: Path, name: str) -> tuple[AnnData, pd.Series]:
    directory = data_directory / "transfer" / name
    truth = pd.read_csv(directory / "truth.csv", dtype=str).set_index("cell")["region"]
    return read_h5ad(directory / "tissue.h5ad"), truth


def read_snareseq(data_directory: Path, modality: str) -> AnnData:
    assay = read_h5ad(data_directory / "references" / f"snareseq_cortex_{modality}.h5ad")
    return attach_labels(assay, assay.obs["broad_type"])


def build_two_hop_references(data_directory: Path, seed: int = 0) -> dict[str, AnnData | MuData]:
    """Return half the SNARE-seq cells as labelled ATAC, and half as unlabelled RNA with ATAC."""
    rna, atac = read_snareseq(data_directory, "rna"), read_snareseq(data_directory, "atac")
    is_reference = np.random.default_rng(seed).random(rna.n_obs) < 0.5
    bridge = {
        name: build_query_tissue(a[~is_reference])["rna"]
        for name, a in {"rna": rna, "atac": atac}.items()
    }
    return {"atac": atac[is_reference].copy(), "bridge": nc.io.join(bridge)}


def _split_case(
    name: str, assay: AnnData, labels: pd.Series, panel: np.ndarray, rng: np.random.Generator
) -> Case:
    """Use half the cells as the reference, and the rest, limited to `panel`, as the tissue."""
    is_reference = rng.random(assay.n_obs) < 0.5
    modality = "protein" if "protein" in name else "rna"
    tissue = build_query_tissue(assay[~is_reference][:, panel].copy(), modality)
    return Case(
        name, tissue, labels[~is_reference], {modality: attach_labels(assay[is_reference], labels)}
    )


def load_cases(data_directory: Path, seed: int = 0) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    removable_types = ("oligodendrocyte", "astrocyte", "inhibitory")
    rna = read_snareseq(data_directory, "rna")
    tissues = {name: read_starmap(data_directory, name) for name in ("visual_cortex", "mpfc_bz5")}
    for name, (assay, truth) in tissues.items():
        yield Case(
            f"SNARE-seq to {name}", build_query_tissue(assay), truth, {"rna": rna}, removable_types
        )
    for name, (assay, truth) in tissues.items():
        yield Case(
            f"Two hops to {name}",
            build_query_tissue(assay),
            truth,
            build_two_hop_references(data_directory, seed),
        )
    assay, truth = tissues["mpfc_bz5"]
    reference = {"rna": attach_labels(*tissues["visual_cortex"])}
    yield Case(
        "visual_cortex to mpfc_bz5", build_query_tissue(assay), truth, reference, removable_types
    )

    abundant = np.argsort(-np.asarray(rna.X.sum(axis=0)).ravel())[:900]
    split = _split_case(
        "SNARE-seq, 300 genes", rna, rna.obs[LABEL], rng.choice(abundant, 300, False), rng
    )
    yield split._replace(removable=removable_types)

    embryo = read_h5ad(data_directory / "tissue" / "seqfish_embryo2.h5ad")
    types = embryo.obs["cell_type"].astype(object)
    types = types.where((types.map(types.value_counts()) > 90) & (types != "Low quality"))
    split = _split_case(
        "seqFISH, 100 genes", embryo, types, rng.choice(embryo.n_vars, 100, False), rng
    )
    yield split._replace(removable=("Cardiomyocytes", "Gut tube", "Erythroid"))
    subset_truth = split.truth[
        split.truth.isin(["Gut tube", "Cardiomyocytes", "Endothelium", "Splanchnic mesoderm"])
    ]
    yield Case(
        "The same, 4 of 16 types",
        build_query_tissue(split.tissue["rna"][subset_truth.index].copy()),
        subset_truth,
        split.references,
    )

    blood = read_h5ad(data_directory / "references" / "pbmc_protein.h5ad")
    panel = rng.choice(blood.n_vars, 50, False)
    split = _split_case(
        "PBMC, 50 proteins", blood, blood.obs["cell_type"].astype(object), panel, rng
    )
    yield split._replace(removable=("Bcell", "NK", "Myeloid"))


def compute_balanced_accuracy(truth: pd.Series, predicted: pd.Series) -> float:
    """Return the mean recall over the true classes. Unassigned cells count as errors."""
    truth = truth.dropna()
    return (predicted[truth.index].astype(object) == truth).groupby(truth).mean().mean()
