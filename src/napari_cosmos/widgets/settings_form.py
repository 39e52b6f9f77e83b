"""The form for a method's settings, built from their own description."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, LineEdit
from magicgui.widgets.bases import ValueWidget
from qtpy.QtWidgets import QWidget

from ..core.settings import PRESET_HELP, Params, Setting
from .qt_utils import create_form_layout, create_label, format_tooltip, ignore_wheel

UNSET_TEXT = {
    "n_domains": "Automatic",
    "resolution": "Not used",
    "root": "Automatic",
    "smoothing": "Automatic",
}
DECIMALS_AND_STEP = {"alpha": (3, 0.01), "learning_rate": (5, 0.001)}


class SettingsForm[P: Params](QWidget):
    def __init__(self, method: type[P], excluded_fields: Collection[str] = ()) -> None:
        super().__init__()
        self._method, self._settings = method, method.get_settings()
        self.fields = {name: _create_field(name, each) for name, each in self._settings.items()}
        self._presets, tooltip = method.get_presets(), format_tooltip(PRESET_HELP)
        self.preset = ComboBox(choices=list(self._presets), label="Preset", tooltip=tooltip)
        form = create_form_layout(self)
        for field in (self.preset, *self.fields.values()):
            ignore_wheel(field.native)
            if field.name not in excluded_fields:
                label = create_label(field.label, wrap=False)
                label.setToolTip(field.tooltip or "")
                form.addRow(label, field.native)
        self.preset.changed.connect(self._apply_preset)

    def link_exclusive_fields(self, first: str, second: str) -> None:
        """Clear either field when the other is set."""
        self.fields[first].changed.connect(lambda value: self._clear_field(second, value))
        self.fields[second].changed.connect(lambda value: self._clear_field(first, value))

    def get_value(self, name: str) -> Any:
        value = self._settings[name].kind(self.fields[name].value)
        return None if name in UNSET_TEXT and not value else value

    def get_params(self) -> P:
        for field in self.fields.values():
            if isinstance(field, FloatSpinBox):  # a button click may leave typed text uncommitted
                field.native.interpretText()
        return self._method(**{name: self.get_value(name) for name in self.fields})

    def set_params(self, params: P) -> None:
        """Show a run's settings, except its device, which may not exist on this machine."""
        values = asdict(params)
        matching = [name for name, each in self._presets.items() if each.items() <= values.items()]
        self.preset.value = matching[-1]
        for name in values.keys() - {"device"}:
            self._set_value(name, values[name])

    def _apply_preset(self, preset: str) -> None:
        params = self._method.from_preset(preset)
        for name in set().union(*self._presets.values()):
            self._set_value(name, getattr(params, name))

    def _clear_field(self, name: str, other_value: float) -> None:
        if other_value:
            self._set_value(name, None)

    def _set_value(self, name: str, value: Any) -> None:
        self.fields[name].value = self._settings[name].kind() if value is None else value


def _create_field(name: str, setting: Setting) -> ValueWidget:
    tooltip = format_tooltip(setting.help)
    common: dict[str, Any] = {"name": name, "label": setting.label, "tooltip": tooltip}
    field: ValueWidget
    if setting.choices:
        field = ComboBox(choices=list(setting.choices), **common)
    elif setting.kind is bool:
        field = CheckBox(**common)
        field.native.setText("")
    elif setting.kind is str:
        field = LineEdit(**common)
        field.native.setPlaceholderText(UNSET_TEXT.get(name, ""))
    else:
        # For whole numbers too, as magicgui's SpinBox cannot show text instead of 0.
        decimals, step = DECIMALS_AND_STEP.get(name, (2, 0.1) if setting.kind is float else (0, 1))
        field = FloatSpinBox(step=step, **common)
        field.native.setDecimals(decimals)
        field.native.setRange(0 if name in UNSET_TEXT else setting.limits[0], setting.limits[1])
        field.native.setSpecialValueText(UNSET_TEXT.get(name, ""))
        field.native.setKeyboardTracking(False)  # typing 12 must not first emit 1
    field.value = setting.kind() if setting.default is None else setting.default
    return field
