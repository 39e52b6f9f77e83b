import csv
import errno
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from support import FAST_SETTINGS, RESULTS

import napari_cosmos as nc


def test_result_round_trips_and_can_be_reclustered(trained, tmp_path):
    trained.obs["note"] = pd.array(["é"] * trained.n_obs, dtype="string")
    trained.var["mine"] = np.arange(trained.n_vars)
    trained.obsm["X_mine"] = np.ones((trained.n_obs, 3))
    trained.uns["cosmos_domain_colors"][0] = "#123456"
    nc.write(trained, tmp_path / "my résult.h5mu")
    actual = nc.read(tmp_path / "my résult.h5mu")

    pd.testing.assert_frame_equal(actual.obs[RESULTS], trained.obs[RESULTS])
    assert list(actual.obs.columns) == list(trained.obs.columns)
    assert list(actual.var["mine"]) == list(range(trained.n_vars))
    for key in ("spatial", "X_cosmos", "X_mine"):
        np.testing.assert_array_equal(actual.obsm[key], trained.obsm[key])
    np.testing.assert_equal(actual.uns["cosmos"], trained.uns["cosmos"])
    assert actual.uns["cosmos_domain_colors"][0] == "#123456"
    assert all((actual[name].X != trained[name].X).nnz == 0 for name in trained.mod)

    for each in (actual, trained):
        nc.tl.domains(each, n_domains=3)
    assert list(actual.obs["cosmos_domain"]) == list(trained.obs["cosmos_domain"])


def test_read_opens_format_1():
    actual = nc.read(Path(__file__).parents[1] / "data" / "format-1.h5mu")
    assert actual.uns["cosmos"]["format_version"] == 1
    assert actual.obs[RESULTS[:1] + RESULTS[2:]].notna().all(axis=None)
    assert len(actual.uns["cosmos_domain_colors"]) == actual.obs["cosmos_domain"].nunique() == 3
    nc.tl.domains(actual, n_domains=2)
    nc.tl.pseudotime(actual, root=actual.obs_names[0])
    assert (actual.obs["cosmos_domain"].nunique(), actual.obs["cosmos_pseudotime"].iloc[0]) == (
        2,
        0,
    )


def test_write_keeps_integer_coordinates(tissue, tmp_path):
    tissue.obsm["spatial"] = pixels = tissue.obsm["spatial"].astype(int)
    nc.write(tissue, tmp_path / "pixels.h5mu")
    np.testing.assert_array_equal(nc.read(tmp_path / "pixels.h5mu").obsm["spatial"], pixels)


def test_read_rejects_newer_format(trained, tmp_path):
    trained.uns["cosmos"]["format_version"] = 99
    nc.write(trained, tmp_path / "future.h5mu")
    with pytest.raises(nc.CosmosError, match=r"future\.h5mu was saved by a newer"):
        nc.read(tmp_path / "future.h5mu")


def test_write_csv_has_row_per_cell_and_escapes_names(tissue, tmp_path):
    rna = tissue["rna"].copy()
    rna.obs_names = ["=1+1", '@a,"b"', *rna.obs_names[2:]]
    rna.obsm["spatial"] -= 1000
    named = nc.io.join({"rna": rna})
    nc.tl.cosmos(named, **FAST_SETTINGS)
    nc.write(named, tmp_path / "cells.csv")
    with (tmp_path / "cells.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["cell", "x", "y", *RESULTS[:2], *RESULTS[3:]]
    assert [row[0] for row in rows[:3]] == ["'=1+1", '\'@a,"b"', rna.obs_names[2]]
    np.testing.assert_array_equal(np.array([row[1:3] for row in rows], float), rna.obsm["spatial"])


def test_write_replaces_input_only_with_overwrite(trained, tmp_path):
    path, link = tmp_path / "input.h5mu", tmp_path / "link.h5mu"
    nc.write(trained, path)
    link.symlink_to(path)
    before, opened = path.read_bytes(), nc.read(path)
    nc.tl.domains(opened, n_domains=2)
    for alias in (path, link):
        with pytest.raises(nc.CosmosError, match="is an input file"):
            nc.write(opened, alias)
    assert path.read_bytes() == before
    nc.write(opened, path, overwrite=True)
    assert nc.read(path).obs["cosmos_domain"].nunique() == 2


@pytest.mark.parametrize(
    ("error", "raised"),
    [(OSError(errno.ENOSPC, "full"), nc.CosmosError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_write_failure_keeps_previous_file(trained, tmp_path, monkeypatch, error, raised):
    path = tmp_path / "result.h5mu"
    nc.write(trained, path)
    before = path.read_bytes()

    def fail_after_partial_write(_, temporary_path):
        temporary_path.write(b"half")
        raise error

    monkeypatch.setattr(MuData, "write", fail_after_partial_write)
    with pytest.raises(raised):
        nc.write(trained, path)
    assert set(tmp_path.iterdir()) == {path, tmp_path / ".napari-cosmos"}
    assert path.read_bytes() == before


def test_write_omits_input_paths(files, tmp_path):
    opened = nc.read(*files)
    nc.write(opened, tmp_path / "result.h5mu")
    assert str(files[0].parent).encode() not in (tmp_path / "result.h5mu").read_bytes()


def list_encodings(path):
    encodings = set()
    with h5py.File(path) as file:
        file.visititems(lambda _, item: encodings.add(item.attrs.get("encoding-type")))
    return encodings - {None}


@pytest.mark.parametrize("suffix", [".h5mu", ".h5ad"])
def test_write_uses_only_encodings_of_anndata_0_10(projected, tmp_path, suffix):
    rna = projected["rna"]
    notes = pd.array([None, *projected.obs_names[1:]], dtype="string")
    projected.obs["note"] = rna.obs["own_note"] = notes
    rna.var["alias"] = [None, *rna.var_names[1:]]
    rna.obsm["table"] = pd.DataFrame({"note": notes}, rna.obs_names)
    rna.raw = rna.copy()
    rna.uns["log1p"] = {"base": None}
    projected.uns["table"] = pd.DataFrame({"text": ["a", None]}, ["first", "second"])
    projected["protein"].layers["counts"] = projected["protein"].X
    projected["protein"].X = None
    nc.write(projected, path := tmp_path / f"result{suffix}")

    assert list_encodings(path) <= {
        *("anndata", "raw", "dict", "dataframe", "categorical", "csr_matrix", "array"),
        *("string-array", "string", "numeric-scalar", "nullable-integer", "nullable-boolean"),
    }
    reopened = nc.read(path)
    assert list(reopened.obs["note"].isna()) == list(notes.isna())
    assert list(reopened["rna"].var["alias"].dropna()) == list(rna.var_names[1:])
    assert list(reopened.uns["table"]["text"].isna()) == [False, True]
    assert rna.obs["own_note"].dtype == "string"


def test_read_unescapes_formulas_in_saved_table(trained, files, tmp_path):
    labels = ["+/+", "-/-", "'=1", "'quoted", "@x"]
    nc.tl.rename_domains(trained, dict(enumerate(labels, 1)))
    nc.write(trained, tmp_path / "cells.csv")
    actual = nc.read(files[0], tmp_path / "cells.csv").obs["cosmos_domain"]
    assert list(actual) == list(trained.obs["cosmos_domain"])


@pytest.mark.parametrize("suffix", [".h5mu", ".h5ad"])
def test_read_opens_format_2(suffix):
    tissue = nc.read(Path(__file__).parents[1] / "data" / f"format-2{suffix}")
    assert (tissue.uns["cosmos"]["format_version"], tissue.n_obs) == (2, 60)
    assert tissue.obs["cosmos_domain"].cat.categories[0] == "Cortex"
    assert list(nc.tl.regions(tissue)) == ["lesion"]
    assert (tissue["rna"].layers["counts"] != tissue["rna"].raw.X).nnz == 0
    assert "counts" not in tissue["protein"].layers
    assert nc.histology.images(tissue)[0].path.name == "format-2-image.png"
    assert nc.tl.impute(tissue, "Gene030").notna().all(axis=None)
