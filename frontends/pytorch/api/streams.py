"""`torch.cuda.Stream` and `torch.cuda.Event`."""

from typing import Any, Self

import torch
from torch import Tensor

from xpusim.devices import launch, streams
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import SLOT, Card, current_card
from xpusim.frontends.pytorch.tensors import C, storage_of
from xpusim.memory.dtypes import float32
from xpusim.memory.origins import GIVEN_ORIGIN
from xpusim.sim.trace import Milestone, Task
from xpusim.sim.work import Streaming

# After this many answers of "not yet" in a row, the host is taken to spin until the work ends.
_PATIENT_QUERIES = 100
_DEBUG_MODES = ("default", "warn", "error")


class _Awaitable:
    def __init__(self) -> None:
        self._card, self._refusals, self.device = current_card(), 0, SLOT.cuda

    def _wait(self, target: streams.Stream | streams.Event) -> None:
        with self._card.calling("runtime"):
            self._card.queues.wait(target)

    def _has_ended(self, event: streams.Event) -> bool:
        with self._card.calling("runtime"):
            self._refusals += 1
            queues = self._card.queues
            if self._refusals < _PATIENT_QUERIES and not queues.schedule.have_ended(event.after):
                return False
            self._refusals = 0
            queues.wait(event)
            return True


class Stream(_Awaitable):
    """Priorities are kept, and change no schedule."""

    device_type = 1

    def __init__(self, device: Any = None, priority: int = 0, **given: Any) -> None:
        super().__init__()
        queues, self.priority = self._card.queues, priority
        number = given["stream_id"] if "stream_id" in given else queues.take_stream()
        self.queue, self.stream_id, self.cuda_stream = queues.streams[number], number, number
        self.device_index = self.device.index
        self._outer: list[streams.Stream] = []

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        with self._card.calling("runtime"):
            self.queue.wait(stream.queue)

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return self._has_ended(self.queue.record())

    def synchronize(self) -> None:
        self._wait(self.queue)

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> Self:
        self._outer.append(self._card.queues.thread.stream)
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._card.queues.thread.stream = self._outer.pop()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.queue is self.queue

    def __hash__(self) -> int:
        return hash(self.queue)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event(_Awaitable):
    """Its times are those of the virtual card."""

    def __init__(self, enable_timing: bool = False, *_: Any, **others: Any) -> None:
        super().__init__()
        self._is_timed, self._milestone = enable_timing is True, 0
        self._point: streams.Event | None = None

    @classmethod
    def at(cls, queue: streams.Stream) -> Self:
        """One that a library has recorded, within a call of its own."""
        event = cls()
        event._point = queue.record()
        return event

    def record(self, stream: Stream | None = None) -> None:
        queues = self._card.queues
        with self._card.calling("runtime"):
            self._point = (stream.queue if stream else queues.thread.stream).record()
            if self._is_timed:
                self._milestone = queues.mark(Milestone("event"))

    def wait(self, stream: Stream | None = None) -> None:
        if self._point:
            with self._card.calling("runtime"):
                (stream.queue if stream else self._card.queues.thread.stream).wait(self._point)

    def query(self) -> bool:
        return self._point is None or self._has_ended(self._point)

    def synchronize(self) -> None:
        if self._point:
            self._wait(self._point)

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds."""
        if not (self._is_timed and end_event._is_timed):
            raise ValueError(
                "Both events must be created with argument 'enable_timing=True' to calculate "
                "elapsed time."
            )
        if not (self._point and end_event._point):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        with self._card.lock:
            schedule = self._card.queues.schedule
            if not schedule.have_ended((*self._point.after, *end_event._point.after)):
                raise RuntimeError("Both events must be completed before calculating elapsed time.")
            end = schedule.time_of(end_event._milestone, end_event._point.after)
            return 1e3 * (end - schedule.time_of(self._milestone, self._point.after))


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        stream._card.queues.thread.stream = stream.queue


def install(patches: Patches, card: Card) -> None:
    queues = card.queues

    def synchronize(device: Any = None) -> None:
        with card.calling("runtime"):
            queues.wait(*queues.streams)

    def spin(cycles: int) -> None:
        """One lane's work, for about this many cycles."""
        lanes = card.ctx.device.machine.vector.lane_rate(float32)
        task = Task(
            "torch.cuda._sleep", None, True, "compute", Streaming(1, float32, cycles * lanes), ()
        )
        with card.calling("other"):
            launch.record(card.ctx.device, queues.thread.stream, task, [], GIVEN_ORIGIN.get())

    def record_stream(self: Tensor, stream: Stream) -> None:
        if not self.is_cuda:
            raise NotImplementedError("record_stream takes a tensor on the card.")
        storage_of(self).recorded.add(stream.queue)

    for module in (torch.cuda, torch.accelerator):
        patches.set(
            module,
            current_stream=lambda device=None: Stream(
                stream_id=queues.streams.index(queues.thread.stream)
            ),
            set_stream=lambda stream: set_stream(stream),
            synchronize=lambda device=None: synchronize(),
        )
    for module in (torch, torch.cuda, torch.cuda.streams):
        patches.set(module, Stream=Stream, Event=Event)
    patches.set(torch.cuda, default_stream=lambda device=None: Stream(stream_id=0))
    patches.set(torch.cuda, _sleep=spin)
    patches.set(
        C,
        _cuda_get_sync_debug_mode=lambda: _DEBUG_MODES.index(queues.on_hidden_wait),
        _cuda_set_sync_debug_mode=lambda mode: setattr(
            queues, "on_hidden_wait", _DEBUG_MODES[mode]
        ),
    )
    patches.set(Tensor, record_stream=record_stream)
