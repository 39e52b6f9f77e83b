"""Brush annotations over the tissue, and refit the domains after each stroke."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from mudata import MuData
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QLineEdit, QWidget
from superqt.utils import qdebounced

from .. import tl
from ..data.annotations import CellGroups, assign_cells, group_cells, resolve_annotations
from ..data.columns import MAX_CATEGORY_COUNT, get_labels
from ..data.label_values import MISSING_LABEL
from ..data.regions import get_region_names, regions
from ..data.tissue import CONFIDENCE, DOMAIN, is_trained
from ..io.annotation_files import read_annotations
from ..layers.annotation_brush import AnnotationBrush, BrushGeometry, drop_superseded_fit
from ..layers.execution import PendingUpdate, bind_update
from ..layers.points import COLOR_BY, get_layer_cells
from ..operations.calls import TISSUE, build_call
from ..tl.guided_domains import (
    CORRECT_LOCALLY,
    choose_colors,
    describe_guided_fit,
    get_guided_record,
    get_renamed_annotations,
)
from .file_dialogs import ask_for_file
from .job_panel import JobPanel
from .qt_utils import (
    ChoiceBox,
    create_button,
    create_checkbox,
    create_column,
    create_label,
    create_row,
    create_secondary_label,
    create_spin_box,
)

MAX_UNDO_COUNT = 50
SUGGESTION_COUNT = 10
UNTRAINED_HELP = "Run COSMOS first. A few strokes then guide its domains."
EMPTY_HELP = "Add a name for each region, and brush a short stroke inside it."
PAINT, ERASE, PAN = "paint", "erase", "pan_zoom"


class GuideTab(QWidget):
    def __init__(self, panel: JobPanel) -> None:
        super().__init__()
        self.panel = panel
        self.brush: AnnotationBrush | None = None
        # The tissue's annotations, or those of the fit that is running.
        self._annotations: CellGroups = {}
        self._undo_stack: list[CellGroups] = []
        self._added_names: list[str] = []
        self._suggestions: list[tuple[float, float]] = []

        self.names = ChoiceBox({}, "The name that the brush paints.")
        self.new_name = QLineEdit()
        self.new_name.setPlaceholderText("New name, then Enter")
        self.tools = {
            PAINT: create_button("Brush", "Drag over the tissue. [ and ] resize; Space pans."),
            ERASE: create_button("Erase", "Drag over annotations to remove them."),
        }
        self.undo_button = create_button("Undo", "Revert the latest change of the annotations.")
        self.clear_button = create_button("Clear", "Remove all annotations, and their domains.")
        self.correct_locally = create_checkbox(
            "Only correct the present domains",
            "A stroke moves a border or rescues a small region, and the rest stays as it is.",
        )
        self.domain_count = create_spin_box(
            "Named", "With more domains than names, the rest is divided without guidance."
        )
        self.domain_count.setMaximum(MAX_CATEGORY_COUNT)
        self.update_button = create_button("Update", "Fit the domains to the annotations again.")
        self.next_button = create_button(
            "Next uncertain area", "Move the view to where an annotation would help most."
        )
        self.import_button = create_button(
            "Import…", "Add QuPath's GeoJSON, or a CSV table of cells, as annotations."
        )
        self.regions_button = create_button("Use regions", "Add the named regions as annotations.")
        self.summary = create_secondary_label()
        count_label = create_label("Total domains", wrap=False)
        self._controls = create_column(
            create_row(self.names, self.new_name),
            create_row(*self.tools.values(), self.undo_button, self.clear_button),
            create_row((self.next_button, 2), self.import_button, self.regions_button),
            self.correct_locally,
            create_row((count_label, 0), self.domain_count, self.update_button),
        )
        create_column(self.summary, self._controls, parent=self)
        # Deferred: a job ends before its commit, and layers must not change inside their events.
        self._schedule_refresh = qdebounced(self._refresh, 0, parent=self)

        for mode, button in self.tools.items():
            button.setCheckable(True)
            button.clicked.connect(lambda *_, mode=mode: self._toggle_tool(mode))
        self.names.key_changed.connect(self._select_name)
        self.new_name.returnPressed.connect(self._add_name)
        self.undo_button.clicked.connect(self._undo)
        self.clear_button.clicked.connect(lambda: self._change_annotations({}))
        self.correct_locally.toggled.connect(self._on_state_changed)
        self.update_button.clicked.connect(lambda: self._fit(self._annotations))
        self.next_button.clicked.connect(lambda: self._require_brush(self._show_next_area))
        self.import_button.clicked.connect(self._import_file)
        self.regions_button.clicked.connect(lambda: self._add_annotations(regions))
        panel.layer_changed.connect(self._reset)
        panel.candidates_changed.connect(self._on_state_changed)
        panel.runner.busy_changed.connect(self._on_state_changed)
        panel.viewer.layers.selection.events.active.connect(self._on_state_changed)
        self._reset()

    @property
    def _is_trained(self) -> bool:
        return self.panel.has_cells and is_trained(self.panel.tissue)

    @property
    def _active_tool(self) -> str:
        is_active = self.brush and self.panel.viewer.layers.selection.active == self.brush.layer
        return str(self.brush.layer.mode) if self.brush and is_active else PAN

    def showEvent(self, event: Any) -> None:
        self._on_state_changed()
        super().showEvent(event)

    def hideEvent(self, event: Any) -> None:
        """Put the brush away, so that a drag on another page does not change the domains."""
        if self.brush is not None and not event.spontaneous():
            self.brush.layer.mode = PAN
        super().hideEvent(event)

    def _on_state_changed(self) -> None:
        self._schedule_refresh()

    def _reset(self) -> None:
        self._annotations, self._undo_stack, self._added_names, self._suggestions = {}, [], [], []
        record = get_guided_record(self.panel.tissue) if self._is_trained else {}
        self.correct_locally.setChecked(bool(record.get(CORRECT_LOCALLY)))
        self.domain_count.setValue(record.get("n_domains", 0))
        self._on_state_changed()

    def _refresh(self) -> None:
        panel, is_ready = self.panel, self._is_trained
        if self.brush is not None and not self._is_brush_valid(self.brush):
            brush, self.brush = self.brush, None
            if brush.layer in panel.viewer.layers:
                panel.viewer.layers.remove(brush.layer)
        self._controls.setEnabled(is_ready and not panel.is_locked)
        if not is_ready:
            self.summary.setText(UNTRAINED_HELP)
            return
        if not panel.runner.is_busy:
            self._load_annotations()
        domains = map(str, get_labels(panel.tissue, DOMAIN).cat.categories)
        self.names.set_items({n: n for n in (*self._annotations, *self._added_names, *domains)})
        self._select_name()
        for mode, button in self.tools.items():
            button.setChecked(mode == self._active_tool)
        self.undo_button.setEnabled(bool(self._undo_stack))
        for button in self.clear_button, self.update_button:
            button.setEnabled(bool(self._annotations))
        self.regions_button.setEnabled(bool(get_region_names(panel.tissue)))
        self.domain_count.setEnabled(not self.correct_locally.isChecked())
        outdated = "These domains do not follow the annotations; press Update."
        default_text = outdated if self._annotations else EMPTY_HELP
        self.summary.setText(describe_guided_fit(panel.tissue) or default_text)

    def _is_brush_valid(self, brush: AnnotationBrush) -> bool:
        if not self._is_trained or brush.points != self.panel.layer:
            return False
        is_listed = brush.layer in self.panel.viewer.layers
        return is_listed and brush.geometry.matches_tissue(self.panel.tissue)

    def _load_annotations(self) -> None:
        """Follow the tissue after a cancelled fit, an edit of the domains or another layer."""
        saved = group_cells(self.panel.tissue, get_renamed_annotations(self.panel.tissue))
        # Equal annotations are replaced too, as the user may have reordered the domains.
        previous, self._annotations = self._annotations, saved
        if saved != previous:
            if self._undo_stack[-1:] == [saved]:
                self._undo_stack.pop()
            else:
                self._undo_stack, self._added_names = [], []
            self._draw()

    def _draw(self) -> None:
        if self.brush is not None:
            self.brush.draw(self._annotations, next(iter(self._suggestions), None))

    def _select_name(self) -> None:
        if self.brush is not None and (name := self.names.currentData()) is not None:
            names = list(map(self.names.itemData, range(self.names.count())))
            if not self.correct_locally.isChecked():
                names = list(dict.fromkeys([*self._annotations, name]))
            colors = dict(zip(names, choose_colors(self.panel.tissue, names), strict=True))
            self.brush.select_name(name, colors)

    def _add_name(self) -> None:
        if MISSING_LABEL.fullmatch(name := self.new_name.text().strip()):
            self.panel.show_error(f"The name {name!r} means a missing value; choose another.")
            return
        self._added_names.append(name)
        self.new_name.clear()
        self._refresh()
        self.names.select_key(name)
        self._require_brush(partial(self._activate_tool, PAINT))

    def _require_brush(self, action: Callable[[], None]) -> None:
        """Call `action` once the layer has a brush, whose geometry is computed in a worker."""

        def add_brush(geometry: BrushGeometry) -> None:
            self.brush = brush = AnnotationBrush(self.panel.layer, geometry, self._add_stroke)
            brush.layer.bind_key("Control-Z", lambda _layer: self._undo(), overwrite=True)
            brush.layer.events.paint.connect(self._on_painted)
            brush.layer.events.mode.connect(self._on_state_changed)
            self.panel.viewer.layers.append(brush.layer)
            self._draw()
            self.panel.refresh_status()
            action()

        if self.brush is not None and self._is_brush_valid(self.brush):
            action()
        else:
            self.panel.run_function(BrushGeometry.from_tissue, add_brush)

    def _toggle_tool(self, mode: str) -> None:
        is_checked = self.tools[mode].isChecked()
        self._require_brush(partial(self._activate_tool, mode if is_checked else PAN))

    def _activate_tool(self, mode: str) -> None:
        assert self.brush is not None
        layer, layers = self.brush.layer, self.panel.viewer.layers
        if layers[-1] != layer:
            layers.move(layers.index(layer), len(layers))
        layers.selection.active, layer.visible = layer, True
        layer.mode = mode
        self._select_name()
        self._on_state_changed()

    def _on_painted(self) -> None:
        # The polygon tool emits its event before it changes the data.
        if (brush := self.brush) is not None and not brush.read_stroke():
            QTimer.singleShot(0, lambda: brush is self.brush and brush.read_stroke())

    def _add_stroke(self, name: str | None, cells: pd.Index) -> None:
        self._change_annotations(assign_cells(self._annotations, name, cells))

    def _change_annotations(self, annotations: CellGroups) -> None:
        if self.panel.is_locked:
            self.panel.show_error("The stroke was not added, because another job is running.")
            self._draw()
            return
        self._undo_stack = [*self._undo_stack, self._annotations][-MAX_UNDO_COUNT:]
        self._fit(annotations)

    def _undo(self) -> None:
        if self._undo_stack and not self.panel.is_locked:
            self._fit(self._undo_stack.pop())

    def _fit(self, annotations: CellGroups) -> None:
        panel, layer = self.panel, self.panel.layer
        if layer is not None and len(layer.data) < panel.tissue.n_obs:
            deleted = panel.tissue.obs_names.difference(get_layer_cells(layer))
            annotations = assign_cells(annotations, None, deleted)
        self._annotations, self._suggestions = annotations, []
        self._draw()
        options: dict[str, Any] = {}
        if self.correct_locally.isChecked():
            options[CORRECT_LOCALLY] = True
        elif (domain_count := int(self.domain_count.value())) > len(annotations):
            options["n_domains"] = domain_count
        call = build_call(tl.fit_guided_domains, TISSUE, annotations, **options)
        call = call if annotations else build_call(tl.clear_annotations, TISSUE)
        # As an "adjusting" job, it is superseded by the next stroke's.
        panel.start_job("adjusting", bind_update(layer, call), partial(self._commit_fit, layer))

    def _commit_fit(self, layer: Any, update: PendingUpdate) -> None:
        tool = self._active_tool
        # A map of the confidence stays, as it shows where to annotate next.
        color_by = layer.metadata.get(COLOR_BY)
        self.panel.commit_update(layer, CONFIDENCE if color_by == CONFIDENCE else DOMAIN, update)
        drop_superseded_fit(layer)
        if self.brush is not None:  # a commit activates the Points layer, and may raise it
            self._activate_tool(tool)

    def _show_next_area(self) -> None:
        def show_first(suggestions: list[tuple[float, float]]) -> None:
            self._suggestions = suggestions
            if self.brush is None or not suggestions:
                self.panel.progress.set_status("Every cell is annotated.")
                return
            self.brush.center_view(self.panel.viewer, suggestions[0])
            self._draw()
            self._activate_tool(PAINT)
            self.panel.progress.set_status("Name the tissue in the ring, and brush it.")

        def list_positions(tissue: MuData) -> list[tuple[float, float]]:
            table = tl.suggest_annotations(tissue, SUGGESTION_COUNT)
            return list(zip(table["x"], table["y"], strict=True))

        if len(self._suggestions) > 1:
            show_first(self._suggestions[1:])
        else:
            self.panel.run_function(list_positions, show_first)

    def _import_file(self) -> None:
        formats = "Annotations (*.geojson *.json *.gz *.zip *.csv *.tsv *.txt)"
        if path := ask_for_file(self, "Import annotations", formats):
            self._add_annotations(partial(read_annotations, path=path))

    def _add_annotations(self, read_selections: Callable[[MuData], Any]) -> None:
        def read_groups(tissue: MuData) -> CellGroups:
            return group_cells(tissue, resolve_annotations(tissue, read_selections(tissue)))

        def merge_groups(groups: CellGroups) -> None:
            annotations, notes = self._annotations, self.panel.runner.warnings
            for name, cells in groups.items():
                annotations = assign_cells(annotations, name, cells)
            self._change_annotations(annotations)
            self.panel.runner.warnings += notes

        self._require_brush(lambda: self.panel.run_function(read_groups, merge_groups))
