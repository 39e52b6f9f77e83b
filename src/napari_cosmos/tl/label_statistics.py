"""The spatial statistics of labels: neighbourhood enrichment, proportions and composition."""

import numpy as np
import pandas as pd
from mudata import MuData

from ..core.adjacency import find_spatial_edges
from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.anndata_adapter import accept_anndata
from ..data.columns import FRACTIONS_PREFIX, get_labels
from ..data.fractions import get_fractions
from ..data.regions import Where, compute_nonempty_mask
from ..data.section_record import get_section_column, get_section_rows, read_section_labels
from ..data.tissue import DOMAIN, coordinates

# The variance is undefined for fewer.
MIN_CELL_COUNT = 4


@accept_anndata
def contacts(
    tissue: MuData, key: str, where: Where | None = None, *, n_neighbors: int = 6
) -> pd.DataFrame:
    """Compute the neighbourhood enrichment between labels.

    This is squidpy's statistic, with the exact mean and variance of the permutations. Edges and
    permutations stay within each section.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A column of labels in `obs`.
    where
        The cells, as for `nc.tl.select`; all by default.
    n_neighbors
        The number of spatial neighbours of each cell.

    Returns
    -------
    A row for each label and `neighbour`: the `links` between them, the number `expected` under
    permutation, and `z`.

    Examples
    --------
    >>> nc.pl.contacts(nc.tl.contacts(tissue, "cosmos_domain"))
    """
    return count_contacts(tissue, get_labels(tissue, key), where, n_neighbors)


def count_contacts(
    tissue: MuData, labels: pd.Series, where: Where | None = None, n_neighbors: int = 6
) -> pd.DataFrame:
    is_selected = True if where is None else compute_nonempty_mask(tissue, where)
    mask = labels.notna().to_numpy() & is_selected
    labels = labels.where(mask).cat.remove_unused_categories()
    names, codes = list(map(str, labels.cat.categories)), labels.cat.codes.to_numpy(np.int64)
    sections = [rows[mask[rows]] for rows in get_section_rows(tissue).values()]
    sections = [rows for rows in sections if len(rows) >= MIN_CELL_COUNT]
    if len(names) < 2 or not sections:
        raise CosmosError(
            f"Contacts need 2 labels of {labels.name!r} and {MIN_CELL_COUNT} cells in a section."
        )
    xy = coordinates(tissue)
    section_counts = []
    for index, rows in enumerate(sections):
        report_progress("Counting contacts", index / len(sections))
        section_counts.append(_count_edges(xy[rows], codes[rows], len(names), n_neighbors))
    links, expected, variance = (np.sum(each, axis=0) for each in zip(*section_counts, strict=True))
    with np.errstate(all="ignore"):
        z = np.where(variance > 1e-9, (links - expected) / np.sqrt(variance), np.nan)
    index = pd.MultiIndex.from_product([names, names], names=["label", "neighbour"])
    columns = {"links": links.ravel(), "expected": expected.ravel(), "z": z.ravel()}
    return pd.DataFrame(columns, index).reset_index("neighbour")


def _count_edges(
    xy: np.ndarray, codes: np.ndarray, label_count: int, n_neighbors: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count one section's edges between each pair of labels, with the null mean and variance."""
    directed = np.sort(find_spatial_edges(xy, n_neighbors), axis=0)
    # np.unique hashes, which is many times slower than this for millions of edges.
    edge_codes = np.sort(directed[0] * len(codes) + directed[1])
    edges = np.divmod(edge_codes[np.diff(edge_codes, prepend=-1) > 0], len(codes))
    pair_codes = codes[edges[0]] * label_count + codes[edges[1]]
    pairs = np.bincount(pair_codes, minlength=label_count**2).reshape(label_count, -1)
    degrees, sizes = np.bincount(np.concatenate(edges)), np.bincount(codes, minlength=label_count)
    return pairs + pairs.T - np.diag(pairs.diagonal()), *_compute_null_moments(degrees, sizes)


def _compute_null_moments(degrees: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the mean and variance of the join counts (Cliff and Ord 1981)."""
    n, edge_count = float(sizes.sum()), degrees.sum() / 2
    # Ordered pairs of edges that share a cell, and that share none.
    adjacent_pair_count = float((degrees * (degrees - 1)).sum())
    disjoint_pair_count = edge_count * (edge_count - 1) - adjacent_pair_count
    a, b = sizes[:, None].astype(float), sizes[None].astype(float)
    pair_count, triple_count, quadruple_count = np.cumprod(n - np.arange(4))[1:]
    mean = edge_count * 2 * a * b / pair_count
    square = (
        adjacent_pair_count * a * b * (a + b - 2) / triple_count
        + disjoint_pair_count * 4 * a * (a - 1) * b * (b - 1) / quadruple_count
    )
    _, pairs, triples, quadruples = np.cumprod(sizes - np.arange(4.0)[:, None], axis=0)
    np.fill_diagonal(mean, edge_count * pairs / pair_count)
    adjacent = adjacent_pair_count * triples / triple_count
    np.fill_diagonal(square, adjacent + disjoint_pair_count * quadruples / quadruple_count)
    return mean, mean + square - mean**2


@accept_anndata
def proportions(tissue: MuData, column: str = DOMAIN, *, counts: bool = False) -> pd.DataFrame:
    """Compute the proportion of each label in each section.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    column
        A column of labels in `obs`.
    counts
        Whether to return cell counts in place of fractions of the labelled cells.

    Returns
    -------
    A table of sections x labels.
    """
    if (section_column := get_section_column(tissue)) is None:
        raise CosmosError("Proportions compare sections; name their column with nc.set_sections.")
    sections = read_section_labels(tissue, section_column, tissue.obs_names)
    labels = get_labels(tissue, column)
    table = labels.groupby([sections, labels.array], observed=False).size().unstack()
    table = table.set_axis(pd.Index(list(table.index), name="section"))
    table = table.set_axis(pd.Index(list(map(str, table.columns)), name=column), axis=1)
    return table if counts else table.div(table.sum(axis=1), axis=0)


@accept_anndata
def composition(tissue: MuData, key: str, groupby: str = DOMAIN) -> pd.DataFrame:
    """Compute the fraction of each cell type in each domain.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A column of labels in `obs`, or a table of fractions in `obsm` such as
        "fractions_cell_type", whose rows are averaged. Cells without a value are left out.
    groupby
        A column of labels in `obs`.

    Returns
    -------
    A table of groups x types, in the order of their categories. Each row sums to 1.

    Examples
    --------
    >>> nc.tl.composition(tissue, "stabmap_cell_type", "cosmos_domain")
    """
    groups = get_labels(tissue, groupby)
    if key not in tissue.obs and key.startswith(FRACTIONS_PREFIX):
        totals = get_fractions(tissue, key).groupby(groups.array, observed=False).sum()
    else:
        labels = get_labels(tissue, key)
        totals = labels.groupby([groups.array, labels.array], observed=False).size().unstack()
    if (totals := totals[totals.sum(axis=1) > 0]).empty:
        raise CosmosError(f"No cell has a value in both {key!r} and {groupby!r}.")
    totals = totals.set_axis(pd.Index(list(map(str, totals.index)), name=groupby))
    totals = totals.set_axis(pd.Index(list(map(str, totals.columns)), name=key), axis=1)
    return totals.div(totals.sum(axis=1), axis=0)
