"""AnnData and MuData, as objects and as .h5ad, .h5mu and .zarr files, and the paths in them."""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import anndata
import h5py
import mudata
from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import ANNDATA_MODALITY, wrap_anndata
from ..data.fractions import decode_fractions
from ..data.memory import check_memory_limit
from ..data.portable_paths import abbreviate_home, find_candidates, make_portable, resolve_portable
from ..data.records import get_record
from ..data.section_record import SECTIONS
from ..data.tissue import (
    FORMAT_VERSION,
    HISTOLOGY,
    METHODS,
    PROJECTION,
    REGIONS,
    SAVED_IN,
    SOURCES,
    SPATIAL,
    VIEW,
    find_common_cells,
    get_format_version,
    is_projected,
)
from ..data.unflattening import FLAT_RECORD, is_flattened, unflatten_tissue
from ..histology.record import find_images
from .feature_types import declare_feature_types
from .hdf5_sink import WRITER_ATTRIBUTE

SEURAT_DISK_INDEX = "_index"
# A tissue that has been read before has `uns[SOURCES]`, whose paths are not saved.
NO_SOURCES = "{}"
MUDATA_SLOTS = ("obsm", "varm", "obsp", "varp", "obsmap", "varmap")


def is_scverse(path: Path) -> bool:
    if path.is_dir():
        return path.suffix.lower() == ".zarr" and (path / "obs").exists()
    return path.suffix.lower() in (".h5ad", ".h5mu")


def read_scverse(path: Path) -> AnnData | MuData:
    if path.is_dir():
        return _normalize_assay(anndata.read_zarr(path))
    check_file_memory(path)
    content = anndata.read_h5ad(path) if path.suffix.lower() == ".h5ad" else _read_h5mu(path)
    return restore_result(content, path.name, path.stem, path.parent)


def _normalize_assay(assay: AnnData) -> AnnData:
    """Repair and annotate another program's AnnData, which may be modified in place."""
    # SeuratDisk leaves the gene names of `raw` in a column whose name cannot be saved.
    if assay.raw is not None and SEURAT_DISK_INDEX in assay.raw.var:
        var = assay.raw.var.set_index(SEURAT_DISK_INDEX).rename_axis(None)
        assay.raw = AnnData(assay.raw.X, var=var.set_axis(var.index.astype(str)))
    return declare_feature_types(assay)


def read_scverse_object(source: AnnData | MuData) -> AnnData | MuData:
    """Return a copy of `source`, as `read_scverse` returns its saved file."""
    directory = Path(source.filename).absolute().parent if source.isbacked else Path.cwd()
    return restore_result(copy_object(source), type(source).__name__, ANNDATA_MODALITY, directory)


def copy_object(source: AnnData | MuData) -> AnnData | MuData:
    if isinstance(source, AnnData):
        content = source.to_memory(copy=True) if source.isbacked else source.copy()
    else:  # `MuData.copy` rejects a backed object
        assays = {name: copy_object(assay) for name, assay in source.mod.items()}
        if any(assay.obs_names.has_duplicates for assay in assays.values()):
            find_common_cells(assays, {})  # raises our error before mudata raises its own
        slots = {name: deepcopy(dict(getattr(source, name))) for name in ("uns", *MUDATA_SLOTS)}
        content = MuData(assays, obs=source.obs.copy(), var=source.var.copy(), **slots)
    content.strings_to_categoricals()  # as saving does
    return content


def restore_result(
    content: AnnData | MuData, source_name: str, default_modality: str, directory: Path
) -> AnnData | MuData:
    """Convert any saved results to their in-memory form. Relative paths start at `directory`."""
    records = (*METHODS, HISTOLOGY, REGIONS, SECTIONS, FLAT_RECORD)
    if max(get_format_version(content, key) for key in records) > FORMAT_VERSION:
        raise CosmosError(f"{source_name} was saved by a newer napari-cosmos; please upgrade.")
    if isinstance(content, AnnData) and is_flattened(content):
        content = unflatten_tissue(content, default_modality)
        content.uns[SOURCES] = NO_SOURCES
    elif isinstance(content, AnnData) and _has_results(content):
        assay, content = content, wrap_anndata(content)
        if ANNDATA_MODALITY in content.mod:
            content[ANNDATA_MODALITY].varm, content[ANNDATA_MODALITY].varp = assay.varm, assay.varp
    # Format 1 stores the viewer's state under "view".
    if isinstance(view := content.uns.get("view"), str) and view.startswith('{"color_by": '):
        content.uns[VIEW] = content.uns.pop("view")
    directories = [directory]
    if SAVED_IN in content.uns:  # the result may have moved without its files
        directories.append(Path.home() / content.uns.pop(SAVED_IN))
    find_images(content, directories)
    resolve_references(content, directories)
    decode_fractions(content)
    return _normalize_assay(content) if isinstance(content, AnnData) else content


def _has_results(assay: AnnData) -> bool:
    """Return whether an operation has used `assay` as a tissue, and written a record into it."""
    prefixes = (key for key in assay.uns if f"X_{key}" in assay.obsm or key in assay.obsm)
    return any(get_record(assay.uns, key) for key in (*METHODS, REGIONS, SECTIONS, *prefixes))


def check_file_memory(path: Path) -> None:
    """Check the declared sizes of an HDF5 file's datasets, without reading them."""
    sizes: list[int] = []

    def add_size(name: bytes, info: h5py.h5o.ObjInfo) -> None:
        if info.type == h5py.h5o.TYPE_DATASET:
            dataset = h5py.h5d.open(file.id, name)
            value_count = dataset.get_space().get_simple_extent_npoints()
            sizes.append(value_count * dataset.get_type().get_size())

    with h5py.File(path) as file:
        h5py.h5o.visit(file.id, add_size, info=True)
    check_memory_limit(sum(sizes), path.name)


def _read_h5mu(path: Path) -> MuData:
    try:
        tissue = mudata.read_h5mu(path)
    except Exception:
        # mudata fails on repeated cell names as if the file were damaged.
        with h5py.File(path) as file:
            cells = {n: AnnData(obs=anndata.io.read_elem(g["obs"])) for n, g in file["mod"].items()}
        find_common_cells(cells, dict.fromkeys(cells, str(path)))
        raise
    with h5py.File(path) as file:
        if WRITER_ATTRIBUTE in file.attrs or _has_format_1_layout(tissue):
            tissue.uns[SOURCES] = NO_SOURCES
    return tissue


def _has_format_1_layout(tissue: MuData) -> bool:
    """Test for the modalities' coordinates and columns at the top level, with no prefix.

    Format 1 has no other mark if there are no results. mudata itself makes no such copies.
    """
    columns = {column for assay in tissue.mod.values() for column in assay.obs}
    has_copies = columns or any(SPATIAL in assay.obsm for assay in tissue.mod.values())
    return bool(SPATIAL in tissue.obsm and has_copies and columns <= set(tissue.obs))


def make_references_portable(tissue: MuData, directory: Path) -> dict[str, Any]:
    """Return the `uns` entry for a result that is saved in `directory`."""
    return _convert_paths(tissue, lambda p: make_portable(Path(p), directory, hide_owner=True))


def resolve_references(tissue: MuData, directories: Sequence[Path]) -> None:
    """Resolve the paths of a result that is in the first of `directories`."""

    def resolve(stored: str) -> str:
        fallback = resolve_portable(stored, directories[0])
        return abbreviate_home(next(iter(find_candidates(stored, directories)), fallback))

    tissue.uns.update(_convert_paths(tissue, resolve))


def _convert_paths(tissue: MuData, convert: Callable[[str], str]) -> dict[str, Any]:
    if not is_projected(tissue):
        return {}
    record = tissue.uns[PROJECTION]
    references = [
        reference | {"paths": list(map(convert, reference["paths"]))}
        for reference in json.loads(record["references"])
    ]
    return {PROJECTION: record | {"references": json.dumps(references)}}
