"""Time `nc.read` against the underlying library call, and a large pyramid against plain napari."""

import argparse
import json
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import dask.array as da
import h5py
import imageio.v3
import mudata
import napari
import numpy as np
import pandas as pd
import scanpy
import spatialdata
import squidpy
import tifffile
import zarr
from cases import DEFAULT_DATA

import napari_cosmos as nc

IMAGE_SIZE, TILE_SIZE = 30_000, 512


def measure_best_times(calls, repeats=3):
    times = np.zeros((repeats, len(calls)))
    for repeat, index in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[index]()
        times[repeat, index] = time.perf_counter() - start
    return times.min(axis=0)


def write_10x(path, assay):
    with h5py.File(path, "w") as file:
        for key in ("data", "indices", "indptr"):
            values = getattr(assay.X, key).astype(np.int32)
            file.create_dataset(f"matrix/{key}", data=values, compression="gzip")
        file["matrix/shape"] = assay.shape[::-1]
        file["matrix/barcodes"] = assay.obs_names.to_numpy().astype("S")
        for key in ("id", "name", "genome"):
            file[f"matrix/features/{key}"] = assay.var_names.to_numpy().astype("S")
        file["matrix/features/feature_type"] = np.full(assay.n_vars, b"Gene Expression")
        file.attrs["library_ids"] = [b"library"]


def generate_cases(directory, n_cells):
    """Yield each format's name and path, and a call that reads it with its usual library."""
    tissue = nc.datasets.synthetic_tissue(n_cells, image=False)
    rna, (x, y) = tissue["rna"], tissue.obsm["spatial"].T
    for name in ("visium/spatial", "xenium", "merscope", "tables"):
        (directory / name).mkdir(parents=True)

    rna.write_h5ad(path := directory / "rna.h5ad", compression="gzip")
    yield ".h5ad, compressed", path, partial(anndata.read_h5ad, path)
    rna.write_h5ad(path := directory / "plain.h5ad")
    yield ".h5ad, plain", path, partial(anndata.read_h5ad, path)
    nc.write(tissue, path := directory / "both.h5mu")
    yield ".h5mu", path, partial(mudata.read_h5mu, path)

    write_10x((path := directory / "visium") / "filtered_feature_bc_matrix.h5", rna)
    columns = {"in_tissue": 1, "array_row": 0, "array_col": 0}
    columns |= {"pxl_row_in_fullres": y, "pxl_col_in_fullres": x}
    positions = pd.DataFrame(columns, rna.obs_names.rename("barcode"))
    positions.to_csv(path / "spatial" / "tissue_positions.csv")
    factors = {"tissue_hires_scalef": 1, "tissue_lowres_scalef": 1}
    (path / "spatial" / "scalefactors_json.json").write_text(json.dumps(factors))
    for key in ("hires", "lowres"):
        image = np.random.default_rng(0).integers(255, size=(600, 600, 3), dtype=np.uint8)
        imageio.v3.imwrite(path / "spatial" / f"tissue_{key}_image.png", image)
    yield "Space Ranger", path, partial(squidpy.read.visium, path)

    write_10x(matrix := directory / "xenium" / "cell_feature_matrix.h5", rna)
    cells = pd.DataFrame({"cell_id": rna.obs_names, "x_centroid": x, "y_centroid": y})
    cells.to_parquet(table := matrix.with_name("cells.parquet"))
    yield "Xenium", matrix.parent, lambda: (scanpy.read_10x_h5(matrix), pd.read_parquet(table))

    counts, centers = (
        rna.to_df().sparse.to_dense().astype(int),
        pd.DataFrame({"center_x": x, "center_y": y}, rna.obs_names),
    )
    names = {"counts_file": "cell_by_gene.csv", "meta_file": "cell_metadata.csv"}
    for frame, name in zip((counts, centers), names.values(), strict=True):
        frame.to_csv(directory / "merscope" / name)
    yield (
        "MERSCOPE",
        directory / "merscope",
        partial(squidpy.read.vizgen, directory / "merscope", **names),
    )

    counts.T.to_csv((path := directory / "tables") / "rna.csv")
    centers.to_csv(path / "where.csv")
    yield (
        "CSV, features x cells",
        path,
        lambda: [pd.read_csv(f, index_col=0) for f in path.iterdir()],
    )

    shapes = spatialdata.models.ShapesModel.parse(tissue.obsm["spatial"], geometry=0, radius=1)
    rna.obs["id"], rna.obs["element"] = np.arange(n_cells), pd.Categorical(["cells"] * n_cells)
    parsed = spatialdata.models.TableModel.parse(rna, "cells", "element", "id")
    store = spatialdata.SpatialData(shapes={"cells": shapes}, tables={"table": parsed})
    store.write(directory / "s.zarr")
    yield "SpatialData", directory / "s.zarr", partial(spatialdata.read_zarr, directory / "s.zarr")


def write_pyramid(path):
    tile = np.random.default_rng(0).integers(120, 160, (TILE_SIZE, TILE_SIZE, 3), dtype=np.uint8)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in range(6):
            side = IMAGE_SIZE >> level
            tiles = (tile for _ in range((-(-side // TILE_SIZE)) ** 2))
            subfile_options = {"subfiletype": 1} if level else {"subifds": 5}
            layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (TILE_SIZE, TILE_SIZE)}
            file.write(tiles, compression="jpeg", **layout, **subfile_options)


def time_pyramid(path):
    viewer = napari.Viewer()

    def render_layers(add_layers):
        path.touch()  # invalidate the image cache
        add_layers()
        viewer.screenshot(flash=False)
        viewer.layers.clear()

    def open_with_tifffile():
        series = tifffile.TiffFile(path).series[0]
        stores = (series.aszarr(level=level) for level in range(len(series.levels)))
        viewer.add_image([da.from_zarr(zarr.open(store, mode="r")) for store in stores])

    open_with_plugin = partial(viewer.open, path, plugin="napari-cosmos")
    times = measure_best_times(
        [partial(render_layers, open_with_plugin), partial(render_layers, open_with_tifffile)],
        repeats=5,
    )
    tracemalloc.start()
    render_layers(open_with_plugin)
    print(f"\nPyramid: {times[0]:.2f} s, against {times[1]:.2f} s; {stop_memory_trace():.0f} MB")
    viewer.close()


def stop_memory_trace():
    """Stop tracemalloc, and return its peak in megabytes."""
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=50_000)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA.parent)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    dbit = options.data / "formats" / "dbit" / "FFPE-2_exp_matrix.zip"
    print("| Format | `nc.read` | Library | Ratio |\n|---|---|---|---|")

    def report_format(name, path, read_with_library):
        seconds, library_seconds = measure_best_times([partial(nc.read, path), read_with_library])
        ratio = seconds / library_seconds
        print(f"| {name} | {seconds:.3f} | {library_seconds:.3f} | {ratio:.2f} |", flush=True)

    with TemporaryDirectory() as directory:
        for case in generate_cases(Path(directory), options.cells):
            report_format(*case)
        report_format("DBiT-seq", dbit, partial(pd.read_csv, dbit, sep="\t", index_col=0))
        tracemalloc.start()
        nc.read(dbit)
        print(f"\nDBiT-seq peaks at {stop_memory_trace():.0f} MB")
        write_pyramid(Path(directory) / "slide.ome.tif")
        time_pyramid(Path(directory) / "slide.ome.tif")


if __name__ == "__main__":
    main()
