"""Joining, coordinates, roles, flags and labels, through `nc.read`."""

import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData

import napari_cosmos as nc
from napari_cosmos.data.columns import get_colors, get_labels
from napari_cosmos.data.tissue import get_gene_symbols
from napari_cosmos.pipeline.options import READING, collect_keywords
from napari_cosmos.tl.feature_values import get_normalized_values
from napari_cosmos.tl.projection.sources import build_sources

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
CELL_COUNT = 60
RNG = np.random.default_rng(0)
BARCODES = pd.Index(["".join(RNG.choice(list("ACGT"), 12)) + "-1" for _ in range(CELL_COUNT)])
GENES = ["Gad1", "Snn", "Plp1", "Mbp", "Cux2", "Rorb", "Sox10", "Aqp4"]
COUNTS = pd.DataFrame(RNG.poisson(1, (CELL_COUNT, len(GENES))), BARCODES, GENES)
XY = pd.DataFrame(RNG.uniform(0, 900, (CELL_COUNT, 2)).round(2), BARCODES, ["x", "y"])
LABELS = np.resize(["L1", "L2", "WM"], CELL_COUNT)
FLAGS = np.arange(CELL_COUNT) % 3 > 0


def build_rna(names=BARCODES, *, has_coordinates=True, **obs):
    return AnnData(
        sp.csr_matrix(COUNTS.to_numpy(np.float32)),
        pd.DataFrame(obs, pd.Index(list(map(str, names)))),
        pd.DataFrame(index=GENES),
        obsm={"spatial": XY.to_numpy().copy()} if has_coordinates else {},
    )


@pytest.fixture
def save(tmp_path):
    def save(table, name="table", **options):
        table.to_csv(tmp_path / f"{name}.csv", **options)
        return tmp_path / f"{name}.csv"

    return save


def assert_own_coordinates(tissue, rows=slice(None)):
    np.testing.assert_allclose(tissue.obsm["spatial"], XY.to_numpy()[rows])


@pytest.mark.parametrize("axes", [["array_col", "array_row"], ["imagecol", "imagerow"], ["y", "x"]])
def test_read_prefers_assay_coordinates_to_annotation_table(save, axes):
    path = save((XY / 7).set_axis(axes, axis=1).assign(layer=LABELS)[:40])
    for inputs in ((build_rna(), path), (path, build_rna())):
        tissue = nc.read(*inputs)
        assert_own_coordinates(tissue)
        assert tissue.obs[axes[0]].count() == 40


def test_read_ranks_coordinate_tables_in_any_order(save):
    pixels = save(XY.set_axis(["pxl_col_in_fullres", "pxl_row_in_fullres"], axis=1), "pixels")
    scaled = save((XY / 7).set_axis(["imagecol", "imagerow"], axis=1), "scaled")
    for paths in ((pixels, scaled), (scaled, pixels)):
        assert_own_coordinates(nc.read(build_rna(has_coordinates=False), *paths))


def test_read_replaces_coordinates_of_image_only_with_roles(save):
    rna, path = build_rna(), save(XY * 2)
    np.testing.assert_allclose(nc.read(rna, path).obsm["spatial"], XY * 2)
    rna.uns["spatial"] = {}
    with pytest.warns(nc.CosmosWarning, match=r"table\.csv.*roles x and y"):
        assert_own_coordinates(nc.read(rna, path))
    swapped = nc.read(rna, path, roles={"x": "y", "y": "x"})
    np.testing.assert_allclose(swapped.obsm["spatial"], XY[["y", "x"]] * 2)


def test_read_finds_coordinates_in_obs_and_obsm():
    in_obs = build_rna(has_coordinates=False, array_row=1, array_col=2, Y_um=XY.y, X_um=XY.x)
    in_obsm, named = build_rna(has_coordinates=False, x=0, y=1), build_rna()
    in_obsm.obsm.update(X_umap=-XY.to_numpy(), X_spatial=XY.to_numpy())
    named.obsm["spatial"] = pd.DataFrame({"imagerow": XY.y, "imagecol": XY.x})
    for rna in (in_obs, in_obsm, named):
        assert_own_coordinates(nc.read(rna))
    assert nc.histology.microns_per_unit(nc.read(in_obs)) == 1


@pytest.mark.parametrize(
    ("assay_rows", "table_rows"),
    [
        (slice(None), slice(None)),
        (slice(None), slice(None, None, -1)),
        (slice(0, 60, 2), slice(None)),
    ],
)
def test_read_shifts_one_based_row_numbers(save, assay_rows, table_rows):
    rna = build_rna(range(CELL_COUNT), has_coordinates=False)[assay_rows]
    path = save(XY.set_axis(range(1, CELL_COUNT + 1))[table_rows])
    assert_own_coordinates(nc.read(rna, path), assay_rows)


@pytest.mark.parametrize("numbers", [range(1, 41), range(40), range(5, 45)])
def test_read_rejects_ambiguous_row_numbers(save, numbers):
    rna, table = build_rna(range(CELL_COUNT), has_coordinates=False), XY[:40].set_axis(numbers)
    with pytest.raises(nc.CosmosError, match=r"table\.csv has the row numbers"):
        nc.read(rna, save(table))
    assert list(nc.read(rna, save(table, index_label="cell")).obs_names) == list(map(str, numbers))


def test_read_prefers_shared_name_column_to_row_numbers(save):
    rna = build_rna(range(CELL_COUNT), has_coordinates=False, barcode=BARCODES)
    table = XY[::-1].rename_axis("barcode").reset_index().set_axis(range(1, CELL_COUNT + 1))
    assert_own_coordinates(nc.read(rna, save(table)))


@pytest.mark.parametrize("template", ["{}", "s1#{}-1", "S1_{}", "{}.1", "{}-1_2"])
def test_read_joins_names_with_affixes(save, template):
    table = XY.rename(index=lambda name: template.format(name[:-2]))[::-1]
    tissue = nc.read(build_rna(has_coordinates=False), save(table))
    assert list(tissue.obs_names) == list(BARCODES)
    assert_own_coordinates(tissue)


def test_read_rejects_affixes_of_different_samples(save):
    with pytest.raises(nc.CosmosError, match="no cells in common"):
        nc.read(build_rna(), save(XY.rename(index=lambda name: name[:-1] + "2")))


@pytest.mark.parametrize("has_header", [True, False])
def test_read_translates_names_through_barcode_map(save, tmp_path, has_header):
    indices = np.column_stack(np.divmod(np.arange(CELL_COUNT), 8))
    names = [f"{x}x{y}" for x, y in indices]
    barcode_map = save(
        pd.DataFrame({"array": names, "barcode": BARCODES}), index=False, header=has_header
    )
    (tmp_path / "position.txt").write_text("," + ",".join(names[:40]))
    tissue = nc.read(tmp_path / "position.txt", build_rna(has_coordinates=False), barcode_map)
    np.testing.assert_array_equal(tissue.obsm["spatial"], indices[:40])


def test_read_counts_cells_with_irregular_values(save):
    table = COUNTS.join(XY).astype(float)
    table.iloc[3, 0] = table.iloc[5, -1] = np.nan
    labels = pd.DataFrame({"region": LABELS}, BARCODES).iloc[[*range(CELL_COUNT), 0]]
    with warnings.catch_warnings(record=True, action="always") as records:
        tissue = nc.read(save(table), save(labels, "labels"))
    assert_own_coordinates(tissue, np.delete(np.arange(CELL_COUNT), [3, 5]))
    assert sum("Left out 1 of" in str(record.message) for record in records) == 3


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("in_tissue", FLAGS.astype(int)),
        ("In Tissue", np.where(FLAGS, "Yes", "no")),
        ("under_tissue", FLAGS),
        ("off_tissue", ~FLAGS),
    ],
)
def test_read_drops_off_tissue_cells_in_every_format(save, column, values):
    flags = pd.DataFrame({column: values}, BARCODES)
    for inputs in (
        [build_rna(**{column: values})],
        [build_rna(), save(flags, "flags")],
        [save(COUNTS.join(XY).join(flags))],
    ):
        assert_own_coordinates(nc.read(*inputs), FLAGS)
        assert_own_coordinates(nc.read(*inputs, roles={column: "annotation"}))


def test_labels_exclude_missing_spellings_and_keep_colors():
    forms = [unicodedata.normalize(form, "Région") for form in ("NFC", "NFD")]
    categories = ["NA", forms[0], "n/a", forms[1], "WM"]
    rna = build_rna(region=pd.Categorical(categories * 12, categories))
    rna.uns["region_colors"] = ["#000000", "#ff0000", "#000001", "#00ff00", "#0000ff"]
    for tissue in (nc.read(rna), nc.io.join({"rna": rna})):
        assert get_labels(tissue, "region").value_counts().to_dict() == {forms[0]: 24, "WM": 12}
        assert get_colors(tissue, "region") == ["#ff0000", "#0000ff"]
    assert build_sources({"atlas": rna})[0].get_column("region").count() == 36


@pytest.mark.parametrize("names", [["leiden"], ["SEDR", "STAGATE"], [f"Run{n}" for n in range(8)]])
def test_read_takes_cluster_numbers_as_annotations(save, names):
    tissue = nc.read(
        build_rna(), save(pd.DataFrame(dict.fromkeys(names, np.arange(60) % 4), BARCODES))
    )
    assert (list(tissue.mod), list(tissue.obs)) == (["X"], names)


def test_read_takes_cell_type_proportions_as_annotations(save):
    names = ["Astro", "Oligo", "Micro", "Endo", "B cells", "T cells"]
    table = pd.DataFrame(RNG.dirichlet(np.ones(6), CELL_COUNT), BARCODES, names)
    assert list(nc.read(build_rna(), save(table)).obs) == names


def test_read_sections_keeps_sparse_controls(save):
    blanks = pd.DataFrame(RNG.poisson(1, (CELL_COUNT, 60)), BARCODES).add_prefix("Blank-")
    table = COUNTS.join(blanks).join(XY)
    (assay,) = nc.read_sections([save(table, "a"), save(table, "b")]).mod.values()
    np.testing.assert_array_equal(assay.obsm["control_features"].toarray(), np.vstack([blanks] * 2))


@pytest.mark.parametrize("labels", [LABELS, np.arange(CELL_COUNT) % 3])
def test_read_accepts_label_table_without_header(save, labels):
    path = save(pd.Series(labels, BARCODES), "truth", header=False, sep="\t")
    assert list(nc.read(build_rna(), path).obs["truth"]) == list(labels)


def test_read_parses_annotations_as_saved(save):
    table = COUNTS.join(XY).assign(
        subtype=np.resize(["01 IT-ET Glut", "30 Astro-Epen"], CELL_COUNT),
        note=["NA"] * 50 + ["fold"] * 10,
        area=[f"{990.5 + index:,}" for index in range(CELL_COUNT)],
    )
    obs = nc.read(save(table)).obs
    assert (obs["subtype"].iloc[0], obs["note"].count()) == ("01 IT-ET Glut", 10)
    np.testing.assert_array_equal(obs["area"], 990.5 + np.arange(CELL_COUNT))


def test_read_accepts_commented_header_and_plain_text_with_gz_suffix(tmp_path):
    path = tmp_path / "positions.csv.gz"
    path.write_text("# cell,y,x\n" + XY[["y", "x"]].to_csv(header=False))
    assert_own_coordinates(nc.read(build_rna(has_coordinates=False), path))


def test_read_names_measurements_after_markers_and_joins_panel(save):
    markers = ["CD3", "CD20", "PanCK"]
    columns = {
        f"{marker}: {region}: Mean": RNG.lognormal(5, 1, CELL_COUNT)
        for marker in ("DAPI", *markers)
        for region in ("Nucleus", "Cell")
    }
    table = XY.set_axis(["Centroid X µm", "Centroid Y µm"], axis=1).assign(**columns)
    panel = pd.DataFrame(
        {"channel_number": [2, 3, 4], "marker_name": markers, "clone": list("abc")}
    )
    tissue = nc.read(save(table, "cells", index=False), save(panel, index=False))
    assert tissue["cells"].var["clone"].to_dict() == {"CD3": "a", "CD20": "b", "PanCK": "c"}
    assert nc.pp.detect(tissue["cells"]) == "protein"
    np.testing.assert_allclose(tissue.obs["DAPI: Cell: Mean"], columns["DAPI: Cell: Mean"])


def test_read_applies_roles_and_saves_them(save, tmp_path):
    table = COUNTS.assign(
        DAPI=np.arange(60), east=XY.x, north=XY.y, tag=[f"c{n}" for n in range(60)]
    )
    pairs = ["DAPI=feature", "table:Mbp=Control", "east=x", "north=y", "tag=identifier"]
    tissue = nc.read(save(table), **collect_keywords(READING, {"role": pairs}))
    nc.write(tissue, tmp_path / "saved.h5mu")
    for actual in (tissue, nc.read(tmp_path / "saved.h5mu")):
        expected = table.set_index("tag").drop(columns=["Mbp", "east", "north"])
        pd.testing.assert_frame_equal(
            actual["table"].to_df(),
            expected,
            check_dtype=False,
            check_names=False,
            check_index_type=False,
            check_column_type=False,
        )
        np.testing.assert_allclose(actual.obsm["spatial"], XY, rtol=1e-6)
        assert list(actual.obs["Mbp"]) == list(COUNTS["Mbp"])


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"Gad": "stain"}, "'Gad', which is no column"),
        ({"Gad1": "dye"}, "not 'dye'"),
        ({"region": "feature"}, "numbers in 'region'"),
        ({"Gad1": "x", "Mbp": "x"}, "x to both"),
    ],
)
def test_read_rejects_invalid_roles(roles, message):
    with pytest.raises(nc.CosmosError, match=message):
        nc.read(build_rna(region=LABELS), roles=roles)


@pytest.mark.parametrize(
    "var",
    [
        {"feature_types": ["GEX"] * 5 + ["ADT"] * 3},
        {"feature_types": ["Gene Expression"] * 5 + ["Antibody Capture"] * 2 + ["Blank Codeword"]},
        {},
    ],
)
def test_read_separates_antibodies_from_genes(var):
    rna = build_rna()
    rna.var = pd.DataFrame(var, [*GENES[:5], *(f"CD{n}_TotalSeqB" for n in (3, 4, 8))])
    tissue = nc.read(rna)
    assert (list(tissue.mod), tissue["rna"].n_vars) == (["rna", "protein"], 5)


def test_features_are_found_by_symbol_without_genome_and_in_raw():
    rna = build_rna()
    rna.var = pd.DataFrame({"gene_symbols": [f"mm10___{gene}" for gene in GENES]}, list("abcdefgh"))
    expected = get_normalized_values(nc.read(rna), ["Aqp4 (X)"]).to_numpy()
    subset = rna[:, :3].copy()
    subset.raw = rna
    np.testing.assert_allclose(get_normalized_values(nc.read(subset), ["Aqp4"]), expected)
    (modality,) = build_sources({"atlas": subset})[0].modalities
    assert list(modality.names.find(["Aqp4"])["feature"]) == [7]


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
@pytest.mark.parametrize(("repeat_count", "expected_count"), [(2, 58), (30, 60)])
def test_reference_accepts_repeated_barcodes(tmp_path, repeat_count, expected_count):
    rna = build_rna([*BARCODES[:-repeat_count], *BARCODES[:repeat_count]])
    rna.write_h5ad(path := tmp_path / "atlas.h5ad")
    for reference in (rna, path, nc.io.read_references(path)["atlas"]):
        assert len(build_sources({"atlas": reference})[0].cells) == expected_count


@pytest.mark.parametrize("layout", ["h5mu", "h5ad", "format_1"])
def test_read_opens_saved_tissue_without_results_whole(tmp_path, layout):
    assay = build_rna(in_tissue=FLAGS)
    assay.var_names = [*GENES[:-2], "DAPI", "Blank-1"]
    path = tmp_path / f"saved.{layout.replace('format_1', 'h5mu')}"
    tissue = nc.io.join({"rna": assay})
    if layout == "format_1":
        tissue.uns.clear()
        tissue.write(path)
    else:
        nc.write(tissue, path)
    assert nc.read(path).shape == assay.shape


def test_read_separates_controls_of_series(tmp_path):
    for sample in ("left", "right"):
        (directory := tmp_path / sample).mkdir()
        table = COUNTS.assign(**{"Blank-1": 1}).rename_axis("cell")
        table.to_csv(directory / "cell_by_gene.csv")
        XY.add_prefix("center_").rename_axis("EntityID").to_csv(directory / "cell_metadata.csv")
    assert list(nc.read(tmp_path).var_names) == GENES
    assert "Blank-1" in nc.read(tmp_path, roles={"Blank-1": "feature"}).var_names


@pytest.mark.parametrize(
    "columns", [["X_cent", "Y_cent"], ["x_slide_mm", "y_slide_mm"], ["X:X", "Y:Y"], ["xc", "yc"]]
)
def test_read_finds_axes_in_obs(columns):
    assay = build_rna(has_coordinates=False)
    assay.obs[columns] = XY.to_numpy()
    np.testing.assert_array_equal(nc.read(assay).obsm["spatial"], XY)


def test_read_takes_two_clusters_as_annotations(save):
    clusters = pd.DataFrame({"Res1": FLAGS + 1, "Res2": 2 - FLAGS}, BARCODES)
    assert len(nc.read(build_rna(), save(clusters)).mod) == 1


@pytest.mark.parametrize(("mean_count", "expected"), [(0.5, "rna"), (30, "protein")])
def test_detect_distinguishes_immune_genes_from_antibodies_by_zeros(mean_count, expected):
    assay = build_rna()
    assay.var_names = ["CD3E", "CD4", "CD8A", "CD19", "MS4A1", "CD68", "PTPRC", "FOXP3"]
    assay.X = np.random.default_rng(0).poisson(mean_count, assay.shape).astype(np.float32)
    assert nc.pp.detect(assay) == expected


def test_read_references_pairs_names_with_different_suffixes(tmp_path):
    antibodies = build_rna(BARCODES.str.removesuffix("-1"), has_coordinates=False)
    antibodies.var_names = [f"CD{number}" for number in range(1, len(GENES) + 1)]
    antibodies.write_h5ad(tmp_path / "cite_adt.h5ad")
    build_rna().write_h5ad(tmp_path / "cite_rna.h5ad")
    references = nc.io.read_references(*sorted(tmp_path.iterdir()))
    assert references["cite"].shape == (CELL_COUNT, 2 * len(GENES))


@pytest.mark.parametrize(
    ("template", "is_symbol"), [("ENSG0000014151{}", True), ("chr1:{}-900", False)]
)
def test_gene_column_holds_symbols_only_beside_ensembl_ids(template, is_symbol):
    var = pd.DataFrame({"Gene": ["MBP", "GFAP"]}, [template.format(n) for n in range(2)])
    expected = var["Gene"] if is_symbol else var.index
    assert get_gene_symbols(var).tolist() == expected.tolist()


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_read_accepts_every_line_ending(tmp_path, line_end, encoding):
    rna = build_rna()
    positions = pd.DataFrame(rna.obsm["spatial"], rna.obs_names, ["x", "y"])
    for name, table in {"rna": rna.to_df(), "positions": positions}.items():
        table.to_csv(tmp_path / f"{name}.csv", lineterminator=line_end, encoding=encoding)
    tissue = nc.read(tmp_path / "rna.csv", tmp_path / "positions.csv")
    assert_own_coordinates(tissue)
    np.testing.assert_array_equal(tissue["rna"].to_df(), rna.to_df())
