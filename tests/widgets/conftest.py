import pytest
from qtpy.QtCore import Qt, QThreadPool
from qtpy.QtWidgets import QFileDialog
from support import FAST_SETTINGS
from window import WindowDriver, open_panel, reveal_widget

from napari_cosmos.widgets.viewer import has_display


@pytest.fixture(autouse=True, scope="package")
def _display():
    if not has_display():
        pytest.skip("no display; make test gives one")


@pytest.fixture
def viewer(make_napari_viewer, plugin, qtbot):
    viewer = make_napari_viewer(show=True)
    viewer.window.resize(1250, 850)
    # Each frame in software takes 60 ms or more. `viewer.screenshot` still draws one.
    viewer.window._qt_viewer.canvas.native.setUpdatesEnabled(False)
    yield viewer
    QThreadPool.globalInstance().waitForDone()


@pytest.fixture
def panel_name():
    return "Find domains"


@pytest.fixture
def panel(viewer, panel_name, qtbot):
    panel = open_panel(viewer, panel_name)
    qtbot.waitUntil(panel.isVisible)
    return panel


@pytest.fixture
def quick_panel(panel):
    for name, value in (FAST_SETTINGS | {"n_domains": 5}).items():
        panel.settings.fields[name].value = value
    return panel


@pytest.fixture
def click(qtbot):
    def click(widget):
        if not widget.isVisible():
            reveal_widget(widget)
        assert widget.isEnabled()
        assert widget.isVisible()
        qtbot.mouseClick(widget, Qt.MouseButton.LeftButton)

    return click


@pytest.fixture
def driver(viewer, qtbot, click):
    return WindowDriver(viewer, qtbot, click)


@pytest.fixture
def enter_text(qtbot):
    def enter_text(widget, text):
        widget.selectAll()
        qtbot.keyClicks(widget, text)
        qtbot.keyClick(widget, Qt.Key.Key_Return)

    return enter_text


@pytest.fixture
def mock_file_dialog(monkeypatch):
    """Return a function that sets the path that file dialogs return."""

    def mock_file_dialog(path):
        for dialog in ("getSaveFileName", "getOpenFileName"):
            monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(path), ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(path)], ""))
        return path

    return mock_file_dialog
