"""A layer's history, as API calls that reproduce it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import histology, io
from ..data.joining import join, take_snapshot
from ..data.records import get_record
from ..data.section_record import get_section_column
from ..data.tissue import REGIONS, has_coordinates
from ..histology.record import get_stated_microns, list_tissue_images
from ..histology.tissue_image import VENDOR
from ..io.output_file import OutputFile
from ..io.writing import write
from ..operations.calls import TISSUE, Call, Output, build_call
from .region_calls import build_region_calls

# Key of `layer.metadata`
CALL_HISTORY = "call_history"
PREAMBLE = '''"""Reproduce a napari-cosmos analysis, in an output directory next to this file."""

{standard_imports}from pathlib import Path

{imports}import napari_cosmos as nc

HERE = Path(__file__).parent
OUT = HERE / f"{{Path(__file__).stem}}-output"
OUT.mkdir(exist_ok=True)

'''


@dataclass(frozen=True, eq=False)
class CallHistory:
    """Immutable, because a duplicated layer shares it."""

    source: Call | MuData
    """The call that read the tissue, or a snapshot if it came from memory."""
    cells: pd.Index
    modalities: frozenset[str]
    calls: tuple[Call, ...] = ()
    revision: object = None
    """Replaced by each operation that changes the tissue."""
    saved_states: set[object] = field(default_factory=set)
    """The states that were opened or saved; shared by all versions of this history."""

    @classmethod
    def from_tissue(cls, tissue: MuData, source: Call | None) -> CallHistory:
        history = cls(source or take_snapshot(tissue), tissue.obs_names, frozenset(tissue.mod))
        history.mark_saved(tissue, tissue.n_obs if has_coordinates(tissue) else 0)
        return history

    def mark_saved(self, tissue: MuData, point_count: int) -> None:
        self.saved_states.add(self._get_state(tissue, point_count))

    def is_saved(self, tissue: MuData, point_count: int) -> bool:
        return self._get_state(tissue, point_count) in self.saved_states

    def _get_state(self, tissue: MuData, point_count: int) -> object:
        """Regions, alignments, sections and points are edited without an operation."""
        areas = get_record(tissue.uns, REGIONS).get("regions", "[]")
        images = [(image.name, image.matrix.tobytes()) for image in list_tissue_images(tissue)]
        layout = get_section_column(tissue), point_count
        return self.revision, areas, frozenset(images), layout, frozenset(tissue.mod)

    def build_load_call(self, name: str, assay: AnnData) -> Any:
        """Return the call that loads modality `name` in another layer's script."""
        source = self.source
        if isinstance(source, Call) and not self.calls and not source.options:
            function = io.read_unplaced if source.function is io.read else source.function
            return replace(source, function=function, item=name)
        return Call(io.join, (join({name: assay}),), item=name)

    def append_calls(
        self, cells: pd.Index, modalities: Iterable[str], calls: Iterable[Call], external: Any = ()
    ) -> CallHistory:
        """Return a history with `calls`, run on `cells` after joining `external` modalities."""
        added = {name: external[name] for name in external if name not in self.modalities}
        deleted_cells = [] if self.cells.equals(cells) else list(self.cells.difference(cells))
        if added or deleted_cells:
            inputs = [TISSUE, added] if added else [TISSUE]
            calls = build_call(io.join, *inputs, without=deleted_cells or None, into=TISSUE), *calls
        calls = (*self.calls, *calls)
        return replace(self, cells=cells, modalities=frozenset(modalities), calls=calls)

    def make_output(self, title: str, suffix: str) -> Output:
        """Return an output with a unique, numbered file name."""
        number = 1 + sum(isinstance(each, Output) for call in self.calls for each in call.arguments)
        stem = "-".join(re.findall(r"[^\W_]+", title.lower()))
        return Output(f"{number:02}-{stem[:40]}{suffix}")


def build_geometry_calls(tissue: MuData, history: CallHistory) -> list[Call]:
    """Return calls that set the current units, images and regions, if `history` lacks them."""
    calls = []
    if microns := get_stated_microns(tissue.uns):
        calls.append(build_call(histology.set_units, TISSUE, microns))
    for image in reversed(list_tissue_images(tissue)):
        if not image.is_aligned:
            continue
        if image.path is not None and not image.is_missing:
            section = image.section if image.section in (image.section_names or ()) else None
            options: Any = {"matrix": image.matrix, "name": image.name, "section": section}
            calls.append(build_call(histology.add_image, TISSUE, image.path, **options))
        elif image.in_scanpy_layout and image.placed_by != VENDOR:
            calls.append(build_call(histology.align, TISSUE, image.matrix, image=image.name))

    latest = {_get_call_key(call): call for call in history.calls}
    calls = [c for c in calls if _format_call(c) != _format_call(latest.get(_get_call_key(c)))]
    return [*calls, *build_region_calls(tissue, history.calls)]


def _get_call_key(call: Call) -> tuple[object, ...]:
    return call.function, call.options.get("name"), call.options.get("image")


def _format_call(call: Call | None) -> str | None:
    return None if call is None else call.to_source(lambda _: "", Path())


def write_script(
    history: CallHistory, tissue: MuData, path: Path, *, overwrite: bool = False
) -> Sequence[Path]:
    """Write the script, and return the input files written for in-memory data."""
    output = OutputFile(path, (".py",), tissue, overwrite=overwrite)
    target = output.path
    geometry_calls = build_geometry_calls(tissue, history)
    history = history.append_calls(tissue.obs_names, tissue.mod, geometry_calls)
    saved: dict[int, Path] = {}
    on_failure = ExitStack()

    def write_input_file(data: MuData | AnnData) -> str:
        if id(data) not in saved:
            names = (target.with_name(f"{target.stem}-input{n}.h5mu") for n in count(1))
            saved[id(data)] = next(name for name in names if not name.exists())
            write(data if isinstance(data, MuData) else join({"data": data}), saved[id(data)])
            on_failure.callback(saved[id(data)].unlink)
        return saved[id(data)].name

    source = history.source
    load = replace(source if isinstance(source, Call) else Call(io.join, (source,)), into=TISSUE)
    calls = [load, *history.calls, build_call(io.write, TISSUE, Output("result.h5mu"))]
    with on_failure:
        body = "".join(f"{call.to_source(write_input_file, target.parent)}\n" for call in calls)
        preamble = PREAMBLE.format(
            standard_imports="from getpass import getuser\n" if "getuser()" in body else "",
            imports="import shapely\n\n" if "shapely.from_wkt(" in body else "",
        )
        with output.replace_atomically() as temporary_path:
            temporary_path.write_text(preamble + body, encoding="utf-8")
        on_failure.pop_all()
    return list(saved.values())
