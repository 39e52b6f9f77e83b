"""A table of any length, whose rows can be clicked."""

from typing import Any

import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QSize, Qt, Signal
from qtpy.QtWidgets import QHeaderView, QTableView

from ..pl.html_report import format_table_cell
from .qt_utils import format_tooltip

ROW_HEIGHT = 20
MAX_COLUMN_WIDTH = 320


class _TableModel(QAbstractTableModel):
    table = pd.DataFrame()

    def rowCount(self, parent: Any = None) -> int:
        return len(self.table)

    def columnCount(self, parent: Any = None) -> int:
        return self.table.shape[1]

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole):
            return None
        value = self.table.iat[index.row(), index.column()]
        text = format_table_cell(value.item() if hasattr(value, "item") else value)
        return text if role == Qt.ItemDataRole.DisplayRole else format_tooltip(text)

    def headerData(self, section: int, orientation: Any, role: int = 0) -> str | None:
        header = orientation == Qt.Orientation.Horizontal and role == Qt.ItemDataRole.DisplayRole
        return str(self.table.columns[section]) if header else None

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        if 0 <= column < self.table.shape[1]:
            name, is_ascending = self.table.columns[column], order == Qt.SortOrder.AscendingOrder
            self.set_table(self.table.sort_values(name, ascending=is_ascending))

    def set_table(self, table: pd.DataFrame) -> None:
        self.beginResetModel()
        self.table = table
        self.endResetModel()


class TableView(QTableView):
    picked = Signal(object)
    """The index of the row that was clicked, or reached with the keys."""

    def __init__(self, *, fills_width: bool = False) -> None:
        super().__init__()
        self._fills_width = fills_width
        self.rows = _TableModel(self)
        self.setModel(self.rows)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setWordWrap(False)
        self.setShowGrid(False)
        # The end of an Ensembl id is the distinguishing part.
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self._header: Any = self.horizontalHeader()
        self._header.setSortIndicator(-1, Qt.SortOrder.DescendingOrder)
        self._header.setResizeContentsPrecision(30)
        self._header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self._header.setStyleSheet("QHeaderView::section { padding: 2px }")
        self.setSortingEnabled(True)
        row_header: Any = self.verticalHeader()
        row_header.hide()
        row_header.setMinimumSectionSize(ROW_HEIGHT)
        row_header.setDefaultSectionSize(ROW_HEIGHT)

    def sizeHint(self) -> QSize:
        """Request only the minimum size in a dock, so that the dock does not scroll."""
        return self.minimumSize() if self._fills_width else super().sizeHint()

    def show_table(self, table: pd.DataFrame) -> None:
        self._header.setSortIndicator(-1, Qt.SortOrder.DescendingOrder)
        self.rows.set_table(table)
        # Qt reserves space for a sort indicator in each header, too much for a narrow dock.
        for column, name in enumerate(table.columns):
            heading = self._header.fontMetrics().horizontalAdvance(f"{name}MM")
            width = max(self.sizeHintForColumn(column) + 6, heading)
            self.setColumnWidth(column, min(width, MAX_COLUMN_WIDTH))
        if self._fills_width and table.shape[1]:
            self._header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)

    def selectionChanged(self, selected: Any, deselected: Any) -> None:
        super().selectionChanged(selected, deselected)
        for index in selected.indexes()[:1]:
            self.picked.emit(self.rows.table.index[index.row()])
