"""Compare conditions, with samples as the replicates."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from qtpy.QtWidgets import QDialog, QDialogButtonBox, QTableWidget, QTableWidgetItem, QWidget

from .. import pl, tl
from ..data.columns import get_labels, is_quantity, list_label_keys
from ..data.section_record import get_section_column, get_section_rows
from ..data.tissue import is_result
from ..layers.analyses import Analysis, build_gene_sets
from ..operations.calls import TABLE, TISSUE, Call, build_call
from ..tl.sample_design import order_groups
from .file_dialogs import ask_for_file
from .page import Page
from .qt_utils import (
    ChoiceBox,
    create_button,
    create_column,
    create_form_layout,
    create_row,
    create_secondary_label,
)
from .selection_panel import SelectionPanel

EDITED_COLUMNS = ("subject", "condition", "batch")
TABLE_FORMATS = "Tables (*.csv *.tsv *.txt)"


class SectionTableDialog(QDialog):
    def __init__(self, parent: QWidget, values: pd.DataFrame) -> None:
        super().__init__(parent)
        self.setWindowTitle("Samples")
        self._values, self.table = values, QTableWidget(*values.shape)
        self.table.setHorizontalHeaderLabels(list(values))
        self.table.setVerticalHeaderLabels(list(values.index))
        for row, texts in enumerate(values.to_numpy()):
            for column, text in enumerate(texts):
                self.table.setItem(row, column, QTableWidgetItem(text))
        standard = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(standard.Ok | standard.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        hint = create_secondary_label("Give the sections of one patient or animal one subject.")
        create_column(hint, self.table, buttons, parent=self).setContentsMargins(8, 8, 8, 8)
        self.resize(480, 380)

    def get_changes(self) -> dict[str, dict[str, str | None]]:
        """Return each changed column, by section."""
        changes = {}
        for column, name in enumerate(self._values):
            items: Any = [self.table.item(row, column) for row in range(len(self._values))]
            if (texts := [item.text().strip() for item in items]) != list(self._values[name]):
                changes[name] = {
                    k: v or None for k, v in zip(self._values.index, texts, strict=True)
                }
        return changes


class ConditionsTab(Page):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__(panel)
        self.edit_button = create_button("Edit…", "Type each section's subject and condition.")
        self.table_button = create_button("From a table…", "One row for each section.")
        self.condition = ChoiceBox({}, "The column of conditions.", min_length=4)
        self.tested, self.reference = ChoiceBox({}, min_length=4), ChoiceBox({}, min_length=4)
        self.sample = ChoiceBox({}, "The column of patients or animals.", min_length=4)
        self.covariate = ChoiceBox({}, "A column to adjust for.", min_length=4)
        self.expression_button = create_button("Expression", "In the selection, or in all cells.")
        self.proportions_button = create_button("Proportions", "Of the labels that are shown.")
        self.sets_button = create_button("Gene sets…", "Of the changed genes, from a GMT file.")
        form = create_form_layout(content := QWidget())
        form.addRow("Sections", create_row(self.edit_button, self.table_button))
        form.addRow("Condition", self.condition)
        versus = create_secondary_label("over", wrap=False)
        form.addRow("", create_row(self.tested, (versus, 0), self.reference))
        form.addRow("Replicates", self.sample)
        form.addRow("Adjust for", self.covariate)
        buttons = create_row(self.expression_button, self.proportions_button, self.sets_button)
        self._set_layout(content, buttons)

        self.condition.currentIndexChanged.connect(self._list_groups)
        self.edit_button.clicked.connect(self._edit_sections)
        self.table_button.clicked.connect(self._read_table)
        self.sets_button.clicked.connect(self._test_gene_sets)
        panel.connect_analysis(self.expression_button, self._build_expression)
        panel.connect_analysis(self.proportions_button, self._build_proportions)
        self._refresh_layer()

    def _refresh_candidates(self) -> None:
        if self.layer is not None:
            obs = self.tissue.obs
            labels = [key for key in list_label_keys(self.tissue) if not is_result(key)]
            conditions = sorted(labels, key=lambda key: (key != "condition", obs[key].nunique()))
            numbers = [key for key in obs if is_quantity(obs[key]) and not is_result(key)]
            self.condition.set_items({key: key for key in conditions})
            self.sample.set_items(
                {None: "Subjects, or else sections"} | {key: key for key in labels}
            )
            self.covariate.set_items({None: "Nothing"} | {key: key for key in (*labels, *numbers)})
            self._list_groups()
        super()._refresh_candidates()

    def _list_groups(self) -> None:
        if self.layer is not None and (key := self.condition.currentData()) in self.tissue.obs:
            names = order_groups(list(map(str, get_labels(self.tissue, key).cat.categories)))
            self.reference.set_items({name: name for name in names})
            self.tested.set_items({name: name for name in names[::-1]})

    def _enable_controls(self) -> None:
        self.setEnabled(self.panel.has_cells and not self.runner.is_busy)
        has_sections = self.layer is not None and get_section_column(self.tissue) is not None
        for button in (self.edit_button, self.table_button):
            button.setEnabled(has_sections)
        for button in (self.expression_button, self.proportions_button, self.sets_button):
            button.setEnabled(self.condition.count() > 0)

    def _edit_sections(self) -> None:
        rows = {name: rows[0] for name, rows in get_section_rows(self.tissue).items()}
        values = self.tissue.obs.iloc[list(rows.values())].reindex(columns=list(EDITED_COLUMNS))
        texts = values.astype(object).fillna("").astype(str).set_axis(list(rows))
        dialog = SectionTableDialog(self, texts)
        dialog.accepted.connect(lambda: self._annotate(dialog.get_changes()))
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()

    def _read_table(self) -> None:
        if path := ask_for_file(self, "Samples", TABLE_FORMATS):
            self._annotate(Path(path))

    def _annotate(self, table: Any) -> None:
        if table:
            # So that a new column of conditions is selected.
            self.condition.clear()
            self.panel.compute(build_call(tl.annotate_sections, TISSUE, table))

    def _build_test(self, function: Callable[..., Any], **options: Any) -> Call:
        columns = self.condition.currentData(), self.sample.currentData()
        options["groups"] = self.tested.currentData(), self.reference.currentData()
        options["covariates"] = self.covariate.currentData()
        return build_call(function, TISSUE, *columns, into=TABLE, **options)

    def _build_expression(self) -> Analysis:
        table = self._build_test(tl.compare_expression, where=self.panel.where)
        scope = self.panel.selection.title if self.panel.selection else "All cells"
        caption = f"{scope}. Click a point to colour the tissue by it."
        return Analysis("Expression by condition", [table], build_call(pl.volcano, TABLE), caption)

    def _build_proportions(self) -> Analysis:
        table = self._build_test(tl.compare_proportions, key=self.panel.labels_key)
        figure = build_call(pl.sample_proportions, TABLE)
        return Analysis("Proportions by condition", [table], figure, "", [self.panel.labels_key])

    def _test_gene_sets(self) -> None:
        if path := ask_for_file(self, "Gene sets", "GMT (*.gmt *.txt *.gz)"):
            self.panel.run_analysis(build_gene_sets(self._build_expression(), path, None))
