"""Launches that run at the same time share engines and bandwidth fairly."""

from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

import simpy

from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.memories import qualified


class _Job(NamedTuple):
    """`finish` is what its group's `served` will be when it ends."""

    finish: float
    number: int
    demand: dict[str, float]
    done: simpy.Event


@dataclass(slots=True, eq=False)
class _ContentionGroup:
    """Jobs that use the same resources. The same one holds them all back, to the same speed."""

    demand: dict[str, float]
    jobs: list[_Job] = field(default_factory=list)  # a heap
    served: float = 0.0
    speed: float = 1.0

    @property
    def until_next_end(self) -> float:
        return max(0.0, self.jobs[0].finish - self.served) / self.speed


class SharedResources:
    """Runs each launch at the max-min fair share of the resources that it demands.

    Speeds change only when a launch starts or ends, so a launch costs the simulator a few events
    however many bytes it moves, and however many others are running.
    """

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._groups: dict[frozenset[str], _ContentionGroup] = {}
        self._numbers = count()
        self._updated = 0.0
        self._alarm: simpy.Event | None = None

    def run(self, cost: Cost, card: str = "") -> simpy.Event:
        """An event that fires when the launch's busy time has been served.

        `card` keeps the names of one card's resources apart from another's.
        """
        busy = cost.busy_seconds
        if busy == 0:
            return self._env.timeout(0)
        self._advance()
        demand = {
            qualified(card, name): seconds / busy
            for name, seconds in cost.shared.items()
            if seconds
        }
        group = self._groups.setdefault(
            frozenset(demand), _ContentionGroup(dict.fromkeys(demand, 0.0))
        )
        job = _Job(group.served + busy, next(self._numbers), demand, self._env.event())
        heappush(group.jobs, job)
        for name, share in demand.items():
            group.demand[name] += share
        self._reschedule()
        return job.done

    def _advance(self) -> None:
        elapsed, self._updated = self._env.now - self._updated, self._env.now
        for group in self._groups.values():
            group.served += elapsed * group.speed

    def _reschedule(self) -> None:
        if self._groups:
            self._share_out()
            first = min(self._groups.values(), key=lambda group: group.until_next_end)
            self._alarm = self._env.timeout(first.until_next_end, first)
            self._alarm.callbacks.append(self._finish)

    def _finish(self, alarm: simpy.Event) -> None:
        if alarm is not self._alarm:
            return  # the speeds have changed since it was set
        group = alarm.value
        assert isinstance(group, _ContentionGroup)
        self._advance()
        job = heappop(group.jobs)
        for name, share in job.demand.items():
            group.demand[name] -= share
        if not group.jobs:
            del self._groups[frozenset(job.demand)]
        job.done.succeed()
        self._reschedule()

    def _share_out(self) -> None:
        """Raise all speeds together; each resource that fills up freezes the jobs that use it."""
        rising = list(self._groups.values())
        if len(rising) == len(rising[0].jobs) == 1:
            rising[0].speed = 1.0
            return
        spare = {name: 1.0 for group in rising for name in group.demand}
        while rising:
            limits = {
                name: spare[name] / demand
                for name in spare
                if (demand := sum(group.demand.get(name, 0) for group in rising)) > 0
            }
            tightest = min(limits, key=limits.__getitem__, default="")
            speed = min(1.0, limits.get(tightest, 1.0))
            for group in [group for group in rising if speed == 1 or tightest in group.demand]:
                group.speed = speed
                rising.remove(group)
                for name, demand in group.demand.items():
                    spare[name] -= demand * speed
