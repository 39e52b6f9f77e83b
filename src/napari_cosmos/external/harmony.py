"""Harmony (Korsunsky et al. 2019), in a subprocess so that it can be cancelled."""

import numpy as np


def run_harmony(points: np.ndarray, batches: np.ndarray, seed: int) -> np.ndarray:
    from .worker_process import run_in_subprocess

    def correct_batches() -> np.ndarray:
        import scanpy
        from anndata import AnnData

        cells = AnnData(shape=(len(points), 0), obsm={"points": points})
        cells.obs["batch"] = batches.astype(str)
        corrected = scanpy.pp.harmony_integrate(
            cells, "obs.batch", use="obsm.points", out=True, rng=seed
        )
        return np.ascontiguousarray(corrected, points.dtype)

    return run_in_subprocess(correct_batches, "Correcting batches")
