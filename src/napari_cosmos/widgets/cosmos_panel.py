"""The Domains page, which trains COSMOS on a layer and lists the results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QWidget
from superqt.utils import qdebounced

from .. import tl
from ..core.cosmos.params import CosmosParams
from ..core.errors import CosmosError
from ..data.section_record import get_section_column
from ..data.tissue import (
    DOMAIN,
    PSEUDOTIME,
    ResultKeys,
    get_recorded_preparation,
    get_run_record,
    is_trained,
)
from ..layers import analyses
from ..layers.pairing import Candidates, ModalityCandidate, list_modality_candidates
from ..layers.sections import set_layer_sections
from ..operations.calls import TISSUE, Call, build_call
from ..pp import KINDS, detect
from ..pp.sections import list_section_columns
from ..tl.kept_runs import get_run_key
from ..tl.results import describe_run, get_recorded_params
from ..tl.saved_models import MODEL_SUFFIX
from .domain_editor import DomainEditor
from .file_dialogs import ask_for_file
from .guide_tab import GuideTab
from .job_panel import capture_warnings
from .page import Page, PageTabs
from .preloading import TorchPreloader
from .qt_utils import (
    ChoiceBox,
    CollapsibleSection,
    Container,
    create_button,
    create_checkbox,
    create_column,
    create_form_layout,
    create_grid,
    create_label,
    create_row,
    create_scroll_area,
    create_secondary_label,
    elide_text,
)
from .run_list import RunList
from .selection_panel import SelectionPanel
from .settings_form import SettingsForm

DEBOUNCE_MS = 250
AVERAGING = "neighbour averaging"
ONE_SECTION = {None: "One section"}
MODEL_HELP = "A saved model gives another section the same domains and names, with no training."
MAX_NAME_LENGTH = 18


class ModalityRow:
    """The widgets of one modality."""

    def __init__(self, candidate: ModalityCandidate, unit: str) -> None:
        self.candidate, self._unit, name = candidate, unit, candidate.name
        tooltip = f"Train on {name}, from the layer {candidate.layer.name}."
        self.use = create_checkbox(elide_text(name, MAX_NAME_LENGTH), tooltip)
        self.use.setChecked(candidate.suggested)
        self._recorded = get_recorded_preparation(candidate.tissue).get(candidate.modality, {})
        tooltip = "The type of the values. Change it if it was detected incorrectly."
        self.kind = ChoiceBox({key: kind.label for key, kind in KINDS.items()}, tooltip, 4)
        self.kind.select_key(self._recorded.get("kind") or detect(candidate.assay, name))
        self.description = create_secondary_label()
        self.kind.key_changed.connect(self._describe_preparation)
        self._describe_preparation(self.kind.currentData())

    def _describe_preparation(self, kind: str) -> None:
        assay, is_recorded = self.candidate.assay, kind == self._recorded.get("kind")
        steps = self._recorded["summary"] if is_recorded else KINDS[kind].description
        size = f"{assay.n_obs:,} {self._unit}, {assay.n_vars:,} features"
        self.description.setText(f"{size}: {steps}")


class ModalityList(Container):
    """Select the modalities to train on, and the preparation of each."""

    rows: Sequence[ModalityRow] = ()

    def get_selected(self) -> list[tuple[ModalityCandidate, str]]:
        """Return the checked modalities, each with its preparation kind."""
        return [(row.candidate, row.kind.currentData()) for row in self.rows if row.use.isChecked()]

    def set_candidates(
        self, candidates: list[ModalityCandidate], unit: str, *, keep_choices: bool
    ) -> None:
        previous_rows = {row.candidate.name: row for row in self.rows} if keep_choices else {}
        self.rows = [ModalityRow(candidate, unit) for candidate in candidates]
        grid = create_grid(content := QWidget(), spacing=2)
        grid.setColumnStretch(1, 1)
        for index, row in enumerate(self.rows):
            before = previous_rows.get(row.candidate.name)
            if before is not None and before.candidate.path == row.candidate.path:
                row.use.setChecked(before.use.isChecked())
                row.kind.setCurrentIndex(before.kind.currentIndex())
            grid.addWidget(row.use, 2 * index, 0)
            grid.addWidget(row.kind, 2 * index, 1)
            grid.addWidget(row.description, 2 * index + 1, 0, 1, 2)
        self.set_content(content)


class CosmosPanel(Page):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__(panel)
        self.modalities = ModalityList()
        self.sections = ChoiceBox(ONE_SECTION, "The column that identifies the sections.")
        self.settings = SettingsForm(CosmosParams, excluded_fields=["n_domains"])
        self.settings.link_exclusive_fields("n_domains", "resolution")
        self.advanced = CollapsibleSection("Advanced settings", self.settings)
        self.run_button = create_button("Run", "Train COSMOS on the selected modalities.")
        self.preview_button = create_button(
            "Preview", "Domains by neighbour averaging, with no training, kept beside any others."
        )
        self.suggest_button = create_button(
            "Stability", "Plot the explained variance by domain count."
        )
        self.save_model_button = create_button(
            "Save model…", "With the domains as they are now named."
        )
        self.apply_model_button = create_button(
            "Apply model…", "From a model's file, or from a result."
        )
        self.editor, self.runs = DomainEditor(panel), RunList(panel)
        self._preloader = TorchPreloader(self)
        self._debounced_recluster = qdebounced(self._update_domains, DEBOUNCE_MS, parent=self)

        count_box = self.settings.fields["n_domains"].native
        self._form = create_form_layout(form_widget := QWidget())
        self._form.addRow("Sections", self.sections)
        self._form.addRow(self.modalities)
        self.scroll_area = create_scroll_area(
            form_widget,
            create_row(self.preview_button, self.suggest_button),
            self.progress.curve,
            self.advanced,
        )
        self.progress.curve.show()
        model_buttons = create_row(self.save_model_button, self.apply_model_button)
        self.tabs = PageTabs(
            {
                "Table": self.editor,
                "Guide": lambda: create_scroll_area(GuideTab(panel)),
                "Setup": self.scroll_area,
                "Runs": create_scroll_area(
                    self.runs, create_secondary_label(MODEL_HELP), model_buttons
                ),
            }
        )
        actions = create_row((create_label("Domains", wrap=False), 0), count_box, self.run_button)
        create_column(actions, self.tabs, parent=self).setContentsMargins(0, 6, 0, 0)

        panel.committed.connect(self._on_committed)
        self.sections.activated.connect(self._choose_sections)
        self.run_button.clicked.connect(self._run_cosmos)
        self.preview_button.clicked.connect(self._run_preview)
        self.panel.connect_analysis(self.suggest_button, analyses.build_stability)
        self.save_model_button.clicked.connect(self._save_model)
        self.apply_model_button.clicked.connect(self._apply_model)
        count_box.valueChanged.connect(self._increment_from_automatic)
        for name in ("n_domains", "resolution"):
            self.settings.fields[name].changed.connect(lambda: self._debounced_recluster())
        self.settings.fields["root"].native.returnPressed.connect(self._update_root)
        self._refresh_layer()
        panel.refresh_tabs()

    @property
    def _is_trained(self) -> bool:
        return self.layer is not None and is_trained(self.tissue)

    def _refresh_layer(self) -> None:
        if self._is_trained:
            self.settings.set_params(get_recorded_params(self.tissue))
        else:
            self.settings.fields["root"].value = ""
        self._debounced_recluster.cancel()
        self._refresh_candidates(keep_choices=False)
        self._open_default_tab()
        if self.layer is not None:
            self._preloader.start()

    def _on_committed(self, call: Call) -> None:
        if call.function in (tl.cosmos, tl.apply_model):
            self.tabs.open_page("Table")

    def _open_default_tab(self) -> None:
        self.tabs.open_page("Table" if self._is_trained else "Setup")

    def _refresh_candidates(self, *, keep_choices: bool = True) -> None:
        layer = self.layer
        candidates = [] if layer is None else list_modality_candidates(layer, self.viewer.layers)
        self.modalities.set_candidates(candidates, self.panel.unit, keep_choices=keep_choices)
        self._list_columns()
        self._enable_controls()

    def _list_columns(self) -> None:
        declared = None if self.layer is None else get_section_column(self.tissue)
        columns = [] if self.layer is None else [*list_section_columns([self.tissue.obs]), declared]
        self.sections.set_items(ONE_SECTION | {name: f"By {name}" for name in columns if name})
        self.sections.select_key(declared)
        self._form.setRowVisible(self.sections, self.sections.count() > 1)

    def _choose_sections(self) -> None:
        try:
            with capture_warnings() as notes:
                set_layer_sections(self.layer, self.viewer.layers, self.sections.currentData())
        except CosmosError as error:
            self._list_columns()
            self.panel.show_error(str(error))
            return
        self.panel.refresh_candidates()
        self.viewer.reset_view()
        if self._is_trained:
            notes.append("Run again to train on these sections.")
        self.panel.refresh_status(*notes)

    def describe_state(self) -> str:
        if self._is_trained:
            return describe_run(self.tissue, self.panel.unit)
        return self.panel.describe_layer() or "Press Run to find the domains."

    def _enable_controls(self) -> None:
        if not self.runner.is_busy:
            losses = get_run_record(self.tissue)["loss"] if self._is_trained else []
            self.progress.curve.set_losses(losses)
        count_box = self.settings.fields["n_domains"].native
        for widget in (self.modalities, self.settings, count_box):
            widget.setEnabled(not self.panel.is_locked)
        self.sections.setEnabled(self.panel.has_cells and not self.panel.is_locked)
        self.runs.setEnabled(self.panel.has_cells and not self.runner.is_busy)
        for each in (self.run_button, self.preview_button, self.apply_model_button):
            each.setEnabled(self.layer is not None and not self.panel.is_locked)
        for each in (self.suggest_button, self.save_model_button):
            each.setEnabled(self._is_trained and not self.runner.is_busy)

    def _compute(
        self, call: Call, color_by: str | None = None, candidates: Candidates = ()
    ) -> None:
        self._debounced_recluster.cancel()
        self.panel.compute(call, color_by, candidates)

    def _train_model(self, params: CosmosParams, color_by: str, keep_as: str | None = None) -> None:
        chosen = self.modalities.get_selected()
        kinds = {item.name: kind for item, kind in chosen}
        inputs: dict[str, Any] = {"modalities": list(kinds), "preparation": kinds}
        call = build_call(tl.cosmos, TISSUE, **inputs, keep_as=keep_as, **params.get_changes())
        self.tabs.open_page("Setup")  # which shows the loss curve
        self._compute(call, color_by, [item for item, _ in chosen])

    def _run_cosmos(self) -> None:
        if self.layer is not None:
            self._train_model(self.settings.get_params(), DOMAIN)

    def _run_preview(self) -> None:
        if self.layer is not None:
            params = replace(self.settings.get_params(), **CosmosParams.get_presets()["averaging"])
            keys = ResultKeys(get_run_key(self.tissue, AVERAGING))
            self._train_model(params, keys.domain, AVERAGING)

    def _save_model(self) -> None:
        self.panel.write_file(f"model{MODEL_SUFFIX}", {MODEL_SUFFIX: "COSMOS model"}, tl.save_model)

    def _apply_model(self) -> None:
        kinds = f"Models and results (*{MODEL_SUFFIX} *.h5mu)"
        if self.layer is not None and (path := ask_for_file(self, "Apply a model", kinds)):
            # The model has every other setting.
            changes = self.settings.get_params().get_changes()
            options = {k: v for k, v in changes.items() if k in ("device", "correct_sections")}
            call = build_call(tl.apply_model, TISSUE, Path(path), **options)
            self._compute(call, DOMAIN, [o for o, _ in self.modalities.get_selected()])

    def _increment_from_automatic(self, count: float) -> None:
        """Step from Automatic to the current domain count plus one, instead of to 1."""
        if count == 1 and self._is_trained and get_recorded_params(self.tissue).n_domains is None:
            self.settings.fields["n_domains"].value = self.tissue.obs[DOMAIN].nunique() + 1

    def _update_domains(self) -> None:
        if self._is_trained and not self.panel.is_locked:
            options = {name: self.settings.get_value(name) for name in ("n_domains", "resolution")}
            self._compute(build_call(tl.domains, TISSUE, **options), DOMAIN)

    def _update_root(self) -> None:
        if self._is_trained:
            call = build_call(tl.pseudotime, TISSUE, root=self.settings.get_value("root"))
            self._compute(call, PSEUDOTIME)
