"""The figure of a viewer's state, without a window."""

import numpy as np
import pandas as pd
import pytest
from napari.components import ViewerModel

import napari_cosmos as nc
from napari_cosmos.layers.arrangement import add_layers
from napari_cosmos.layers.pies import set_pies_enabled
from napari_cosmos.layers.points import COLOR_BY, build_layer_data
from napari_cosmos.layers.shapes import RegionLayer
from napari_cosmos.layers.view_figure import build_view_figure
from napari_cosmos.operations.calls import TISSUE


def open_viewer(tissue, key="region"):
    points = add_layers(viewer := ViewerModel(), build_layer_data(tissue))
    points.metadata[COLOR_BY] = key
    viewer.reset_view()
    return viewer, points


def draw_axes(viewer, points, tissue):
    return build_view_figure(viewer, points).analysis.figure.run({TISSUE: tissue}).axes[0]


def test_view_figure_adds_fluorescence_channels(tissue):
    for name in ("first", "second"):
        pixels = np.full((20, 20), 500, np.uint16)
        nc.histology.add_image(tissue, pixels, matrix=np.diag([30, 30, 1]), name=name)
    viewer, points = open_viewer(tissue)
    for layer, color, high in zip(viewer.layers[:2], ("red", "blue"), (500, 2500), strict=True):
        layer.visible, layer.blending = True, "additive"
        layer.colormap, layer.contrast_limits = color, (0, high)
    (image,) = draw_axes(viewer, points, tissue).images
    np.testing.assert_allclose(image.get_array()[5, 5], [255, 0, 51], atol=1)


def test_view_figure_has_only_the_visible_regions(tissue):
    drawn = np.array([[50, 50], [200, 50], [200, 200]])
    nc.tl.set_regions(tissue, {"drawn": drawn, "listed": list(tissue.obs_names[:9])})
    viewer, points = open_viewer(tissue)
    regions = RegionLayer(points, viewer.layers)
    assert [text.get_text() for text in draw_axes(viewer, points, tissue).texts] == ["drawn"]
    regions.layer.visible = False
    viewer.add_image(np.zeros((4, 4)), name="other")
    assert not draw_axes(viewer, points, tissue).texts
    assert build_view_figure(viewer, points).notes == ["Not in the figure: other."]


def test_view_figure_draws_the_pies_on_screen(tissue):
    tissue.obsm["fractions_type"] = pd.DataFrame({"a": 0.5, "b": 0.5}, tissue.obs_names)
    viewer, points = open_viewer(tissue, "fractions_type:a")
    viewer.scene.camera.zoom *= 6
    set_pies_enabled(points, viewer, is_enabled=True)
    legend = draw_axes(viewer, points, tissue).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["a", "b"]


def test_view_figure_refuses_a_view_without_the_tissue(tissue):
    viewer, points = open_viewer(tissue)
    viewer.scene.camera.center = (0, 1e5, 1e5)
    with pytest.raises(nc.CosmosError, match="outside the view"):
        build_view_figure(viewer, points)
    viewer.dims.ndisplay = 3
    with pytest.raises(nc.CosmosError, match="2D view"):
        build_view_figure(viewer, points)
