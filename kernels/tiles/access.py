"""Loads, stores and atomics."""

from functools import partial
from typing import Any

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.devices.checks.values import oddities
from xpusim.kernels.tiles.memories import VERBS, Touch
from xpusim.kernels.tiles.on_chip import OnChipMemory
from xpusim.kernels.tiles.patterns import Selection
from xpusim.kernels.tiles.pointers import Pointers, Ref
from xpusim.kernels.tiles.running import Running, current, line
from xpusim.kernels.tiles.values import Operand, Tile, as_tile, values_as
from xpusim.memory.allocation import poison
from xpusim.memory.dtypes import Array, DType
from xpusim.memory.findings import Kind
from xpusim.sim.programs import Idle, Way


def load(pointers: Pointers, mask: Any = None, other: Operand = 0) -> Tile:
    """The elements pointed to, and `other` in the lanes that are masked out."""
    running, site = current(), line()
    touch = as_pointers(pointers).touch(running, mask, Way.LOAD)
    memory, chosen = touch.memory, touch.chosen
    record(running, touch, Way.LOAD, site)
    origin = None
    if isinstance(memory, OnChipMemory) and chosen.count:
        origin = partial(memory.read_by_all, running, touch, memory.barriers)
    values = as_whole_tile(chosen, touch.read(), other, memory.dtype)
    return Tile(values, chosen.shape, memory.dtype, True, origin)


def store(pointers: Pointers, value: Operand, mask: Any = None) -> None:
    """Write a tile, converted to the memory's type, in the lanes that are not masked out."""
    running, site = current(), line()
    touch = as_pointers(pointers).touch(running, mask, Way.STORE)
    values = in_lanes(touch.chosen, value, touch.memory.dtype)
    record(running, touch, Way.STORE, site)
    if running.checking and values is not None and touch.memory.allocation:
        _check_finite(running, touch, values)
    touch.write(values)


def atomic_add(pointers: Pointers, value: Operand, mask: Any = None) -> Tile:
    """Add, and give the values that were there. Lanes on one element take turns, in order."""
    return _atomic(np.add, pointers, mask, value)


def atomic_max(pointers: Pointers, value: Operand, mask: Any = None) -> Tile:
    return _atomic(np.maximum, pointers, mask, value)


def atomic_min(pointers: Pointers, value: Operand, mask: Any = None) -> Tile:
    return _atomic(np.minimum, pointers, mask, value)


def atomic_xchg(pointers: Pointers, value: Operand, mask: Any = None) -> Tile:
    return _atomic(lambda old, new: new, pointers, mask, value)


def atomic_cas(pointers: Pointers, expected: Operand, value: Operand, mask: Any = None) -> Tile:
    """Write `value` where `expected` is found, and give the values that were there."""
    return _atomic(lambda old, a, b: np.where(old == a, b, old), pointers, mask, expected, value)


def _atomic(formula: Any, pointers: Pointers, mask: Any, *operands: Operand) -> Tile:
    running, site = current(), line()
    touch = as_pointers(pointers).touch(running, mask, Way.ATOMIC)
    memory, chosen = touch.memory, touch.chosen
    given = [in_lanes(chosen, operand, memory.dtype) for operand in operands]
    record(running, touch, Way.ATOMIC, site)
    if chosen.count == 1 and memory.allocation:
        running.ordering.exchange((memory, touch.start))
    arrays, old = [each for each in given if each is not None], None
    if memory.flat is None or len(arrays) < len(given):
        memory.forget_values()
    else:
        old = _in_turns(formula, memory.flat[touch.start :], chosen, arrays)
    return Tile(as_whole_tile(chosen, old, 0, memory.dtype), chosen.shape, memory.dtype, True)


def _in_turns(formula: Any, flat: Array, chosen: Selection, operands: list[Array]) -> Array:
    offsets = chosen.offsets
    if len(chosen.distinct) == chosen.count:
        old = flat[offsets]
        flat[offsets] = formula(old, *operands)
        return old
    old, order = np.empty(chosen.count, flat.dtype), np.argsort(offsets, kind="stable")
    firsts = np.r_[0, np.flatnonzero(np.diff(offsets[order])) + 1]
    repeats = np.diff(firsts, append=chosen.count)
    if isinstance(formula, np.ufunc) and repeats.max() > len(firsts):  # few elements, many turns
        for first, count in zip(firsts, repeats, strict=True):
            lanes = order[first : first + count]
            element = offsets[lanes[:1]]
            values = np.concatenate([flat[element], operands[0][lanes]])
            running = formula.accumulate(values, dtype=flat.dtype)
            old[lanes], flat[element] = running[:-1], running[-1]
        return old
    for turn in range(repeats.max()):
        lanes = order[firsts[repeats > turn] + turn]
        old[lanes] = flat[offsets[lanes]]
        flat[offsets[lanes]] = formula(old[lanes], *(each[lanes] for each in operands))
    return old


def as_pointers(pointers: object) -> Pointers:
    """An on-chip array stands for all of itself, and any other reference for its first element."""
    if isinstance(pointers, Ref) and isinstance(pointers.memory, OnChipMemory):
        return pointers.index(...)
    if not isinstance(pointers, Pointers):
        raise InvalidArgument(
            f"Expected pointers, such as `x + offsets` or `x.at[rows, columns]`, not "
            f"{type(pointers).__name__}. `x[rows, columns]` has already loaded the values."
        )
    return pointers


def record(running: Running, touch: Touch, way: Way, site: tuple[str, int]) -> None:
    """Check an access and charge for it."""
    if touch.chosen.count:
        memory = touch.memory
        if running.checking:
            if running.in_flight:
                _check_in_flight(running, touch, way)
            memory.check_written(running, touch, way)
            memory.check(running, touch, way, site)
        memory.charge(running, touch, way, site)
    else:
        running.step(Idle(way.is_copy and touch.memory.allocation is not None), site)


def _check_in_flight(running: Running, touch: Touch, way: Way) -> None:
    for copy in running.in_flight:
        if touch.meets(copy.target):
            kind, role = Kind.COPY_NOT_AWAITED, "writing"
        elif way.writes and touch.meets(copy.source):
            kind, role = Kind.COPY_SOURCE_OVERWRITTEN, "reading"
        else:
            continue
        running.report(
            kind,
            f"{VERBS[way]} '{touch.memory.name}' while the copy started at {copy.site} may still "
            f"be {role} it",
            touch.memory.allocation,
        )


def in_lanes(chosen: Selection, value: Any, dtype: DType) -> Array | None:
    """The values for the lanes that take part."""
    tile = as_tile(value)
    values = values_as(value if isinstance(value, int | float) else tile, dtype)
    if tile.shape != chosen.shape:
        pairs = zip(reversed(tile.shape), reversed(chosen.shape), strict=False)
        if len(tile.shape) > len(chosen.shape) or any(a not in (1, b) for a, b in pairs):
            raise InvalidArgument(
                f"A tile of shape {list(tile.shape)} does not fit pointers of {list(chosen.shape)}."
            )
        values = None if values is None else np.broadcast_to(values, chosen.shape)
    if values is None:
        return None
    return values.reshape(-1) if chosen.lanes is None else values.reshape(-1)[chosen.lanes]


def as_whole_tile(
    chosen: Selection, values: Array | None, other: Any, dtype: DType
) -> Array | None:
    """Lanes that were masked out hold `other`, and those out of bounds NaN."""
    if values is None or chosen.lanes is None:
        return None if values is None else values.reshape(chosen.shape)
    filler = values_as(other if isinstance(other, int | float) else as_tile(other), dtype)
    if filler is None:
        return None
    whole = np.broadcast_to(filler, chosen.shape).flatten()
    whole[chosen.lanes] = values
    if (strayed := chosen.derived.get("strayed")) is not None:
        whole[strayed] = poison(dtype.itemsize).view(dtype.numpy)
    return whole.reshape(chosen.shape)


def _check_finite(running: Running, touch: Touch, values: Array) -> None:
    """Minus infinity is left alone, as masks are made of it."""
    if (
        touch.memory.dtype.is_float
        and running.watches_values
        and (made := oddities(values) - {"-inf"})
    ):
        running.watches_values = False
        if not running.has_odd_inputs():
            running.report(
                Kind.NON_FINITE,
                f"stores {' and '.join(sorted(made))} in '{touch.memory.name}', from finite inputs",
                touch.memory.allocation,
            )
