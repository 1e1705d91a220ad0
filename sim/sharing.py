"""Launches that run at the same time share engines and bandwidth fairly."""

from dataclasses import dataclass

import simpy

from xpusim.sim.costs.bill import Cost


@dataclass(slots=True, eq=False)
class _Job:
    remaining: float
    demand: dict[str, float]
    done: simpy.Event
    speed: float = 1.0


class SharedResources:
    """Runs each launch at the max-min fair share of the resources that it demands.

    Speeds change only when a launch starts or ends, so a launch costs the simulator a few events
    however many bytes it moves.
    """

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._jobs: list[_Job] = []
        self._updated = 0.0
        self._alarm: simpy.Event | None = None

    def run(self, cost: Cost) -> simpy.Event:
        """An event that fires when the launch's busy time has been served."""
        busy = cost.busy_seconds
        if busy == 0:
            return self._env.timeout(0)
        self._advance()
        demand = {name: seconds / busy for name, seconds in cost.shared.items() if seconds}
        job = _Job(busy, demand, self._env.event())
        self._jobs.append(job)
        self._reschedule()
        return job.done

    def _advance(self) -> None:
        elapsed, self._updated = self._env.now - self._updated, self._env.now
        for job in self._jobs:
            job.remaining = max(0.0, job.remaining - elapsed * job.speed)

    def _reschedule(self) -> None:
        if self._jobs:
            self._share_out()
            first = min(self._jobs, key=lambda job: job.remaining / job.speed)
            self._alarm = self._env.timeout(first.remaining / first.speed, first)
            self._alarm.callbacks.append(self._finish)

    def _finish(self, alarm: simpy.Event) -> None:
        if alarm is not self._alarm:
            return  # the speeds have changed since it was set
        job = alarm.value
        assert isinstance(job, _Job)
        self._advance()
        self._jobs.remove(job)
        job.done.succeed()
        self._reschedule()

    def _share_out(self) -> None:
        """Raise all speeds together; each resource that fills up freezes the jobs that use it."""
        if len(self._jobs) == 1:
            self._jobs[0].speed = 1.0
            return
        rising = list(self._jobs)
        spare = {name: 1.0 for job in rising for name in job.demand}
        while rising:
            limits = {
                name: spare[name] / demand
                for name in spare
                if (demand := sum(job.demand.get(name, 0) for job in rising))
            }
            tightest = min(limits, key=limits.__getitem__, default="")
            speed = min(1.0, limits.get(tightest, 1.0))
            for job in [job for job in rising if speed == 1 or tightest in job.demand]:
                job.speed = speed
                rising.remove(job)
                for name, demand in job.demand.items():
                    spare[name] -= demand * speed
