"""Collectives that are still in flight on a group's own stream."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from xpusim.devices.streams import Stream
from xpusim.frontends.pytorch.api.streams import Event
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.tensors import C, Storage, find_storage, tensors_in


@contextmanager
def on_stream(card: Card, stream: Stream) -> Iterator[None]:
    thread = card.queues.thread
    outer, thread.stream = thread.stream, stream
    try:
        yield
    finally:
        thread.stream = outer


class Work(C._distributed_c10d.Work):  # type: ignore[misc]
    """As NCCL's: waiting holds the current stream back, and only a barrier holds the host.

    The tensors that it `uses` stay allocated until it is waited for.
    """

    def __init__(
        self,
        card: Card,
        stream: Stream,
        results: Sequence[Tensor],
        uses: Sequence[Tensor],
        holds_host: bool = False,
    ) -> None:
        super().__init__()
        self._card, self._stream, self._holds_host = card, stream, holds_host
        self._results, self._end = list(results), Event.at(stream)
        self._held = [each for each in _storages(uses) if stream not in each.recorded]
        for storage in self._held:
            storage.recorded.add(stream)

    def wait(self, timeout: Any = None) -> bool:
        if self._holds_host:
            self._end.synchronize()
        elif self._stream is not self._card.queues.thread.stream:
            self._end.wait()
        while self._held:
            self._held.pop().recorded.discard(self._stream)
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self._end.query()

    def is_success(self) -> bool:
        return True

    def result(self) -> list[Tensor]:
        return self._results

    def get_future(self) -> "Future":
        if self._card.queues.thread.backward:  # as DDP does for its buckets
            for storage in _storages(self._results):
                self._card.memory.label(storage, "gradients")
        return Future(self._card, self._stream, self._results)


class Future(torch.futures.Future[Any]):
    """It has its value at once. A stream waits for the value's tensors when it first uses them.

    That is how DDP's reducer, which waits in C++, comes to wait on the virtual card.
    """

    def __init__(self, card: Card, stream: Stream, value: Any) -> None:
        super().__init__()
        self._card, self._stream = card, stream
        card.queues.promised.update(dict.fromkeys(_storages(tensors_in(value)), stream.record()))
        self.set_result(value)

    def then(self, callback: Callable[[Any], Any]) -> "Future":
        with on_stream(self._card, self._stream):
            return Future(self._card, self._stream, callback(self))


def _storages(tensors: Sequence[Tensor]) -> list[Storage]:
    with C.DisableTorchFunction():
        return [storage for each in tensors if (storage := find_storage(each)) and storage.ref]
