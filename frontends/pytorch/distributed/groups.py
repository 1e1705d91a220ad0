"""A process group whose peers are not run: each is taken to do and to hold what this rank does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from xpusim.configs.groups import Group
from xpusim.devices.streams import Stream
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.distributed import exchanges
from xpusim.frontends.pytorch.distributed.exchanges import Exchange, is_hosted, reduced
from xpusim.frontends.pytorch.distributed.works import Work, on_stream
from xpusim.frontends.pytorch.ranks import CollectiveCall, Rank
from xpusim.frontends.pytorch.tensors import CPU, C, find_storage, tensors_in, type_name
from xpusim.memory.errors import Unimplemented
from xpusim.memory.origins import GIVEN_ORIGIN

KEEPS_ITS_OWN = "What another rank would send is taken to be what this rank already holds there"
_PEER_IS_READY = (
    "The other end of a send or a receive is taken to be ready, so no time is spent waiting for it"
)


class VirtualGroup(C._distributed_c10d.ProcessGroup):  # type: ignore[misc]
    """Its methods are those that torch.distributed, and DDP's C++, call on a process group.

    As in NCCL's, an asynchronous collective runs on the group's own stream, and any other on the
    current one.
    """

    def __init__(
        self, card: Card, rank: Rank, ranks: Sequence[int], backend: str, store: Any
    ) -> None:
        super().__init__(ranks.index(rank.number), len(ranks))
        self._card, self._own, self._ranks, self._backend = card, rank, ranks, backend
        self._index, self._count = ranks.index(rank.number), len(ranks)
        self._store, self._members = store, tuple(ranks)
        self._name = self._description = ""

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> Work:
        return self._reduce("all_reduce", tensors, opts)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        """It is a broadcast in reverse, and costs the same."""
        return self._reduce("reduce", tensors, opts, is_kept=opts.rootRank == self._index)

    def broadcast(self, tensors: list[Tensor], opts: Any = None) -> Work:
        is_root = getattr(opts, "rootRank", 0) == self._index
        if not is_root:
            self._card.assume(KEEPS_ITS_OWN)
        ends = [(each, None) if is_root else (None, each) for each in tensors]
        return self._run([Exchange("broadcast", "broadcast", *each) for each in ends], opts)

    def all_gather_single(self, output: Tensor, part: Tensor, opts: Any = None) -> Work:
        return self._run([self._gathering(output, part)], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], parts: list[Tensor], opts: Any = None
    ) -> Work:
        return self._run(list(map(self._gathering, outputs, parts)), opts)

    def allgather(self, outputs: list[list[Tensor]], parts: list[Tensor], opts: Any = None) -> Work:
        """NCCL gathers into one buffer, and copies each rank's part out of it."""
        return self._gather_list("all_gather", outputs[0], parts[0], opts)

    def _gather_list(self, name: str, listed: list[Tensor], part: Tensor, opts: Any) -> Work:
        self._require_one_each(listed, part)
        whole = part.new_empty((self._count, *part.shape))
        with self._issuing(opts) as stream, torch.no_grad():
            self._exchange(self._gathering(whole, part)._replace(name=name), stream)
            with on_stream(self._card, stream):
                for each, row in zip(listed, whole.unbind(), strict=True):
                    each.copy_(row.view(each.shape))
            return Work(self._card, stream, listed, [part, whole, *listed])

    def gather(self, outputs: list[list[Tensor]], parts: list[Tensor], opts: Any) -> Work:
        """The root receives what an all-gather would give it, and the others only send."""
        if opts.rootRank == self._index:
            return self._gather_list("gather", outputs[0], parts[0], opts)
        sent = Exchange("gather", "send_recv", parts[0], None)
        return self._run([sent], opts, self._pair(opts.rootRank))

    def scatter(self, outputs: list[Tensor], parts: list[list[Tensor]], opts: Any) -> Work:
        """The root sends a part to each rank, as it would in an all-to-all."""
        if opts.rootRank != self._index:
            self._card.assume(KEEPS_ITS_OWN)
            received = Exchange("scatter", "send_recv", None, outputs[0])
            return self._run([received], opts, self._pair(opts.rootRank))
        self._require_one_each(parts[0], outputs[0])
        sent = Exchange("scatter", "all_to_all", _joined(parts[0]), outputs[0], self._own_part)
        return self._run([sent], opts)

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    def reduce_scatter(
        self, outputs: list[Tensor], parts: list[list[Tensor]], opts: Any = None
    ) -> Work:
        self._require_one_each(parts[0], outputs[0])
        return self.reduce_scatter_single_coalesced(outputs, [_joined(parts[0])], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], wholes: list[Tensor], opts: Any = None
    ) -> Work:
        def values(whole: Tensor) -> Tensor:
            return reduced(self._own_part(whole), self._count, _reduction(opts))

        listed = []
        for output, whole in zip(outputs, wholes, strict=True):
            self._require_parts("input", whole, "output", output)
            listed.append(Exchange("reduce_scatter", "reduce_scatter", whole, output, values, True))
        return self._run(listed, opts)

    def all_to_all_single(
        self, output: Tensor, whole: Tensor, received: list[int], sent: list[int], opts: Any = None
    ) -> Work:
        """Each peer sends what this rank keeps, repeated or cut to the size that it expects."""
        sizes, expected = self._split(whole, sent), self._split(output, received)
        start = [0, *accumulate(sizes)][self._index]

        def values(flat: Tensor) -> Tensor:
            kept = flat[start : start + sizes[self._index]]
            kept = kept if len(kept) else flat.new_zeros(1)
            return torch.cat([kept.repeat(-(-size // len(kept)))[:size] for size in expected])

        return self._run([Exchange("all_to_all", "all_to_all", whole, output, values)], opts)

    def alltoall(self, outputs: list[Tensor], parts: list[Tensor], opts: Any = None) -> Work:
        received, sent = ([each.numel() for each in listed] for listed in (outputs, parts))
        whole = outputs[0].new_empty(sum(received))
        self.all_to_all_single(whole, _joined(parts), received, sent, opts).wait()
        with torch.no_grad():
            for each, part in zip(outputs, whole.split_with_sizes(received), strict=True):
                each.copy_(part.view(each.shape))
        return Work(self._card, self._card.queues.thread.stream, outputs, [])

    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        return self._point_to_point(Exchange("send", "send_recv", tensors[0], None), peer)

    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        work = self._point_to_point(Exchange("recv", "send_recv", None, tensors[0]), peer)
        self._card.assume(KEEPS_ITS_OWN)
        return work

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        raise Unimplemented("A receive from any rank is not simulated, as in NCCL. Name its src.")

    def barrier(self, opts: Any = None) -> Work:
        """NCCL's is an all-reduce of one number, which the host waits for."""
        flag = torch.zeros(1, device=self._device_types[-1])
        with self._issuing(None) as stream:
            self._exchange(Exchange("barrier", "all_reduce", flag, flag), stream)
            return Work(self._card, stream, [], [flag], holds_host=not is_hosted(flag))

    def monitored_barrier(self, *_: Any, **options: Any) -> None:
        self.barrier().wait()

    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def get_group_store(self) -> Any:
        return self._store

    def getBackendName(self) -> str:
        return "nccl" if self._serves_card else self._backend

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [CPU] * (self._backend != "nccl") + [torch.device("cuda")] * self._serves_card

    def _get_backend(self, device: torch.device) -> SimpleNamespace:
        return SimpleNamespace(
            name=self.getBackendName, supports_splitting=False, supports_coalescing=False
        )

    def _get_sequence_number_for_group(self) -> int:
        return 0

    def _start_coalescing(self, device: torch.device) -> None:
        """Each collective is launched as it comes."""

    def _end_coalescing(self, device: torch.device) -> Work:
        return Work(self._card, self._stream, [], [])

    @property
    def _serves_card(self) -> bool:
        return "nccl" in self._backend or self._backend == "undefined"

    @cached_property
    def _stream(self) -> Stream:
        queues = self._card.queues
        return queues.streams[queues.add_stream("nccl")]

    @cached_property
    def _cards(self) -> Group:
        """Evenly spaced ranks are one row of a mesh, whose other rows communicate at once."""
        ranks, system = sorted(self._ranks), self._own.system
        stride = ranks[1] - ranks[0] if len(ranks) > 1 else 1
        if ranks == list(range(ranks[0], ranks[-1] + 1, stride)):
            return system.group(len(ranks), stride, ranks[0])
        return system.group_of(ranks)

    def _pair(self, peer: int) -> Group:
        first, second = sorted((self._own.number, self._ranks[peer]))
        return self._own.system.group(1 + (second > first), max(1, second - first), first)

    def _point_to_point(self, exchange: Exchange, peer: int) -> Work:
        if not self._own.is_chosen:
            raise Unimplemented(
                f"Rank 0 calls {exchange.name} with rank {self._ranks[peer]:,}, as the stages of a "
                "pipeline do, so one rank may not stand for the others. Give --rank N to cost one "
                "rank at a time, without its waits for the others."
            )
        self._card.assume(_PEER_IS_READY)
        return self._run([exchange], None, self._pair(peer))

    def _reduce(self, name: str, tensors: list[Tensor], opts: Any, is_kept: bool = True) -> Work:
        def values(flat: Tensor) -> Tensor:
            return reduced(flat, self._count, _reduction(opts))

        op: Any = "broadcast" if name == "reduce" else name
        listed = [Exchange(name, op, x, x if is_kept else None, values, True) for x in tensors]
        return self._run(listed, opts)

    def _gathering(self, output: Tensor, part: Tensor) -> Exchange:
        self._require_parts("output", output, "input", part)
        with C.DisableTorchFunction():
            source, target = find_storage(part), find_storage(output)
        if source and target and (source.role == "weights" or target.is_regrown):
            self._card.memory.label(target, "weights")
        return Exchange("all_gather", "all_gather", part, output, lambda x: x.repeat(self._count))

    def _own_part(self, flat: Tensor) -> Tensor:
        return flat.view(self._count, len(flat) // self._count)[self._index]

    def _split(self, tensor: Tensor, rows: list[int]) -> list[int]:
        """The elements for each rank."""
        rows = rows or [len(tensor) // self._count] * self._count
        if len(rows) != self._count or sum(rows) != len(tensor):
            raise ValueError(
                f"all_to_all cannot split {len(tensor):,} rows among {self._count:,} ranks so."
            )
        return [each * tensor.shape[1:].numel() for each in rows]

    def _require_parts(self, name: str, whole: Tensor, part_name: str, part: Tensor) -> None:
        if whole.dtype != part.dtype:
            raise TypeError(f"{name} tensor must have the same type as {part_name} tensor")
        if whole.numel() != part.numel() * self._count:
            raise ValueError(
                f"{name} tensor size must be equal to world_size times {part_name} tensor size"
            )

    def _require_one_each(self, listed: list[Tensor], own: Tensor) -> None:
        if len(listed) != self._count:
            raise ValueError(f"Expected a list of {self._count:,} tensors, not {len(listed):,}.")
        if any(each.numel() != own.numel() for each in listed):
            raise Unimplemented(
                "The ranks' tensors differ in size, so one rank cannot stand for the others. Pad "
                "them to one size."
            )

    def _run(self, listed: list[Exchange], opts: Any, cards: Group | None = None) -> Work:
        with self._issuing(opts) as stream:
            for each in listed:
                self._exchange(each, stream, cards)
            results = [each.tensors[-1] for each in listed]
            return Work(self._card, stream, results, tensors_in([e.tensors for e in listed]))

    @contextmanager
    def _issuing(self, opts: Any) -> Iterator[Stream]:
        """One call of the host's, and the stream for its launches."""
        card = self._card
        with card.calling("other"):
            stream = current = card.queues.thread.stream
            if getattr(opts, "asyncOp", True):
                (stream := self._stream).wait(current)
            card.queues.communicating.update({stream, current} - {card.queues.default})
            yield stream

    def _exchange(self, exchange: Exchange, stream: Stream, cards: Group | None = None) -> None:
        if self._backend == "nccl" and not all(each.is_cuda for each in exchange.tensors):
            raise RuntimeError("No backend type associated with device type cpu")
        if self._count > 1 and self._card.ctx.checks.enabled:
            self._card.collectives.append(self._described(exchange))
        with on_stream(self._card, stream):
            exchanges.run(self._card, exchange, cards or self._cards)

    def _described(self, exchange: Exchange) -> CollectiveCall:
        """Only a reduction's size is known to be what another rank would have to match."""
        first = exchange.tensors[0]
        operand = f"{first.numel():,} {type_name(first.dtype)}" if exchange.reduces else None
        return CollectiveCall(exchange.name, operand, self._members, GIVEN_ORIGIN.get().site)


def _reduction(opts: Any) -> str:
    name: str = opts.reduceOp.op.name if opts else "SUM"
    if name == "PREMUL_SUM":
        raise Unimplemented("ReduceOp.PREMUL_SUM is not simulated. Scale the tensor, and use SUM.")
    return name


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat([each.detach().reshape(-1) for each in parts])
