"""A list of the viewer's tissue layers."""

from napari.components import LayerList
from napari.layers import Points
from qtpy.QtCore import Signal

from ..data.tissue import has_coordinates, is_trained
from ..layers.pairing import is_same_section
from ..layers.points import get_layer_tissue, has_tissue
from .qt_utils import ChoiceBox


class LayerChoice(ChoiceBox):
    """Switches to a newly opened section or result, but not to another assay of this section."""

    chosen = Signal()
    others_changed = Signal()

    def __init__(self, layers: LayerList) -> None:
        super().__init__(min_length=4)
        self._layers = layers
        self._tissue_layers: list[Points] = []
        self._is_paused = False
        self.layer: Points | None = None
        self.setPlaceholderText("No tissue")
        self.currentIndexChanged.connect(lambda row: self._set_layer(self._tissue_layers[row]))
        for event in (layers.events.inserted, layers.events.removed, layers.events.renamed):
            event.connect(self._list_layers)
        self._list_layers()

    def select_layer(self, layer: Points) -> None:
        self.setCurrentIndex(self._tissue_layers.index(layer))

    def set_paused(self, is_paused: bool) -> None:
        """List no layers while `is_paused` is true."""
        self._is_paused = is_paused
        self._list_layers()

    def _set_layer(self, layer: Points | None) -> None:
        self.layer = layer
        self.chosen.emit()

    def _list_layers(self) -> None:
        tissue_layers = [] if self._is_paused else list(filter(has_tissue, self._layers))
        layer = self.layer if self.layer in tissue_layers else None
        # The list is disabled while a job runs, and the selection must not change then.
        if layer is None or self.isEnabled():
            for new in tissue_layers:
                if layer is None or (new not in self._tissue_layers and _should_switch(new, layer)):
                    layer = new
        changed = set(tissue_layers) != set(self._tissue_layers)
        self._tissue_layers = tissue_layers
        self.set_items({each.name: each.name for each in tissue_layers})
        self.select_key(layer and layer.name)
        if layer != self.layer:
            self._set_layer(layer)
        elif changed:
            self.others_changed.emit()


def _should_switch(new: Points, current: Points) -> bool:
    current_tissue, new_tissue = get_layer_tissue(current), get_layer_tissue(new)
    if not (has_coordinates(current_tissue) and has_coordinates(new_tissue)):
        return has_coordinates(new_tissue)
    return is_trained(new_tissue) or not is_same_section(current_tissue, new_tissue)
