"""A program's process: starting it, passing signals on, and leaving nothing of it behind."""

import os
import signal
import socket
import subprocess
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, Self

import psutil

from xpusim.frontends.cpp.channel import Channel
from xpusim.memory.errors import InvalidArgument

# How long a program has to end, once xpusim has been asked to.
_GRACE_SECONDS = 2
_MARK = "XPUSIM_RUN"


class Crash(NamedTuple):
    """A fatal signal, with its stack as (module, offset) pairs. `writes` is -1 where unknown."""

    signal: int
    address: int
    writes: int
    places: list[tuple[str, int]]


class Process:
    """A running program, which talks over `channel`. Its descendants end with the `with` block.

    `interrupted_by` is the signal, if any, that asked xpusim to stop meanwhile.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        stdout: int | None = None,
        grace_seconds: float = _GRACE_SECONDS,
    ) -> None:
        self._command, self._environment, self._stdout = command, environment, stdout
        self._grace_seconds = grace_seconds
        self._mark = uuid.uuid4().hex
        self.interrupted_by: int | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            ours, theirs = map(stack.enter_context, socket.socketpair())
            reading, writing = os.pipe()
            os.set_blocking(reading, False)
            self._crashes = stack.enter_context(os.fdopen(reading, "rb", buffering=0))
            with theirs, os.fdopen(writing, "wb"):
                self._child = self._start(theirs.fileno(), writing)
            self.channel = Channel(ours)
            watcher = threading.Thread(target=self._hang_up_at_exit, args=[ours])
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(self._kill_all)
            stack.enter_context(_handling(self._interrupt, self._child.kill, self._grace_seconds))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait(self) -> int:
        """Its exit status, or minus the signal that ended it."""
        return self._child.wait()

    def crash(self) -> Crash | None:
        """What its handler of fatal signals wrote, for the first thread to crash."""
        text = os.fsdecode(self._crashes.read() or b"").partition("\n\n")[0]
        head, *frames = [line.split(" ", 1) for line in text.splitlines()] or [[]]
        with suppress(ValueError, IndexError):  # several threads may have written at once
            address, writes = map(int, head[1].split())
            return Crash(int(head[0]), address, writes, [(name, int(at)) for at, name in frames])
        return None

    def _start(self, connection: int, crashes: int) -> subprocess.Popen[bytes]:
        own = {"XPUSIM_SOCKET": connection, "XPUSIM_CRASHES": crashes, "XPUSIM_PID": os.getpid()}
        environment = {**os.environ, **self._environment, _MARK: self._mark}
        try:
            return subprocess.Popen(
                self._command,
                env=environment | {name: str(number) for name, number in own.items()},
                stdout=self._stdout,
                pass_fds=(connection, crashes),
            )
        except OSError as error:
            raise InvalidArgument(f"Cannot run {self._command[0]}: {error.strerror}.") from None

    def _hang_up_at_exit(self, connection: socket.socket) -> None:
        """A process that it has started may hold the socket open."""
        self._child.wait()
        connection.shutdown(socket.SHUT_RDWR)

    def _interrupt(self, number: int) -> None:
        self.interrupted_by = self.interrupted_by or number
        self._child.send_signal(number)

    def _kill_all(self) -> None:
        """Its descendants are known by their environment, which holds even for orphans."""
        self._child.kill()
        while marked := [each for each in psutil.process_iter() if self._is_marked(each)]:
            for each in marked:
                with suppress(psutil.Error):
                    each.kill()

    def _is_marked(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            return process.environ().get(_MARK) == self._mark
        return False


@contextmanager
def _handling(
    interrupt: Callable[[int], None], kill: Callable[[], None], seconds: float
) -> Iterator[None]:
    """Inside, a signal to stop goes to `interrupt`, and `kill` follows if that is not enough."""
    timer = threading.Timer(seconds, kill)

    def handle(number: int, _: object) -> None:
        interrupt(number)
        if timer.ident is None:
            timer.start()

    is_main = threading.current_thread() is threading.main_thread()
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    taken = [each for each in endings if signal.getsignal(each) is not signal.SIG_IGN]
    before = {each: signal.signal(each, handle) for each in taken}
    try:
        yield
    finally:
        timer.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
