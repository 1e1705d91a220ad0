"""Puzzles and exercises, and the checker that marks their answers."""

from xpusim.puzzles.checking import check

__all__ = ["check"]
