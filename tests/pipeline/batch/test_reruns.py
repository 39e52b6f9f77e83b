"""Which samples are skipped or rerun, with the worker's function called in this process."""

import json
import os
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from support import write_space_ranger

import napari_cosmos as nc
from napari_cosmos.io.atomic_write import replace_atomically
from napari_cosmos.pipeline.batch import execution, worker
from napari_cosmos.pipeline.batch.records import fingerprint_inputs
from napari_cosmos.pipeline.batch.sample import Sample, lock_directory
from napari_cosmos.pipeline.run_config import RunConfig

SHEET = (
    "sample,method,files,reference,label,seed\n"
    "a,stabmap,rna.h5ad,atlas.h5ad,cell_type,\n"
    "b,stabmap,rna.h5ad;protein.h5ad,other.h5ad,cell_type,\n"
)


@pytest.fixture
def run_batch(files, reference_file, tmp_path, monkeypatch):
    """Run the batch once, and return a function that reruns it."""
    client = SimpleNamespace(nthreads=dict)
    monkeypatch.setattr(execution, "start_local_client", lambda _: nullcontext(client))
    monkeypatch.setattr(
        execution,
        "dispatch_samples",
        lambda _, samples: ((s.name, worker.run_sample(s)) for s in samples),
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.h5ad").write_bytes(reference_file.read_bytes())
    (tmp_path / "samples.csv").write_text(SHEET)

    def run(**options):
        return nc.batch("samples.csv", "out", **options)

    assert list(run()["status"]) == ["done", "done"]
    return run


def flip_last_bit(path):
    """Corrupt the file without changing its size or modification time."""
    content, status = bytearray(path.read_bytes()), path.stat()
    content[-1] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_batch_reruns_only_changed_samples(run_batch, tissue, reference, tmp_path):
    sheet, out = tmp_path / "samples.csv", tmp_path / "out"
    changes = {
        "input": lambda: tissue["protein"][:, 1:].copy().write_h5ad("protein.h5ad"),
        "reference": lambda: reference[1:].copy().write_h5ad("other.h5ad"),
        "setting": lambda: sheet.write_text(SHEET.rstrip() + "1"),
        "deleted result": (out / "b.h5mu").unlink,
        "damaged record": lambda: (out / ".batch" / "b.json").write_text("[]"),
    }
    for name, change in changes.items():
        change()
        assert list(run_batch()["status"]) == ["skipped", "done"], name
    assert nc.read(out / "b.h5mu")["protein"].n_vars == tissue["protein"].n_vars - 1


def test_batch_starts_no_cluster_when_up_to_date(run_batch, tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "start_local_client", lambda _: pytest.fail("started"))
    (tmp_path / "rna.h5ad").touch()
    (tmp_path / "samples.csv").write_text(SHEET.rstrip() + "0")
    monkeypatch.chdir(tmp_path / "out")
    summary = nc.batch("../samples.csv", ".")
    assert summary[["status", "output", "cells"]].to_numpy().tolist() == [
        ["skipped", "a.h5mu", 400],
        ["skipped", "b.h5mu", 400],
    ]


def test_batch_reruns_after_upgrade_and_checks_worker_version(run_batch, monkeypatch):
    monkeypatch.setattr(execution, "version", lambda _: "99")
    assert run_batch()["message"].str.contains("install 99 there").all()
    monkeypatch.setattr(worker, "version", lambda _: "99")
    assert list(run_batch()["status"]) == ["done", "done"]


def test_batch_keeps_and_flags_stale_result_after_failure(run_batch, tmp_path):
    previous = (tmp_path / "out" / "b.h5mu").read_bytes()
    (tmp_path / "protein.h5ad").rename(tmp_path / "=protein.h5ad").write_text("damaged")
    (tmp_path / "samples.csv").write_text(SHEET.replace("protein", "=protein"))
    assert run_batch().loc["b", "warnings"] == "b.h5mu is out of date."
    assert (tmp_path / "out" / "b.h5mu").read_bytes() == previous
    assert "'=protein.h5ad cannot be read" in (tmp_path / "out" / "summary.csv").read_text()


def test_batch_keeps_temporary_files_of_concurrent_batch(run_batch, tmp_path):
    temporary = tmp_path / "out" / f".{'a' * 32}.part"
    with lock_directory(tmp_path / "out"):
        temporary.touch()
        with pytest.raises(nc.CosmosError, match="Another batch is writing"):
            run_batch()
        assert temporary.exists()
    assert not temporary.exists()


def test_lock_directory_keeps_local_write_in_progress(tmp_path):
    with replace_atomically(tmp_path / "mine.csv") as temporary:
        temporary.write_text("whole")
        with lock_directory(tmp_path):
            pass
    assert (tmp_path / "mine.csv").read_text() == "whole"


def test_fingerprint_inputs_covers_vendor_files_but_not_outputs(tmp_path):
    outs = write_space_ranger(tmp_path / "outs")
    expected = {
        f"../{file.relative_to(outs).as_posix()}" for file in outs.rglob("*") if file.is_file()
    }
    (outs / "results").mkdir()
    (outs / "results" / "summary.csv").touch()

    def fingerprint_path(path):
        config = RunConfig({"reading": {"files": [str(path)]}})
        return fingerprint_inputs(Sample("a", config, outs / "results", "1"))

    assert set(fingerprint_path(outs)) == expected
    (outs / "matrix.h5").touch()
    assert "../spatial/tissue_positions.csv" in fingerprint_path(outs / "matrix.h5")


def test_batch_keeps_edited_result_until_overwrite(run_batch, tmp_path):
    tissue = nc.read(path := tmp_path / "out" / "b.h5mu")
    nc.tl.rename_domains(tissue, {"T cell": "Mine"}, key="stabmap_cell_type")
    nc.write(tissue, path, overwrite=True)
    edited = path.read_bytes()
    assert run_batch().loc["b", ["status", "warnings"]].tolist() == [
        "skipped",
        "b.h5mu has changed since the batch wrote it, and is kept.",
    ]
    (tmp_path / "samples.csv").write_text(SHEET.rstrip() + "1")
    assert "b.h5mu holds edited labels" in run_batch().loc["b", "message"]
    assert path.read_bytes() == edited
    assert list(run_batch(overwrite=True)["status"]) == ["skipped", "done"]
    assert list(run_batch()["status"]) == ["skipped", "skipped"]


def test_batch_replaces_damaged_result_only_with_overwrite(run_batch, tmp_path):
    flip_last_bit(tmp_path / "out" / "a.h5mu")
    os.truncate(tmp_path / "out" / "b.h5mu", 5000)
    summary = run_batch()
    assert "a.h5mu has changed" in summary.loc["a", "warnings"]
    assert summary.loc["b", "status"] == "failed"
    assert list(run_batch(overwrite=True)["status"]) == ["done", "done"]


def test_batch_refuses_edited_summary(run_batch, tmp_path):
    (tmp_path / "out" / "summary.csv").write_text("my notes")
    with pytest.raises(nc.CosmosError, match=r"summary\.csv has changed"):
        run_batch()


def test_batch_stores_relative_paths_and_skips_after_move(run_batch, tmp_path, tmp_path_factory):
    (tmp_path / "samples.csv").write_text(SHEET + "c,stabmap,absent.h5ad,atlas.h5ad,,\n")
    assert run_batch().loc["c", "message"] == "../absent.h5ad does not exist."
    for file in filter(os.path.isfile, (tmp_path / "out").rglob("*")):
        assert str(tmp_path).encode() not in file.read_bytes(), file
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("archive") / "project")
    summary = nc.batch(moved / "samples.csv", moved / "out")
    assert list(summary["status"]) == ["skipped", "skipped", "failed"]


def test_batch_migrates_format_1_directory(run_batch, tmp_path):
    shutil.rmtree(tmp_path / "out" / ".napari-cosmos")
    for path in (tmp_path / "out" / ".batch").glob("*.json"):
        record = path.read_text().replace('"../', f'"{tmp_path.as_posix()}/')
        name = f"{path.stem}.h5mu"
        path.write_text(
            record.replace(f'"{name}":', json.dumps(str(tmp_path / "out" / name)) + ":")
        )
    (tmp_path / "samples.csv").write_text(SHEET.rstrip() + "1")
    assert list(run_batch()["status"]) == ["skipped", "done"]
