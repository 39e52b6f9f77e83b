"""Figures, tables, the flat .h5ad and the report."""

import csv
from html.parser import HTMLParser
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from support import INJECTION_STRINGS, RESULTS, build_coordinate_image, build_tissue_at

import napari_cosmos as nc
from napari_cosmos.cli import main
from napari_cosmos.data import voronoi_raster

pytestmark = pytest.mark.filterwarnings("ignore")
DOMAIN = "cosmos_domain"


@pytest.fixture
def labeled_tissue(trained, monkeypatch):
    """Domains, regions and a run, each with a name that is code somewhere."""
    monkeypatch.setattr(voronoi_raster, "MIN_SIDE", 200)  # these tests read no pixels
    nc.tl.keep_run(trained, INJECTION_STRINGS[1])
    nc.tl.rename_domains(trained, dict(enumerate(INJECTION_STRINGS, start=1)))
    nc.tl.set_regions(trained, {name: {DOMAIN: name} for name in INJECTION_STRINGS})
    return trained


def extract_texts(figure, tmp_path):
    nc.pl.save(figure, tmp_path / "f.svg")
    return {each.text for each in ElementTree.parse(tmp_path / "f.svg").findall(".//{*}text")}


def test_figures_escape_labels(labeled_tissue, tmp_path):
    for figure in (
        nc.pl.spatial(labeled_tissue, DOMAIN, style="outlines"),
        nc.pl.weights(labeled_tissue),
        nc.pl.contacts(nc.tl.contacts(labeled_tissue, DOMAIN)),
        nc.pl.region_agreement(labeled_tissue, nc.tl.region_agreement(labeled_tissue)),
        nc.pl.compare(labeled_tissue, DOMAIN, "region"),
    ):
        assert set(INJECTION_STRINGS) <= extract_texts(figure, tmp_path)


def test_write_table_escapes_formulas(labeled_tissue, tmp_path):
    for table in (
        nc.tl.region_agreement(labeled_tissue),
        nc.tl.agreement(labeled_tissue, DOMAIN, DOMAIN),
    ):
        nc.io.write_table(table, tmp_path / "t.csv")
        fields = {field for row in csv.reader((tmp_path / "t.csv").open()) for field in row}
        assert {"'=1+1", *INJECTION_STRINGS[1:]} <= fields
        assert "=1+1" not in fields


@pytest.mark.parametrize(
    ("ending", "start"), [("pdf", b"%PDF"), ("PNG", b"\x89PNG"), ("svg", b"<?xm")]
)
def test_save_writes_each_format(trained, tmp_path, ending, start):
    nc.pl.save(nc.pl.spatial(trained, DOMAIN), tmp_path / f"f.{ending}", dpi=50)
    assert (tmp_path / f"f.{ending}").read_bytes()[:4] == start


def test_spatial_has_a_correct_scale_bar_and_missing_value_legend(trained, tmp_path):
    nc.histology.set_units(trained, 20)
    trained.obs.loc[trained.obs_names[:9], "cosmos_pseudotime"] = np.nan
    figure = nc.pl.spatial(trained, "cosmos_pseudotime")
    (bar,) = figure.axes[0].artists
    assert bar.size_bar.get_children()[0].get_width() * 20 == 1000
    assert {"1 mm", "not reached"} <= extract_texts(figure, tmp_path)


def test_spatial_applies_the_image_transform():
    tissue = build_tissue_at([[30, 20], [10, 70], [50, 90]])
    nc.histology.add_image(tissue, build_coordinate_image(), matrix=[[0, 1, 0], [1, 0, 0]])
    figure = nc.pl.spatial(tissue, "Depth of rna", opacity=0)
    (canvas := FigureCanvasAgg(figure)).draw()
    x, y = figure.axes[0].transData.transform(tissue.obsm["spatial"]).astype(int).T
    under = np.asarray(canvas.buffer_rgba())[::-1][y, x, :2]
    np.testing.assert_allclose(under, tissue.obsm["spatial"][:, ::-1], atol=1)


def test_compare_colors_matched_labels_equally(trained):
    trained.obs["again"] = trained.obs[DOMAIN].map(lambda name: f"n{9 - int(name)}").astype(str)
    trained.uns["cosmos_domain_colors"] = colors = ["red", "blue", "lime", "black", "yellow"]
    left, right = (
        a.collections[0].get_facecolor() for a in nc.pl.compare(trained, DOMAIN, "again").axes
    )
    np.testing.assert_array_equal(left, right)
    assert set(map(to_hex, left)) == set(map(to_hex, colors))


def test_heatmap_shows_the_top_of_each_direction(trained):
    table = nc.tl.associated_features(trained, max_p=1)
    rows = np.asarray(nc.pl.heatmap(trained, table).axes[0].images[0].get_array())
    is_rising = rows[:, 50:].mean(axis=1) > rows[:, :50].mean(axis=1)
    assert len(rows) == 30
    assert not is_rising[:10].any()
    assert is_rising[15:25].all()


@pytest.mark.slow
@pytest.mark.parametrize("with_image", [False, True])
def test_h5ad_plots_in_scanpy_and_squidpy_and_round_trips(labeled_tissue, tmp_path, with_image):
    import scanpy
    import squidpy

    labeled_tissue["protein"].var_names = ["Gene001", *labeled_tissue["protein"].var_names[1:]]
    if with_image:
        nc.histology.add_image(
            labeled_tissue, build_coordinate_image(100, 100), matrix=[[0, 4, 0], [4, 0, 0]]
        )
    nc.write(labeled_tissue, tmp_path / "r.h5ad")
    flat = anndata.read_h5ad(tmp_path / "r.h5ad")
    axes = squidpy.pl.spatial_scatter(flat, color=[DOMAIN, "Gene001 (protein)"], return_ax=True)
    drawn = set(map(to_hex, axes[0].collections[0].get_facecolor()))
    assert drawn == set(labeled_tissue.uns["cosmos_domain_colors"])
    assert scanpy.pl.embedding(flat, "spatial", color="Gene001", show=False).collections
    if with_image:
        entry, xy = flat.uns["spatial"]["section"], flat.obsm["spatial"]
        x, y = np.rint(xy * entry["scalefactors"]["tissue_hires_scalef"]).astype(int).T
        np.testing.assert_allclose(entry["images"]["hires"][y, x, :2], xy[:, ::-1] / 4, atol=1.1)

    reopened = nc.read(tmp_path / "r.h5ad")
    pd.testing.assert_frame_equal(
        reopened.obs[RESULTS],
        labeled_tissue.obs[RESULTS],
        check_index_type=False,
        check_categorical=False,
    )
    assert (reopened["protein"].to_df() == labeled_tissue["protein"].to_df()).all().all()
    assert len(nc.histology.images(reopened)) == with_image
    nc.tl.restore_run(reopened, INJECTION_STRINGS[1])
    nc.write(reopened, tmp_path / "again.h5mu")


class PageParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], set()
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.add(data)


def test_report_is_self_contained_and_escapes_labels(labeled_tissue, reference, tmp_path, capsys):
    nc.tl.project(labeled_tissue, {"atlas": reference}, label="cell_type")
    labeled_tissue.obs["cosmos_pseudotime"] = (labeled_tissue.obs["region"] == "Stroma").astype(
        float
    )
    nc.write(labeled_tissue, tmp_path / "<i>.h5mu")
    (tmp_path / "s.gmt").write_text("<u>\t\t" + "\t".join(labeled_tissue["rna"].var_names))
    command = ["report", str(tmp_path / "<i>.h5mu"), "--gene-sets", str(tmp_path / "s.gmt"), "-o"]
    assert main([*command, str(tmp_path / "r.html")]) == 0
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    page = PageParser(text)
    assert {
        *INJECTION_STRINGS,
        "<i>",
        "<u>",
        "Modality weights",
        "Transferred cell_type",
    } <= page.texts
    assert not page.tags & {"b", "i", "u", "script", "link"}
    assert all(link.startswith(("#", "data:image/png")) for link in page.links)
    assert str(tmp_path) not in text
    assert main([*command, str(tmp_path / "r.txt")]) == 1
    assert "ending in .html" in capsys.readouterr().err


def test_spatial_wraps_a_long_title(tissue):
    tissue.obsm["spatial"] = tissue.obsm["spatial"] * [0.1, 1]
    tissue.obs[key := "Gpc5 (imputed from snareseq_cortex_rna)"] = np.arange(400.0)
    FigureCanvasAgg(figure := nc.pl.spatial(tissue, key)).draw()
    title = figure.axes[0].title.get_window_extent()
    assert 0 <= title.x0 < title.x1 <= figure.bbox.x1
