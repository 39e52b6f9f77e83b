"""Fill the table of domains, and run its edits as operations."""

from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QKeySequence, QShortcut
from qtpy.QtWidgets import QColorDialog, QWidget

from .. import io, tl
from ..data.columns import list_embeddings
from ..data.hidden_labels import get_hidden_labels
from ..data.tissue import get_undo_history
from ..io.gene_symbols import lacks_symbols, read_gene_symbols
from ..layers.call_history import CALL_HISTORY
from ..layers.execution import replace_tissue
from ..layers.label_summaries import LabelSummary, find_cell_type_key, list_label_rows
from ..layers.points import get_point_rows
from ..operations.calls import TISSUE, Call, build_call
from ..pl.colors import get_title
from .domain_table import DomainTable
from .file_dialogs import ask_for_file
from .qt_utils import (
    catch_errors,
    create_button,
    create_column,
    create_row,
    create_secondary_label,
)
from .runner import Runner
from .selection_panel import SelectionPanel

# A colouring by a feature stays after these, as a name is often chosen from a marker's map.
NON_PAINTING_EDITS = (tl.rename_domains, tl.reorder_domains, tl.undo)


class DomainEditor(QWidget):
    """Edits are queued, so that none is lost to fast typing or clicking."""

    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self.panel = panel
        self._key = ""
        self._listed_state: list[object] = []
        self._selection: object = None
        self._queue: deque[Callable[[], Call | None]] = deque()
        self._is_editing = False
        self._summaries: dict[str, LabelSummary] = {}
        self._summarizer = Runner(self)
        self.table = DomainTable()
        self.note = create_secondary_label()
        self.up_button = create_button("▲", "Move the selected rows up.")
        self.down_button = create_button("▼", "Move the selected rows down.")
        self.merge_button = create_button("Merge", "Merge the Ctrl-clicked rows.")
        self.split_button = create_button("Split", "Split the row in two by its embedding.")
        self.split_off_button = create_button(
            "Split off", "Split off the part of the row that is selected on the tissue."
        )
        self.undo_button = create_button("Undo", "Undo the latest edit.")
        self.symbol_button = create_button(
            "Show gene symbols…",
            "This file has only Ensembl ids. Choose a table of ids and symbols, such as any "
            "features.tsv.gz of the same organism, or a BioMart export.",
        )
        arrows = (self.up_button, self.down_button)
        buttons = (self.merge_button, self.split_button, self.split_off_button, self.undo_button)
        for button in (*arrows, *buttons):
            button.setMinimumWidth(28)
        toolbar = create_row(*((button, 0) for button in arrows), *buttons)
        items = (toolbar, self.note, self.table, self.symbol_button)
        create_column(*items, parent=self).setContentsMargins(0, 4, 0, 0)
        shortcut = QShortcut(QKeySequence.StandardKey.Undo, self)
        shortcut.setContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)

        self.symbol_button.clicked.connect(self._add_symbols)
        shortcut.activated.connect(self.undo_button.click)
        panel.refreshed.connect(self._refresh_table)
        panel.layer_changed.connect(self._discard_edits)
        panel.cancelled.connect(self._discard_edits)
        panel.failed.connect(self._discard_edits)
        panel.committed.connect(self._start_next_edit)
        panel.runner.busy_changed.connect(self._enable_controls)
        self._summarizer.failed.connect(self._show_note)
        self.table.itemSelectionChanged.connect(self._enable_controls)
        self.table.links.clicked.connect(panel.colors.color_by)
        self.table.count_clicked.connect(panel.select_label)
        self.table.renamed.connect(lambda old, new: self._queue_edit(tl.rename_domains, {old: new}))
        self.table.color_clicked.connect(self._choose_color)
        self.table.visibility_toggled.connect(self._toggle_visibility)
        self.table.moved.connect(self._move_label)
        self.up_button.clicked.connect(lambda: self._queue_call(partial(self._build_shift, -1)))
        self.down_button.clicked.connect(lambda: self._queue_call(partial(self._build_shift, 1)))
        self.merge_button.clicked.connect(
            lambda: self._queue_edit(tl.merge_domains, self.table.selected_names)
        )
        self.split_button.clicked.connect(lambda: self._split_label(None))
        self.split_off_button.clicked.connect(lambda: self._split_label(panel.where))
        self.undo_button.clicked.connect(lambda: self._queue_call(self._build_undo))

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._refresh_table()

    def _refresh_table(self) -> None:
        """Skip the work while the table is hidden, or its inputs are unchanged."""
        if not self.isVisible():
            self._listed_state = []
            return
        layer, key = self.panel.layer, self.panel.labels_key
        state: list[object] = [layer]
        if layer is not None:
            state += [self.panel.tissue, layer.metadata[CALL_HISTORY], get_point_rows(layer)]
        if key != self._key or list(map(id, state)) != list(map(id, self._listed_state)):
            self._listed_state = state
            self._list_labels(key)
        self._follow_selection()
        self._enable_controls()

    def _list_labels(self, key: str) -> None:
        panel, previous_rows = self.panel, self.table.rows
        rows = list_label_rows(panel.layer, key) if key else []
        sizes = {(row.name, row.cell_count) for row in rows}
        # Until the new summaries arrive, only those of unchanged rows stay.
        kept = {row.name for row in previous_rows if (row.name, row.cell_count) in sizes}
        summaries = {name: each for name, each in self._summaries.items() if name in kept}
        summaries = summaries if key == self._key else {}
        self._key = key
        self._summarizer.cancel()
        self._show_note("" if key else "Press Run, or colour by a column of labels.")
        assays = panel.tissue.mod.values() if panel.has_cells else ()
        self.symbol_button.setVisible(any(map(lacks_symbols, assays)))
        if key:
            tissue = panel.tissue
            modalities = [name for name, assay in tissue.mod.items() if assay.n_vars]
            has_cell_types = find_cell_type_key(tissue, key) is not None
            self.table.set_columns(get_title(key, tissue), panel.unit, modalities, has_cell_types)
        if key and panel.has_cells:
            job = partial(panel.selector.selection_cache.summarize_labels, key)
            self._summarizer.start(job, self._show_summaries)
        self.table.show_rows(rows)
        self._show_summaries(summaries)

    def _show_summaries(self, summaries: dict[str, LabelSummary]) -> None:
        self._summaries = summaries
        self.table.show_summaries(summaries)

    def _show_note(self, text: str) -> None:
        self.note.setText(text)
        self.note.setVisible(bool(text))

    def _follow_selection(self) -> None:
        """Select the row of a label that was clicked on the tissue or in the legend."""
        selection, where = self.panel.selection, self.panel.where
        if selection is not self._selection and isinstance(where, dict):
            self.table.select_names([where.get(self._key, "")])
            self.table.setFocus()
        self._selection = selection

    def _enable_controls(self) -> None:
        panel, selected_count = self.panel, len(self.table.selected_names)
        self.setEnabled(panel.has_cells and (self._is_editing or not panel.runner.is_busy))
        if panel.layer is None:
            return
        for button in (self.up_button, self.down_button):
            button.setEnabled(selected_count > 0)
        self.merge_button.setEnabled(selected_count > 1)
        self.split_button.setEnabled(selected_count == 1 and bool(list_embeddings(panel.tissue)))
        self.split_off_button.setEnabled(selected_count == 1 and panel.selection is not None)
        self.undo_button.setEnabled(bool(get_undo_history(panel.tissue)))

    def _add_symbols(self) -> None:
        panel = self.panel

        def show_symbols(symbols: dict[str, str]) -> None:
            with catch_errors(panel.show_error):
                call = build_call(io.with_gene_symbols, TISSUE, Path(path))
                replace_tissue(panel.layer, io.with_gene_symbols(panel.tissue, symbols), call)
                panel.refresh_candidates()
                panel.refresh_status()

        if path := ask_for_file(self, "Ids and symbols", "Tables (*.tsv *.csv *.txt *.gz)"):
            panel.start_job("computing", partial(read_gene_symbols, path), show_symbols)

    def _choose_color(self, name: str) -> None:
        initial = QColor(self.table.rows[self.table.names.index(name)].color)
        if (color := QColorDialog.getColor(initial, self, f"Colour of {name}")).isValid():
            self._queue_edit(tl.recolor_domains, {name: color.name()})

    def _toggle_visibility(self, name: str) -> None:
        def build_toggle(key: str = self._key) -> Call:
            hidden = {*get_hidden_labels(self.panel.tissue).get(key, ())} ^ {name}
            return build_call(tl.hide_domains, TISSUE, sorted(hidden), key=key)

        self._queue_call(build_toggle)

    def _move_label(self, name: str, row: int) -> None:
        order = [other for other in self.table.names if other != name]
        order.insert(row, name)
        self._queue_edit(tl.reorder_domains, order)

    def _build_shift(self, step: int) -> Call | None:
        """Return the call that moves the selected rows by `step`, or None if none can move."""
        order, selected = self.table.names[::-step], self.table.selected_names
        for index in range(1, len(order)):
            if order[index] in selected and order[index - 1] not in selected:
                order[index - 1], order[index] = order[index], order[index - 1]
        if (order := order[::-step]) == self.table.names:
            return None
        return build_call(tl.reorder_domains, TISSUE, order, key=self._key)

    def _split_label(self, by: Any) -> None:
        embedding = next(iter(list_embeddings(self.panel.tissue)), None)  # that of COSMOS is first
        options = {"embedding": embedding} if by is None else {"by": by}
        self._queue_edit(tl.split_domain, self.table.selected_names[0], **options)

    def _build_undo(self) -> Call | None:
        return build_call(tl.undo, TISSUE) if get_undo_history(self.panel.tissue) else None

    def _queue_edit(self, edit: Callable[..., None], *arguments: Any, **options: Any) -> None:
        self._queue_call(partial(build_call, edit, TISSUE, *arguments, **options, key=self._key))

    def _queue_call(self, build: Callable[[], Call | None]) -> None:
        if self._is_editing or not self.panel.runner.is_busy:
            self._queue.append(build)
            if not self._is_editing:
                self._start_next_edit()

    def _start_next_edit(self) -> None:
        self._is_editing = False
        while self._queue and not self._is_editing:
            if (call := self._queue.popleft()()) is not None:
                self._is_editing = True
                if isinstance(self.panel.where, dict):
                    self.panel.selector.set_selection(None)  # the edit may remove its label
                self.panel.compute(call, None if call.function in NON_PAINTING_EDITS else self._key)

    def _discard_edits(self) -> None:
        """Return the table to the layer's labels, as it may show a name that was rejected."""
        self._queue.clear()
        self._is_editing, self._listed_state = False, []
        self._refresh_table()
