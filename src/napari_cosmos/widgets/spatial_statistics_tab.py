"""Spatial statistics of the features, the labels and the selection."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QWidget

from .. import pl, tl
from ..data.columns import list_label_keys
from ..layers.analyses import Analysis
from ..layers.execution import PendingUpdate, bind_update
from ..operations.calls import TABLE, TISSUE, Call, build_call
from ..tl.marker_tests import PSEUDOREPLICATION_CAVEAT
from ..tl.modality_agreement import DISAGREEMENT
from ..tl.spatial_distances import BORDER_DISTANCE
from .conditions_tab import TABLE_FORMATS
from .file_dialogs import ask_for_file
from .page import Page
from .plot_dock import show_plot
from .qt_utils import ChoiceBox, create_button, create_form_layout, create_row
from .selection_panel import SelectionPanel

MAX_LISTED_PAIRS = 200


class SpatialStatisticsTab(Page):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__(panel)
        self.variable_button = create_button("Spatially variable", "Rank them by Moran's I.")
        self.co_occurrence_button = create_button(
            "Co-occurrence", "Of the labels that are shown, around the selected one."
        )
        self.pairs_button = create_button(
            "Ligands…", "A table with the columns ligand and receptor, to score where labels touch."
        )
        self.border_button = create_button(
            "Distance to its border", "Plots the feature or the labels that are shown."
        )
        self.correlate_button = create_button(
            "Correlate", "Each gene with its protein or its nearby peaks."
        )
        self.pair = ChoiceBox({}, "A pair that has been correlated.", min_length=4)
        self.map_button = create_button("Map", "Where the first is high and the second low.")
        self._pairs: dict[str, tuple[str, str]] = {}
        form = create_form_layout(content := QWidget())
        form.addRow("Features", self.variable_button)
        form.addRow("Labels", create_row(self.co_occurrence_button, self.pairs_button))
        form.addRow("Selection", self.border_button)
        form.addRow("Modalities", self.correlate_button)
        form.addRow("", create_row(self.pair, (self.map_button, 0)))
        self._set_layout(content)

        panel.connect_analysis(self.variable_button, self._build_variable_features)
        panel.connect_analysis(self.co_occurrence_button, self._build_co_occurrence)
        self.pairs_button.clicked.connect(self._score_pairs)
        self.border_button.clicked.connect(self._measure_border)
        self.correlate_button.clicked.connect(self._correlate_modalities)
        self.map_button.clicked.connect(self._map_disagreement)
        panel.refreshed.connect(self._enable_controls)
        self._refresh_layer()

    def _refresh_layer(self) -> None:
        self.pair.set_items({})
        super()._refresh_layer()

    def _enable_controls(self) -> None:
        self.setEnabled(self.panel.has_cells and not self.runner.is_busy)
        for button in (self.co_occurrence_button, self.pairs_button):
            button.setEnabled(bool(self.panel.labels_key))
        self.border_button.setEnabled(self.panel.selection is not None)
        self.correlate_button.setEnabled(self.layer is not None and len(self.tissue.mod) > 1)
        self.map_button.setEnabled(self.pair.count() > 0)

    def _build_variable_features(self) -> Analysis:
        table = _build_table(tl.find_spatially_variable_features, where=self.panel.where)
        figure = build_call(pl.spatially_variable_features, TABLE)
        return Analysis("Spatially variable features", [table], figure)

    def _build_co_occurrence(self) -> Analysis:
        key, where = self.panel.labels_key, self.panel.where
        label = where.get(key) if isinstance(where, dict) else None
        figure = build_call(pl.co_occurrence, TABLE, label=label)
        return Analysis("Co-occurrence", [_build_table(tl.compute_co_occurrence, key)], figure)

    def _score_pairs(self) -> None:
        if path := ask_for_file(self, "Ligand-receptor pairs", TABLE_FORMATS):
            table = _build_table(tl.score_ligand_receptor_pairs, Path(path), self.panel.labels_key)
            figure = build_call(pl.ligand_receptor_pairs, TABLE)
            self.panel.run_analysis(Analysis("Ligands", [table], figure, PSEUDOREPLICATION_CAVEAT))

    def _measure_border(self) -> None:
        panel, layer = self.panel, self.layer
        shown = panel.color_key if panel.color_key != BORDER_DISTANCE else None
        shown = shown or next(iter(list_label_keys(self.tissue)), None)

        def show_profile(update: PendingUpdate) -> None:
            panel.commit_update(layer, None if shown else BORDER_DISTANCE, update)
            if shown:
                figure = build_call(pl.border_profile, TISSUE, shown)
                panel.run_analysis(Analysis("Border profile", [], figure))

        call = build_call(tl.measure_border_distance, TISSUE, panel.where)
        panel.start_job("computing", bind_update(layer, call), show_profile)

    def _correlate_modalities(self) -> None:
        def show_pairs(result: Any) -> None:
            pairs = result.table["partner"].head(MAX_LISTED_PAIRS).items()
            self._pairs = {", ".join(pair): pair for pair in pairs}
            self.pair.set_items({text: text for text in self._pairs})
            self._enable_controls()
            show_plot(self.panel, result)

        table = _build_table(tl.correlate_modalities, groupby=self.panel.labels_key or None)
        figure = build_call(pl.modality_correlations, TABLE)
        self.panel.run_analysis(Analysis("Modality agreement", [table], figure), show_pairs)

    def _map_disagreement(self) -> None:
        call = build_call(tl.map_disagreement, TISSUE, *self._pairs[self.pair.currentData()])
        self.panel.compute(call, DISAGREEMENT)


def _build_table(function: Callable[..., Any], *arguments: Any, **options: Any) -> Call:
    return build_call(function, TISSUE, *arguments, into=TABLE, **options)
