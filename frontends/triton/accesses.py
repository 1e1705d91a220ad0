"""Triton's loads, stores and atomics, as accesses of the tile engine."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from xpusim.devices.checks.values import non_finite_kinds
from xpusim.frontends.triton.analysis import LOADS, Analysis
from xpusim.frontends.triton.blame import maker, reached_lanes
from xpusim.frontends.triton.formulas import Function
from xpusim.frontends.triton.ir import Operation
from xpusim.frontends.triton.numbers import as_unsigned, widened
from xpusim.frontends.triton.running import Cause, Run
from xpusim.frontends.triton.storages import Memories, Pointer, StorageMemory
from xpusim.frontends.triton.tiles import whole
from xpusim.kernels.tiles.access import in_turns, report_non_finite
from xpusim.kernels.tiles.lanes import ThreadMap
from xpusim.kernels.tiles.memories import VERBS, ElementAccess
from xpusim.kernels.tiles.patterns import ActiveElements, Pattern
from xpusim.kernels.tiles.pointers import Pointers
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array
from xpusim.sim.programs import AccessKind

# By TTIR's number for the operation.
_UPDATES: dict[int, Function] = {
    1: np.bitwise_and,
    2: np.bitwise_or,
    3: np.bitwise_xor,
    4: np.add,
    5: np.add,
    6: np.maximum,
    7: np.minimum,
    8: as_unsigned(np.maximum),
    9: as_unsigned(np.minimum),
    10: lambda old, new: new,
}


class Access:
    """One memory operation of a kernel. The compiler may have put a barrier at it."""

    def __init__(
        self, operation: Operation, analysis: Analysis, threads: ThreadMap | None, has_barrier: bool
    ) -> None:
        self._operation, self._analysis = operation, analysis
        self._threads, self._has_barrier = threads, has_barrier
        pointers, name = operation.operands[0].type, operation.name
        self._shape, self._dtype = pointers.shape, pointers.dtype
        self._line = operation.site.file, operation.site.line
        # A volatile load that a program spins on is meant as an atomic one.
        is_polled = operation.attribute("isVolatile") == "true" and analysis.waits
        self._kind = AccessKind.LOAD if name in LOADS else AccessKind.STORE
        if name.startswith("tt.atomic") or is_polled:
            self._kind = AccessKind.ATOMIC
        self._is_atomic = self._kind is AccessKind.ATOMIC

    def time(self, run: Run, memories: Memories, pointer: Pointer, mask: Pattern | None) -> None:
        """With no values."""
        writes = self._operation.name not in LOADS
        for touch in self._touches(run, memories, pointer, mask):
            self._record(run, touch)
            if writes:
                touch.memory.make_private(False)

    def load(
        self, run: Run, memories: Memories, pointer: Pointer, mask: Pattern | None, other: Any
    ) -> tuple[Array, Any]:
        """The tile, and the marks of its undefined lanes."""
        tile = marks = None
        for touch in self._touches(run, memories, pointer, mask):
            self._record(run, touch)
            memory, lanes = touch.memory, touch.chosen.lanes
            if (values := touch.read()) is None:
                values = self._estimated(run, touch)
            if values.dtype != self._dtype:
                values = values.view(self._dtype)
            if lanes is None:
                tile = values
            else:
                tile = self._filled(other) if tile is None else tile
                tile[lanes] = values
            if memory.missing is not None:
                marks = self._mark_unwritten(run, touch, marks)
        if mask is not None and other is None and not mask.low and run.checking and run.computes:
            masked = self._mark_masked(run, pointer, mask)
            marks = masked if marks is None else np.maximum(marks, masked)
        return (self._filled(other) if tile is None else tile).reshape(self._shape), marks

    def store(
        self, run: Run, memories: Memories, pointer: Pointer, mask: Pattern | None, tile: Any
    ) -> None:
        for touch in self._touches(run, memories, pointer, mask):
            memory, values = touch.memory, self._in_lanes(touch.chosen, tile)
            if run.makers and run.watches_values:
                self._check_finite(run, memory, values, mask)
            if not run.computes:
                memory.make_private(True)
            if memory.flat is not None and values.dtype != memory.flat.dtype:
                values = values.view(memory.flat.dtype)
            memory.storing = values
            self._record(run, touch)
            memory.storing = None
            touch.write(values)

    def update(
        self, run: Run, memories: Memories, pointer: Pointer, mask: Pattern | None, *operands: Any
    ) -> Array:
        """The values that were there."""
        old = self._filled(None)
        for touch in self._touches(run, memories, pointer, mask):
            memory, chosen = touch.memory, touch.chosen
            given = [self._in_lanes(chosen, each) for each in operands]
            if run.makers and run.watches_values:
                self._check_finite(run, memory, given[-1], mask)
            if not run.computes:
                memory.make_private(True)
            self._record(run, touch)
            if memory.flat is not None:
                flat = memory.flat[touch.start :].view(self._dtype)
                old[chosen.positions] = in_turns(self._formula, flat, chosen, given)
            elif self._operation.results[0] in self._analysis.deciding:
                run.guessed = run.guessed or run.site()
        return old.reshape(self._shape)

    def check_defined(self, run: Run, mask: Pattern | None, marks: Any, use: str) -> None:
        active = marks if mask is None else np.where(mask.values, marks, 0)
        run.use_undefined(active, f"{use} at {self._operation.site}")

    @cached_property
    def _formula(self) -> Function:
        if self._operation.name == "tt.atomic_rmw":
            return _UPDATES[self._operation.number("atomic_rmw_op")]
        bits = f"u{self._dtype.itemsize}"
        return lambda old, wanted, new: np.where(old.view(bits) == wanted.view(bits), new, old)

    def _touches(
        self, run: Run, memories: Memories, pointer: Pointer, mask: Pattern | None
    ) -> tuple[Any, ...] | Iterator[Any]:
        """Its part in each memory, less the lanes that are masked or out of bounds."""
        run.operation = self._operation
        view, pattern, base = pointer
        if (chosen := pattern.derived.get(key := (mask, self._shape))) is None:
            lanes = None if mask is None or mask.low else mask.values
            chosen = pattern.derived[key] = ActiveElements(
                whole(pattern.values, self._shape), lanes
            )
        if not chosen.count:
            return ()
        if run.overflows:
            self._check_overflows(run, mask)
        if view.memory is None:
            return self._scattered(run, memories, pointer, mask)
        touch = ElementAccess(view.memory, chosen, start := base + chosen.low)
        if not (view.is_dense and view.low <= start and start + chosen.span <= view.high):
            if start < 0 or start + chosen.span > view.memory.size:
                kind = self._kind if self._operation.name not in LOADS else AccessKind.LOAD
                touch = Pointers(view.memory, pattern, base).inside(run, touch, kind)
                return (touch,) if touch.chosen.count else ()
            if run.checking:
                view.check(run, touch, self._kind)
        return (touch,)

    def _check_overflows(self, run: Run, mask: Pattern | None) -> None:
        pointers, active = self._operation.operands[0], np.True_ if mask is None else mask.values
        for source, exact in list(run.overflows.items()):
            wraps = exact != exact.astype(np.int32)
            if (reached_lanes(self._analysis, pointers, source, wraps) & active).any():
                del run.overflows[source]
                run.overflow(source, int(exact[wraps][0]))
                run.operation = self._operation

    def _scattered(
        self, run: Run, memories: Memories, pointer: Pointer, mask: Pattern | None
    ) -> Iterator[Any]:
        active = whole(np.True_ if mask is None else mask.values, self._shape)
        for part, lanes in memories.split(pointer, np.array(active)):
            if part:
                yield from self._touches(run, memories, part, run.patterns.of(np.asarray(lanes))[0])
            else:
                address = int(whole(memories.addresses(pointer), self._shape)[lanes][0]) % 2**64
                reads = self._operation.name in LOADS
                run.report(
                    Kind.OUT_OF_BOUNDS_READ if reads else Kind.OUT_OF_BOUNDS_WRITE,
                    f"{VERBS[self._kind]} address {address:#x}, which is in no tensor",
                )

    def _record(self, run: Run, touch: Any) -> None:
        is_flag = self._is_atomic and touch.chosen.count == 1
        if is_flag and run.checking and self._operation.name not in LOADS:
            # Before the barrier, which only some releases of Triton add, and for some cards.
            run.locks.exchange(run, touch)
        if self._is_atomic and self._has_barrier:
            run.epoch += 1
        touch.memory.access(run, touch, self._kind, self._line, self._threads)
        if is_flag:
            run.ordering.exchange(run.number, flag := (touch.memory, touch.start))
            if self._operation.name == "tt.atomic_cas" and self._analysis.waits:
                run.turns[flag] += 1

    def _estimated(self, run: Run, touch: Any) -> Array:
        if touch.memory.values() is None:
            run.guessed = run.guessed or run.site()
            return np.zeros(touch.chosen.count, self._dtype)
        return np.asarray(touch.read())

    def _filled(self, other: Any) -> Array:
        tile = np.zeros(self._shape, self._dtype)
        if other is not None:
            tile[...] = other
        return tile.reshape(-1)

    def _in_lanes(self, chosen: ActiveElements, tile: Any) -> Array:
        values = np.asarray(whole(tile, self._shape)).ravel()
        return values if chosen.lanes is None else values[chosen.lanes]

    def _mark_unwritten(self, run: Run, touch: Any, marks: Array | None) -> Array:
        memory = touch.memory
        missing, memory.missing = memory.missing, None
        what = partial(_unwritten, touch, missing)
        run.causes.append(Cause(Kind.UNINITIALIZED_READ, run.site(), memory.allocation, what))
        marks = np.zeros(self._shape, np.int32) if marks is None else marks
        marks.reshape(-1)[touch.chosen.positions[missing]] = len(run.causes)
        return marks

    def _mark_masked(self, run: Run, pointer: Pointer, mask: Pattern) -> Any:
        if (memory := pointer[0].memory) is None:
            return np.zeros((), np.int32)
        if (marks := mask.derived.get(key := (self, memory))) is None:
            what = (
                f"loads '{memory.name}' with a mask and no `other`. The masked lanes are undefined"
            )
            run.causes.append(
                Cause(Kind.UNDEFINED_LANES, run.site(), memory.allocation, lambda: what)
            )
            marks = mask.derived[key] = np.where(mask.values, 0, len(run.causes)).astype(np.int32)
        return marks

    def _check_finite(
        self, run: Run, memory: StorageMemory, values: Array, mask: Pattern | None
    ) -> None:
        """Only of what an operation made, since kernels also store NaN and infinity on purpose."""
        stored = self._operation.operands[1]
        makers = [(each, kind) for each, kind in run.makers if self._is_made_by(each)]
        sources = {kind: each.site for each, kind in makers}
        if not (sources and stored.type.is_float):
            return
        if kinds := (non_finite_kinds(widened(values)) - {"-inf"}) & sources.keys():
            run.watches_values, kind, frame = False, min(kinds), run.program_frame()
            assert frame
            lanes = np.True_ if mask is None else mask.values
            found = maker(self._analysis, frame.f_locals, stored, lanes, kind)
            if found and (found, kind) in makers:
                sources[kind] = found.site
            if not run.has_odd_inputs():
                report_non_finite(run, memory, kinds, sources)

    @cached_property
    def _is_made_by(self) -> Callable[[Operation], bool]:
        behind = self._analysis.behind(self._operation.operands[1:], lambda e: e.name not in LOADS)
        return {each.producer for each in behind if each.type.is_float}.__contains__


def _unwritten(touch: ElementAccess, missing: Array) -> str:
    return f"reads {touch.describe(missing)}, which nothing has written. Those lanes are undefined"
