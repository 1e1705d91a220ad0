"""Puzzles of matrix products, where traffic depends on how often a tile is used."""

import numpy as np

from xpusim.memory.origins import Site
from xpusim.puzzles import rules
from xpusim.puzzles.ladder.sizes import FLOAT, GPU, by, multiple, normal, odd, several_tiles
from xpusim.puzzles.puzzle import Case, Input, Output, Puzzle, Rule, Workings
from xpusim.puzzles.supervision import describe_site
from xpusim.reports import Report
from xpusim.sim.programs import AccessKind, OffChip

# Budgets of traffic are those of the smallest tile that a warp can read in whole runs.
_TILE = 32
_WIDTH = 64
_LEAST_OVERLAP = 0.6


def _product(rng: np.random.Generator, m: int, k: int, n: int, *marks: Rule) -> Case:
    a, b = normal(rng, m, k), normal(rng, k, n)
    expected = (a.astype(np.float64) @ b).astype(np.float32)
    arguments = {"a": Input(a), "b": Input(b), "out": Output(expected, rtol=2e-3)}
    return Case(f"m = {m:,}, k = {k:,}, n = {n:,}", arguments, marks)


def _tiled_traffic(m: int, k: int, n: int) -> Rule:
    return rules.traffic(
        FLOAT * (2 * m * n * k / _TILE + m * n),
        1.1,
        "A program reads whole rows of a and whole columns of b, so the larger its tile of `out`, "
        f"the fewer times each is read. Try {_TILE} x {_TILE} or more, in steps of 8 or more.",
    )


def _matmul(rng: np.random.Generator) -> list[Case]:
    small = odd(rng, 34, 46), odd(rng, 70, 90), odd(rng, 48, 62)
    m, k, n = multiple(rng, 64, 4, 5), multiple(rng, 64, 3, 4), multiple(rng, 64, 4, 5)
    # So small a product cannot fill the card. Four SMs of 108 would be a slack of 27.
    budget = rules.allowed_us(GPU, 0, 2 * m * n * k, waits=k // 8, slack=30)
    thin = (3, odd(rng, 700, 800), 2), (several_tiles(rng), 1, 1), (1, 3, several_tiles(rng))
    return [
        *(_product(rng, *sizes) for sizes in (small, small, *thin)),
        _product(rng, m, k, n, _tiled_traffic(m, k, n), rules.time(budget)),
    ]


def _overlap(report: Report) -> tuple[bool, str]:
    """The shorter of computing and copying could hide wholly behind the other, but for one step."""
    kernel = max(report.launches, key=lambda each: each.duration_us).kernel
    assert kernel is not None
    shorter = min(
        sum(span.duration_us for span in kernel.spans if span.track == track)
        for track in ("compute", "memory")
    )
    share = min(1, kernel.overlap_us / shorter) if shorter else 0
    measured = f"Copies and products overlap for {share:.0%} of the time that they could"
    if share >= _LEAST_OVERLAP:
        return True, f"{measured}."
    return False, (
        f"{measured}, and {_LEAST_OVERLAP:.0%} is needed. Start the next step's copies before this "
        "step's tl.dot, and wait for them only after it."
    )


def _by_copies(workings: Workings) -> str | None:
    for file, line, action in workings.steps:
        if isinstance(action, OffChip) and action.kind is AccessKind.LOAD:
            return (
                f"{describe_site(Site(file, line))} loads from global memory, which leaves the "
                "buffering to the compiler. Bring a and b into tl.shared memory with tl.copy."
            )
    return None


def _double_buffer(rng: np.random.Generator) -> list[Case]:
    small = 64, multiple(rng, 64, 2, 3), 128
    m, k, n = 128, multiple(rng, 64, 14, 18), 128
    return [
        *(_product(rng, *sizes) for sizes in (small, small, (64, 64, 64))),
        _product(rng, m, k, n, _tiled_traffic(m, k, n), Rule("overlap", _overlap)),
    ]


def _attention(rng: np.random.Generator) -> list[Case]:
    def case(queries: int, keys: int, loudness: float, *marks: Rule) -> Case:
        q = normal(rng, queries, _WIDTH) * np.float32(loudness)
        k, v = normal(rng, 2, keys, _WIDTH)
        scores = q.astype(np.float64) @ k.T / np.sqrt(_WIDTH)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        expected = (weights / weights.sum(axis=1, keepdims=True) @ v).astype(np.float32)
        inputs = {"q": Input(q), "k": Input(k), "v": Input(v)}
        label = f"{by(queries, keys)} scores" + (", some over 100" if loudness > 1 else "")
        return Case(label, inputs | {"out": Output(expected, rtol=2e-3 * loudness)}, marks)

    small = odd(rng, 34, 60), odd(rng, 134, 180)
    m, n = multiple(rng, 64, 3, 4), multiple(rng, 64, 12, 14)
    memory = rules.no_scratch(
        2 * FLOAT * _WIDTH * (m + n), "Use each block of scores at once, and store none of them."
    )
    # A first pass over the keys, for the largest scores, is allowed.
    traffic = rules.traffic(
        FLOAT * _WIDTH * (3 * n * m / _TILE + 2 * m),
        1.1,
        f"Each program reads all of k and v, so give it {_TILE} queries or more.",
    )
    # In tiles of 64 queries, only three or four SMs have work.
    time = rules.time(rules.allowed_us(GPU, 0, 6 * m * n * _WIDTH, waits=n // 8, slack=40))
    return [
        case(*small, 1),
        case(*small, 50),
        case(several_tiles(rng), 1, 1),
        case(m, n, 1, memory, traffic, time),
    ]


PUZZLES = (
    Puzzle(
        "matmul",
        GPU,
        _matmul,
        pitfall="Does the loop cover all of k, and does each tl.dot add to the earlier sums?",
    ),
    Puzzle(
        "double-buffer",
        GPU,
        _double_buffer,
        method=_by_copies,
        pitfall="Step s must multiply the tiles that were fetched for step s, from their buffer.",
    ),
    Puzzle(
        "attention",
        GPU,
        _attention,
        pitfall="Divide the scores by 8, give keys past the end no weight, and rescale both "
        "sums when the largest score grows.",
    ),
)
