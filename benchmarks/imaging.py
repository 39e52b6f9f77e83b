"""Seconds to open and explore a generated Xenium run, in a real window. Run it under a display."""

import argparse
import json
import resource
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
import tifffile
from pyarrow import parquet

GENES = [f"Gene{index}" for index in range(300)]
CHANNEL_COUNT, TILE_SIDE, ROW_GROUP_SIZE, SPACING = 40, 1024, 1_000_000, 12


def write_run(directory, cell_count, molecule_count, image_side):
    rng, side = np.random.default_rng(0), int(cell_count**0.5)
    grid = np.indices((side, side)).reshape(2, -1).T
    xy, names = SPACING * (grid + rng.uniform(0.3, 0.7, grid.shape)), np.arange(side**2).astype(str)
    cells = pd.DataFrame({"cell_id": names, "x_centroid": xy[:, 0], "y_centroid": xy[:, 1]})
    cells.to_parquet(directory / "cells.parquet")
    rings = np.exp(2j * np.pi * np.arange(24) / 24) * rng.uniform(4, 6, (len(xy), 24))
    rings = (np.c_[rings, rings[:, :1]] + (xy @ [1, 1j])[:, None]).astype(np.complex64).ravel()
    ids = pa.array(names).take(np.arange(len(xy)).repeat(25))
    vertices = pa.table({"cell_id": ids, "vertex_x": rings.real, "vertex_y": rings.imag})
    parquet.write_table(vertices, directory / "cell_boundaries.parquet")
    counts = sp.random_array((len(xy), len(GENES)), density=0.05, format="csr", rng=rng)
    with h5py.File(directory / "cell_feature_matrix.h5", "w") as file:
        file["matrix/data"], file["matrix/shape"] = np.ones(counts.nnz, "i4"), counts.shape[::-1]
        file["matrix/indices"], file["matrix/indptr"] = counts.indices, counts.indptr
        file["matrix/barcodes"] = names.astype("S")
        file["matrix/features/id"] = file["matrix/features/name"] = np.array(GENES, "S")
        file["matrix/features/feature_type"] = np.full(len(GENES), b"Gene Expression")
    writer = None
    for _ in range(-(-molecule_count // ROW_GROUP_SIZE)):
        x, y, quality = rng.random((3, ROW_GROUP_SIZE), np.float32)
        genes = pa.array(GENES).take(rng.integers(len(GENES), size=ROW_GROUP_SIZE))
        columns = [genes, x * side * SPACING, y * side * SPACING, (40 * quality**0.2).round()]
        table = pa.table(columns, ["feature_name", "x_location", "y_location", "qv"])
        writer = writer or parquet.ParquetWriter(directory / "transcripts.parquet", table.schema)
        writer.write_table(table)
    writer.close()
    write_image(directory / "morphology_focus.ome.tif", image_side)
    (directory / "experiment.xenium").write_text(
        json.dumps({"pixel_size": side * SPACING / image_side})
    )


def write_image(path, side):
    """Repeat one compressed tile, so that the file is quick to write."""
    import imagecodecs

    blocks = np.random.default_rng(0).integers(1000, size=(32, 32), dtype=np.uint16)
    tile = imagecodecs.zlib_encode(np.kron(blocks, np.ones((32, 32), np.uint16)).tobytes())
    sides = [side >> level for level in range(int(np.log2(side / TILE_SIDE)) + 2)]
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as file:
        for index, each in enumerate(sides):
            level = {"subfiletype": 1} if index else {"subifds": len(sides) - 1}
            file.write(
                iter([tile] * (CHANNEL_COUNT * (-(-each // TILE_SIDE)) ** 2)),
                shape=(CHANNEL_COUNT, each, each),
                dtype=np.uint16,
                tile=(TILE_SIDE, TILE_SIDE),
                compression="zlib",
                metadata=None if index else {"axes": "CYX"},
                **level,
            )


def measure_window(directory):
    import napari
    from qtpy.QtWidgets import QApplication

    from napari_cosmos.layers.hooks import read_layers
    from napari_cosmos.widgets.workspace import show_workspace

    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    panel = show_workspace(viewer, "Data")
    tab = panel.open_page("Data", "Imaging")

    def wait_for_jobs():
        QApplication.processEvents()
        while any(each.is_busy for each in panel.findChildren(type(panel.runner))):
            time.sleep(0.005)
            QApplication.processEvents()

    @contextmanager
    def measure(name):
        wait_for_jobs()
        start = time.perf_counter()
        yield
        wait_for_jobs()
        viewer.screenshot(flash=False)
        print(f"{name}: {time.perf_counter() - start:.2f} s", flush=True)

    camera = viewer.scene.camera
    with measure("first view"):
        panel.add_layers(read_layers([str(directory)]))
    with measure("one frame"):
        pass
    with measure("first colouring"):
        panel.colors.color_by("Gene1")
    for pixels_per_cell in (5, 12, 40):
        with measure(f"zoom to {pixels_per_cell} px a cell"):
            camera.zoom = pixels_per_cell / (SPACING - 2)
        with measure("  pan by a screen"):
            camera.center = np.add(camera.center, [0, 0, 700 / camera.zoom][-len(camera.center) :])
        with measure("  recolour"):
            panel.colors.color_by(f"Gene{pixels_per_cell}")
    with measure("a channel"):
        tab.channel_list.item(7).setCheckState(tab.channel_list.item(7).checkState().Checked)
    for gene in GENES[1:3]:
        with measure("a gene's transcripts"):
            tab.gene_search.found.emit(gene)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the run is written here if it is absent")
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--transcripts", type=int, default=100_000_000)
    parser.add_argument("--pixels", type=int, default=30_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.directory.exists():
        measure_window(options.directory)
    else:
        options.directory.mkdir(parents=True)
        write_run(options.directory, options.cells, options.transcripts, options.pixels)
        print("Wrote the run. Repeat the command to measure it.")
