"""The page that puts an image under the cells, aligns it, and measures its stain."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from anndata import AnnData
from mudata import MuData
from napari.layers import Image
from qtpy.QtWidgets import QCheckBox, QWidget
from superqt.utils import qdebounced, signals_blocked

from .. import histology, io
from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.section_record import get_layout
from ..data.tissue import has_coordinates
from ..histology import Alignment, align, assign, fit_landmarks, flip, turn
from ..histology.alignment import MIN_LANDMARK_COUNT
from ..histology.attachment import build_positioned_image, describe_image
from ..histology.outline_registration import fit_outline
from ..histology.pyramids import IMAGE_SUFFIXES
from ..histology.record import list_tissue_images, remove_image, store_image
from ..histology.stain import MORPHOLOGY, is_outdated
from ..histology.tissue_image import TissueImage
from ..layers.arrangement import attach_image_layer, show_image, sync_transforms
from ..layers.execution import record_calls, record_geometry, replace_tissue
from ..layers.frames import OWNER, get_world_matrix
from ..layers.images import IMAGE, find_image_layer, record_layer_transforms, update_image_transform
from ..layers.landmarks import Landmarks
from ..layers.sections import resolve_section_overlap
from ..operations.calls import TISSUE, build_call
from .file_dialogs import ask_for_file
from .page import Page
from .qt_utils import (
    ChoiceBox,
    StatusLabel,
    create_button,
    create_column,
    create_form_layout,
    create_row,
    set_tooltip,
)
from .selection_panel import SelectionPanel

TRANSFORMS: dict[str, tuple[str, Callable[..., None]]] = {
    "Flip ↔": ("Mirror the image's left and right.", flip),
    "Flip ↕": ("Mirror the image's top and bottom.", partial(flip, vertical=True)),
    "Turn ↺": ("Rotate the image 90° anticlockwise.", partial(turn, degrees=-90)),
    "Turn ↻": ("Rotate the image 90° clockwise.", turn),
}


class HistologyPanel(Page):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__(panel)
        self.proposal: Alignment | None = None
        self._restore: Callable[[], None] = lambda: None
        self.landmarks: Landmarks | None = None
        self._undo_stack: list[TissueImage] = []
        tooltip = "The section whose images are listed, and added to."
        self.section_choice = ChoiceBox(tooltip=tooltip, min_length=4)
        self.image_choice = ChoiceBox(min_length=4)
        self.image_choice.setPlaceholderText("No image")
        self.add_button = create_button("Add…", "Add a PNG, JPEG, TIFF, QPTIFF or SVS file.")
        self.remove_button = create_button("✕", "Remove this image. Its file is not deleted.")
        self.details = StatusLabel()
        self.transform_buttons = {}
        for text, (tooltip, transform) in TRANSFORMS.items():
            self.transform_buttons[text] = button = create_button(text, tooltip)
            button.clicked.connect(partial(self._apply_transform, transform))
        self.outline_button = create_button(
            "Fit outline", "Match the stained area to that of the points."
        )
        self.landmark_button = create_button(
            "Landmarks", "Click corresponding positions on the image and on the points."
        )
        self.landmark_button.setCheckable(True)
        self.undo_button = create_button("Undo", "Undo the latest alignment change.")
        self.stretch = QCheckBox("Allow stretching")
        set_tooltip(self.stretch, "Scale the two axes independently, as array indices require.")
        self.preview_button = create_button("Preview", "Move the image as the landmarks propose.")
        self.accept_button = create_button(
            "Accept", "Keep this alignment. It is saved with the result."
        )
        self.reject_button = create_button("Reject", "Restore the previous alignment.")
        self.stain_button = create_button(
            "Add the stain as a modality", "Measure stain and texture around each point."
        )
        self._landmark_controls = create_column(create_row(self.stretch, self.preview_button))
        self._proposal_controls = create_column(create_row(self.accept_button, self.reject_button))
        self._tools = create_column(
            create_row(*self.transform_buttons.values()),
            create_row(self.outline_button, self.landmark_button, (self.undo_button, 0)),
            self._landmark_controls,
        )
        self._debounced_listing = qdebounced(self._list_images, 0, parent=self)
        image_row = create_row(self.image_choice, (self.add_button, 0), (self.remove_button, 0))
        self._form_widget = QWidget()
        self._form = create_form_layout(self._form_widget)
        self._form.addRow("Section", self.section_choice)
        self._form.addRow("Image", image_row)
        alignment = (self.details, self._tools, self._proposal_controls)
        self._set_layout(self._form_widget, *alignment, self.stain_button)

        self.section_choice.activated.connect(self._choose_section)
        self.image_choice.activated.connect(self._choose_image)
        self.add_button.clicked.connect(self._add_image)
        self.remove_button.clicked.connect(self._remove_image)
        self.outline_button.clicked.connect(self._fit_outline)
        self.landmark_button.toggled.connect(self._toggle_landmarks)
        self.stretch.toggled.connect(lambda: self._evaluate_landmarks())
        self.preview_button.clicked.connect(lambda: self._show_proposal(self._evaluate_landmarks()))
        self.accept_button.clicked.connect(self._accept_proposal)
        self.reject_button.clicked.connect(lambda: self._show_alignment())
        self.undo_button.clicked.connect(self._undo_alignment)
        self.stain_button.clicked.connect(self._measure_stain)
        for event in (self.viewer.layers.events.inserted, self.viewer.layers.events.removed):
            event.connect(self._schedule_listing)
        self._refresh_layer()

    def _schedule_listing(self) -> None:
        """Defer the listing, because a dropped image is attached only after its insertion."""
        self._debounced_listing()

    def _get_images(self) -> dict[str, TissueImage]:
        return {} if self.layer is None else {i.name: i for i in list_tissue_images(self.tissue)}

    @property
    def _section(self) -> str | None:
        return self.section_choice.currentData()

    @property
    def image(self) -> TissueImage | None:
        return self._get_images().get(str(self.image_choice.currentData()))

    def _refresh_layer(self) -> None:
        self._undo_stack = []
        self._discard_proposal()
        self.landmark_button.setChecked(False)
        self._list_images()

    def _refresh_candidates(self) -> None:
        self._list_images()

    def _list_images(self, chosen: str | None = None) -> None:
        chosen = chosen or self.image_choice.currentData()
        sections = {} if self.layer is None else get_layout(self.tissue).offsets
        self.section_choice.set_items({name: name for name in sections})
        self._form.setRowVisible(self.section_choice, bool(sections))
        images = self._get_images().values()
        section_images = [
            i.name for i in images if i.section_names is None or self._section in i.section_names
        ]
        others = [
            layer.name
            for layer in self.viewer.layers
            if isinstance(layer, Image) and OWNER not in layer.metadata and self.layer is not None
            if not any(find_image_layer(image, [layer]) for image in images)
        ]
        with signals_blocked(self.image_choice):
            self.image_choice.clear()
            for name in section_images:
                self.image_choice.addItem(name, name)
            for name in (image.name for image in images if image.is_orphaned):
                self.image_choice.addItem(f"Use {name}", {"unassigned": name})
            for name in others:
                self.image_choice.addItem(f"Use the layer {name}", [name])
            first = 0 if section_images else -1
            self.image_choice.setCurrentIndex(max(self.image_choice.findData(chosen), first))
        self.details.set_status(describe_image(self.tissue, self.image) if self.image else "")
        self._enable_controls()

    def describe_state(self) -> str:
        if self.layer is not None and is_outdated(self.tissue):
            return "The image has moved since its stain was measured; add that again."
        return self.panel.describe_layer() or ("Add an image." if self.image is None else "")

    def _enable_controls(self) -> None:
        idle, image, has_proposal = not self.runner.is_busy, self.image, self.proposal is not None
        has_positions = self.layer is not None and has_coordinates(self.tissue)
        self._form_widget.setEnabled(idle and not has_proposal)
        self.add_button.setEnabled(has_positions)
        self.remove_button.setEnabled(image is not None and not image.in_scanpy_layout)
        for widget in (self._tools, self.stain_button):
            widget.setEnabled(idle and has_positions and image is not None and not has_proposal)
        self.undo_button.setEnabled(bool(self._undo_stack))
        self._landmark_controls.setVisible(self.landmarks is not None)
        self._proposal_controls.setVisible(has_proposal)

    def _choose_section(self) -> None:
        self.landmark_button.setChecked(False)
        self._undo_stack = []
        self._list_images()
        self.panel.refresh_status()

    def _assign_to_section(self, name: str) -> str:
        layer = find_image_layer(self._get_images()[name], self.viewer.layers)
        record_geometry(self.layer)
        assign(self.tissue, str(self._section), image=name)
        if (image := self._get_images()[name]).in_scanpy_layout or image.path is not None:
            call = build_call(histology.assign, TISSUE, self._section, image=name)
            record_calls(self.layer, [call])
        if layer is not None:
            layer.metadata = layer.metadata | {IMAGE: image}
        return name

    def _choose_image(self) -> None:
        self.landmark_button.setChecked(False)
        chosen, points, layers = self.image_choice.currentData(), self.layer, self.viewer.layers
        try:
            if isinstance(chosen, list):
                chosen = attach_image_layer(layers[chosen[0]], points, layers, self._section).name
            elif isinstance(chosen, dict):
                chosen = self._assign_to_section(chosen["unassigned"])
            show_image(points, layers, chosen)
        except CosmosError as error:
            self._list_images()
            self.panel.show_error(str(error))
        else:
            self._finish_alignment(chosen)

    def _add_image(self) -> None:
        formats = f"Images (*{' *'.join(IMAGE_SUFFIXES)} *.gz)"
        if (path := ask_for_file(self, "Add an image", formats)) and self.layer is not None:
            read_image = partial(_read_image, path=Path(path), section=self._section)
            self.panel.run_function(read_image, self._on_image_read)

    def _on_image_read(self, image: TissueImage) -> None:
        self.landmark_button.setChecked(False)
        store_image(self.tissue, image)
        show_image(self.layer, self.viewer.layers, image.name)
        self._finish_alignment(image.name, *self.runner.warnings)
        self.viewer.reset_view()

    def _remove_image(self) -> None:
        if (image := self.image) is not None:
            self.landmark_button.setChecked(False)
            self._undo_stack = []
            remove_image(self.tissue, image.name)
            if (layer := find_image_layer(image, self.viewer.layers)) is not None:
                self.viewer.layers.remove(layer)
            self._show_alignment()

    def _sync_current_image(self) -> TissueImage:
        """Record any manual transform, then show and return the selected image."""
        record_layer_transforms(self.tissue, self.layer, self.viewer.layers)
        name = self.image_choice.currentData()
        show_image(self.layer, self.viewer.layers, name)
        return self._get_images()[name]

    def _apply_transform(self, transform: Callable[..., None], *_: object) -> None:
        self._undo_stack.append(image := self._sync_current_image())
        transform(self.tissue, image=image.name)
        self._show_alignment()

    def _undo_alignment(self) -> None:
        store_image(self.tissue, self._undo_stack.pop())
        self._show_alignment()

    def _fit_outline(self) -> None:
        if self.panel.has_cells:
            self.landmark_button.setChecked(False)
            name = self._sync_current_image().name
            self.panel.run_function(partial(fit_outline, image=name), self._show_proposal)

    def _toggle_landmarks(self, is_checked: bool) -> None:
        if self.landmarks is not None:
            self.landmarks.remove_layers()
            self.landmarks = None
            self.panel.refresh_status()
        if is_checked and self.panel.has_cells:
            image, layers = self._sync_current_image(), self.viewer.layers
            self.landmarks = Landmarks(self.layer, image, layers, self._evaluate_landmarks)
            self._evaluate_landmarks()
        self._enable_controls()

    def _evaluate_landmarks(self) -> Alignment | None:
        if self.landmarks is None:
            return None
        on_image, on_cells = self.landmarks.get_pairs()
        fit = None
        unit = self.panel.unit
        text = f"Click a landmark on the image, then on the {unit}; {MIN_LANDMARK_COUNT} at least."
        if self.landmarks.next_side == "cells":
            text = f"Now click landmark {len(on_cells) + 1} on the {unit}."
        elif len(on_image) >= MIN_LANDMARK_COUNT:
            stretch, image = self.stretch.isChecked(), self.image_choice.currentData()
            try:
                fit = fit_landmarks(self.tissue, on_image, on_cells, stretch=stretch, image=image)
                text = fit.summary
            except CosmosError as error:
                text = str(error)
        self.progress.set_status(text)
        self.preview_button.setEnabled(fit is not None)
        return fit

    def _show_proposal(self, proposal: Alignment | None) -> None:
        if proposal is None or (image := self.image) is None:
            return
        self.proposal, proposed = proposal, replace(image, matrix=proposal.matrix)
        shown = show_image(self.layer, self.viewer.layers, image.name)
        self._restore = partial(update_image_transform, shown, image, self.layer)
        update_image_transform(shown, proposed, self.layer)
        if self.landmarks is not None:
            self.landmarks.sync_with_image(proposed)
        self.viewer.reset_view()
        self.progress.set_status(proposal.summary)
        self._enable_controls()

    def _discard_proposal(self) -> None:
        if self.proposal is not None:
            self.proposal = None
            self._restore()

    def _accept_proposal(self) -> None:
        if (proposal := self.proposal) is not None and (image := self.image) is not None:
            self._undo_stack.append(image)
            align(self.tissue, proposal)
            self.landmark_button.setChecked(False)
            self._finish_alignment(None, proposal.summary)

    def _finish_alignment(self, chosen: str | None, *notes: str) -> None:
        self._show_alignment(chosen, *notes)
        if resolve_section_overlap(self.layer, self.viewer.layers):
            self.viewer.reset_view()

    def _show_alignment(self, chosen: str | None = None, *notes: str) -> None:
        self._discard_proposal()
        before = get_world_matrix(self.layer)
        sync_transforms(self.layer, self.viewer.layers)
        if not np.allclose(before, get_world_matrix(self.layer)):
            self.viewer.reset_view()
        self._list_images(chosen)
        self.panel.refresh_status(*notes)
        if self.landmarks is not None and (image := self.image) is not None:
            self.landmarks.sync_with_image(image)
            self._evaluate_landmarks()

    def _measure_stain(self) -> None:
        measure = partial(histology.morphology, image=self._sync_current_image().name)
        self.panel.run_function(measure, self._on_stain_measured)

    def _on_stain_measured(self, assay: AnnData) -> None:
        measured = build_call(histology.morphology, TISSUE, image=self.image_choice.currentData())
        call = build_call(io.with_modality, TISSUE, MORPHOLOGY, measured)
        replace_tissue(self.layer, io.with_modality(self.tissue, MORPHOLOGY, assay), call)
        self.panel.refresh_candidates()
        self.panel.refresh_status("Added the modality morphology; select it on the Domains page.")


def _read_image(tissue: MuData, path: Path, section: str | None) -> TissueImage:
    report_progress("Reading the image", 0)
    image = build_positioned_image(tissue, path, section=section)
    image.load(image.levels[-1])  # cached, so that showing it is quick
    return image
