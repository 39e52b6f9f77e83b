"""The table of domains: a view that reports each requested edit as a signal."""

from collections.abc import Mapping, Sequence
from typing import Any

from qtpy.QtCore import QItemSelectionModel, QSize, Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap
from qtpy.QtWidgets import QHeaderView, QLineEdit, QTableWidget, QTableWidgetItem
from superqt.utils import signals_blocked

from ..layers.label_summaries import LabelRow, LabelSummary
from .link_delegate import LinkDelegate, set_links
from .qt_utils import format_tooltip

SHOWN, COLOR, NAME, COUNT, LINKS = range(5)
SWATCH_SIZE = QSize(16, 16)
NAME_WIDTH, MIN_LINE_COUNT = 84, 2
STYLE = """
QTableWidget { border: none; background: transparent; selection-background-color: transparent }
QTableWidget::item { border-bottom: 1px solid rgba(128, 128, 128, 50) }
QTableWidget::item:selected { background: rgba(63, 144, 218, 70) }
QHeaderView, QTableCornerButton::section { background: transparent; border: none }
QHeaderView::section { background: transparent; border: none; padding: 2px 3px }
QHeaderView::section:vertical { color: gray; padding: 0 2px }
"""


class DomainTable(QTableWidget):
    renamed = Signal(str, str)
    visibility_toggled = Signal(str)
    color_clicked = Signal(str)
    count_clicked = Signal(str)
    moved = Signal(str, int)
    """A label was dragged to this row."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[LabelRow] = []
        self._modalities: Sequence[str] = []
        self._has_cell_types = False
        self.links = LinkDelegate(self)
        self.setItemDelegate(self.links)
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.setCornerButtonEnabled(False)
        self.setIconSize(SWATCH_SIZE)
        self.setVerticalScrollMode(QTableWidget.ScrollMode.ScrollPerPixel)
        self.setStyleSheet(STYLE)
        self._header: Any = self.horizontalHeader()
        self._header.setMinimumSectionSize(16)
        self._header.setHighlightSections(False)
        self._header.setSectionsClickable(False)
        self._header.setTextElideMode(Qt.TextElideMode.ElideRight)
        self._header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self._grips: Any = self.verticalHeader()
        self._grips.setSectionsMovable(True)
        self._grips.setHighlightSections(False)
        self._grips.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self._grips.setToolTip("Drag to reorder.")

        self.itemChanged.connect(self._on_item_changed)
        self.cellClicked.connect(self._on_cell_clicked)
        self._grips.sectionMoved.connect(self._on_row_dragged)

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.rows]

    @property
    def selected_names(self) -> list[str]:
        return [
            self.rows[row].name for row in sorted({each.row() for each in self.selectedIndexes()})
        ]

    def select_names(self, names: Sequence[str]) -> None:
        self.clearSelection()
        flags = QItemSelectionModel.SelectionFlag
        for row, name in reversed(list(enumerate(self.names))):
            if name in names:
                self.setCurrentCell(row, NAME, flags.Select | flags.Rows)

    def set_columns(
        self, title: str, unit: str, modalities: Sequence[str], has_cell_types: bool
    ) -> None:
        self._modalities, self._has_cell_types = modalities, has_cell_types
        groups = [*modalities] if len(modalities) > 1 else ["Top markers"]
        groups += ["types"] if has_cell_types else []
        headers = [
            ("", "Untick to hide it on the tissue."),
            ("", "Click to change the colour."),
            (title, "Double-click or type to rename."),
            (unit.capitalize(), "Click to select them on the tissue, for the Explore page."),
            (" / ".join(groups), "A line of top markers for each modality, then any cell types."),
        ]
        self.setColumnCount(len(headers))
        for column, (text, tooltip) in enumerate(headers):
            self.setHorizontalHeaderItem(column, item := QTableWidgetItem(text))
            item.setToolTip(format_tooltip(tooltip))
        self._header.setSectionResizeMode(LINKS, QHeaderView.ResizeMode.Stretch)
        self.setColumnWidth(SHOWN, 22)
        self.setColumnWidth(COLOR, SWATCH_SIZE.width() + 6)
        self.setColumnWidth(NAME, NAME_WIDTH)
        line_count = max(len(groups), MIN_LINE_COUNT)
        self._grips.setDefaultSectionSize(line_count * self.fontMetrics().height() + 3)

    def show_rows(self, rows: Sequence[LabelRow]) -> None:
        """Update the items in place, so that a name that is being typed is not lost."""
        previous_names, selected = self.names, self.selected_names
        with signals_blocked(self):
            self.setRowCount(len(rows))
            self.rows = rows
            self.setVerticalHeaderLabels(["⋮"] * len(rows))
            for index, row in enumerate(rows):
                state = Qt.CheckState.Unchecked if row.is_hidden else Qt.CheckState.Checked
                self._get_item(index, SHOWN).setCheckState(state)
                self._get_item(index, COLOR).setIcon(_create_swatch(row.color))
                self._get_item(index, NAME).setText(row.name)
                self._get_item(index, NAME).setToolTip(format_tooltip(row.name))
                self._get_item(index, COUNT).setText(f"{row.cell_count:,}")
        metrics = self.fontMetrics()
        widest_count = f"{max((row.cell_count for row in rows), default=0):,}".rjust(6, "0")
        self.setColumnWidth(COUNT, metrics.horizontalAdvance(widest_count) + 8)
        is_reordered = self.names != previous_names and set(self.names) == set(previous_names)
        if is_reordered or len(rows) != len(previous_names):
            self.select_names(selected)

    def show_summaries(self, summaries: Mapping[str, LabelSummary]) -> None:
        with signals_blocked(self):
            for index, name in enumerate(self.names):
                summary = summaries.get(name, LabelSummary({}, []))
                groups = [(each, summary.markers.get(each, [])) for each in self._modalities]
                groups += [("Cell types", summary.cell_types)] if self._has_cell_types else []
                set_links(self._get_item(index, LINKS), groups)

    def closeEditor(self, editor: Any, hint: Any) -> None:  # noqa: N802
        """Advance after Enter, so that all labels can be renamed from the keyboard."""
        is_entered = hint == LinkDelegate.EndEditHint.SubmitModelCache
        super().closeEditor(editor, hint)
        if is_entered and isinstance(editor, QLineEdit) and self.currentRow() + 1 < self.rowCount():
            self.setCurrentCell(self.currentRow() + 1, NAME)

    def _get_item(self, row: int, column: int) -> QTableWidgetItem:
        if (item := self.item(row, column)) is None:
            flags = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
            (item := QTableWidgetItem()).setFlags(
                flags | Qt.ItemFlag.ItemIsEditable if column == NAME else flags
            )
            self.setItem(row, column, item)
        return item

    def _on_item_changed(self, item: QTableWidgetItem) -> None:
        if item.column() == NAME and item.text() != (name := self.rows[item.row()].name):
            self.renamed.emit(name, item.text())

    def _on_cell_clicked(self, row: int, column: int) -> None:
        signals = {SHOWN: self.visibility_toggled, COLOR: self.color_clicked}
        if signal := (signals | {COUNT: self.count_clicked}).get(column):
            signal.emit(self.rows[row].name)

    def _on_row_dragged(self, _section: int, source_row: int, target_row: int) -> None:
        with signals_blocked(self._grips):  # the rows follow the edited column, not the drag
            self._grips.moveSection(target_row, source_row)
        self.moved.emit(self.rows[source_row].name, target_row)


def _create_swatch(color: str) -> QIcon:
    (pixmap := QPixmap(SWATCH_SIZE * 2)).fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(color))
        painter.drawEllipse(pixmap.rect())
    icon = QIcon(pixmap)
    for mode in (QIcon.Mode.Selected, QIcon.Mode.Disabled):  # or Qt tints it
        icon.addPixmap(pixmap, mode)
    return icon
