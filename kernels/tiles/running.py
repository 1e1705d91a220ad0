"""The state of a launch while its programs run, one after another."""

import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import NoReturn, Protocol, TypeAlias

import numpy as np

from xpusim.devices import (
    Context,
    ExecutionTimeout,
    FindingError,
    InvalidArgument,
    PreconditionNotMet,
)
from xpusim.kernels.tiles.lanes import Lanes
from xpusim.kernels.tiles.ordering import Ordering
from xpusim.kernels.tiles.patterns import Patterns
from xpusim.kernels.tiles.sightings import Sightings
from xpusim.memory.allocation import Allocation
from xpusim.memory.findings import Kind, Party
from xpusim.memory.origins import Site
from xpusim.numerics.arrays import Shape
from xpusim.sim.programs import Action, Instruction

# A file and a line in it: a Site, but quicker to make.
Line: TypeAlias = tuple[str, int]
_LIBRARIES = ("numpy.", "xpusim.kernels.tiles.", "xpusim.numerics.")


class InFlight(Protocol):
    """An asynchronous copy that has been started, at `site`, and has yet to land."""

    site: Site

    def land(self, running: "LaunchState") -> None: ...

    def abandon(self, running: "LaunchState") -> None: ...


class LaunchState:
    """A running launch. `instruction_trace` holds the codes of the current program's steps."""

    def __init__(self, ctx: Context, name: str, grid: Shape, lanes: Lanes, max_steps: int) -> None:
        self.ctx = ctx
        self.name = name
        self.grid = grid
        self.lanes = lanes
        self.max_steps = max_steps
        self.checking = ctx.checks.enabled
        self.patterns = Patterns()
        self.ordering = Ordering()
        self._codes: dict[tuple[Line, Action], int] = {}
        # Codes again, under keys that are quicker to make than their actions.
        self.known_codes: dict[Hashable, int] = {}
        # By the sectors that an access touches, and then by the first of them.
        self.block_numbers: dict[Hashable, defaultdict[int, int]] = defaultdict(
            partial(defaultdict, count().__next__)
        )
        self.blocks = array("q")
        self.sightings = Sightings(lanes, grid)
        self.most_on_chip = 0
        # Only the first NaN or infinity is looked into.
        self.watches_values = ctx.checks.wants(Kind.NON_FINITE)
        self.has_odd_inputs: Callable[[], bool] = bool
        # The first line at which data decided an address, a mask or a branch.
        self.data_dependent: Site | None = None
        # Counts the stretches in which a program's warps have not waited for one another.
        self.epoch = 0
        self.begin(0, (0,) * len(grid))

    def begin(self, number: int, ids: Shape) -> None:
        self.number, self.ids = number, ids
        self.is_followed = number in self.sightings.followed
        # Stands for this one program, in its tiles and on-chip arrays.
        self.program = object()
        self.instruction_trace: list[int] = []
        self.on_chip_bytes: dict[str, int] = {}
        self.in_flight: dict[InFlight, None] = {}
        self.copies_issued = self.barriers = 0
        self.epoch += 1
        # The lines at which this program last made a NaN, and an infinity.
        self.made: dict[str, Line] = {}

    def site(self) -> Site:
        """The line that is running."""
        return Site(*line())

    def noting_non_finite(self) -> AbstractContextManager[object]:
        """Devices overflow in silence. NumPy's flags say at no cost where they did."""

        def note(error: str, _: int) -> None:
            self.note_made("NaN" if error == "invalid value" else "inf")

        return np.errstate(
            all="call" if self.watches_values else "ignore", under="ignore", call=note
        )

    def note_made(self, kind: str) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            frame = frame.f_back
        self.made[kind] = frame.f_code.co_filename, frame.f_lineno

    def code(self, action: Action, site: Line) -> int:
        return self._codes.setdefault((site, action), len(self._codes))

    def take(self, code: int) -> None:
        self.instruction_trace.append(code)
        if len(self.instruction_trace) > self.max_steps:
            self.stop(f"has taken {self.max_steps:,} steps")

    def step(self, action: Action, site: Line | None = None) -> None:
        self.take(self.code(action, site or line()))

    @property
    def steps(self) -> tuple[Instruction, ...]:
        return tuple(Instruction(*site, action) for site, action in self._codes)

    def label(self, number: int | None = None) -> str:
        """A program's ids, as they are written in messages."""
        rest, ids = self.number if number is None else number, []
        for size in self.grid:
            rest, position = divmod(rest, size)
            ids.append(position)
        return str(ids[0]) if len(ids) == 1 else str(tuple(ids))

    def report(
        self,
        kind: Kind,
        what: str,
        allocation: Allocation | None = None,
        site: Site | None = None,
        other: Party | None = None,
    ) -> None:
        """`what` follows the program's name."""
        message = f"Program {self.label()} of {self.name} {what}."
        others = [other] if other else []
        self.ctx.checks.report(kind, message, allocation, site or self.site(), self.ids, others)

    def stop(self, why: str, site: Site | None = None) -> NoReturn:
        what, site, checks = f"{why}, and is still running", site or self.site(), self.ctx.checks
        self.report(Kind.STEP_LIMIT, what, site=site)
        if checks.wants(Kind.STEP_LIMIT):
            here = (Kind.STEP_LIMIT, site)
            raise FindingError(next(f for f in checks.findings if (f.kind, f.location) == here))
        raise ExecutionTimeout(f"It {what}, at {site}; max_steps= allows more steps.")


CURRENT: ContextVar[LaunchState | None] = ContextVar("running", default=None)


def current() -> LaunchState:
    """The busiest callers save this call with `CURRENT.get() or current()`."""
    running = CURRENT.get()
    if running is None:
        raise PreconditionNotMet(
            "Tile operations work only inside a kernel: decorate the function with @tiles.kernel, "
            "and launch it as kernel[grid](ctx, ...)."
        )
    return running


def outlived(what: str) -> InvalidArgument:
    return InvalidArgument(
        f"{what} was kept from another program or launch. Programs share nothing but the memory "
        "of their arguments: store it there."
    )


def line(own_calls: int = 1) -> Line:
    """The innermost line that is not the language's own, as at least `own_calls` callers are."""
    frame = sys._getframe(own_calls + 1)
    while frame.f_globals.get("__package__") == __package__ and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
