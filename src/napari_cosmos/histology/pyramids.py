"""Open an image file as a lazily loaded multiscale pyramid."""

import io
import math
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..core.errors import CosmosError
from ..data.compression import get_format_suffix, iter_chunks, strip_compression
from ..data.environment_errors import raise_if_environment_error
from ..data.memory import check_memory_limit
from .tiff_metadata import (
    ChannelLabel,
    is_multifile_ome,
    read_channel_labels,
    read_pixel_size,
    select_main_series,
)

PILLOW_SUFFIXES = (".png", ".jpg", ".jpeg")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".qptiff", ".ndpi", ".scn")
IMAGE_SUFFIXES = (*PILLOW_SUFFIXES, *TIFF_SUFFIXES)
RGB_NAMES = {"", "r", "g", "b", "red", "green", "blue", "0", "1", "2"}
COARSEST_SIDE = 1024
# Of an image with no pyramid, the levels up to this size are computed in one pass and cached.
MAX_CACHED_SIDE = 4096
TILE_SIDE = 2048
PYRAMID_ADVICE = "save it as a tiled, pyramidal TIFF"
_pixel_limit_lock = threading.Lock()


@dataclass(frozen=True)
class Pyramid:
    get_levels: Callable[..., list[Any]]
    """Return the levels of a z index, and optionally of a channel.

    Each is (rows, columns), or has a last axis of RGB.
    """
    microns_per_pixel: float | None = None
    z_count: int = 1
    channels: Sequence[ChannelLabel] = ()
    """Empty for an RGB image."""

    @property
    def levels(self) -> list[Any]:
        """The levels of the middle z plane, as the outer planes are out of focus."""
        return self.get_levels(self.z_count // 2)


def is_image(path: Path) -> bool:
    return get_format_suffix(path) in IMAGE_SUFFIXES and not path.is_dir()


def get_image_stem(path: Path) -> str:
    """Return the file name without its suffixes, such as .ome.tif.gz."""
    return strip_compression(path).stem.removesuffix(".ome")


def open_pyramid(path: Path) -> Pyramid:
    """Open an image file or an OME-Zarr directory."""
    try:
        opener = _open_uncompressed if strip_compression(path) == path else _open_compressed
        return opener(path, path.stat().st_mtime_ns)
    except CosmosError:
        raise
    except FileNotFoundError as error:
        raise CosmosError(f"{path} does not exist.") from error
    except Exception as error:  # each decoder has its own types
        raise_if_environment_error(error, f"read {path.name}")
        raise make_damaged_error(path) from error


def make_damaged_error(path: Path) -> CosmosError:
    suffix = get_format_suffix(path) + (".gz" if path.suffix.lower() == ".gz" else "")
    return CosmosError(f"{path.name} is damaged, or not really a {suffix} image.")


@lru_cache(maxsize=2)
def _open_uncompressed(path: Path, _mtime: int) -> Pyramid:
    if path.is_dir():
        return _open_zarr(path)
    if get_format_suffix(path) in PILLOW_SUFFIXES:
        return _open_with_pillow(path, lambda: path)
    return _open_tiff(path, path)


# The cache is larger, as a miss decompresses the file again, and each section has an image.
@lru_cache(maxsize=16)
def _open_compressed(path: Path, _mtime: int) -> Pyramid:
    file = _TemporaryFile()
    file.writelines(iter_chunks(path))
    file.seek(0)
    if get_format_suffix(path) in PILLOW_SUFFIXES:
        # Each decoder needs its own stream position.
        return _open_with_pillow(path, partial(io.BytesIO, file.read()))
    return _open_tiff(path, file)


class _TemporaryFile(io.BufferedRandom):
    """An unnamed file that is deleted when the last array that reads it is collected."""

    def __init__(self) -> None:
        raw: Any = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        super().__init__(raw)
        weakref.finalize(self, raw.close)


def _open_with_pillow(path: Path, get_source: Callable[[], Path | IO[bytes]]) -> Pyramid:
    """Open a PNG or JPEG. Both are decoded whole, but JPEG decodes coarse levels cheaply."""
    with _open_without_pixel_limit(get_source()) as header:
        (width, height), mode, is_png = header.size, header.mode, header.format == "PNG"
    check_memory_limit(8 * width * height, path.name, PYRAMID_ADVICE)
    dtype = np.uint16 if mode.startswith("I") else np.uint8
    channels = () if mode == "L" or mode.startswith("I") else (3,)

    @cache
    def decode_level(step: int) -> np.ndarray:
        if step > (1 if is_png else 8):
            return _downsample_by_two(decode_level(step // 2))
        with _open_without_pixel_limit(get_source()) as image:
            image.draft(None, (max(width // step, 1), max(height // step, 1)))
            pixels = np.asarray(image.convert("RGB") if channels else image, dtype)
        return pixels[: height // step, : width // step]

    levels = [
        _make_lazy_level(decode_level, step, (height // step, width // step, *channels), dtype)
        for step in _list_downsampling_factors((height, width))
    ]
    return Pyramid(lambda *_: levels, channels=() if channels else [ChannelLabel()])


def _open_without_pixel_limit(source: Path | IO[bytes]) -> Any:
    """Pillow rejects a slide scan for its size, which `check_memory_limit` checks instead."""
    from PIL import Image

    with _pixel_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(source, formats=["PNG", "JPEG"])
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _open_tiff(path: Path, source: Path | IO[bytes]) -> Pyramid:
    import dask.array as da
    import tifffile
    import zarr

    open_file = partial(tifffile.TiffFile, source, name=strip_compression(path).name, offset=0)
    # As OME, tifffile drops the pyramid of an image whose channels are in several files.
    with open_file(is_ome=False) as file:
        options: dict[str, Any] = {"is_ome": False} if is_multifile_ome(file) else {}
    levels = []
    with open_file(**options) as file:
        main_series = select_main_series(file)
        for level, series in enumerate(main_series.levels):
            if series.dataoffset is None or series.keyframe.is_tiled:
                pixels: Any = zarr.open(main_series.aszarr(level=level, read_only=True), mode="r")
                chunk_bytes = math.prod(pixels.chunks) * series.dtype.itemsize
                check_memory_limit(2 * chunk_bytes, path.name, PYRAMID_ADVICE)
                tiles = [
                    side * max(TILE_SIDE // side, 1) if axis in "YX" else side
                    for axis, side in zip(series.axes, pixels.chunks, strict=True)
                ]
            else:
                dtype = file.byteorder + series.dtype.char
                pixels = np.memmap(source, dtype, "r", series.dataoffset, series.shape)
                tiles = [TILE_SIDE] * pixels.ndim
            meta = np.empty(0, series.dtype)
            levels.append(da.from_array(_LazyArray(pixels), tiles, name=False, meta=meta))
        labels, microns = read_channel_labels(file, main_series), read_pixel_size(file, main_series)
        return _build_pyramid(levels, main_series.axes, labels, microns)


class _LazyArray:
    """Stops dask from copying a memory-mapped file, which would read all of it."""

    def __init__(self, source: Any) -> None:
        self._source, self.shape, self.ndim = source, source.shape, source.ndim
        self.dtype = np.dtype(source.dtype).newbyteorder("=")

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.asarray(self._source[key], self.dtype)


def _open_zarr(path: Path) -> Pyramid:
    import dask.array as da
    import zarr

    group = zarr.open_group(path, mode="r")
    attributes: Any = group.attrs.asdict()
    scales = attributes.get("ome", attributes)["multiscales"][0]
    axes = "".join(axis["name"] for axis in scales["axes"]).upper()
    levels = [da.from_zarr(group[level["path"]]) for level in scales["datasets"]]
    channels = attributes.get("ome", attributes).get("omero", {}).get("channels", [])
    return _build_pyramid(levels, axes, [ChannelLabel(str(c.get("label", ""))) for c in channels])


def _build_pyramid(
    arrays: list[Any], axes: str, labels: list[ChannelLabel], microns: float | None = None
) -> Pyramid:
    # The pages of a plain TIFF have no named axis.
    axes = axes if "C" in axes else re.sub("[IQ]", "C", axes, count=1)
    # Samples are colors only as RGB or RGBA.
    if "C" not in axes and "S" in axes and arrays[0].shape[axes.index("S")] not in (3, 4):
        axes = axes.replace("S", "C")
    sizes = dict(zip(axes, arrays[0].shape, strict=True))
    channel_count, names = sizes.get("C", 1), [label.name.lower() for label in labels]
    has_markers = len(labels) == channel_count and not set(names) <= RGB_NAMES

    @cache
    def get_levels(z_index: int, channel: int | None = 0 if has_markers else None) -> list[Any]:
        planes = [select_display_plane(each, axes, z_index, channel) for each in arrays]
        return _add_coarse_levels(planes)

    labels = labels if len(labels) == channel_count else [ChannelLabel()] * channel_count
    is_rgb = get_levels(sizes.get("Z", 1) // 2)[0].ndim == 3
    return Pyramid(get_levels, microns, sizes.get("Z", 1), () if is_rgb else labels)


def select_display_plane(array: Any, axes: str, z_index: int, channel: int | None = None) -> Any:
    """Return (rows, columns) or (rows, columns, RGB). Any other axis gives its first element."""
    sizes = dict(zip(axes, array.shape, strict=True))
    color_axis = "C" if channel is None and sizes.get("C") == 3 and array.dtype == np.uint8 else ""
    color_axis = "S" if sizes.get("S", 0) >= 3 else color_axis
    indices = {"Y": slice(None), "X": slice(None), "Z": z_index, "C": channel or 0}
    indices[color_axis] = slice(3)
    plane = array[tuple(indices.get(axis, 0) for axis in axes)]
    kept_axes = [axis for axis in axes if axis in f"YX{color_axis}"]
    return plane.transpose([kept_axes.index(axis) for axis in f"YX{color_axis}"])


def _add_coarse_levels(levels: list[Any]) -> list[Any]:
    """Append downsampled levels until one is at most `2 * COARSEST_SIDE` pixels long."""
    last = levels[-1]
    height, width = last.shape[:2]

    def subsample(step: int) -> Any:
        return last[step // 2 :: step, step // 2 :: step][: height // step, : width // step]

    @cache
    def compute_cached_level(step: int) -> np.ndarray:
        if step > 2 and max(height, width) / (step // 2) <= MAX_CACHED_SIDE:
            return _downsample_by_two(compute_cached_level(step // 2))
        return np.asarray(subsample(step))

    for step in _list_downsampling_factors((height, width))[1:]:
        level = subsample(step)
        if max(height, width) / step <= MAX_CACHED_SIDE:
            level = _make_lazy_level(compute_cached_level, step, level.shape, last.dtype)
        levels.append(level)
    return levels


def _list_downsampling_factors(shape: tuple[int, int]) -> list[int]:
    steps = [1]
    while max(shape) / steps[-1] > 2 * COARSEST_SIDE and min(shape) / steps[-1] >= 2:
        steps.append(2 * steps[-1])
    return steps


def _downsample_by_two(pixels: np.ndarray) -> np.ndarray:
    even = pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2]
    total = even[::2, ::2].astype(np.float32) + even[1::2, ::2] + even[::2, 1::2] + even[1::2, 1::2]
    return (total / 4).astype(pixels.dtype)


def _make_lazy_level(
    compute: Callable[[int], np.ndarray], step: int, shape: Any, dtype: Any
) -> Any:
    import dask
    import dask.array as da

    return da.from_delayed(dask.delayed(compute)(step), shape, dtype)
