"""Cells from a label mask, and a tissue from a mask and an image."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from mudata import MuData
from scipy import ndimage

from ..core.errors import CosmosError
from ..core.progress import progress_range, report_progress
from ..data.joining import Part, join_parts
from ..data.memory import check_memory_limit
from ..data.outlines import Rings, attach_outlines, pack_rings
from ..data.tissue import HISTOLOGY, SPATIAL, record_input_obs
from ..histology.attachment import open_image_file
from ..histology.channels import list_image_channels
from ..histology.intensities import average_channels
from ..histology.record import serialize_images
from .column_roles import separate_non_features

# The labels, their indices and the temporary arrays.
BYTES_PER_PIXEL = 24


class MaskCells(NamedTuple):
    indices: np.ndarray
    """For each pixel, the index of its cell, or -1."""
    labels: np.ndarray
    centroids: np.ndarray
    rings: Rings
    """In (column, row), like `centroids`. The areas are pixel counts."""


def read_mask(path: Path) -> np.ndarray:
    image = open_image_file(path)
    if (plane := image.levels[0]).ndim != 2:
        raise CosmosError(f"{path.name} is a colour image, not a mask with a number for each cell.")
    check_memory_limit(BYTES_PER_PIXEL * plane.size, path.name)
    return image.load(plane)


def trace_mask(mask: np.ndarray, name: str) -> MaskCells:
    """Find each nonzero label's centroid and its longest contour."""
    from contourpy import contour_generator

    codes, labels = pd.factorize(mask.ravel(), sort=True)
    if not np.array_equal(labels, np.abs(labels).round()) or (labels > 0).sum() < 2:
        raise CosmosError(f"{name} is not a label mask, with 0 for background and a number a cell.")
    indices, labels = (
        codes.reshape(mask.shape).astype(np.int32) - (labels[0] == 0),
        labels[labels > 0],
    )
    contours, moments = [], []
    for index, box in enumerate(ndimage.find_objects(indices + 1)):
        if index % 1000 == 0:
            report_progress("Tracing outlines", index / len(labels))
        is_inside, corner = indices[box] == index, np.array([box[1].start, box[0].start])
        rows, columns = np.nonzero(is_inside)
        moments.append([corner[0] + columns.mean(), corner[1] + rows.mean(), len(rows)])
        lines = contour_generator(z=np.pad(is_inside, 1), line_type="Separate").lines(0.5)
        contours.append(max(lines, key=len) + (corner - 1))  # type: ignore[arg-type]
    vertices = pack_rings(np.vstack(contours), np.array(list(map(len, contours)))).vertices
    table = np.array(moments)
    return MaskCells(indices, labels.astype(np.int64), table[:, :2], Rings(vertices, table[:, 2]))


def read_segmentation(image: str | os.PathLike[str], mask: str | os.PathLike[str]) -> MuData:
    """Make a tissue from a multichannel image and its label mask.

    Parameters
    ----------
    image
        An OME-TIFF, QPTIFF or other image with a channel for each marker.
    mask
        An image of the same size, with 0 for the background and a number for each cell.

    Returns
    -------
    A MuData of mean intensities as the modality `protein`, with the centroids in pixels, the
    outlines and the image. Cells are named by their number. Nuclear stains are in `obs`.

    Examples
    --------
    >>> nc.tl.cosmos(tissue := nc.io.read_segmentation("slide.ome.tif", "cells.tif"))
    """
    image_path, mask_path = (Path(path).expanduser().absolute() for path in (image, mask))
    source, labels = open_image_file(image_path, np.eye(3)), read_mask(mask_path)
    if labels.shape != source.shape:
        raise CosmosError(
            f"{mask_path.name} has the shape {labels.shape}, and {image_path.name} {source.shape}."
        )
    if not (channels := list_image_channels(source)):
        raise CosmosError(f"{image_path.name} is an RGB image, which has no marker channels.")
    with progress_range(0, 0.4):
        cells = trace_mask(labels, mask_path.name)
    names = pd.Index(cells.labels.astype(str))
    with progress_range(0.4, 1):
        assay = average_channels(channels, names, cells.indices.__getitem__)
    assay.obsm[SPATIAL] = cells.centroids[names.get_indexer(assay.obs_names)]
    attach_outlines(
        assay, "cell", names, cells.rings, mask_path.name, source.microns_per_pixel or 1
    )
    part = Part({"protein": separate_non_features(assay)}, {"protein": str(mask_path)})
    uns = {HISTOLOGY: serialize_images([source], source.microns_per_pixel)}
    record_input_obs(tissue := join_parts([replace(part, uns=uns)]))
    return tissue
