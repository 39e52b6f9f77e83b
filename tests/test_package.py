"""Dependencies are declared, and heavy libraries are imported lazily."""

import ast
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from npe2 import PluginManifest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import napari_cosmos as nc
from napari_cosmos.widgets.viewer import has_display

PACKAGE = Path(nc.__file__).parent
QT = {"qtpy", "PyQt5", "PyQt6", "PySide6"}


def list_loaded_modules(code):
    script = f"{code}\nimport sys; print(*{{name.split('.')[0] for name in sys.modules}})"
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(process.stdout.split())


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import napari_cosmos, napari_cosmos.cli", {"torch", "scanpy", "numpy", "napari", *QT}),
        ("import napari_cosmos.layers.hooks", {"torch", "scanpy", "squidpy", *QT}),
        (
            "import napari_cosmos.core.cosmos.training",
            {"anndata", "mudata", "scanpy", "napari", *QT},
        ),
        ("import napari_cosmos.core.stabmap.transfer", {"anndata", "torch", "napari", *QT}),
        (
            "import napari_cosmos as nc\n"
            "reference = {'r': nc.datasets.synthetic_reference(99)}\n"
            "tissue = nc.datasets.synthetic_tissue(99, image=False)\n"
            "nc.tl.project(tissue, reference, label='cell_type')",
            {"torch", "scanpy", "numba", "napari", *QT},
        ),
        (
            "import napari_cosmos as nc\n"
            "nc.tl.cosmos(nc.datasets.synthetic_tissue(99, image=False), max_epochs=2)",
            {"umap", "pynndescent", "scanpy", "squidpy", "napari", *QT},
        ),
    ],
)
def test_import_defers_heavy_libraries(code, absent):
    assert not list_loaded_modules(code) & absent


@pytest.mark.skipif(not has_display(), reason="no display; make test starts Xvfb")
def test_napari_lists_the_plugin_without_importing_it():
    loaded = list_loaded_modules(
        "import napari, npe2\n"
        "napari.Viewer(show=False).close()\n"
        "assert 'napari-cosmos' in npe2.PluginManager.instance()"
    )
    assert not loaded & {"napari_cosmos", "torch", "anndata", "mudata"}


def list_imported_libraries(directory):
    """Return the top-level modules that `directory` imports, outside the standard library."""
    names = set()
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module.split(".")[0])
    return names - sys.stdlib_module_names - {"napari_cosmos"}


def test_core_imports_only_the_libraries_of_a_gpu_server():
    allowed = {"torch", "torch_geometric", "numpy", "scipy", "sklearn", "joblib", "threadpoolctl"}
    assert {"torch"} <= list_imported_libraries(PACKAGE / "core") <= allowed


def test_dependencies_match_imports():
    modules = list_imported_libraries(PACKAGE)
    providers = packages_distributions()
    imported = {canonicalize_name(name) for module in modules for name in providers[module]}
    requirements = map(Requirement, requires("napari-cosmos"))
    declared = {requirement.name for requirement in requirements if requirement.marker is None}
    # tifffile decodes slides with imagecodecs, pandas reads Parquet with pyarrow, and the numba
    # floor constrains the resolver.
    assert declared == imported | {"imagecodecs", "numba", "pyarrow"}


def test_manifest_commands_are_importable():
    manifest = PluginManifest.from_distribution("napari-cosmos")
    manifest.validate_imports()
    assert len(manifest.contributions.commands) == 9
