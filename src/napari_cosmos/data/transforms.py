"""3 x 3 matrices that act on (x, y, 1). A pixel's coordinates are those of its centre."""

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely.geometry.base import BaseGeometry


def make_scaling(scale: ArrayLike = 1, shift: ArrayLike = 0) -> np.ndarray:
    matrix = np.eye(3)
    matrix[[0, 1], [0, 1]], matrix[:2, 2] = scale, shift
    return matrix


# From a pixel's index to vendors' coordinates, whose origin is the image's corner.
FROM_CORNER = make_scaling(shift=0.5)


def apply_affine(matrix: np.ndarray, xy: ArrayLike) -> np.ndarray:
    return np.asarray(xy) @ matrix[:2, :2].T + matrix[:2, 2]


def transform_shape(matrix: np.ndarray, shape: BaseGeometry) -> BaseGeometry:
    return shapely.transform(shape, lambda xy: apply_affine(matrix, xy))


def get_scale(matrix: np.ndarray) -> float:
    return float(np.sqrt(abs(np.linalg.det(matrix[:2, :2]))))


def make_resize_transform(shape: tuple[int, ...], new_shape: tuple[int, ...]) -> np.ndarray:
    """Return the matrix from the pixels of an image to those of its resized copy."""
    ratio = np.divide(new_shape[1::-1], shape[1::-1])
    return make_scaling(ratio, (ratio - 1) / 2)


def make_rotation(degrees: float, mirrored: bool = False) -> np.ndarray:
    """Return a clockwise rotation on screen, applied after any horizontal flip."""
    cos, sin = np.round([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 15)
    flip = make_scaling((-1 if mirrored else 1, 1))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ flip
