"""Whether two ranks of a script call the same collectives.

Each rank is run by itself, with stand-ins for the others' values, and a script that branches on
those can differ for that reason alone. So a difference counts only under a test of the rank.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from xpusim.frontends.pytorch.ranks import CollectiveCall
from xpusim.memory.findings import Finding, Kind, Party
from xpusim.memory.origins import ScriptSite

_RANK = re.compile(r"rank|master|main_proc|is_main|primary|chief|leader|process_(index|zero)", re.I)
_COLLECTIVE = re.compile(r"\bbarrier|\ball_(reduce|gather|to_all)|\bbroadcast(_object|$)|_scatter")
_LEAVING = (ast.Return, ast.Continue, ast.Break)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
_PAIR = {0, 1}


class RankBranches:
    """The lines of the user's files that only some ranks reach, as far as their names tell."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[set[int], bool]] = {}

    def hold(self, call: CollectiveCall | None) -> bool:
        return any(line in self._read(file)[0] for file, line in _stack(call))

    def may_differ(self, script: str, calls: Sequence[CollectiveCall]) -> bool:
        """Whether a call was made under one, or a collective is named under one."""
        distinct = {call.site: call for call in calls}.values()
        files = {script, *(file for call in distinct for file, _ in _stack(call))}
        return any(map(self.hold, distinct)) or any(self._read(file)[1] for file in files)

    def _read(self, file: str) -> tuple[set[int], bool]:
        if file not in self._files:
            try:
                tree = ast.parse(Path(file).read_bytes())
            except (OSError, SyntaxError, ValueError):  # generated code, or a module's name
                tree = ast.parse("")
            nodes = [node for each in _dependent(tree) for node in ast.walk(each)]
            called = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
            lines = {node.lineno for node in nodes if isinstance(node, ast.expr | ast.stmt)}
            self._files[file] = lines, any(map(_COLLECTIVE.search, called))
        return self._files[file]


def _dependent(node: ast.AST, rest: Sequence[ast.stmt] = ()) -> Iterator[ast.stmt]:
    """The statements under a test of the rank, and the `rest` that such a branch jumps over."""
    if isinstance(node, ast.If) and _RANK.search(ast.unparse(node.test)):
        yield from (own := node.body + node.orelse)
        if any(isinstance(each, _LEAVING) for each in own):
            yield from rest
    for _, block in ast.iter_fields(node):
        for index, child in enumerate(block if isinstance(block, list) else ()):
            if isinstance(child, ast.stmt | ast.ExceptHandler):
                outer = () if isinstance(node, (*_SCOPES, ast.For, ast.While)) else rest
                yield from _dependent(child, [*block[index + 1 :], *outer])


def _stack(call: CollectiveCall | None) -> list[tuple[str, int]]:
    frames = call.site.frames if call and isinstance(call.site, ScriptSite) else ()
    return [each[:2] for each in frames if not re.search("(site|dist)-packages", each.file)]


def disagreement(
    first: Sequence[CollectiveCall],
    second: Sequence[CollectiveCall],
    branches: RankBranches,
    has_finished: bool,
) -> Finding | None:
    """Between the calls of ranks 0 and 1. Unless it `has_finished`, the second may lack some."""
    for ranks in dict.fromkeys(call.ranks for call in (*first, *second)):
        if not _PAIR.issubset(ranks):
            continue
        sides = ([call for call in calls if call.ranks == ranks] for calls in (first, second))
        astray = None  # the first calls that meet though only one depends on the rank
        for own, other in zip_longest(*sides):
            if other is None and not has_finished:
                break
            if own and other and own[:2] == other[:2]:
                if not astray and branches.hold(own) != branches.hold(other):
                    astray = own, other
            elif branches.hold(own) or branches.hold(other) or astray:
                return _finding(own, other, astray, branches)
            else:
                break
    return None


def _finding(
    own: CollectiveCall | None,
    other: CollectiveCall | None,
    astray: tuple[CollectiveCall, CollectiveCall] | None,
    branches: RankBranches,
) -> Finding:
    if own is None or other is None:
        kind, lead = Kind.DEADLOCK, "One rank would wait for ever."
    elif own.name == other.name:
        kind, lead = Kind.COLLECTIVE_MISMATCH, "The ranks give one collective different tensors."
    else:
        kind, lead = Kind.COLLECTIVE_ORDER, "The ranks are in different collectives."
    lines = [f"Rank {n}: {call or 'ends without it'}." for n, call in enumerate((own, other))]
    blamed = [call for call in (own, other) if call and branches.hold(call)]
    if astray and not blamed:
        lines.append(f"Earlier, rank 0's {astray[0]} met rank 1's {astray[1]}.")
        blamed = list(filter(branches.hold, astray))
    ranks = (
        Party("call", f"{call.name} on rank {n}", call.site)
        for n, call in enumerate((own, other))
        if call
    )
    return Finding(kind, "\n".join((lead, *lines)), blamed[0].site, others=tuple(ranks))
