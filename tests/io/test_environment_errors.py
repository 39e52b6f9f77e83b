"""Import and memory errors are not reported as damaged files."""

import importlib

import anndata
import h5py
import pytest
import tifffile
from mudata import MuData
from support import build_coordinate_image

import napari_cosmos as nc


def import_missing(*_, **__):
    importlib.import_module("absent_library")


def import_incompatible(*_, **__):
    exec("import numpy; numpy.removed_name")


def wrap_import_error(*_, **__):
    try:
        import_missing()
    except ImportError as error:
        raise ValueError("no decoder") from error


def exhaust_memory(*_, **__):
    raise MemoryError


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (import_missing, "failed to import.*absent_library"),
        (import_incompatible, "failed to import.*removed_name"),
        (wrap_import_error, "failed to import.*absent_library"),
        (exhaust_memory, "does not fit in this computer's memory"),
    ],
)
def test_readers_name_environment_error(tissue, files, tmp_path, monkeypatch, fail, message):
    tifffile.imwrite(tmp_path / "he.tif", build_coordinate_image())
    (tmp_path / "model.cosmos").touch()
    for owner, name, read in [
        (anndata, "read_h5ad", lambda: nc.read(files[0])),
        (tifffile, "TiffFile", lambda: nc.histology.add_image(tissue, tmp_path / "he.tif")),
        (h5py, "File", lambda: nc.tl.apply_model(tissue, tmp_path / "model.cosmos")),
    ]:
        with monkeypatch.context() as patched:
            patched.setattr(owner, name, fail)
            with pytest.raises(nc.CosmosError, match=message):
                read()


def test_write_names_import_error(tissue, tmp_path, monkeypatch):
    monkeypatch.setattr(MuData, "write", import_missing)
    with pytest.raises(nc.CosmosError, match=r"Cannot save r\.h5mu: a library failed to import"):
        nc.write(tissue, tmp_path / "r.h5mu")
