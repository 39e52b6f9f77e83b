"""Principal components, of host arrays and of device tensors.

Products over cells run where the matrix is. The small decompositions run on the host.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from .arrays import Array, download, get_namespace, upload_like
from .centered_matrix import CenteredMatrix
from .progress import report_progress

OVERSAMPLING = 20
POWER_ITERATIONS = 7
MAX_FITTED_ROW_COUNT = 50_000
MAX_RANDOMIZED_AXIS_COUNT = 200


class LinearMap(NamedTuple):
    """A map from features to centred components, for dense or sparse rows."""

    axes: np.ndarray
    offset: np.ndarray

    def __call__(self, matrix: Array) -> Array:
        mapped = matrix @ upload_like(self.axes, matrix)
        mapped -= upload_like(self.offset, matrix)
        return mapped

    @classmethod
    def from_axes(cls, matrix: Array, axes: np.ndarray) -> Self:
        """Project onto `axes`, with the mean of `matrix` as the origin."""
        mean = download(matrix.sum(axis=0)).astype(float) / matrix.shape[0]
        return cls(np.ascontiguousarray(axes, np.float32), (mean @ axes).astype(np.float32))


class Components(NamedTuple):
    scores: Array
    """Cells x components."""
    axes: np.ndarray
    """Features x components."""


def compute_randomized_svd(matrix: Array, count: int, *, center: bool) -> Components:
    """Find the first `count` singular vectors of a sparse `matrix`: PCA if `center`, else LSI.

    Randomised subspace iteration (Halko et al. 2011). scikit-learn's cannot centre a sparse matrix,
    and none of its solvers can be cancelled part way.
    """
    xp, (cell_count, feature_count) = get_namespace(matrix), matrix.shape
    mean = download(matrix.sum(axis=0)) / cell_count if center else np.zeros(feature_count)
    mean = upload_like(mean, matrix)
    width = min(count + OVERSAMPLING, cell_count, feature_count)
    # A fixed seed, so that the components do not depend on the `seed` setting.
    start = np.random.default_rng(0).standard_normal((feature_count, width), dtype=np.float32)
    axes = upload_like(start, matrix)
    for iteration in range(POWER_ITERATIONS):
        scores = matrix @ axes - mean @ axes
        # Any well-conditioned basis suffices. numpy's QR would convert to float64.
        scores = scipy.linalg.lu(scores, permute_l=True)[0] if xp is np else xp.linalg.qr(scores).Q
        report_progress("Reducing", (iteration + 0.5) / POWER_ITERATIONS)
        axes = matrix.T @ scores - xp.outer(mean, scores.sum(axis=0))
        report_progress("Reducing", (iteration + 1) / POWER_ITERATIONS)
    axes = xp.linalg.qr(axes).Q
    scores = matrix @ axes - mean @ axes
    rotation = np.linalg.svd(download(xp.linalg.qr(scores).R))[2][:count].T
    signs = compute_skew_signs(scores @ upload_like(rotation, scores))
    rotation = upload_like(rotation * signs, scores)
    return Components(scores @ rotation, download(axes @ rotation))


def compute_skew_signs(scores: Array) -> np.ndarray:
    """Return the sign of each component's skewness, which fixes its otherwise arbitrary sign."""
    cubes = scores * scores
    cubes *= scores
    return np.where(download(cubes.sum(axis=0)) < 0, -1, 1).astype(np.float32)


def decompose_symmetric(
    matrix: Array, count: int | None = None, dtype: type | np.dtype = float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest eigenvalues and eigenvectors of the symmetric part of `matrix`."""
    host, size = download(matrix).astype(dtype), len(matrix)
    subset = (size - count, size - 1) if count and count < size / 4 else None
    options = {"subset_by_index": subset} if subset else {"driver": "evd"}
    values, vectors = scipy.linalg.eigh((host + host.T) / 2, check_finite=False, **options)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def compute_principal_axes(
    centered: Array | CenteredMatrix, count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest variances, and their axes as features x `count`.

    A dense matrix must have few columns. A `CenteredMatrix` is decomposed in its own precision,
    and by randomised SVD if it is wide.
    """
    row_count, feature_count = centered.shape
    if not isinstance(centered, CenteredMatrix):
        variances, axes = decompose_symmetric(centered.T @ centered / row_count, count)
        return variances.clip(0), axes
    count = min(count or feature_count, feature_count, row_count - 1)
    if centered.is_wide:
        count = min(count, MAX_RANDOMIZED_AXIS_COUNT)
        scores, axes = compute_randomized_svd(centered.matrix, count, center=True)
        return np.square(scores).mean(axis=0, dtype=float), axes
    squares, axes = decompose_symmetric(centered.compute_gram(), count, centered.matrix.dtype)
    return np.maximum(squares, 0, dtype=float) / row_count, axes


def fit_pca(points: Array, count: int) -> LinearMap:
    """Fit the map to the first `count` principal components of a dense matrix with few columns."""
    sample = points[:: -(-len(points) // MAX_FITTED_ROW_COUNT)]
    _, axes = compute_principal_axes(sample - sample.mean(0))
    return LinearMap.from_axes(sample, axes[:, :count])


def compute_pca_scores(points: Array, count: int) -> Array:
    return fit_pca(points, count)(points)


def compute_rms_norm(values: Array) -> Array:
    """Return the root mean square of the row norms; 1 for a zero matrix, so that it can divide."""
    norm = (values * values).sum(1).mean() ** 0.5
    return norm + (norm == 0)
