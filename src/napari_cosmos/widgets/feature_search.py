"""A text field that finds a feature's key by name, symbol or id."""

from collections.abc import Sequence

from napari.qt import get_current_stylesheet
from qtpy.QtCore import QStringListModel, Qt, Signal
from qtpy.QtWidgets import QCompleter, QLineEdit, QListView

from ..core.errors import CosmosError
from ..data.tissue import IMPUTED_PREFIX
from .qt_utils import catch_errors, set_tooltip


class FeatureSearch(QLineEdit):
    found = Signal(str)
    failed = Signal(str)
    cleared = Signal()

    def __init__(self, keys: QStringListModel, placeholder: str, tooltip: str = "") -> None:
        super().__init__()
        self._keys = keys
        self.setPlaceholderText(placeholder)
        set_tooltip(self, tooltip)
        completer = QCompleter(keys, self)
        completer.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        completer.setFilterMode(Qt.MatchFlag.MatchContains)
        completer.activated[str].connect(self.found)  # type: ignore[index]
        self.setCompleter(completer)
        self._popup = QListView()
        self._popup.setUniformItemSizes(True)  # there can be 100,000 peaks
        completer.setPopup(self._popup)
        self.textEdited.connect(self._on_text_edited)
        self.returnPressed.connect(self._submit_query)

    def find_key(self) -> str:
        """Return the one key that the text matches, or raise `CosmosError`."""
        return match_feature_key(self._keys.stringList(), self.text().strip())

    def _submit_query(self) -> None:
        if self.text().strip():
            with catch_errors(self.failed.emit):
                self.found.emit(self.find_key())

    def _on_text_edited(self, text: str) -> None:
        # As a top-level window, the popup does not inherit the theme.
        if (style := get_current_stylesheet()) != self._popup.styleSheet():
            self._popup.setStyleSheet(style)
        if not text:
            self.cleared.emit()


def match_feature_key(keys: Sequence[str], query: str) -> str:
    """Prefer a whole name to a substring, the typed case to another, and measured to imputed."""
    folded = query.casefold()
    matches = [key for key in keys if folded in key.casefold()]
    exact = [
        key for key in matches if f"{key.casefold()} (".startswith((f"{folded} (", f"{folded}, "))
    ]
    exact = [key for key in exact if f"{key} (".startswith((f"{query} (", f"{query}, "))] or exact
    exact = [key for key in exact if IMPUTED_PREFIX not in key] or exact
    if len(found := exact or matches) == 1:
        return found[0]
    if found:
        raise CosmosError(f"Several features match {query}; pick one from the list.")
    raise CosmosError(f"No feature matches {query}.")
