"""Score a pasted gene list, select cells by thresholds, and compare two groups of cells."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from qtpy.QtWidgets import QDoubleSpinBox, QLineEdit, QPlainTextEdit, QVBoxLayout, QWidget

from ..data.columns import get_labels
from ..data.regions import add_region, get_region_names
from ..data.tissue import make_unused_name
from ..layers import analyses
from ..layers.execution import record_calls, record_geometry
from ..layers.inspection import Selection
from ..layers.region_calls import build_rule_call
from ..operations.calls import TISSUE, Call, build_call
from ..pl.colors import Gradient, get_title
from ..tl.gene_scores import score_genes
from ..tl.thresholds import select_by_thresholds
from .qt_utils import (
    ChoiceBox,
    create_button,
    create_column,
    create_label,
    create_row,
    create_secondary_label,
    elide_text,
    ignore_wheel,
    set_tooltip,
)
from .selection_panel import SelectionPanel

OPERATORS = {"above": ">", "at_most": "≤"}
MAX_TITLE_LENGTH = 22


class GeneListBox(QWidget):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self.panel = panel
        self.genes = QPlainTextEdit()
        self.genes.setPlaceholderText("Paste gene symbols or ids, with any separator")
        # napari's style sheet gives it no frame.
        self.genes.setStyleSheet("QPlainTextEdit { background: rgba(128, 128, 128, 70) }")
        self.genes.setTabChangesFocus(True)
        self.genes.setFixedHeight(3 * self.fontMetrics().lineSpacing() + 12)
        self.name = QLineEdit()
        self.name.setPlaceholderText("Name of the score")
        tooltip = "Colour by the genes' mean, less that of control genes of similar expression."
        self.score_button = create_button("Score", tooltip)
        create_column(self.genes, create_row(self.name, (self.score_button, 0)), parent=self)
        self.score_button.clicked.connect(self._score_genes)

    def _score_genes(self) -> None:
        name = make_unused_name(self.name.text().strip() or "Gene score", self.panel.tissue.obs)
        call = build_call(score_genes, TISSUE, self.genes.toPlainText().strip(), key_added=name)
        self.panel.compute(call, name)


class ThresholdRow(QWidget):
    def __init__(self, key: str, title: str, limits: tuple[float, float]) -> None:
        super().__init__()
        self.key, self.title = key, title
        self.operator = ChoiceBox(OPERATORS, min_length=1)
        self.limit = QDoubleSpinBox()
        self.limit.setRange(-1e9, 1e9)
        self.limit.setDecimals(3)
        self.limit.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
        self.limit.setValue(float(f"{sum(limits) / 2:.2g}"))
        self.limit.setFixedWidth(105)
        ignore_wheel(self.limit)
        self.remove_button = create_button("✕", "Remove this threshold.")
        set_tooltip(label := create_label(elide_text(title, MAX_TITLE_LENGTH)), title)
        row = create_row(label, (self.operator, 0), (self.limit, 0), (self.remove_button, 0))
        create_column(row, parent=self)

    def format_rule(self) -> str:
        return f"{self.title} {self.operator.currentText()} {self.limit.value():g}"


class ThresholdBox(QWidget):
    """Thresholds use the colour picker's scale and smoothing, so they match its legend."""

    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self.panel = panel
        self.rows: list[ThresholdRow] = []
        self._layer: object = None
        self._row_layout = QVBoxLayout()
        tooltip = "Add a threshold on the gene or score that colours the tissue."
        self.add_button = create_button("Add threshold", tooltip)
        self.select_button = create_button("Select", "Select the cells that meet every threshold.")
        self.keep_button = create_button("Keep as region", "Make those cells a region.")
        self.hint = create_secondary_label()
        buttons = create_row(self.add_button, self.select_button, self.keep_button)
        create_column(self._row_layout, buttons, self.hint, parent=self)
        self.add_button.clicked.connect(self._add_row)
        self.select_button.clicked.connect(lambda: self._apply_thresholds(keeps_region=False))
        self.keep_button.clicked.connect(lambda: self._apply_thresholds(keeps_region=True))
        panel.refreshed.connect(self._refresh_controls)
        self._refresh_controls()

    def _refresh_controls(self) -> None:
        if self.panel.layer != self._layer:
            self._layer = self.panel.layer
            for row in list(self.rows):
                self._remove_row(row)
        options = self.panel.colors.options
        self.add_button.setEnabled(isinstance(self.panel.colors.primary, Gradient))
        for button in (self.select_button, self.keep_button):
            button.setEnabled(bool(self.rows))
        scale = f"{options.values.replace('z', 's')} values" if options.values else "values"
        smoothing = ", after smoothing" if options.smooth else ""
        hint = f"Limits are in the legend's {scale}{smoothing}."
        self.hint.setText(hint if self.rows else "Colour by a gene, then add a threshold on it.")

    def _add_row(self) -> None:
        if isinstance(gradient := self.panel.colors.primary, Gradient) and (
            key := self.panel.color_key
        ):
            row = ThresholdRow(key, get_title(key, self.panel.tissue), gradient.limits)
            row.remove_button.clicked.connect(lambda: self._remove_row(row))
            self.rows.append(row)
            self._row_layout.addWidget(row)
            self._refresh_controls()

    def _remove_row(self, row: ThresholdRow) -> None:
        self.rows.remove(row)
        row.hide()
        row.deleteLater()
        self._refresh_controls()

    def _apply_thresholds(self, *, keeps_region: bool) -> None:
        limits: dict[str, Any] = {name: {} for name in OPERATORS}
        for row in self.rows:
            name, limit = row.operator.currentData(), row.limit.value()
            get_stricter = max if name == "above" else min
            limits[name][row.key] = get_stricter(limit, limits[name].get(row.key, limit))
        options = self.panel.colors.options
        limits |= {"values": options.values, "smooth": options.smooth or None}
        rule = build_call(select_by_thresholds, TISSUE, **limits)
        title = ", ".join(row.format_rule() for row in self.rows)
        on_result = partial(self._show_cells, title, rule if keeps_region else None)
        self.panel.run_function(lambda tissue: rule.run({TISSUE: tissue}), on_result)

    def _show_cells(self, title: str, rule: Call | None, cells: pd.Index) -> None:
        """Select `cells`, and keep them as a region if their `rule` is given."""
        panel = self.panel
        if cells.empty:
            panel.progress.set_status("No cell meets every threshold.")
            return
        if rule is not None:
            title = make_unused_name(title, get_region_names(panel.tissue))
            record_geometry(panel.layer)
            add_region(panel.tissue, title, cells)
            record_calls(panel.layer, [build_rule_call(panel.tissue, title, rule)])
        panel.progress.set_status("" if rule is None else f"Kept the region {title}.")
        panel.selector.set_selection(Selection(title, list(cells)))


class ComparisonBox(QWidget):
    """Test the markers between any two labels, regions or selections."""

    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self.panel = panel
        self._groups: dict[str, Any] = {}
        self.first = ChoiceBox({}, "A domain, a region or the selection.", min_length=4)
        self.second = ChoiceBox({}, "The group to compare it with.", min_length=4)
        self.compare_button = create_button("Compare", "Rank every feature between the two.")
        versus = create_label("vs", wrap=False)
        row = create_row(self.first, (versus, 0), self.second, (self.compare_button, 0))
        create_column(row, parent=self)
        panel.refreshed.connect(self._list_groups)
        for choice in (self.first, self.second):
            choice.key_changed.connect(self._enable_button)
        panel.connect_analysis(self.compare_button, self._build_analysis)
        self._enable_button()

    def _list_groups(self) -> None:
        panel = self.panel
        entries: list[tuple[str, Any]] = []
        if key := panel.labels_key:
            labels = get_labels(panel.tissue, key).cat.categories.astype(str)
            prefix = f"{get_title(key, panel.tissue)} "
            entries += [(prefix + each if each.isdigit() else each, {key: each}) for each in labels]
        entries += [(name, name) for name in get_region_names(panel.tissue)]
        if panel.selection is not None:
            entries.append(("Selection", panel.where))
        self._groups = {}
        for title, where in entries:
            title = f"{title} (region)" if title in self._groups else title
            self._groups[make_unused_name(title, self._groups)] = where
        titles = {title: title for title in self._groups}
        self.first.set_items(titles)
        self.second.set_items({None: "the rest"} | titles)
        self._enable_button()

    def _enable_button(self) -> None:
        self.compare_button.setEnabled(
            self.first.currentData() not in (None, self.second.currentData())
        )

    def _build_analysis(self) -> analyses.Analysis:
        where, against = (
            self._groups.get(each.currentData()) for each in (self.first, self.second)
        )
        title = f"{self.first.currentText()} vs {self.second.currentText()}"
        return replace(analyses.build_markers(where, against), title=title)
