"""Batches run here, on this machine's cores or on a Dask cluster, and come back in order."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

from guardband import __version__
from guardband.errors import InputError
from guardband.verify.experiment import Experiment, run_batch
from guardband.verify.options import VerifyOptions
from guardband.verify.tally import Runs, Tally

if TYPE_CHECKING:
    from multiprocessing.synchronize import Event

_POLL_S = 0.05
_CONNECT_S, _WORKERS_S = 5, 30
# In a worker process: set once nobody wants its results any more.
_abandoned: "Event | None" = None


class WorkersLostError(InputError):
    """The tallies so far are still good."""


def tallies(
    experiment: Experiment,
    batches: Iterator[Runs],
    options: VerifyOptions,
    stop: Callable[[], bool],
) -> Generator[Tally, None, None]:
    """Each batch's tally, until `stop`, which is asked many times a second, says so."""
    if options.cluster is None and options.jobs == 1:
        for batch in batches:
            if (tally := run_batch(experiment, batch, stop)) is None:
                return
            yield tally
        return
    workers = _processes(options.jobs) if options.cluster is None else _cluster(options.cluster)
    with workers as (executor, count):
        futures = (executor.submit(_work, experiment, batch) for batch in batches)
        yield from _in_order(futures, 2 * count + 1, stop)


def _in_order(
    futures: Iterator["Future[Tally | None]"], ahead: int, stop: Callable[[], bool]
) -> Iterator[Tally]:
    pending = deque(islice(futures, ahead))
    while pending and not stop():
        if wait([pending[0]], _POLL_S).done and (tally := pending.popleft().result()):
            pending.extend(islice(futures, 1))
            yield tally


def _work(experiment: Experiment, batch: Runs) -> Tally | None:
    return run_batch(experiment, batch, _abandoned.is_set if _abandoned else lambda: False)


@contextmanager
def _processes(jobs: int) -> Iterator[tuple[Executor, int]]:
    linux = sys.platform == "linux"
    jobs = jobs or (len(os.sched_getaffinity(0)) if linux else os.cpu_count() or 1)
    # A forked worker need not import numpy and scipy again, which takes longer than many checks.
    context = multiprocessing.get_context("fork") if linux else multiprocessing.get_context("spawn")
    abandoned = context.Event()
    executor = ProcessPoolExecutor(jobs, context, _start_worker, (abandoned,))
    try:
        yield executor, jobs
    except BrokenExecutor:
        raise WorkersLostError(
            "--jobs: a worker was killed; if memory ran out, use fewer"
        ) from None
    finally:
        abandoned.set()
        executor.shutdown(cancel_futures=True)


def _start_worker(abandoned: "Event") -> None:
    global _abandoned
    _abandoned = abandoned
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
    try:
        from distributed import Client, KilledWorker
        from distributed.comm.addressing import get_address_host_port
    except ImportError:
        raise InputError("--cluster: needs Dask; pip install 'guardband[cluster]'") from None
    try:
        get_address_host_port(address)
    except ValueError:
        raise InputError(
            f"--cluster: expected an address such as tcp://host:8786, got {address!r}"
        ) from None
    # What goes wrong is reported below, without Dask's tracebacks.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, TypeError) as error:
        raise InputError(f"--cluster: no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKERS_S)
        except TimeoutError:
            raise InputError(f"--cluster: the scheduler at {address} has no workers") from None
        try:
            _check_versions(client.run(_version_reader()))
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        except (KilledWorker, CancelledError, OSError) as error:
            raise WorkersLostError(f"--cluster: lost the cluster at {address}: {error!r}") from None


def _version_reader() -> Callable[[], str]:
    """A local function travels by value, so it runs even where guardband is missing."""

    def installed() -> str:
        from importlib.metadata import distributions

        return next((found.version for found in distributions(name="guardband")), "none")

    return installed


def _check_versions(versions: dict[str, str]) -> None:
    for worker, version in versions.items():
        if version != __version__:
            raise InputError(
                f"--cluster: expected guardband {__version__} on the worker at {worker}, "
                f"found {version}"
            )
