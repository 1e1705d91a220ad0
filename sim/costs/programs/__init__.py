"""The cost of a tile kernel, from the steps that its programs took."""

import heapq
from collections import Counter

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.costs.formulas import overlap_penalty, residency
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.costs.programs import caches
from xpusim.sim.costs.programs.pipelining import pipeline
from xpusim.sim.costs.programs.schedule import Schedule
from xpusim.sim.costs.programs.units import Demand, Rates
from xpusim.sim.programs import AccessKind, OffChip, ProgramCosts, Programs, StepCost
from xpusim.sim.work import Operands

_THINNED_WAVES, _LAST_WAVES = 22, 2
# A second replay is spared where the buses are all but full, or all but idle.
_SATURATED, _SLIGHT = 1.01, 0.02


def estimate_programs(machine: Machine, work: Programs, operands: Operands) -> Cost:
    spec, total, count = machine.spec, len(work.trace_of), machine.vector.units
    ahead = pipeline(machine, work)
    limit = machine.resident_programs(work, ahead.nbytes)
    resident, waves = map(int, residency(total, count, limit))
    active = min(total, count)
    counts = work.executions(work.trace_of)
    step_bytes = caches.step_bytes(machine, work, operands, counts, resident)
    contention = caches.contention(work)
    levels = {traffic.operand: traffic.level for traffic in operands}

    def demands(sharers: float, in_step: bool = True) -> list[Demand]:
        rates = Rates(machine, work, resident, sharers, in_step)
        return [
            rates.off_chip(
                step.action,
                levels.get(step.action.operand, machine.main),
                *step_bytes[code],
                contention=contention.get(code, 0),
                ahead=code in ahead.loads,
            )
            if isinstance(step.action, OffChip)
            else rates.on_chip(step.action)
            for code, step in enumerate(work.steps)
        ]

    even = [demand.weight(resident) for demand in demands(active)]
    weights = [sum(even[code] for code in trace) for trace in work.traces]
    replayed, left_out = _replayed(work, weights, count * resident)
    mine, sharers = _busiest(replayed, weights, count)
    # The units share evenly what is not replayed.
    scale = 1 + (left_out and left_out / count / sum(weights[index] for index in mine))
    sharers = (sharers + (scale - 1) * count) / scale

    def replay(needs: list[Demand]) -> tuple[Schedule, float]:
        schedule = Schedule(work.steps, needs)
        end = schedule.run([work.traces[index] for index in mine], resident)
        tracks = schedule.computing, schedule.moving
        stalls = spec.launch.stall * float(overlap_penalty(*tracks)) * _hidden_share(*tracks, end)
        return schedule, scale * (end + stalls)

    # The unit has the share of each bus that it has of the work.
    needs = demands(sharers)
    schedule, busy = replay(needs)

    moved: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    operations: Counter[str] = Counter()
    for step, need, times in zip(work.steps, needs, counts.tolist(), strict=True):
        operations[need.engine] += round(need.operations * times)
        if isinstance(step.action, OffChip):
            for level, nbytes in need.moved.items():
                moved[step.action.kind.writes][level] += round(nbytes * times)
    buses = {
        level: nbytes / machine.bandwidth(level)
        for level, nbytes in (moved[False] + moved[True]).items()
    }
    bus = max(buses.values(), default=0)
    if work.resources and waves > 1 and busy > _SATURATED * bus > _SLIGHT * busy:
        # After the first wave the units drift apart, and one has the buses while others compute.
        alone = replay(demands(sharers, in_step=False))[1]
        drifting = max(alone, bus) + spec.launch.stall * float(overlap_penalty(alone, bus))
        busy -= max(0.0, busy - drifting) * (1 - 1 / waves)
    queueing = {"locks": _queue_seconds(work, needs)} if work.longest_queue > 1 else {}
    busy = max([busy, *queueing.values()])
    shares = counts * [need.weight(resident) for need in needs]
    shares *= busy / (shares.sum() or 1)
    plan: dict[str, int | str] = {
        "grid": "x".join(map(str, work.grid)),
        "threads": work.threads,
        "programs_per_unit": resident,
        "waves": waves,
        "on_chip_bytes": work.on_chip_bytes,
    }
    if machine.threads:
        plan["occupancy"] = f"{resident * work.threads / machine.threads.per_unit:.0%}"
    if work.resources:
        plan["registers"], plan["spill_bytes"] = work.resources
    if work.sample:
        plan["sampled_programs"] = work.sample.programs
    least = sum(times * need.least for times, need in zip(counts.tolist(), needs, strict=True))
    compulsory = caches.compulsory(machine, operands)
    limits = [nbytes / machine.levels[level].bandwidth for level, nbytes in compulsory.items()]
    footprint = min(sum(traffic.nbytes for traffic in operands), machine.cache_bytes)
    return Cost(
        fixed_seconds=spec.launch.start,
        busy_seconds=busy,
        roofline_seconds=max([least, *limits]),
        unit_seconds=buses
        | queueing
        | {name: scale * own for name, own in schedule.unit_seconds.items()},
        shared=buses | {machine.vector.name: scale * schedule.computing * sharers / count},
        read_bytes=dict(+moved[False]),
        written_bytes=dict(+moved[True]),
        cached_bytes={machine.cache: footprint} if machine.cache else {},
        operations=dict(+operations),
        plan=plan,
        engine=max(+operations, key=operations.__getitem__, default=machine.vector.name),
        engine_joules=_arithmetic_joules(machine, needs, counts.tolist())
        + machine.power.active * busy * active / count,
        peak_rate=operations.total() / least if least else 0,
        programs=ProgramCosts(
            tuple(
                StepCost(step, round(times), seconds, *(nbytes * times for nbytes in moved))
                for step, times, seconds, moved in zip(
                    work.steps, counts.tolist(), shares.tolist(), step_bytes, strict=True
                )
                if times
            ),
            tuple(schedule.spans),
            scale * schedule.overlap,
        ),
    )


def _arithmetic_joules(machine: Machine, needs: list[Demand], counts: list[float]) -> float:
    engines = {each.name: each for each in (machine.vector, machine.matrix) if each}
    return sum(
        float(machine.engine_joules(engines[need.engine], times * need.least * machine.spec.clock))
        for need, times in zip(needs, counts, strict=True)
        if need.least
    )


def _hidden_share(compute: float, memory: float, end: float) -> float:
    """The share of the shorter of the two that the schedule has hidden, and so may stall."""
    shorter = min(compute, memory)
    return max(0.0, compute + memory - end) / shorter if shorter else 0.0


def _queue_seconds(work: Programs, needs: list[Demand]) -> float:
    """A lock's holders take turns, each from its first atomic to its last."""
    trace = work.traces[int(np.bincount(work.trace_of).argmax())]
    moves = [
        (at, action)
        for at, code in enumerate(trace)
        if isinstance(action := work.steps[code].action, OffChip)
    ]
    atomics = [at for at, move in moves if move.kind is AccessKind.ATOMIC]
    held = [needs[code] for code in trace[atomics[0] : atomics[-1] + 1]] if atomics else []
    return work.longest_queue * sum(need.latency + need.alone for need in held)


def _replayed(work: Programs, weights: list[float], wave: int) -> tuple[Array, float]:
    """The programs to replay, and the weight of the others.

    A long sampled grid keeps its last waves, and is thinned out at random before those.
    """
    trace_of, tail = work.trace_of, _LAST_WAVES * wave + len(work.trace_of) % wave
    if not work.sample or len(trace_of) < tail + (_THINNED_WAVES + 1) * wave:
        return trace_of, 0
    stride = (len(trace_of) - tail) / (_THINNED_WAVES * wave)
    places = np.arange(_THINNED_WAVES * wave) + np.random.default_rng(0).random(
        _THINNED_WAVES * wave
    )
    kept = np.concatenate([trace_of[(places * stride).astype(int)], trace_of[-tail:]])
    whole, part = (np.bincount(each, minlength=len(weights)) @ weights for each in (trace_of, kept))
    return kept, max(0.0, float(whole - part)) if part else 0


def _busiest(trace_of: Array, weights: list[float], count: int) -> tuple[list[int], float]:
    """The instruction traces of the unit with most to do, and the whole work over its share.

    Each program goes to the unit that has had least so far.
    """
    loads = [(0.0, 0, unit) for unit in range(min(count, len(trace_of)))]
    given: list[list[int]] = [[] for _ in loads]
    for trace in trace_of.tolist():
        load, programs, unit = loads[0]
        given[unit].append(trace)
        heapq.heapreplace(loads, (load + weights[trace], programs + 1, unit))
    most, _, unit = max(loads)
    return given[unit], sum(load for load, _, _ in loads) / most if most else 1
