"""Layers in a viewer model, which needs no Qt."""

import numpy as np
import pandas as pd
import pytest
from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.notifications import notification_manager
from npe2 import PluginManifest
from support import DATA, FAST_SETTINGS, RESULTS, needs_data

import napari_cosmos as nc
from napari_cosmos.layers.arrangement import add_layers, sync_transforms
from napari_cosmos.layers.execution import bind_update
from napari_cosmos.layers.frames import get_world_matrix
from napari_cosmos.layers.overlay import set_display_style
from napari_cosmos.layers.pairing import list_modality_candidates
from napari_cosmos.layers.points import (
    build_layer_data,
    color_points,
    get_layer_cells,
    get_layer_tissue,
)
from napari_cosmos.layers.shapes import RegionLayer
from napari_cosmos.operations.calls import TISSUE, build_call


@pytest.fixture
def viewer(plugin):
    return ViewerModel()


def add_tissue(viewer, tissue):
    return add_layers(viewer, build_layer_data(tissue))


def run_cosmos(viewer, layer):
    candidates = [
        candidate
        for candidate in list_modality_candidates(layer, viewer.layers)
        if candidate.suggested
    ]
    step = build_call(
        nc.tl.cosmos, TISSUE, n_domains=5, modalities=[o.name for o in candidates], **FAST_SETTINGS
    )
    bind_update(layer, step, candidates)().commit(layer, viewer.layers)


def get_results(layer):
    return layer.features.set_index("cell")[RESULTS].rename_axis(None)


def assert_results_equal(actual, expected):
    pd.testing.assert_frame_equal(actual, expected[RESULTS], check_index_type=False)


def test_reader_aligns_points_with_a_non_square_image(viewer, tissue, tmp_path):
    rna = tissue["rna"]
    columns, rows = np.divmod(np.random.default_rng(0).permutation(90 * 40)[:400], 40)
    rna.obsm["spatial"] = np.column_stack([columns, rows]) * 8 + [7, 0]
    pixels = np.zeros((40, 90), np.uint16)
    pixels[rows, columns] = np.arange(400)
    rna.uns["spatial"] = {
        "slide": {
            "images": {"lowres": pixels[::2, ::2], "hires": pixels},
            "scalefactors": {"tissue_hires_scalef": 1 / 8, "tissue_lowres_scalef": 1 / 16},
        }
    }
    rna.write_h5ad(tmp_path / "rna.h5ad")
    image, points = viewer.open(tmp_path / "rna.h5ad", plugin=None)
    pixel_indices = [
        tuple(np.rint(image.world_to_data(point)).astype(int)) for point in points.data
    ]
    assert [image.data[pixel] for pixel in pixel_indices] == list(range(400))


def test_layer_data_includes_an_unaligned_image_with_a_warning(tissue):
    tissue.uns["spatial"] = {"slide": {"images": {"hires": np.zeros((5, 5, 3))}}}
    with pytest.warns(nc.CosmosWarning, match="only spread under the cells"):
        assert [kind for *_, kind in build_layer_data(tissue)] == ["image", "points"]


@needs_data
def test_reader_aligns_visium_spots_with_the_stained_tissue(viewer):
    image, points = viewer.open(DATA / "tissue" / "dlpfc_151675" / "dlpfc_151675.h5ad", plugin=None)
    rows, columns = (
        np.rint([image.world_to_data(points.data_to_world(p)) for p in points.data]).astype(int).T
    )
    stained = image.data[..., 0].astype(int) - image.data[..., 1] > 5
    assert stained[rows, columns].mean() > 0.95 > stained[columns, rows].mean()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
@pytest.mark.parametrize(("step", "stack"), [(1, False), (-1, False), (1, True)])
def test_run_matches_the_api_for_stacked_and_separate_files(viewer, files, trained, step, stack):
    layers = viewer.open(files[::step], stack=stack, plugin=None)
    (layer,) = (layer for layer in layers if len(layer.data))
    run_cosmos(viewer, layer)
    assert_results_equal(get_results(layer), trained.obs)
    assert [other.visible for other in viewer.layers] == [o is layer for o in viewer.layers]


def test_reader_warns_about_missing_coordinates(viewer, files):
    with pytest.warns(nc.CosmosWarning, match=r"protein\.h5ad has no coordinates"):
        (layer,) = viewer.open(files[1], plugin=None)
    with pytest.raises(nc.CosmosError, match=r"no coordinates.*protein\.h5ad"):
        run_cosmos(viewer, layer)


def test_reader_raises_in_a_script_and_notifies_in_the_app(viewer, files):
    files[0].write_bytes(files[0].read_bytes()[:5000])
    with pytest.raises(nc.CosmosError, match="truncated"):
        viewer.open(files[0], plugin="napari-cosmos")
    with notification_manager:  # as napari.run does
        assert viewer.open(files[0], plugin=None) == []
    assert notification_manager.records[-1].message.startswith("rna.h5ad cannot be read: the file")


def test_candidates_do_not_suggest_another_section_with_the_same_barcodes(viewer, tissue):
    other = nc.datasets.synthetic_tissue(400, image=False, seed=1)
    layer = add_tissue(viewer, tissue)
    add_tissue(viewer, nc.io.join({"elsewhere": other["rna"]}))
    candidates = {
        candidate.name: candidate.suggested
        for candidate in list_modality_candidates(layer, viewer.layers)
    }
    assert candidates == {"rna": True, "protein": True, "elsewhere": False}


@pytest.mark.parametrize("same_grid", [False, True])
def test_candidates_are_grouped_by_section(viewer, tissue, tmp_path, same_grid):
    for section, cells in enumerate([slice(0, 390), slice(10, 400)]):
        (tmp_path / str(section)).mkdir()
        for name in ("rna", "protein"):
            assay = tissue[name][cells].copy()
            assay.obsm["spatial"] = tissue.obsm["spatial"][cells] + (0 if same_grid else section)
            assay.write_h5ad(tmp_path / str(section) / f"{name}.h5ad")
            viewer.open(tmp_path / str(section) / f"{name}.h5ad", plugin=None)
    for section_layers in (viewer.layers[:2], viewer.layers[2:]):
        checked = [
            o for o in list_modality_candidates(section_layers[0], viewer.layers) if o.suggested
        ]
        assert [(o.name, o.layer) for o in checked] == [
            ("rna", section_layers[0]),
            ("protein", section_layers[1]),
        ]


def test_run_updates_the_tissue_and_preserves_other_features(viewer, tissue):
    layer = add_tissue(viewer, tissue)
    layer.features = layer.features.assign(mine=np.arange(400))
    run_cosmos(viewer, layer)
    assert_results_equal(get_results(layer), tissue.obs)
    assert list(layer.features["mine"]) == list(range(400))


@pytest.mark.slow
@pytest.mark.parametrize("by_assignment", [False, True])
def test_run_excludes_deleted_points(viewer, tissue, by_assignment):
    layer = add_tissue(viewer, tissue)
    if by_assignment:
        layer.data = layer.data[50:]
    else:
        layer.selected_data = set(range(50))
        layer.remove_selected()
    run_cosmos(viewer, layer)
    subset = nc.io.join({name: assay[50:].copy() for name, assay in tissue.mod.items()})
    nc.tl.cosmos(subset, n_domains=5, **FAST_SETTINGS)
    assert_results_equal(get_results(layer), subset.obs)


def test_run_excludes_added_points_and_includes_moved_points(viewer, tissue):
    layer = add_tissue(viewer, tissue)
    layer.data = layer.data + np.eye(400, 2)
    layer.add([[-5, -5]])
    run_cosmos(viewer, layer)
    assert list(get_layer_cells(layer)[:400]) == list(tissue.obs_names)
    assert get_results(layer).iloc[400].isna().all()


def test_update_does_not_modify_a_duplicated_layer(viewer, trained, tmp_path):
    layer = add_tissue(viewer, trained)
    duplicate = viewer.add_layer(Layer.create(*layer.as_layer_data_tuple()))
    bind_update(layer, build_call(nc.tl.domains, TISSUE, n_domains=2))().commit(
        layer, viewer.layers
    )
    color_points(layer, None, None)
    assert len(np.unique(duplicate.face_color, axis=0)) == 5
    for each, count in ((layer, 2), (duplicate, 5)):
        assert each.features["cosmos_domain"].nunique() == count
        assert get_layer_tissue(each).obs["cosmos_domain"].nunique() == count


def test_writer_preserves_results_and_colors(viewer, trained, tmp_path):
    trained.uns["cosmos_domain_colors"] = ["red", "green", "blue", "white", "yellow"]
    layer = add_tissue(viewer, trained)
    layer.save(str(tmp_path / "saved.h5mu"))
    (reopened,) = viewer.open(tmp_path / "saved.h5mu", plugin=None)
    assert_results_equal(get_results(reopened), trained.obs)
    first = (trained.obs["cosmos_domain"] == "1").to_numpy()
    assert (reopened.face_color[first] == [1, 0, 0, 1]).all()
    np.testing.assert_array_equal(reopened.face_color, layer.face_color)
    np.testing.assert_array_equal(reopened.border_color, layer.face_color)


def test_writer_rejects_an_unrelated_image(viewer, tissue, tmp_path):
    tissue.uns["spatial"] = {"slide": {"images": {"fullres": np.ones((400, 400, 3))}}}
    add_tissue(viewer, tissue)
    viewer.layers.save(str(tmp_path / "saved.h5mu"))
    assert "slide" in nc.read(tmp_path / "saved.h5mu").uns["spatial"]
    viewer.add_image(np.ones((4, 4)), name="other")
    with pytest.raises(OSError, match="'other' is not this tissue's image"):
        viewer.layers.save(str(tmp_path / "saved.h5mu"))


def test_sync_transforms_rescales_overlays_and_regions(viewer, tissue):
    nc.tl.add_region(tissue, "box", [(0, 0), (90, 0), (90, 90)])
    layer = add_tissue(viewer, tissue)
    set_display_style(layer, viewer.layers, "regions")
    RegionLayer(layer, viewer.layers)
    before = [get_world_matrix(each) for each in viewer.layers]
    nc.histology.set_units(tissue, 3)
    sync_transforms(layer, viewer.layers)
    for each, world in zip(viewer.layers, before, strict=True):
        np.testing.assert_allclose(get_world_matrix(each), np.diag([3, 3, 1]) @ world, atol=1e-6)


def test_update_copies_an_edited_annotation_to_the_features(viewer, tissue):
    layer = add_tissue(viewer, tissue)
    step = build_call(nc.tl.rename_domains, TISSUE, {"Mantle": "Rim"}, key="region")
    bind_update(layer, step)().commit(layer, viewer.layers)
    assert "Rim" in set(layer.features["region"])


def test_writer_leaves_csv_as_the_default_for_other_points(viewer, npe2pm, tmp_path):
    npe2pm.register(PluginManifest.from_distribution("napari"))
    assert viewer.add_points([[1, 2]]).save(str(tmp_path / "dots")) == [str(tmp_path / "dots.csv")]


def test_sample_is_labeled_synthetic_and_includes_a_reference(viewer):
    image, points = viewer.open_sample("napari-cosmos", "synthetic")
    assert "synthetic" in image.name
    assert "synthetic" in points.name
    assert "cell_type" in points.metadata["reference"].obs
