"""Two transposes: one for coalescing, and one for bank conflicts."""

from functools import partial

import numpy as np

from xpusim.puzzles import rules
from xpusim.puzzles.ladder.sizes import FLOAT, GPU, by, multiple, normal, odd, several_tiles
from xpusim.puzzles.puzzle import Case, Input, Output, Puzzle, Rule, Workings
from xpusim.puzzles.supervision import describe_site


def _cases(rng: np.random.Generator, how: str, *more: Rule) -> list[Case]:
    def case(m: int, n: int, *marks: Rule) -> Case:
        x = normal(rng, m, n)
        return Case(by(m, n), {"x": Input(x), "out": Output(x.T, rtol=0)}, marks)

    small = odd(rng, 34, 60), odd(rng, 70, 90)
    m, n = multiple(rng, 64, 3, 4), multiple(rng, 64, 5, 7)
    coalesced = rules.coalesced(f"A tile's last axis must run along a row of the tensor. {how}")
    time = rules.time(rules.allowed_us(GPU, 2 * FLOAT * m * n))
    thin = case(1, several_tiles(rng)), case(several_tiles(rng), 3)
    return [case(*small), case(*small), *thin, case(m, n, coalesced, *more, time)]


def _by_hand(workings: Workings) -> str | None:
    for site in workings.rearranging:
        return (
            f"{describe_site(site)} rearranges a loaded tile, which leaves the staging to the "
            "compiler. Store the tile in tl.shared memory, and load it with its indices swapped."
        )
    return None


_BANKS = rules.no_bank_conflicts(
    "That many of a warp's threads want different words of one bank, and take turns. How far apart "
    "are the elements of a column?"
)

_PITFALL = "The tile at (top, left) of `x` belongs at (left, top) of `out`, and turned."

PUZZLES = (
    Puzzle(
        "transpose",
        GPU,
        partial(_cases, how="Turn the tile between the load and the store."),
        pitfall=_PITFALL,
    ),
    Puzzle(
        "banks",
        GPU,
        lambda rng: _cases(rng, "Turn the tile in shared memory.", _BANKS),
        method=_by_hand,
        pitfall=_PITFALL,
    ),
)
