"""The course's exercises."""

from xpusim.puzzles.puzzle import Puzzle

EXERCISES: tuple[Puzzle, ...] = ()
