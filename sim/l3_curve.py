"""What other sizes of L3 would be worth to a model, from its trace."""

from contextlib import suppress

from xpusim.memory.errors import ResourceExhausted
from xpusim.sim.l3_planning import L3Demand, l3_capacity
from xpusim.sim.placing import on_device, place
from xpusim.sim.timeline import Timeline, schedule
from xpusim.sim.trace import Trace

_HALVINGS = 4
# A size this close to the device's own, such as 64 MiB to 64 MiB less a page, says nothing new.
_SAME_SIZE = 0.01


def l3_curve(trace: Trace, demand: L3Demand, timeline: Timeline) -> dict[int, float]:
    """The seconds that the model would take more, or less, with each of a few sizes of L3."""
    capacity = l3_capacity(trace.spec)
    if capacity is None:
        return {}
    problem, strategy = demand.problem, demand.model.strategy
    enough = 1 << max(0, problem.enough_bytes() - 1).bit_length()
    sizes = {0, *(enough >> shift for shift in range(_HALVINGS))}
    if 0 < 2 * capacity < enough:
        sizes.add(1 << (2 * capacity - 1).bit_length())
    scratch, placed = {step.item for step in demand.steps} - {None}, demand.placed()
    own = problem.seconds(placed)
    curve = {capacity: 0.0}
    for size in (each for each in sizes if abs(each - capacity) > _SAME_SIZE * capacity):
        offsets = demand.plan(size, strategy, quick=True)
        change = problem.seconds(offsets) - own
        # The quick planner may miss a little of what the full one finds.
        curve[size] = min(change, 0) if size > capacity and strategy == "best" else change
        # The launches' sum is no guide to the latency where a busy host hides part of it, or
        # where the host waits to free scratch that has spilled.
        with suppress(ResourceExhausted):
            if timeline.host_seconds or (scratch - placed) != (scratch - offsets.keys()):
                other = on_device(trace, None, {"l3.size": size})
                other = place(other, demand.by_request(offsets))
                curve[size] = schedule(other).seconds - timeline.seconds
    return dict(sorted(curve.items()))
