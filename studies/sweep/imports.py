"""The modules beside a script that it imports."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path


def neighbours(script: Path) -> list[Path]:
    """By the `import` statements of the script and of what they reach; nothing is run.

    The standard `modulefinder` fails on a package that has no `__init__.py`.
    """
    found = [script]
    for file in found:
        found += [
            each for each in dict.fromkeys(_imported(file, script.parent)) if each not in found
        ]
    return found[1:]


def _imported(file: Path, top: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # running it will say what is wrong
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _along(top, alias.name)
        elif isinstance(node, ast.ImportFrom):
            folder = file.parents[min(node.level, len(file.parents)) - 1] if node.level else top
            for alias in node.names:
                yield from _along(folder, f"{node.module or ''}.{alias.name}")


def _along(folder: Path, dotted: str) -> Iterator[Path]:
    for name in filter(None, dotted.split(".")):
        yield from filter(os.path.isfile, (folder / f"{name}.py", folder / name / "__init__.py"))
        folder /= name
