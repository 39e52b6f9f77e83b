"""A matplotlib canvas that renders in a worker, as a plot of many labels takes a second."""

from threading import RLock
from typing import Any

from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtGui import QImage, QPainter, QResizeEvent

from ..pl.page_layout import (
    ensure_layout_engine,
    estimate_min_inches,
    reflow_legends,
    set_font_size,
)
from .qt_utils import ignore_wheel
from .runner import Runner

SCREEN_DPI, SCREEN_FONT_SIZE = 96, 8
# The handlers of these read the figure.
HOVER_EVENTS = (QEvent.Type.MouseMove, QEvent.Type.Enter)
POINTER_EVENTS = (*HOVER_EVENTS, QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonRelease)


class PlotCanvas(FigureCanvasQTAgg):
    """Fills its scroll area, down to the size at which the labels would overlap.

    While the worker has the figure, the canvas shows its previous image, postpones resizing and
    ignores hovering. A click waits for the worker.
    """

    _is_rendering = False

    def __init__(self, figure: Any) -> None:
        figure.set_dpi(SCREEN_DPI)
        set_font_size(figure, SCREEN_FONT_SIZE)
        ensure_layout_engine(figure)
        super().__init__(figure)
        self._lock, self._image = RLock(), QImage()
        self._is_stale = self._needs_resize = False
        self._runner = Runner(self)
        self._runner.failed.connect(self._finish_rendering)
        ignore_wheel(self)
        self.setMinimumSize(*(SCREEN_DPI * estimate_min_inches(figure)).astype(int).tolist())
        self.mpl_connect("resize_event", lambda event: reflow_legends(event.canvas.figure))

    def sizeHint(self) -> QSize:
        return self.minimumSize()

    def draw(self) -> None:
        with self._lock:
            super().draw()

    def draw_idle(self) -> None:
        self._is_stale = self._is_rendering
        if not self._is_rendering:
            self._is_rendering = True
            self._runner.start(self._render_image, self._show_image)

    def _render_image(self) -> QImage:
        """Draw without `draw`, which also sets the cursor and so must be on the main thread."""
        with self._lock:
            self.renderer = renderer = self.get_renderer()
            renderer.clear()
            self.figure.draw(renderer)
            height, width = (pixels := renderer.buffer_rgba()).shape[:2]
            image = QImage(pixels, width, height, QImage.Format.Format_RGBA8888).copy()
        image.setDevicePixelRatio(self.device_pixel_ratio)
        return image

    def _show_image(self, image: QImage) -> None:
        self._image = image
        self._finish_rendering()

    def _finish_rendering(self, *_: object) -> None:
        self._is_rendering = False
        if self._needs_resize:
            self.resizeEvent(QResizeEvent(self.size(), self.size()))
        elif self._is_stale:
            self.draw_idle()
        self.update()

    def resizeEvent(self, event: Any) -> None:
        self._needs_resize = self._is_rendering
        if not self._is_rendering:
            super().resizeEvent(event)

    def paintEvent(self, event: Any) -> None:
        if self._is_rendering:
            painter = QPainter(self)
            painter.fillRect(self.rect(), Qt.GlobalColor.white)
            painter.drawImage(0, 0, self._image)
            painter.end()
        else:
            super().paintEvent(event)

    def event(self, event: Any) -> bool:
        if not (self._is_rendering and event.type() in POINTER_EVENTS):
            return super().event(event)
        if event.type() in HOVER_EVENTS and not event.buttons():
            return True
        with self._lock:
            return super().event(event)
