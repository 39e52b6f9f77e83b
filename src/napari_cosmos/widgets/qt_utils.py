"""Qt helpers that show user text as plain text and keep the dock narrow."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from html import escape
from typing import Any

from napari.settings import get_settings
from napari.utils.theme import get_theme
from qtpy.QtCore import QEvent, QObject, Qt, Signal
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QGraphicsOpacityEffect,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt.utils import signals_blocked

from ..core.errors import CosmosError

Item = QWidget | QLayout


@contextmanager
def catch_errors(show_error: Callable[[str], object]) -> Iterator[None]:
    """End the block at a `CosmosError`, and pass its message to `show_error`."""
    try:
        yield
    except CosmosError as error:
        show_error(str(error))


def is_dark_theme() -> bool:
    return get_theme(get_settings().appearance.theme).type == "dark"


def create_label(text: str = "", *, wrap: bool = True) -> QLabel:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(wrap)
    if wrap:  # a long name must not widen the dock
        label.setMinimumWidth(60)
    return label


def create_heading(text: str) -> QLabel:
    (label := create_label(text)).setStyleSheet("font-weight: bold")
    return label


def format_tooltip(text: str) -> str:
    """Qt wraps a tooltip only when it is rich text."""
    return f"<qt>{escape(text)}</qt>"


def set_tooltip(widget: QWidget, text: str) -> None:
    widget.setToolTip(text and format_tooltip(text))


def create_button(text: str, tooltip: str) -> QPushButton:
    set_tooltip(button := QPushButton(text), tooltip)
    return button


def create_checkbox(text: str, tooltip: str) -> QCheckBox:
    set_tooltip(checkbox := QCheckBox(text.replace("&", "&&")), tooltip)
    return checkbox


def create_secondary_label(text: str = "", *, wrap: bool = True) -> QLabel:
    label = create_label(text, wrap=wrap)
    # Opacity, because no single grey is legible on both themes.
    label.setGraphicsEffect(effect := QGraphicsOpacityEffect(label))
    effect.setOpacity(0.7)
    return label


class ChoiceBox(QComboBox):
    """A combo box whose width does not depend on its items. Each item's data is its key."""

    key_changed = Signal(object)

    def __init__(
        self, labels: Mapping | None = None, tooltip: str = "", min_length: int = 10
    ) -> None:
        super().__init__()
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(min_length)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        set_tooltip(self, tooltip)
        ignore_wheel(self)
        self.set_items(labels or {})
        self.currentIndexChanged.connect(self._emit_key)

    def set_items(self, labels: Mapping[Any, str]) -> None:
        """Replace the items with no signal, preserving the selection if it still exists."""
        items = [(self.itemData(index), self.itemText(index)) for index in range(self.count())]
        if items != list(labels.items()):
            selected = self.currentData()
            with signals_blocked(self):
                self.clear()
                for key, label in labels.items():
                    self.addItem(label, key)
            self.select_key(selected)

    def select_key(self, key: object) -> None:
        """Select the item of `key`, or else the first one, with no signal."""
        keys = list(map(self.itemData, range(self.count())))
        with signals_blocked(self):
            self.setCurrentIndex(keys.index(key) if key in keys else 0)

    def _emit_key(self) -> None:
        self.key_changed.emit(self.currentData())


def create_spin_box(unset_text: str, tooltip: str, decimals: int = 0) -> QDoubleSpinBox:
    """Create a spin box that shows `unset_text` instead of 0."""
    box = QDoubleSpinBox()
    set_tooltip(box, tooltip)
    box.setDecimals(decimals)
    box.setRange(0, 10**9)
    box.setSpecialValueText(unset_text)
    box.setKeyboardTracking(False)
    box.setMinimumWidth(80)
    ignore_wheel(box)
    return box


def create_scroll_area(*items: Item, is_stretched: bool = False) -> QScrollArea:
    """Stack `items` in an area that scrolls vertically. They fill its height if `is_stretched`."""
    content = create_column(*items, add_stretch=not is_stretched)
    content.setContentsMargins(0, 6, 2, 0)
    # No text, however long, makes the content wider than the dock.
    content.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    area = QScrollArea()
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QScrollArea.Shape.NoFrame)
    return area


def create_form_layout(parent: QWidget) -> QFormLayout:
    form = QFormLayout(parent)
    form.setContentsMargins(0, 0, 0, 0)
    form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    return form


def create_grid(parent: QWidget, spacing: int) -> QGridLayout:
    grid = QGridLayout(parent)
    grid.setContentsMargins(0, 0, 0, 0)
    grid.setVerticalSpacing(spacing)
    return grid


class _WheelFilter(QObject):
    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event is None or event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True


def ignore_wheel(widget: QWidget) -> None:
    """Scrolling the panel must not change whichever setting passes under the pointer."""
    widget.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
    widget.installEventFilter(_WheelFilter(widget))


def elide_text(name: str, max_length: int) -> str:
    return name if len(name) <= max_length else f"{name[:max_length]}…"


def create_row(*items: QWidget | tuple[QWidget, int]) -> QHBoxLayout:
    """Create a row of widgets or (widget, stretch) pairs. The default stretch is 1."""
    row = QHBoxLayout()
    for item in items:
        row.addWidget(*(item if isinstance(item, tuple) else (item, 1)))
    return row


def _stack_items(items: Iterable[Item], parent: QWidget | None = None) -> QVBoxLayout:
    column = QVBoxLayout() if parent is None else QVBoxLayout(parent)
    for item in items:
        if isinstance(item, QLayout):
            column.addLayout(item)
        else:
            column.addWidget(item)
    return column


def create_column(
    *items: Item, parent: QWidget | None = None, add_stretch: bool = False
) -> QWidget:
    parent = QWidget() if parent is None else parent
    column = _stack_items(items, parent)
    column.setContentsMargins(0, 0, 0, 0)
    if add_stretch:
        column.addStretch()
    return parent


class Container(QWidget):
    """Holds one widget, which is replaced as a whole."""

    def __init__(self) -> None:
        super().__init__()
        self.content = QWidget()
        create_column(self.content, parent=self)

    def set_content(self, content: QWidget) -> None:
        previous, self.content = self.content, content
        self.layout().replaceWidget(previous, content)  # type: ignore[union-attr]
        previous.hide()
        previous.deleteLater()
        content.show()  # else it has no height until the next pass of the event loop


class StatusLabel(QLabel):
    """Selectable status text, red for an error and hidden when empty."""

    def __init__(self) -> None:
        super().__init__()
        self.is_error = False
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setMinimumWidth(60)
        self.hide()

    def set_status(self, text: str, *, is_error: bool = False) -> None:
        self.is_error = is_error
        color = "#f0606a" if is_dark_theme() else "#b3121f"
        self.setStyleSheet(f"color: {color}" if is_error else "")
        self.setText(text)
        self.setVisible(bool(text))

    def set_error(self, text: str) -> None:
        self.set_status(text, is_error=True)


class CollapsibleSection(QWidget):
    """A title that shows and hides `items`.

    superqt's `QCollapsible` only sets its content's height to 0, so Tab still moves the focus into
    collapsed fields. It also draws black arrows on napari's dark theme.
    """

    def __init__(self, title: str, *items: Item) -> None:
        super().__init__()
        self._title, self._content = title, create_column(*items)
        self.button = create_button("", "Show or hide.")
        self.button.setStyleSheet("text-align: left; background: transparent")
        self.button.clicked.connect(lambda: self._set_expanded(self._content.isHidden()))
        create_column(self.button, self._content, parent=self)
        self._set_expanded(False)

    def _set_expanded(self, is_expanded: bool) -> None:
        self._content.setVisible(is_expanded)
        self.button.setText(f"{'▾' if is_expanded else '▸'} {self._title}")
