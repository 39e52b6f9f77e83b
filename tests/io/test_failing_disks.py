"""Writes that meet a full disk, a read-only directory or a kill signal."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import napari_cosmos as nc

FULL_DISK = """
import resource, sys
from pathlib import Path
import napari_cosmos as nc

directory = Path(sys.argv[1])
tissue = nc.read(directory / "résultat 1.h5mu")
nc.tl.add_region(tissue, "box", [(0, 0), (90, 0), (90, 90)])
figure = nc.pl.spatial(tissue, "region")
writers = dict.fromkeys((".h5mu", ".h5ad", ".csv"), lambda path: nc.write(tissue, path))
writers |= dict.fromkeys((".pdf", ".png", ".svg"), lambda path: nc.pl.save(figure, path))
writers[".geojson"] = lambda path: nc.io.write_regions(tissue, path)
writers[".cosmos"] = lambda path: nc.tl.save_model(tissue, path)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
for suffix, write in writers.items():
    write(path := directory / f"côté gauche{suffix}")
    previous, files = path.read_bytes(), set(directory.iterdir())
    for fraction in (0, 0.01, 0.5, 0.95):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(fraction * len(previous)), limits[1]))
        try:
            write(path)
        except nc.CosmosError as error:
            assert str(error) == f"Cannot save {path.name}: File too large.", error
        else:
            raise AssertionError(f"{path.name} was saved")
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (path.read_bytes(), set(directory.iterdir())) == (previous, files)
    write(path)
"""
# With this many names, HDF5 evicts string heaps from its cache and reads them back.
LARGE_FULL_DISK = """
import resource, sys
from pathlib import Path
import numpy as np
from anndata import AnnData
import napari_cosmos as nc

assay = AnnData(np.ones((50_000, 8), "f4"), obsm={"spatial": np.ones((50_000, 2))})
assay.obs_names = [f"cell_{index}" for index in range(assay.n_obs)]
tissue, path = nc.io.join({"rna": assay}), Path(sys.argv[1])
nc.write(tissue, path)
previous, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
for fraction in (0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.99):
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(fraction * len(previous)), limits[1]))
    try:
        nc.write(tissue, path)
    except nc.CosmosError as error:
        print(error, path.read_bytes() == previous)
"""
STALLED_WRITE = """
import sys
from pathlib import Path
from napari_cosmos.io.atomic_write import replace_atomically

with replace_atomically(Path(sys.argv[1])) as temporary_path:
    temporary_path.write_text("half a result")
    print(flush=True)
    input()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.slow
def test_write_survives_full_disk(trained, tmp_path):
    nc.write(trained, tmp_path / "résultat 1.h5mu")
    process = subprocess.run([sys.executable, "-c", FULL_DISK, tmp_path], capture_output=True)
    assert process.returncode == 0, process.stderr.decode()[-2000:]
    assert b"Traceback" not in process.stderr
    for suffix in (".h5mu", ".h5ad"):
        assert nc.read(tmp_path / f"côté gauche{suffix}").shape == trained.shape


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("name", ["result.h5mu", "result.h5ad"])
def test_write_survives_full_disk_with_many_cells(tmp_path, name):
    command = [sys.executable, "-c", LARGE_FULL_DISK, tmp_path / name]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    assert process.stdout.splitlines() == [f"Cannot save {name}: File too large. True"] * 9


def test_write_removes_temporary_files_of_killed_process(tissue, tmp_path):
    nc.write(tissue, result := tmp_path / "result.h5mu")
    previous, pipe = result.read_bytes(), subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", STALLED_WRITE, result], stdin=pipe, stdout=pipe
    ) as writer:
        writer.stdout.readline()
        nc.write(tissue, table := tmp_path / "cells.csv")
        (temporary_file,) = tmp_path.glob(".*.part")
        writer.kill()
    assert temporary_file.exists()
    assert result.read_bytes() == previous

    recent, old = (tmp_path / f".{digit * 32}.part" for digit in "ab")  # of other hosts
    for file in (recent, old, unrelated := tmp_path / ".download.part"):
        file.touch()
    for file in (old, unrelated):
        os.utime(file, (0, 0))
    nc.write(tissue, table)
    assert set(tmp_path.iterdir()) == {
        result,
        table,
        recent,
        unrelated,
        tmp_path / ".napari-cosmos",
    }


def test_write_reports_read_only_directory(tissue, tmp_path, monkeypatch):
    def raise_read_only(*_, **__):
        raise OSError(errno.EROFS, "")

    with monkeypatch.context() as patched:
        patched.setattr(os, "access", lambda *_: False)
        with pytest.raises(nc.CosmosError, match="is read-only"):
            nc.write(tissue, tmp_path / "result.h5mu")
    # A network share may report this only on the write itself.
    for owner, name in ((type(tissue.obs), "to_csv"), (Path, "unlink")):
        monkeypatch.setattr(owner, name, raise_read_only)
    with pytest.raises(nc.CosmosError, match="Read-only file system"):
        nc.write(tissue, tmp_path / "cells.csv")
