"""The state of a Triton launch while its programs run, and the findings that need no memory."""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.triton.analysis import ACCESSES, mask_of
from xpusim.frontends.triton.ir import Operation, Value, walk
from xpusim.kernels.tiles.lanes import Lanes
from xpusim.kernels.tiles.running import LaunchState
from xpusim.kernels.tiles.warps import Locks
from xpusim.memory.allocation import Allocation
from xpusim.memory.errors import PreconditionNotMet, Unimplemented
from xpusim.memory.findings import Kind, Party
from xpusim.memory.origins import Site
from xpusim.numerics.arrays import Shape
from xpusim.sim.programs import Instruction

# The name under which a kernel's translation is compiled.
TRANSLATION = "<translated Triton kernel>"
MAX_STEPS, MAX_ROUNDS = 2**24, 2**18


class Cause(NamedTuple):
    """Why some lanes of a load are undefined."""

    kind: Kind
    site: Site
    allocation: Allocation
    what: Callable[[], str]


class Run(LaunchState):
    """Unless it `computes`, it finds only what decides the cost. A `is_silent` one reports nothing.

    `operation` is the access that is running.
    """

    operation: Operation
    # The operation on each line of the translation.
    lines: Mapping[int, Operation]
    from_memory: set[Value]

    def __init__(
        self, card: Card, name: str, grid: Shape, warps: int, computes: bool, is_silent: bool
    ) -> None:
        super().__init__(card.ctx, name, grid, Lanes(card.spec, warps), MAX_STEPS)
        self.card, self.computes, self.locks = card, computes, Locks()
        self.checking = self.checking and not is_silent
        self.watches_values = computes and self.checking and card.checks.watches_overflow
        self.single = self.patterns.single
        self.truths = [self.patterns.of(np.asarray(each)) for each in (False, True)]
        # Whether the card holds the whole grid at once, so that its programs could meet.
        self.is_one_wave = False
        # The first load whose values an estimate needed and did not have.
        self.guessed: Site | None = None
        self.causes: list[Cause] = []
        # The operations that made a NaN or an infinity in this program, the latest last.
        self.makers: dict[tuple[Operation, str], None] = {}
        # The exact values of this program's tiles of offsets that have overflowed.
        self.overflows: dict[Operation, Any] = {}
        # How many programs have taken each lock.
        self.turns: Counter[Hashable] = Counter()
        self._overflowed: object = None

    def site(self) -> Site:
        return self.operation.site

    def codes(self, instructions: Iterable[Instruction]) -> tuple[int, ...]:
        return tuple(self.code(action, (file, line)) for file, line, action in instructions)

    def report(
        self,
        kind: Kind,
        what: str,
        allocation: Allocation | None = None,
        site: Site | None = None,
        other: Party | None = None,
    ) -> None:
        """What follows from an overflow or from a guess is no finding of its own."""
        is_guess = self.guessed and not self.from_memory.isdisjoint(self._deciders())
        if self.checking and not is_guess and self._overflowed is not self.program:
            super().report(kind, what, allocation, site, other)

    def _deciders(self) -> list[Value | None]:
        operation = self.operation
        if operation.name in ACCESSES:
            return [operation.operands[0], mask_of(operation)]
        return list(operation.operands[:3])

    def overflow(self, operation: Operation, value: int) -> None:
        self.operation = operation
        what = f"computes {value:,} as an int32, which cannot hold it"
        self.report(Kind.INT32_OVERFLOW, what, site=operation.site)
        if self.ctx.checks.wants(Kind.INT32_OVERFLOW):
            self._overflowed = self.program

    def program_frame(self) -> FrameType | None:
        frame: FrameType | None = sys._getframe(1)
        while frame and (frame.f_code.co_filename, frame.f_code.co_name) != (
            TRANSLATION,
            "program",
        ):
            frame = frame.f_back
        return frame

    def note_made(self, kind: str) -> None:
        if (frame := self.program_frame()) and (operation := self.lines.get(frame.f_lineno)):
            self.makers.pop((operation, kind), None)
            self.makers[operation, kind] = None

    def use_undefined(self, marks: Any, use: str) -> None:
        """Report the load behind lanes that are put to this use."""
        if number := int(marks.max(initial=0)):
            kind, site, allocation, what = self.causes[number - 1]
            self.report(kind, f"{what()}, and they {use}", allocation, site)

    def rounds(self, loop: Operation, start: int, stop: int, step: int) -> range:
        if start >= stop:
            return range(0)
        if step <= 0 or (stop - start) // step > MAX_STEPS:
            self._give_up(loop, f"starts a loop from {start:,} to {stop:,} in steps of {step:,}")
        counted = range(start, stop, step)
        if counted[-1] + step >= 2**31 and loop.operands[0].type.element == "i32":
            self.overflow(loop, counted[-1] + step)
        return counted

    def endless(self, loop: Operation, waits: bool) -> NoReturn:
        # A lock that is not free has been kept by an earlier program.
        waits = waits and all(
            each.name != "tt.atomic_cas" for r in loop.regions for each in walk(r)
        )
        if waits and self.is_one_wave and self.number + 1 < np.prod(self.grid) and not self.guessed:
            raise Unimplemented(
                f"Program {self.label()} of {self.name} waits at {loop.site} for a value that no "
                "earlier program has written. Programs run one after another here, so a barrier "
                "across the grid is not simulated; split the kernel in two launches."
            )
        self._give_up(loop, f"has gone {MAX_ROUNDS:,} times round a loop")

    def _give_up(self, loop: Operation, why: str) -> NoReturn:
        if self.guessed:
            raise PreconditionNotMet(
                f"The loop of {self.name} at {loop.site} ends on data that an estimate does not "
                "have. Run it without --estimate."
            )
        self._overflowed, self.checking = None, True
        self.stop(why, loop.site)

    def check_assertion(self, operation: Operation, holds: Any) -> None:
        if not holds.all():
            what = f"fails its assertion: {operation.text('message') or 'tl.device_assert'}"
            self.report(Kind.FAILED_ASSERTION, what, site=operation.site)
            self.card.queues.fault = self.card.queues.fault or f"At {operation.site}: It {what}."

    def print(self, operation: Operation, *operands: Any) -> None:
        """As `tl.device_print` does, but once for each element, and in order."""
        head = f"pid {(*self.ids, 0, 0)[:3]}"
        prefix = operation.text("prefix")
        if not operands:
            print(head + prefix)
        signs = operation.numbers("isSigned")
        for number, (value, values) in enumerate(zip(operation.operands, operands, strict=True)):
            tile, size = np.broadcast_to(values, value.type.shape), values.itemsize
            is_hex = operation.attribute("hex") == "true" or value.type.is_pointer
            if is_hex or (value.type.is_integer and not signs[number]):
                tile = tile.view(f"u{size}")
            form = f"#0{2 * size + 2}x" if is_hex else "d" if value.type.is_integer else "f"
            label = f"(operand {number}) " if len(operands) > 1 else ""
            for index in np.ndindex(tile.shape):
                place = ", ".join(
                    f"{at:{len(str(n))}}" for at, n in zip(index, tile.shape, strict=True)
                )
                print(f"{head} idx ({place}){prefix}{label}{tile[index].item():{form}}")
