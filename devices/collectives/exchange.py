"""Matching the ranks' calls with each other, and finding those that disagree or wait for ever."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from xpusim.devices.collectives.calls import CollectiveCall, Team, as_parties, by_rank
from xpusim.devices.collectives.meeting import meet
from xpusim.devices.device import System
from xpusim.devices.streams import Stream
from xpusim.memory.errors import ExecutionTimeout, PreconditionNotMet
from xpusim.memory.findings import Kind
from xpusim.memory.origins import Site


class CannotProceed(ExecutionTimeout):
    """The ranks would hang. With the checks on, a finding says why."""


@dataclass(eq=False)
class Batch:
    """The calls that a thread makes at once. It goes on when they have all been matched."""

    calls: list[CollectiveCall] = field(default_factory=list)
    depth: int = 0
    # Each stream that runs one of its sends or receives, with the stream that it branched from.
    branches: list[tuple[Stream, Stream]] = field(default_factory=list)

    @property
    def unmatched(self) -> list[CollectiveCall]:
        return [call for call in self.calls if not call.is_done]


class Exchange:
    """The calls of one system that are waiting for their peers'."""

    def __init__(self, system: System) -> None:
        self._system = system
        # By team: the collectives of each rank that has any, in order.
        self._collectives: dict[Team, dict[int, deque[CollectiveCall]]] = defaultdict(dict)
        # By team, sender and receiver: either sends or receives, in order.
        self._pairs: dict[tuple[object, ...], deque[CollectiveCall]] = defaultdict(deque)
        self._open: dict[int, Batch] = {}
        self._branches: dict[tuple[Stream, str], Stream] = {}
        # While the ranks have threads: what lets the others run until a batch is matched.
        self.block: Callable[[Batch], None] | None = None

    @classmethod
    def of(cls, system: System) -> "Exchange":
        if not isinstance(system.exchange, cls):
            system.exchange = cls(system)
        return system.exchange

    @property
    def unposted(self) -> list[CollectiveCall]:
        """The calls in groups that are still open."""
        return [call for batch in self._open.values() for call in batch.calls]

    def open_group(self) -> None:
        self._open.setdefault(self._system.log.thread, Batch()).depth += 1

    def close_group(self) -> Batch | None:
        """The calls of the group that this ends, unless it lies inside another."""
        if (batch := self._open.get(thread := self._system.log.thread)) is None:
            raise PreconditionNotMet("No group of calls has been started on this thread.")
        batch.depth -= 1
        return None if batch.depth else self._open.pop(thread)

    def add(self, call: CollectiveCall) -> Batch | None:
        """The batch of this call alone, or None where it has joined its thread's open group."""
        call.thread, call.allowed = self._system.log.thread, self._system.checks.allowed
        if (batch := self._open.get(call.thread)) is None:
            return Batch([call])
        batch.calls.append(call)
        return None

    def post(self, batch: Batch) -> None:
        """Offer its calls, and launch whatever they complete."""
        pairwise = Counter(call.stream for call in batch.calls if call.is_pairwise)
        for call in batch.calls:
            call.host_clock = self._system.streams.host.clock
            if call.is_pairwise and pairwise[call.stream] > 1:
                self._branch(batch, call)
            if call.is_pairwise:
                self._post_pairwise(call)
            else:
                self._post_collective(call)

    def finish(self, batch: Batch) -> None:
        for branch, stream in batch.branches:
            stream.wait(branch)

    def complete(self, batch: Batch | None) -> None:
        """Post a batch, and return once it has been matched."""
        if batch is None:
            return
        self.post(batch)
        if batch.unmatched:
            if self.block is None:
                self.deadlock([batch], {}, "no such call, and the only thread is waiting")
            self.block(batch)
        self.finish(batch)

    def deadlock(self, batches: Iterable[Batch], states: Mapping[int, str], usual: str) -> NoReturn:
        """`states` says, by card, what an awaited rank is doing where that is not the `usual`."""
        calls = [call for batch in batches for call in batch.unmatched]
        labels = _labels(calls)
        doings = [(call.card, f"waiting{labels[call.team]} in {call}") for call in calls]
        doings += [
            (call.card, f"{call} is in a group that has not ended") for call in self.unposted
        ]
        waiting = {card for card, _ in doings}
        for team, peer in {(call.team, call.peer if call.is_pairwise else None) for call in calls}:
            cards = team.group.ranks if peer is None else [team.group.ranks[peer]]
            doings += [(each, states.get(each, usual)) for each in cards if each not in waiting]
        message = f"No rank can go on.\n{by_rank(doings)}"
        self.stop(Kind.DEADLOCK, message, min(calls, key=lambda call: call.card).origin.site, calls)

    def stop(
        self, kind: Kind, message: str, site: Site | None, calls: Sequence[CollectiveCall] = ()
    ) -> NoReturn:
        self.forget()
        self._system.checks.report(kind, message, site=site, others=as_parties(calls))
        is_reported = self._system.checks.wants(kind)
        raise CannotProceed("The ranks would hang." + f" {message}" * (not is_reported))

    def forget(self) -> None:
        """Drop the calls that are waiting, whose threads have given up."""
        for calls in (self._collectives, self._pairs, self._open):
            calls.clear()

    def _branch(self, batch: Batch, call: CollectiveCall) -> None:
        """The sends and receives of a group run at once, so each has a stream of its own."""
        name = f"{'to' if call.name == 'send' else 'from'}{call.peer}"
        if (branch := self._branches.get((call.stream, name))) is None:
            branch = self._system.streams.create(
                f"{call.stream.name}_{name}", None, call.stream.device or 0
            )
            self._branches[call.stream, name] = branch
        branch.wait(call.stream)
        batch.branches.append((branch, call.stream))
        call.stream = branch

    def _post_pairwise(self, call: CollectiveCall) -> None:
        ends = (call.rank, call.peer) if call.name == "send" else (call.peer, call.rank)
        queue = self._pairs[call.team, *ends]
        if queue and queue[0].name != call.name:
            self._meet(sorted((queue.popleft(), call), key=lambda each: each.name == "recv"))
        else:
            queue.append(call)

    def _post_collective(self, call: CollectiveCall) -> None:
        queues = self._collectives[call.team]
        queues.setdefault(call.rank, deque()).append(call)
        if len(queues) == call.team.group.size:
            calls = [queues[rank].popleft() for rank in range(len(queues))]
            self._collectives[call.team] = {rank: left for rank, left in queues.items() if left}
            self._meet(calls)

    def _meet(self, calls: Sequence[CollectiveCall]) -> None:
        if not calls[0].is_pairwise and (odd := _odd_one(calls, lambda call: call.name)):
            self._disagree(
                Kind.COLLECTIVE_ORDER, "The ranks call different collectives", calls, odd
            )
        if odd := _odd_one(calls, lambda call: call.terms):
            self._disagree(Kind.COLLECTIVE_MISMATCH, "The ranks' arguments differ", calls, odd)
        meet(calls)
        for call in calls:
            call.is_done = True

    def _disagree(
        self, kind: Kind, what: str, calls: Sequence[CollectiveCall], odd: CollectiveCall
    ) -> NoReturn:
        lines = by_rank((call.card, str(call)) for call in calls)
        self.stop(kind, f"{what}.\n{lines}", odd.origin.site, calls)


def _labels(calls: Iterable[CollectiveCall]) -> dict[Team, str]:
    """What tells teams apart whose cards do not."""
    teams = list(dict.fromkeys(call.team for call in calls))
    alike = Counter(tuple(team.group.ranks) for team in teams)
    return {
        team: f" on communicator {number}" * (alike[tuple(team.group.ranks)] > 1)
        for number, team in enumerate(teams, 1)
    }


def _odd_one(
    calls: Sequence[CollectiveCall], key: Callable[[CollectiveCall], object]
) -> CollectiveCall | None:
    """The last call of the smallest minority, if they do not all agree."""
    counts = Counter(map(key, calls))
    return min(reversed(calls), key=lambda call: counts[key(call)]) if len(counts) > 1 else None
