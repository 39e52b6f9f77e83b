"""Test whether a reference describes a whole dataset, and whether each label does its cells."""

import numpy as np
import scipy.sparse as sp
from scipy.stats import chi2
from sklearn.preprocessing import normalize

from .class_profiles import ClassProfiles
from .neighbor_graph import sample_indices

MAX_P_VALUE = 1e-4
MARKERS_PER_CLASS = 20
MAX_MARKER_COUNT = 600
MAX_CELL_COUNT = 6000
CLIP = 5
PERMUTATION_COUNT = 30
# Unrelated pairs of organs reached 0.18, and neurons alone 0.14 or more.
MIN_AGREEMENT, MIN_LOW_CONTRAST_AGREEMENT = 0.2, 0.11
# Among a few features, some permutations reproduce the true pairing.
MAX_CHANCE_AGREEMENT = 0.7
# Below this correlation, platform effects dominate the expression levels.
MIN_LEVEL_CORRELATION = 0.45
MIN_LEVEL_Z_SCORE = 3.5
# The fraction of a class's deficit in r, against the dominant class, that its own cells must
# recover. It is lower for a close relative, which a platform effect can put behind.
DEFICITS, MIN_RECOVERIES = (0.2, 0.3), (0.5, 1.25)


def find_reference_mismatch(
    query: sp.csr_array, reference: ClassProfiles, is_low_contrast: bool = False
) -> str | None:
    """Return why `reference` cannot label `query`, or None if it can.

    Features that mark the same class must be correlated among the query's cells. The test uses
    no labels of the query, so it cannot confirm a classifier's own errors.

    Parameters
    ----------
    query
        Log-normalized values of the features of `reference`. Their scale does not matter.
    reference
        The profiles of its classes.
    is_low_contrast
        Whether the rows vary less than cells of all classes would, as spots do.
    """
    class_count, feature_count = reference.means.shape
    if class_count < 2:
        return None
    if not _is_informative(reference):
        return f"the {feature_count:,} shared features do not differ between its labels"
    if feature_count < 2:
        return None
    agreement, chance_level = _compute_agreement(query, reference)
    minimum = MIN_LOW_CONTRAST_AGREEMENT if is_low_contrast else MIN_AGREEMENT
    minimum = max(minimum, min(chance_level, MAX_CHANCE_AGREEMENT))
    if agreement >= minimum:
        return None
    return (
        f"its markers among the {feature_count:,} shared features are not co-expressed in the data "
        f"(agreement {agreement:.2f}, minimum {minimum:.2f}). It may be from another organ, or the "
        "data may hold only one cell type"
    )


def _is_informative(reference: ClassProfiles) -> bool:
    """Run an analysis of variance over all features together."""
    within, between = reference.within_variance, reference.between_variance
    is_variable = within + between > 0
    explained = between[is_variable] / (within + between)[is_variable]
    df = len(explained) * (len(reference.sizes) - 1)
    return bool(chi2.sf(reference.sizes.sum() * explained.sum(), df) < MAX_P_VALUE)


def _compute_agreement(query: sp.csr_array, reference: ClassProfiles) -> tuple[float, float]:
    """Return the cosine of the markers' covariances in both datasets, and its chance level."""
    contrasts, rng = reference.compute_contrasts(), np.random.default_rng(0)
    count = min(MARKERS_PER_CLASS, MAX_MARKER_COUNT // len(contrasts))
    markers = np.unique(np.argsort(-contrasts, axis=1, kind="stable")[:, :count])
    rows = sample_indices(np.arange(query.shape[0]), MAX_CELL_COUNT, rng)
    values = query[rows][:, markers].toarray()
    values -= values.mean(axis=0)
    deviation = values.std(axis=0)
    values = (values / np.where(deviation > 0, deviation, 1)).clip(-CLIP, CLIP)
    observed = np.cov(values, rowvar=False, dtype=values.dtype)
    expected = (contrasts[:, markers].T * np.sqrt(reference.sizes)) @ contrasts[:, markers]
    for covariance in (observed, expected):
        np.fill_diagonal(covariance, 0)
        covariance /= np.linalg.norm(covariance) or 1
    orders = (rng.permutation(len(expected)) for _ in range(PERMUTATION_COUNT))
    null = [np.vdot(observed[order][:, order], expected) for order in orders]
    return float(np.vdot(observed, expected)), float(np.mean(null) + 3 * np.std(null))


def correlate_levels(query_means: np.ndarray, class_means: np.ndarray) -> np.ndarray | None:
    """Return Pearson's r across features, for each row of `query_means` and each class.

    Both hold log-normalized values that are neither centered nor scaled, or NaN for a feature
    without levels. The first row is the whole query's. If it matches no class, return None.
    """
    has_levels = np.isfinite(query_means[0] + class_means[0])
    if (df := has_levels.sum() - 3) < 1:
        return None
    roots = (np.sqrt(means[:, has_levels]) for means in (query_means, class_means))
    query, classes = (normalize(each - each.mean(axis=1, keepdims=True)) for each in roots)
    correlations = query @ classes.T
    minimum = max(MIN_LEVEL_CORRELATION, np.tanh(MIN_LEVEL_Z_SCORE / np.sqrt(df)))
    return correlations if correlations[0].max() > minimum else None


def find_contradicted_classes(correlations: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the `classes` whose cells still have the levels of the query's dominant class.

    Centering removes what all cells of a dataset share. In a tissue of one type, the classifier
    thus sees only noise and spillover, but the levels still identify the type. `correlations` has
    a row for the whole query, and then one for the cells predicted as each of `classes`.
    """
    deficits = correlations[:, [correlations[0].argmax()]] - correlations
    overall, own = deficits[0, classes], deficits[1:][np.arange(len(classes)), classes]
    return classes[overall - own < np.interp(overall, DEFICITS, MIN_RECOVERIES) * overall]
