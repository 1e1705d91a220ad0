"""What a plan asks of the device: whether it fits, and the largest batch."""

from bisect import bisect_left
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from xpusim.configs import XPUSpec
from xpusim.configs.units import format_size
from xpusim.devices import ResourceExhausted
from xpusim.memory.placement.lifetimes import live_bytes
from xpusim.memory.space import AddressSpace, round_up
from xpusim.models.graph import Node, Value
from xpusim.models.planning import MemoryPlan
from xpusim.sim.l3_planning import LiveRange

# A vector this small is a max buffer, which does not grow with the batch.
_MAX_BUFFER_BYTES = 64


class DoesNotFit(ResourceExhausted):
    """A refusal that carries the plan, from which the caller can work out a batch that fits."""

    plan: MemoryPlan

    def __str__(self) -> str:
        return str(ResourceExhausted(*self.args))


def require_fit(plan: MemoryPlan) -> None:
    spec = plan.spec
    needs = [plan.weight_bytes + u.activations + u.scratch - u.in_l3 for u in plan.usage()]
    peak, size = max(needs), spec.gm.size
    if peak <= size:
        return
    layers = [step.layer.name for step in plan.demand.steps] or ["its inputs"]
    worst, first = layers[needs.index(peak)], layers[[need > size for need in needs].index(True)]
    earlier = first != worst and plan.weight_bytes <= size
    error = DoesNotFit(
        f"{plan.program.name} does not fit on {spec.name}, by {format_size(peak - size)}: at layer "
        f"'{worst}' it needs {format_size(peak)} ({format_size(plan.weight_bytes)} of weights and "
        f"{format_size(peak - plan.weight_bytes)} of activations and scratch), and there is "
        f"{format_size(size)}." + f" It first runs out at layer '{first}'." * earlier
    )
    error.plan = plan
    raise error


def _activations(plan: MemoryPlan) -> list[tuple[Value, LiveRange]]:
    """Each input and activation with its live range."""
    owners = plan.program.owners
    return [(owners[e.alloc.buffer], e) for e in plan.demand.ranges if e.alloc.buffer in owners]


def may_grow(weight: Value, batch: int) -> bool:
    """Whether it might be a mask or the like, folded from the input's shape."""
    if not weight.size:
        return False
    if weight.ndim == 3 and isinstance(weight.source, Node):  # batch and heads are often merged
        return weight.shape[0] % batch == 0
    return weight.ndim > 1 and weight.shape[0] == batch


def probe_batch(plan: MemoryPlan) -> int:
    """A prime that divides no size: at that batch, the tensors that it does divide have grown."""
    sizes = {value.size for value in (*plan.weights, *dict(_activations(plan)))} - {0}
    primes = (n for n in count(3) if all(n % divisor for divisor in range(2, n)))
    return next(prime for prime in primes if all(size % prime for size in sizes))


def largest_batch(plan: MemoryPlan, batch: int, *, is_probe: bool = False) -> int:
    """With no activation in L3. Unless the batch is a `probe_batch`, it errs on the low side."""
    scaled = _Scaled(plan, batch, is_probe)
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

    def __init__(self, plan: MemoryPlan, batch: int, is_probe: bool) -> None:
        self._plan, self._spec, self._batch, self._is_probe = plan, plan.spec, batch, is_probe
        self._growing = {value for value, _ in _activations(plan) if self._divides(value)}
        self._growing |= {
            weight
            for weight in plan.weights
            if (self._divides(weight) if is_probe else may_grow(weight, batch))
        }
        self._blocks = sorted(self._held(), key=lambda block: block.first)

    def upper_bound(self) -> int:
        """From the bytes alone, and from the largest tensor that the device can address."""
        spec, batch, plan = self._spec, self._batch, self._plan
        fixed = sum(plan.demand.footprint(v.nbytes) for v in plan.weights if v not in self._growing)
        spans = ((each.nbytes, each.first, each.last) for each in self._blocks if each.grows)
        growing = max(live_bytes(spans, len(plan.demand.steps) + 1)) + plan.weight_bytes - fixed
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
        growth = growth if self._is_probe else max(1, growth)
        sizes = [
            round_up(round(v.nbytes * growth) if v in self._growing else v.nbytes, level.alignment)
            for v in self._plan.weights
        ]
        return sizes if level.segment and sum(sizes) > level.segment else [sum(sizes)]

    def _held(self) -> Iterator[_ScaledBuffer]:
        plan = self._plan
        uses_l3 = any(life.item in plan.offsets for life in plan.demand.ranges)
        for value, life in _activations(plan):
            nbytes, grows = life.alloc.nbytes, value in self._growing
            if nbytes and not (uses_l3 and nbytes <= _MAX_BUFFER_BYTES and not grows):
                yield _ScaledBuffer(life.first, life.last, nbytes, grows)
        for number, step in enumerate(plan.demand.steps):
            # Scratch no larger than a few max buffers stays in L3 at any batch.
            scratch = step.scratch_bytes * (step.scratch_bytes > 4 * _MAX_BUFFER_BYTES)
            if nbytes := scratch + step.temporary_bytes:
                yield _ScaledBuffer(number, number, nbytes, True)
