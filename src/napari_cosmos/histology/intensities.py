"""Each cell's mean intensity in each channel of an image."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData, concat
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..core.progress import progress_range, report_progress, split_progress
from ..data.outlines import OUTLINE_KEYS, get_outlines, list_outline_kinds
from ..data.polygon_raster import fill_polygons
from ..data.section_record import format_names
from ..data.tissue import coordinates
from ..data.transforms import apply_affine
from ..operations.operation import operation
from .channels import Channel, list_image_channels
from .pyramids import TILE_SIDE
from .record import get_image, get_image_rows, list_tissue_images, select_first_images

INTENSITIES = "intensities"
type Tile = tuple[slice, slice]


def iterate_tiles(shape: Sequence[int], stage: str) -> Iterator[Tile]:
    corners = list(product(*(range(0, length, TILE_SIDE) for length in shape)))
    for index, (top, left) in enumerate(corners):
        report_progress(stage, index / len(corners))
        yield (
            slice(top, min(top + TILE_SIDE, shape[0])),
            slice(left, min(left + TILE_SIDE, shape[1])),
        )


def average_channels(
    channels: Sequence[Channel], names: pd.Index, get_labels: Callable[[Tile], np.ndarray]
) -> AnnData:
    """Average over each cell's pixels. `get_labels` gives each pixel's index in `names`, or -1."""
    sums, counts = np.zeros((len(channels), len(names))), np.zeros(len(names))
    planes = [channel.levels[0] for channel in channels]
    for tile in iterate_tiles(channels[0].image.shape, "Measuring intensities"):
        if len(pixels := np.flatnonzero((labels := get_labels(tile)) >= 0)):
            owners, rows = pd.factorize(labels.ravel()[pixels])
            counts[rows] += np.bincount(owners)
            for total, channel, plane in zip(sums, channels, planes, strict=True):
                total[rows] += np.bincount(owners, channel.image.load(plane[tile]).ravel()[pixels])
    is_measured = (counts > 0) & np.isfinite(sums).all(axis=0)
    if not is_measured.any():
        raise CosmosError(f"No cell lies on the image {channels[0].image.name}; align it first.")
    if missing_count := (~is_measured).sum():
        warn(f"Left out {missing_count:,} of {len(names):,} cells, which cover no valid pixel.")
    var = pd.DataFrame({"feature_types": "Protein Expression"}, [each.name for each in channels])
    means = (sums[:, is_measured] / counts[is_measured]).T.astype(np.float32, order="C")
    return AnnData(means, pd.DataFrame(index=names[is_measured]), var)


@operation()
def measure_intensities(
    tissue: MuData,
    image: str | None = None,
    *,
    outlines: str = "cell",
    channels: Sequence[str] | None = None,
    progress: bool | None = None,
) -> AnnData:
    """Measure each cell's mean intensity in each channel, as a protein modality.

    Parameters
    ----------
    tissue
        A MuData or an AnnData with outlines, from its vendor or from `nc.io.add_outlines`.
    image
        The name of an aligned image; by default, each section's with the most channels.
    outlines
        "cell" or "nucleus". A pixel counts if its centre is inside, and for one cell only.
    channels
        The names of the channels; by default, all that those images share.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Returns
    -------
    An AnnData of cells x channels, for `nc.io.with_modality`. Cells that cover no pixel are left
    out, with a warning.

    Examples
    --------
    >>> tissue = nc.io.with_modality(tissue, "stains", nc.histology.measure_intensities(tissue))
    """
    if outlines not in OUTLINE_KEYS or outlines not in list_outline_kinds(tissue):
        raise CosmosError(f"This tissue has no {outlines!r} outlines; use nc.io.add_outlines.")
    images = list_tissue_images(tissue) if image is None else [get_image(tissue, image)]
    panels = {
        each.name: {channel.name: channel for channel in list_image_channels(each)}
        for each in images
        if each.is_aligned
    }
    images = [each for each in images if panels.get(each.name)]
    images = select_first_images(sorted(images, key=lambda each: -len(panels[each.name])))
    if not images:
        raise CosmosError("This tissue has no aligned image with channels; RGB images have none.")
    used = [panels[each.name] for each in images]
    if not (shared := [name for name in used[0] if all(name in panel for panel in used)]):
        raise CosmosError("The images of the sections share no channel; name one with image=.")
    names = [channels] if isinstance(channels, str) else channels or shared
    for name in set(names) - set(shared):
        raise CosmosError(f"There is no channel {name!r}; use {', '.join(shared)}.")
    if not channels and (dropped := set().union(*used).difference(shared)):
        warn(f"Left out {format_names(sorted(dropped))}, which some sections' images lack.")
    offsets, parts = get_outlines(tissue, outlines), []
    for panel, bounds in split_progress(used):
        with progress_range(*bounds):
            parts.append(_measure_image(tissue, [panel[name] for name in names], offsets))
    assay = parts[0] if len(parts) == 1 else concat(parts, merge="first")
    return assay[tissue.obs_names[tissue.obs_names.isin(assay.obs_names)]].copy()


def _measure_image(tissue: MuData, channels: Sequence[Channel], offsets: np.ndarray) -> AnnData:
    rows = get_image_rows(tissue, source := channels[0].image)
    # In name order, so that the row order does not decide who gets a shared pixel.
    rows = rows[np.argsort(tissue.obs_names[rows].to_numpy(str))]
    ranks = np.sort(rows).searchsorted(rows)
    to_pixels = np.linalg.inv(source.frame @ source.matrix)
    vertices = apply_affine(to_pixels, coordinates(tissue)[rows, None] + offsets[rows])
    low, high = vertices.min(axis=1), vertices.max(axis=1)

    def get_labels(tile: Tile) -> np.ndarray:
        start, stop = [tile[1].start, tile[0].start], [tile[1].stop, tile[0].stop]
        inside = np.flatnonzero(((high >= start) & (low < stop)).all(axis=1))
        labels = fill_polygons(vertices[inside] - start, (stop[1] - start[1], stop[0] - start[0]))
        return np.append(ranks[inside], -1)[labels]

    return average_channels(channels, tissue.obs_names[np.sort(rows)], get_labels)
