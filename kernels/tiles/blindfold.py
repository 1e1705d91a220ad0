"""Watching what an estimate's kernels do with data that is not there, to mark a puzzle's answer."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from xpusim.memory.origins import Site


@dataclass
class Blindfold:
    """The lines that take a loaded tile's values into Python, and those that rearrange one.

    Under it, an address or a mask that data decides is all zeros, and does not end the estimate.
    """

    peeking: list[Site] = field(default_factory=list)
    rearranging: set[Site] = field(default_factory=set)


BLINDFOLD: ContextVar[Blindfold | None] = ContextVar("blindfold", default=None)
