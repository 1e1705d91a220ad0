"""The functions in which a kernel's lines stand."""

import ast
import linecache
from collections.abc import Iterable
from functools import lru_cache

from xpusim.reports.schema_kernel import FunctionReport


def called_functions(
    sites: Iterable[tuple[str, int]], kernel: tuple[str, range]
) -> list[FunctionReport]:
    """The innermost function around each line, unless that is the kernel's own."""
    found, sites = set(), set(sites)
    for file in {file for file, _ in sites}:
        defined = _definitions("".join(linecache.getlines(file)))
        own = min((at for at, _, _ in defined if file == kernel[0] and at in kernel[1]), default=0)
        for line in (line for each, line in sites if each == file):
            around = max((each for each in defined if each[0] <= line <= each[1]), default=None)
            if around and around[0] != own and not (file == kernel[0] and around[0] < own <= line):
                found.add((file, *around))
    return [
        FunctionReport(name=name, file=file, first_line=first, last_line=last)
        for file, first, last, name in sorted(found)
    ]


@lru_cache(maxsize=32)
def _definitions(text: str) -> list[tuple[int, int, str]]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # the file has been edited since it ran
        return []
    functions = (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))
    return [(each.lineno, each.end_lineno or each.lineno, each.name) for each in functions]
