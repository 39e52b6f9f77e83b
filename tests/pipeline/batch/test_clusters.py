"""Real schedulers and worker processes, on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client
from support import RESULTS, STABMAP_COLUMNS

import napari_cosmos as nc
from napari_cosmos.cli import main
from napari_cosmos.pipeline.batch import cluster as batch_cluster
from napari_cosmos.pipeline.execution import THREAD_VARIABLES

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs process groups"),
    pytest.mark.slow,
]

TIMEOUT_SECONDS = 600
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SHEET = (
    "sample,files,seed,n_domains,reference,label,harmony,morphology\n"
    "stalls,rna.h5ad;protein.h5ad,3,4,atlas.h5ad,cell_type\n"
    "bad,samples.csv.h5ad\n"
    "stained,stained.h5mu,1,5,atlas.h5ad,cell_type,yes,yes\n"
)


@pytest.fixture(autouse=True)
def extend_connect_timeout(monkeypatch):
    monkeypatch.setattr(batch_cluster, "PING_TIMEOUT_SECONDS", TIMEOUT_SECONDS)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_process(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    # A shell starts a background job with SIGINT ignored, which children inherit.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def start_cluster(directory, worker_count, *flags):
    """Start a cluster whose workers default to a thread count other than the batch's."""
    file = directory / "scheduler.json"
    preload_script = Path(__file__).with_name("fault_injection.py")
    shared = [*LOOPBACK, "--scheduler-file", file]
    # Dask fails a task at the first worker death, as it would a task queued through four.
    scheduler_env = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    flags += (
        "--nworkers",
        worker_count,
        "--preload",
        preload_script,
        "--local-directory",
        directory,
    )
    worker_env = os.environ | dict.fromkeys(THREAD_VARIABLES, "2")
    with (
        start_process("-m", "dask", "scheduler", "--port", 0, *shared, env=scheduler_env),
        start_process("-m", "dask", "worker", *shared, *flags, env=worker_env),
        Client(scheduler_file=str(file), timeout=TIMEOUT_SECONDS, set_as_default=False) as client,
    ):
        client.wait_for_workers(worker_count, TIMEOUT_SECONDS)
        yield json.loads(file.read_text())["address"]


def list_file_names(directory):
    return sorted(file.name for file in directory.iterdir() if file.is_file())


def assert_same_result(first, second):
    first, second = nc.read(first), nc.read(second)
    columns = RESULTS + STABMAP_COLUMNS
    pd.testing.assert_frame_equal(first.obs[columns], second.obs[columns], check_exact=True)
    for embedding in ("X_cosmos", "X_stabmap"):
        np.testing.assert_array_equal(first.obsm[embedding], second.obsm[embedding])


def test_batch_retries_after_worker_death_and_matches_local_result(
    files, reference_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("samples.csv").write_text(SHEET)
    Path("samples.csv.h5ad").write_text("damaged")
    # Large enough for its last digits to depend on the number of threads.
    nc.write(nc.datasets.synthetic_tissue(400), "stained.h5mu")

    with ThreadPoolExecutor() as pool, start_cluster(tmp_path, 2, "--nthreads", 1) as address:
        remote = pool.submit(nc.batch, "samples.csv", "remote", scheduler=address)
        wait_until(lambda: remote.done() or list(tmp_path.glob("*.stalled")))
        (stalled,) = tmp_path.glob("*.stalled")
        assert list(Path("remote").glob(".*.part"))
        assert not Path("remote/stalls.h5mu").exists()
        psutil.Process(int(stalled.stem)).kill()
        summary = remote.result(TIMEOUT_SECONDS)
    assert summary["status"].to_dict() == {"stalls": "done", "bad": "failed", "stained": "done"}
    assert list(summary["attempts"]) == [2, 1, 1]
    assert "samples.csv.h5ad cannot be read" in summary.loc["bad", "message"]
    assert list_file_names(Path("remote")) == ["stained.h5mu", "stalls.h5mu", "summary.csv"]

    # A typical user script, with no `__main__` guard.
    script = "import napari_cosmos as nc\nnc.batch('samples.csv', 'local', workers=1)"
    Path("script.py").write_text(script)
    with start_process("script.py", stderr=subprocess.PIPE) as local:
        assert (local.communicate(timeout=TIMEOUT_SECONDS)[1], local.returncode) == ("", 0)
    for name in ("stalls.h5mu", "stained.h5mu"):
        assert_same_result(f"remote/{name}", f"local/{name}")

    for command in (
        "run rna.h5ad protein.h5ad --n-domains 4 -o run.h5mu",
        "project run.h5mu --reference atlas.h5ad --label cell_type -o both.h5mu",
    ):
        assert main([*command.split(), "--seed", "3", "--threads", "1"]) == 0
    assert_same_result("remote/stalls.h5mu", "both.h5mu")


def test_batch_isolates_sample_that_crashes_workers(files, tmp_path):
    (sheet := tmp_path / "samples.csv").write_text("sample,files\ncrashes,rna.h5ad\nnext,rna.h5ad")
    with start_cluster(tmp_path, 1, "--nthreads", 1) as address:
        summary = nc.batch(sheet, tmp_path / "out", scheduler=address)
    assert summary["status"].to_dict() == {"crashes": "failed", "next": "done"}
    assert "died in each of 3 attempts" in summary.loc["crashes", "message"]


@pytest.mark.parametrize("phase", ["starting", "working"])
def test_local_cluster_binds_loopback_and_exits_on_sigint(phase, files, tmp_path):
    rows = "sample,files,min_epochs,max_epochs\nendless,rna.h5ad,99999,99999\nlost,gone.h5ad"
    (sheet := tmp_path / "samples.csv").write_text(rows)
    command, out = Path(sys.executable).with_name("napari-cosmos"), tmp_path / "out"
    with start_process(command, "batch", sheet, "-o", out, stderr=subprocess.PIPE) as process:
        batch = psutil.Process(process.pid)
        is_phase_reached = {
            "starting": lambda: len(batch.children()) > 2,  # a worker, after two resource trackers
            "working": (out / ".batch" / "endless.attempts").exists,
        }[phase]
        wait_until(lambda: process.poll() is not None or is_phase_reached())
        processes = [batch, *batch.children(recursive=True)]
        sockets = [connection for child in processes for connection in child.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        os.killpg(process.pid, signal.SIGINT)
        # The pipe closes only after every process in the tree has exited.
        assert process.communicate(timeout=TIMEOUT_SECONDS)[1] == "napari-cosmos: Cancelled.\n"
    assert process.returncode == 130
    assert list_file_names(out) == ["summary.csv"]
    assert list(pd.read_csv(out / "summary.csv")["status"]) == ["cancelled", "failed"]


@pytest.mark.parametrize("is_open", [False, True])
def test_batch_reports_unreachable_scheduler_in_one_line(
    is_open, files, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(batch_cluster, "PING_TIMEOUT_SECONDS", 0.2)
    (sheet := tmp_path / "samples.csv").write_text("sample,files\na,rna.h5ad")
    with socket.socket() as unresponsive:
        unresponsive.bind(("127.0.0.1", 0))
        if is_open:
            unresponsive.listen()
        address = f"tcp://127.0.0.1:{unresponsive.getsockname()[1]}"
        assert main(["batch", str(sheet), "-o", str(tmp_path / "out"), "--scheduler", address]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert f"No Dask scheduler responds at {address}" in message


def test_documented_slurm_job_requests_one_gpu_per_worker():
    from dask_jobqueue.slurm import SLURMJob

    page = (Path(__file__).parents[3] / "docs" / "batch.md").read_text(encoding="utf-8")
    options = re.search(r"SLURMCluster(\(.*?\n\))", page, re.S)[1]
    script = eval(f"Job{options}", {"Job": SLURMJob}).job_script()
    for part in ("#SBATCH --gres=gpu:1", "#SBATCH --cpus-per-task=4", "--nthreads 1", "--nanny"):
        assert part in script
    assert "--nworkers" not in script
