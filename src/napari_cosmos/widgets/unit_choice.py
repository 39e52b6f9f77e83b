"""Show whether the layer holds cells, spots or bins, and let the user override it."""

from qtpy.QtWidgets import QWidget

from .. import pp
from ..operations.calls import TISSUE, build_call
from ..pp.observation_units import UNIT_NAMES, ObservationUnit
from .job_panel import JobPanel
from .qt_utils import ChoiceBox, create_column, create_row, create_secondary_label


class UnitChoice(QWidget):
    def __init__(self, panel: JobPanel) -> None:
        super().__init__()
        self._panel = panel
        self.unit = ObservationUnit("cells", "no layer is open")
        labels = {None: "Detect"} | {name: name.capitalize() for name in UNIT_NAMES}
        tooltip = "Spots and bins mix several cells, so they get the fraction of each cell type."
        self.choice, self.description = ChoiceBox(labels, tooltip, 6), create_secondary_label()
        create_column(create_row(self.description, (self.choice, 0)), parent=self)
        self.choice.key_changed.connect(self._override_unit)

    def refresh_unit(self) -> None:
        self.setVisible(has_cells := self._panel.has_cells)
        if has_cells:
            self.unit = pp.detect_observation_unit(self._panel.tissue)
            self.choice.select_key(self.unit.name if self.unit.is_explicit else None)
            self.description.setText(self.unit.description)

    def _override_unit(self, name: str | None) -> None:
        self._panel.compute(build_call(pp.set_observation_unit, TISSUE, name))
