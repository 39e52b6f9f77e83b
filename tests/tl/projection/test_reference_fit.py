import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.figure import Figure

import napari_cosmos as nc
from napari_cosmos.tl.projection.record import list_references
from napari_cosmos.tl.projection.sources import Source


def simulate_cells(types, seed=0, prefix="cell"):
    """Return counts of 80 genes, of which each of four types overexpresses its own ten."""
    rng, types = np.random.default_rng(seed), np.asarray(types)
    means = np.where(np.arange(80) // 10 == types[:, None], 6, 1) * np.tile([0.7, 1.3], 40)
    names = [f"{prefix}{index}" for index in range(len(types))]
    obs = pd.DataFrame({"type": [f"type{each}" for each in types]}, names)
    var = pd.DataFrame(index=[f"Gene{index:02}" for index in range(80)])
    obsm = {"spatial": rng.uniform(0, 300, (len(types), 2))}
    return AnnData(rng.poisson(means).astype(np.float32), obs, var, obsm=obsm)


def project_cells(types, genes=slice(None), **options):
    tissue = nc.io.join({"rna": simulate_cells(types)})
    reference = simulate_cells(np.arange(400) % 4, seed=1)[:, genes].copy()
    nc.tl.project(tissue, {"atlas": reference}, label="type", **options)
    return tissue, tissue.obs["stabmap_type"].astype(str)


def test_project_refuses_uninformative_shared_genes():
    with pytest.warns(nc.CosmosWarning, match="atlas .* 30 shared features do not differ"):
        _, labels = project_cells(np.arange(200) % 4, slice(50, 80))
    assert set(labels) == {"unassigned"}
    assert "unassigned" not in set(
        project_cells(np.arange(200) % 4, slice(50, 80), strictness=0)[1]
    )


def test_project_assigns_only_types_that_shared_genes_separate():
    tissue, labels = project_cells(np.arange(200) % 4, slice(30, 60))
    is_separable = tissue.obs["type"] == "type3"
    assert (labels[is_separable] == "type3").mean() > 0.95
    assert (labels[~is_separable] == "unassigned").mean() > 0.95


@pytest.mark.filterwarnings("ignore:The reference atlas gives no labels")
@pytest.mark.parametrize("types", [[0], [0, 1]])
def test_project_gives_no_names_of_absent_types(types):
    tissue, labels = project_cells(np.resize(types, 200))
    is_correct = labels == tissue.obs["type"].astype(str)
    assert (is_correct | (labels == "unassigned")).mean() > 0.95
    assert len(types) == 1 or is_correct.mean() > 0.9


def build_lattice(types):
    cells = simulate_cells(types)
    cells.obsm["spatial"] = 10.0 * np.column_stack(np.divmod(np.arange(cells.n_obs), 20))
    return cells, {"atlas": simulate_cells(np.arange(400) % 4, seed=1)}


def test_project_rejects_missing_type_among_cells_on_lattice():
    cells, references = build_lattice(np.arange(200) % 5)
    nc.tl.project(cells, references, label="type")
    expected = cells.obs["type"].replace("type4", "unassigned")
    assert (cells.obs["stabmap_type"].astype(str) == expected).mean() > 0.95
    assert not cells.obs["stabmap_type_confidence"][cells.obs["stabmap_type"] == "unassigned"].any()


def test_project_classifies_normalized_values_on_lattice_as_cells():
    cells, references = build_lattice(np.arange(200) % 4)
    cells.X = np.log1p(100 * cells.X / cells.X.sum(axis=1, keepdims=True))
    with pytest.warns(nc.CosmosWarning, match="labelled as single cells"):
        nc.tl.project(cells, references, label="type")
    assert (cells.obs["stabmap_type"].astype(str) == cells.obs["type"]).mean() > 0.95


def test_project_and_deconvolve_spots_accept_nan_coordinates():
    cells, references = build_lattice(np.arange(200) % 4)
    cells.obsm["spatial"][3] = np.nan
    nc.tl.project(cells, references, label="type")
    nc.tl.deconvolve_spots(cells, references, label="type")
    for labels in cells.obs["stabmap_type"], cells.obsm["fractions_type"].idxmax(axis=1):
        assert (labels.astype(str) == cells.obs["type"]).mean() > 0.95


def test_reference_fit_has_no_overlapping_markers_in_narrow_figure():
    labels = [f"Ductal_CRISP3_high-centroacinar_like_{index}" for index in range(20)]
    columns = {"cell_count": 100, "feature": "SERPINA3", "tissue_effect": 1, "tissue_detected": 1}
    table = pd.DataFrame({"reference": "atlas", "label": np.repeat(labels, 5)} | columns)
    figure = nc.pl.reference_fit(table)
    axes, counts = figure.axes[0], []
    for size in figure.get_size_inches(), (4.5, 4):
        figure.set_size_inches(size)
        figure.draw_without_rendering()
        boxes = [text.get_window_extent() for text in axes.texts if text.get_visible()]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
        assert len({text.get_text() for text in axes.get_yticklabels()}) == 20
        counts.append(len(boxes))
    assert counts[0] == 100 > counts[1] >= 20


def test_check_reference_fit_lists_planted_markers_after_reopening(tmp_path):
    tissue, labels = project_cells(np.arange(200) % 3)
    nc.write(tissue, tmp_path / "result.h5mu")
    table = nc.tl.check_reference_fit(nc.read(tmp_path / "result.h5mu"))
    assert list(table["label"]) == [f"type{int(name[4:]) // 10}" for name in table["feature"]]
    assigned = table[table["label"] != "type3"]
    assert len(assigned) == 15
    assert (assigned["tissue_effect"] > 1).all()
    counts = tissue["rna"].to_df()
    expected = [
        (counts.loc[labels == r.label, r.feature] > 0).mean() for r in assigned.itertuples()
    ]
    np.testing.assert_allclose(assigned["tissue_detected"], expected, rtol=1e-6)
    axes = (figure := Figure()).add_subplot()
    assert nc.pl.reference_fit(table, ax=axes) is figure
    np.testing.assert_allclose(axes.images[0].get_array()[:3].ravel(), assigned["tissue_effect"])


def test_reference_load_does_not_reread_unrelated_candidates(monkeypatch):
    tissue = nc.io.join({"rna": simulate_cells(np.arange(40) % 4)})
    nc.tl.project(tissue, {"atlas": simulate_cells(np.arange(40) % 4, seed=1)})
    monkeypatch.setattr("napari_cosmos.tl.projection.record.get_reference_cache", lambda _: {})
    monkeypatch.setattr(Source, "read_stored_matrices", None)
    other = Source.from_data("other", simulate_cells(np.arange(40) % 4, prefix="other"))
    with pytest.raises(nc.CosmosError, match="atlas was not read from a file"):
        list_references(tissue)[0].load([other])
