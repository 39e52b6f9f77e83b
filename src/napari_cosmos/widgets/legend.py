"""A legend of constant height: swatches for labels, or colour bars for numbers."""

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QHBoxLayout, QLabel, QScrollArea, QWidget
from superqt import QFlowLayout

from ..data.palette import MISSING_COLOR
from ..pl.colors import Blend, Categories, Coloring, Gradient, get_title
from .qt_utils import (
    Container,
    StatusLabel,
    create_column,
    create_label,
    create_row,
    create_secondary_label,
    elide_text,
    set_tooltip,
)

GRADIENT_STOP_COUNT = 16
MAX_NAME_LENGTH = 32
MAX_CHANNEL_NAME_LENGTH = 22
ROW_COUNT, ROW_SPACING = 3, 2


class _Entry(QWidget):
    clicked = Signal()
    right_clicked = Signal()

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        is_right = event is not None and event.button() == Qt.MouseButton.RightButton
        (self.right_clicked if is_right else self.clicked).emit()


class Legend(QScrollArea):
    picked = Signal(str)
    """Emitted with the label that was clicked."""
    toggled = Signal(str)
    """Emitted with the label to hide or show."""

    def __init__(self) -> None:
        super().__init__()
        self.note, self._container = StatusLabel(), Container()
        self.setWidget(_stack_rows(self.note, self._container, add_stretch=True))
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFixedHeight(ROW_COUNT * (create_label("0").sizeHint().height() + 2 * ROW_SPACING))

    @property
    def content(self) -> QWidget:
        return self._container.content

    def show_coloring(self, coloring: Coloring | None, unit: str = "cells") -> None:
        """Show `coloring`. `unit` is the plural noun for the points."""
        match coloring:
            case Categories():
                content = self._create_swatches(coloring, unit)
            case Blend():
                content = _stack_rows(*map(_create_channel_bar, coloring.channels))
            case Gradient():
                notes = [coloring.scale] if coloring.scale else []
                if missing_count := coloring.values.isna().sum():
                    notes.append(f"Grey: {coloring.missing} ({missing_count:,} {unit})")
                content = _stack_rows(_create_bar(coloring), *map(create_secondary_label, notes))
            case None:
                content = QWidget()
        self._container.set_content(content)

    def _create_swatches(self, coloring: Categories, unit: str) -> QWidget:
        counts = coloring.values.value_counts(sort=False)
        entries = list(zip(map(str, counts.index), coloring.colors, counts, strict=True))
        entries.append((coloring.missing, to_hex(MISSING_COLOR), coloring.values.isna().sum()))
        flow = QFlowLayout(content := QWidget())
        flow.setContentsMargins(0, 0, 0, 0)
        flow.setVerticalSpacing(ROW_SPACING)
        for index, (name, color, count) in enumerate(entries):
            if count == 0:
                continue
            entry, swatch, tooltip = _Entry(), QLabel(), f"{name}: {count:,} {unit}"
            is_hidden = index < len(counts) and name in coloring.hidden
            if index < len(counts):
                entry.clicked.connect(partial(self.picked.emit, name))
                entry.right_clicked.connect(partial(self.toggled.emit, name))
                tooltip += f". Click to select, right-click to {'show' if is_hidden else 'hide'}."
            set_tooltip(entry, tooltip)
            swatch.setFixedSize(14, 14)
            fill = f"border: 1px solid {color}" if is_hidden else f"background: {color}"
            swatch.setStyleSheet(f"{fill}; border-radius: 7px")
            row = QHBoxLayout(entry)
            row.setContentsMargins(0, 0, 6, 0)
            row.setSpacing(4)
            row.addWidget(swatch)
            create_name = create_secondary_label if is_hidden else create_label
            row.addWidget(create_name(elide_text(name, MAX_NAME_LENGTH), wrap=False))
            flow.addWidget(entry)
        return content


def _stack_rows(*rows: QWidget, add_stretch: bool = False) -> QWidget:
    column = create_column(*rows, add_stretch=add_stretch)
    column.layout().setSpacing(ROW_SPACING)  # type: ignore[union-attr]
    return column


def _create_channel_bar(channel: Gradient) -> QWidget:
    name = create_label(elide_text(get_title(channel.title), MAX_CHANNEL_NAME_LENGTH), wrap=False)
    row = create_column(create_row(name, _create_bar(channel)))
    set_tooltip(row, ": ".join(filter(None, [channel.title, channel.scale])))
    return row


def _create_bar(coloring: Gradient) -> QWidget:
    colormap = colormaps.get_cmap(coloring.colormap)
    fractions = np.linspace(0, 1, GRADIENT_STOP_COUNT)
    stops = ", ".join(f"stop:{each:.3f} {to_hex(colormap(each))}" for each in fractions)
    bar = QLabel()
    bar.setFixedHeight(14)
    bar.setStyleSheet(f"background: qlineargradient(x1:0, y1:0, x2:1, y2:0, {stops})")
    (low, high), values = coloring.limits, coloring.values.to_numpy()
    low_label = create_label(_format_limit("≤ ", low, (values < low).any()), wrap=False)
    high_label = create_label(_format_limit("≥ ", high, (values > high).any()), wrap=False)
    return create_column(create_row((low_label, 0), bar, (high_label, 0)))


def _format_limit(sign: str, value: float, is_clipped: bool | np.bool_) -> str:
    number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return sign + number if is_clipped else number
