"""Students' answers, made by editing the puzzles' solutions."""

from pathlib import Path

from xpusim import puzzles
from xpusim.puzzles import answers

FOLDER = Path(puzzles.__file__).parent


def source(name, kind="solutions"):
    (path,) = (FOLDER / kind).glob(f"??_{name.replace('-', '_')}.py")
    return path.read_text()


def edited(name, edits):
    text = source(name)
    for old, new in edits.items():
        assert old in text, old
        text = text.replace(old, new)
    return text


def rewritten(name, code):
    """A file with the solution's imports, and this code."""
    imports, last, _ = source(name).partition("import tiles as tl\n")
    return f"{imports}{last}import numpy as np\n{code}"


def marked(folder, text, seed=0):
    (path := folder / "answer.py").write_text(text)
    (answer,), _ = answers.find_answers([path])
    return answers.mark_file(answer, seed)


def failures(attempt):
    return {each.name: each.message for each in attempt.marks.marks if each.passed is False}


def line_of(text, part):
    return f"Line {text[: text.index(part)].count(chr(10)) + 1} of answer.py"
