"""Time and peak memory of `napari-cosmos project` as the tissue grows. Linux only."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import napari_cosmos as nc

COMMAND = Path(sys.executable).with_name("napari-cosmos")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cells", type=int, nargs="+", default=[10_000, 100_000, 300_000, 1_000_000]
    )
    sizes = parser.parse_args().cells
    with tempfile.TemporaryDirectory() as directory:
        path, reference, output = (
            Path(directory) / name for name in ("tissue.h5mu", "atlas.h5ad", "out.csv")
        )
        nc.datasets.synthetic_reference(10_000, n_genes=2000).write_h5ad(reference)
        for size in sizes:
            tissue = nc.datasets.synthetic_tissue(size, image=False, seed=size)
            nc.write(tissue, path)
            command = [COMMAND, "project", path, "--reference", reference, "--label", "cell_type"]
            timed_command = ["/usr/bin/time", "-f", "%e %M", *command, "-o", output]
            process = subprocess.run(timed_command, capture_output=True, text=True, check=True)
            seconds, kilobytes = map(float, process.stderr.split()[-2:])
            predicted = pd.read_csv(output)["stabmap_cell_type"].to_numpy()
            print(
                f"{size:,} cells: {seconds:.1f} s, {kilobytes * 1024 / 1e9:.2f} GB, "
                f"accuracy {(predicted == tissue.obs['cell_type']).mean():.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
