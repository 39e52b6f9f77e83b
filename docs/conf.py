"""Sphinx configuration. `make docs` builds the site into build/docs."""

import inspect

from sphinx.util import logging

import napari_cosmos as nc

project = "napari-cosmos"
copyright = author = "napari-cosmos contributors"
release = nc.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
default_role = "literal"
highlight_language = "text"
myst_heading_anchors = 4
# Typographic quotes would corrupt the string values in docstrings.
smartquotes_action = "D"

autodoc_member_order = "bysource"
autodoc_typehints = "description"
# An operation's return annotation is its internal update, which callers never receive.
autodoc_typehints_description_target = "documented"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False

# The Markdown links follow the repository's layout, so that they work on GitHub.
LINK_REPLACEMENTS = {
    "](docs/": "](",
    "](../README.md": "](index.md",
    "](README.md": "](index.md",
    "](../CHANGELOG.md": "](changelog.md",
    "](CHANGELOG.md": "](changelog.md",
}


def rewrite_links(app, *event_arguments):
    source = event_arguments[-1]
    for repository_link, site_link in LINK_REPLACEMENTS.items():
        source[0] = source[0].replace(repository_link, site_link)


def iterate_public_objects(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from iterate_public_objects(value)
        else:
            yield f"{module.__name__}.{name}", value


def check_reference_coverage(app, env):
    """Warn of each public name that has no entry or no docstring, which fails `make docs`."""
    logger = logging.getLogger(__name__)
    for name, value in iterate_public_objects(nc):
        if name not in env.domains["py"].objects:
            logger.warning("%s is public, but is missing from docs/reference.rst", name)
        elif callable(value) and not value.__doc__:
            logger.warning("%s is public, but has no docstring", name)


def setup(app):
    app.connect("source-read", rewrite_links)
    app.connect("include-read", rewrite_links)
    app.connect("env-check-consistency", check_reference_coverage)
