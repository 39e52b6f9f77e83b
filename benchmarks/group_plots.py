"""Time the dot plot and the violins against scanpy's, from the data to the drawn pixels.

Usage: python benchmarks/group_plots.py
"""

import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
import scipy.sparse as sp
from anndata import AnnData
from matplotlib.backends.backend_agg import FigureCanvasAgg

import napari_cosmos as nc

CELL_COUNT, GENE_COUNT, GROUP_COUNT = 100_000, 2_000, 10
REPEAT_COUNT = 3


def build_counts():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 0.3, GENE_COUNT)
    block = sp.csr_matrix(rng.poisson(rates, (CELL_COUNT // 20, GENE_COUNT)), dtype=np.float32)
    counts = AnnData(sp.vstack([block] * 20, "csr"))
    counts.var_names = [f"Gene{index}" for index in range(GENE_COUNT)]
    counts.obs["group"] = pd.Categorical(rng.integers(GROUP_COUNT, size=CELL_COUNT).astype(str))
    return counts


def normalize_counts(counts):
    sc.pp.normalize_total(logged := counts.copy())
    sc.pp.log1p(logged)
    return logged


def measure_seconds(draw):
    """Return the CPU time of a call of `draw` and the rendering of its figure."""
    start = time.process_time()
    FigureCanvasAgg(draw()).draw()
    seconds = time.process_time() - start
    plt.close("all")
    return seconds


def compare_plot(name, data, genes, prepare, **scanpy_options):
    def draw_with_scanpy(data=data):
        getattr(sc.pl, name)(prepare(data), genes, "group", show=False, **scanpy_options)
        return plt.gcf()

    # Imports, fonts and numba's compilation are not timed.
    draw_with_scanpy(data[:200].copy())
    plt.close("all")
    draws = (lambda: getattr(nc.pl, name)(data, genes, "group"), draw_with_scanpy)
    # Alternating, so that a change in the machine's load affects both.
    own, peer = np.min([list(map(measure_seconds, draws)) for _ in range(REPEAT_COUNT)], axis=0)
    case = f"{name}, {len(genes)} genes, {'counts' if prepare is normalize_counts else 'logged'}"
    options = "".join(f", {key}={value}" for key, value in scanpy_options.items())
    print(f"| {case}{options} | {own:.2f} s | {peer:.2f} s | {peer / own:.1f} |", flush=True)


def main():
    plt.switch_backend("agg")
    counts = build_counts()
    logged = normalize_counts(counts)
    genes = list(counts.var_names[np.argsort(-np.ravel(counts.X.sum(axis=0)))[::10]])
    print("| Case | napari-cosmos | scanpy | Ratio |\n|---|---|---|---|")
    for gene_count in (10, 50):
        compare_plot("dotplot", logged, genes[:gene_count], lambda data: data)
        compare_plot("dotplot", counts, genes[:gene_count], normalize_counts)
    compare_plot("violin", logged, genes[:3], lambda data: data)
    compare_plot("violin", logged, genes[:3], lambda data: data, stripplot=False)


if __name__ == "__main__":
    main()
