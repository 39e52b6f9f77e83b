"""The stage, time left, device and loss curve of a run."""

import time
from collections.abc import Iterable

from qtpy.QtCore import QPointF, Qt, QTimer
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QProgressBar, QWidget

from ..core.progress import Progress
from ..data.palette import BASE_PALETTE
from .qt_utils import StatusLabel, create_column, create_scroll_area, set_tooltip
from .runner import Runner

BAR_STEPS = 1000
STATUS_LINE_COUNT = 3
# Redrawing at every epoch nearly doubles a run's time on two cores.
REDRAW_MS = 330
SECONDS_BEFORE_ESTIMATE = 0.3


class LossCurve(QWidget):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.losses: list[float] = []
        self.setFixedHeight(64)
        set_tooltip(self, "The training loss at each epoch. It should fall and level off.")

    def set_losses(self, losses: Iterable[float]) -> None:
        self.losses = list(losses)
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if not self.losses:
            return
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillRect(self.rect(), QColor(128, 128, 128, 30))
        frame = self.rect().adjusted(4, 4, -4, -4)
        caption = f"Loss {self.losses[-1]:.3f} at epoch {len(self.losses)}"
        painter.drawText(frame, Qt.AlignmentFlag.AlignTop | Qt.AlignmentFlag.AlignRight, caption)
        x_scale = frame.width() / max(len(self.losses) - 1, 1)
        y_scale = frame.height() / (max(self.losses) or 1)
        line = [
            QPointF(frame.left() + epoch * x_scale, frame.bottom() - loss * y_scale)
            for epoch, loss in enumerate(self.losses)
        ]
        painter.setPen(QPen(QColor(BASE_PALETTE[1]), 1.6))
        painter.drawPolyline(QPolygonF(line))


class ProgressView(QWidget):
    """The bar and the status, at a fixed height. A page places `curve`."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self.status = StatusLabel()
        self.bar = QProgressBar()
        self.bar.setRange(0, BAR_STEPS)
        self.bar.setTextVisible(False)
        self.bar.setFixedHeight(4)
        self.bar.setStyleSheet("QProgressBar { border: none; padding: 0; margin: 0 }")
        self.curve = LossCurve(self)
        self.curve.hide()
        area = create_scroll_area(self.status)
        area.widget().setContentsMargins(0, 0, 0, 0)  # type: ignore[union-attr]
        area.setFixedHeight(STATUS_LINE_COUNT * self.status.fontMetrics().lineSpacing() + 6)
        create_column(self.bar, area, parent=self)
        self._device = ""
        self._clock_start: tuple[float, float] | None = None
        self._losses: list[float] = []
        self._latest: Progress | None = None
        self._redraw_timer = QTimer(self)
        self._redraw_timer.setInterval(REDRAW_MS)
        self._redraw_timer.timeout.connect(self._show_progress)
        runner.progressed.connect(self._record_progress)
        runner.busy_changed.connect(self._set_busy)

    def _set_busy(self, is_busy: bool) -> None:
        self._device, self._clock_start, self._losses, self._latest = "", None, [], None
        self.bar.setValue(0)
        if is_busy:
            self.set_status("Working…")
            self._redraw_timer.start()
        else:
            self._redraw_timer.stop()

    def set_status(self, *sentences: str) -> None:
        self.status.set_status(" ".join(filter(None, sentences)))

    def _record_progress(self, progress: Progress) -> None:
        self._latest = progress
        if progress.device is not None:
            # Timed from here, so that loading libraries does not count as slow training.
            self._device, self._clock_start = progress.device, (time.monotonic(), progress.fraction)
        if progress.loss is not None:
            self._losses.append(progress.loss)

    def _show_progress(self) -> None:
        progress, self._latest = self._latest, None
        if progress is None:
            return
        if self._device:  # until training starts, the earlier run's curve stays
            self.curve.set_losses(self._losses)
        self.bar.setValue(round(progress.fraction * BAR_STEPS))
        device = f"\nDevice: {self._device}" if self._device else ""
        self.status.setText(f"{progress.stage}…{device}{self._format_time_left(progress.fraction)}")

    def _format_time_left(self, fraction: float) -> str:
        if self._clock_start is None:
            return ""
        elapsed, done = time.monotonic() - self._clock_start[0], fraction - self._clock_start[1]
        if elapsed < SECONDS_BEFORE_ESTIMATE or done <= 0:
            return ""
        seconds = elapsed / done * (1 - fraction)
        amount = f"{seconds / 60:.0f} min" if seconds > 90 else f"{max(seconds, 1):.0f} s"
        return f", about {amount} left"
