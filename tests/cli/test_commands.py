import os
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from skimage.io import imread
from support import FAST_SETTINGS, RESULTS, compute_ari

import napari_cosmos as nc
from napari_cosmos.cli import main
from napari_cosmos.pipeline.execution import limit_threads

COMMAND = Path(sys.executable).with_name("napari-cosmos")
QUICK_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in FAST_SETTINGS.items()]
NO_DISPLAY = {"QT_QPA_PLATFORM": "offscreen"}


def test_run_matches_api(files, tissue, tmp_path):
    output = tmp_path / "result.h5mu"
    flags = ["--n-domains=4", "--seed=3", "--root=cell007", "--device=cpu", "--threads=1"]
    process = subprocess.run([COMMAND, "run", *files, *flags, "-o", output], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    assert b"protein: Protein counts; centred log ratio" in process.stdout
    with limit_threads(1):
        nc.tl.cosmos(tissue, n_domains=4, seed=3, root="cell007", device="cpu")
    pd.testing.assert_frame_equal(
        nc.read(output).obs[RESULTS], tissue.obs[RESULTS], check_exact=True
    )


def test_run_forwards_options(files, tmp_path, capsys):
    options = ["--preset", "paper", "--modality", "rna", "--prepare", "rna=normalized"]
    output = tmp_path / "cells.csv"
    assert main(["run", *map(str, files), *options, *QUICK_FLAGS, "-o", str(output)]) == 0
    assert "rna: Already normalised; values kept\n" in capsys.readouterr().out
    assert list(pd.read_csv(output).filter(like="weight")) == ["cosmos_weight_rna"]


def test_run_reports_dropped_cell_count(files, tissue, tmp_path, capsys):
    tissue["protein"][25:].copy().write_h5ad(files[1])
    assert main(["run", *map(str, files), *QUICK_FLAGS, "-o", str(tmp_path / "cells.csv")]) == 0
    assert "dropped 25 from rna.h5ad" in capsys.readouterr().err


def insert_nan(assay):
    assay.X.data[5] = np.nan


def drop_coordinates(assay):
    del assay.obsm["spatial"]


def insert_nan_coordinates(assay):
    assay.obsm["spatial"][:] = np.nan


def zero_coordinates(assay):
    assay.obsm["spatial"][:] = 0


def rename_cells(assay):
    assay.obs_names = [f"spot{number}" for number in range(5000, 5000 + assay.n_obs)]


def duplicate_cell_name(assay):
    assay.obs_names = [assay.obs_names[1], *assay.obs_names[1:]]


def drop_values(assay):
    assay.X = None


def zero_values(assay):
    assay.X.data[:] = 0


def capture_error_lines(arguments, capsys):
    assert main(list(map(str, arguments))) == 1
    return capsys.readouterr().err.splitlines()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (insert_nan, "NaN or infinite values"),
        (drop_coordinates, "no coordinates"),
        (insert_nan_coordinates, "NaN coordinates"),
        (zero_coordinates, "the same coordinates"),
        (rename_cells, "no cells in common"),
        (duplicate_cell_name, "repeated cell names"),
        (drop_values, "no values in X"),
        (zero_values, "the same values in every cell"),
        (lambda assay: assay[:12].copy(), "too few cells"),
        (lambda assay: assay[:0].copy(), "has no cells"),
    ],
)
def test_run_reports_invalid_data_and_keeps_output(files, tmp_path, capsys, corrupt, cause):
    assay = anndata.read_h5ad(files[0])
    corrupted = corrupt(assay)
    (assay if corrupted is None else corrupted).write_h5ad(files[0])
    output = tmp_path / "result.h5mu"
    output.write_text("previous")
    (message,) = capture_error_lines(["run", *files, "-o", output, "--overwrite"], capsys)
    assert "rna.h5ad" in message
    assert cause in message
    assert output.read_text() == "previous"


@pytest.mark.parametrize("suffix", [".h5ad", ".h5mu"])
@pytest.mark.parametrize(("size_fraction", "cause"), [(0.5, "truncated"), (0, "damaged")])
def test_run_reports_corrupt_file_in_one_line(
    tissue, files, tmp_path, capsys, suffix, size_fraction, cause
):
    nc.write(tissue, tmp_path / "rna.h5mu")
    path = tmp_path / f"rna{suffix}"
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * size_fraction)])
    (message,) = capture_error_lines(["run", path, "-o", tmp_path / "out.csv"], capsys)
    assert f"rna{suffix} cannot be read" in message
    assert cause in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.h5ad", "-o", "out.csv"], "absent.h5ad does not exist"),
        ([".", "-o", "out.csv"], "holds several datasets"),
        (["rna.h5ad", "-o", "rna.txt"], "ending in .h5mu, .h5ad, .zarr or .csv"),
        (["rna.h5ad", "-o", "rna.h5ad"], "rna.h5ad is an input file"),
        (["rna.h5ad", "-o", "nowhere/out.csv"], "nowhere does not exist"),
        (["both.h5mu", "-o", "both.h5mu"], "both.h5mu is an input file"),
        (["rna.h5ad", "-o", "out.csv", "--n-domains", "0"], "from 1 to 200"),
        (["rna.h5ad", "-o", "out.csv", "--prepare", "rna"], "NAME=KIND"),
    ],
)
def test_run_rejects_invalid_arguments_before_training(
    tissue, files, monkeypatch, capsys, arguments, cause
):
    monkeypatch.chdir(files[0].parent)
    monkeypatch.setattr(nc.tl, "cosmos", lambda *_, **__: pytest.fail("trained"))
    nc.write(tissue, "both.h5mu")
    (message,) = capture_error_lines(["run", *arguments], capsys)
    assert cause in message


def test_view_reports_missing_display(files, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", os.environ | NO_DISPLAY)
    assert "no display" in capture_error_lines(["view", *files], capsys)[0]


@pytest.mark.slow
def test_demo_writes_result_and_figure_without_display(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    assert main(["demo"]) == 0
    result = nc.read(tmp_path / "cosmos-demo.h5mu")
    assert compute_ari(result.obs["region"], result.obs["cosmos_domain"]) > 0.75
    pixels = imread(tmp_path / "cosmos-demo.png")[..., :3].reshape(-1, 3)
    for color in result.uns["cosmos_domain_colors"]:
        is_color = (pixels == list(bytes.fromhex(color[1:]))).all(axis=1)
        assert is_color.sum() > 400  # more than its legend entry
