"""Puzzles in which each result depends on a few elements."""

import numpy as np

from xpusim.puzzles import rules
from xpusim.puzzles.ladder.sizes import FLOAT, GPU, by, multiple, normal, odd, several_tiles
from xpusim.puzzles.puzzle import Case, Input, Output, Puzzle, Rule


def _in_time(elements: int) -> Rule:
    """For so many elements read and written."""
    return rules.time(rules.allowed_us(GPU, FLOAT * elements))


def _add(rng: np.random.Generator) -> list[Case]:
    def case(n: int, *marks: Rule) -> Case:
        x, y = normal(rng, 2, n)
        return Case(f"n = {n:,}", {"x": Input(x), "y": Input(y), "out": Output(x + y)}, marks)

    n, large = odd(rng, 2100, 3000), odd(rng, 100_000, 120_000)
    return [case(n), case(n), case(1), case(large, _in_time(3 * large))]


def _broadcast(rng: np.random.Generator) -> list[Case]:
    def case(m: int, n: int, *marks: Rule) -> Case:
        x, scale, bias = normal(rng, m, n), normal(rng, m), normal(rng, n)
        inputs = {"x": Input(x), "scale": Input(scale), "bias": Input(bias)}
        return Case(by(m, n), inputs | {"out": Output(x * scale[:, None] + bias)}, marks)

    small = odd(rng, 34, 60), odd(rng, 70, 100)
    m, n = multiple(rng, 32, 8, 10), multiple(rng, 32, 13, 16)
    thin = case(several_tiles(rng), 1), case(3, several_tiles(rng))
    return [case(*small), case(*small), *thin, case(m, n, _in_time(2 * m * n))]


def _smooth(rng: np.random.Generator) -> list[Case]:
    def case(n: int, *marks: Rule) -> Case:
        x = normal(rng, n)
        padded = np.pad(x, 1, "edge")
        mean = (padded[:-2] + x + padded[2:]) / 3
        return Case(f"n = {n:,}", {"x": Input(x), "out": Output(mean)}, marks)

    n, large = odd(rng, 2100, 3000), odd(rng, 100_000, 120_000)
    return [case(n), case(n), case(1), case(large, _in_time(2 * large))]


def _reverse(rng: np.random.Generator) -> list[Case]:
    def case(n: int, *marks: Rule) -> Case:
        x = normal(rng, n)
        return Case(f"n = {n:,}", {"x": Output(x[::-1], initial=x, rtol=0)}, marks)

    n, large = odd(rng, 1100, 2000), odd(rng, 150_000, 170_000)
    no_copy = rules.no_scratch(FLOAT * large, "Swap the elements where they are.")
    return [case(n), case(n), case(n + 1), case(1), case(large, no_copy, _in_time(2 * large))]


PUZZLES = (
    Puzzle("add", GPU, _add, pitfall="Use the same indices and mask for `x`, `y` and `out`."),
    Puzzle(
        "broadcast",
        GPU,
        _broadcast,
        pitfall="`scale` goes by the row and `bias` by the column. Multiply first, and then add.",
    ),
    Puzzle(
        "smooth",
        GPU,
        _smooth,
        pitfall="At each end, the element itself stands in for its missing neighbour.",
    ),
    Puzzle(
        "reverse",
        GPU,
        _reverse,
        pitfall="Load both elements of a pair before storing either, and swap each pair just once.",
    ),
)
