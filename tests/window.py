"""Drive the real window, and read its pixels."""

import time

import numpy as np
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QScrollArea, QTabWidget

from napari_cosmos.layers.arrangement import add_layers
from napari_cosmos.layers.points import build_layer_data
from napari_cosmos.widgets.domain_table import LINKS, NAME
from napari_cosmos.widgets.link_delegate import lay_out_links
from napari_cosmos.widgets.plot_dock import get_plot_dock
from napari_cosmos.widgets.qt_utils import CollapsibleSection
from napari_cosmos.widgets.runner import Runner
from napari_cosmos.widgets.workspace import find_workspace

TIMEOUT_MS = 120_000
# A 1366 x 768 screen, less a task bar and the window's title.
LAPTOP_WINDOW_SIZE = (1366, 700)


def open_panel(viewer, name):
    """Choose `name` in the Plugins menu. Return its page, or the workspace for "Inspect"."""
    workspace = viewer.window.add_plugin_dock_widget("napari-cosmos", name)[1].workspace
    QApplication.processEvents()
    return workspace if name == "Inspect" else workspace.pages.get_current_page()


def get_workspace(panel):
    return getattr(panel, "panel", panel)


def wait_until_idle(panel):
    """Run the event loop until no job has run for two passes, as one job may start another."""
    deadline, idle_count = time.monotonic() + TIMEOUT_MS / 1000, 0
    while idle_count < 2:
        assert time.monotonic() < deadline
        # QTest.qWait would hold the GIL, and starve the workers.
        QTimer.singleShot(10, (loop := QEventLoop()).quit)
        loop.exec()
        is_busy = any(each.is_busy for each in get_workspace(panel).window().findChildren(Runner))
        idle_count = 0 if is_busy else idle_count + 1


def get_editor(panel):
    """Open the table of domains."""
    page = get_workspace(panel).open_page("Domains")
    return page.tabs.open_page("Table")


def click_table_cell(table, name, column, modifiers=Qt.KeyboardModifier.NoModifier):
    index = table.model().index(table.names.index(name), column)
    table.scrollTo(index)
    position = table.visualRect(index).center()
    QTest.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, modifiers, position)


def type_names(table, first_label, names):
    """Click the row of `first_label`, and type each name and Enter without waiting for the job."""
    click_table_cell(table, first_label, NAME)
    for name in names:
        QTest.keyClick(table, Qt.Key.Key_F2)
        editor = table.indexWidget(table.currentIndex())
        QTest.keyClicks(editor, name)
        QTest.keyClick(editor, Qt.Key.Key_Return)
        QApplication.processEvents()


def click_link(table, name, line=0):
    """Click the first link on a line of a row, and return its colour key."""
    index = table.model().index(table.names.index(name), LINKS)
    table.scrollTo(index)
    links = list(lay_out_links(index, table.visualRect(index), table.fontMetrics()))
    link, rectangle = [each for each in links if each[1].left() == links[0][1].left()][line]
    QTest.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=rectangle.center())
    return link.key


def list_overflowing_areas(panel):
    """Return the visible scroll areas whose content needs more than their width."""
    QApplication.processEvents()
    return [
        area
        for area in get_workspace(panel).findChildren(QScrollArea)
        if area.isVisible() and area.widget().minimumSizeHint().width() > area.viewport().width()
    ]


def add_tissue(viewer, tissue):
    return add_layers(viewer, build_layer_data(tissue))


def read_canvas_colors(viewer, xy):
    """Return the canvas pixel at each (x, y), located from the camera alone."""
    viewer.reset_view()
    QApplication.processEvents()
    pixels = viewer.screenshot(flash=False)[..., :3] / 255
    camera = viewer.scene.camera
    zoom = camera.zoom * QApplication.primaryScreen().devicePixelRatio()
    rows, columns = ((xy[:, ::-1] - camera.center[1:]) * zoom + np.array(pixels.shape[:2]) / 2).T
    return pixels[rows.astype(int), columns.astype(int)]


def assert_painted(viewer, tissue, expected):
    errors = np.abs(read_canvas_colors(viewer, tissue.obsm["spatial"]) - expected[:, :3]).max(
        axis=1
    )
    assert (errors < 0.03).mean() > 0.9  # a few cells lie under their neighbours


def read_legend_colors(panel):
    QApplication.processEvents()
    image = panel.colors.legend.grab().toImage()
    columns, rows = range(image.width()), range(0, image.height(), 3)
    return {image.pixelColor(x, y).name() for x in columns for y in rows}


def choose_item(qtbot, combo, text):
    combo.showPopup()
    view = combo.view()
    entry = view.visualRect(combo.model().index(combo.findText(text), 0)).center()
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=entry)
    assert combo.currentText() == text


def get_canvas_position(viewer, world):
    canvas, camera = viewer.window._qt_viewer.canvas.native, viewer.scene.camera
    row, column = (np.array(world) - camera.center[1:]) * camera.zoom
    return canvas, QPoint(round(column + canvas.width() / 2), round(row + canvas.height() / 2))


def get_latest_window(panel):
    return get_plot_dock(panel.viewer).currentWidget()


def reveal_widget(widget):
    """Select the widget's tab and expand its collapsible section."""
    ancestor = widget
    while (ancestor := ancestor.parentWidget()) is not None:
        if isinstance(ancestor, CollapsibleSection) and not widget.isVisibleTo(ancestor):
            ancestor.button.click()
        for index in range(ancestor.count()) if isinstance(ancestor, QTabWidget) else ():
            if ancestor.widget(index).isAncestorOf(widget):
                ancestor.setCurrentIndex(index)
    QApplication.processEvents()
    return widget


class WindowDriver:
    """Clicks in a window of a laptop's size, and fails on any error in the status line."""

    def __init__(self, viewer, qtbot, click):
        self.viewer, self._qtbot, self._click = viewer, qtbot, click
        viewer.window.resize(*LAPTOP_WINDOW_SIZE)

    def open_panel(self, name):
        panel = open_panel(self.viewer, name)
        self.wait_until_idle()
        return panel

    def wait_until_idle(self):
        wait_until_idle(workspace := find_workspace(self.viewer))
        assert not workspace.progress.status.is_error, workspace.progress.status.text()

    def wait_until(self, condition):
        self._qtbot.waitUntil(condition, timeout=TIMEOUT_MS)

    def click_and_wait(self, button):
        reveal_widget(button)
        self._click(button)
        self.wait_until_idle()

    def click_at(self, layer, xy, *, double_click=False):
        canvas, position = get_canvas_position(self.viewer, layer.data_to_world(xy[::-1]))
        self._qtbot.mouseMove(canvas, position)
        self._qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=position)
        if double_click:
            self._qtbot.mouseDClick(canvas, Qt.MouseButton.LeftButton, pos=position)
