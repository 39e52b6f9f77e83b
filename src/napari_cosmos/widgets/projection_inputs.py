"""The inputs of a projection, with a diagram of how the datasets connect."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import napari
from mudata import MuData
from napari.layers import Points
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QDoubleSpinBox, QGridLayout, QWidget

from ..core.stabmap.params import StabMapParams
from ..data.joining import Part
from ..data.tissue import is_projected
from ..layers.pairing import ModalityCandidate, list_modality_candidates
from ..layers.points import get_layer_tissue
from ..layers.projection import FIRST_LABEL, Preview, bind_preview, find_open_references
from ..pl.stabmap_figures import ROW_INCHES, connections
from ..tl.projection.record import Request, get_recorded_request
from ..tl.projection.sources import READINGS, Modality, Source
from .alias_editor import AliasEditor, MatchesWindow
from .figure_window import InlineFigure
from .file_dialogs import ask_for_inputs
from .qt_utils import (
    ChoiceBox,
    CollapsibleSection,
    Container,
    StatusLabel,
    create_button,
    create_checkbox,
    create_column,
    create_form_layout,
    create_grid,
    create_label,
    elide_text,
    ignore_wheel,
    set_tooltip,
)
from .runner import Runner
from .settings_form import SettingsForm

DIAGRAM_HELP = (
    "Bars show how many of a dataset's features another has. Arcs count the features that two "
    "share, and are bold where the projection passes. References are orange."
)
MAX_NAME_LENGTH = 20


class DatasetList(Container):
    """The tissue's modalities and the references, each with its preparation."""

    changed = Signal()
    removed = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        # User overrides only, so that the defaults can depend on the other datasets.
        self.preparations: dict[str, str] = {}
        self.weights: dict[str, float] = {}
        self.checked: dict[str, bool] = {}
        self.controls: dict[tuple[str, str], QWidget] = {}
        """The widgets by role ("use", "preparation", "weight" or "remove") and name."""

    def show_preview(self, preview: Preview | None, names: Iterable[str]) -> None:
        """Rebuild the rows for the tissue's modalities `names`, and for the references."""
        self.controls = {}
        grid = create_grid(content := QWidget(), spacing=3)
        grid.setColumnStretch(1, 1)
        modalities = {} if preview is None else {m.key: m for m in preview.sources[0].modalities}
        for row, name in enumerate(names):
            text, tooltip = elide_text(name, MAX_NAME_LENGTH), f"Use the tissue's {name}."
            self.controls["use", name] = checkbox = create_checkbox(text, tooltip)
            checkbox.setChecked(self.checked.get(name, True))
            checkbox.toggled.connect(partial(self._store_choice, self.checked, name))
            grid.addWidget(checkbox, row, 0)
            if name in modalities:
                grid.addWidget(self._create_preparation_box(modalities[name]), row, 1, 1, 2)
        if preview is not None and preview.plan is not None:
            for source in preview.sources[1:]:
                self._add_reference(grid, source, preview.plan.connections.references)
        self.set_content(content)

    def _add_reference(self, grid: QGridLayout, source: Source, axes: Sequence[str]) -> None:
        row = grid.rowCount()
        role = "Reference" if source.name in axes else "Bridge"
        title = create_label(f"{role}: {elide_text(source.name, 34)}")
        set_tooltip(title, "\n".join([f"{len(source.cells):,} cells", *source.paths]))
        self.controls["remove", source.name] = remove = create_button("✕", f"Remove {source.name}.")
        remove.clicked.connect(lambda: self.removed.emit(source.name))
        grid.addWidget(title, row, 0, 1, 2)
        grid.addWidget(remove, row, 2)
        rows: list[tuple[str, QWidget]] = [
            (m.key if len(source.modalities) > 1 else "Values", self._create_preparation_box(m))
            for m in source.modalities
        ]
        if source.name in axes and len(axes) > 1:
            rows.append(("Weight", self._create_weight_box(source.name)))
        for field_row, (text, field) in enumerate(rows, start=row + 1):
            text = text.removeprefix(source.name).strip("_-. ")
            label = create_label(elide_text(text, MAX_NAME_LENGTH), wrap=False)
            label.setIndent(22)
            grid.addWidget(label, field_row, 0)
            grid.addWidget(field, field_row, 1, 1, 2)

    def _create_preparation_box(self, modality: Modality) -> ChoiceBox:
        labels = {key: data_type.label for key, data_type in READINGS.items()}
        tooltip = "The type of the values. Only features of compatible types are matched."
        self.controls["preparation", modality.name] = box = ChoiceBox(labels, tooltip, 4)
        box.select_key(modality.data_type)
        box.key_changed.connect(partial(self._store_choice, self.preparations, modality.name))
        return box

    def _create_weight_box(self, name: str) -> QDoubleSpinBox:
        self.controls["weight", name] = box = QDoubleSpinBox()
        set_tooltip(box, "This reference's weight in the embedding and the labels.")
        box.setSingleStep(0.1)
        box.setValue(self.weights.get(name, 1))
        box.valueChanged.connect(partial(self.weights.__setitem__, name))
        ignore_wheel(box)
        return box

    def _store_choice(self, choices: dict, name: str, value: object) -> None:
        choices[name] = value
        self.changed.emit()


class ProjectionInputs(QWidget):
    """Every change is previewed off the main thread, and a later one supersedes it."""

    changed = Signal()

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self._viewer = viewer
        self._layer: Points | None = None
        self.candidates: list[ModalityCandidate] = []
        self.references: dict[str, MuData] = {}
        self.preview: Preview | None = None
        # Pending until a preview has loaded them.
        self._added: list[tuple[str, Part] | Path] = []
        self._restore = False
        self._seen: set[str] = set()
        self._request = Request(label=FIRST_LABEL)

        self.previewer = Runner(self)
        self.datasets = DatasetList()
        self.add_button = create_button(
            "Add reference…", "Open references. Files of the same cells become one dataset."
        )
        self.label = ChoiceBox({}, "The references' column whose labels are transferred.")
        self.diagram = InlineFigure()
        set_tooltip(self.diagram, DIAGRAM_HELP)
        self.notice = StatusLabel()
        self.aliases = AliasEditor()
        self.alias_section = CollapsibleSection("Aliases and matches", self.aliases)
        self.settings = SettingsForm(StabMapParams)
        label_row = QWidget()
        create_form_layout(label_row).addRow("Label", self.label)
        rest = (self.diagram, self.notice, self.alias_section)
        create_column(self.datasets, self.add_button, label_row, *rest, parent=self)

        self.add_button.clicked.connect(self._add_references)
        self.label.currentIndexChanged.connect(self._choose_label)
        self.datasets.removed.connect(self._remove_reference)
        self.datasets.changed.connect(self._update_preview)
        self.aliases.changed.connect(self._update_preview)
        self.aliases.failed.connect(self.notice.set_error)
        self.aliases.matches_button.clicked.connect(self._show_matches)
        for name in ("tissue_as_reference", "neighborhood"):
            self.settings.fields[name].changed.connect(lambda: self._update_preview())
        self.previewer.failed.connect(self._show_error)
        viewer.events.theme.connect(self._update_preview)

    @property
    def is_ready(self) -> bool:
        plan = None if self.preview is None or self.previewer.is_busy else self.preview.plan
        return plan is not None and plan.connections.get_connectivity_error() is None

    def get_chosen_candidates(self) -> list[ModalityCandidate]:
        return [o for o in self.candidates if self.datasets.checked.get(o.name, True)]

    def build_request(self) -> Request:
        return replace(
            self._request,
            params=self.settings.get_params(),
            weights={name: weight for name, weight in self.datasets.weights.items() if weight != 1},
            aliases=self.aliases.get_pairs(),
            preparation=dict(self.datasets.preparations),
            modalities=[item.name for item in self.get_chosen_candidates()],
        )

    def set_layer(self, layer: Points | None) -> None:
        """Keep the current references, unless the new tissue already has a projection."""
        self._layer = None
        self.datasets.checked.clear()
        for modality in self.preview.sources[0].modalities if self.preview else ():
            self.datasets.preparations.pop(modality.name, None)
        self._restore = layer is not None and is_projected(get_layer_tissue(layer))
        if self._restore:
            self._restore_request(get_layer_tissue(layer))
        self._layer, self.candidates = layer, []
        self._show_preview(None)
        self.sync_with_layers()

    def sync_with_layers(self) -> None:
        layer, layers = self._layer, self._viewer.layers
        candidates = [] if layer is None else list_modality_candidates(layer, layers)
        self.candidates = [item for item in candidates if item.layer == layer or item.suggested]
        for name, part in () if layer is None else find_open_references(layer, layers):
            if name not in self._seen:  # or a removed one would come back
                self._seen.add(name)
                self._added += [] if self._restore else [(name, part)]
        self._update_preview()

    def _restore_request(self, tissue: MuData) -> None:
        self._request = request = get_recorded_request(tissue)
        self.references, self._added = {}, []
        self.settings.set_params(request.params)
        self.aliases.set_pairs(list(request.aliases))
        self.datasets.preparations = dict(request.preparation)
        self.datasets.weights = dict(request.weights)
        self.datasets.checked |= {n: n in (request.modalities or tissue.mod) for n in tissue.mod}

    def _update_preview(self) -> None:
        self.previewer.cancel()
        if self._layer is None:
            self._show_preview(None)
            return
        inputs = self.get_chosen_candidates(), dict(self.references), list(self._added)
        job = bind_preview(self._layer, *inputs, self.build_request(), restore=self._restore)
        self.previewer.start(job, self._on_preview_ready)
        if self._added or self._restore:
            self.notice.set_status("Reading the references…")
        self.changed.emit()

    def _on_preview_ready(self, preview: Preview) -> None:
        self.references, self._added, self._restore = preview.references, [], False
        if preview.label_columns:
            self._request = replace(self._request, label=preview.label)
        self._show_preview(preview)
        text = " ".join([*preview.errors, *self.previewer.warnings])
        self.notice.set_status(text, is_error=bool(preview.errors))

    def _show_error(self, message: str) -> None:
        """Show the error but keep the rows, so that the invalid option can be reverted."""
        self._added, self.preview = [], None
        self.diagram.hide()
        self.notice.set_error(message)
        self.changed.emit()

    def _show_preview(self, preview: Preview | None) -> None:
        self.preview = preview
        self.datasets.show_preview(preview, (item.name for item in self.candidates))
        columns = preview.label_columns if preview else []
        self.label.set_items({name: str(name) for name in columns} | {None: "None: only impute"})
        self.label.select_key(self._request.label if self._request.label in columns else None)
        if plan := preview and preview.plan:
            height = ROW_INCHES * len(plan.connections.sources)
            draw = partial(connections, plan.connections)
            self.diagram.show_drawing(draw, height, self._viewer.theme)
        else:
            self.diagram.hide()
        for widget in (self.label, self.aliases.matches_button):
            widget.setEnabled(bool(plan))
        self.add_button.setEnabled(self._layer is not None)
        self.notice.set_status("")
        self.changed.emit()

    def _add_references(self) -> None:
        self._added += map(Path, ask_for_inputs(self, "Add references"))
        self._update_preview()

    def _remove_reference(self, name: str) -> None:
        self.references = {key: data for key, data in self.references.items() if key != name}
        self._update_preview()

    def _choose_label(self) -> None:
        self._request = replace(self._request, label=self.label.currentData())
        self._update_preview()

    def _show_matches(self) -> None:
        if self.preview is not None and self.preview.plan is not None:
            MatchesWindow(self, self.preview.plan.connections.matches())
