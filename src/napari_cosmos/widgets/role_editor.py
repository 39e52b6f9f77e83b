"""The Load tab's view of the roles of one input's columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLineEdit, QWidget

from ..io.column_roles import Role
from .qt_utils import (
    ChoiceBox,
    CollapsibleSection,
    create_column,
    create_form_layout,
    create_secondary_label,
)
from .table_view import TableView

ROLE_LABELS = {
    Role.FEATURE: "Feature",
    Role.CONTROL: "Control",
    Role.STAIN: "Stain",
    Role.LABEL: "Label",
    Role.ANNOTATION: "Annotation",
    Role.IN_TISSUE: "In-tissue flag",
    Role.IDENTIFIER: "Cell name",
    Role.X: "X",
    Role.Y: "Y",
}
TABLE_HEIGHT = 170


@dataclass
class RoleEditorState:
    """What an editor shows, which outlasts it as the input list is rebuilt after each change."""

    is_expanded: bool = False
    query: str = ""
    column: str | None = None


def describe_roles(roles: Sequence[tuple[str, Role]]) -> str:
    """Name the axes and count the other non-features, as in "X: x_um; Y: y_um; 2 stains"."""
    phrases = [
        f"{ROLE_LABELS[axis]}: {name}"
        for axis in (Role.X, Role.Y)
        for name, role in roles
        if role == axis
    ]
    counts = Counter(role for _, role in roles)
    for role in (Role.CONTROL, Role.STAIN, Role.LABEL, Role.ANNOTATION, Role.IN_TISSUE):
        if count := counts[role]:
            phrases.append(f"{count:,} {ROLE_LABELS[role].lower()}{'s' if count > 1 else ''}")
    return "; ".join(phrases)


class RoleEditor(QWidget):
    role_chosen = Signal(str, str)
    """A column's name and its new role."""

    def __init__(self, roles: Sequence[tuple[str, Role]], state: RoleEditorState) -> None:
        super().__init__()
        self._roles, self._state = pd.DataFrame(roles, columns=["Column", "Role"]), state
        self.search = QLineEdit(state.query)
        self.search.setPlaceholderText("Find a column")
        self.table = TableView(fills_width=True)
        self.table.setFixedHeight(TABLE_HEIGHT)
        labels = {role.value: label for role, label in ROLE_LABELS.items()}
        self.role = ChoiceBox(labels, "The selected column's role. Only features are analysed.")
        create_form_layout(role_row := QWidget()).addRow("Role", self.role)
        self.section = CollapsibleSection("Columns", self.search, self.table, role_row)
        summary = describe_roles(roles)
        create_column(
            *([create_secondary_label(summary)] if summary else []), self.section, parent=self
        )

        self.table.picked.connect(self._select_column)
        self.search.textChanged.connect(self._filter_columns)
        self.role.key_changed.connect(lambda role: self.role_chosen.emit(state.column, role))
        if state.is_expanded:
            self.section.button.click()
        self.section.button.clicked.connect(self._toggle_state)
        self._filter_columns(state.query)

    def _toggle_state(self) -> None:
        self._state.is_expanded = not self._state.is_expanded

    def _filter_columns(self, query: str) -> None:
        self._state.query = query
        shown = self._roles[self._roles["Column"].str.contains(query, case=False, regex=False)]
        self.table.show_table(shown.assign(Role=shown["Role"].map(ROLE_LABELS)))
        self.role.setEnabled(not shown.empty)
        if not shown.empty:
            self.table.selectRow(int((shown["Column"] == self._state.column).argmax()))

    def _select_column(self, index: int) -> None:
        self._state.column, role = self._roles.loc[index]
        self.role.select_key(str(role))
