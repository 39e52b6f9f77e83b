"""A table cell of links, in groups that each start a line."""

from collections.abc import Iterator, Sequence
from typing import Any

from qtpy.QtCore import QEvent, QRect, Qt, Signal
from qtpy.QtGui import QColor, QFontMetrics
from qtpy.QtWidgets import QStyle, QStyledItemDelegate, QTableWidgetItem

from ..layers.label_summaries import Link
from .qt_utils import format_tooltip, is_dark_theme

LINKS_ROLE = Qt.ItemDataRole.UserRole
MARGIN, SPACING = 3, 7


def set_links(item: QTableWidgetItem, groups: Sequence[tuple[str, list[Link]]]) -> None:
    """Show `groups`, whose titles appear in the tooltip."""
    item.setData(LINKS_ROLE, [[list(link) for link in links] for _, links in groups])
    text = " ".join(
        f"{title}: {', '.join(link.text + link.suffix for link in links)}."
        for title, links in groups
        if links
    )
    item.setToolTip(text and format_tooltip(f"{text} Click one to colour by it."))
    item.setData(Qt.ItemDataRole.AccessibleTextRole, text)


def lay_out_links(index: Any, cell: QRect, metrics: QFontMetrics) -> Iterator[tuple[Link, QRect]]:
    """Yield the links that fit in `cell`, elided to its width, each with its rectangle."""
    area, height = cell.adjusted(MARGIN, 1, -MARGIN, 0), metrics.height()
    groups = index.data(LINKS_ROLE) or ()
    for group_index, links in enumerate(groups):
        line_count = max(area.height() // height // len(groups), 1)
        x, line = area.left(), 0
        for text, key, suffix in links:
            max_width = area.width() - metrics.horizontalAdvance(suffix)
            elided = metrics.elidedText(text, Qt.TextElideMode.ElideRight, max_width) + suffix
            width = metrics.horizontalAdvance(elided)
            if x > area.left() and x + width > area.right() + 1:
                x, line = area.left(), line + 1
            if line == line_count:
                break
            y = area.top() + (group_index * line_count + line) * height
            yield Link(elided, key), QRect(x, y, width, height)
            x += width + SPACING


class LinkDelegate(QStyledItemDelegate):
    clicked = Signal(str)
    """Emitted with the colour key of a link."""

    def paint(self, painter: Any, option: Any, index: Any) -> None:
        super().paint(painter, option, index)
        painter.save()
        painter.setFont(option.font)
        painter.setPen(QColor("#8ec3f5" if is_dark_theme() else "#0b4f94"))
        if not option.state & QStyle.StateFlag.State_Enabled:
            painter.setOpacity(0.5)
        for link, rectangle in lay_out_links(index, option.rect, option.fontMetrics):
            painter.drawText(rectangle, Qt.TextFlag.TextDontClip, link.text)
        painter.restore()

    def editorEvent(self, event: Any, model: Any, option: Any, index: Any) -> bool:
        is_release = event.type() == QEvent.Type.MouseButtonRelease
        if is_release and event.modifiers() == Qt.KeyboardModifier.NoModifier:
            for link, rectangle in lay_out_links(index, option.rect, option.fontMetrics):
                if rectangle.contains(event.position().toPoint()):
                    self.clicked.emit(link.key)
        return False
