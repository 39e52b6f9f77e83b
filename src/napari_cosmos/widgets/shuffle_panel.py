"""The page that makes the paper's shuffle simulation from an annotated layer."""

from qtpy.QtWidgets import QListWidget, QPushButton, QWidget

from ..data.columns import get_labels, is_quantity
from ..data.tissue import SPATIAL, coordinates
from ..datasets import shuffle_simulation
from ..histology import microns_per_unit, set_units
from ..layers.arrangement import add_layers
from ..layers.points import build_layer_data, get_layer_tissue
from ..pl.colors import get_title, list_colorable_columns
from .page import Page
from .qt_utils import ChoiceBox, catch_errors, create_form_layout, create_label
from .selection_panel import SelectionPanel

EXPLANATION = (
    "Makes two modalities from one. In each, the points of the regions that you select swap their "
    "profiles, so that only both together show every border."
)


class ShufflePanel(Page):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__(panel)
        self.modality, self.annotation = ChoiceBox(), ChoiceBox()
        self.groups = [QListWidget(), QListWidget()]
        self.make_button = QPushButton("Make simulation")
        self._regions: list[object] = []

        form = create_form_layout(content := QWidget())
        form.addRow(create_label(EXPLANATION))
        form.addRow("Modality", self.modality)
        form.addRow("Annotation", self.annotation)
        for number, group in enumerate(self.groups, start=1):
            group.setSelectionMode(QListWidget.SelectionMode.MultiSelection)
            group.setMaximumHeight(90)
            form.addRow(f"Shuffle in omics{number}", group)
        form.addRow(self.make_button)
        self._set_layout(content)

        self.annotation.currentIndexChanged.connect(self._show_regions)
        self.make_button.clicked.connect(self._make_simulation)
        self._refresh_layer()

    def describe_state(self) -> str:
        return "" if self.annotation.count() else "Open a section with annotated regions."

    def _refresh_candidates(self) -> None:
        modalities, keys = [], []
        if (layer := self.layer) is not None:
            tissue = get_layer_tissue(layer)
            modalities = list(tissue.mod)
            keys = [k for k in list_colorable_columns(tissue) if not is_quantity(tissue.obs[k])]
        self.modality.set_items({name: name for name in modalities})
        self.annotation.set_items({key: get_title(key, tissue) for key in keys})
        self._show_regions()
        self._enable_controls()

    def _enable_controls(self) -> None:
        self.make_button.setEnabled(self.annotation.count() > 0 and not self.runner.is_busy)

    def _show_regions(self) -> None:
        layer, key, self._regions = self.layer, self.annotation.currentData(), []
        if layer is not None and key:
            self._regions = list(get_labels(get_layer_tissue(layer), key).cat.categories)
        for group in self.groups:
            group.clear()
            group.addItems(list(map(str, self._regions)))

    def _make_simulation(self) -> None:
        if (layer := self.layer) is None:
            return
        tissue, key = get_layer_tissue(layer), self.annotation.currentData()
        shuffled = [[self._regions[i.row()] for i in g.selectedIndexes()] for g in self.groups]
        with catch_errors(self.panel.show_error):
            section = tissue.mod[self.modality.currentText()].copy()
            section.obs[key] = tissue.obs[key]
            section.obsm[SPATIAL] = coordinates(tissue, section.obs_names)
            simulation = shuffle_simulation(section, key, shuffled)
            set_units(simulation, microns_per_unit(tissue))
            added = add_layers(self.viewer, build_layer_data(simulation, "shuffle simulation")[-1:])
            layer.visible = False
            self.progress.set_status(f"Added the layer {added.name}.")
