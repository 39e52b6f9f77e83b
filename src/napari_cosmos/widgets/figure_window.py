"""A figure inside a page of the workspace."""

from collections.abc import Callable
from typing import Any

from matplotlib import rc_context
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from napari.utils.theme import get_theme

from .qt_utils import ignore_wheel


class InlineFigure(FigureCanvasQTAgg):
    """A canvas that uses the colours of napari's theme."""

    def __init__(self) -> None:
        super().__init__(Figure())
        ignore_wheel(self)
        self.hide()

    def show_drawing(self, draw: Callable[..., Any], height_inches: float, theme_name: str) -> None:
        theme = get_theme(theme_name)
        self.figure.set_facecolor(theme.background.as_hex())
        with rc_context({"text.color": theme.text.as_hex()}):
            draw(self.figure)
        self.setFixedHeight(round(height_inches * self.figure.dpi / self.devicePixelRatioF()))
        self.show()
        self.draw_idle()
