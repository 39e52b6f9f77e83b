"""False discoveries and power between conditions, on simulated cohorts and a real null split."""

import argparse
import resource
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import napari_cosmos as nc

SECTIONS = Path(__file__).parents[2] / "shared/data/sections"
FDR = 0.05


def score_cohort(seed, gene_count):
    """Only Gene0 to Gene9 in the medulla change, so every discovery in the cortex is false."""
    tissue = nc.datasets.synthetic_cohort(n_genes=gene_count, seed=seed)
    scores = {}
    for layer in ("Cortex", "Medulla"):
        table = nc.tl.compare_expression(tissue, "condition", "animal", {"layer": layer})
        is_found = table["fdr"] < FDR
        is_changed = table["feature"].str.fullmatch(r"Gene\d") & (layer == "Medulla")
        scores[f"{layer} FDP"] = (is_found & ~is_changed).sum() / max(is_found.sum(), 1)
        scores[f"{layer} null P < 0.01"] = (table["p"][~is_changed] < 0.01).mean()
    scores["power"] = is_found[is_changed].mean()
    proportions = nc.tl.compare_proportions(tissue, "condition", "animal", key="layer")
    return scores | {"proportions FDP": float((proportions["fdr"] < FDR).any())}


def split_real_sections():
    paths = sorted(SECTIONS.glob("her2st_*"))[:4]
    tissue = nc.read_sections({path.name: [path / "rna.h5ad"] for path in paths})
    names = [path.name for path in paths]
    for partner in names[1:]:
        arms = {name: "first" if name in (names[0], partner) else "second" for name in names}
        nc.tl.annotate_sections(tissue, {"arm": arms})
        table = nc.tl.compare_expression(tissue, "arm")
        count = (table["fdr"] < FDR).sum()
        print(f"{names[0]} and {partner}: {count} of {table['p'].count():,} tested genes")


def compare_large_cohort(section_count=40, cell_count=100_000):
    """Each file is a hard link to one of two sections, which are read as often as any others."""
    with TemporaryDirectory() as directory:
        paths = [Path(directory, f"S{index:02}.h5mu") for index in range(section_count)]
        for index, path in enumerate(paths):
            if index < 2:
                nc.write(nc.datasets.synthetic_tissue(cell_count, image=False, seed=index), path)
            else:
                path.hardlink_to(paths[index % 2])
        arms = {path.stem: "ab"[2 * index // section_count] for index, path in enumerate(paths)}
        start = time.perf_counter()
        cohort = nc.read_cohort(directory, "cell_type", samples={"arm": arms}, workers=2)
        where = {"cell_type": cohort.obs["cell_type"].iloc[0]}
        table = nc.tl.compare_expression(cohort, "arm", "sample", where)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{cohort.obs['cell_count'].sum():,} cells, {len(table)} features: {seconds:.0f} s")
    print(f"Largest worker: {peak.ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=40)
    parser.add_argument("--genes", type=int, default=200)
    parser.add_argument("--real", action="store_true", help="split the her2st sections instead")
    parser.add_argument("--large", action="store_true", help="time 40 large results instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.real:
        split_real_sections()
    elif options.large:
        compare_large_cohort()
    else:
        scores = pd.DataFrame(
            [score_cohort(seed, options.genes) for seed in range(options.cohorts)]
        )
        print(scores.agg(["mean", "sem"]).T.round(4))
