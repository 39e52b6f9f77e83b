"""Turn one modality's counts into the matrix that its encoder reads, on a device."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .. import normalization
from ..arrays import download
from ..components import LinearMap, compute_randomized_svd, compute_skew_signs, decompose_symmetric
from ..progress import progress_range, report_progress
from ..sampling import clamp_sample_size, sample_row_indices
from .device import split_rows, upload
from .fitted import FittedPreprocessor
from .modality import COUNT_KINDS, Modality
from .params import CosmosParams
from .sparse import Matrix, SparseMatrix, stack_rows

STAGE = "Preparing"
LSI_COMPONENT_COUNT = 50
MAX_DEPTH_CORRELATION = 0.75
# Up to this many features, exact components are faster than randomised ones.
MAX_EXACT_FEATURE_COUNT = 800
# Cells with fewer nonzero values than this are noisier, so more of them are sampled.
TYPICAL_NONZERO_COUNT = 1000
MAX_Z_SCORE = 6
FINGERPRINT_SIZE = 100


class PreparedModality(NamedTuple):
    preprocessor: FittedPreprocessor
    matrix: Matrix
    log_depth: Tensor | None
    """The log of each cell's total, for counts."""


def prepare_modality(
    modality: Modality, params: CosmosParams, device: torch.device
) -> PreparedModality:
    """Fit a preprocessor on a sample of `modality`, and apply it to all of its `rows`."""
    report_progress(STAGE, 0)
    source = _upload_values(modality, device)
    nonzero_count = int(_get_stored_values(source).count_nonzero())
    per_cell = np.clip(nonzero_count / source.shape[0], 1, TYPICAL_NONZERO_COUNT)
    sample_size = clamp_sample_size(int(params.sample_cells * TYPICAL_NONZERO_COUNT / per_cell))
    rows = modality.rows[sample_row_indices(len(modality.rows), sample_size)]
    fraction = (len(rows) / len(modality.rows)) ** 0.5
    with progress_range(0, 0):
        sample = stack_rows(list(_read_blocks(source, rows, modality.columns)))
    with progress_range(0, fraction):
        fitted, is_detected, values = _fit_preprocessor(
            sample, modality.features, modality.kind, params
        )
    if len(rows) == len(modality.rows):
        return PreparedModality(fitted, values, _compute_log_depth(fitted, sample))
    del sample, values
    with progress_range(fraction, 1):
        return _transform_rows(fitted, source, modality.rows, modality.columns[is_detected])


def apply_preprocessor(
    fitted: FittedPreprocessor, modality: Modality, device: torch.device
) -> PreparedModality:
    """Prepare `modality`, whose `features` are those of `fitted`."""
    source = _upload_values(modality, device)
    return remove_depth_effect(_transform_rows(fitted, source, modality.rows, modality.columns))


def remove_depth_effect(prepared: PreparedModality) -> PreparedModality:
    """Subtract the preprocessor's `depth_effect`, if it has one, from the matrix in place."""
    fitted, matrix, log_depth = prepared
    if fitted.depth_effect is not None and log_depth is not None and isinstance(matrix, Tensor):
        slopes, offsets = (upload(each, matrix.device) for each in fitted.depth_effect)
        matrix.addmm_(log_depth[:, None], slopes, alpha=-1).add_(offsets)
    return prepared


def _upload_values(modality: Modality, device: torch.device) -> Matrix:
    if sp.issparse(modality.values):
        return SparseMatrix.from_scipy(modality.values, device)
    return upload(np.asarray(modality.values, np.float32), device)


def _get_stored_values(matrix: Matrix) -> Tensor:
    return matrix.data if isinstance(matrix, SparseMatrix) else matrix


def _read_blocks(source: Matrix, rows: np.ndarray, columns: np.ndarray) -> Iterator[SparseMatrix]:
    """Yield blocks in one storage and one entry order, so that neither can change the result."""
    device, is_in_order = source.device, np.array_equal(rows, np.arange(len(rows)))
    row_indices, column_indices = upload(rows, device), upload(columns, device)
    for part in split_rows(len(rows), _get_stored_values(source).numel() / source.shape[0], device):
        report_progress(STAGE, part.start / len(rows))
        block = source[part if is_in_order else row_indices[part]]
        block = block if isinstance(block, SparseMatrix) else SparseMatrix.from_dense(block)
        yield block.take_columns(column_indices).canonicalize()


def _transform_rows(
    fitted: FittedPreprocessor, source: Matrix, rows: np.ndarray, columns: np.ndarray
) -> PreparedModality:
    blocks, log_depths = [], []
    for block in _read_blocks(source, rows, columns):
        blocks.append(_transform(fitted, block))
        if (log_depth := _compute_log_depth(fitted, block)) is not None:
            log_depths.append(log_depth)
    return PreparedModality(
        fitted, stack_rows(blocks), torch.cat(log_depths) if log_depths else None
    )


def _compute_log_depth(fitted: FittedPreprocessor, counts: SparseMatrix) -> Tensor | None:
    return counts.sum(axis=1).log1p_() if fitted.kind in COUNT_KINDS else None


def _clip_features(matrix: SparseMatrix, ceiling: np.ndarray) -> SparseMatrix:
    limits = upload(ceiling, matrix.device).index_select(0, matrix.indices)
    return matrix.replace_data(torch.minimum(matrix.data, limits, out=limits))


def _transform(fitted: FittedPreprocessor, matrix: SparseMatrix) -> Matrix:
    if fitted.kind == "reduced":
        return matrix.to_dense()
    matrix = _normalize(fitted, matrix)
    if fitted.ceiling is not None:
        matrix = _clip_features(matrix, fitted.ceiling)
    return matrix if fitted.reduction is None else fitted.reduction(matrix)


def _normalize(fitted: FittedPreprocessor, matrix: SparseMatrix) -> SparseMatrix:
    if fitted.kind == "rna":
        matrix = normalization.normalize_depth(matrix, np.asarray(fitted.scale).item())
        if fitted.kept is not None:
            matrix = matrix.take_columns(upload(fitted.kept, matrix.device))
        return matrix.log1p()
    if fitted.kind == "protein":
        return normalization.compute_centered_log_ratio(matrix)
    return normalization.compute_tf_idf(matrix, fitted.scale) if fitted.kind == "peaks" else matrix


def _fit_preprocessor(
    matrix: SparseMatrix, features: np.ndarray, kind: str, params: CosmosParams
) -> tuple[FittedPreprocessor, np.ndarray, Matrix]:
    """Return the preprocessor, the mask of its input `features`, and the prepared `matrix`."""
    if kind == "reduced":
        dense = matrix.to_dense()
        fingerprint = download(dense[:, 0])[sample_row_indices(len(dense), FINGERPRINT_SIZE)]
        fitted = FittedPreprocessor(kind, features, "used as it is", fingerprint=fingerprint)
        return fitted, np.ones(len(features), bool), dense
    is_detected = download(matrix.indices.bincount(minlength=len(features))) > 0
    if not is_detected.all():
        matrix = matrix.take_columns(upload(np.flatnonzero(is_detected), matrix.device))
    fitted, steps = FittedPreprocessor(kind, features[is_detected]), []
    report_progress(STAGE, 0)
    if kind == "rna":
        fitted = replace(fitted, scale=np.array([normalization.compute_median_depth(matrix)]))
        steps.append("normalised, logged")
        if 0 < params.n_variable_genes < matrix.shape[1]:
            kept = _select_variable_genes(_normalize(fitted, matrix), params.n_variable_genes)
            fitted = replace(fitted, kept=kept)
            steps.append(f"{len(kept):,} variable genes")
    elif kind == "protein":
        steps.append("centred log ratio")
    elif kind == "peaks":
        fitted = replace(fitted, scale=normalization.compute_inverse_frequency(matrix))
    report_progress(STAGE, 0)

    values = _normalize(fitted, matrix)
    if kind == "peaks":
        count = params.n_components or LSI_COMPONENT_COUNT
        scores, axes = compute_randomized_svd(values, count + 1, center=False)
        tracks_depth = scores.shape[1] > 1 and _tracks_depth(scores[:, 0], matrix.sum(axis=1))
        axes = axes[:, 1:] if tracks_depth else axes[:, :count]
        steps.append(f"TF-IDF, {axes.shape[1]} LSI components")
        steps += ["without the first, which tracks depth"] if tracks_depth else []
    elif params.n_components:
        scaled, deviations = values, np.ones(values.shape[1])
        if params.standardize:
            means, variances = _compute_moments(values)
            # A variance that is rounding error belongs to a constant feature.
            deviations = np.sqrt(np.where(variances > 1e-6 * means**2, variances, np.inf))
            # The implicit zeros of a sparse matrix cannot be clipped.
            ceiling = (means + MAX_Z_SCORE * deviations).clip(0).astype(np.float32)
            fitted, values = replace(fitted, ceiling=ceiling), _clip_features(values, ceiling)
            divisors = upload(deviations, values.device).index_select(0, values.indices)
            scaled = values.replace_data(values.data / divisors)
            steps.append("standardised")
        axes = _compute_principal_axes(scaled, params.n_components) / deviations[:, None]
        steps.append(f"{axes.shape[1]} principal components")
    else:
        return replace(fitted, summary=", ".join(steps) or "values kept"), is_detected, values
    reduction = LinearMap.from_axes(values, axes)
    signs = compute_skew_signs(scores := reduction(values))
    reduction = LinearMap(reduction.axes * signs, reduction.offset * signs)
    fitted = replace(fitted, summary=", ".join(steps), reduction=reduction)
    return fitted, is_detected, scores.mul_(upload(signs, scores.device))


def _select_variable_genes(logged: SparseMatrix, gene_count: int) -> np.ndarray:
    """Return the columns of largest variance; at low depth, dispersion would favor rare genes."""
    return np.sort(np.argsort(-_compute_moments(logged)[1], kind="stable")[:gene_count])


def _compute_moments(matrix: SparseMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of each column."""
    mean, mean_square = (
        download(each.sum(axis=0)).astype(float) / matrix.shape[0]
        for each in (matrix, matrix.replace_data(matrix.data.square()))
    )
    return mean, mean_square - mean**2


def _compute_principal_axes(values: SparseMatrix, count: int) -> np.ndarray:
    cell_count, feature_count = values.shape
    if feature_count > MAX_EXACT_FEATURE_COUNT:
        return compute_randomized_svd(values, count, center=True).axes
    mean = values.sum(axis=0) / cell_count
    scatter = mean.new_zeros(feature_count, feature_count)
    for rows in split_rows(cell_count, feature_count, values.device):
        report_progress("Reducing", rows.start / cell_count)
        centered = values[rows].to_dense().sub_(mean)
        scatter.addmm_(centered.T, centered)
    return decompose_symmetric(scatter)[1][:, : min(count, cell_count - 1)]


def _tracks_depth(component: Tensor, depth: Tensor) -> bool:
    pair = download(torch.stack([component, depth.log1p()]))
    return bool(np.ptp(pair, axis=1).all() and abs(np.corrcoef(pair)[0, 1]) > MAX_DEPTH_CORRELATION)
