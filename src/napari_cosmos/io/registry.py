"""The readers of all formats except text tables and images."""

from dataclasses import replace
from pathlib import Path

from anndata import AnnData
from mudata import MuData

from ..data.compression import COMPRESSED_SUFFIXES, decompress_to_file, get_format_suffix
from ..data.joining import Part
from ..data.text_tables import TEXT_SUFFIXES
from ..data.tissue import SOURCES
from ..histology.pyramids import IMAGE_SUFFIXES
from .reader import UNNAMED, Reader, reject_read_mode
from .scverse import is_scverse, read_scverse
from .spatialdata_zarr import is_spatialdata, read_spatialdata
from .vendors import (
    cosmos_h5,
    cosmx,
    curio,
    merscope,
    seurat,
    steinbock,
    stereo_seq,
    tenx,
    visium,
    visium_aggregate,
    visium_segmented,
    xenium,
)


def build_scverse_part(content: AnnData | MuData) -> Part:
    if isinstance(content, MuData):
        part = Part(content.mod, mudata=content)
        return replace(part, is_saved=part.is_result or SOURCES in content.uns)
    stereo_seq.center_stereopy_bins(content)
    return Part({UNNAMED: content})


def _read_scverse_file(path: Path, read_mode: str | None) -> Part:
    reject_read_mode(read_mode, path.name)
    with decompress_to_file(path) as file:
        return build_scverse_part(read_scverse(file))


def _is_scverse_file(path: Path) -> bool:
    return is_scverse(path) or (path.is_file() and get_format_suffix(path) in (".h5ad", ".h5mu"))


SCVERSE = Reader("AnnData, MuData", (".h5ad", ".h5mu"), _is_scverse_file, _read_scverse_file)
SPATIALDATA = Reader("SpatialData", (".zarr",), is_spatialdata, read_spatialdata)
# The first one that accepts a path reads it.
READERS = (
    SCVERSE,
    SPATIALDATA,
    seurat.READER,
    cosmos_h5.READER,
    curio.READER,
    xenium.READER,
    visium_segmented.READER,
    visium_aggregate.READER,
    visium.READER,
    tenx.READER,
    merscope.READER,
    cosmx.READER,
    steinbock.READER,
    stereo_seq.READER,
)
COMPANION_SUFFIXES = (".json", ".parquet", ".geojson", ".bed", ".xenium", ".hdf5")
DATASET_SUFFIXES = tuple(dict.fromkeys(suffix for each in READERS for suffix in each.suffixes))
INPUT_SUFFIXES = (
    *DATASET_SUFFIXES,
    *COMPANION_SUFFIXES,
    *TEXT_SUFFIXES,
    *COMPRESSED_SUFFIXES,
    *IMAGE_SUFFIXES,
)
# The pipelines whose output is a directory, for messages.
PIPELINES = sorted({each.name for each in READERS if each.counts_role}, key=str.lower)
FORMATS = f"{', '.join(PIPELINES[:-1])} or {PIPELINES[-1]}"


def find_reader(path: Path) -> Reader | None:
    return next((reader for reader in READERS if reader.accepts(path)), None)
