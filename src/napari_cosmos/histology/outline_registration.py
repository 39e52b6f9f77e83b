"""Align an image by matching the stained area to the area that the cells cover."""

import numpy as np
from mudata import MuData
from scipy import ndimage

from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.anndata_adapter import accept_anndata
from ..data.tissue import get_stored_coordinates
from ..data.transforms import apply_affine, make_resize_transform, make_rotation, make_scaling
from ..data.voronoi_raster import OUTSIDE, build_voronoi_raster
from .alignment import Alignment
from .record import get_image, get_image_rows

MASK_SIDE, CELLS_SIDE = 400, 250
ANGLES = np.arange(0, 360, 5)
REFINED_POSE_COUNT = 6
MIN_OVERLAP, MIN_OVERLAP_MARGIN = 0.9, 0.015
DISTINCT_DEGREES = 20


@accept_anndata
def fit_outline(tissue: MuData, *, image: str | None = None) -> Alignment:
    """Fit a rotation, flip, scale and translation that match the image's tissue to the cells.

    The cells must cover the tissue in the image, and its shape must not be symmetric. The `summary`
    of the result says if either is in doubt.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    image
        Name of the image. Defaults to the first of `nc.histology.images`.

    Returns
    -------
    An `Alignment`, which `nc.histology.align` applies. `tissue` is not changed.

    Examples
    --------
    >>> fit = nc.histology.fit_outline(tissue)
    >>> nc.histology.align(tissue, fit)
    """
    from scipy.optimize import minimize

    source = get_image(tissue, image)
    report_progress("Finding the tissue", 0)
    mask = segment_tissue(source.read_overview(MASK_SIDE))
    if not mask.any():
        raise CosmosError(f"No tissue stands out from the background of {source.name}.")
    xy = get_stored_coordinates(tissue)[get_image_rows(tissue, source)]
    cells = build_voronoi_raster(xy, CELLS_SIDE)
    points = np.argwhere(ndimage.binary_fill_holes(cells.cell_rows != OUTSIDE))[:, ::-1]
    smoothed, area = ndimage.gaussian_filter(mask.astype(np.float32), 1), mask.sum()
    center = np.argwhere(mask).mean(axis=0)[::-1]
    centering = make_scaling(shift=-points.mean(axis=0))

    # A pose is (degrees / 100, log scale, x shift, y shift), from matched centroids and areas.
    def build_matrix(pose: np.ndarray, mirrored: bool) -> np.ndarray:
        scale = np.sqrt(area / len(points)) * np.exp(pose[1])
        shift = center + np.sqrt(area) * pose[2:]
        return make_scaling(scale, shift) @ make_rotation(100 * pose[0], mirrored) @ centering

    def compute_loss(pose: np.ndarray, mirrored: bool) -> float:
        """Return minus the Dice overlap."""
        positions = apply_affine(build_matrix(pose, mirrored), points).T[::-1]
        area_ratio = np.exp(2 * pose[1])
        coverage = ndimage.map_coordinates(smoothed, positions, order=1).mean()
        return -2 * area_ratio * coverage / (1 + area_ratio)

    starts = []
    for mirrored in (False, True):
        scores = -np.array([compute_loss(np.array([a / 100, 0, 0, 0]), mirrored) for a in ANGLES])
        peaks = (scores >= np.roll(scores, 1)) & (scores >= np.roll(scores, -1))
        starts += [(s, a, mirrored) for s, a in zip(scores[peaks], ANGLES[peaks], strict=True)]
    fits = []
    for index, (_, angle, mirrored) in enumerate(sorted(starts, reverse=True)[:REFINED_POSE_COUNT]):
        report_progress("Fitting the outline", (index + 1) / (REFINED_POSE_COUNT + 1))
        start = np.array([angle / 100, 0, 0, 0])
        simplex = np.vstack([start, start + 0.05 * np.eye(4)])
        options = {"initial_simplex": simplex, "xatol": 5e-4, "fatol": 1e-5}
        fit = minimize(compute_loss, start, (mirrored,), "Nelder-Mead", options=options)
        fits.append((-fit.fun, fit.x, mirrored))

    (best, pose, mirrored), *others = sorted(fits, key=lambda fit: -fit[0])
    alternative_scores = [
        score
        for score, other, flipped in others
        if flipped != mirrored
        or abs((100 * (other[0] - pose[0]) + 180) % 360 - 180) > DISTINCT_DEGREES
    ]
    summary = f"The tissue and the cells overlap by {best:.0%}."
    if best < MIN_OVERLAP:
        summary += " That is poor; landmarks would be safer."
    elif best - max(alternative_scores, default=0) < MIN_OVERLAP_MARGIN:
        summary += " Another orientation fits nearly as well, so check this one by eye."
    to_mask = make_resize_transform(source.shape, mask.shape)
    matrix = cells.matrix @ np.linalg.inv(build_matrix(pose, mirrored)) @ to_mask
    return Alignment(source.name, matrix, "the tissue's outline", summary, overlap=float(best))


def segment_tissue(pixels: np.ndarray) -> np.ndarray:
    """Mask what differs from the color of the border, without fiducials, dust or holes."""
    from skimage.filters import threshold_otsu

    colors = np.atleast_3d(pixels)[..., :3].astype(np.float32)
    edge = np.concatenate([colors[0], colors[-1], colors[:, 0], colors[:, -1]])
    contrast = np.linalg.norm(colors - np.median(edge, axis=0), axis=2)
    # The square root keeps pale tissue above the threshold.
    contrast = np.sqrt(ndimage.gaussian_filter(contrast, 1))
    mask = ndimage.binary_opening(contrast > threshold_otsu(contrast), iterations=2)
    components, _ = ndimage.label(mask)
    sizes = np.bincount(components.ravel())
    sizes[0] = 0
    return ndimage.binary_fill_holes((sizes > 0.02 * sizes.max())[components])
