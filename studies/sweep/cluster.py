"""Estimating points on a Dask cluster."""

import logging
import multiprocessing
import shutil
import sys
import tempfile
import threading
import time
import warnings
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any

from xpusim.configs import DeviceSpec
from xpusim.devices import InvalidArgument, Unavailable
from xpusim.studies.sweep.bundle import Bundle
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.files import Files
from xpusim.studies.sweep.rows import Outcome
from xpusim.studies.sweep.workers import Local, WorkerDied

_CONNECT_SECONDS = 10
# How often the workers are counted, since they come and go.
_COUNT_SECONDS = 5
# So that points are waiting for the workers that have yet to be counted.
_LEAST_WIDTH = 16
# They log a lost result, which is made again, and tracebacks of a lost scheduler, which we report.
_LOGGERS = ("distributed", "distributed.client", "tornado.application")


class Parcel:
    """A sweep's files, as a worker gets them. Its copies and processes go when the worker drops it.

    Each thread estimates in a process of its own. In the worker itself, Dask's profiler holds on to
    stack frames, which frees device buffers late and so changes the figures.
    """

    def __init__(self, bundle: Bundle, contents: dict[str, bytes]) -> None:
        self._bundle, self._contents = bundle, contents
        self._copy: Bundle | None = None
        self._unpacking, self._thread = threading.Lock(), threading.local()

    def __reduce__(self) -> tuple[type["Parcel"], tuple[Bundle, dict[str, bytes]]]:
        return Parcel, (self._bundle, self._contents)

    def estimate(self, sweep: Sweep, spec: DeviceSpec) -> Outcome:
        with self._unpacking:
            if self._copy is None:
                root = tempfile.mkdtemp(prefix="xpusim-")
                weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
                self._copy = self._bundle.unpacked(self._contents, root)
        if not hasattr(self._thread, "local"):
            # A daemon may have no children, lest they be orphaned; ours end with their parent.
            multiprocessing.current_process().daemon = False
            self._thread.local = Local(1, self._copy)
        local: Local = self._thread.local
        return local.outcome(local.submit(sweep, spec))


class Cluster:
    def __init__(self, address: str, files: Files) -> None:
        try:
            import distributed
            from distributed.comm.addressing import get_address_host_port
        except ModuleNotFoundError:
            raise Unavailable(
                "--scheduler needs Dask; install xpusim with its cluster extra: "
                "pip install '.[cluster]'"
            ) from None
        self._dask: Any = distributed
        self._address = address
        parcel = Parcel(Bundle(), files.take_copies())
        for name in _LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            get_address_host_port(address, strict=False)  # a client given a bad scheme hangs
            self._client = self._dask.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InvalidArgument(
                f"There is no Dask scheduler at {address} ({error}); start `dask scheduler`, and "
                "give the address that it prints."
            ) from None
        with self._connected(), warnings.catch_warnings():
            # As a task, unlike scattered data, it is made again if its workers are lost.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._parcel = self._client.submit(_itself, parcel, pure=False)
        self._tasks: dict[Future[Outcome], Any] = {}
        self._count()
        if not self._threads:
            print(f"Waiting for a worker: dask worker {address}", file=sys.stderr)

    @property
    def width(self) -> int:
        if time.monotonic() > self._counted + _COUNT_SECONDS:
            self._count()
        return max(_LEAST_WIDTH, self._threads)

    def submit(self, sweep: Sweep, spec: DeviceSpec) -> Future[Outcome]:
        """The future tells only when the task ends. Dask's own executor also fetches the result,
        and never ends a future whose fetch fails."""
        ended: Future[Any] = Future()
        with self._connected():
            task = self._client.submit(Parcel.estimate, self._parcel, sweep, spec, pure=False)
            task.add_done_callback(lambda _: ended.set_result(None))
        self._tasks[ended] = task
        return ended

    def outcome(self, future: Future[Outcome]) -> Outcome:
        with self._connected():
            try:
                outcome: Outcome = self._tasks.pop(future).result()
            except self._dask.KilledWorker:
                raise WorkerDied from None
            except ImportError as error:
                raise Unavailable(
                    f"A worker cannot load xpusim ({error}); install it there."
                ) from None
        return outcome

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
        except (CancelledError, OSError, self._dask.client.ClosedClientError) as error:
            if isinstance(error, OSError) and error.filename:  # from a worker's disk
                raise Unavailable(f"A worker cannot keep its copy of the files: {error}.") from None
            raise Unavailable(
                f"The scheduler at {self._address} has gone; the same command resumes the sweep."
            ) from None


def _itself(parcel: Parcel) -> Parcel:
    return parcel
