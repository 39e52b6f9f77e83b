"""Ask before the window closes with unsaved changes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from napari.components import LayerList
from napari.layers import Points
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QMessageBox, QWidget

from ..layers.execution import has_unsaved_changes
from ..layers.points import has_tissue

Button = QMessageBox.StandardButton


class CloseGuard(QObject):
    """A child of the main window, so that it outlives a closed dock."""

    def __init__(self, window: QWidget, layers: LayerList, save: Callable[[Points], None]) -> None:
        super().__init__(window)
        self._layers, self._save = layers, save
        self._is_discarding = False
        window.installEventFilter(self)

    def eventFilter(self, window: Any, event: Any) -> bool:
        if event.type() != QEvent.Type.Close or self._is_discarding:
            return False
        unsaved = [each for each in self._layers if has_tissue(each) and has_unsaved_changes(each)]
        if not unsaved:
            return False
        event.ignore()
        names = " and ".join(layer.name for layer in unsaved)
        box = QMessageBox(window)
        box.setWindowTitle("Unsaved changes")
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(f"The changes to {names} have not been saved.")
        box.setStandardButtons(Button.Save | Button.Discard | Button.Cancel)
        box.setDefaultButton(Button.Save)
        box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        box.finished.connect(partial(self._apply_choice, box, window, unsaved[0]))
        box.open()
        return True

    def _apply_choice(self, box: Any, window: QWidget, layer: Points, *_: object) -> None:
        choice = box.standardButton(box.clickedButton())
        if choice == Button.Save:
            self._save(layer)
        elif choice == Button.Discard:
            self._is_discarding = True
            try:
                window.close()
            finally:
                self._is_discarding = False
