"""What a plan asks of the device: whether it fits, the largest batch, and what L3 is worth."""

from bisect import bisect_left
from collections.abc import Iterator
from copy import copy
from heapq import heappop, heappush
from itertools import accumulate, count
from typing import NamedTuple

from xpusim.configs import DeviceSpec, XPUSpec
from xpusim.configs.units import format_size
from xpusim.devices import ResourceExhausted
from xpusim.memory import placement
from xpusim.memory.placement import Strategy
from xpusim.memory.space import AddressSpace, round_up
from xpusim.models.graph import Node, Value
from xpusim.models.planning import MemoryPlan, usable

# A vector this small is a max buffer, which does not grow with the batch.
_MAX_BUFFER_BYTES = 64
_CURVE_HALVINGS = 4


class DoesNotFit(ResourceExhausted):
    """It carries the plan, from which the caller can work out a batch that does fit."""

    plan: MemoryPlan
    batch: int | None

    def __str__(self) -> str:
        return str(ResourceExhausted(*self.args))


def require_fit(plan: MemoryPlan, spec: DeviceSpec, model: str, batch: int | None) -> None:
    needs = [plan.weight_bytes + u.activations + u.scratch - u.in_l3 for u in plan.usage()]
    peak, size = max(needs), spec.gm.size
    if peak <= size:
        return
    layers = [node.layer for node in plan.graph.nodes] or ["its inputs"]
    worst, first = layers[needs.index(peak)], layers[[need > size for need in needs].index(True)]
    earlier = first != worst and plan.weight_bytes <= size
    error = DoesNotFit(
        f"{model} does not fit on {spec.name}, by {format_size(peak - size)}: at layer '{worst}' "
        f"it needs {format_size(peak)} ({format_size(plan.weight_bytes)} of weights and "
        f"{format_size(peak - plan.weight_bytes)} of activations and scratch), and there is "
        f"{format_size(size)}." + f" It first runs out at layer '{first}'." * earlier
    )
    error.plan, error.batch = plan, batch
    raise error


def may_grow(weight: Value, batch: int) -> bool:
    """Whether it might be a mask or the like, folded from the input's shape."""
    if not weight.size:
        return False
    if weight.ndim == 3 and isinstance(weight.source, Node):  # batch and heads are often merged
        return weight.shape[0] % batch == 0
    return weight.ndim > 1 and weight.shape[0] == batch


def telling_batch(plan: MemoryPlan) -> int:
    """A prime that divides no size: at that batch, the tensors that it does divide have grown."""
    sizes = {value.size for value in (*plan.weights, *(life.value for life in plan.lives))} - {0}
    primes = (n for n in count(3) if all(n % divisor for divisor in range(2, n)))
    return next(prime for prime in primes if all(size % prime for size in sizes))


def largest_batch(plan: MemoryPlan, spec: DeviceSpec, batch: int, *, telling: bool = False) -> int:
    """With no activation in L3. Unless the batch is a `telling` one, it errs on the low side."""
    scaled = _Scaled(plan, spec, batch, telling)
    most = scaled.upper_bound()
    if scaled.allocates(most):
        return most
    # The holes between tensors can cost a good part of that.
    return max(0, bisect_left(range(most), True, key=lambda n: not scaled.allocates(n)) - 1)


class _ScaledBuffer(NamedTuple):
    first: int
    last: int
    nbytes: int
    grows: bool


class _Scaled:
    """A plan's tensors at other batches."""

    def __init__(self, plan: MemoryPlan, spec: DeviceSpec, batch: int, telling: bool) -> None:
        self._plan, self._spec, self._batch, self._telling = plan, spec, batch, telling
        self._growing = {life.value for life in plan.lives if self._divides(life.value)}
        self._growing |= {
            weight
            for weight in plan.weights
            if (self._divides(weight) if telling else may_grow(weight, batch))
        }
        self._blocks = sorted(self._held(), key=lambda block: block.first)

    def upper_bound(self) -> int:
        """From the bytes alone, and from the largest tensor that the device can address."""
        spec, batch, plan = self._spec, self._batch, self._plan
        fixed = sum(plan.footprint(value) for value in plan.weights if value not in self._growing)
        changes = [0] * (len(plan.profiles) + 2)
        for block in self._blocks:
            changes[block.first] += block.nbytes * block.grows
            changes[block.last + 1] -= block.nbytes * block.grows
        growing = max(accumulate(changes)) + plan.weight_bytes - fixed
        limits = [max(0, spec.gm.size - fixed) * batch // growing if growing else batch]
        for value in self._growing:
            if isinstance(spec, XPUSpec):
                limits.append((2 ** (spec.index_bits - 1) - 1) * batch // value.size)
            if spec.gm.segment:
                limits.append(spec.gm.segment * batch // value.nbytes)
        return min(limits)

    def allocates(self, batch: int) -> bool:
        """Whether the device's own allocator finds room for every tensor in turn."""
        level, growth = self._spec.gm, batch / self._batch
        gm = AddressSpace("gm", 0, level.size, level.alignment, level.segment)
        if any(gm.allocate(nbytes, "") is None for nbytes in self._weights(growth) if nbytes):
            return False
        held: list[tuple[int, int]] = []
        for first, last, nbytes, grows in self._blocks:
            while held and held[0][0] < first:
                gm.free(heappop(held)[1])
            address = gm.allocate(max(1, round(nbytes * growth) if grows else nbytes), "")
            if address is None:
                return False
            heappush(held, (last, address))
        return True

    def _divides(self, value: Value) -> bool:
        is_max_buffer = value.ndim == 1 and value.nbytes <= _MAX_BUFFER_BYTES
        return value.size > 0 and value.size % self._batch == 0 and not is_max_buffer

    def _weights(self, growth: float) -> list[int]:
        level = self._spec.gm
        growth = growth if self._telling else max(1, growth)
        sizes = [
            round_up(round(v.nbytes * growth) if v in self._growing else v.nbytes, level.alignment)
            for v in self._plan.weights
        ]
        return sizes if level.segment and sum(sizes) > level.segment else [sum(sizes)]

    def _held(self) -> Iterator[_ScaledBuffer]:
        plan = self._plan
        uses_l3 = any(life.item in plan.offsets for life in plan.lives)
        for life in plan.lives:
            nbytes, grows = life.value.nbytes, life.value in self._growing
            if nbytes and not (uses_l3 and nbytes <= _MAX_BUFFER_BYTES and not grows):
                yield _ScaledBuffer(life.first, life.last, nbytes, grows)
        for step, profile in enumerate(plan.profiles):
            # Scratch no larger than a few max buffers stays in L3 at any batch.
            scratch = profile.scratch_bytes * (profile.scratch_bytes > 4 * _MAX_BUFFER_BYTES)
            if nbytes := scratch + profile.temporary_bytes:
                yield _ScaledBuffer(step, step, nbytes, True)


def with_l3(plan: MemoryPlan, capacity: int, strategy: Strategy) -> MemoryPlan:
    """The plan for another size of L3, found quickly."""
    other = copy(plan)
    other.offsets = placement.plan(plan.problem, usable(capacity), strategy, quick=True)
    return other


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
        change = problem.seconds(with_l3(plan, size, strategy).offsets) - own
        # The quick planner may miss a little of what the full one finds.
        curve[size] = min(change, 0) if size > capacity and strategy == "best" else change
    return dict(sorted(curve.items()))
