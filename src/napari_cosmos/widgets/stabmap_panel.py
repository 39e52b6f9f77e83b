"""The Cell types page, which projects references onto a layer or deconvolves its spots."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import pandas as pd
from napari.layers import Points
from natsort import natsorted
from qtpy.QtWidgets import QPlainTextEdit, QWidget

from .. import io, tl
from ..data.fractions import get_fractions_key
from ..data.tissue import (
    ENRICHMENT,
    IMPUTED_PREFIX,
    PROJECTION,
    get_label_column,
    is_projected,
    is_result,
)
from ..layers import analyses
from ..layers.analyses import AnalysisResult
from ..layers.arrangement import add_layers
from ..layers.projection import (
    build_deconvolution_call,
    build_placement_layers,
    build_projection_call,
    build_reference_fit,
)
from ..operations.calls import TISSUE, Call, build_call
from ..tl.projection.deconvolution import describe_fractions
from ..tl.projection.enrichment import describe_enrichment
from ..tl.projection.imputation_check import describe_holdout
from ..tl.projection.label_transfer import describe_projection
from ..tl.projection.labels import convert_to_text, list_label_columns
from ..tl.projection.record import get_reference_cache
from ..tl.projection.sources import Source
from .file_dialogs import RESULT_FORMATS
from .fractions_view import FractionsView
from .page import Page
from .plot_dock import show_plot
from .projection_inputs import ProjectionInputs
from .qt_utils import (
    ChoiceBox,
    CollapsibleSection,
    create_button,
    create_column,
    create_form_layout,
    create_label,
    create_row,
    create_scroll_area,
)
from .selection_panel import SelectionPanel
from .unit_choice import UnitChoice

EXPLANATION = (
    "Maps where marked reference cells are enriched or depleted in one of two conditions. Each "
    "condition needs two or more samples."
)


class EnrichmentForm(QWidget):
    """Choose the samples, conditions and marked cells of the local enrichment test."""

    def __init__(self) -> None:
        super().__init__()
        self._sources: Sequence[Source] = []
        boxes = (ChoiceBox(min_length=4) for _ in range(5))
        self.sample, self.condition, self.case, self.marker, self.mark = boxes
        self.test_button = create_button("Test enrichment", "Test around each cell of the tissue.")
        form = create_form_layout(self)
        form.addRow(create_label(EXPLANATION))
        form.addRow("Samples", self.sample)
        form.addRow("Condition", create_row(self.condition, self.case))
        form.addRow("Marked", create_row(self.marker, self.mark))
        form.addRow(self.test_button)
        self.condition.currentTextChanged.connect(lambda name: self._list_values(name, self.case))
        self.marker.currentTextChanged.connect(lambda name: self._list_values(name, self.mark))

    def set_sources(self, sources: Sequence[Source]) -> None:
        if list(sources) == list(self._sources):
            return
        self._sources = sources
        columns = list_label_columns(sources)
        for box, keywords in (
            (self.sample, ("sample", "donor", "replicate", "batch")),
            (self.condition, ("condition", "genotype", "treatment", "group")),
            (self.marker, ("mark", "tomato", "gfp")),
        ):
            matches = [name for word in keywords for name in columns if word in str(name).lower()]
            chosen = box.currentText() if box.currentText() in columns else next(iter(matches), "")
            box.clear()
            box.addItems(columns)
            box.setCurrentText(chosen)

    def get_options(self) -> dict[str, Any]:
        return {
            "sample": self.sample.currentText(),
            "condition": self.condition.currentText(),
            "case": self.case.currentText(),
            "marked": (self.marker.currentText(), self.mark.currentText()),
        }

    def _list_values(self, column: str, box: ChoiceBox) -> None:
        found = [values for s in self._sources if (values := s.get_column(column)) is not None]
        texts = {text for values in found for text in convert_to_text(values).dropna()}
        box.clear()
        box.addItems(natsorted(texts))
        box.setCurrentIndex(box.count() - 1)  # True comes after False


class StabMapPanel(Page):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__(panel)
        self.inputs = ProjectionInputs(self.viewer)
        self.project_button = create_button("Project", "Project the references onto the tissue.")
        self.deconvolve_button = create_button(
            "Estimate fractions", "Estimate the fraction of each cell type in each spot."
        )
        self.unit_choice, self.fractions = UnitChoice(panel), FractionsView(panel)
        self.fit_button = create_button(
            "Reference fit", "Plot each label's reference markers, as measured in the tissue."
        )
        self.check_button = create_button(
            "Check", "Hold out a fifth of the shared features, impute them, and compare."
        )
        self.place_button = create_button(
            "Place cells", "Add the references' cells to the tissue as a layer."
        )
        self.umap_button = create_button(
            "Joint UMAP", "Draw the tissue together with its references."
        )
        self.export_names = QPlainTextEdit()
        self.export_names.setPlaceholderText("Features to impute, one on each line")
        self.export_names.setFixedHeight(80)
        self.export_names.setStyleSheet("border: 1px solid #80808080")
        self.export_button = create_button(
            "Export…", "Save the results with these features imputed."
        )
        self.export_section = CollapsibleSection(
            "Export imputed features", self.export_names, self.export_button
        )
        self.enrichment = EnrichmentForm()
        self.enrichment_section = CollapsibleSection("Local enrichment", self.enrichment)
        self.advanced = CollapsibleSection("Advanced settings", self.inputs.settings)

        buttons = create_row(self.check_button, self.place_button, self.umap_button)
        self._analyses = create_column(buttons, self.export_section, self.enrichment_section)
        self.scroll_area = create_scroll_area(
            self.fractions, self.unit_choice, self.inputs, self._analyses, self.advanced
        )
        actions = create_row((self.deconvolve_button, 2), self.project_button, (self.fit_button, 0))
        create_column(self.scroll_area, actions, parent=self)

        self.inputs.changed.connect(self._show_inputs)
        self.project_button.clicked.connect(self._run_projection)
        self.deconvolve_button.clicked.connect(self._run_deconvolution)
        self.panel.committed.connect(self._show_new_fractions)
        self.fit_button.clicked.connect(self._check_reference_fit)
        self.check_button.clicked.connect(self._check_imputation)
        self.place_button.clicked.connect(
            lambda: self.panel.run_function(tl.place, self._show_placement)
        )
        self.panel.connect_analysis(self.umap_button, analyses.build_joint_umap)
        self.export_button.clicked.connect(self._export_imputed)
        self.enrichment.test_button.clicked.connect(self._test_enrichment)
        self.colors.painted.connect(self._add_imputed_to_export)
        self._refresh_layer()

    @property
    def _is_projected(self) -> bool:
        return self.layer is not None and is_projected(self.tissue)

    def _refresh_layer(self) -> None:
        self._refresh_results()
        self.inputs.set_layer(self.layer)

    def _refresh_candidates(self) -> None:
        self._refresh_results()
        self.inputs.sync_with_layers()

    def _refresh_results(self) -> None:
        self.unit_choice.refresh_unit()
        self.fractions.refresh_view()

    def _show_inputs(self) -> None:
        self.panel.refresh_colors()  # the preview may have loaded the references of a saved result
        references = get_reference_cache(self.tissue).values() if self._is_projected else []
        self.enrichment.set_sources([reference.source for reference in references])
        is_idle = not (self.runner.is_busy or self.progress.status.is_error)
        if is_idle and self.isVisible() and not self._is_projected:
            self.panel.refresh_status()
        self._enable_controls()

    def describe_state(self) -> str:
        key, is_label_shown = self.fractions.key, is_result(self.panel.color_key, [PROJECTION])
        if key and self.layer is not None and not (self._is_projected and is_label_shown):
            return describe_fractions(self.tissue, key)
        if self._is_projected:
            tissue, is_shown = self.tissue, self.panel.color_key == ENRICHMENT
            return (is_shown and describe_enrichment(tissue)) or describe_projection(tissue)
        unit = self.unit_choice.unit
        goal = (
            f"estimate the cell types of the {unit.name}" if unit.is_mixture else "label the cells"
        )
        hint = "" if self.inputs.references else f"Add a reference to {goal}."
        return self.panel.describe_layer() or hint

    def _enable_controls(self) -> None:
        results = self.fractions, self._analyses
        for widget in (self.unit_choice, self.inputs, self.inputs.settings, *results):
            widget.setEnabled(not self.panel.is_locked)
        self.project_button.setEnabled(self.inputs.is_ready and not self.panel.is_locked)
        has_label = self.inputs.preview is not None and self.inputs.preview.label is not None
        self.deconvolve_button.setEnabled(self.project_button.isEnabled() and has_label)
        self.deconvolve_button.setVisible(self.unit_choice.unit.is_mixture)
        self.fit_button.setVisible(self._is_projected)
        self.fit_button.setEnabled(not self.panel.is_locked)
        self._analyses.setVisible(self._is_projected)

    def _run_projection(self) -> None:
        if self.layer is not None and (preview := self.inputs.preview) is not None:
            call = build_projection_call(preview, self.inputs.build_request())
            color_by = preview.label and get_label_column(preview.label)
            self.panel.compute(call, color_by, self.inputs.get_chosen_candidates())

    def _run_deconvolution(self) -> None:
        if self.layer is not None and (preview := self.inputs.preview) is not None:
            call = build_deconvolution_call(preview, self.inputs.build_request())
            self.panel.compute(call, None, self.inputs.get_chosen_candidates())

    def _show_new_fractions(self, call: Call) -> None:
        is_deconvolution = call.function is tl.deconvolve_spots
        if is_deconvolution or call.function is tl.project:
            key = get_fractions_key(call.options.get("label", ""))
            if key in self.tissue.obsm:
                self.fractions.show_fractions(key, color_by_type=is_deconvolution)
                self.scroll_area.ensureVisible(0, 0)

    def _check_imputation(self) -> None:
        def show_result(result: AnalysisResult) -> None:
            self._show_summarized_plot(result, describe_holdout(result.table))

        self.panel.run_analysis(analyses.build_imputation_check(), show_result)

    def _check_reference_fit(self) -> None:
        def show_result(result: AnalysisResult) -> None:
            self._show_summarized_plot(result, cast(pd.DataFrame, result.table).attrs["summary"])

        self.panel.run_analysis(build_reference_fit(), show_result)

    def _show_summarized_plot(self, result: AnalysisResult, summary: str) -> None:
        self.progress.set_status(summary)
        show_plot(self.panel, replace(result, analysis=replace(result.analysis, caption=summary)))

    def _show_placement(self, table: pd.DataFrame) -> None:
        layer: Points = self.layer  # a change of layer would have cancelled the job
        add_layers(self.viewer, build_placement_layers(layer, table))
        layer.visible = False
        self.progress.set_status(f"Placed {len(table):,} cells, in a layer for each reference.")

    def _add_imputed_to_export(self) -> None:
        """Add the displayed imputed feature to the export list."""
        key = self.colors.choice.currentData() or ""
        if IMPUTED_PREFIX in key and key not in self.export_names.toPlainText().splitlines():
            self.export_names.appendPlainText(key)

    def _export_imputed(self) -> None:
        # A whole key, or an antibody's name, may hold a comma.
        names = re.split(r"[\n\t;]|,\s(?![^\n]*\))", self.export_names.toPlainText())
        if not (features := [name.strip() for name in names if name.strip()]):
            self.panel.show_error("Type the features to export, one on each line.")
        else:
            columns = build_call(tl.impute, TISSUE, features)
            note = f"with {len(set(features))} imputed"
            self.panel.write_file(
                "imputed.csv", RESULT_FORMATS, io.write, note=note, columns=columns
            )

    def _test_enrichment(self) -> None:
        if self.layer is not None:
            call = build_call(tl.enrichment, TISSUE, **self.enrichment.get_options())
            self.panel.compute(call, ENRICHMENT)
