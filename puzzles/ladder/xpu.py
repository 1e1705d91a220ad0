"""Puzzles on an XPU, which has DMA engines and an L3 in place of caches."""

import numpy as np

from xpusim.configs.units import format_size
from xpusim.puzzles import rules
from xpusim.puzzles.ladder.sizes import FLOAT, XPU, multiple, normal, odd
from xpusim.puzzles.puzzle import Case, Input, Output, Puzzle, Rule
from xpusim.reports import Report

# Shorter transfers leave a cluster's port idle for over half of the time, while they are set up.
_LEAST_TRANSFER = 256
# An odd size in this range ends part-way through a later program's block.
_SEVERAL_BLOCKS = 70_000, 80_000


def _transfers(report: Report) -> tuple[bool, str]:
    lines = [line for _, line in rules.kernel_lines(report) if line.transfers]
    worst = min(lines, key=lambda line: line.transfer_bytes or 0)
    size = worst.transfer_bytes or 0
    if size >= _LEAST_TRANSFER:
        return True, f"Every line averages {size:,.0f} bytes or more."
    return False, (
        f"Line {worst.line} makes {worst.transfers:,} transfers of {size:,.0f} bytes, and they "
        f"must average {_LEAST_TRANSFER}. A transfer is a contiguous piece of one core's part: "
        "give each core a long run of whole pairs, and pick them apart on chip."
    )


def _dma(rng: np.random.Generator) -> list[Case]:
    def case(n: int, *marks: Rule) -> Case:
        pairs = normal(rng, n, 2)
        return Case(f"n = {n:,}", {"pairs": Input(pairs), "out": Output(np.hypot(*pairs.T))}, marks)

    n, large = odd(rng, 1100, 2000), multiple(rng, 2**16, 3, 5)
    time = rules.time(rules.allowed_us(XPU, 3 * FLOAT * large))
    return [
        *(case(size) for size in (n, n, 1, odd(rng, *_SEVERAL_BLOCKS))),
        case(large, Rule("transfers", _transfers), time),
    ]


def _global_traffic(nbytes: int) -> Rule:
    budget = int(2.1 * nbytes)

    def judge(report: Report) -> tuple[bool, str]:
        memory = report.memory["gm"]
        if memory.traffic_bytes <= budget:
            return (
                True,
                f"{format_size(memory.traffic_bytes)}, of a budget of {format_size(budget)}.",
            )
        return False, (
            f"Your answer reads {format_size(memory.read_bytes)} of global memory and writes "
            f"{format_size(memory.written_bytes)}, but x and out are {format_size(nbytes)} each. "
            "Keep in L3 what the second pass reads."
        )

    return Rule("traffic", judge)


def _l3(rng: np.random.Generator) -> list[Case]:
    def case(n: int, sign: int, *marks: Rule) -> Case:
        x = normal(rng, n)
        x[rng.integers(n)] = sign * rng.uniform(6, 9)
        return Case(f"n = {n:,}", {"x": Input(x), "out": Output(x / np.abs(x).max())}, marks)

    n, large = odd(rng, 1100, 2000), multiple(rng, 2**16, 8, 10)
    time = rules.time(rules.allowed_us(XPU, 2 * FLOAT * large, launches=3))
    return [
        case(n, 1),
        case(n, -1),
        case(1, 1),
        case(odd(rng, *_SEVERAL_BLOCKS), 1),
        case(large, -1, _global_traffic(FLOAT * large), time),
    ]


PUZZLES = (
    Puzzle(
        "dma",
        XPU,
        _dma,
        pitfall="Pair i is the floats 2 * i and 2 * i + 1, and its length goes to out[i].",
    ),
    Puzzle(
        "l3",
        XPU,
        _l3,
        pitfall="Divide by the largest absolute value of all the blocks, whatever its sign.",
    ),
)
