"""The options that every figure shares, crops, and pages of an exact size."""

import inspect
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colorizer import ColorizingArtist
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image
from support import build_coordinate_image, build_tissue_at

import napari_cosmos as nc
from napari_cosmos.pl.styling import Style

GRADIENT, PALETTE = {"cmap", "vmin", "vmax"}, {"palette"}
# The options of each public figure, besides `title`.
OPTIONS = {
    "compare": PALETTE,
    "composition": {"ax", *PALETTE},
    "connections": {"ax"},
    "contacts": {"ax", *GRADIENT},
    "dotplot": {"ax", *GRADIENT, *PALETTE},
    "gene_sets": {"ax"},
    "heatmap": {"ax", *GRADIENT},
    "imputation_check": {"ax"},
    "joint_umap": {"ax", *PALETTE},
    "marker_heatmap": {"ax", *GRADIENT, *PALETTE},
    "markers": {"ax"},
    "proportions": {"ax", *PALETTE},
    "region_agreement": {"ax", *PALETTE},
    "spatial": {"ax", *GRADIENT, *PALETTE},
    "stability": {"ax"},
    "trends": GRADIENT,
    "umap": {"ax", *GRADIENT, *PALETTE},
    "violin": {"ax", *PALETTE},
    "weights": {*GRADIENT, *PALETTE},
}
TITLE = "$5 to $6"


@pytest.mark.parametrize("name", sorted(set(nc.pl.__all__) - {"report", "save"}))
def test_every_figure_takes_the_shared_options(name):
    parameters = inspect.signature(getattr(nc.pl, name)).parameters
    assert {"title", *OPTIONS.get(name, {"ax"})} <= set(parameters)


def draw_figure(name, tissue, **options):
    tissue.obsm["X_cosmos_umap"] = tissue.obsm["spatial"].copy()
    tissue.obs["x"] = tissue.obsm["spatial"][:, 0]
    if name == "proportions":
        nc.set_sections(tissue, "region")
    sets = pd.DataFrame({"direction": "up", "fdr": [0.01], "hits": 2, "size": 5}, ["set"])
    stability = pd.DataFrame({"explained": 0.5, "stability": 0.5, "suggested": [True, False]})
    nc.tl.set_regions(tissue, {"part": {"region": "Stroma"}} if "agreement" in name else {})
    layout = pd.DataFrame({"umap1": [0, 1], "umap2": [0, 1], "dataset": "a", "label": "b"})
    holdout = pd.DataFrame({"ceiling": 0.8, "correlation": [0.5], "reference": "a", "feature": "b"})
    arguments = {
        "connections": lambda: (
            nc.tl.connections({"a": tissue["rna"], "b": tissue["rna"].copy()}),
        ),
        "imputation_check": lambda: (holdout,),
        "joint_umap": lambda: (layout,),
        "composition": lambda: (tissue, "region", "region"),
        "contacts": lambda: (nc.tl.contacts(tissue, "region"),),
        "gene_sets": lambda: (sets,),
        "heatmap": lambda: (tissue, nc.tl.associated_features(tissue, "x", max_p=1)[:2], "x"),
        "markers": lambda: (nc.tl.markers(tissue, {"region": "Stroma"}, modalities="rna"),),
        "proportions": lambda: (tissue, "region"),
        "region_agreement": lambda: (tissue, nc.tl.region_agreement(tissue, "region"), "region"),
        "spatial": lambda: (tissue, "Gene001"),
        "stability": lambda: (stability,),
        "umap": lambda: (tissue, "Gene001"),
    }.get(name, lambda: (tissue, "Gene001", "region"))
    return getattr(nc.pl, name)(*arguments(), **options)


@pytest.mark.parametrize("name", [n for n in OPTIONS if "ax" in OPTIONS[n]])
def test_figure_draws_in_ax_with_its_options(tissue, name):
    other, axes = (figure := Figure()).subplots(1, 2)
    values = {"cmap": "magma", "vmin": -1, "vmax": 7, "palette": ["#123456"], "ax": axes}
    options = {option: values[option] for option in OPTIONS[name]}
    assert draw_figure(name, tissue, title=TITLE, **options) is figure
    assert axes.has_data()
    assert not other.has_data()
    assert axes.get_title() == r"\$5 to \$6"
    if "cmap" in options:
        artists = figure.findobj(ColorizingArtist)
        scales = {(each.get_cmap().name, each.get_clim()) for each in artists}
        assert ("magma", (-1, 7)) in scales
    if "palette" in options and name not in ("spatial", "umap"):
        artist = (axes.patches or axes.collections)[0]
        assert to_hex(np.reshape(artist.get_facecolor(), (-1, 4))[0]) == "#123456"


def test_ax_is_refused_for_several_panels(tissue):
    with pytest.raises(nc.CosmosError, match="ax holds one panel, but this figure has 2"):
        nc.pl.spatial(tissue, ["Gene001", "Gene002"], ax=Figure().add_subplot())


def test_spatial_takes_limits_and_titles_for_each_panel(tissue):
    tissue.obs["rank"], before = np.arange(400.0), dict(tissue.uns)
    options = {"vmin": [0, "p50", None], "vmax": [100, np.max, None], "title": list("abc")}
    figure = nc.pl.spatial(tissue, ["rank", "rank", "region"], palette={"Stroma": "red"}, **options)
    assert [axes.get_title() for axes in figure.axes] == list("abc")
    first, second, labels = (axes.collections[0].get_facecolor() for axes in figure.axes)
    np.testing.assert_allclose(first, colormaps["viridis"](np.arange(400) / 100))
    np.testing.assert_allclose(second, colormaps["viridis"](np.arange(400) / 199.5 - 1))
    assert list((labels == [1, 0, 0, 1]).all(axis=1)) == list(tissue.obs["region"] == "Stroma")
    assert tissue.uns.keys() == before.keys()


@pytest.mark.parametrize(
    "options",
    [
        {"cmap": "none"},
        {"vmax": "top"},
        {"vmin": 2, "vmax": 1},
        {"crop": (0, 0, 1, 2)},
        {"images": "absent"},
        {"title": ["a", "b"]},
    ],
)
def test_spatial_names_an_invalid_option(tissue, options):
    with pytest.raises(nc.CosmosError, match=next(iter(options)).removesuffix("s")):
        nc.pl.spatial(tissue, "Gene001", **options)


def test_palette_name_gives_scanpys_colors():
    expected = [to_hex(color) for color in colormaps["Set2"](np.linspace(0, 1, 3))]
    assert Style(palette="Set2").get_colors("abc", []) == expected


@pytest.mark.parametrize(
    ("rotation", "flip", "top_left"),
    [(0, False, (25, 35)), (90, False, (25, 55)), (0, True, (45, 35))],
)
def test_crop_shows_its_part_of_the_image_and_nothing_outside(rotation, flip, top_left):
    tissue = build_tissue_at([[30, 20], [10, 70], [50, 90]])
    nc.histology.add_image(tissue, build_coordinate_image(100, 100), matrix=np.eye(3))
    axes = Figure((2, 2)).add_axes((0.25, 0.25, 0.5, 0.5))
    view = {"crop": (20, 50, 30, 60), "rotation": rotation, "flip": flip}
    figure = nc.pl.spatial(tissue, "Depth of rna", opacity=0, ax=axes, **view)
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3]
    np.testing.assert_allclose(pixels[66, 66, :2], top_left, atol=1)
    assert (pixels[:49] == 255).all()
    assert (pixels[:, :49] == 255).all()


def test_save_writes_the_page_size_and_editable_text(tissue, tmp_path):
    figure = nc.pl.spatial(tissue, "region", title=TITLE)
    for suffix in ("png", "pdf", "svg"):
        nc.pl.save(figure, tmp_path / f"f.{suffix}", dpi=100, size_mm=(76.2, 50.8), font_size=6)
    pixels = np.asarray(Image.open(tmp_path / "f.png"))
    assert pixels.shape[:2] == (200, 300)
    assert (pixels[[0, -1]] == 255).all()
    assert (pixels[:, [0, -1]] == 255).all()
    pdf = (tmp_path / "f.pdf").read_bytes()
    box = re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+)", pdf).groups()
    assert list(map(float, box)) == pytest.approx([216, 144])
    assert b"/FontFile2" in pdf
    texts = ElementTree.parse(tmp_path / "f.svg").findall(".//{*}text")
    assert {TITLE, "Stroma"} <= {each.text for each in texts}
    assert all(" 6px" in each.get("style") for each in texts)


@pytest.mark.filterwarnings("ignore:constrained_layout")
@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"size_mm": (20, 20), "font_size": 20}, "do not fit"),
        ({"size_mm": 80}, "size_mm"),
        ({"size_mm": (900, 900), "dpi": 2400}, "dpi=2400"),
    ],
)
def test_save_refuses_an_impossible_page(tissue, tmp_path, options, match):
    with pytest.raises(nc.CosmosError, match=match):
        nc.pl.save(nc.pl.spatial(tissue, "region"), tmp_path / "f.png", **options)
    assert not list(tmp_path.iterdir())


def test_spatial_leaves_out_the_hidden_domains(tissue):
    nc.tl.hide_domains(tissue, ["Stroma"], key="region")
    for options, expected in (({}, tissue.obs["region"] != "Stroma"), ({"hide": {}}, [True] * 400)):
        axes = nc.pl.spatial(tissue, "region", **options).axes[0]
        assert list(axes.collections[0].get_facecolor()[:, 3] == 1) == list(expected)
        names = [text.get_text() for text in axes.get_legend().get_texts()]
        assert ("Stroma" in names) == all(expected)
