"""What estimates points, and the kind that uses this machine's processes."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Protocol

from xpusim.configs import DeviceSpec
from xpusim.studies.sweep.bundle import Bundle
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.evaluation import evaluate
from xpusim.studies.sweep.rows import Outcome

# Windows waits on at most 63 handles at once, and a pool needs two of its own.
_MAX_WINDOWS_WORKERS = 61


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
    def __init__(self, width: int, bundle: Bundle) -> None:
        self.width = min(width, _MAX_WINDOWS_WORKERS) if sys.platform == "win32" else width
        self._bundle = bundle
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
