"""Where points are estimated: in this machine's processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, Protocol

from xpusim.configs import DeviceSpec
from xpusim.devices import InvalidArgument, Unavailable
from xpusim.studies.sweep.bundle import Bundle
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.evaluation import evaluate
from xpusim.studies.sweep.files import Files
from xpusim.studies.sweep.rows import Outcome

_CONNECT_SECONDS = 10
# How often a cluster's workers are counted, since they come and go.
_COUNT_SECONDS = 5
# So that points are waiting for the workers that have yet to be counted.
_LEAST_WIDTH = 16


class WorkerDied(Exception):
    """While it had this point, which may or may not be the cause."""


class Workers(Protocol):
    @property
    def width(self) -> int:
        """How many points they can work on at once."""

    def submit(self, sweep: Sweep, spec: DeviceSpec) -> Future[Outcome]: ...

    def outcome(self, future: Future[Outcome]) -> Outcome: ...

    def close(self) -> None: ...


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Local:
    def __init__(self, width: int) -> None:
        self.width = width
        self._bundle = Bundle()
        self._others = set(multiprocessing.active_children())
        self._pool = self._new_pool()

    def submit(self, sweep: Sweep, spec: DeviceSpec) -> Future[Outcome]:
        with _interrupts_held():
            try:
                return self._pool.submit(evaluate, self._bundle, sweep, spec)
            except BrokenProcessPool:
                self._pool = self._new_pool()
                return self._pool.submit(evaluate, self._bundle, sweep, spec)

    def outcome(self, future: Future[Outcome]) -> Outcome:
        try:
            return future.result()
        except BrokenProcessPool:
            raise WorkerDied from None

    def close(self) -> None:
        """Without waiting for the points that are under way."""
        for child in set(multiprocessing.active_children()) - self._others:
            child.kill()
        self._pool.shutdown()

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self.width, multiprocessing.get_context("spawn"), _start_worker)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A worker that starts inside inherits this, so Ctrl-C cannot catch it among its imports."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker() -> None:
    """Ctrl-C is the sweep's to handle, and a worker must not outlive a sweep that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # standard output may be for the rows

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


class Cluster:
    def __init__(self, address: str, files: Files) -> None:
        try:
            import distributed
        except ModuleNotFoundError:
            raise Unavailable(
                "--scheduler needs Dask; install xpusim with its cluster extra: "
                "pip install '.[cluster]'"
            ) from None
        self._dask: Any = distributed
        self._address = address
        bundle = Bundle(files.take_copies())
        try:
            self._client = self._dask.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InvalidArgument(
                f"There is no Dask scheduler at {address} ({error}); start `dask scheduler`."
            ) from None
        with warnings.catch_warnings():
            # As a task, unlike scattered data, it is made again if its workers are lost.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._bundle = self._client.submit(_itself, bundle, pure=False)
        self._executor = self._client.get_executor(pure=False)
        self._count()
        if not self._threads:
            print(f"Waiting for a worker: dask worker {address}", file=sys.stderr)

    @property
    def width(self) -> int:
        if time.monotonic() > self._counted + _COUNT_SECONDS:
            self._count()
        return max(_LEAST_WIDTH, self._threads)

    def submit(self, sweep: Sweep, spec: DeviceSpec) -> Future[Outcome]:
        with self._connected():
            future: Future[Outcome] = self._executor.submit(evaluate, self._bundle, sweep, spec)
        return future

    def outcome(self, future: Future[Outcome]) -> Outcome:
        with self._connected():
            try:
                return future.result()
            except self._dask.KilledWorker:
                raise WorkerDied from None
            except ImportError as error:
                raise Unavailable(
                    f"A worker cannot load xpusim ({error}); install it there."
                ) from None

    def close(self) -> None:
        self._client.close()

    def _count(self) -> None:
        with self._connected():
            self._threads: int = sum(self._client.nthreads().values())
        self._counted = time.monotonic()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (CancelledError, OSError, self._dask.client.ClosedClientError):
            raise Unavailable(
                f"The scheduler at {self._address} has gone; the same command resumes the sweep."
            ) from None


def _itself(bundle: Bundle) -> Bundle:
    return bundle
