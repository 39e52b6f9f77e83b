"""A layer's cell-type fractions: their legend and means, pies, figures and modality."""

import pandas as pd
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QWidget

from ..data.columns import FRACTIONS_PREFIX, list_label_keys
from ..data.fractions import get_fraction_colors, list_fraction_tables
from ..data.regions import get_region_names
from ..layers import fraction_calls
from ..layers.analyses import Analysis
from ..layers.pies import find_pie_view, find_shown_fractions, set_pies_enabled
from ..pl.colors import get_title
from .qt_utils import (
    ChoiceBox,
    catch_errors,
    create_button,
    create_checkbox,
    create_column,
    create_label,
    create_row,
    elide_text,
    format_tooltip,
)
from .selection_panel import SelectionPanel

VISIBLE_ROW_COUNT, SWATCH_PIXELS = 7, 14
# Keys of the grouping choice, whose other keys are column names.
SELECTION, REGIONS = 0, 1


def _create_swatch(color: str) -> QIcon:
    (pixmap := QPixmap(SWATCH_PIXELS, SWATCH_PIXELS)).fill(QColor(color))
    (icon := QIcon(pixmap)).addPixmap(pixmap, QIcon.Mode.Selected)  # Qt would tint it
    return icon


class FractionsView(QWidget):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self._panel = panel
        self._selected_cells: pd.Index | None = None
        self.table_choice = ChoiceBox({}, "The references' column of cell types.", min_length=4)
        self.title = create_label()
        self.types = QListWidget()
        self.types.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.types.setStyleSheet("QListWidget::item { padding: 0; min-height: 0 }")
        self.pies = create_checkbox(
            "Pies when zoomed in",
            "Draw a pie for each spot while a fraction or its label is shown.",
        )
        self.pie_button = create_button("Pie map", "Plot the pies of the spots in view.")
        self.grouping = ChoiceBox({}, "The groups whose composition is plotted.", min_length=4)
        self.composition_button = create_button("Composition", "Plot each group's mean fractions.")
        self.modality_button = create_button(
            "Add as modality", "Offer the fractions as a modality for finding domains."
        )
        create_column(
            create_row((self.title, 2), self.table_choice),
            self.types,
            create_row(self.pies, (self.pie_button, 0)),
            create_row(self.grouping, (self.composition_button, 0), (self.modality_button, 0)),
            parent=self,
        )

        self.table_choice.key_changed.connect(lambda key: self.show_fractions(key))
        self.types.itemClicked.connect(self._color_by_type)
        self.types.itemActivated.connect(self._color_by_type)
        self.pies.clicked.connect(self._set_pies_enabled)
        panel.connect_analysis(self.pie_button, self._build_pie_map)
        panel.connect_analysis(self.composition_button, self._build_composition)
        self.modality_button.clicked.connect(self._add_modality)
        panel.refreshed.connect(self.refresh_view)
        panel.inspected.connect(self._show_selection)

    @property
    def key(self) -> str | None:
        """The chosen table of `obsm`."""
        return self.table_choice.currentData()

    def show_fractions(self, key: str, *, color_by_type: bool = True) -> None:
        """Choose the table `key`, enable its pies, and color by its most abundant type."""
        self.refresh_view()
        self.table_choice.select_key(key)
        self._set_pies_enabled(is_enabled=True)
        if color_by_type:
            self._panel.colors.color_by(f"{key}:{self._panel.tissue.obsm[key].mean().idxmax()}")
        self.refresh_view()

    def refresh_view(self) -> None:
        panel = self._panel
        tables = list_fraction_tables(panel.tissue) if panel.has_cells else {}
        self.table_choice.set_items({key: key.removeprefix(FRACTIONS_PREFIX) for key in tables})
        self.table_choice.setVisible(len(tables) > 1)
        self.setVisible(bool(tables))
        if not tables:
            return
        # The list is the legend of the pies.
        self.table_choice.select_key(find_shown_fractions(panel.layer) or self.key)
        groupings: dict[object, str] = {SELECTION: "Selection"} if panel.selection else {}
        groupings |= {key: get_title(key, panel.tissue) for key in list_label_keys(panel.tissue)}
        groupings |= {REGIONS: "Drawn regions"} if get_region_names(panel.tissue) else {}
        self.grouping.set_items(groupings or {None: "No groups"})
        self.composition_button.setEnabled(bool(groupings))
        self.pies.setChecked(find_pie_view(panel.layer, panel.viewer) is not None)
        self._list_types(str(self.key))

    def _show_selection(self, cells: pd.Index | None) -> None:
        self._selected_cells = cells
        self.refresh_view()

    def _list_types(self, key: str) -> None:
        """List the types by their mean fraction in the selection, or else in the tissue."""
        panel, cells = self._panel, self._selected_cells
        table, scope = panel.tissue.obsm[key], "the tissue"
        if cells is not None and panel.selection is not None:
            table, scope = table[table.index.isin(cells)], elide_text(panel.selection.title, 30)
        self.title.setText(f"Mean fractions in {scope}")
        colors = dict(zip(table.columns, get_fraction_colors(panel.tissue, key), strict=True))
        means = table.mean().fillna(0).sort_values(ascending=False, kind="stable")
        # Items are updated in place, which preserves the scroll position.
        if self.types.count() != len(means):
            self.types.clear()
            self.types.addItems([""] * len(means))
        for row, (name, mean) in enumerate(means.items()):
            if item := self.types.item(row):
                item.setText(f"{mean:.0%}  {name}")
                item.setToolTip(format_tooltip(f"Click to color by the fraction of {name}."))
                item.setIcon(_create_swatch(colors[name]))
                item.setData(Qt.ItemDataRole.UserRole, f"{key}:{name}")
                item.setSelected(panel.color_key == f"{key}:{name}")
        row_count = min(len(means), VISIBLE_ROW_COUNT + 0.5)
        self.types.setFixedHeight(int(row_count * self.types.sizeHintForRow(0)) + 6)

    def _color_by_type(self, item: QListWidgetItem) -> None:
        self._panel.colors.color_by(item.data(Qt.ItemDataRole.UserRole))

    def _set_pies_enabled(self, is_enabled: bool) -> None:
        set_pies_enabled(self._panel.layer, self._panel.viewer, is_enabled=is_enabled)

    def _build_pie_map(self) -> Analysis:
        return fraction_calls.build_pie_map(str(self.key), self._panel.layer, self._panel.viewer)

    def _build_composition(self) -> Analysis:
        key, grouping, selection = str(self.key), self.grouping.currentData(), self._panel.selection
        if isinstance(grouping, str):
            return fraction_calls.build_label_composition(key, grouping)
        regions = (
            {selection.title: selection.where} if selection and grouping == SELECTION else None
        )
        return fraction_calls.build_region_composition(key, regions)

    def _add_modality(self) -> None:
        with catch_errors(self._panel.show_error):
            name = fraction_calls.add_fraction_modality(self._panel.layer, str(self.key))
            self._panel.refresh_candidates()
            self._panel.progress.set_status(f"Added the modality {name}; select it in Domains.")
