"""Gene-set enrichment, and the download of its libraries from a loopback server."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from enrichr_server import serve_enrichr

import napari_cosmos as nc
from napari_cosmos.cli import main
from napari_cosmos.tl import gene_set_libraries

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with serve_enrichr(monkeypatch, tmp_path / "cache") as server:
        yield server


@pytest.fixture
def markers(tissue):
    return nc.tl.markers(tissue, {"region": "Mantle"})


def test_gene_sets_match_gseapy_in_each_direction(tissue, markers, tmp_path):
    import gseapy

    rng = np.random.default_rng(0)
    sets = {f"set {n}": [f"GENE{g:03}" for g in rng.choice(90, 20, False) + 1] for n in range(3)}
    lines = ("\t".join([name, "", *genes, ""]) for name, genes in sets.items())
    (tmp_path / "sets.gmt").write_text("\r\n\r\n".join(lines))
    actual = nc.tl.gene_sets(tissue, markers, tmp_path / "sets.gmt")
    background = list(tissue["rna"].var_names.str.upper())
    significant = markers.query("modality == 'rna' and fdr < 0.05")
    for direction, rows in significant.groupby(np.where(significant["score"] > 0, "up", "down")):
        genes = list(rows["symbol"].str.upper())
        expected = gseapy.enrich(genes, sets, background=background, outdir=None).results
        own = actual[actual["direction"] == direction]
        np.testing.assert_allclose(own["p"], expected.set_index("Term").loc[own.index, "P-value"])
        assert len(own) == len(expected) > 0


def test_gene_sets_background_is_the_detected_genes(tissue):
    counts = tissue["rna"].X.toarray()
    counts[:, -7:] = 0
    tissue["rna"].X = counts
    table = nc.tl.markers(tissue, {"region": "Mantle"})
    genes = list(table.query("modality == 'rna' and fdr < 0.05 and score > 0")["symbol"])
    expected = scipy.stats.hypergeom.pmf(len(genes), 53, len(genes), len(genes))
    for other_sets in ({}, {"other": tissue["rna"].var_names[:30]}):
        actual = nc.tl.gene_sets(tissue, table, {"markers": genes} | other_sets, min_size=1)
        assert actual.query("direction == 'up'")["p"]["markers"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sets": "absent.gmt"}, "absent.gmt cannot be read"),
        ({"sets": {"a": ["PLP1"]}}, "No feature is in a gene set"),
        ({"sets": {}}, "sets holds no genes"),
        ({"organism": "axolotl"}, "organism .* not 'axolotl'"),
        ({"timeout": 0}, "timeout .* not 0"),
    ],
)
def test_gene_sets_reject_bad_arguments(tissue, markers, server, options, message):
    with pytest.raises(nc.CosmosError, match=message):
        nc.tl.gene_sets(tissue, markers, **options)
    assert server.paths == []


def test_download_sites_match_gseapy():
    from gseapy.enrichr import EnrichrAPI

    for organism, site in gene_set_libraries.ENRICHR_SITES.items():
        assert EnrichrAPI(organism).base_url.endswith(f"/{site}")


def test_download_is_cached_for_each_site(tissue, markers, server):
    first = nc.tl.gene_sets(tissue, markers)
    assert set(first.index) == {"first ten"}
    pd.testing.assert_frame_equal(nc.tl.gene_sets(tissue, markers, organism="Mouse"), first)
    nc.tl.gene_sets(tissue, markers, organism="fly")
    nc.tl.gene_sets(tissue, markers, "GO_Biological_Process_2018", organism="worm")
    assert server.paths == [
        f"/{site}/geneSetLibrary?mode=text&libraryName=GO_Biological_Process_{year}"
        for site, year in (("Enrichr", 2023), ("FlyEnrichr", 2018), ("WormEnrichr", 2018))
    ]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"is_stalled": True}, "timeout=0.2 seconds"),
        ({"status": 404}, "status 404"),
        ({"body": b"<html>\n\t\t<p>Sign\tin\there</p>"}, "no gene sets"),
        ({"body": b""}, "no gene sets"),
        ({"missing_byte_count": 100}, "connection"),
    ],
)
def test_download_failure_is_reported_and_not_cached(
    tissue, markers, server, tmp_path, fault, message
):
    vars(server).update(fault)
    with pytest.raises(nc.CosmosError, match=f"'KEGG'.*{message}"):
        nc.tl.gene_sets(tissue, markers, "KEGG", timeout=0.2 if server.is_stalled else 60)
    assert not list(tmp_path.rglob("*.gmt"))


def test_download_replaces_a_damaged_cache(tissue, markers, server, tmp_path):
    expected = nc.tl.gene_sets(tissue, markers)
    next(tmp_path.rglob("*.gmt")).write_bytes(b"\xff\xfe")
    for _ in range(2):
        pd.testing.assert_frame_equal(nc.tl.gene_sets(tissue, markers), expected)
    assert len(server.paths) == 2


def test_download_survives_an_unwritable_cache(tissue, markers, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.warns(nc.CosmosWarning, match="could not be cached"):
        assert set(nc.tl.gene_sets(tissue, markers).index) == {"first ten"}


@pytest.mark.slow
def test_report_downloads_for_the_organism(trained, server, tmp_path):
    nc.pl.report(trained, tmp_path / "report.html", gene_sets="KEGG_2019", organism="fish")
    assert server.paths == ["/FishEnrichr/geneSetLibrary?mode=text&libraryName=KEGG_2019"]
    assert "Gene sets along pseudotime" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_report_command_downloads_for_the_organism(trained, server, tmp_path):
    nc.write(trained, result_path := tmp_path / "result.h5mu")
    options = ["-o", str(tmp_path / "report.html"), "--gene-sets", "KEGG", "--organism", "worm"]
    assert main(["report", str(result_path), *options]) == 0
    assert server.paths == ["/WormEnrichr/geneSetLibrary?mode=text&libraryName=KEGG"]
