"""The domain count and the torch preloader of the Domains page."""

import subprocess
import sys

import pytest
from window import TIMEOUT_MS, add_tissue

import napari_cosmos as nc
from napari_cosmos.layers.points import get_layer_tissue

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")

PRELOAD_SCRIPT = """
import sys
from qtpy.QtCore import QThreadPool
from qtpy.QtWidgets import QApplication
import napari_cosmos as nc
from napari_cosmos.widgets.preloading import TRAINING_MODULE

viewer = nc.view(nc.datasets.synthetic_tissue(300, image=False), block=False)
pool = QThreadPool.globalInstance()
pool.setMaxThreadCount(3)
assert "torch" not in sys.modules
while "torch" not in sys.modules:
    QApplication.processEvents()
"""
JOB_SCRIPT = """
pool.start(lambda: print(hasattr(sys.modules.get(TRAINING_MODULE), "run_cosmos")))
pool.waitForDone()
print(pool.maxThreadCount())
viewer.close()
"""


def test_domain_count_increments_from_automatic(viewer, panel, trained, qtbot):
    nc.tl.domains(trained)
    layer, actual = add_tissue(viewer, trained), trained.obs["cosmos_domain"].nunique()
    panel.settings.fields["n_domains"].native.stepUp()
    qtbot.waitUntil(
        lambda: get_layer_tissue(layer).obs["cosmos_domain"].nunique() != actual, timeout=TIMEOUT_MS
    )
    assert layer.features["cosmos_domain"].nunique() == actual + 1


@pytest.mark.parametrize(
    ("ending", "expected_output"),
    [(JOB_SCRIPT, "True\n3\n"), ("viewer.close()", "")],
    ids=["work", "quit"],
)
@pytest.mark.slow
def test_preloader_imports_torch_and_blocks_jobs_and_exit(ending, expected_output):
    command = [sys.executable, "-c", PRELOAD_SCRIPT + ending]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_MS / 1000)
    assert (process.returncode, process.stdout) == (0, expected_output), process.stderr
    assert "Traceback" not in process.stderr
