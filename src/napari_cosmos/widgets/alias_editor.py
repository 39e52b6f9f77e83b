"""Edit the alias table, and list the matched features."""

from pathlib import Path

import pandas as pd
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QDialog,
    QFileDialog,
    QHeaderView,
    QPlainTextEdit,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)
from superqt.utils import signals_blocked

from ..io.aliases import Pairs, read_aliases, write_aliases
from ..tl.projection.feature_matching import RULES
from .qt_utils import catch_errors, create_button, create_column, create_label, create_row

EXPLANATION = (
    "Each row links two names that stand for one feature, such as the antibody CD8 or a promoter "
    "peak, and the gene CD8A."
)
FILE_FILTER = "Tables (*.csv *.tsv *.txt)"


class AliasEditor(QWidget):
    changed = Signal()
    failed = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.table = QTableWidget(1, 2)
        self.table.setHorizontalHeaderLabels(["Name", "Alias of"])
        self.table.setFixedHeight(130)
        if header := self.table.horizontalHeader():
            header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.load_button = create_button("Load…", "Add the rows of a table with two columns.")
        self.save_button = create_button("Save…", "Save the table as .csv.")
        self.clear_button = create_button("Clear", "Remove every alias.")
        self.matches_button = create_button(
            "Matches…", "List the matched features, and why they match."
        )
        buttons = (self.load_button, self.save_button, self.clear_button, self.matches_button)
        create_column(create_label(EXPLANATION), self.table, create_row(*buttons), parent=self)
        self.table.itemChanged.connect(self._on_item_changed)
        self.load_button.clicked.connect(self._load_aliases)
        self.save_button.clicked.connect(self._save_aliases)
        self.clear_button.clicked.connect(lambda: self._replace_pairs([]))

    def get_pairs(self) -> Pairs:
        """Return the rows that have both names."""
        rows = range(self.table.rowCount())
        return list(filter(all, ((self._get_text(row, 0), self._get_text(row, 1)) for row in rows)))

    def set_pairs(self, pairs: Pairs) -> None:
        with signals_blocked(self.table):
            self.table.clearContents()
            self.table.setRowCount(len(pairs) + 1)
            for row, pair in enumerate(pairs):
                for column, name in enumerate(pair):
                    self.table.setItem(row, column, QTableWidgetItem(name))

    def _get_text(self, row: int, column: int) -> str:
        item = self.table.item(row, column)
        return "" if item is None else item.text().strip()

    def _replace_pairs(self, pairs: Pairs) -> None:
        self.set_pairs(list(dict.fromkeys(pairs)))
        self.changed.emit()

    def _on_item_changed(self, item: QTableWidgetItem) -> None:
        self.table.setRowCount(max(self.table.rowCount(), item.row() + 2))
        self.changed.emit()

    def _load_aliases(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Load aliases", "", FILE_FILTER)[0]:
            with catch_errors(self.failed.emit):
                self._replace_pairs([*self.get_pairs(), *read_aliases(path)])

    def _save_aliases(self) -> None:
        if path := QFileDialog.getSaveFileName(self, "Save aliases", "aliases.csv", FILE_FILTER)[0]:
            with catch_errors(self.failed.emit):
                write_aliases(self.get_pairs(), Path(path), overwrite=True)


class MatchesWindow(QDialog):
    def __init__(self, parent: QWidget, matches: pd.DataFrame) -> None:
        super().__init__(parent)
        self.setWindowTitle("Matched features")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        lines = []
        # The loosest rules first, as their matches are the ones to check.
        for rule in reversed(RULES):
            links = matches[matches["rule"] == rule].groupby(["modality", "other_modality"])
            for (modality, other_modality), rows in links:
                lines += [f"{modality} and {other_modality}, by {rule}: {len(rows):,}"]
                lines += [*("    " + rows["feature"] + "  =  " + rows["other_feature"]), ""]
        self.text = QPlainTextEdit("\n".join(lines) or "No features match.")
        self.text.setReadOnly(True)
        QVBoxLayout(self).addWidget(self.text)
        self.resize(520, 560)
        self.show()
