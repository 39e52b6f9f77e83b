"""Time and peak memory of each stage except COSMOS itself, on large synthetic sections."""

import argparse
import gc
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import psutil
import shapely
from large_cases import add_results, write_section_file, write_wide_file

import napari_cosmos as nc
from napari_cosmos.data.voronoi_raster import build_voronoi_raster
from napari_cosmos.pl.colors import build_coloring

DOMAIN = "cosmos_domain"
GENE = "Gene007 (rna)"


def build_stages(tissue, output_directory):
    xy = tissue.obsm["spatial"]
    corners = np.percentile(xy, [30, 60], axis=0)
    box = shapely.box(*corners.ravel())
    references = {"atlas": nc.datasets.synthetic_reference(10_000, n_genes=2000)}
    genes = list(references["atlas"].var_names[-20:])

    def plot_trends(spatial_path):
        table = nc.tl.trends(tissue, spatial_path)
        nc.pl.save(nc.pl.trends(tissue, spatial_path, table), output_directory / "trends.png")

    def curate_domains():
        nc.tl.rename_domains(tissue, {"1": "first"})
        nc.tl.merge_domains(tissue, ["first", "2"])
        nc.tl.split_domain(tissue, "first", by={"region": tissue.obs["region"].cat.categories[0]})
        for _ in range(3):
            nc.tl.undo(tissue)

    def draw_outlines():
        build_voronoi_raster(xy).paint(build_coloring(tissue, DOMAIN).to_rgba(), "outlines")

    return {
        "StabMap": lambda: nc.tl.project(tissue, references, label="cell_type"),
        "Impute 20 genes": lambda: nc.tl.impute(tissue, genes),
        "Check imputation": lambda: nc.tl.check_imputation(tissue),
        "Place the reference": lambda: nc.tl.place(tissue),
        "Markers of a region": lambda: nc.tl.markers(tissue, box),
        "Markers of all domains": lambda: nc.tl.domain_markers(tissue),
        "Summary": lambda: nc.tl.summarize(tissue, {DOMAIN: "1"}),
        "Contacts": lambda: nc.tl.contacts(tissue, DOMAIN),
        "Features along pseudotime": lambda: nc.tl.associated_features(tissue),
        "Trends along a path": lambda: plot_trends(nc.tl.along_path(tissue, corners)),
        "Trends of imputed genes": lambda: nc.tl.trends(
            tissue, nc.tl.along_path(tissue, corners), imputed=True
        ),
        "Principal curve": lambda: nc.tl.principal_curve(tissue, {DOMAIN: "1"}),
        "Rename, merge, split, undo": curate_domains,
        "Outlines": draw_outlines,
        "UMAP": lambda: nc.tl.umap(tissue),
        "Colours of a gene": lambda: build_coloring(tissue, GENE).to_rgba(),
        "Map as PNG": lambda: nc.pl.save(
            nc.pl.spatial(tissue, DOMAIN), output_directory / "map.png"
        ),
        "Report": lambda: nc.pl.report(tissue, output_directory / "report.html"),
        **{
            f"Save {suffix}": lambda suffix=suffix: nc.write(
                tissue, output_directory / f"result{suffix}"
            )
            for suffix in (".h5mu", ".h5ad", ".csv")
        },
    }


def measure_stage(name, stage):
    """Run `stage` in a worker thread, as the panels do, and print the longest main-thread stall."""
    gc.collect()
    process, peak_bytes, timestamps = psutil.Process(), 0, [time.perf_counter()]
    start_cpu_seconds = sum(process.cpu_times()[:4])
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(stage)
        while True:
            wait([future], timeout=0.01)
            timestamps.append(time.perf_counter())
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            if future.done():
                break
    cpu_seconds = sum(process.cpu_times()[:4]) - start_cpu_seconds
    print(
        f"| {name} | {timestamps[-1] - timestamps[0]:.1f} | {cpu_seconds:.1f} "
        f"| {peak_bytes / 2**30:.2f} | {np.diff(timestamps).max():.2f} |",
        flush=True,
    )
    return future.result()


def measure_section(path, output_directory, stage_prefixes):
    print(f"\n{path.stem}\n\n| Stage | Seconds | CPU seconds | Peak GiB | Longest stall |")
    print("|---|---|---|---|---|")
    tissue = add_results(measure_stage("Read", lambda: nc.read(path)))
    for name, stage in build_stages(tissue, output_directory).items():
        if not stage_prefixes or name.startswith(tuple(stage_prefixes)):
            measure_stage(name, stage)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="*", default=[100_000])
    parser.add_argument(
        "--bins", type=int, nargs="*", default=[100_000], help="with 18,000 genes, 1%% nonzero"
    )
    parser.add_argument("--only", nargs="+", help="name prefixes of the stages to run")
    parser.add_argument(
        "--cache-directory", type=Path, help="cache directory for the generated sections"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.cache_directory or Path(temporary_directory)
        for write_input, sizes in (
            (write_section_file, options.cells),
            (write_wide_file, options.bins),
        ):
            for size in sizes:
                measure_section(
                    write_input(directory, size), Path(temporary_directory), options.only
                )


if __name__ == "__main__":
    main()
