"""Stopping an endless loop that takes no steps, being plain Python or index arithmetic."""

import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from xpusim.kernels.tiles.running import LaunchState
from xpusim.memory.origins import Site

SECONDS = 3.0
_LOOKS = 10


@contextmanager
def watching(running: LaunchState, file: str) -> Iterator[None]:
    """Signals reach only the main thread, and Windows has no such timer."""
    if (
        not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return
    interval, clock, idle, progress = SECONDS / _LOOKS, time.thread_time(), 0.0, (-1, 0)

    def look(_: int, frame: FrameType | None) -> None:
        """Other threads' time does not count, nor a debugger's, nor all of one long NumPy call."""
        nonlocal clock, idle, progress
        spent, clock = time.thread_time() - clock, time.thread_time()
        before, progress = progress, (running.number, len(running.instruction_trace))
        stack = list(traceback.walk_stack(frame))
        is_paused = any(each.f_globals.get("__name__") == "bdb" for each, _ in stack)
        idle = idle + min(spent, interval) if progress == before and not is_paused else 0
        if idle >= SECONDS:
            sites = (Site(file, at) for each, at in stack if each.f_code.co_filename == file and at)
            running.stop(f"has computed for {SECONDS:g} s without a step", next(sites, None))

    handler = signal.signal(signal.SIGVTALRM, look)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, interval, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler or signal.SIG_DFL)
