"""What a plan asks of the device: whether it fits, the largest batch, and what L3 is worth."""

from bisect import bisect_left
from heapq import heappop, heappush

from xpusim.configs import DeviceSpec, XPUSpec
from xpusim.configs.units import format_size
from xpusim.devices import ResourceExhausted
from xpusim.memory import placement
from xpusim.memory.placement import Strategy
from xpusim.memory.space import AddressSpace
from xpusim.models.planning import Life, MemoryPlan, usable

# Tensors smaller than this, such as max buffers, do not grow with the batch.
_FIXED_BYTES = 64
_CURVE_HALVINGS = 4


def require_fit(plan: MemoryPlan, spec: DeviceSpec, model: str, batch: int | None) -> None:
    needs = [plan.weight_bytes + u.activations + u.scratch - u.in_l3 for u in plan.usage()]
    peak, size = max(needs), spec.gm.size
    if peak <= size:
        return
    layers = [node.layer for node in plan.graph.nodes] or ["its inputs"]
    worst, first = layers[needs.index(peak)], layers[[need > size for need in needs].index(True)]
    if plan.weight_bytes > size:
        fix = "The weights alone do not fit; try --precision float16 or a larger device."
    else:
        most = batch and largest_batch(plan, spec, batch)
        fix = f"It first runs out at layer '{first}'. " if first != worst else ""
        fix += f"The largest batch that fits is {most:,}." if most else "Try smaller inputs."
    raise ResourceExhausted(
        f"{model} does not fit on {spec.name}, by {format_size(peak - size)}: at layer '{worst}' "
        f"it needs {format_size(peak)} ({format_size(plan.weight_bytes)} of weights and "
        f"{format_size(peak - plan.weight_bytes)} of activations and scratch), and there is "
        f"{format_size(size)}. {fix}"
    )


def largest_batch(plan: MemoryPlan, spec: DeviceSpec, batch: int) -> int:
    """With activations in proportion to the batch, and none of them in L3."""
    growing = [life for life in plan.lives if _grows(life, batch)]
    room = spec.gm.size - plan.weight_bytes
    peak = max(usage.activations + usage.scratch for usage in plan.usage())
    most = max(0, room) * batch // max(1, peak)
    if growing and isinstance(spec, XPUSpec):
        elements = max(life.value.size for life in growing)
        most = min(most, (2 ** (spec.index_bits - 1) - 1) * batch // elements)
    if growing and spec.gm.segment:
        most = min(most, spec.gm.segment * batch // max(life.value.nbytes for life in growing))
    if _allocates(plan, spec, most / batch, set(growing)):
        return most
    # The holes between tensors can cost a good part of that.
    fails = bisect_left(
        range(most), True, key=lambda n: not _allocates(plan, spec, n / batch, set(growing))
    )
    return max(0, fails - 1)


def _grows(life: Life, batch: int) -> bool:
    value = life.value
    is_max_buffer = value.ndim == 1 and value.nbytes <= _FIXED_BYTES
    return value.size > 0 and value.size % batch == 0 and not is_max_buffer


def _allocates(plan: MemoryPlan, spec: DeviceSpec, growth: float, growing: set[Life]) -> bool:
    """Whether the device's own allocator finds room for every tensor in turn."""
    gm = AddressSpace("gm", 0, spec.gm.size, spec.gm.alignment, spec.gm.segment)
    is_one_block = plan.weight_bytes <= (spec.gm.segment or plan.weight_bytes)
    weights = [plan.weight_bytes] if is_one_block else [value.nbytes for value in plan.weights]
    if any(nbytes and gm.allocate(nbytes, "") is None for nbytes in weights):
        return False
    held: list[tuple[int, int]] = []
    for life in plan.lives:
        while held and held[0][0] < life.first:
            gm.free(heappop(held)[1])
        if life in growing and (nbytes := round(life.value.nbytes * growth)):
            if (address := gm.allocate(nbytes, "")) is None:
                return False
            heappush(held, (life.last, address))
    return True


def l3_curve(plan: MemoryPlan, capacity: int, strategy: Strategy) -> dict[int, float]:
    """The seconds that the launches would take more, or less, with other sizes of L3."""
    problem = plan.problem
    enough = 1 << max(0, problem.enough_bytes() - 1).bit_length()
    sizes = {0, *(enough >> shift for shift in range(_CURVE_HALVINGS))}
    if 0 < 2 * capacity < enough:
        sizes.add(1 << (2 * capacity - 1).bit_length())
    own = problem.seconds(plan.offsets)
    curve = {capacity: 0.0}
    for size in sizes - {capacity}:
        change = problem.seconds(placement.plan(problem, usable(size), strategy, quick=True)) - own
        # The quick planner may miss a little of what the full one finds.
        curve[size] = min(change, 0) if size > capacity and strategy == "best" else change
    return dict(sorted(curve.items()))
