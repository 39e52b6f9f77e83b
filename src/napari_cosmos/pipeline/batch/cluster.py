"""Start or connect to a Dask cluster, and run samples on it."""

import asyncio
import logging
import multiprocessing.resource_tracker
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

import dask
import joblib.externals.loky.backend.resource_tracker as loky_tracker
import psutil
from dask.system import CPU_COUNT
from distributed import (
    Client,
    Future,
    KilledWorker,
    LocalCluster,
    Nanny,
    Security,
    as_completed,
    rpc,
)
from distributed.deploy import Cluster
from distributed.utils import silence_logging_cmgr

from ...core.errors import CosmosError
from ...data.memory import get_memory_limit
from .sample import FAILED, Outcome, Sample
from .worker import MAX_ATTEMPT_COUNT, make_failure_outcome, run_sample

SCHEDULER_LOST_MESSAGE = "The scheduler was lost, or cancelled the job; run the batch again."
KILL_TIMEOUT_SECONDS = 60
BYTES_PER_WORKER = 3 * 2**30
LOOPBACK = "127.0.0.1"
LOCAL_SETTINGS: dict[str, object] = {
    # Unlike spawn, it does not run the user's script again in each worker.
    "distributed.worker.multiprocessing-method": "loky",
    # A worker can miss heartbeats during a long call or system sleep.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
PING_TIMEOUT_SECONDS = 5


def dispatch_samples(client: Client, samples: Sequence[Sample]) -> Iterator[tuple[str, Outcome]]:
    future_to_sample: dict[Future, Sample] = {}
    submissions: Counter[str] = Counter()
    max_deaths = MAX_ATTEMPT_COUNT * len(samples)  # the most worker deaths they can cause

    def submit_sample(sample: Sample) -> Future:
        future = client.submit(run_sample, sample, key=f"cosmos-{uuid4().hex}")
        future_to_sample[future] = sample
        submissions[sample.name] += 1
        return future

    completed = as_completed(list(map(submit_sample, samples)), loop=client.loop)
    for future in completed:
        sample = future_to_sample.pop(future)
        try:
            outcome = future.result()
        except CancelledError:
            outcome = Outcome(FAILED, message=SCHEDULER_LOST_MESSAGE)
        except Exception as error:
            # The sample may only have been queued on a worker that another sample killed.
            if isinstance(error, KilledWorker) and submissions[sample.name] <= max_deaths:
                completed.add(submit_sample(sample))
                continue
            outcome = make_failure_outcome(error)
        future.release()  # otherwise Dask reruns it if the worker with the result dies
        yield sample.name, outcome


class ImmediateKillNanny(Nanny):
    """Kills its worker immediately, as a running job cannot be interrupted and has no state."""

    async def kill(self, timeout: float = 5, reason: str = "nanny-kill") -> None:
        if self.pid is not None:
            with suppress(psutil.NoSuchProcess):
                worker = psutil.Process(self.pid)
                for process in (worker, *worker.children(recursive=True)):
                    process.kill()
        await super().kill(KILL_TIMEOUT_SECONDS, reason)


def compute_worker_count(threads: int) -> int:
    return max(1, min(CPU_COUNT // threads, get_memory_limit() // BYTES_PER_WORKER))


@contextmanager
def start_local_client(workers: int) -> Iterator[Client]:
    with dask.config.set(LOCAL_SETTINGS), ExitStack() as stack:
        # Start with SIGINT blocked, as Dask cannot close a partially started cluster.
        with ThreadPoolExecutor(1, initializer=_block_interrupts) as executor:
            client = executor.submit(_start_cluster, workers, stack).result()
        yield client


def _block_interrupts() -> None:
    """Block SIGINT in this thread and its children, as a terminal sends it to the workers too."""
    if sys.platform != "win32":
        # Start the trackers first, as each unblocks SIGINT when it starts.
        multiprocessing.resource_tracker.ensure_running()
        loky_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _start_cluster(workers: int, stack: ExitStack) -> Client:
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        worker_class=ImmediateKillNanny,
        host=LOOPBACK,
        dashboard_address=None,
        # Even with no dashboard, the scheduler opens a port for one.
        scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
        # An equal limit per worker would kill a large sample that fits in the host's memory.
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


@contextmanager
def connect_remote_client(scheduler: str | Cluster) -> Iterator[Client]:
    if isinstance(scheduler, str):
        try:
            with ThreadPoolExecutor(1) as executor:  # a notebook already runs an event loop
                executor.submit(asyncio.run, _ping_scheduler(scheduler)).result()
        except Exception as error:  # a server that is not Dask can cause any error
            raise CosmosError(
                f"No Dask scheduler responds at {scheduler}; check that it is running, and that "
                "its address has the form tcp://HOST:PORT."
            ) from error
    # Dask logs tracebacks if the scheduler is lost, which the summary already reports.
    with silence_logging_cmgr(logging.CRITICAL), Client(scheduler, set_as_default=False) as client:
        yield client


async def _ping_scheduler(address: str) -> None:
    """Probe with a timeout, as a client blocks forever on an open port that never responds."""
    security = Security().get_connection_args("client")
    async with (
        asyncio.timeout(PING_TIMEOUT_SECONDS),
        rpc(address, connection_args=security) as remote,
    ):
        await remote.ncores()
