"""The pages of the workspace, and the tab widget that creates them on demand."""

from collections.abc import Callable
from typing import Any

from mudata import MuData
from napari.layers import Points
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QTabWidget, QWidget

from .qt_utils import Item, create_column, create_scroll_area
from .selection_panel import SelectionPanel

# napari's style sheet gives tabs a gradient and a minimum width that five do not fit in.
TAB_STYLE = """
QTabWidget::pane { border: none; background: transparent }
QTabWidget, QTabBar { background: transparent }
QTabBar::tab, QTabBar::tab:selected, QTabBar::tab:hover {
    background: transparent; border: none; border-radius: 0; min-width: 0; margin: 0;
    border-bottom: 2px solid rgba(128, 128, 128, 70); padding: 4px 3px;
}
QTabBar::tab:hover { background: rgba(128, 128, 128, 40) }
QTabBar::tab:selected { border-bottom-color: #3f90da }
#pages > QTabBar::tab { font-weight: bold; padding: 6px 4px }
#pages > QTabBar::tab:selected { background: rgba(63, 144, 218, 70) }
"""


class Page(QWidget):
    """A page that shares the layer, the job, the colouring and the status line of `panel`.

    A subclass overrides the hooks that it needs, and calls `_refresh_layer` once it is built.
    """

    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self.panel, self.viewer, self.runner = panel, panel.viewer, panel.runner
        self.layer_choice, self.colors = panel.layer_choice, panel.colors
        self.progress = panel.progress
        panel.layer_changed.connect(self._refresh_layer)
        panel.candidates_changed.connect(self._refresh_candidates)
        panel.runner.busy_changed.connect(self._enable_controls)

    @property
    def layer(self) -> Points | None:
        return self.panel.layer

    @property
    def tissue(self) -> MuData:
        return self.panel.tissue

    def describe_state(self) -> str:
        """Return the status text of this page while no job runs."""
        return self.panel.describe_layer()

    def _refresh_layer(self) -> None:
        """Reset the page for the selected layer."""
        self._refresh_candidates()

    def _refresh_candidates(self) -> None:
        """Update after the results or the layer list change, preserving the user's selections."""
        self._enable_controls()

    def _enable_controls(self) -> None:
        """Update after a job starts or ends."""

    def _set_layout(self, *items: Item) -> None:
        self.scroll_area = create_scroll_area(*items)
        create_column(self.scroll_area, parent=self)


class PageTabs(QTabWidget):
    """Tabs by title. A page given as a function is created when it is first opened."""

    page_changed = Signal()
    """The current tab has changed, here or in a nested `PageTabs`."""

    def __init__(self, pages: dict[str, QWidget | Callable[[], QWidget]]) -> None:
        super().__init__()
        self._pages = dict(pages)
        self.setDocumentMode(True)
        self.setUsesScrollButtons(False)
        bar: Any = self.tabBar()
        bar.setDrawBase(False)
        bar.setExpanding(True)
        for title, page in pages.items():
            self.addTab(create_column(page) if isinstance(page, QWidget) else QWidget(), title)
            if isinstance(page, PageTabs):
                page.page_changed.connect(self.page_changed)
        self.currentChanged.connect(self._on_current_changed)

    @property
    def current_title(self) -> str:
        return self.tabText(self.currentIndex())

    def get_current_page(self) -> QWidget:
        """Return the page of the current tab, descending into nested tabs."""
        page = self._get_page(self.current_title)
        return page.get_current_page() if isinstance(page, PageTabs) else page

    def open_page(self, title: str, *nested_titles: str) -> QWidget:
        page = self._get_page(title)
        if nested_titles and isinstance(page, PageTabs):
            page = page.open_page(*nested_titles)
        self.setCurrentIndex(list(self._pages).index(title))
        return page

    def _get_page(self, title: str) -> QWidget:
        if not isinstance(page := self._pages[title], QWidget):
            self._pages[title] = page = page()
            create_column(page, parent=self.widget(list(self._pages).index(title)))
        return page

    def _on_current_changed(self) -> None:
        self.get_current_page()
        self.page_changed.emit()
