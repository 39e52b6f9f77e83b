"""A repeated projection backs up edited labels."""

import pytest

import napari_cosmos as nc

COLUMN, BACKUP = "stabmap_cell_type", "stabmap_cell_type_edited"


def rename_label(tissue):
    nc.tl.rename_domains(tissue, {"T cell": "Mine"}, key=COLUMN)


def reassign_cells(tissue):
    tissue.obs.loc[tissue.obs_names[:40], COLUMN] = "T cell"


@pytest.mark.parametrize("edit", [rename_label, reassign_cells])
@pytest.mark.parametrize("suffix", [".h5mu", ".h5ad"])
def test_project_backs_up_edited_labels(projected, reference, tmp_path, edit, suffix):
    edit(projected)
    nc.write(projected, tmp_path / f"result{suffix}")
    tissue = nc.read(tmp_path / f"result{suffix}")
    with pytest.warns(nc.CosmosWarning, match=BACKUP):
        nc.tl.project(tissue, {"atlas": reference}, label="cell_type", seed=1)
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type", seed=2)
    assert list(tissue.obs.filter(like="_edited")) == [BACKUP]
    assert list(tissue.obs[BACKUP]) == list(projected.obs[COLUMN])
    assert list(tissue.uns[f"{BACKUP}_colors"]) == list(projected.uns[f"{COLUMN}_colors"])


def test_project_backs_up_labels_edited_in_place(projected, reference):
    reassign_cells(projected)
    with pytest.warns(nc.CosmosWarning, match=BACKUP):
        nc.tl.project(projected, {"atlas": reference}, label="cell_type")
    assert set(projected.obs[BACKUP].iloc[:40]) == {"T cell"}


def test_project_replaces_unedited_labels_of_subset(projected, reference):
    subset = nc.io.join(projected, without=projected.obs_names[:100])
    nc.tl.project(subset, {"atlas": reference[::3].copy()}, label="cell_type")
    assert BACKUP not in subset.obs


def test_project_backs_up_edited_labels_of_format_1(projected, reference):
    del projected.obsm["stabmap_transferred"]
    rename_label(projected)
    with pytest.warns(nc.CosmosWarning, match=BACKUP):
        nc.tl.project(projected, {"atlas": reference}, label="cell_type")
    assert "Mine" in set(projected.obs[BACKUP])
