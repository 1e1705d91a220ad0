"""The strategies."""

from typing import Literal, get_args

from xpusim.memory.errors import InvalidArgument
from xpusim.memory.placement.lifetimes import ALIGNMENT
from xpusim.memory.placement.packing import tightest_packing
from xpusim.memory.placement.paddle import paddle_plan, scratch_plan
from xpusim.memory.placement.problem import Problem
from xpusim.memory.placement.search import Search

Strategy = Literal["none", "paddle", "best"]


def plan(
    problem: Problem, capacity: int, strategy: Strategy, *, quick: bool = False
) -> dict[int, int]:
    """The byte offset of each item that goes in an L3 of `capacity` bytes.

    "none" places only scratch, and "paddle" is what Paddle Inference does. "best" searches for
    the least total time, less widely if `quick`, and is never slower than either. Only "best"
    reads the terms, and only when it has to leave out an item that would fit alone.
    """
    if strategy not in get_args(Strategy):
        raise InvalidArgument(
            f"there is no placement strategy {strategy!r}; use {', '.join(get_args(Strategy))}"
        )
    if capacity < 0:
        raise InvalidArgument(f"the L3 capacity is {capacity} bytes; it must be 0 or more")
    capacity -= capacity % ALIGNMENT
    items = problem.items
    if strategy == "none":
        return scratch_plan(items, 0, capacity)
    lifetimes = problem.lifetimes
    if strategy == "paddle":
        return paddle_plan(items, lifetimes, capacity)

    fitting = [index for index, item in enumerate(items) if item.nbytes <= capacity]
    if lifetimes.peak_bytes(fitting) <= capacity:
        packing = tightest_packing(lifetimes, fitting, capacity)
        if packing.height <= capacity:
            return packing.offsets
    problem = Problem(items, list(problem.terms))
    found = Search(problem, lifetimes, fitting, capacity, quick).fastest()
    baselines = paddle_plan(items, lifetimes, capacity), scratch_plan(items, 0, capacity)
    baseline = min(baselines, key=problem.seconds)
    return baseline if problem.seconds(baseline) < found.seconds else found.offsets
