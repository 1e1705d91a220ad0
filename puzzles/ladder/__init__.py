"""The ladder of puzzles, in order."""

import numpy as np

from xpusim.puzzles.puzzle import Case, Input, Output, Puzzle


def _add(rng: np.random.Generator) -> list[Case]:
    cases = []
    for n in (1000, 1000, 5000):
        x, y = rng.standard_normal((2, n), np.float32)
        cases.append(Case(f"n = {n:,}", {"x": Input(x), "y": Input(y), "out": Output(x + y)}))
    return cases


LADDER = (Puzzle("add", "a100-sxm4-80g", _add),)
