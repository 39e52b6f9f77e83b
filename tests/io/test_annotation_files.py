import json

import pytest
import shapely
from support import build_square_grid, build_tissue_at

import napari_cosmos as nc
from napari_cosmos.core.errors import CosmosError, CosmosWarning

EXPECTED = {"Stroma": ["c0002"], "Tumour": ["c0000", "c0001"]}


@pytest.fixture
def grid():
    return build_tissue_at(10 * build_square_grid(4))


def read_text(tissue, path, text):
    path.write_text(text, encoding="utf-8")
    return nc.io.read_annotations(tissue, path)


@pytest.mark.parametrize(
    "text",
    [
        "Barcode,Pathology\nc0000,Tumour\nc0001,Tumour\nc0002,Stroma\nc0003,\n",
        "Barcode,Pathology\nc0000,Tumour\nc0001,Tumour\nc0002,Stroma\n"
        + "".join(f"c{row:04},\n" for row in range(3, 16)),
        "c0000,Tumour\nc0001,Tumour\nc0002,Stroma\n",
        "\ufeffMy notes\n\nregion;cell\nTumour ;c0000\n;\nTumour;c0001\nStroma;c0002\nNA;c0003\n",
        "cell\tx\ty\ttissue\nc0000\t0\t0\tTumour\nc0001\t0\t1\tTumour\nc0002\t0\t2\tStroma\n",
        ",domain,Annotation\nc0000,a,Tumour\nc0001,b,Tumour\nc0002,a,Stroma\n",
    ],
)
def test_read_annotations_reads_cell_tables(grid, tmp_path, text):
    assert read_text(grid, tmp_path / "cells.csv", text) == EXPECTED


def test_read_annotations_distinguishes_numbered_cells_from_numeric_names(grid, tmp_path):
    assay = grid["rna"].copy()
    assay.obs_names = list(map(str, range(assay.n_obs)))
    found = read_text(assay, tmp_path / "cells.csv", "label,cell_id\n1,7\n2,8\n2,9\n")
    assert found == {"1": ["7"], "2": ["8", "9"]}


def test_read_annotations_reads_numeric_names_beside_coordinates(grid, tmp_path):
    text = "cell,x,y,layer\nc0000,0,0,1\nc0001,0,10,1\nc0002,0,20,2\n"
    assert read_text(grid, tmp_path / "cells.csv", text) == {
        "1": ["c0000", "c0001"],
        "2": ["c0002"],
    }


def test_read_annotations_merges_letter_case(grid, tmp_path):
    text = "cell,name\nc0003,TUMOUR\nc0000,Tumour\nc0001,Tumour\n"
    with pytest.warns(CosmosWarning, match="TUMOUR"):
        assert read_text(grid, tmp_path / "cells.csv", text) == {
            "Tumour": ["c0000", "c0001", "c0003"]
        }


def test_read_annotations_reads_table_of_vertices(grid, tmp_path):
    nc.histology.set_units(grid, 1)
    text = "#Selection name: Tumour\nX,Y\n-1,-1\n1,-1\n1,11\n-1,11\n"
    found = read_text(grid, tmp_path / "selection.csv", text)
    assert list(nc.tl.select(grid, found["Tumour"])) == EXPECTED["Tumour"]


def test_read_annotations_reads_qupath_classes_without_empty_outlines(grid, tmp_path):
    boxes = {"Tumour": (-2, -2, 3, 13), "Stroma": (-2, 18, 3, 23), "Speck": (3, 3, 6, 6)}
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shapely.box(*box)),
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for name, box in boxes.items()
    ]
    with pytest.warns(CosmosWarning, match="Speck"):
        found = read_text(grid, tmp_path / "qupath.geojson", json.dumps(features))
    assert {name: list(nc.tl.select(grid, area)) for name, area in found.items()} == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("cell,name\nc0000,\nc0001,\n", "gives none of them"),
        ("cell,name\nAAAC,Tumour\nAAAG,Stroma\n", "look like 'c0000'"),
        ("cell,name\nc0000,Tumour\nc0000,Stroma\n", "two names"),
        ("cell,first,second\nc0000,a,b\nc0001,a,c\n", "several columns"),
        ("cell,sample,layer\nc0000,A,1\nc0001,A,1\nc0002,A,2\n", "several columns"),
        ("Tumour,Stroma\nc0000,c0002\nc0001,c0003\n", "one column of cell names"),
    ],
)
def test_read_annotations_refuses_unusable_table(grid, tmp_path, text, message):
    with pytest.raises(CosmosError, match=message):
        read_text(grid, tmp_path / "cells.csv", text)
