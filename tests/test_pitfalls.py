"""Regression tests for bugs that users of related tools report."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import FAST_SETTINGS, RESULTS, STABMAP_COLUMNS

import napari_cosmos as nc

LARGE_CELL_COUNT = 15_000
PEAK_MEMORY_SCRIPT = f"""
from pathlib import Path
import napari_cosmos as nc

reference = {{"atlas": nc.datasets.synthetic_reference(300, n_genes=40)}}
for n_cells in (100, {LARGE_CELL_COUNT}):
    tissue = nc.datasets.synthetic_tissue(n_cells, n_genes=30, n_proteins=8, image=False)
    nc.tl.cosmos(tissue, n_domains=3, n_models=1, wnn_epoch=1, max_epochs=2, device="cpu")
    nc.tl.project(tissue, reference, label="cell_type")
    nc.tl.contacts(tissue, "cosmos_domain")
    print(1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
"""


def test_project_does_not_mutate_inputs_when_normalizing_names(tissue, reference):
    reference.var_names = [f"{name.upper()} " for name in reference.var_names]
    assays = [reference, *tissue.mod.values()]
    originals = [assay.copy() for assay in assays]
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type")
    assert tissue.obs["stabmap_cell_type"].nunique() > 3
    for assay, original in zip(assays, originals, strict=True):
        for table in ("obs", "var"):
            pd.testing.assert_frame_equal(getattr(assay, table), getattr(original, table))
        assert (assay.X != original.X).sum() == 0


def test_analyses_reject_nan_layer(tissue, reference, tmp_path):
    tissue["rna"].layers["scaled"] = np.full(tissue["rna"].shape, np.nan, np.float32)
    tissue["rna"].write_h5ad(tmp_path / "rna.h5ad")
    reloaded = nc.read(tmp_path / "rna.h5ad", matrix={"rna": "scaled"})
    for run_analysis in (
        lambda: nc.tl.cosmos(reloaded, **FAST_SETTINGS),
        lambda: nc.tl.project(reloaded, {"atlas": reference}),
        lambda: nc.tl.markers(reloaded, {"region": "Mantle"}),
    ):
        with pytest.raises(nc.CosmosError, match=r"rna.* has NaN"):
            run_analysis()


@pytest.mark.parametrize("suffix", [".h5mu", ".h5ad"])
def test_write_round_trips_pandas_string_dtype(reference, tmp_path, suffix):
    with pd.option_context("future.infer_string", True):
        tissue = nc.datasets.synthetic_tissue(100, n_genes=40, n_proteins=8, image=False)
        tissue.obs["note"] = pd.array([None, *(f"é{n}" for n in range(99))], "string")
        assert isinstance(tissue.obs_names.dtype, pd.StringDtype)
        nc.tl.cosmos(tissue, n_domains=3, **FAST_SETTINGS)
        nc.tl.project(tissue, {"atlas": reference}, label="cell_type")
        nc.write(tissue, tmp_path / f"result{suffix}")
        saved = nc.read(tmp_path / f"result{suffix}").obs
    for column in ("note", *RESULTS, *STABMAP_COLUMNS):
        assert list(saved[column].dropna().items()) == list(tissue.obs[column].dropna().items())


@pytest.mark.skipif(sys.platform != "linux", reason="reads VmHWM from /proc")
@pytest.mark.slow
def test_analyses_allocate_no_cell_by_cell_matrix():
    process = subprocess.run(
        [sys.executable, "-c", PEAK_MEMORY_SCRIPT], capture_output=True, check=True
    )
    small_peak, large_peak = map(int, process.stdout.split())
    assert large_peak - small_peak < LARGE_CELL_COUNT**2 * np.float32().nbytes / 2
