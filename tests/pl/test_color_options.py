import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist

import napari_cosmos as nc
from napari_cosmos.core.errors import CosmosError
from napari_cosmos.data.transforms import apply_affine
from napari_cosmos.data.voronoi_raster import build_voronoi_raster
from napari_cosmos.pl.color_options import ColorOptions

COUNTS = np.random.default_rng(0).poisson(np.arange(1, 13), (100, 12)).astype(np.float32)
DEPTH = COUNTS.sum(axis=1, keepdims=True)
NORMALIZED = COUNTS / DEPTH * np.median(DEPTH)
GRID = np.indices((10, 10)).reshape(2, -1).T.astype(float)


def make_tissue(matrix=COUNTS, **layers):
    obs = pd.DataFrame(
        {"side": pd.Categorical(np.where(GRID[:, 0] < 5, "left", "right"))},
        [f"c{index}" for index in range(100)],
    )
    genes = pd.DataFrame(index=[f"G{index}" for index in range(12)])
    rna = AnnData(sp.csr_array(matrix), obs, genes, obsm={"spatial": GRID}, layers=layers)
    protein = AnnData(COUNTS[::-1, :3].copy(), obs[[]], pd.DataFrame(index=["P0", "P1", "P2"]))
    return nc.io.join({"rna": rna, "protein": protein})


@pytest.mark.parametrize("is_logged", [False, True])
def test_color_options_values_selects_the_scale(is_logged):
    tissue = make_tissue(np.log1p(NORMALIZED), counts=COUNTS) if is_logged else make_tissue()
    expected = {"raw": COUNTS, "normalized": NORMALIZED, "log": np.log1p(NORMALIZED)}
    for scale, matrix in expected.items():
        coloring = ColorOptions(values=scale).build_coloring(tissue, "G3")
        np.testing.assert_allclose(coloring.values, matrix[:, 3], rtol=1e-5)


def test_color_options_raw_without_counts_reports_the_stored_scale():
    coloring = ColorOptions(values="raw").build_coloring(make_tissue(np.log1p(NORMALIZED)), "G3")
    assert coloring.scale == "log values, as stored"


def test_color_options_range_and_colormap_set_the_colors():
    options = ColorOptions(values="raw", cmap="Reds", vmin=2, vmax=6)
    colors = options.build_coloring(make_tissue(), "G3").to_rgba()
    np.testing.assert_allclose(colors, colormaps["Reds"]((COUNTS[:, 3] - 2) / 4))


def test_color_options_smoothing_keeps_ties_and_stays_within_a_section():
    tissue = make_tissue()
    nc.set_sections(tissue, "side")
    side = tissue.obs["side"].to_numpy()
    distances = np.where(side[:, None] == side, cdist(GRID, GRID), np.inf)
    is_linked = distances <= np.sort(distances, axis=1)[:, [6]]
    coloring = ColorOptions(values="raw", smooth=6).build_coloring(tissue, "G3")
    np.testing.assert_allclose(coloring.values, is_linked @ COUNTS[:, 3] / is_linked.sum(axis=1))


def test_color_options_blend_puts_each_modality_in_its_own_channel():
    options = ColorOptions(values="raw", blend=["P1", "G5"], vmin=0, vmax=8)
    colors = options.build_coloring(make_tissue(), "G3").to_rgba()
    values = np.column_stack([COUNTS[:, 3], COUNTS[::-1, 1], COUNTS[:, 5]])
    base = 0x30 / 255
    np.testing.assert_allclose(
        colors[:, :3], base + (1 - base) * (values / 8).clip(0, 1), atol=0.01
    )


def test_color_options_hide_applies_only_to_its_column():
    tissue, options = make_tissue(), ColorOptions(hide={"side": "left"})
    assert np.array_equal(options.build_coloring(tissue, "side").to_rgba()[:, 3], GRID[:, 0] >= 5)
    assert options.build_coloring(tissue, "G3").to_rgba()[:, 3].all()


def test_outlines_follow_the_label_boundary_in_pixels_and_in_lines():
    outlines = ColorOptions(outlines="side").build_outlines(make_tissue(), None)
    raster, axes = build_voronoi_raster(GRID, 300), Figure().add_subplot()
    outlines.draw(axes, raster)
    pixels = apply_affine(raster.matrix, np.argwhere(outlines.paint(raster)[..., 3])[:, ::-1])
    for xy in (pixels, np.vstack(axes.collections[0].get_segments())):
        interior = xy[((xy > 0) & (xy < 9)).all(axis=1)]
        assert len(interior) > 100
        np.testing.assert_allclose(interior[:, 0], 4.5, atol=0.15)


def test_color_options_accepts_a_fraction_key():
    tissue, shares = make_tissue(), np.linspace(0, 1, 100)
    tissue.obsm["fractions_type"] = pd.DataFrame({"T: CD4": shares}, tissue.obs_names)
    coloring = ColorOptions().build_coloring(tissue, "fractions_type:T: CD4")
    assert coloring.title == "Fraction of T: CD4"
    np.testing.assert_array_equal(coloring.values, shares)


@pytest.mark.parametrize(
    "keywords",
    [
        {"values": "counts"},
        {"smooth": -1},
        {"blend": list("abc")},
        {"blend": "side"},
        {"hide": ["1"]},
    ],
)
def test_color_options_invalid_value_names_the_parameter(keywords):
    with pytest.raises(CosmosError, match=next(iter(keywords))):
        ColorOptions(**keywords).build_coloring(make_tissue(), "G3")
