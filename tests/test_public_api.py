"""The docstrings of the public functions."""

import inspect
import re
from importlib.metadata import version

import pytest

import napari_cosmos as nc

FUNCTIONS = {
    f"{namespace.__name__.replace('napari_cosmos', 'nc')}.{name}": function
    for namespace in (nc, nc.datasets, nc.histology, nc.io, nc.metrics, nc.pl, nc.pp, nc.tl)
    for name in namespace.__all__
    if inspect.isfunction(function := getattr(namespace, name))
}


def parse_sections(function):
    _, *parts = re.split(r"(?m)^(\w[\w ]*)\n-+\n", inspect.getdoc(function) or "")
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_describes_parameters_and_result(name):
    signature, sections = inspect.signature(FUNCTIONS[name]), parse_sections(FUNCTIONS[name])
    headings = re.findall(r"(?m)^(\S[^:\n]*?)(?: :.*)?$", sections.get("Parameters", ""))
    documented = {parameter.strip(" *") for heading in headings for parameter in heading.split(",")}
    assert documented == set(signature.parameters)
    assert ("Returns" in sections) == (signature.return_annotation not in (None, "None"))


@pytest.mark.parametrize(
    ("function", "params"), [(nc.tl.cosmos, nc.CosmosParams), (nc.tl.project, nc.StabMapParams)]
)
def test_help_shows_each_setting(function, params):
    text = inspect.getdoc(function)
    assert [name for name in params.get_settings() if not re.search(rf"\b{name}\b", text)] == []


def test_version_matches_the_distribution():
    assert nc.__version__ == version("napari-cosmos")
