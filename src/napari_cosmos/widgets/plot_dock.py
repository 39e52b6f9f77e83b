"""The dock under the canvas, with a tab for each plot."""

from typing import Any

import napari
from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QTabWidget

from ..layers.analyses import AnalysisResult
from .plot_tab import PlotTab

DOCK_TITLE = "Plots"
PREFERRED_HEIGHT, MAX_HEIGHT_FRACTION = 360, 0.43
MIN_ZOOM_FACTOR = 0.4
MIN_SIZE = QSize(420, 150)
TAB_STYLE = "QTabBar::tab { min-width: 0; padding: 2px 6px }"


class PlotDock(QTabWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setDocumentMode(True)
        self.setTabsClosable(True)
        self.setMovable(True)
        self.setStyleSheet(TAB_STYLE)
        self.setMinimumSize(MIN_SIZE)
        self.tabBar().setDrawBase(False)
        self.tabCloseRequested.connect(lambda index: self.list_tabs()[index].close())

    def list_tabs(self) -> list[PlotTab]:
        return [tab for i in range(self.count()) if isinstance(tab := self.widget(i), PlotTab)]

    def add_plot(self, tab: PlotTab) -> None:
        """Show `tab`, in place of any that has the same title and layer."""
        previous_tabs = self.list_tabs()
        self.setCurrentIndex(self.addTab(tab, tab.windowTitle().replace("&", "&&")))
        tab.closed.connect(self._remove_plot)
        for each in previous_tabs:
            if each.layer == tab.layer and each.windowTitle() == tab.windowTitle():
                each.close()

    def _remove_plot(self, tab: PlotTab) -> None:
        self.removeTab(self.indexOf(tab))
        if self.count() == 0 and (container := self.parentWidget()) is not None:
            container.hide()


def get_plot_dock(viewer: napari.Viewer) -> PlotDock | None:
    docked = viewer.window.dock_widgets.values()
    return next((each for each in docked if isinstance(each, PlotDock)), None)


def show_plot(panel: Any, result: AnalysisResult, tab_type: type[PlotTab] = PlotTab) -> PlotTab:
    """Show `result` under the canvas, linked to the layer of the workspace `panel`."""
    dock = get_plot_dock(panel.viewer)
    canvas_height = panel.viewer.canvas.size[0]
    is_new = dock is None or not dock.isVisible()
    if dock is None:
        panel.viewer.window.add_dock_widget(
            dock := PlotDock(), name=DOCK_TITLE, area="bottom", add_vertical_stretch=False
        )
    container: Any = dock.parentWidget()
    window = container.parentWidget()
    # Otherwise the dock spans the window, and takes its height from the side docks too.
    window.setCorner(Qt.Corner.BottomLeftCorner, Qt.DockWidgetArea.LeftDockWidgetArea)
    window.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
    dock.add_plot(tab := tab_type(panel, result))
    container.show()
    container.raise_()
    if is_new:
        height = min(PREFERRED_HEIGHT, int(MAX_HEIGHT_FRACTION * window.height()))
        # The canvas loses this height, and should still show the same part of the tissue.
        panel.viewer.scene.camera.zoom *= max(1 - height / canvas_height, MIN_ZOOM_FACTOR)
        window.resizeDocks([container], [height], Qt.Orientation.Vertical)
    return tab
