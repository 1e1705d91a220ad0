"""Loads, stores and atomics."""

from collections.abc import Mapping
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.devices.checks.values import non_finite_kinds
from xpusim.kernels.tiles.memories import VERBS, ElementAccess, Memory
from xpusim.kernels.tiles.on_chip import OnChipMemory
from xpusim.kernels.tiles.patterns import ActiveElements
from xpusim.kernels.tiles.pointers import Pointers
from xpusim.kernels.tiles.running import CURRENT, LaunchState, Line, current, line
from xpusim.kernels.tiles.values import Operand, Tile, as_operand, values_as
from xpusim.memory.allocation import poison
from xpusim.memory.dtypes import DType
from xpusim.memory.findings import Kind, Party
from xpusim.memory.origins import Site
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.programs import AccessKind, Idle

# Looking a member up in an enum is slow.
_LOAD, _STORE, _ATOMIC = AccessKind.LOAD, AccessKind.STORE, AccessKind.ATOMIC


def load(pointers: Pointers, mask: Any = None, other: "Operand | None" = 0) -> Tile:
    """The elements pointed to, and `other` in the lanes that are masked out."""
    running = CURRENT.get() or current()
    if type(pointers) is not Pointers:
        pointers = as_pointers(pointers)
    touch = pointers.touch(running, mask, _LOAD)
    memory, chosen = touch.memory, touch.chosen
    if chosen.count and not running.in_flight:
        memory.access(running, touch, _LOAD, line())
    else:
        record(running, touch, _LOAD, line())
    origin = None
    if type(memory) is OnChipMemory and chosen.count:
        origin = partial(memory.read_by_all, running, touch, running.barriers)
    values = touch.read()
    if chosen.lanes is not None or len(chosen.shape) != 1:
        values = as_whole_tile(chosen, values, other, memory.dtype)
    return Tile(values, chosen.shape, memory.dtype, True, origin)


def store(pointers: Pointers, value: Operand, mask: Any = None) -> None:
    """Write a tile, converted to the memory's type, in the lanes that are not masked out."""
    running = CURRENT.get() or current()
    if type(pointers) is not Pointers:
        pointers = as_pointers(pointers)
    touch = pointers.touch(running, mask, _STORE)
    values = in_lanes(touch.chosen, value, touch.memory.dtype)
    record(running, touch, _STORE, line())
    check_finite(running, touch, values)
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
    running = current()
    touch = as_pointers(pointers).touch(running, mask, _ATOMIC)
    memory, chosen = touch.memory, touch.chosen
    given = [in_lanes(chosen, operand, memory.dtype) for operand in operands]
    record(running, touch, _ATOMIC, line())
    check_finite(running, touch, given[-1])
    if chosen.count == 1 and memory.allocation:
        memory.publish(running, touch)
    arrays, old = [each for each in given if each is not None], None
    if memory.flat is None or len(arrays) < len(given):
        touch.write(None)
    else:
        old = in_turns(formula, memory.flat[touch.start :], chosen, arrays)
    return Tile(as_whole_tile(chosen, old, 0, memory.dtype), chosen.shape, memory.dtype, True)


def in_turns(formula: Any, flat: Array, chosen: ActiveElements, operands: list[Array]) -> Array:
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
    if isinstance(pointers, Pointers):
        return pointers
    hint = "They come from the kernel's arguments, which are tensors or buffers at the launch."
    if isinstance(pointers, Tile):
        hint = "`x[rows, columns]` has already loaded the values."
    raise InvalidArgument(
        "Expected pointers, such as `x + offsets` or `x.at[rows, columns]`, not "
        f"{'a tile' if isinstance(pointers, Tile) else type(pointers).__name__}. {hint}"
    )


def record(running: LaunchState, touch: ElementAccess, access_kind: AccessKind, site: Line) -> None:
    """Check an access and charge for it."""
    if touch.chosen.count:
        if running.in_flight and running.checking:
            _check_in_flight(running, touch, access_kind)
        touch.memory.access(running, touch, access_kind, site)
    else:
        running.step(Idle(access_kind.is_copy and touch.memory.allocation is not None), site)


def _check_in_flight(running: LaunchState, touch: ElementAccess, access_kind: AccessKind) -> None:
    memory = touch.memory
    hazards = [(memory.arriving, Kind.COPY_NOT_AWAITED, "writing")]
    if access_kind.writes:
        hazards.append((memory.leaving, Kind.COPY_SOURCE_OVERWRITTEN, "reading"))
    for copies, kind, role in hazards:
        if copy := next((each for each, other in copies.items() if touch.meets(other)), None):
            running.report(
                kind,
                f"{VERBS[access_kind]} '{memory.name}' while the copy started at {copy.site} may "
                f"still be {role} it",
                memory.allocation,
                other=Party("races with", f"the copy that is {role} it", copy.site),
            )


def in_lanes(chosen: ActiveElements, value: Any, dtype: DType) -> Array | None:
    """The values for the lanes that take part."""
    fits = type(value) is Tile and value.dtype is dtype and value.shape == chosen.shape
    values = value.values if fits else _spread(value, chosen.shape, dtype)
    if values is None:
        return None
    values = values if values.ndim == 1 else values.ravel()
    return values if chosen.lanes is None else values[chosen.lanes]


def as_whole_tile(
    chosen: ActiveElements, values: Array | None, other: Any, dtype: DType
) -> Array | None:
    """Lanes that were masked out hold `other`, and those out of bounds NaN."""
    if chosen.lanes is None:
        return None if values is None else values.reshape(chosen.shape)
    filler = _spread(0 if other is None else other, chosen.shape, dtype)
    if values is None or filler is None:
        return None
    whole = filler.flatten()
    whole[chosen.lanes] = values
    if (strayed := chosen.derived.get("strayed")) is not None:
        whole[strayed] = poison(dtype.itemsize).view(dtype.numpy)
    return whole.reshape(chosen.shape)


def _spread(value: Any, shape: Shape, dtype: DType) -> Array | None:
    """A value for each lane, in the memory's type."""
    operand = as_operand(value)
    values, given = values_as(operand, dtype), getattr(operand, "shape", ())
    if given == shape:
        return values
    pairs = zip(reversed(given), reversed(shape), strict=False)
    if len(given) > len(shape) or any(a not in (1, b) for a, b in pairs):
        raise InvalidArgument(
            f"A tile of shape {list(given)} does not fit pointers of {list(shape)}."
        )
    return None if values is None else np.full(shape, values)


def check_finite(running: LaunchState, touch: ElementAccess, values: Array | None) -> None:
    """Of values on their way off chip. Minus infinity is left alone, as masks are made of it."""
    memory = touch.memory
    if values is None or not (
        running.watches_values and memory.allocation and memory.dtype.is_float
    ):
        return
    if values.itemsize > 2 and isfinite(values.dot(values)):  # far quicker than np.isfinite
        return
    if made := non_finite_kinds(values) - {"-inf"}:
        running.watches_values = False
        if not running.has_odd_inputs():
            sources = {kind: Site(*site) for kind, site in running.made.items()}
            report_non_finite(running, memory, made, sources)


def report_non_finite(
    running: LaunchState, memory: Memory, stored: set[str], sources: Mapping[str, Site]
) -> None:
    """At the line that made the value. `sources` has those of a "NaN" and an "inf", if known."""
    kind, here = "inf" if stored == {"inf"} else "NaN", running.site()
    source, kinds = sources.get(kind, here), " and ".join(sorted(stored))
    what = f"stores {kinds} in '{memory.name}', from finite inputs"
    if source != here:
        what = f"makes {kind} from finite inputs, and stores it in '{memory.name}' at {here}"
    if kind == "NaN" and sources.get("inf", source) != source:
        what += f". It made an infinity at {sources['inf']}"
    running.report(Kind.NON_FINITE, what, memory.allocation, source)
