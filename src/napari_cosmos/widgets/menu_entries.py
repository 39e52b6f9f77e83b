"""The entries of the Plugins menu, each of which opens a page of the workspace."""

from contextlib import suppress

import napari
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QWidget

from .workspace import show_workspace


class MenuEntry(QWidget):
    """An empty widget that removes its own dock before it is painted.

    Only widgets can be listed in the Plugins menu, and napari gives each a dock of its own.
    """

    titles: tuple[str, ...]

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self.workspace = show_workspace(napari_viewer, *self.titles)
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._remove_dock)
        self._timer.start(0)

    def _remove_dock(self) -> None:
        with suppress(LookupError):  # it was never docked, or has been removed
            self._viewer.window.remove_dock_widget(self)


class LoadEntry(MenuEntry):
    titles = ("Data", "Load")


class HistologyEntry(MenuEntry):
    titles = ("Data", "Histology")


class ShuffleEntry(MenuEntry):
    titles = ("Data", "Shuffle simulation")


class DomainsEntry(MenuEntry):
    titles = ("Domains",)


class StabMapEntry(MenuEntry):
    titles = ("Cell types",)


class InspectEntry(MenuEntry):
    titles = ("Explore",)
