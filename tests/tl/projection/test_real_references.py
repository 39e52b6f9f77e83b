"""SNARE-seq cortex projected onto STARmap. The defaults were tuned with these labels."""

import json

import pytest
from support import DATA, needs_data
from transfer_cases import (
    LABEL,
    build_query_tissue,
    build_two_hop_references,
    compute_balanced_accuracy,
    read_snareseq,
    read_starmap,
)

import napari_cosmos as nc

pytestmark = [needs_data, pytest.mark.slow]


@pytest.mark.parametrize(("case", "min_accuracy"), [("visual_cortex", 0.63), ("mpfc_bz5", 0.71)])
def test_project_transfers_labels_over_one_link(case, min_accuracy):
    tissue = nc.read(DATA / "transfer" / case / "tissue.h5ad")
    references = nc.io.read_references(DATA / "references" / "snareseq_cortex_rna.h5ad")
    nc.tl.project(tissue, references, label="broad_type")
    assert (
        compute_balanced_accuracy(read_starmap(DATA, case)[1], tissue.obs["stabmap_broad_type"])
        >= min_accuracy
    )


@pytest.mark.parametrize(("case", "min_accuracy"), [("visual_cortex", 0.5), ("mpfc_bz5", 0.62)])
def test_project_transfers_atac_labels_through_bridge(case, min_accuracy):
    assay, truth = read_starmap(DATA, case)
    nc.tl.project(tissue := build_query_tissue(assay), build_two_hop_references(DATA), label=LABEL)
    assert json.loads(tissue.uns["stabmap"]["paths"])[0][0] == ["atac", "bridge", "tissue"]
    assert compute_balanced_accuracy(truth, tissue.obs["stabmap_label"]) >= min_accuracy


def test_project_leaves_missing_oligodendrocytes_unassigned():
    (assay, truth), reference = read_starmap(DATA, "visual_cortex"), read_snareseq(DATA, "rna")
    reference = reference[reference.obs[LABEL] != "oligodendrocyte"]
    nc.tl.project(tissue := build_query_tissue(assay), {"cortex": reference}, label=LABEL)
    unassigned = tissue.obs["stabmap_label"] == "unassigned"
    assert unassigned[truth == "oligodendrocyte"].mean() > 0.5
    assert unassigned[truth != "oligodendrocyte"].mean() < 0.1
