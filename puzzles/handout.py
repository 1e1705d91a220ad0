"""Handing the ladder out, as scripts or as notebooks."""

import ast
import json
import os
from pathlib import Path

from xpusim.runner.examples import write_files

_HERE = Path(__file__).parent
_HOW = {
    ".py": """Each file states its puzzle. Write the kernel in it, and have it marked:

    xpusim check 01_add.py

Add `--html page.html` for a page with pictures of what each thread touches. `print(tile)` works
in a kernel, and so does `breakpoint()` under `xpusim run 01_add.py`.""",
    ".ipynb": """Each notebook states its puzzle. Write the kernel in its first cell of code, and
run the next cell to have it marked. `print(tile)` works in a kernel.""",
}
_ORDER = "Each puzzle builds on those before it. In a terminal, `xpusim check .` marks them all."
_READING = """## Reading a check

The marks come last. Mend the first one that says FAIL. Above them is a table of your kernel's
lines, and then a picture of what each load and store touches. You need few of their words at first.

- A *warp* is 32 threads that go to memory together, and a *sector* is the 32 bytes that memory
  sends at once. *Sectors* is how many one warp touches: 4 is the best for 32 float32s.
- *Used* is the share of those bytes that you asked for, and *Hits* the share found in a cache.
- A *wave* is as many programs as the card can hold at once. *Occupancy* is the share of its room
  for threads that they fill. *Overlap* is time spent computing while data is on its way.
- Puzzle 11 explains *Banks*, and puzzle 15 *DMA*. Times are estimates, in millionths of a second
  (us) and billionths (ns)."""


def hand_out(folder: Path, *, solutions: bool, notebooks: bool) -> tuple[int, int]:
    """How many files were written, and how many were there already. Those are never touched."""
    suffix = ".ipynb" if notebooks else ".py"
    starters = sorted((_HERE / "starters").glob("*.py"))
    sources = {folder / path.name: path for path in starters}
    if solutions:
        sources |= {folder / "solutions" / p.name: _HERE / "solutions" / p.name for p in starters}
    files = {folder / "README.md": _readme(starters, suffix)}
    for path, source in sources.items():
        script = source.read_text(encoding="utf-8")
        files[path.with_suffix(suffix)] = _as_notebook(script) if notebooks else script
    new = {path: text.encode() for path, text in files.items() if not os.path.lexists(path)}
    write_files(new)
    return len(new), len(files) - len(new)


def _readme(starters: list[Path], suffix: str) -> str:
    lines = ["# Puzzles", "", _HOW[suffix], "", _ORDER, ""]
    for number, path in enumerate(starters, 1):
        statement = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        lines.append(f"{number}. [{statement.splitlines()[0]}]({path.stem}{suffix})")
    return "\n".join([*lines, "", _READING]) + "\n"


def _as_notebook(script: str) -> str:
    """The statement, the code, and the line of `main` that checks it."""
    module, lines = ast.parse(script), script.splitlines()
    docstring, main = module.body[0], module.body[-1]
    title, _, statement = (ast.get_docstring(module) or "").partition("\n")
    code = [lines[1], *lines[docstring.end_lineno : main.lineno - 1]]
    sources = [
        ("markdown", f"# {title.rstrip('.')}\n{statement}"),
        ("code", "\n".join(code)),
        ("code", lines[-1].replace(", ctx)", ")")),
    ]
    unrun: dict[str, object] = {"execution_count": None, "outputs": []}
    cells = [
        {"cell_type": kind, "id": f"cell-{number}", "metadata": {}}
        | {"source": source.strip().splitlines(keepends=True)}
        | (unrun if kind == "code" else {})
        for number, (kind, source) in enumerate(sources, 1)
    ]
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook = {
        "cells": cells,
        "metadata": {"kernelspec": kernel},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return json.dumps(notebook, indent=1) + "\n"
