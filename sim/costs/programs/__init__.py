"""The cost of a tile kernel, from the steps that its programs took."""

import heapq
from collections import Counter
from collections.abc import Sequence

import numpy as np

from xpusim.configs import GPUSpec
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.bill import Cost
from xpusim.sim.costs.formulas import overlap_penalty, residency
from xpusim.sim.costs.programs import caches, units
from xpusim.sim.costs.programs.pipelining import pipeline
from xpusim.sim.costs.programs.schedule import Schedule
from xpusim.sim.costs.programs.units import Demand, Rates
from xpusim.sim.machine import Machine
from xpusim.sim.programs import OffChip, ProgramCosts, Programs, StepCost
from xpusim.sim.work import OperandTraffic


def estimate_programs(machine: Machine, work: Programs, flows: Sequence[OperandTraffic]) -> Cost:
    spec, total, count = machine.spec, len(work.script_of), machine.vector.units
    ahead = pipeline(machine, work)
    limit = units.resident_programs(machine, work, ahead.nbytes)
    resident, waves = map(int, residency(total, count, limit))
    active = min(total, count)
    uses = np.bincount(work.script_of)
    counts = np.zeros(len(work.steps))
    for script, programs in zip(work.scripts, uses, strict=True):
        counts += programs * np.bincount(np.array(script, int), minlength=len(counts))
    traffic = caches.traffic(machine, work, flows, counts, resident)
    contention = caches.contention(work)
    levels = {flow.operand: flow.level for flow in flows}

    def demands(sharers: float, seconds: float) -> list[Demand]:
        rates = Rates(machine, work.threads, active, sharers, seconds)
        return [
            rates.off_chip(
                step.action,
                levels.get(step.action.operand, machine.main),
                *traffic[code],
                contention=contention.get(code, 0),
                ahead=code in ahead.loads,
            )
            if isinstance(step.action, OffChip)
            else rates.on_chip(step.action)
            for code, step in enumerate(work.steps)
        ]

    even = [demand.weight(resident) for demand in demands(active, 0)]
    weights = [sum(even[code] for code in script) for script in work.scripts]
    mine, sharers = _busiest(work.script_of, weights, count)
    # The unit has the share of each bus that it has of the work.
    needs = demands(sharers, sum(weights[index] for index in mine))
    schedule = Schedule(work.steps, needs)
    busy = schedule.run([work.scripts[index] for index in mine], resident)
    tracks = schedule.computing, schedule.moving
    busy += spec.launch.stall * float(overlap_penalty(*tracks)) * _hidden_share(*tracks, busy)

    moved: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    operations: Counter[str] = Counter()
    for step, need, times in zip(work.steps, needs, counts.tolist(), strict=True):
        operations[need.engine] += round(need.operations * times)
        if isinstance(step.action, OffChip):
            for level, nbytes in need.moved.items():
                moved[step.action.way.writes][level] += round(nbytes * times)
    buses = {
        level: nbytes / machine.bandwidth(level)
        for level, nbytes in (moved[False] + moved[True]).items()
    }
    shares = counts * [need.weight(resident) for need in needs]
    shares *= busy / (shares.sum() or 1)
    plan: dict[str, int | str] = {
        "grid": "x".join(map(str, work.grid)),
        "threads": work.threads,
        "programs_per_unit": resident,
        "waves": waves,
        "on_chip_bytes": work.on_chip_bytes,
    }
    if isinstance(spec, GPUSpec):
        plan["occupancy"] = f"{resident * work.threads / spec.sm.max_threads:.0%}"
    least = sum(times * need.least for times, need in zip(counts.tolist(), needs, strict=True))
    compulsory = caches.compulsory(machine, flows)
    limits = [nbytes / machine.levels[level].bandwidth for level, nbytes in compulsory.items()]
    footprint = min(sum(flow.nbytes for flow in flows), machine.cache_bytes)
    return Cost(
        fixed_seconds=spec.launch.start,
        busy_seconds=busy,
        roofline_seconds=max([least, *limits]),
        unit_seconds=buses | schedule.unit_seconds,
        shared=buses | {machine.vector.name: schedule.computing * sharers / count},
        read_bytes=dict(+moved[False]),
        written_bytes=dict(+moved[True]),
        cached_bytes={machine.cache: footprint} if machine.cache else {},
        operations=dict(+operations),
        plan=plan,
        engine=max(+operations, key=operations.__getitem__, default=machine.vector.name),
        peak_rate=operations.total() / least if least else 0,
        programs=ProgramCosts(
            tuple(
                StepCost(step, round(times), seconds, *(nbytes * times for nbytes in moved))
                for step, times, seconds, moved in zip(
                    work.steps, counts.tolist(), shares.tolist(), traffic, strict=True
                )
            ),
            tuple(schedule.spans),
            schedule.overlap,
        ),
    )


def _hidden_share(compute: float, memory: float, end: float) -> float:
    """The share of the shorter of the two that the schedule has hidden, and so may stall."""
    shorter = min(compute, memory)
    return max(0.0, compute + memory - end) / shorter if shorter else 0.0


def _busiest(script_of: Array, weights: list[float], count: int) -> tuple[list[int], float]:
    """The scripts of the unit with most to do, and the whole work over its share.

    Each program goes to the unit that has had least so far.
    """
    loads = [(0.0, 0, unit) for unit in range(min(count, len(script_of)))]
    given: list[list[int]] = [[] for _ in loads]
    for script in script_of.tolist():
        load, programs, unit = loads[0]
        given[unit].append(script)
        heapq.heapreplace(loads, (load + weights[script], programs + 1, unit))
    most, _, unit = max(loads)
    return given[unit], sum(load for load, _, _ in loads) / most if most else 1
