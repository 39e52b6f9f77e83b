"""Results are invariant to row and feature order, matrix format and coordinate frame."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import FAST_SETTINGS, RESULTS, STABMAP_COLUMNS, build_square_grid

import napari_cosmos as nc

GRID_SIZE = 14
MATRIX_FORMATS = [sp.csr_matrix, sp.csc_array, lambda matrix: matrix.toarray()]


def build_section(seed, on_grid):
    """Build a section; with `on_grid`, nearly every cell has equidistant neighbors."""
    tissue = nc.datasets.synthetic_tissue(
        GRID_SIZE**2, n_genes=40, n_proteins=8, image=False, seed=seed
    )
    if on_grid:
        # The regions must survive, as rounding errors decide the domains of pure noise.
        x, y = tissue.obsm["spatial"].T
        order = np.lexsort([x, y.argsort().argsort() // GRID_SIZE])
        tissue["rna"].obsm["spatial"] = build_square_grid(GRID_SIZE)[order.argsort()]
    tissue["rna"].obs["region"] = tissue.obs["region"]
    return nc.io.join(tissue.mod)


def permute_assay(assay, rng):
    permuted = assay[rng.permutation(assay.n_obs), rng.permutation(assay.n_vars)].copy()
    permuted.X = MATRIX_FORMATS[rng.integers(len(MATRIX_FORMATS))](sp.csr_matrix(permuted.X))
    return permuted


def build_inputs(section_count, on_grid, seed=None, scale=1):
    """Build a tissue and a reference; `seed` randomizes each one's order, format and frame."""
    rng, sections = np.random.default_rng(seed), {}
    reference = nc.datasets.synthetic_reference(200, n_genes=60)
    for index in range(section_count):
        tissue = build_section(index, on_grid)
        if seed is not None:
            tissue["rna"].obsm["spatial"] = scale * tissue.obsm["spatial"] + 1e4 * rng.random(2)
            tissue["protein"].obsm.clear()
            tissue = nc.io.join({n: permute_assay(tissue[n], rng) for n in ("protein", "rna")})
        sections[f"s{index}"] = tissue
    if seed is not None:
        sections, reference = dict(reversed(sections.items())), permute_assay(reference, rng)
    return (nc.io.join_sections(sections) if section_count > 1 else sections["s0"]), reference


def run_cosmos(tissue, _):
    nc.tl.cosmos(tissue, n_domains=4, device="cpu", **FAST_SETTINGS)
    return tissue.obs[RESULTS]


def run_stabmap(tissue, reference):
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type", neighborhood=True)
    return tissue.obs[STABMAP_COLUMNS].join(nc.tl.impute(tissue, "Gene055"))


def run_markers(tissue, _):
    tables = {
        t: nc.tl.markers(tissue, {"region": "T zone"}, test=t) for t in ("wilcoxon", "t-test")
    }
    return pd.concat(tables)


def run_contacts(tissue, _):
    return nc.tl.contacts(tissue, "region").set_index("neighbour", append=True)


@cache
def compute_expected(analysis, section_count, on_grid):
    return analysis(*build_inputs(section_count, on_grid)).sort_index()


@pytest.mark.slow
@pytest.mark.parametrize("section_count", [1, 2])
@pytest.mark.parametrize("analysis", [run_cosmos, run_stabmap, run_markers, run_contacts])
@settings(max_examples=3, phases=[Phase.generate])
@given(st.booleans(), st.integers(0, 999), st.sampled_from([0.37, 1e-3, 250]))
def test_analysis_is_invariant_to_order_storage_and_frame(
    analysis, section_count, on_grid, seed, scale
):
    actual = analysis(*build_inputs(section_count, on_grid, seed, scale)).sort_index()
    expected = compute_expected(analysis, section_count, on_grid)
    # Rounding of the coordinates can move a cell in one partition of the ensemble.
    for columns, tolerance in (
        (actual.columns == "cosmos_domain_confidence", 0.05),
        (actual.columns != "cosmos_domain_confidence", 1e-4),
    ):
        pd.testing.assert_frame_equal(
            actual.loc[:, columns], expected.loc[:, columns], atol=tolerance
        )
