import csv
import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, needs_data

import napari_cosmos as nc
from napari_cosmos.data import memory
from napari_cosmos.io.tables import matrix

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
CELLS = ["AAACGTAC-1", "CCCGTTAC-1", "GGGTACAC-1", "TTTACGAC-1"]
# Real genes whose names resemble headers.
GENES = ["Gad1", "VARS", "NMT1", "MAX", "BIN1", "HLA-A"]
COUNTS = pd.DataFrame(np.arange(24).reshape(4, 6) * [1, 0, 0.5, 100, 1, 1], CELLS, GENES)
XY = pd.DataFrame({"x": [1.5, 1020.25, 3, 4], "y": [-7.0, 8, 9.125, 10]}, CELLS)


def format_csv(table, **options):
    return table.to_csv(**options)


def format_german_excel(table):
    text = table.to_csv(sep=";", decimal=",", lineterminator="\r\n")
    return "\ufeff" + text + ";" * table.shape[1] + "\r\n"


FORMATTERS = {
    "plain": format_csv,
    "tabs": lambda table: format_csv(table, sep="\t"),
    "german excel": format_german_excel,
    "tabs and decimal commas": lambda table: format_csv(table, sep="\t", decimal=","),
    "write.csv": lambda table: format_csv(table, quoting=csv.QUOTE_NONNUMERIC),
    "write.table": lambda t: format_csv(
        t, sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "short header": lambda table: format_csv(table, sep="\t", index_label=False),
    "title": lambda table: "Tonsil, May 2026\n\n" + format_csv(table),
    "padded title": lambda table: "Tonsil" + "," * table.shape[1] + "\n" + format_csv(table),
    "empty rows": lambda table: format_csv(table).replace("\n", "\n\n,,\n"),
    "trailing separators": lambda table: format_csv(table).replace("\n", ",,\n"),
    "spaces": lambda table: format_csv(table).replace(",", " , "),
    "numbered rows": lambda table: format_csv(table.rename_axis("name").reset_index()),
    "names last": lambda table: format_csv(table.assign(name=table.index), index=False),
}


def write_tables(directory, **texts):
    for name, text in texts.items():
        (directory / f"{name}.csv").write_bytes(text.encode())
    return [directory / f"{name}.csv" for name in texts]


def assert_expected_tissue(tissue, counts=COUNTS):
    assert (list(tissue.mod), list(tissue.obs_names)) == (["rna"], list(counts.index))
    assert list(tissue["rna"].var_names) == list(counts.columns)
    np.testing.assert_array_equal(tissue["rna"].X.toarray(), counts)
    np.testing.assert_array_equal(tissue.obsm["spatial"], XY)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("format_table", FORMATTERS.values(), ids=FORMATTERS)
def test_read_accepts_table_dialects(tmp_path, format_table, is_transposed):
    files = write_tables(
        tmp_path,
        rna=format_table(COUNTS.T if is_transposed else COUNTS),
        positions=format_table(XY[::-1]),
    )
    assert_expected_tissue(nc.read(*files))
    assert_expected_tissue(nc.read(*files[::-1]))


@given(st.integers(0, 999), st.sampled_from(list(FORMATTERS)), st.booleans(), st.integers(30, 300))
def test_read_is_independent_of_chunk_size(
    tmp_path_factory, seed, dialect, is_transposed, chunk_size
):
    rng = np.random.default_rng(seed)
    counts = pd.DataFrame(rng.poisson(0.7, (4, 30)), CELLS).add_prefix("Gene")
    text = FORMATTERS[dialect](counts.T if is_transposed else counts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrix, "CHUNK_CHARACTER_COUNT", chunk_size)
        files = write_tables(tmp_path_factory.mktemp("t"), rna=text, positions=format_csv(XY))
        assert_expected_tissue(nc.read(*files), counts)


@pytest.mark.parametrize("suffix", ["csv.gz", "tsv.bz2", "CSV.xz", "csv.zip"])
def test_read_accepts_directory_of_compressed_tables(tmp_path, suffix):
    COUNTS.to_csv(tmp_path / f"rna.{suffix}")
    XY.to_csv(tmp_path / f"positions.{suffix}")
    (tmp_path / "README.txt").write_text("Counts, and where they are.")
    assert_expected_tissue(nc.read(tmp_path))


@pytest.mark.parametrize(
    "names",
    ["X Y", "x_centroid y_centroid", "Center_X Center_Y", "imagecol imagerow", "xcoord ycoord",
     "CenterX_global_px CenterY_global_px", "spatial_1 spatial_2",
     "pxl_col_in_fullres pxl_row_in_fullres"],
)  # fmt: skip
def test_read_detects_axis_headers_in_any_order(tmp_path, names):
    xy = XY.set_axis(names.split(), axis=1).iloc[:, ::-1].assign(array_row=1, array_col=2, area=9.5)
    assert_expected_tissue(
        nc.read(*write_tables(tmp_path, rna=format_csv(COUNTS), positions=format_csv(xy)))
    )


def test_read_accepts_transposed_headerless_and_inline_coordinates(tmp_path):
    for positions in (
        format_csv(XY.T),
        format_csv(XY, header=False),
        format_csv(XY, index_label="X"),
    ):
        assert_expected_tissue(
            nc.read(*write_tables(tmp_path, rna=format_csv(COUNTS), positions=positions))
        )
    both = XY.add_suffix(" (µm)").join(COUNTS).assign(area=3, region=list("aabb"))
    tissue = nc.read(*write_tables(tmp_path, rna=format_csv(both)))
    assert_expected_tissue(tissue)
    assert list(tissue.obs["region"]) == list("aabb")
    assert nc.histology.microns_per_unit(tissue) == 1


def test_read_matches_respelled_and_numeric_names(tmp_path):
    dotted = COUNTS.rename(index=lambda name: name.replace("-", ".")).T
    assert_expected_tissue(
        nc.read(*write_tables(tmp_path, rna=format_csv(dotted), positions=format_csv(XY)))
    )
    capitals = COUNTS.rename(index=str.lower).T
    assert_expected_tissue(
        nc.read(*write_tables(tmp_path, rna=format_csv(capitals), positions=format_csv(XY)))
    )
    names = ["007", "7", "112824700230101249", "112824700230101250"]
    counts, xy = COUNTS.set_axis(names), XY.set_axis(names)
    for table in (counts, counts.T):
        assert_expected_tissue(
            nc.read(*write_tables(tmp_path, rna=format_csv(table), positions=format_csv(xy))),
            counts,
        )


def test_read_keeps_unannotated_cells_and_protects_tables(tmp_path):
    labels = "cell,region\nGGGTACAC-1,core\nAAACGTAC-1,rim\n"
    files = write_tables(tmp_path, rna=format_csv(COUNTS), positions=format_csv(XY), labels=labels)
    tissue = nc.io.join(nc.read(*files))
    assert_expected_tissue(tissue)
    assert tissue.obs["region"].dropna().to_dict() == {CELLS[0]: "rim", CELLS[2]: "core"}
    for file in files:
        with pytest.raises(nc.CosmosError, match="is an input file"):
            nc.write(tissue, file)
    nc.write(tissue, tmp_path / "saved.h5mu")
    assert_expected_tissue(nc.read(tmp_path / "saved.h5mu"))


def test_read_parses_spatial_cite_seq_coordinates_from_names(tmp_path):
    (tmp_path / "t_RNA.tsv").write_text("X\tGad1\tPlp1\n12x34\t1\t2\n3x4\t3\t4\n5x6\t0\t1\n")
    (tmp_path / "t_protein.tsv").write_text(
        "X\tCD3\tCD19\tunmapped\n3x4\t7\t8\t99\n12x34\t5\t6\t99"
    )
    tissue = nc.read(tmp_path)
    assert tissue.obsm["spatial"].tolist() == [[12, 34], [3, 4]]
    assert tissue["t_protein"].to_df().to_dict("list") == {"CD3": [5, 7], "CD19": [6, 8]}
    assert nc.pp.detect(tissue["t_protein"], "t_protein") == "protein"


def test_read_requires_read_as_for_ambiguous_table(tmp_path):
    (path,) = write_tables(tmp_path, rna=",a1,a2\nb1,1,2\nb2,3,4\n")
    with pytest.raises(nc.CosmosError, match=r"whether the rows of rna\.csv are cells or features"):
        nc.read(path)
    (positions,) = write_tables(tmp_path, positions="cell,x,y\na1,0,0\na2,1,1\nb1,2,2\nb2,3,3")
    assert list(nc.read(path, positions, read_as={"rna.csv": "features"}).obs_names) == ["a1", "a2"]
    assert list(nc.read(path, positions, read_as="cells").obs_names) == ["b1", "b2"]


@pytest.mark.parametrize(
    ("rna", "positions", "message"),
    [
        (
            format_csv(COUNTS).replace("900.0", "lots"),
            None,
            "Line 3 of rna.csv has 'lots' under 'MAX'",
        ),
        (
            format_csv(COUNTS).replace("900.0", ""),
            None,
            "Line 3 of rna.csv has nothing under 'MAX'",
        ),
        (
            format_csv(COUNTS).replace("900.0,", ""),
            None,
            "Line 3 of rna.csv has 6 fields, and not 7",
        ),
        (format_csv(COUNTS).replace("1500.0", '"1,500"'), None, "1,500.*thousands"),
        (format_german_excel(COUNTS).replace("1500,0", "1.500"), None, "1.500.*thousands"),
        (format_csv(COUNTS, index=False), None, "no column that names its rows"),
        (format_csv(COUNTS, header=False), None, "no header"),
        (",a,b,c", None, "rna.csv has only one row"),
        (None, format_csv(XY.assign(x="?")), "positions.csv has missing or NaN coordinates"),
        (format_csv(COUNTS.assign(MAX="3 reads")), None, "'3 reads' under 'MAX'"),
        ("", None, "rna.csv is empty"),
        (None, format_csv(XY, index=False), "no column of cell names"),
        (None, format_csv(XY.rename(index=lambda name: name[::-1])), "no cells in common"),
        (None, format_csv(XY.set_axis([*CELLS[:3], CELLS[0]])), "has repeated cell names"),
    ],
)
def test_read_reports_invalid_table(tmp_path, rna, positions, message):
    files = write_tables(
        tmp_path,
        rna=format_csv(COUNTS) if rna is None else rna,
        positions=positions or format_csv(XY),
    )
    with pytest.raises(nc.CosmosError, match=message):
        nc.read(*files)


def test_read_rejects_utf_16(tmp_path):
    COUNTS.to_csv(tmp_path / "rna.txt", encoding="utf-16")
    with pytest.raises(nc.CosmosError, match="not UTF-8"):
        nc.read(tmp_path / "rna.txt")


def test_read_rejects_oversized_table_after_one_chunk(tmp_path, monkeypatch):
    rows = "".join(f"{n}x1" + ",1" * 100 + "\n" for n in range(3000))
    header = "".join(f",Gene{n}" for n in range(100))
    (path,) = write_tables(tmp_path, rna=f"{header}\n{rows}this line is never reached")
    monkeypatch.setattr(matrix, "CHUNK_CHARACTER_COUNT", 50_000)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 3_000_000)
    with pytest.raises(nc.CosmosError, match=r"rna\.csv needs about .* GiB"):
        nc.read(path)


@needs_data
def test_read_legacy_st_matches_h5ad():
    found = nc.read(DATA / "formats" / "st_legacy")
    expected = anndata.read_h5ad(DATA / "tissue" / "her2st_C5.h5ad")
    np.testing.assert_allclose(found.obsm["spatial"], expected.obsm["spatial"])
    assert (found["C5"].X != expected.X).nnz == 0
    assert nc.histology.microns_per_unit(found) == pytest.approx(200 / 290, rel=0.02)


@pytest.mark.slow
@needs_data
def test_read_keeps_dbit_matrix_sparse():
    tracemalloc.start()
    tissue = nc.read(DATA / "formats" / "dbit" / "FFPE-2_exp_matrix.zip")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * tissue.n_obs * tissue.n_vars  # a quarter of float64
    assert tissue.obsm["spatial"][0].tolist() == [23, 37]


def test_read_separates_markers_from_metadata(tmp_path):
    markers = ["Collagen Type I", "Collagen_Type_4", "Tissue Factor", "Col IV", "Total.Tau"]
    markers += ["Low Density Lipoprotein", "Cluster of differentiation 4", "Z-DNA", "Id2", "CD3"]
    markers += [f"Gene{index}" for index in range(20)]
    metadata = ["cell_type", "Cell Area um2", "total_counts", "z_position", "tumor_region", "donor"]
    values = np.random.default_rng(0).integers(1, 9, (40, len(markers) + len(metadata) + 2))
    names = pd.Index([f"cell{index}" for index in range(40)], name="cell")
    pd.DataFrame(values, names, [*markers, *metadata, "x", "y"]).to_csv(tmp_path / "cells.csv")
    tissue = nc.read(tmp_path / "cells.csv", section="")
    assert (list(tissue["cells"].var_names), list(tissue.obs)) == (markers, metadata)


def test_read_unescapes_formula_after_spaced_separator(tmp_path):
    rows = "".join(f"cell{n}, {n}, {n % 3}, 1, 2, 3, 4, 5, 6, '+/+\n" for n in range(20))
    (tmp_path / "cells.csv").write_text(f"cell, x, y, A, B, C, D, E, F, label\n{rows}")
    assert set(nc.read(tmp_path / "cells.csv").obs["label"]) == {"+/+"}
