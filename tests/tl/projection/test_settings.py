"""The static descriptions of `**settings` match `StabMapParams`."""

import inspect
import re
from typing import Literal, get_args, get_type_hints

import pytest

import napari_cosmos as nc

SETTINGS = nc.StabMapParams.get_settings()


@pytest.mark.parametrize("function", [nc.tl.project, nc.tl.stabmap])
def test_settings_annotation_matches_params(function):
    parameters = inspect.signature(function).parameters
    (typed_dict,) = get_args(parameters["settings"].annotation)
    expected = {
        name: Literal[setting.choices] if setting.choices else setting.kind
        for name, setting in SETTINGS.items()
        if name not in parameters
    }
    assert get_type_hints(typed_dict) == expected
    assert not typed_dict.__required_keys__


def test_project_docstring_lists_settings_with_preset_values():
    section = re.search(r"Other Parameters\n-+\n(.*?)\n\n", inspect.getdoc(nc.tl.project), re.S)[1]
    descriptions = dict(re.findall(r"(?m)^(\w+)\n((?: .*\n?)+)", section))
    assert descriptions.keys() == SETTINGS.keys() - {"seed"}
    for name, description in descriptions.items():
        expected = f"Default: {SETTINGS[name].default}."
        if name in nc.StabMapParams.PAPER:
            expected += f" Paper: {nc.StabMapParams.PAPER[name]}."
        assert " ".join(description.split()).endswith(expected)
