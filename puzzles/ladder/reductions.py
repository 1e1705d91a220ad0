"""Puzzles in which many elements meet in one result."""

import numpy as np

from xpusim.puzzles import rules
from xpusim.puzzles.ladder.sizes import FLOAT, GPU, by, multiple, normal, odd, several_tiles
from xpusim.puzzles.puzzle import Case, Input, Output, Puzzle, Rule

_BINS = 64
_LONGEST_ROW = 1024


def _small_integers(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Their float32 sums are exact in any order, so one lost element shows among a million."""
    return rng.integers(1, 10, shape).astype(np.float32)


def _row_sums(rng: np.random.Generator) -> list[Case]:
    def case(m: int, n: int, *marks: Rule) -> Case:
        x = _small_integers(rng, m, n)
        return Case(by(m, n), {"x": Input(x), "out": Output(x.sum(axis=1), rtol=0)}, marks)

    small = odd(rng, 4, 9), odd(rng, 100, 200)
    m, n = multiple(rng, 8, 12, 16), multiple(rng, 32, 50, 60)
    traffic = rules.traffic(
        FLOAT * m * n,
        1.25,
        "Read each element once, with neighbouring lanes along a row, and store each sum once.",
    )
    time = rules.time(rules.allowed_us(GPU, FLOAT * m * n, waits=32))
    return [
        case(*small),
        case(*small),
        case(several_tiles(rng), 1),
        case(3, odd(rng, 4200, 5000)),
        case(m, n, traffic, time),
    ]


def _total(rng: np.random.Generator) -> list[Case]:
    def case(n: int, *marks: Rule) -> Case:
        x = _small_integers(rng, n)
        out = Output(x.sum(keepdims=True), initial=np.zeros(1, np.float32), rtol=0)
        return Case(f"n = {n:,}", {"x": Input(x), "out": out}, marks)

    n, large = odd(rng, 2100, 3000), odd(rng, 400_000, 420_000)
    time = rules.time(
        rules.allowed_us(GPU, FLOAT * large, launches=2),
        "Atomics on one address take turns, so sum a block first, and add that once.",
    )
    return [case(n), case(n), case(1), case(large, time)]


def _histogram(rng: np.random.Generator) -> list[Case]:
    def case(n: int, *marks: Rule) -> Case:
        values = rng.integers(0, _BINS, n, np.int32)
        counts = np.bincount(values, minlength=_BINS).astype(np.int32)
        out = Output(counts, initial=np.zeros_like(counts))
        return Case(f"n = {n:,}", {"values": Input(values), "counts": out}, marks)

    n, large = odd(rng, 1100, 2000), odd(rng, 100_000, 120_000)
    traffic = rules.traffic(
        FLOAT * large,
        1.6,
        "Count a few hundred values or more in shared memory, and then add to `counts` once.",
    )
    time = rules.time(rules.allowed_us(GPU, FLOAT * large, launches=2))
    return [case(n), case(n), case(1), case(large, traffic, time)]


def _scan(rng: np.random.Generator) -> list[Case]:
    def case(n: int, *marks: Rule) -> Case:
        x = _small_integers(rng, n)
        return Case(f"n = {n:,}", {"x": Input(x), "out": Output(x.cumsum(), rtol=0)}, marks)

    n, large = odd(rng, 2100, 3000), odd(rng, 240_000, 260_000)
    # Scanning each block and then adding its offset reads and writes everything twice.
    traffic = rules.traffic(
        4 * FLOAT * large,
        1.25,
        "A block needs only the totals of the blocks before it, and large blocks have few.",
    )
    time = rules.time(rules.allowed_us(GPU, 4 * FLOAT * large, launches=3))
    return [case(n), case(n), case(1), case(large, traffic, time)]


def _softmax(rng: np.random.Generator) -> list[Case]:
    def case(m: int, n: int, centre: float, *marks: Rule) -> Case:
        x = normal(rng, m, n) * 2 + normal(rng, m, 1) * abs(centre) / 4 + centre
        weights = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
        expected = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        label = by(m, n) + (f", values near {centre:g}" if centre else "")
        return Case(label, {"x": Input(x), "out": Output(expected, rtol=2e-4)}, marks)

    small = odd(rng, 4, 9), odd(rng, 70, 120)
    m, n = multiple(rng, 8, 10, 13), multiple(rng, 32, 26, 31)
    traffic = rules.traffic(
        2 * FLOAT * m * n, 1.2, "Load a row once, keep it in a tile, and store only the result."
    )
    time = rules.time(rules.allowed_us(GPU, 2 * FLOAT * m * n))
    return [
        case(*small, 0),
        case(*small, 200),
        case(*small, -200),
        case(several_tiles(rng), 1, 0),
        case(1, _LONGEST_ROW, 0),
        case(m, n, 0, traffic, time),
    ]


PUZZLES = (
    Puzzle(
        "row-sums",
        GPU,
        _row_sums,
        pitfall="Does the loop reach the row's end, and keep the sums of its earlier steps?",
    ),
    Puzzle(
        "total",
        GPU,
        _total,
        pitfall="Every element must be added just once, and a masked lane must add 0.",
    ),
    Puzzle(
        "histogram",
        GPU,
        _histogram,
        pitfall="A masked lane loads 0, so mask the atomic too, or it counts in bin 0.",
    ),
    Puzzle(
        "scan",
        GPU,
        _scan,
        pitfall="Each block must add the totals of all the blocks before it, and not its own.",
    ),
    Puzzle(
        "softmax",
        GPU,
        _softmax,
        pitfall="A masked lane loads 0 unless you give `other`, and exp(0) is not 0.",
    ),
)
