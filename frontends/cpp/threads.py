"""A program's threads: whose request is being answered, and whether any can still go on."""

import time
from contextlib import suppress
from pathlib import Path

from xpusim.frontends.cpp.cards import Cards, Handler
from xpusim.sim.trace import ThreadWait

# With no request but from waiting ranks, a program is stuck once its other threads have all slept
# on locks for the first of these times, or whatever they are doing after the second.
_ASLEEP_SECONDS, _PATIENCE_SECONDS = 0.5, 60.0
_LOOK_SECONDS = 0.02
# The system call that a thread waits for a lock in, on x86-64 and on Arm.
_FUTEX = ("202", "98")


class Threads:
    """With several cards, each thread has a clock of its own on the timeline.

    A thread starts where the first thread had got to, and the first is taken to join one that ends.
    """

    def __init__(self, cards: Cards) -> None:
        self._log, self._has_clocks = cards.first.device.log, cards.count > 1
        # Threads go by the operating system's ids, of which the first one's is the process's.
        self._present = 0
        self._numbers: dict[int, int] = {}
        self._ended: list[int] = []
        self._asked_at = self._looked_at = time.monotonic()
        self._asleep_since: float | None = None

    def handlers(self) -> dict[str, Handler]:
        return {"thread_exit": self._end}

    def switch(self, thread: int, process: int) -> None:
        self._present = thread
        if not self._has_clocks:
            return
        is_new = thread != process and thread not in self._numbers
        if is_new:
            self._numbers[thread] = self._log.new_thread()
        self._log.switch_thread(self._numbers.get(thread, 0))
        if is_new:
            self._log.record(ThreadWait((0,)))
        elif thread == process and self._ended:
            self._log.record(ThreadWait(tuple(self._ended)))
            self._ended = []

    def note(self, request: str) -> None:
        if request != "bkcl_poll":
            self._asked_at, self._asleep_since = time.monotonic(), None

    def why_stuck(self, process: int, waiting: set[int]) -> str | None:
        """What the threads but those `waiting` are doing, if nothing will come of it."""
        now = time.monotonic()
        if now - self._asked_at > _PATIENCE_SECONDS:
            return f"no such call in {_PATIENCE_SECONDS:.0f} seconds"
        if now - self._looked_at < _LOOK_SECONDS:
            return None
        self._looked_at, others = now, None
        with suppress(OSError):  # a thread may end while it is looked at
            tasks = Path(f"/proc/{process}/task").iterdir()
            others = [_sleeps_on_a_lock(each) for each in tasks if int(each.name) not in waiting]
        if others is None or not all(others):
            self._asleep_since = None
            return None
        if self._asleep_since is None:
            self._asleep_since = now
        if others and now - self._asleep_since < _ASLEEP_SECONDS:
            return None
        return "no such call, and no thread is left that could make it"

    def _end(self) -> None:
        if number := self._numbers.pop(self._present, 0):
            self._ended.append(number)


def _sleeps_on_a_lock(task: Path) -> bool:
    """As a thread does that joins another, or waits for a mutex or a condition for ever."""
    with suppress(OSError, IndexError):
        number, *arguments = (task / "syscall").read_text().split()
        return number in _FUTEX and int(arguments[3], 16) == 0
    return "futex" in (task / "wchan").read_text()
