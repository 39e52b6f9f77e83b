import subprocess
import sys

import napari
import numpy as np
import pytest
from support import FAST_SETTINGS
from window import TIMEOUT_MS

import napari_cosmos as nc

CLOSE_DURING_RUN = """
import napari
from qtpy.QtCore import QTimer
import napari_cosmos as nc

viewer = nc.view(nc.datasets.synthetic_tissue(300, image=False), block=False)
panel = viewer.window.dock_widgets["COSMOS"].pages.get_current_page()
assert viewer.screenshot(flash=False).shape[1] > 550
for name in ("wnn_epoch", "max_epochs", "patience_before_wnn"):
    panel.settings.fields[name].value = 100_000
timer = QTimer()
timer.timeout.connect(lambda: panel.progress.curve.losses and (timer.stop(), viewer.close()))
timer.start(100)
panel.run_button.click()
napari.run()
print("closed")
"""
CLOSE_PANELS = """
import gc
import napari_cosmos as nc

tissue = nc.datasets.synthetic_tissue(300, image=False)
nc.tl.project(tissue, {"atlas": nc.datasets.synthetic_reference(300)}, label="cell_type")
viewer = nc.view(tissue, block=False)
assert [each.pages.current_title for each in viewer.window.dock_widgets.values()] == ["Cell types"]
viewer.window.add_plugin_dock_widget("napari-cosmos", "Find domains")
viewer.window.remove_dock_widget("all")
viewer.close()
gc.collect()
print("closed")
"""


@pytest.mark.slow
@pytest.mark.parametrize("script", [CLOSE_DURING_RUN, CLOSE_PANELS], ids=["run", "panels"])
def test_view_docks_panels_and_exits_cleanly(script):
    # A fresh process, so that torch loads after OpenGL as it does for users.
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert (process.returncode, process.stdout) == (0, "closed\n"), process.stderr
    assert "Traceback" not in process.stderr


@pytest.fixture
def view_and_run(viewer, monkeypatch, qtbot):
    """Return a function that views an object, runs COSMOS and returns the Points layer."""
    monkeypatch.setattr(napari, "Viewer", lambda: viewer)

    def view_and_run(data):
        assert nc.view(data, block=False) is viewer
        panel = viewer.window.dock_widgets["COSMOS"].pages.get_current_page()
        for name, value in (FAST_SETTINGS | {"n_domains": 5}).items():
            panel.settings.fields[name].value = value
        panel.run_button.click()
        qtbot.waitUntil(lambda: not panel.runner.is_busy, timeout=TIMEOUT_MS)
        assert viewer.layers[-1].metadata["tissue"].obs["cosmos_domain"].nunique() == 5
        return viewer.layers[-1]

    return view_and_run


def test_view_writes_results_into_a_mudata(tissue, view_and_run):
    assert view_and_run(tissue).metadata["tissue"] is tissue


def test_view_converts_an_anndata_without_modifying_it(tissue, view_and_run):
    adata = tissue["rna"].copy()
    original = adata.copy()
    layer = view_and_run(adata)
    np.testing.assert_array_equal(layer.data[:, ::-1], adata.obsm["spatial"])
    assert adata.obs.equals(original.obs)
    assert (set(adata.obsm), set(adata.uns)) == (set(original.obsm), set(original.uns))


def test_view_converts_a_spatialdata_without_modifying_it(tissue, view_and_run):
    spatialdata = pytest.importorskip("spatialdata")
    adata = tissue["rna"].copy()
    xy = adata.obsm.pop("spatial")
    adata.obs["id"], adata.obs["element"] = np.arange(adata.n_obs), "cells"
    adata.obs["element"] = adata.obs["element"].astype("category")
    data = spatialdata.SpatialData(
        shapes={"cells": spatialdata.models.ShapesModel.parse(xy, geometry=0, radius=5)},
        tables={"table": spatialdata.models.TableModel.parse(adata, "cells", "element", "id")},
    )
    np.testing.assert_allclose(view_and_run(data).data[:, ::-1], xy)
    assert "cosmos_domain" not in data["table"].obs


@pytest.mark.parametrize("value", ["result.h5mu", None, np.zeros((3, 2))])
def test_view_rejects_other_types(value):
    with pytest.raises(nc.CosmosError, match=rf"tissue must be .* not {type(value).__name__};"):
        nc.view(value)
