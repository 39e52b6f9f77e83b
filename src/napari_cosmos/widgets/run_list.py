"""Keep runs, and compare them with the displayed labels."""

from collections.abc import Callable

from qtpy.QtWidgets import QLineEdit, QWidget

from .. import tl
from ..data.columns import list_label_keys
from ..data.tissue import DOMAIN, is_trained, make_unused_name
from ..layers import analyses
from ..operations.calls import TISSUE, build_call
from ..pl.colors import get_title
from ..tl.kept_runs import runs
from .qt_utils import ChoiceBox, create_button, create_column, create_row
from .selection_panel import SelectionPanel


class RunList(QWidget):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self.panel = panel
        self.run_name = QLineEdit()
        self.run_name.setPlaceholderText("Name for this run")
        self.keep_button = create_button(
            "Keep run", "Store a copy that later runs do not overwrite."
        )
        self.other = ChoiceBox(min_length=3)
        self.other.setPlaceholderText("No other run or labels")
        self.compare_button = create_button("Compare", "Compare with the displayed labels.")
        self.restore_button = create_button("Restore", "Make this kept run the current one.")
        self.remove_button = create_button("Delete", "Delete this kept run.")
        create_column(
            create_row(self.run_name, (self.keep_button, 0)),
            self.other,
            create_row(self.compare_button, self.restore_button, self.remove_button),
            parent=self,
        )

        panel.refreshed.connect(self._list_runs)
        self.other.currentIndexChanged.connect(self._enable_controls)
        for signal in (self.keep_button.clicked, self.run_name.returnPressed):
            signal.connect(self._keep_run)
        panel.connect_analysis(self.compare_button, self._build_comparison)
        self.restore_button.clicked.connect(lambda: self._apply_to_run(tl.restore_run, DOMAIN))
        self.remove_button.clicked.connect(lambda: self._apply_to_run(tl.remove_run, None))

    @property
    def _selected_run(self) -> str:
        named = {column: name for name, column in runs(self.panel.tissue).items()}
        return named.get(self.other.currentData(), "")

    def _list_runs(self) -> None:
        tissue, key = self.panel.tissue, self.panel.labels_key
        others = [*runs(tissue).values(), *list_label_keys(tissue)]
        self.other.set_items({other: get_title(other, tissue) for other in others if other != key})
        self._enable_controls()

    def _enable_controls(self) -> None:
        self.keep_button.setEnabled(is_trained(self.panel.tissue))
        self.compare_button.setEnabled(self.other.count() > 0)
        for each in (self.restore_button, self.remove_button):
            each.setEnabled(bool(self._selected_run))

    def _keep_run(self) -> None:
        name = self.run_name.text().strip() or make_unused_name("run", runs(self.panel.tissue))
        self.run_name.clear()
        self.panel.compute(build_call(tl.keep_run, TISSUE, name))

    def _apply_to_run(self, action: Callable[..., None], color_by: str | None) -> None:
        self.panel.compute(build_call(action, TISSUE, self._selected_run), color_by)

    def _build_comparison(self) -> analyses.Analysis:
        return analyses.build_comparison(self.panel.labels_key, self.other.currentData())
