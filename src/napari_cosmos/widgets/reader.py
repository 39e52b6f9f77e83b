"""napari's reader hook. It imports Qt only if there is a window to keep responsive."""

from collections.abc import Callable, Sequence
from threading import current_thread, main_thread
from typing import Any

from napari import current_viewer

from ..layers import hooks
from ..layers.frames import LayerData


def get_reader(path: hooks.Paths) -> Callable[[hooks.Paths], Sequence[tuple[Any, ...]]] | None:
    return hooks.get_reader(path, _read_layers)


def _read_layers(path: hooks.Paths) -> list[LayerData]:
    if current_viewer() is None or current_thread() is not main_thread():
        return hooks.read_layers(path)
    from .modal_job import run_modal_job

    return run_modal_job("Opening", lambda: hooks.read_layers(path)) or []
