import numpy as np
import pytest
from napari.components import ViewerModel
from napari.layers import Layer
from support import build_grid_sections
from window import add_tissue

import napari_cosmos as nc
from napari_cosmos.data.joining import take_snapshot
from napari_cosmos.histology.record import list_tissue_images
from napari_cosmos.layers import points
from napari_cosmos.layers.export import bind_result_export
from napari_cosmos.layers.sections import set_layer_sections


@pytest.mark.parametrize("is_view", [False, True])
def test_snapshot_shares_matrices_but_not_results(trained, is_view):
    tissue = trained[:300] if is_view else trained
    duplicate, before = take_snapshot(tissue), nc.io.join(tissue)
    assert is_view or duplicate["rna"] is tissue["rna"]
    nc.tl.domains(trained, n_domains=2)
    nc.tl.keep_run(trained, "kept")
    nc.tl.add_region(trained, "box", [(0, 0), (90, 0), (90, 90)])
    assert duplicate.obs.equals(before.obs[duplicate.obs.columns])
    assert (set(duplicate.obsm), set(duplicate.uns)) == (set(before.obsm), set(before.uns))
    nc.tl.domains(duplicate, n_domains=3)
    assert trained.obs["cosmos_domain"].nunique() == 2


def test_point_rows_are_cached_until_the_next_edit(tissue):
    layer = add_tissue(ViewerModel(), tissue)
    for first in (1, 2):
        layer.remove([0])
        rows = points.get_point_rows(layer)
        assert list(points.get_layer_cells(layer)) == list(tissue.obs_names[first:])
        assert points.get_point_rows(layer) is rows
    layer.add([[-5, -5]])
    assert list(points.get_layer_cells(layer).isna()) == [False] * 398 + [True]
    layer.metadata = layer.metadata | {points.TISSUE: nc.io.join(tissue, without=["cell400"])}
    assert points.get_layer_cells(layer).isna().sum() == 2


@pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
def test_set_layer_sections_on_a_duplicate_preserves_the_original_alignment(tmp_path):
    layer = add_tissue(viewer := ViewerModel(), build_grid_sections())
    duplicate = viewer.add_layer(Layer.create(*layer.as_layer_data_tuple()))
    set_layer_sections(duplicate, viewer.layers, None)
    bind_result_export(layer, tmp_path / "result.h5mu", viewer.layers)()
    images = list_tissue_images(nc.read(tmp_path / "result.h5mu"))
    np.testing.assert_allclose([image.matrix for image in images], [np.eye(3)] * 2)
