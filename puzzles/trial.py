"""One call of an answer on one case, with the case's values or blind to them."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from xpusim.devices import Context, FindingError, InvalidArgument, create
from xpusim.kernels.tiles.blindfold import BLINDFOLD, Blindfold
from xpusim.memory import Tensor
from xpusim.memory.origins import is_users
from xpusim.puzzles.puzzle import Case, Input, Output, Puzzle, Workings
from xpusim.puzzles.supervision import Outcome, supervised
from xpusim.puzzles.vault import values_withheld
from xpusim.sim.programs import Programs
from xpusim.sim.trace import Launch, Trace

Answer: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Operand:
    name: str
    role: Input | Output
    tensor: Tensor


@dataclass(frozen=True)
class Trial:
    """`trace` holds what the answer did, without the checker's own uploads."""

    ctx: Context
    operands: list[Operand]
    returned: object
    outcome: Outcome
    trace: Trace
    # Only a blind trial fills it in.
    blindfold: Blindfold
    # The buffers whose bytes something other than a launch asked for.
    reached: list[str]

    @property
    def launches(self) -> list[Launch]:
        return [event for event in self.trace.events if type(event) is Launch]

    @property
    def workings(self) -> Workings:
        works = (launch.task.work for launch in self.launches)
        steps = [step for work in works if isinstance(work, Programs) for step in work.steps]
        return Workings(steps, sorted(self.blindfold.rearranging))


def run_trial(puzzle: Puzzle, answer: Answer, case: Case, *, blind: bool = False) -> Trial:
    """A blind trial has shapes but no values, so the host has nothing to compute from."""
    ctx: Context = create(puzzle.device, values=not blind, checks="collect")
    arguments, operands = upload(ctx, case)
    _reserve(ctx, "allow", "preparing", "reset_trace", "submit", "queue")
    _reserve(ctx.checks, "allow", "clear")
    returned, blindfold = None, Blindfold()
    token = BLINDFOLD.set(blindfold if blind else None)
    try:
        with ctx.measure() as region, values_withheld(ctx) as reached:
            with supervised() as outcome:
                _require_parameters(puzzle, answer, case)
                with ctx:
                    returned = answer(ctx, *arguments)
            if isinstance(outcome.error, FindingError):
                ctx.checks.adopt(outcome.error.finding)
    finally:
        BLINDFOLD.reset(token)
    trace = replace(region.trace(), target=f"{puzzle.name} ({case.label})")
    return Trial(ctx, operands, returned, outcome, trace, blindfold, reached)


def upload(ctx: Context, case: Case) -> tuple[list[object], list[Operand]]:
    """The answer's arguments, and the tensors among them."""
    operands = []

    def made(name: str, role: object) -> object:
        if isinstance(role, list):
            return [made(f"{name}[{i}]", each) for i, each in enumerate(role)]
        if not isinstance(role, Input | Output):
            return role
        tensor = _tensor(ctx, name, role)
        operands.append(Operand(name, role, replace(tensor)))  # the answer can change its own
        return tensor

    return [made(name, role) for name, role in case.arguments.items()], operands


def _tensor(ctx: Context, name: str, role: Input | Output) -> Tensor:
    owner = ctx.host if isinstance(role, Input) and role.on_host else ctx
    like = role.values if isinstance(role, Input) else role.expected
    given = role.values if isinstance(role, Input) else role.initial
    if given is None:
        return owner.empty(like.shape, like.dtype, role.layout, name=name)
    if ctx.device.values:
        return owner.to_device(given, role.layout, name=name)
    tensor = owner.random(like.shape, like.dtype, role.layout, name=name)
    tensor.buffer.allocation.values_absent = True  # an estimate would keep small integer tensors
    return tensor


def _require_parameters(puzzle: Puzzle, answer: Answer, case: Case) -> None:
    try:
        inspect.signature(answer).bind(None, *case.arguments)
    except TypeError:
        call = f"{puzzle.function}({', '.join(['ctx', *case.arguments])})"
        raise InvalidArgument(f"it is called as {call}, so keep those parameters.") from None


def _reserve(owner: object, *names: str) -> None:
    """Keep these methods for xpusim's own use."""

    def reserved(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_users(sys._getframe(1)):
                raise InvalidArgument(
                    f"{name}() would hide work or bugs from the checker, so an answer may not "
                    "call it."
                )
            return method(*args, **kwargs)

        return call

    vars(owner).update({name: reserved(name, getattr(owner, name)) for name in names})
