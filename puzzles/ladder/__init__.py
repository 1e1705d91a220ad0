"""The ladder of puzzles, in order."""

from xpusim.puzzles.ladder import elements, products, reductions, transposes, xpu

LADDER = (
    *elements.PUZZLES,
    *reductions.PUZZLES,
    *transposes.PUZZLES,
    *products.PUZZLES,
    *xpu.PUZZLES,
)
