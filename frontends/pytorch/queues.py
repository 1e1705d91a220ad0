"""The card's streams as PyTorch uses them, and the host's place in time."""

import threading
import warnings
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import torch

from xpusim.devices.context import Context
from xpusim.devices.streams import Event, Stream
from xpusim.frontends.pytorch.tensors import Storage
from xpusim.memory.origins import user_site
from xpusim.sim.live import LiveSchedule
from xpusim.sim.trace import Milestone

_POOLED_STREAMS = 32


class _PerThread(threading.local):
    def __init__(self, default: Stream) -> None:
        self.stream = default
        # The stream that the running backward pass last used, and the one it was called on.
        self.backward: Stream | None = None
        self.caller: Stream | None = None


class Queues:
    """`fault` is a kernel's failed assertion, which the next wait and all after it will raise."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._log = ctx, ctx.device.log
        self.default, self.host = ctx.current_stream, ctx.device.streams.host
        self.streams = [self.default]
        self.thread = _PerThread(self.default)
        self.fault: str | None = None
        self.on_hidden_wait = "default"  # torch.cuda's sync debug mode
        # Streams that collectives were issued from or run on, and results that futures hold.
        self.communicating: set[Stream] = set()
        self.promised: WeakKeyDictionary[Storage, Event] = WeakKeyDictionary()
        self._pool: list[int] = []
        self._milestones = self._taken = 0
        self._schedule = LiveSchedule(ctx.trace())

    def take_stream(self) -> int:
        """The position of a stream from the pool, which PyTorch hands out in turn."""
        if len(self._pool) < _POOLED_STREAMS:
            self._pool.append(self.add_stream())
        self._taken += 1
        return self._pool[(self._taken - 1) % _POOLED_STREAMS]

    def add_stream(self, name: str | None = None) -> int:
        self.streams.append(self._ctx.stream(name))
        return len(self.streams) - 1

    def await_promised(self, storages: Iterable[Storage]) -> None:
        for storage in storages:
            if event := self.promised.pop(storage, None):
                self.thread.stream.wait(event)

    def mark(self, milestone: Milestone) -> int:
        """Record a milestone, and give its position among them."""
        self._log.record(milestone)
        self._milestones += 1
        return self._milestones - 1

    def wait(self, *targets: Stream | Event, hidden_in: str | None = None) -> None:
        """Block the host. `hidden_in` names the call, if waiting is only its side effect."""
        if hidden_in and self.on_hidden_wait == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        if hidden_in and self.on_hidden_wait == "warn":
            warnings.warn_explicit(
                "called a synchronizing CUDA operation",
                UserWarning,
                *(user_site() or ("xpusim", 0)),
            )
        if hidden_in:
            self.mark(Milestone("sync", hidden_in, user_site()))
        self._ctx.device.streams.host_wait(targets, self._ctx.device.number)
        if self.fault:
            raise torch.AcceleratorError(f"CUDA error: device-side assert triggered\n{self.fault}")

    def follow_backward(self, stream: Stream) -> None:
        """Autograd orders each node after those that feed it. Here it follows all before it."""
        previous, self.thread.backward = self.thread.backward, stream
        if previous and previous is not stream:
            stream.wait(previous)

    def is_ordered(self, later: Stream, earlier: Stream, epoch: int) -> bool:
        """Whether new work on one stream comes after a launch on another."""
        return later is earlier or epoch <= max(
            later.clock[earlier.index], self.host.clock[earlier.index]
        )

    @property
    def schedule(self) -> LiveSchedule:
        """Brought up to the host's present time."""
        self._schedule.catch_up(self._log.events)
        return self._schedule
