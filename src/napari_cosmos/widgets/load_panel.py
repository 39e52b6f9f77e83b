"""The page that previews input files and their reader options before opening them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Points
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLineEdit, QMenu, QWidget

from ..data.joining import Part
from ..data.section_record import get_section_column, get_section_rows
from ..io.parts import Cache
from ..io.paths import deduplicate_paths
from ..io.reader_options import ReaderOptions
from ..io.reading import compute_filter_mask
from ..io.registry import FORMATS
from ..io.role_overrides import SINGLE_ROLES
from ..layers.frames import OWNER, LayerData
from ..layers.loading import (
    InputSummary,
    LoadSummary,
    ModalitySummary,
    build_layers,
    build_load_summary,
    convert_points_layer,
    read_inputs,
)
from ..layers.points import TISSUE
from ..pl.figures import draw_quality
from ..pp import KINDS
from .figure_window import InlineFigure
from .file_dialogs import ask_for_directory, ask_for_inputs
from .page import Page
from .qt_utils import (
    ChoiceBox,
    Container,
    StatusLabel,
    catch_errors,
    create_button,
    create_column,
    create_form_layout,
    create_label,
    create_row,
    create_scroll_area,
    create_secondary_label,
    create_spin_box,
    elide_text,
    set_tooltip,
)
from .role_editor import RoleEditor, RoleEditorState
from .selection_panel import SelectionPanel

EMPTY_STATE_MESSAGE = "Add a section's assays, coordinates and images, or drop them here."
PAIRINGS = {"name": "By name", "position": "By position"}
# The other entries' data is a column's name after `BY_COLUMN`.
DETECTED, BY_FILE, BY_COLUMN = "", "files", "column "
ONE_SECTION = BY_COLUMN
MAP_INCHES = 1.45
MODALITY_OPTIONS = ("matrix", "preparation", "min_depth", "min_features")


class InputList(Container):
    """The input files of a section, each with its editable reader options."""

    read_mode_chosen = Signal(object, str)
    removed = Signal(object)
    section_named = Signal(object, str)
    values_changed = Signal()
    thresholds_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.overrides: dict[str, dict[str, Any]] = {option: {} for option in MODALITY_OPTIONS}
        """User overrides: for each option of `ReaderOptions`, the value by modality."""
        self.controls: dict[tuple[str, Path | str], Any] = {}
        """The widgets by option and modality, or by role and input."""
        self.roles: dict[str, dict[str, str]] = {}
        """User overrides: for each modality, the role by key of `ReaderOptions.roles`."""
        self._editor_states: dict[str, RoleEditorState] = defaultdict(RoleEditorState)

    def clear_options(self, modalities: list[str]) -> None:
        for overrides in (*self.overrides.values(), self.roles):
            for name in modalities:
                overrides.pop(name, None)

    def show_summary(self, summary: LoadSummary) -> None:
        self.controls, widgets = {}, []
        for entry in summary.inputs:
            widgets += self._create_input_widgets(entry, summary)
        self.set_content(create_column(*widgets))

    def _create_input_widgets(self, entry: InputSummary, summary: LoadSummary) -> list[Any]:
        name = entry.source.name if isinstance(entry.source, Path) else entry.source
        title = create_label(elide_text(name, 36))
        title.setStyleSheet("font-weight: bold")
        set_tooltip(title, str(entry.source))
        self.controls["remove", name] = remove = create_button("✕", f"Remove {name}.")
        remove.clicked.connect(lambda: self.removed.emit(entry.source))
        widgets: list[Any] = [create_row(title, (remove, 0))]
        if entry.section is not None:
            widgets.append(self._create_section_row(entry))
        if (mode := entry.read_mode) is not None and len(mode.options) > 1:
            self.controls["read_as", name] = box = ChoiceBox(mode.options, "How this file is read.")
            box.select_key(mode.selected)
            box.key_changed.connect(lambda key: self.read_mode_chosen.emit(entry.source, key))
            widgets.append(box)
        for modality in entry.modalities:
            label = f"{modality.name}: " if len(entry.modalities) > 1 else ""
            text = f"{label}{modality.n_cells:,} {summary.unit}"
            text += f", {modality.n_features:,} features" if modality.n_features else ""
            dropped = summary.count_dropped_cells(modality, entry.section)
            text += f"; {dropped:,} dropped" if dropped else ""
            widgets.append(create_secondary_label(text))
            # The sections share one form for each modality.
            if modality.roles and ("roles", modality.name) not in self.controls:
                widgets.append(self._create_role_editor(modality, summary))
            if modality.n_features and ("matrix", modality.name) not in self.controls:
                widgets.append(self._create_modality_form(modality, summary.unit))
        if not entry.modalities and mode is None:
            widgets.append(create_secondary_label("An image"))
        return widgets

    def _create_role_editor(self, modality: ModalitySummary, summary: LoadSummary) -> QWidget:
        editor = RoleEditor(modality.roles, self._editor_states[modality.name])
        self.controls["roles", modality.name] = editor

        def set_role(column: str, role: str) -> None:
            overrides = self.roles.setdefault(modality.name, {})
            if role in SINGLE_ROLES:
                overrides = {key: each for key, each in overrides.items() if each != role}
            self.roles[modality.name] = overrides | {summary.get_role_key(modality, column): role}
            self.values_changed.emit()

        editor.role_chosen.connect(set_role)
        return editor

    def _create_section_row(self, entry: InputSummary) -> QWidget:
        self.controls["section", entry.source] = field = QLineEdit(entry.section)
        set_tooltip(field, "Files with the same name here are one section.")

        def emit_name() -> None:
            if field.isModified() and field.text().strip():
                field.setModified(False)
                self.section_named.emit(entry.source, field.text().strip())

        field.editingFinished.connect(emit_name)
        create_form_layout(row := QWidget()).addRow("Section", field)
        return row

    def _create_modality_form(self, modality: ModalitySummary, unit: str) -> QWidget:
        name, content = modality.name, QWidget()
        form = create_form_layout(content)
        form.setVerticalSpacing(3)
        matrices = {matrix: matrix for matrix in modality.matrices}
        kinds = {key: kind.label for key, kind in KINDS.items()}
        form.addRow("Matrix", self._create_option_box("matrix", name, matrices, modality.matrix))
        form.addRow("Kind", self._create_option_box("preparation", name, kinds, modality.kind))
        form.addRow("", create_secondary_label(KINDS[modality.kind].description))
        thresholds = []
        for option, measure in (("min_depth", "depth"), ("min_features", "features")):
            tooltip = f"Exclude {unit} whose {measure} value is below this threshold."
            self.controls[option, name] = box = create_spin_box(f"Any {measure}", tooltip)
            box.setPrefix(f"{measure} ≥ ")
            box.setValue(self.overrides[option].get(name, 0))
            box.valueChanged.connect(partial(self._set_threshold, option, name))
            thresholds.append(box)
        return create_column(content, create_row(*thresholds))

    def _create_option_box(self, option: str, name: str, labels: Mapping, key: str) -> ChoiceBox:
        tooltip = "Which values are used." if option == "matrix" else "How they are prepared."
        self.controls[option, name] = box = ChoiceBox(labels, tooltip)
        box.select_key(key)
        box.key_changed.connect(partial(self._set_values, option, name))
        return box

    def _set_values(self, option: str, name: str, value: str) -> None:
        if option == "matrix":  # the options of the previous matrix no longer apply
            self.clear_options([name])
        self.overrides[option][name] = value
        self.values_changed.emit()

    def _set_threshold(self, option: str, name: str, value: float) -> None:
        self.overrides[option][name] = value
        if not value:
            del self.overrides[option][name]
        self.thresholds_changed.emit()


class LoadPanel(Page):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__(panel)
        self._state = ""
        self.load_summary = LoadSummary([], EMPTY_STATE_MESSAGE)
        self._files: dict[Path, Part | None] = {}
        self._layers: dict[str, Part] = {}
        self._read_modes: dict[Path, str] = {}
        self._sections: dict[Path, str] = {}
        self._custom_names: dict[Path, str] = {}
        self._cache: Cache = {}
        self._reading_notes: list[str] = []
        self._joining_notes: list[str] = []

        self.files_button = create_button("Files…", "Add assays, tables or images.")
        self.directory_button = create_button(
            "Directory…", f"Add a .zarr, or the output of {FORMATS}."
        )
        self.layer_button = create_button(
            "Layer…", "Add another plugin's points, by their features."
        )
        self.layer_menu = QMenu(self)
        self.inputs = InputList()
        self.sections = ChoiceBox({}, "Whether the files are several sections, or hold several.")
        tooltip = "By position is for assays in one frame, but on different grids."
        self.pairing = ChoiceBox(PAIRINGS, tooltip)
        self.max_distance = create_spin_box(
            "Automatic", "The maximum distance between paired points.", 2
        )
        self.units = create_spin_box("Unknown", "Micrometres in one unit of the coordinates.", 4)
        self.units.setSuffix(" µm")
        self.maps = InlineFigure()
        self.summary = StatusLabel()
        self.open_button = create_button("Open", "Show the section, ready for the other pages.")
        self._section_row = QWidget()
        create_form_layout(self._section_row).addRow("Sections", self.sections)
        self._settings = QWidget()
        self._form = create_form_layout(self._settings)
        self._form.addRow("Pair points", self.pairing)
        self._form.addRow("Max. distance", self.max_distance)
        self._form.addRow("Unit size", self.units)
        add_buttons = create_row(self.files_button, self.directory_button, self.layer_button)
        items = (self._section_row, self.inputs, self._settings, self.maps, self.summary)
        self.scroll_area = create_scroll_area(add_buttons, *items)
        create_column(self.scroll_area, self.open_button, parent=self)
        self.setAcceptDrops(True)

        self.files_button.clicked.connect(lambda: self.add_files(ask_for_inputs(self, "Add files")))
        self.directory_button.clicked.connect(lambda: self.add_files(ask_for_directory(self)))
        self.layer_button.clicked.connect(self._show_layer_menu)
        self.inputs.read_mode_chosen.connect(self._set_read_mode)
        self.sections.activated.connect(self._regroup_sections)
        self.inputs.section_named.connect(self._rename_section)
        self.inputs.removed.connect(self._remove_input)
        self.inputs.thresholds_changed.connect(self._show_filter_preview)
        for changed in (
            self.inputs.values_changed,
            self.pairing.currentIndexChanged,
            self.max_distance.valueChanged,
            self.units.valueChanged,
        ):
            changed.connect(lambda *_: self._update_summary())
        self.open_button.clicked.connect(self._open_section)
        panel.cancelled.connect(self._restore_inputs)
        self.runner.failed.connect(self._restore_inputs)
        self._list_inputs()
        self._enable_controls()

    def describe_state(self) -> str:
        return self._state or self.load_summary.error_message

    def dragEnterEvent(self, event: Any) -> None:
        event.setAccepted(event.mimeData().hasUrls() and not self.runner.is_busy)

    def dropEvent(self, event: Any) -> None:
        self.add_files([url.toLocalFile() for url in event.mimeData().urls()])

    def add_files(self, paths: Sequence[str | Path]) -> None:
        if paths:
            self._read_files(deduplicate_paths([*self._files, *paths]), self._read_modes)

    def get_reader_options(self) -> ReaderOptions:
        mode = self.sections.currentData()
        return ReaderOptions(
            **{option: dict(overrides) for option, overrides in self.inputs.overrides.items()},
            roles={key: role for each in self.inputs.roles.values() for key, role in each.items()},
            pair_by=self.pairing.currentData(),
            max_distance=self.max_distance.value() or None,
            microns_per_unit=self.units.value() or None,
            section=mode.removeprefix(BY_COLUMN) if mode.startswith(BY_COLUMN) else None,
        )

    def _show_layer_menu(self) -> None:
        self.layer_menu.clear()
        for layer in self.viewer.layers:
            if isinstance(layer, Points) and not layer.metadata.keys() & {TISSUE, OWNER}:
                action = self.layer_menu.addAction(layer.name.replace("&", "&&"))
                action.triggered.connect(partial(self._add_layer, layer))
        if self.layer_menu.isEmpty():
            self.panel.show_error("There is no Points layer from another plugin.")
        else:
            corner = self.layer_button.rect().bottomLeft()
            self.layer_menu.popup(self.layer_button.mapToGlobal(corner))

    def _add_layer(self, layer: Points, *_: object) -> None:
        with catch_errors(self.panel.show_error):
            self._layers[layer.name] = convert_points_layer(layer)
            self._update_summary()

    def _read_files(self, files: list[Path], modes: dict[Path, str]) -> None:
        """Read `files` in a worker. On failure the previous inputs are unchanged."""

        def store_inputs(read: tuple[dict[Path, Part | None], dict[Path, str]]) -> None:
            (self._files, self._sections), self._read_modes = read, modes
            self._reading_notes += self.runner.warnings
            self._update_summary()

        custom_names = dict(self._custom_names) if self.sections.currentData() == BY_FILE else None
        job = partial(read_inputs, files, modes, self._cache, custom_names)
        self.panel.start_job("loading", job, store_inputs)

    def _rename_section(self, file: Path, name: str) -> None:
        self._custom_names = self._sections | {file: name}
        self._regroup_sections()

    def _regroup_sections(self) -> None:
        """Clear the modality options, because regrouping renames the modalities."""
        self.inputs.clear_options(_list_modality_names(self.load_summary.inputs))
        self._read_files(list(self._files), self._read_modes)

    def _set_read_mode(self, file: Path, read_mode: str) -> None:
        self._clear_options(file)
        self._read_files(list(self._files), self._read_modes | {file: read_mode})

    def _remove_input(self, source: Path | str) -> None:
        self._clear_options(source)
        if isinstance(source, str):
            del self._layers[source]
        modes = {file: read_mode for file, read_mode in self._read_modes.items() if file != source}
        self._cache = {key: read for key, read in self._cache.items() if key[0] != source}
        self._read_files([file for file in self._files if file != source], modes)

    def _clear_options(self, source: Path | str) -> None:
        """Clear the options of `source` and of later inputs, whose modalities may be renamed."""
        position = [each.source for each in self.load_summary.inputs].index(source)
        self.inputs.clear_options(_list_modality_names(self.load_summary.inputs[position:]))
        self._reading_notes = []

    def _update_summary(self) -> None:
        if self._files or self._layers:
            read: dict[Any, Part | None] = {**self._files, **self._layers}
            job = partial(build_load_summary, read, self.get_reader_options(), self._sections)
            self.panel.start_job("loading", job, self._show_summary)
        else:
            self._show_summary(LoadSummary([], EMPTY_STATE_MESSAGE))

    def _show_summary(self, load_summary: LoadSummary) -> None:
        self.load_summary, self._joining_notes = load_summary, self.runner.warnings
        self._list_inputs()
        self._show_filter_preview()

    def _list_inputs(self) -> None:
        self.inputs.show_summary(self.load_summary)
        self._list_section_modes()
        self._form.setRowVisible(self.max_distance, self.pairing.currentData() == "position")
        if not self.units.value():
            found = self.load_summary.microns_per_unit
            self.units.setSpecialValueText(f"{found:.4g} µm, as found" if found else "Unknown")

    def _list_section_modes(self) -> None:
        tissue, overrides = self.load_summary.tissue, self.sections.currentData()
        found = None if tissue is None or overrides else get_section_column(tissue)
        modes = {DETECTED: "One section"}
        if found or overrides == ONE_SECTION:
            label = f"By {found}, as found" if found else "As found"
            modes = {DETECTED: label, ONE_SECTION: "One section"}
        modes[BY_FILE] = "Several, by file"
        chosen_column = overrides and self.get_reader_options().section
        columns = filter(None, [*self.load_summary.columns, chosen_column])
        self.sections.set_items(modes | {BY_COLUMN + name: f"By {name}" for name in columns})

    def _show_filter_preview(self) -> None:
        summary, notes = self.load_summary, [*self._reading_notes, *self._joining_notes]
        self.summary.set_status("\n".join(dict.fromkeys(notes)) if summary.inputs else "")
        self.maps.hide()
        self._state = ""
        if summary.tissue is None or summary.raster is None:
            self.progress.status.set_status(summary.error_message, is_error=bool(summary.inputs))
        elif not summary.quality:
            self._set_state("Add a file of counts.")
        else:
            kept = compute_filter_mask(summary.quality, self.get_reader_options())
            draw = partial(draw_quality, quality=summary.quality, raster=summary.raster, kept=kept)
            self.maps.show_drawing(draw, MAP_INCHES * len(summary.quality), self.viewer.theme)
            below = f", of which {(~kept).sum():,} are below the thresholds (red)"
            below = "" if kept.all() else below
            count = len(get_section_rows(summary.tissue))
            among = f" in {count} sections" if count > 1 else ""
            self._set_state(f"{len(kept):,} {summary.unit} matched{among}{below}.")
        self._enable_controls()

    def _set_state(self, text: str) -> None:
        self._state = text
        self.progress.set_status(text)

    def _enable_controls(self) -> None:
        idle = not self.runner.is_busy
        for widget in (self.files_button, self.directory_button, self.layer_button, self.inputs):
            widget.setEnabled(idle)
        self._section_row.setEnabled(idle)
        self._settings.setEnabled(idle and bool(self.load_summary.inputs))
        self.open_button.setEnabled(idle and bool(self.load_summary.quality))

    def _open_section(self) -> None:
        job = partial(build_layers, self.load_summary, self.get_reader_options())
        self.panel.start_job("loading", job, self._add_layers)

    def _add_layers(self, layers: list[LayerData]) -> None:
        count = len(self.panel.add_layers(layers).data)
        self.progress.set_status(f"Opened {count:,} {self.panel.unit}. Next: the Domains page.")

    def _restore_inputs(self) -> None:
        """Discard the choice whose job failed or was cancelled."""
        if self.panel.activity == "loading":
            self.inputs.show_summary(self.load_summary)


def _list_modality_names(inputs: Sequence[InputSummary]) -> list[str]:
    return [modality.name for entry in inputs for modality in entry.modalities]
