"""Align an image to the cells, whose coordinates never change."""

from dataclasses import dataclass, replace

import numpy as np
from mudata import MuData
from numpy.typing import ArrayLike

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.tissue import coordinates, estimate_spacing
from ..data.transforms import apply_affine, get_scale, make_rotation, make_scaling
from .record import get_image, store_image
from .units import microns_per_unit

MIN_LANDMARK_COUNT = 3


@dataclass(frozen=True, eq=False)
class Alignment:
    """A fitted transform, which has no effect until it is passed to `align`."""

    image: str
    matrix: np.ndarray
    """From the image's (column, row, 1) to the cells' (x, y, 1)."""
    method: str
    summary: str
    residuals: np.ndarray | None = None
    """For landmarks, the residual distance of each pair, in the units of the coordinates."""
    overlap: float | None = None
    """For the tissue's outline, the Dice coefficient of it and the area of the cells."""


@accept_anndata
def align(tissue: MuData, to: Alignment | ArrayLike, *, image: str | None = None) -> None:
    """Set the transform of an image.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    to
        An `Alignment` from `fit_outline` or `fit_landmarks`, or a 3 x 3 or 2 x 3 affine matrix from
        the image's (column, row, 1) to the cells' (x, y, 1).
    image
        Name of the image, if `to` is a matrix. Defaults to the first of `nc.histology.images`.

    Notes
    -----
    Writes `uns["histology"]`.

    Examples
    --------
    >>> nc.histology.align(tissue, nc.histology.fit_outline(tissue))
    """
    if not isinstance(to, Alignment):
        to = Alignment(get_image(tissue, image).name, validate_affine(to), "a matrix", "")
    store_image(tissue, replace(get_image(tissue, to.image), matrix=to.matrix, placed_by=to.method))


@accept_anndata
def flip(tissue: MuData, *, vertical: bool = False, image: str | None = None) -> None:
    """Flip an image about its center.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    vertical
        Whether to swap top and bottom instead of left and right.
    image
        Name of the image. Defaults to the first of `nc.histology.images`.

    Notes
    -----
    Writes `uns["histology"]`.
    """
    _transform_about_center(tissue, image, make_scaling((1, -1) if vertical else (-1, 1)))


@accept_anndata
def turn(tissue: MuData, degrees: float = 90, *, image: str | None = None) -> None:
    """Rotate an image about its center.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    degrees
        Clockwise angle.
    image
        Name of the image. Defaults to the first of `nc.histology.images`.

    Notes
    -----
    Writes `uns["histology"]`.
    """
    _transform_about_center(tissue, image, make_rotation(degrees))


def _transform_about_center(tissue: MuData, name: str | None, matrix: np.ndarray) -> None:
    image = get_image(tissue, name)
    center = apply_affine(image.matrix, (np.array(image.shape[::-1]) - 1) / 2)
    composed = make_scaling(shift=center) @ matrix @ make_scaling(shift=-center) @ image.matrix
    align(tissue, Alignment(image.name, composed, "hand", ""))


@accept_anndata
def fit_landmarks(
    tissue: MuData,
    on_image: ArrayLike,
    on_cells: ArrayLike,
    *,
    stretch: bool = False,
    image: str | None = None,
) -> Alignment:
    """Fit a rotation, flip, scale and translation to pairs of landmarks.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    on_image
        The (x, y) of three or more landmarks that are not collinear, in the image's pixels.
    on_cells
        The same landmarks in the coordinates of `obsm["spatial"]`.
    stretch
        Whether to fit a full affine transform, with anisotropic scale and shear.
    image
        Name of the image. Defaults to the first of `nc.histology.images`.

    Returns
    -------
    An `Alignment`, which `nc.histology.align` applies. `tissue` is not changed.
    """
    from skimage.transform import estimate_transform

    source, target = np.asarray(on_image, float), np.asarray(on_cells, float)
    if source.shape != target.shape or source.shape[1:] != (2,) or len(source) < MIN_LANDMARK_COUNT:
        raise CosmosError(
            f"on_image and on_cells must pair at least {MIN_LANDMARK_COUNT} landmarks as (x, y); "
            f"their shapes are {source.shape} and {target.shape}."
        )
    for name, points in (("on_image", source), ("on_cells", target)):
        singular_values = np.linalg.svdvals(np.nan_to_num(points - points.mean(axis=0)))
        if singular_values[1] <= 0.01 * singular_values[0]:
            raise CosmosError(f"The landmarks of {name} are on one line, so a flip is ambiguous.")

    kind = "affine" if stretch else "similarity"
    matrices = [
        estimate_transform(kind, apply_affine(mirror, source), target).params @ mirror
        for mirror in (np.eye(3), make_rotation(0, mirrored=True))
    ]
    errors = [np.linalg.norm(apply_affine(matrix, source) - target, axis=1) for matrix in matrices]
    best = int(np.argmin([np.square(error).sum() for error in errors]))
    residuals, tissue_image = errors[best], get_image(tissue, image)
    distances = get_scale(tissue_image.frame) * residuals
    rms_error, spacing = np.sqrt(np.square(distances).mean()), estimate_spacing(coordinates(tissue))
    summary = (
        f"Residual {describe_length(tissue, rms_error)}, or {rms_error / spacing:.2f} of the "
        f"distance between cells. Pair {distances.argmax() + 1} is furthest off, at "
        f"{describe_length(tissue, distances.max())}."
    )
    if stretch and len(source) == MIN_LANDMARK_COUNT:
        summary = "Three pairs always fit when stretched; add a fourth to see a residual."
    matrix = validate_affine(matrices[best])
    return Alignment(tissue_image.name, matrix, "landmarks", summary, residuals)


def describe_length(tissue: MuData, length: float) -> str:
    microns = microns_per_unit(tissue)
    value = length * (microns or 1)
    number = f"{value:,.0f}" if value >= 100 else f"{round(value, 3):.3g}"
    return f"{number} {'µm' if microns else 'units'}"


def validate_affine(values: ArrayLike) -> np.ndarray:
    matrix = np.array(values, float)
    if matrix.shape == (2, 3):
        matrix = np.vstack([matrix, [0, 0, 1]])
    is_affine = matrix.shape == (3, 3) and np.allclose(matrix[2], [0, 0, 1])
    if not (is_affine and np.isfinite(matrix).all() and np.linalg.det(matrix)):
        raise CosmosError(
            f"matrix must be an invertible 3 x 3 affine matrix, not {matrix.tolist()!s:.120}."
        )
    matrix[2] = [0, 0, 1]
    return matrix
