"""Open napari with the workspace docked."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..core.errors import CosmosError

if TYPE_CHECKING:
    from anndata import AnnData
    from mudata import MuData
    from napari import Viewer
    from spatialdata import SpatialData

    from ..layers.frames import LayerData

MIN_WINDOW_SIZE = (1400, 880)


def has_display() -> bool:
    if os.environ.get("QT_QPA_PLATFORM") == "offscreen":
        return False
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def view(tissue: MuData | AnnData | SpatialData, *, block: bool = True) -> Viewer:
    """Show a tissue in napari, with the workspace docked beside it.

    Parameters
    ----------
    tissue
        A MuData, which is shown as it is, or an AnnData or SpatialData object, which is
        converted to a new MuData by `nc.read`.
    block
        In a script, wait until the window is closed.

    Returns
    -------
    The napari viewer.

    Notes
    -----
    A run in the window writes its results into the MuData in `metadata["tissue"]` of the Points
    layer. For a MuData that is `tissue` itself, unless points are deleted, the layer is
    duplicated or modalities are added. An AnnData or SpatialData object does not receive them.

    Examples
    --------
    >>> viewer = nc.view(adata, block=False)
    >>> layer = viewer.layers[-1]
    >>> layer.metadata["tissue"].obs["cosmos_domain"]  # after a run
    """
    from anndata import AnnData
    from mudata import MuData

    from ..io import read
    from ..layers.points import build_layer_data

    # spatialdata is slow to import, and is already imported if `tissue` is one of its objects.
    spatial_data_type = getattr(sys.modules.get("spatialdata"), "SpatialData", ())
    if not isinstance(tissue, (MuData, AnnData, spatial_data_type)):
        raise CosmosError(
            "tissue must be a MuData, an AnnData or a SpatialData object, "
            f"not {type(tissue).__name__}; open files with nc.read."
        )
    mudata = tissue if isinstance(tissue, MuData) else read(tissue)
    return view_layers(build_layer_data(mudata), block=block)


def view_layers(layers: Iterable[LayerData], *, block: bool = True) -> Viewer:
    if not has_display():  # Qt would abort the process
        raise CosmosError("There is no display to open napari on; napari-cosmos run needs none.")
    import napari

    from ..data.tissue import is_projected, is_trained
    from ..layers.arrangement import add_layers
    from ..layers.points import get_layer_tissue

    try:
        viewer = napari.Viewer()
    except ImportError as error:
        message = 'napari cannot load Qt; pip install "napari[pyside6]" adds it.'
        raise CosmosError(message) from error
    from .workspace import show_workspace

    tissue = get_layer_tissue(add_layers(viewer, layers))
    has_only_cell_types = is_projected(tissue) and not is_trained(tissue)
    show_workspace(viewer, "Cell types" if has_only_cell_types else "Domains")
    _enlarge_window(viewer)
    viewer.reset_view()
    if block:
        napari.run()
    return viewer


def _enlarge_window(viewer: Viewer) -> None:
    """Enforce a minimum size, as a panel can leave no canvas at napari's default size."""
    from qtpy.QtCore import QSize
    from qtpy.QtWidgets import QApplication

    if (screen := QApplication.primaryScreen()) is not None:
        minimum = QSize(*MIN_WINDOW_SIZE).boundedTo(screen.availableSize())
        size = QSize(*viewer.window.geometry()[2:]).expandedTo(minimum)
        viewer.window.resize(size.width(), size.height())
