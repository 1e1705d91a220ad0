"""Stopping an endless loop that takes no steps, being plain Python."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from xpusim.kernels.tiles.running import Running

# Processor time, so that a pause in a debugger does not count.
SECONDS = 5.0


@contextmanager
def watching(running: Running) -> Iterator[None]:
    """Signals reach only the main thread, and Windows has no such timer."""
    if (
        not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return
    last: tuple[int, int] | None = None

    def look(*_: object) -> None:
        nonlocal last
        if last == (last := (running.number, len(running.script))):
            running.stop(f"has computed for {SECONDS:g} s without a step")

    handler = signal.signal(signal.SIGVTALRM, look)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler or signal.SIG_DFL)
