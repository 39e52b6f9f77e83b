"""Cell outlines, image channels and transcripts."""

from functools import partial
from pathlib import Path
from typing import Any

from mudata import MuData
from qtpy.QtCore import QStringListModel, Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QLineEdit, QListWidget, QListWidgetItem, QWidget
from superqt.utils import signals_blocked

from .. import histology, io
from ..data.outlines import list_outline_kinds
from ..data.tissue import get_gene_symbols
from ..histology.channels import Channel
from ..histology.intensities import INTENSITIES
from ..io.transcripts import find_transcript_files
from ..layers import channels
from ..layers.cell_shapes import CELL_SHAPE, get_shape_choice
from ..layers.execution import bind_function, replace_tissue
from ..layers.points import build_layer_data
from ..layers.raster_view import rasterize_layer
from ..layers.transcripts import TranscriptView, find_transcript_view, read_molecules
from ..operations.calls import TISSUE, build_call
from ..pp.cell_shapes import DISC, SQUARE, list_cell_shapes
from ..pp.filtering import get_primary_modality
from .feature_search import FeatureSearch
from .file_dialogs import ask_for_file
from .page import Page
from .qt_utils import (
    ChoiceBox,
    create_button,
    create_checkbox,
    create_form_layout,
    create_row,
    set_tooltip,
)
from .runner import Runner
from .selection_panel import SelectionPanel

SHAPE_TITLES = {"cell": "Cell outlines", "nucleus": "Nuclei", SQUARE: "Squares", DISC: "Discs"}
IMAGE_FORMATS = "Images (*.tif *.tiff *.qptiff *.btf *.png)"
CHECK_STATES = {True: Qt.CheckState.Checked, False: Qt.CheckState.Unchecked}


def _add_item(listing: QListWidget, text: str, color: str, is_checked: bool) -> None:
    (swatch := QPixmap(10, 10)).fill(QColor(color))
    (item := QListWidgetItem(QIcon(swatch), text)).setCheckState(CHECK_STATES[is_checked])
    listing.addItem(item)


class ImagingTab(Page):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__(panel)
        self._channels: list[Channel] = []
        self._lister, self._genes = Runner(self), QStringListModel(self)
        self._transcript_path: str | None = None
        self.shape_choice = ChoiceBox({}, "How each cell is drawn.", min_length=4)
        self.filled = create_checkbox("Filled", "Otherwise only the outlines are drawn.")
        self.outlines_button = create_button("Add…", "Outlines from GeoJSON or a label mask.")
        self.channel_filter, self.channel_list = QLineEdit(), QListWidget()
        self.channel_filter.setPlaceholderText("Search channels")
        self.channel_list.setFixedHeight(105)
        self.measure_button = create_button("Measure", "Add each cell's means as a modality.")
        self.gene_search = FeatureSearch(self._genes, "Show a gene's molecules")
        self.gene_list = QListWidget()
        self.gene_list.setFixedHeight(60)
        set_tooltip(self.gene_list, "Untick a gene to remove it.")
        self.mask_button = create_button("Open an image and its mask…", "As a new tissue.")
        form = create_form_layout(content := QWidget())
        form.addRow(
            "Cells", create_row(self.shape_choice, (self.filled, 0), (self.outlines_button, 0))
        )
        form.addRow("Channels", create_row(self.channel_filter, (self.measure_button, 0)))
        form.addRow("", self.channel_list)
        form.addRow("Transcripts", self.gene_search)
        form.addRow("", self.gene_list)
        self._content = content
        self._set_layout(content, self.mask_button)

        self.shape_choice.activated.connect(self._apply_shape)
        self.filled.clicked.connect(self._apply_shape)
        self.outlines_button.clicked.connect(self._add_outlines)
        self.channel_filter.textChanged.connect(self._filter_channels)
        self.channel_list.itemChanged.connect(self._toggle_channel)
        self.measure_button.clicked.connect(self._measure_intensities)
        self.gene_search.found.connect(self._add_gene)
        self.gene_search.failed.connect(panel.show_error)
        self.gene_list.itemChanged.connect(self._remove_gene, Qt.ConnectionType.QueuedConnection)
        self.mask_button.clicked.connect(self._open_segmentation)
        self._lister.failed.connect(panel.show_error)
        panel.committed.connect(self._on_committed)
        self._refresh_layer()

    def _refresh_layer(self) -> None:
        self._transcript_path, self._channels = None, []
        self._refresh_candidates()

    def _refresh_candidates(self) -> None:
        self._lister.cancel()
        self._list_genes()
        self._list_channels(self._channels)
        if self.panel.has_cells:
            shapes = [*list_cell_shapes(self.tissue), DISC]
            self.shape_choice.set_items({shape: SHAPE_TITLES[shape] for shape in shapes})
            shape, is_filled = get_shape_choice(self.layer)
            self.shape_choice.select_key(shape)
            self.filled.setChecked(is_filled)
            self._lister.start(bind_function(self.layer, _list_names), self._show_names)
        self._enable_controls()

    def _show_names(self, names: tuple[list[Channel], list[str]]) -> None:
        self._list_channels(names[0])
        self._genes.setStringList(names[1])
        self._enable_controls()

    def _enable_controls(self) -> None:
        is_ready = self.panel.has_cells and not self.runner.is_busy
        self._content.setEnabled(is_ready)
        self.mask_button.setEnabled(not self.runner.is_busy)
        self.filled.setEnabled(self.shape_choice.currentData() != DISC)
        has_outlines = is_ready and "cell" in list_outline_kinds(self.tissue)
        self.measure_button.setEnabled(has_outlines and bool(self._channels))

    def _apply_shape(self) -> None:
        layer: Any = self.layer
        choice = self.shape_choice.currentData(), self.filled.isChecked()
        layer.metadata = layer.metadata | {CELL_SHAPE: choice}
        layer.refresh(thumbnail=False, extent=False)
        self._enable_controls()

    def _add_outlines(self) -> None:
        formats = "Outlines (*.geojson *.json *.gz *.zip *.tif *.tiff *.png)"
        if path := ask_for_file(self, "Cell outlines", formats):
            self.panel.compute(build_call(io.add_outlines, TISSUE, Path(path)))

    def _on_committed(self, call: Any) -> None:
        if call.function is io.add_outlines:
            rasterize_layer(self.viewer, self.layer)
            self.shape_choice.select_key("cell")
            self._apply_shape()

    def _list_channels(self, listed: list[Channel]) -> None:
        self._channels, row = listed, self.channel_list.currentRow()
        has_several_images = len({channel.image.name for channel in listed}) > 1
        with signals_blocked(self.channel_list):
            self.channel_list.clear()
            for channel in listed:
                layer = channels.find_channel_layer(self.layer, self.viewer.layers, channel)
                suffix = f" ({channel.image.name})" if has_several_images else ""
                _add_item(
                    self.channel_list, channel.name + suffix, channel.color, layer is not None
                )
            self.channel_list.setCurrentRow(row)
        self._filter_channels()

    def _filter_channels(self) -> None:
        items: Any = map(self.channel_list.item, range(self.channel_list.count()))
        for item in items:
            item.setHidden(self.channel_filter.text().strip().lower() not in item.text().lower())

    def _toggle_channel(self, item: QListWidgetItem) -> None:
        channel, layers = self._channels[self.channel_list.row(item)], self.viewer.layers
        if (layer := channels.find_channel_layer(self.layer, layers, channel)) is not None:
            layers.remove(layer)
        if item.checkState() == Qt.CheckState.Checked:
            add_layer = partial(channels.add_channel_layer, self.layer, layers, channel)
            self._start_job(partial(channels.load_levels, channel), add_layer)

    def _start_job(self, job: Any, commit: Any) -> None:
        def on_result(result: Any) -> None:
            commit(result)
            self._list_genes()
            self.panel.refresh_status(*self.runner.warnings)

        self.panel.start_job("computing", job, on_result)

    def _measure_intensities(self) -> None:
        layer, measured = self.layer, build_call(histology.measure_intensities, TISSUE)
        call = build_call(io.with_modality, TISSUE, INTENSITIES, measured)

        def add_modality(tissue: MuData) -> None:
            replace_tissue(layer, tissue, call)
            self.panel.refresh_candidates()

        self._start_job(bind_function(layer, lambda each: call.run({TISSUE: each})), add_modality)

    def _add_gene(self, gene: str) -> None:
        if not (self._transcript_path or find_transcript_files(self.tissue)):
            formats = "Transcripts (*.parquet *.csv *.gz)"
            if not (path := ask_for_file(self, "The vendor's table of transcripts", formats)):
                return
            self._transcript_path = path
        layer, viewer = self.layer, getattr(self.viewer, "__wrapped__", self.viewer)

        def show_molecules(molecules: Any) -> None:
            self.gene_search.clear()
            if molecules.size:
                view = find_transcript_view(layer, viewer) or TranscriptView(layer, viewer)
                view.add_gene(gene, molecules)

        job = partial(read_molecules, self.tissue, gene, self._transcript_path)
        self._start_job(job, show_molecules)

    def _list_genes(self) -> None:
        view = None if self.layer is None else find_transcript_view(self.layer, self.viewer)
        with signals_blocked(self.gene_list):
            self.gene_list.clear()
            for gene, (color, molecules) in view.genes.items() if view else ():
                _add_item(self.gene_list, f"{gene}: {molecules.shape[1]:,}", color, True)

    def _remove_gene(self) -> None:
        if view := find_transcript_view(self.layer, self.viewer):
            for row, gene in enumerate(list(view.genes)):
                if (item := self.gene_list.item(row)) and item.checkState() == CHECK_STATES[False]:
                    view.remove_gene(gene)
        self._list_genes()

    def _open_segmentation(self) -> None:
        if not (image := ask_for_file(self, "The multichannel image", IMAGE_FORMATS)):
            return
        if mask := ask_for_file(self, "Its label mask", IMAGE_FORMATS):
            call = build_call(io.read_segmentation, Path(image), Path(mask))
            self.panel.start_job(
                "opening",
                lambda: build_layer_data(call.run({}), Path(mask).stem, call),
                self.panel.add_layers,
            )


def _list_names(tissue: MuData) -> tuple[list[Channel], list[str]]:
    genes = get_gene_symbols(tissue.mod[get_primary_modality(tissue)].var)
    return histology.list_channels(tissue), list(map(str, genes.unique()))
