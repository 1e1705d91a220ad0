"""The host's timers, which follow the virtual card so that a script can time itself."""

import os
import sys
import threading
import time
import timeit
from collections.abc import Callable
from functools import wraps
from typing import Any

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card
from xpusim.sim.trace import HostDelay

_TIMERS = ("time", "perf_counter", "monotonic")
# Each reading is later than the last, so no interval is zero.
_TICK = 5e-8
# A stretch in which the card is asked for nothing passes in real time, once it is this long.
_IDLE_SECONDS = 0.01
_real_time = time.perf_counter


class Clock:
    """Seconds since the card was plugged in."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._events, self._idle_since, self._idle, self._extra = 0, _real_time(), 0.0, 0.0

    def read(self) -> float:
        with self._card.lock:
            schedule, events = self._card.queues.schedule, len(self._card.log.events)
            if events != self._events:
                self._extra += self._idle
                self._events, self._idle_since, self._idle = events, _real_time(), 0.0
            elif (idle := _real_time() - self._idle_since) > _IDLE_SECONDS:
                self._idle = idle
            self._extra += _TICK
            return schedule.now + schedule.staging_seconds + self._extra + self._idle


def install(patches: Patches, card: Card) -> None:
    clock, process, thread = Clock(card), os.getpid(), threading.get_ident()
    is_running = [True]
    patches.callback(is_running.clear)

    def is_script() -> bool:
        """Python's own timeouts, and a data loader's workers, keep real time."""
        module = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
        is_standard = module in sys.stdlib_module_names and module != "timeit"
        return (
            bool(is_running) and not (is_standard or card.thread.depth) and os.getpid() == process
        )

    def timer(real: Callable[[], Any], per_second: float, kind: type) -> Callable[[], Any]:
        start = real()

        @wraps(real)
        def read() -> Any:
            return start + kind(clock.read() * per_second) if is_script() else real()

        return read

    real_sleep = time.sleep

    @wraps(real_sleep)
    def sleep(seconds: float) -> None:
        real_sleep(seconds)
        if is_script() and threading.get_ident() == thread:
            card.log.record(HostDelay(float(seconds)))

    for name in _TIMERS:
        patches.set(time, **{name: timer(getattr(time, name), 1, float)})
        patches.set(time, **{f"{name}_ns": timer(getattr(time, f"{name}_ns"), 1e9, int)})
    patches.set(time, sleep=sleep)
    patches.set(timeit, default_timer=time.perf_counter)
    for function in (timeit.timeit, timeit.repeat, timeit.Timer.__init__):
        defaults = function.__defaults__ or ()
        patches.callback(setattr, function, "__defaults__", defaults)
        function.__defaults__ = tuple(time.perf_counter if d is _real_time else d for d in defaults)
