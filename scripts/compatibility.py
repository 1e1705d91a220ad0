"""What a surface, as scripts/surface.py writes it, breaks of a released one."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

# The lists whose order a user's program can depend on.
ORDERED = ("sweep columns",)


class Signature(NamedTuple):
    """`defaults` has every named parameter: its default as text, or None if it is required."""

    positional: list[str]
    defaults: dict[str, str | None]
    has_args: bool
    has_kwargs: bool


class Entry(NamedTuple):
    """`parameters` is None for a name that is not called. Only an operator has `outputs`."""

    parameters: str | None = None
    outputs: str | None = None


def breaks(released: str, present: str) -> list[str]:
    """A sentence for each thing that is gone, or that a released program could no longer use."""
    old, new = dict(_entries(released)), dict(_entries(present))
    found = []
    for name, entry in old.items():
        if name not in new:
            found.append(f"{name} is gone")
        elif entry != new[name]:
            found += [f"{name}: {change}" for change in _changes(entry, new[name])]
    for title in ORDERED:
        kept = [name for name in old if name.startswith(f"{title}:") and name in new]
        if kept != [name for name in new if name in kept]:
            found.append(f"{title} are in another order")
    return found


def _entries(surface: str) -> Iterator[tuple[str, Entry]]:
    """One for each name, however many share a line."""
    for line in filter(None, surface.splitlines()):
        if call := re.fullmatch(r"([\w.]+:? )([\w./]+)\((.*)\)(?: -> (.*))?", line):
            title, names, parameters, outputs = call.groups()
            yield from ((title + name, Entry(parameters, outputs)) for name in names.split("/"))
        elif listing := re.fullmatch(r"(xpusim \w+ |[^:]+: )(.*)", line):
            title, names = listing.groups()
            yield from ((title + name, Entry()) for name in re.findall(r"[^\s`,]+", names))
        else:
            raise ValueError(f"This line of a surface is of no known kind: {line}")


def _changes(old: Entry, new: Entry) -> Iterator[str]:
    if old.outputs != new.outputs:
        yield f"its outputs were {old.outputs}, and are {new.outputs}"
    if old.parameters is None:
        return
    if new.parameters is None:
        yield "it can no longer be called"
        return
    before, after = _signature(old.parameters), _signature(new.parameters)
    for name, default in before.defaults.items():
        if name not in after.defaults:
            yield f"{name} is gone"
        elif default is not None and after.defaults[name] != default:
            yield f"{name} had the default {default}, and has {after.defaults[name] or 'none'}"
    for name, default in after.defaults.items():
        if default is None and name not in before.defaults:
            yield f"{name} is new, and required"
    # A new parameter ahead of *args would take the first of them.
    leading = after.positional if before.has_args else after.positional[: len(before.positional)]
    if leading != before.positional:
        yield f"its arguments by position were {before.positional}, and are {after.positional}"
    if before.has_args > after.has_args or before.has_kwargs > after.has_kwargs:
        yield "it no longer takes any number of arguments"


def _signature(parameters: str) -> Signature:
    parsed = ast.parse(f"lambda {parameters}: 0", mode="eval").body.args
    required = [None] * (len(parsed.args) - len(parsed.defaults))
    defaults = [*required, *parsed.defaults, *parsed.kw_defaults]
    named = zip([*parsed.args, *parsed.kwonlyargs], defaults, strict=True)
    return Signature(
        [each.arg for each in parsed.args],
        {each.arg: default and ast.unparse(default) for each, default in named},
        parsed.vararg is not None,
        parsed.kwarg is not None,
    )
