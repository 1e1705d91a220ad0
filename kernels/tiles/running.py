"""The state of a launch while its programs run, one after another."""

import sys
from array import array
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from xpusim.devices import Context, ExecutionTimeout, FindingError, PreconditionNotMet
from xpusim.kernels.tiles.lanes import Lanes
from xpusim.kernels.tiles.ordering import Ordering
from xpusim.kernels.tiles.patterns import Patterns
from xpusim.memory.allocation import Allocation
from xpusim.memory.dtypes import Shape
from xpusim.memory.findings import Kind
from xpusim.memory.sites import Site
from xpusim.sim.programs import Action, Step

if TYPE_CHECKING:
    from xpusim.kernels.tiles.copies import Copy
    from xpusim.kernels.tiles.on_chip import OnChipMemory

_OWN_FILES = str(Path(__file__).parent)


class Running:
    """`script` is what the current program has done so far, by the numbers in `codes`."""

    def __init__(self, ctx: Context, name: str, grid: Shape, lanes: Lanes, max_steps: int) -> None:
        self.ctx = ctx
        self.name = name
        self.grid = grid
        self.lanes = lanes
        self.max_steps = max_steps
        self.checking = ctx.checks.enabled
        self.patterns = Patterns()
        self.ordering = Ordering()
        self.codes: dict[tuple[str, int, Action], int] = {}
        self.block_numbers: dict[Hashable, int] = {}
        self.blocks = array("q")
        self.most_on_chip = 0
        # Only the first NaN or infinity is looked into.
        self.watches_values = ctx.checks.wants(Kind.NON_FINITE)
        self.has_odd_inputs: Callable[[], bool] = bool
        # The first line at which data decided an address, a mask or a branch.
        self.data_dependent: Site | None = None
        self.begin(0, (0,) * len(grid))

    def begin(self, number: int, ids: Shape) -> None:
        self.number, self.ids = number, ids
        self.script: list[int] = []
        self.on_chip: list[OnChipMemory] = []
        self.in_flight: list[Copy] = []
        self.copies_issued = 0
        self.ordering.begin(number)

    def step(self, action: Action, site: tuple[str, int] | None = None) -> None:
        key = (*(site or line()), action)
        if (code := self.codes.get(key)) is None:
            code = self.codes[key] = len(self.codes)
        self.script.append(code)
        if len(self.script) > self.max_steps:
            self.stop(f"has taken {self.max_steps:,} steps")

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(Step(*key) for key in self.codes)

    def label(self, number: int | None = None) -> str:
        """A program's ids, as they are written in messages."""
        rest, ids = self.number if number is None else number, []
        for size in self.grid:
            rest, position = divmod(rest, size)
            ids.append(position)
        return str(ids[0]) if len(ids) == 1 else str(tuple(ids))

    def report(
        self, kind: Kind, what: str, allocation: Allocation | None = None, site: Site | None = None
    ) -> None:
        """`what` follows the program's name."""
        message = f"Program {self.label()} of {self.name} {what}."
        self.ctx.checks.report(kind, message, allocation, site or Site(*line()), self.ids)

    def stop(self, why: str) -> NoReturn:
        what = f"{why}, and is still running"
        checks = self.ctx.checks
        self.report(Kind.STEP_LIMIT, what)
        if checks.wants(Kind.STEP_LIMIT):
            raise FindingError(next(f for f in checks.findings[::-1] if f.kind is Kind.STEP_LIMIT))
        raise ExecutionTimeout(f"{self.name} {what}, at {Site(*line())}; max_steps= allows more.")


CURRENT: ContextVar[Running | None] = ContextVar("running", default=None)


def current() -> Running:
    running = CURRENT.get()
    if running is None:
        raise PreconditionNotMet(
            "Tile operations work only inside a kernel: decorate the function with @tiles.kernel, "
            "and launch it as kernel[grid](ctx, ...)."
        )
    return running


def line() -> tuple[str, int]:
    """The innermost line that is not the language's own."""
    frame = sys._getframe(2)
    while (file := frame.f_code.co_filename).startswith(_OWN_FILES) and frame.f_back:
        frame = frame.f_back
    return file, frame.f_lineno
