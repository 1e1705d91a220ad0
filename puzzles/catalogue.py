"""Every puzzle and exercise, by name."""

from pathlib import Path

from xpusim.configs.errors import suggest
from xpusim.devices import NotFound
from xpusim.puzzles.course import EXERCISES
from xpusim.puzzles.ladder import LADDER
from xpusim.puzzles.puzzle import Puzzle

_BY_NAME = {puzzle.name: puzzle for puzzle in (*LADDER, *EXERCISES)}


def find(name: str) -> Puzzle:
    key = str(name).strip().lower()
    if key not in _BY_NAME:
        raise NotFound(f"There is no puzzle '{name}'. {suggest(key, _BY_NAME)}")
    return _BY_NAME[key]


def named_by(path: Path) -> str | None:
    """The puzzle that was handed out under this file's name, to which a student may have added."""
    for number, puzzle in enumerate(LADDER, 1):
        if f"{number:02}_{puzzle.name.replace('-', '_')}" in path.stem.lower():
            return puzzle.name
    return None
