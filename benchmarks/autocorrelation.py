"""CPU time of spatially variable features against squidpy, each from counts to FDR."""

import argparse
import time
import warnings

import numpy as np
import scanpy as sc
import scipy.sparse as sp
import squidpy as sq
from anndata import AnnData

import napari_cosmos as nc


def build_section(cell_count, gene_count):
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 1000, (cell_count, 2))
    rates, waves = rng.lognormal(-2.6, 1, gene_count), np.sin(xy[:, :1] / 50)
    effects = rng.random(gene_count) * (np.arange(gene_count) < 100)
    blocks = [
        sp.csr_matrix(rng.poisson(rates * (1 + effects * each)), dtype=np.float32)
        for each in np.array_split(waves, 20)
    ]
    return AnnData(sp.vstack(blocks), obsm={"spatial": xy})


def run_squidpy(section):
    section = section.copy()
    sc.pp.normalize_total(section)
    sc.pp.log1p(section)
    sq.gr.spatial_neighbors(section, coord_type="generic", n_neighs=6)
    return sq.gr.spatial_autocorr(section, copy=True)["I"]


def run_own(section):
    table = nc.tl.find_spatially_variable_features(section, progress=False)
    return table.set_index("feature")["morans_i"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--genes", type=int, default=2000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    section, results = build_section(options.cells, options.genes), {}
    for call in ("first call", "second call"):
        seconds = []
        for run in (run_own, run_squidpy):
            start = time.process_time()
            results[run] = run(section)
            seconds.append(time.process_time() - start)
        own, peer = seconds
        print(f"{call}: {own:.2f} s, squidpy {peer:.2f} s, {peer / own:.1f} times")
    print(f"Largest difference in I: {(results[run_own] - results[run_squidpy]).abs().max():.1e}")
