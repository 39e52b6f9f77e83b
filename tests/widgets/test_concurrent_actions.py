"""User actions during a job: a result is applied to its own cells or discarded."""

import gc
import re
import runpy
import threading
from collections import Counter
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest
from napari.layers import Layer
from qtpy.QtCore import QEvent, QThreadPool
from qtpy.QtWidgets import QApplication
from support import FAST_SETTINGS, RESULTS, STABMAP_COLUMNS, build_stained_section, build_tissue_at
from window import TIMEOUT_MS, add_tissue, get_workspace, open_panel

import napari_cosmos as nc
from napari_cosmos.core.progress import progress_callback, report_progress
from napari_cosmos.layers.call_history import CALL_HISTORY, write_script
from napari_cosmos.layers.execution import bind_update
from napari_cosmos.layers.points import get_layer_tissue
from napari_cosmos.operations.calls import TISSUE, Call, build_call
from napari_cosmos.tl.curation import LabelUpdate
from napari_cosmos.widgets import runner

pytestmark = [pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning"), pytest.mark.slow]
SHORT_RUN = FAST_SETTINGS | {"wnn_epoch": 2, "max_epochs": 3}


@dataclass
class Breakpoint:
    """Pauses a job before it reports the stage with index `stage`, or else before it returns."""

    stage: int | None = None
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    stages: dict = field(default_factory=dict)

    def wrap_job(self, job):
        def pause_at_stage(progress):
            if self.stages.setdefault(progress.stage, len(self.stages)) == self.stage:
                self._wait_for_release()
            outer.run(report_progress, **vars(progress))

        def run_paused():
            nonlocal outer
            outer = copy_context()
            with progress_callback(pause_at_stage):
                result = job()
            self._wait_for_release()
            return result

        outer = None
        return run_paused

    def _wait_for_release(self):
        self.reached.set()
        self.released.wait(TIMEOUT_MS / 1000)


def wait_for_jobs():
    """Wait repeatedly, because one job may start another."""
    pool = QThreadPool.globalInstance()
    for _ in range(3):
        assert pool.waitForDone(TIMEOUT_MS)
        QApplication.processEvents()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def start_paused(monkeypatch, qtbot):
    """Yield a function that starts a job, pauses it and returns its `Breakpoint`."""
    pauses, start = [], runner.Runner.start
    pool = QThreadPool.globalInstance()
    pool.setMaxThreadCount(
        max(max_thread_count := pool.maxThreadCount(), 3)
    )  # a paused job occupies one

    def start_paused(start_job, stage=None):
        pauses.append(pause := Breakpoint(stage))
        with monkeypatch.context() as patched:
            patched.setattr(
                runner.Runner,
                "start",
                lambda self, job, commit: start(self, pause.wrap_job(job), commit),
            )
            start_job()
        qtbot.waitUntil(pause.reached.is_set, timeout=TIMEOUT_MS)
        return pause

    yield start_paused
    for pause in pauses:
        pause.released.set()
    pool.setMaxThreadCount(max_thread_count)


def resume_job(pause):
    pause.released.set()
    wait_for_jobs()


def dock_panel(viewer, name):
    panel = open_panel(viewer, name)
    if name == "Find domains":
        for setting, value in (SHORT_RUN | {"n_domains": 4}).items():
            panel.settings.fields[setting].value = value
        panel._debounced_recluster.cancel()
    wait_for_jobs()
    return panel


def close_panel(panel):
    get_workspace(panel).parent().destroyOnClose()


def delete_points(layer, rows):
    layer.selected_data = set(rows)
    layer.remove_selected()


def make_small_tissue(seed=0):
    return nc.datasets.synthetic_tissue(120, n_genes=40, n_proteins=8, image=False, seed=seed)


@pytest.fixture
def directory(tmp_path):
    (directory := tmp_path / "coupe n° 2 été").mkdir()
    return directory


@dataclass
class Job:
    panel: object
    start_job: object
    has_result: object
    """Whether a layer shows its result."""


@pytest.fixture(params=["Find domains", "StabMap", "Inspect", "Histology"])
def job(request, viewer, directory, mock_file_dialog, reference):
    """Return a panel whose job modifies its layer, using non-ASCII file names."""
    name, tissue = request.param, make_small_tissue()
    if name == "Histology":
        pixels = np.random.default_rng(0).integers(255, size=(40, 40), dtype=np.uint8)
        side = tissue.obsm["spatial"].max() / 39
        nc.histology.add_image(tissue, pixels, matrix=np.diag([side, side, 1]))
    nc.write(tissue, directory / "rate à gauche.h5mu")
    viewer.open(directory / "rate à gauche.h5mu", plugin="napari-cosmos")
    panel = dock_panel(viewer, name)
    if name == "Find domains":
        return Job(panel, panel.run_button.click, lambda layer: RESULTS[0] in layer.features)
    if name == "StabMap":
        reference.write_h5ad(path := directory / "référence 1.h5ad")
        mock_file_dialog(path)
        panel.inputs.add_button.click()
        wait_for_jobs()
        start_job = panel.project_button.click
        return Job(panel, start_job, lambda layer: STABMAP_COLUMNS[0] in layer.features)
    if name == "Histology":
        start_job = panel.stain_button.click
        return Job(panel, start_job, lambda layer: "morphology" in get_layer_tissue(layer).mod)
    start_job = partial(rename_first_label, panel, "region", "Rim")
    return Job(panel, start_job, lambda layer: "Rim" in set(layer.features["region"]))


def rename_first_label(panel, key, name):
    panel.colors.color_by(key)
    label = panel.tissue.obs[key].cat.categories[0]
    panel.compute(build_call(nc.tl.rename_domains, TISSUE, {label: name}, key=key))


def commit_call(viewer, layer, function, **options):
    """Change the layer outside of the workspace's one job, as a script in the console can."""
    bind_update(layer, build_call(function, TISSUE, **options))().commit(layer, viewer.layers)


def test_job_is_discarded_on_cancel_layer_removal_and_close(viewer, job, start_paused):
    panel, layer = job.panel, job.panel.layer
    for stage in range(99):
        pause = start_paused(job.start_job, stage)
        get_workspace(panel).cancel_button.click()
        assert not panel.runner.is_busy
        resume_job(pause)
        assert not job.has_result(layer)
        if stage == len(pause.stages):
            break
    assert stage > 1

    pause = start_paused(job.start_job)
    viewer.layers.remove(layer)
    other = add_tissue(viewer, make_small_tissue(seed=1))
    resume_job(pause)
    assert not any(map(job.has_result, (layer, other)))
    viewer.layers.remove(other)
    viewer.add_layer(layer)
    wait_for_jobs()

    pause = start_paused(job.start_job)
    close_panel(panel)
    resume_job(pause)
    assert not job.has_result(layer)
    add_tissue(viewer, make_small_tissue(seed=1))
    assert panel.layer is None


def test_job_result_reaches_its_layer_after_concurrent_edits(viewer, job, start_paused):
    panel, layer = job.panel, job.panel.layer
    # The cancelled job is still running when the second one finishes.
    first = start_paused(job.start_job)
    get_workspace(panel).cancel_button.click()
    second = start_paused(job.start_job)
    job.start_job()
    layer.name = "renamed"
    duplicate = viewer.add_layer(Layer.create(*layer.as_layer_data_tuple()))
    other = add_tissue(viewer, make_small_tissue(seed=1))
    delete_points(layer, range(0, 40, 2))
    layer.add([[-5, -5]])
    second.released.set()
    resume_job(first)
    assert panel.layer == layer
    assert [job.has_result(each) for each in (layer, duplicate, other)] == [True, False, False]
    cells, obs = layer.features.iloc[:100].set_index("cell"), get_layer_tissue(layer).obs
    np.testing.assert_array_equal(
        layer.data[:100, ::-1], nc.coordinates(get_layer_tissue(layer), cells.index)
    )
    assert cells[obs.columns].equals(obs.loc[cells.index])


def test_job_is_discarded_when_the_viewer_closes(viewer, start_paused):
    layer = add_tissue(viewer, make_small_tissue())
    pause = start_paused(dock_panel(viewer, "Find domains").run_button.click, 3)
    viewer.close()
    resume_job(pause)
    assert not set(RESULTS) & set(layer.features)


def test_script_reproduces_a_run_with_concurrent_point_deletion(viewer, start_paused, directory):
    layer, panel = add_tissue(viewer, make_small_tissue()), dock_panel(viewer, "Find domains")
    delete_points(layer, range(10))
    pause = start_paused(panel.run_button.click, 1)
    delete_points(layer, range(30))
    resume_job(pause)
    write_script(layer.metadata[CALL_HISTORY], get_layer_tissue(layer), directory / "à refaire.py")
    replayed = runpy.run_path(str(directory / "à refaire.py"))["tissue"].obs
    shown = layer.features.set_index("cell")[RESULTS]
    assert shown.equals(replayed.loc[shown.index, RESULTS])


@pytest.mark.parametrize("deleted", [0, 5])
def test_job_result_is_dropped_when_its_input_changes(viewer, trained, start_paused, deleted):
    layer, inspect = add_tissue(viewer, trained), dock_panel(viewer, "Inspect")
    delete_points(layer, range(deleted))

    def is_result_dropped(start_job, function, **options):
        pause = start_paused(start_job)
        commit_call(viewer, layer, function, **options)
        obs = get_layer_tissue(layer).obs.copy()
        resume_job(pause)
        return get_layer_tissue(layer).obs.equals(obs)

    rename = partial(rename_first_label, inspect, "cosmos_domain", "Cortex")
    reroot = partial(inspect.plots._set_root, trained.obs_names[77])
    assert is_result_dropped(rename, nc.tl.domains, n_domains=4)
    assert "changed while" in inspect.progress.status.text()
    # Reclustering preserves the embedding.
    assert not is_result_dropped(reroot, nc.tl.domains, n_domains=3)
    assert is_result_dropped(reroot, nc.tl.cosmos, seed=1, **SHORT_RUN)


def test_edit_survives_a_concurrent_run_that_joins_another_layer(viewer, files, start_paused):
    layer, _ = viewer.open(files, plugin="napari-cosmos")
    pause = start_paused(dock_panel(viewer, "Find domains").run_button.click)
    commit_call(viewer, layer, nc.tl.rename_domains, names={"Muscle": "Rim"}, key="region")
    resume_job(pause)
    assert set(RESULTS) <= set(layer.features)
    assert "Rim" in set(get_layer_tissue(layer).obs["region"]) & set(layer.features["region"])


@pytest.mark.parametrize("name", ["résultat 1.h5mu", "rapport 1.html"])
def test_export_writes_the_state_at_request_time(
    viewer, trained, start_paused, mock_file_dialog, directory, name
):
    layer = add_tissue(viewer, trained)
    inspect = dock_panel(viewer, "Inspect")
    mock_file_dialog(path := directory / name)
    is_result = path.suffix == ".h5mu"
    pause = start_paused(
        (inspect.save_button if is_result else inspect.export.report_button).click, 0
    )
    inspect.plots._set_root(trained.obs_names[0])  # a pending click handler
    commit_call(viewer, layer, nc.tl.domains, n_domains=4)
    delete_points(layer, range(50))
    close_panel(inspect)
    viewer.layers.remove(layer)
    resume_job(pause)
    if is_result:
        assert nc.read(path).obs["cosmos_domain"].agg(["nunique", "size"]).tolist() == [5, 400]
    else:
        page = path.read_text(encoding="utf-8")
        assert "400 cells;" in page
        assert re.search(r"n_domains</td>\s*<td>5<", page)


def test_failed_save_is_reported_and_can_be_retried(
    viewer, trained, mock_file_dialog, directory, monkeypatch
):
    add_tissue(viewer, trained)
    panel = dock_panel(viewer, "Inspect")
    buttons = {"a.h5mu": get_workspace(panel).save_button, "a.py": panel.export.script_button}
    for name, button in buttons.items():
        mock_file_dialog(directory / name)
        before = set(directory.iterdir())
        with monkeypatch.context() as patched:
            patched.setattr("os.fsync", partial(fail_after, iter([1] if name == "a.py" else [])))
            button.click()
            wait_for_jobs()
        assert "No space left on device" in panel.progress.status.text()
        assert set(directory.iterdir()) == before
        button.click()
        wait_for_jobs()
        assert panel.progress.status.text().startswith(f"Saved {name}")


def fail_after(allowed, _):
    if next(allowed, None) is None:
        raise OSError(28, "")


def test_histology_panel_discards_its_proposal_on_close(viewer):
    pixels, spots = build_stained_section()
    nc.histology.add_image(tissue := build_tissue_at(spots), pixels[::-1])
    add_tissue(viewer, tissue)
    panel, image = dock_panel(viewer, "Histology"), viewer.layers[0]
    placed = image.affine.affine_matrix
    panel.outline_button.click()
    wait_for_jobs()
    assert not np.allclose(image.affine.affine_matrix, placed)
    close_panel(panel)
    np.testing.assert_allclose(image.affine.affine_matrix, placed)


def test_load_panel_can_be_cancelled_at_each_stage_and_opens_once(viewer, start_paused, directory):
    for name, assay in make_small_tissue().mod.items():
        assay.write_h5ad(directory / f"{name} é.h5ad")
    panel = dock_panel(viewer, "Load")
    for start_job in (partial(panel.add_files, [directory]), panel.open_button.click):
        for stage in (0, None):
            pause = start_paused(start_job, stage)
            get_workspace(panel).cancel_button.click()
            resume_job(pause)
            assert not viewer.layers
        start_job()
        panel.open_button.click()
        wait_for_jobs()
    assert [len(layer.data) for layer in viewer.layers] == [120]


def count_objects():
    """Count objects by type. The garbage collector tracks arrays' owners, but not arrays."""
    gc.collect()
    kinds = Counter(map(type, gc.get_objects()))
    packages = ("napari_cosmos", "mudata", "anndata", "scipy.sparse", "matplotlib.figure", "torch")
    return Counter({k: n for k, n in kinds.items() if str(k.__module__).startswith(packages)})


def test_repeated_runs_do_not_leak_objects(job):
    layer, counts = job.panel.layer, []
    for run in range(20):
        delete_points(layer, [0])  # so that each run has a tissue of its own
        job.start_job()
        wait_for_jobs()
        assert job.has_result(layer)
        if run in (2, 19):
            counts.append(count_objects())
    # The call history grows, and the undo history holds up to 50 edits.
    assert set(counts[1] - counts[0]) <= {Call, LabelUpdate}
