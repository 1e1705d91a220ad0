"""What a puzzle is: a function to write, the cases that it is called on, and their rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from xpusim.memory.origins import Site
from xpusim.numerics.arrays import Array
from xpusim.reports import Report
from xpusim.sim.programs import Instruction


@dataclass(frozen=True)
class Input:
    """A tensor that the answer reads, and must leave as it is."""

    values: Array
    layout: str | None = None
    on_host: bool = False


@dataclass(frozen=True)
class Output:
    """A tensor that must end up as `expected`. It starts unwritten, unless it has an `initial`.

    `compare(got, expected)` replaces the comparison by `rtol`, and says what is wrong, if anything.
    """

    expected: Array
    initial: Array | None = None
    layout: str | None = None
    rtol: float | None = None
    compare: Callable[[Array, Array], str | None] | None = None


class Rule(NamedTuple):
    """A mark on an answer's cost. `judge` gives whether a report passes, and a sentence on why."""

    name: str
    judge: Callable[[Report], tuple[bool, str]]


@dataclass(frozen=True)
class Case:
    """One call of the answer, which takes a context and then the `arguments` in order.

    An argument is an Input, an Output, a list of those, or a plain value. With `returns`, the
    answer must give back a list of tensors that hold those values.
    """

    label: str
    arguments: Mapping[str, object]
    rules: Sequence[Rule] = ()
    returns: Sequence[Output] = ()


class Workings(NamedTuple):
    """The steps of an answer's tile kernels, and the lines that rearrange a loaded tile."""

    steps: Sequence[Instruction]
    rearranging: Sequence[Site]


Cases: TypeAlias = Callable[[np.random.Generator], Sequence[Case]]


@dataclass(frozen=True)
class Puzzle:
    """`cases` go from the smallest to the largest. With `tiles_only`, the answer may launch only
    tile kernels; without, it may also call primitives and operators. `method` objects to an answer
    that avoids the technique which the puzzle is about. `pitfall` names the usual cause of wrong
    values, for an answer with no finding to explain them.
    """

    name: str
    device: str
    cases: Cases
    function: str = "launch"
    tiles_only: bool = True
    method: Callable[[Workings], str | None] | None = None
    pitfall: str = ""
