"""The controls of the plots by label: dot plot, violin, heat map and composition."""

from dataclasses import replace
from functools import partial

from qtpy.QtWidgets import QLineEdit, QWidget

from ..data.columns import FRACTIONS_PREFIX, list_label_keys
from ..data.fractions import list_fraction_tables
from ..layers import analyses
from ..pl.colors import get_title
from ..tl.gene_lists import match_gene_list
from .qt_utils import ChoiceBox, create_button, create_column, create_row, elide_text, set_tooltip
from .selection_panel import SelectionPanel

TOOLTIPS = {
    "Dot plot": "Each feature's mean, and the fraction that expresses it, by label.",
    "Violin": "Each feature's distribution, by label.",
    "Heat map": "Each feature's mean by label, scaled from 0 to 1.",
}


def set_ranked_items(choice: ChoiceBox, labels: dict[str, str]) -> None:
    """Replace the items, and select the first if it is new, as results are listed first."""
    is_first_new = bool(labels) and choice.findData(next(iter(labels))) < 0
    choice.set_items(labels)
    if is_first_new:
        choice.select_key(next(iter(labels)))


class GroupPlotBox(QWidget):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self.panel = panel
        self.features = QLineEdit()
        self.features.setPlaceholderText("Genes to plot, or else the top markers")
        self.features.setClearButtonEnabled(True)
        set_tooltip(self.features, "Type or paste names. Plots group by the labels shown last.")
        self.buttons = {title: create_button(title, text) for title, text in TOOLTIPS.items()}
        self.types = ChoiceBox({}, "The cell types, as labels or as fractions.", min_length=4)
        self.composition_button = create_button("Composition", "The cell types in each label.")
        composition = create_row(self.types, (self.composition_button, 0))
        create_column(self.features, create_row(*self.buttons.values()), composition, parent=self)

        panel.refreshed.connect(self._refresh_controls)
        panel.connect_analysis(self.composition_button, self._build_composition)
        for title, button in self.buttons.items():
            button.clicked.connect(partial(self._show_plot, title))
        self.features.returnPressed.connect(self.buttons["Dot plot"].click)

    def _refresh_controls(self) -> None:
        tissue, groupby = self.panel.tissue, self.panel.labels_key
        fractions = {
            key: f"Fractions of {key.removeprefix(FRACTIONS_PREFIX)}"
            for key in list_fraction_tables(tissue)
        }
        labels = {key: get_title(key, tissue) for key in list_label_keys(tissue) if key != groupby}
        set_ranked_items(self.types, fractions | labels)
        for button in self.buttons.values():
            button.setEnabled(bool(groupby))
        self.composition_button.setEnabled(bool(groupby and self.types.count()))

    def _build_composition(self) -> analyses.Analysis:
        return analyses.build_composition(self.types.currentData(), self.panel.labels_key)

    def _show_plot(self, title: str, *_: object) -> None:
        panel, key = self.panel, self.panel.labels_key

        def run_analysis(matches: tuple[list[str], list[str]]) -> None:
            keys, missing = matches
            note = f"Not found: {elide_text(', '.join(missing), 200)}." if missing else ""
            if missing and not keys:
                panel.show_error(note)
                return
            analysis = analyses.build_group_plot(title, keys, key)
            panel.run_analysis(replace(analysis, caption=note or analysis.caption))

        if text := self.features.text().strip():
            panel.run_function(partial(match_gene_list, gene_list=text), run_analysis)
        else:
            run_analysis(([], []))
