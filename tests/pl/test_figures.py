import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba

import napari_cosmos as nc
from napari_cosmos.data.palette import MISSING_COLOR, build_palette
from napari_cosmos.pl.colors import build_coloring
from napari_cosmos.pp.transforms import normalize_matrix


def test_palette_has_distinct_colors():
    assert len(set(build_palette(200))) == 200


def test_coloring_uses_saved_colors_and_gray_for_missing(tissue):
    tissue.obs["side"] = pd.Categorical(["b", "a", None, "b"] * 100)
    tissue.uns["side_colors"] = ["red", "#0000ff"]
    expected = [to_rgba(color) for color in ("blue", "red", MISSING_COLOR)]
    np.testing.assert_allclose(build_coloring(tissue, "side").to_rgba()[:3], expected)


def test_coloring_ignores_non_finite_values(tissue):
    tissue.obs["score"] = [np.nan, np.inf, *range(398)]
    colors = build_coloring(tissue, "score").to_rgba()
    np.testing.assert_allclose(colors[:2], [to_rgba(MISSING_COLOR)] * 2)
    assert (colors[2:, 3] == 1).all()
    assert len(np.unique(colors, axis=0)) > 200


@pytest.mark.parametrize("density", [0, 0.05, 0.6, 1])
def test_coloring_has_each_features_values(tissue, density):
    tissue["protein"].X = scipy.sparse.random(400, 16, density, "csr", rng=0)
    tissue["protein"].uns["cosmos_kind"] = "normalized"
    for index, name in enumerate(tissue["protein"].var_names):
        expected = tissue["protein"].X[:, index].toarray().ravel()
        np.testing.assert_array_equal(build_coloring(tissue, f"{name} (protein)").values, expected)


def test_coloring_distinguishes_modalities_with_one_feature_name(tissue):
    for assay in tissue.mod.values():
        assay.var_names = ["CD4", *assay.var_names[1:]]
    for name, assay in tissue.mod.items():
        actual = build_coloring(tissue, f"CD4 ({name})").values
        expected = normalize_matrix(scipy.sparse.csr_array(assay.X, dtype=float, copy=True), name)
        np.testing.assert_allclose(actual, expected.toarray()[:, 0], rtol=1e-5)
    with pytest.raises(
        nc.CosmosError, match=r"'CD4' is ambiguous; use 'CD4 \(rna\)' or 'CD4 \(protein\)'"
    ):
        build_coloring(tissue, "CD4")


@pytest.mark.parametrize("with_image", [False, True])
def test_spatial_draws_each_cell_in_its_color(tissue, with_image):
    scale = 0.5 if with_image else 1
    if with_image:
        entry = {"images": {"hires": np.zeros((130, 190, 3))}}
        tissue.uns["spatial"] = {"s": entry | {"scalefactors": {"tissue_hires_scalef": scale}}}
    tissue.obs["$x_$"] = tissue.obs["region"].cat.rename_categories({"Mantle": r"$\oops$"})
    figure = nc.pl.spatial(tissue, ["$x_$", "Gene001 (rna)"])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1] / 255
    x, y = figure.axes[0].transData.transform(tissue.obsm["spatial"]).astype(int).T
    errors = np.abs(pixels[y, x] - build_coloring(tissue, "$x_$").to_rgba()).max(axis=1)
    assert (errors < 0.02).mean() > 0.9
    assert figure.axes[0].yaxis_inverted()


def test_markers_plots_each_label_of_domain_markers(tissue):
    tissue.obs["region"] = tissue.obs["region"].cat.rename_categories({"Mantle": r"$\oops$"})
    table = nc.tl.domain_markers(tissue, "region", top=12)
    assert table.index.has_duplicates
    FigureCanvasAgg(figure := nc.pl.markers(table)).draw()
    panels = {axes.get_title(): axes for axes in figure.axes}
    assert len(panels) == 6 * 2
    expected = table.query("label == 'Stroma' and modality == 'rna'")
    axes = panels["Stroma (rna)"]
    assert [text.get_text() for text in axes.get_yticklabels()] == list(expected["symbol"])
    np.testing.assert_allclose([bar.get_width() for bar in axes.patches], expected["score"])


def test_markers_rejects_other_tables(tissue):
    with pytest.raises(nc.CosmosError, match="lacks fdr, modality"):
        nc.pl.markers(nc.tl.contacts(tissue, "region"))
    with pytest.raises(nc.CosmosError, match="no rows"):
        nc.pl.markers(nc.tl.markers(tissue, {"region": "Stroma"}).head(0))
