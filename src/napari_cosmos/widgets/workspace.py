"""The one dock: a shared header and footer around the pages of an analysis."""

from functools import partial
from typing import Any

import napari
from napari.layers import Points
from qtpy.QtCore import QSize
from qtpy.QtWidgets import QSizePolicy, QVBoxLayout, QWidget

from ..data.regions import get_region_names
from .analysis_tab import AnalysisTab
from .close_guard import CloseGuard
from .conditions_tab import ConditionsTab
from .cosmos_panel import CosmosPanel
from .export_page import ExportPage
from .gene_boxes import ComparisonBox, GeneListBox, ThresholdBox
from .histology_panel import HistologyPanel
from .imaging_tab import ImagingTab
from .load_panel import LoadPanel
from .page import TAB_STYLE, Page, PageTabs
from .qt_utils import create_column, create_heading, create_row, create_scroll_area
from .quality_tab import QualityTab
from .region_tab import RegionTab
from .selection_panel import SelectionPanel
from .shuffle_panel import ShufflePanel
from .spatial_statistics_tab import SpatialStatisticsTab
from .stabmap_panel import StabMapPanel

DOCK_TITLE = "COSMOS"
MIN_SIZE = QSize(390, 420)


class Workspace(SelectionPanel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.regions, self.plots = RegionTab(self), AnalysisTab(self)
        self.export = ExportPage(self)
        self.tabs = PageTabs(
            {
                "Markers": create_scroll_area(self.view, is_stretched=True),
                "Genes": self._create_gene_page,
                "Plots": create_scroll_area(self.plots),
                "Regions": create_scroll_area(self.regions),
                "Spatial": partial(SpatialStatisticsTab, self),
                "Conditions": partial(ConditionsTab, self),
            }
        )
        data_pages: dict[str, Any] = {
            "Load": partial(LoadPanel, self),
            "Quality": partial(QualityTab, self),
            "Histology": partial(HistologyPanel, self),
            "Imaging": partial(ImagingTab, self),
            "Shuffle simulation": partial(ShufflePanel, self),
        }
        explore_page = create_column(self._tools, self.view.title, self.tabs, self.hover)
        explore_page.setContentsMargins(0, 6, 0, 0)
        self.pages = PageTabs(
            {
                "Data": PageTabs(data_pages),
                "Domains": partial(CosmosPanel, self),
                "Cell types": partial(StabMapPanel, self),
                "Explore": explore_page,
                "Export": create_scroll_area(self.export, is_stretched=True),
            }
        )
        self.pages.setObjectName("pages")

        column = QVBoxLayout(self)
        column.setContentsMargins(6, 4, 6, 2)
        column.setSpacing(6)
        column.addWidget(self._layer_row)
        column.addWidget(self.colors)
        column.addWidget(self.pages, stretch=1)
        column.addLayout(create_row(self.progress, (self.cancel_button, 0)))
        self.setStyleSheet(TAB_STYLE)
        self.setMinimumSize(MIN_SIZE)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

        self.pages.page_changed.connect(self._on_page_changed)
        self.layer_changed.connect(self._draw_regions)
        self._has_open_page = False
        self._change_layer()

    def sizeHint(self) -> QSize:
        return MIN_SIZE

    def minimumSizeHint(self) -> QSize:
        return MIN_SIZE

    def open_page(self, *titles: str) -> Any:
        """Switch to a page, such as `("Data", "Histology")`, and return it."""
        page = self.pages.open_page(*titles)
        self._on_page_changed()
        return page

    def describe_state(self) -> str:
        page = self.pages.get_current_page() if self._has_open_page else None
        return page.describe_state() if isinstance(page, Page) else self.describe_layer()

    def _create_gene_page(self) -> QWidget:
        self.gene_list, self.thresholds = GeneListBox(self), ThresholdBox(self)
        self.comparison = ComparisonBox(self)
        self.refresh_tabs()
        return create_scroll_area(
            create_heading("Compare two groups"),
            self.comparison,
            create_heading("Score a gene list"),
            self.gene_list,
            create_heading("Select by thresholds"),
            self.thresholds,
        )

    def _on_page_changed(self) -> None:
        self._has_open_page = True
        if not self.runner.is_busy:
            self.refresh_status()

    def _draw_regions(self) -> None:
        if self.has_cells and get_region_names(self.tissue):
            self.regions.schedule_drawing()

    def _enable_controls(self) -> None:
        super()._enable_controls()
        for widget in (self.tabs, self.export):
            widget.setEnabled(self.has_cells and not self.runner.is_busy)


def find_workspace(viewer: napari.Viewer) -> Workspace | None:
    docked = viewer.window.dock_widgets.values()
    return next((each for each in docked if isinstance(each, Workspace)), None)


def show_workspace(viewer: napari.Viewer, *titles: str) -> Workspace:
    """Dock the viewer's workspace if it has none, and show the page `titles`."""
    if (workspace := find_workspace(viewer)) is None:
        workspace = Workspace(viewer)
        viewer.window.add_dock_widget(workspace, name=DOCK_TITLE, area="right", tabify=True)
        window: Any = workspace.window()
        if window.findChild(CloseGuard) is None:
            CloseGuard(window, viewer.layers, partial(_save_layer, viewer))
    workspace.open_page(*titles)
    dock: Any = workspace.parentWidget()
    dock.show()
    dock.raise_()
    return workspace


def _save_layer(viewer: napari.Viewer, layer: Points) -> None:
    workspace = show_workspace(viewer, "Export")
    workspace.layer_choice.select_layer(layer)
    workspace.save_button.click()
