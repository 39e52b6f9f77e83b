"""Ask which files to open, and where to save."""

from pathlib import Path

from napari.layers import Points
from napari.utils.history import get_open_history, update_open_history
from qtpy.QtWidgets import QFileDialog, QWidget

from ..core.errors import CosmosError
from ..data.tissue import get_source_paths
from ..io.registry import INPUT_SUFFIXES
from ..layers.points import get_layer_tissue

# The label of each suffix.
Formats = dict[str, str]
RESULT_FORMATS = {
    ".h5mu": "Everything",
    ".h5ad": "One matrix for scanpy",
    ".zarr": "SpatialData",
    ".csv": "Table of results",
}


def ask_for_inputs(parent: QWidget, title: str) -> list[str]:
    formats = f"Assays, tables and images (*{' *'.join(INPUT_SUFFIXES)})"
    paths, _ = QFileDialog.getOpenFileNames(parent, title, get_default_directory(), formats)
    _record_directory(paths[0] if paths else "")
    return paths


def ask_for_file(parent: QWidget, title: str, formats: str) -> str:
    path, _ = QFileDialog.getOpenFileName(parent, title, get_default_directory(), formats)
    _record_directory(path)
    return path


def ask_for_directory(parent: QWidget) -> list[str]:
    title = "Open an instrument's output"
    path = QFileDialog.getExistingDirectory(parent, title, get_default_directory())
    _record_directory(path)
    return [path] if path else []


def ask_to_save(parent: QWidget, default_path: Path, formats: Formats) -> Path | None:
    """Return a new or confirmed path, or None if cancelled."""
    suffixes = sorted(formats, key=lambda suffix: suffix != default_path.suffix)
    filters = ";;".join(f"{formats[suffix]} (*{suffix})" for suffix in suffixes)
    file_name, name_filter = QFileDialog.getSaveFileName(parent, "Save", str(default_path), filters)
    if not file_name:
        return None
    _record_directory(file_name)
    if Path(file_name).suffix.lower() in formats:
        return Path(file_name)
    suffix = next((suffix for suffix in suffixes if suffix in name_filter), suffixes[0])
    # The dialog confirmed only the name without the suffix.
    if (path := Path(file_name + suffix)).exists():
        raise CosmosError(f"{path.name} exists; give its full name to replace it.")
    return path


def get_default_directory(layer: Points | None = None) -> str:
    """Return the directory of the layer's first file, or else the last one of napari's history."""
    files = [] if layer is None else list(get_source_paths(get_layer_tissue(layer)).values())
    return str(Path(files[0]).parent) if files else get_open_history()[0]


def _record_directory(path: str) -> None:
    """Add the directory of `path` to the history that is shared with napari's dialogs."""
    if path:
        update_open_history(path)
