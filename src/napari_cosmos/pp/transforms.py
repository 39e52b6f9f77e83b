"""Whole-matrix normalisation and gene selection on the host."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ..core.centered_matrix import compute_column_moments
from ..core.normalization import compute_centered_log_ratio, compute_tf_idf, normalize_depth

EXPRESSION_BINS = 20


def select_dispersed_genes(normalized: sp.csr_array, gene_count: int) -> np.ndarray:
    """Select the columns with the highest dispersion in their mean bin, as Seurat does."""
    mean, squares = compute_column_moments(normalized)
    variance = squares / normalized.shape[0] - mean**2
    dispersion = pd.Series(np.log(np.maximum(variance / mean, 1e-12)))
    bins = dispersion.groupby(pd.cut(np.log1p(mean), EXPRESSION_BINS, labels=False))
    # A gene alone in its bin scores 1.
    score = ((dispersion - bins.transform("mean")) / bins.transform("std")).fillna(1)
    return np.sort(np.argsort(-score.to_numpy(), kind="stable")[:gene_count])


def normalize_matrix(matrix: sp.csr_array, kind: str) -> sp.csr_array:
    """Log-normalize `matrix` as its `kind` requires. It may be modified in place."""
    if kind == "rna":
        matrix = normalize_depth(matrix)
        np.log1p(matrix.data, out=matrix.data)
        return matrix
    transform = {"protein": compute_centered_log_ratio, "peaks": compute_tf_idf}.get(kind)
    return matrix if transform is None else transform(matrix)
