"""A user's own entries of `uns`, under keys that we use too."""

import mudata
import numpy as np
import pytest
from napari.layers import Layer
from support import FAST_SETTINGS, build_coordinate_image

import napari_cosmos as nc
from napari_cosmos.layers.hooks import write_layers
from napari_cosmos.layers.points import build_layer_data

KEYS = ["sources", "view", "histology", "cosmos", "stabmap", "drawn_regions", "tissue_sections"]


@pytest.mark.parametrize("suffix", [".h5mu", ".h5ad"])
@pytest.mark.parametrize("value", ["mine", 3, {"stain": "H&E"}])
@pytest.mark.parametrize("holder", ["tissue", "modality"])
def test_round_trip_keeps_user_keys(tissue, tmp_path, suffix, value, holder):
    def get_uns(tissue):
        return tissue.uns if holder == "tissue" else tissue["rna"].uns

    tissue = mudata.MuData(dict(tissue.mod))
    get_uns(tissue).update(dict.fromkeys([*KEYS, "cosmos_run1"], value))
    nc.write(tissue, tmp_path / f"result{suffix}")
    reopened = nc.read(tmp_path / f"result{suffix}")
    assert [get_uns(reopened)[key] for key in KEYS] == [value] * len(KEYS)
    assert (nc.histology.images(reopened), nc.tl.runs(reopened)) == ([], {})


def test_results_move_user_keys(tissue, reference):
    tissue.uns.update(dict.fromkeys(KEYS, "mine") | {"user_stabmap": "taken"})
    with pytest.warns(nc.CosmosWarning, match=r"moved to uns\['user_histology'\]"):
        nc.histology.add_image(tissue, build_coordinate_image(), matrix=np.eye(3))
    with pytest.warns(nc.CosmosWarning, match="user_user_stabmap"):
        nc.tl.project(tissue, {"atlas": reference})
    assert tissue.uns["user_histology"] == tissue.uns["user_user_stabmap"] == "mine"
    assert tissue.uns["user_stabmap"] == "taken"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
def test_training_and_viewing_keep_user_keys(tissue, tmp_path):
    tissue.uns.update(dict.fromkeys(KEYS, 3))
    nc.tl.cosmos(tissue, n_domains=3, **FAST_SETTINGS)
    nc.tl.add_region(tissue, "lesion", [(0, 0), (900, 0), (900, 900)])
    nc.pl.report(tissue, tmp_path / "report.html")
    layer = Layer.create(*build_layer_data(tissue)[-1])
    write_layers(str(tmp_path / "result.h5mu"), [layer.as_layer_data_tuple()])
    uns = nc.read(tmp_path / "result.h5mu").uns
    assert [uns[key] for key in ("user_cosmos", "user_drawn_regions", "view")] == [3, 3, 3]


def test_read_migrates_view_of_format_1(tissue, tmp_path):
    tissue.uns["view"] = '{"color_by": "region"}'
    nc.write(tissue, tmp_path / "result.h5mu")
    (_, options, _) = build_layer_data(nc.read(tmp_path / "result.h5mu"))[-1]
    assert options["metadata"]["color_by"] == "region"
