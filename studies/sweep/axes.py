"""What each varied key of a sweep stands for."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from xpusim.configs import numerals
from xpusim.configs.loader import keys_of
from xpusim.configs.specs import SPEC_BY_KIND
from xpusim.memory.errors import InvalidArgument
from xpusim.runner.llm_targets import is_llm
from xpusim.runner.targets import model_path
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.rows import RESERVED, SERVING_COLUMNS

_TABLES = ("set", "dim", "shape", "attr", "layout")
_OPTIONS = {"host.stack": "host", "cache": "cache"}


class Axis(NamedTuple):
    """`column` is the key as it was typed. It sets `name` in a Sweep's table, or a field."""

    column: str
    table: str
    name: str
    values: list[str]

    @property
    def is_host(self) -> bool:
        return (self.table, self.name) == ("set", "host.cpu")

    def applied(self, sweep: Sweep, value: str) -> Sweep:
        if self.table == "placeholder":
            mark = f"{{{self.name}}}"
            return replace(sweep, shape={k: v.replace(mark, value) for k, v in sweep.shape.items()})
        if self.table == "set" and self.name in _OPTIONS:
            value = value.lower()
        given: Any = getattr(sweep, self.table) | {self.name: value} if self.name else value
        return replace(sweep, **{self.table: given})

    def refuse_fixed(self, sweep: Sweep) -> None:
        """An option that gives this axis one value would have no effect."""
        given = settings_of(sweep) if self.table == "set" else getattr(sweep, self.table, {})
        if value := given.get(self.name) if self.name else given:
            raise InvalidArgument(
                f"'{self.column}' is varied, and also given the one value {value}; keep one, or "
                f"write --vary {self.column}={value}."
            )


def settings_of(sweep: Sweep) -> dict[str, str]:
    """Its overrides of the spec, with the options that stand for one."""
    stated = {key: getattr(sweep, option).lower() for key, option in _OPTIONS.items()}
    settings = {key.lower(): value for key, value in sweep.set.items()}
    return settings | {key: value for key, value in stated.items() if value}


def axes_of(sweep: Sweep, is_module: Callable[[], bool]) -> list[Axis]:
    """`is_module` loads the target's script, so it is asked only where its answer matters."""
    axes = [
        Axis(key, *_meaning(sweep, key, is_module), list(dict.fromkeys(given)))
        for key, given in sweep.vary.items()
    ]
    seen: dict[tuple[str, str], str] = {}
    for column, table, name, given in axes:
        if not given or "" in given:
            raise InvalidArgument(f"'{column}' lacks a value; give them as {column}=A,B,C.")
        if (first := seen.setdefault((table, name), column)) != column:
            raise InvalidArgument(f"'{first}' and '{column}' name the same thing; keep one.")
        if table == "placeholder":
            _check_sizes(sweep, name, given)
    batches = [
        v for axis in axes if (axis.table, axis.name) == ("dim", "batch") for v in axis.values
    ]
    if any(map(_is_zero, batches or [sweep.dim.get("batch", "")])):
        raise InvalidArgument("A batch of 0 leaves nothing to estimate; start from 1.")
    return axes


def _check_sizes(sweep: Sweep, name: str, values: list[str]) -> None:
    """Those of a placeholder that stands among a shape's dimensions."""
    mark = f"{{{name}}}"
    dims = [shape.partition(":")[0].strip("[]() ") for shape in sweep.shape.values()]
    if mark not in dims and (number := next(filter(numerals.is_grouped, values), None)):
        raise InvalidArgument(f"For {mark}, {numerals.ambiguity(number, '8x4096')}")
    sizes_all = all(mark in re.split(r"[x*,\s]+(?![^{]*})", each) for each in dims)
    if sizes_all and not (sweep.inputs or sweep.input) and any(map(_is_zero, values)):
        raise InvalidArgument(f"{name}=0 leaves every input empty, and nothing to estimate.")


def _is_zero(text: str) -> bool:
    return set(text) == {"0"}


def _meaning(sweep: Sweep, key: str, is_module: Callable[[], bool]) -> tuple[str, str]:
    lower = key.lower()
    table, _, rest = key.partition(".")
    if lower in ("device", "devices"):
        raise InvalidArgument(f"To vary the {key}, give -d for each, or a file's `devices` list.")
    if lower in RESERVED or (lower in SERVING_COLUMNS and is_llm(sweep.target)):
        raise InvalidArgument(f"'{key}' is a column of the results; write attr.{key} or dim.{key}.")
    if any(f"{{{key}}}" in shape for shape in sweep.shape.values()):
        return "placeholder", key
    if (option := lower.replace("-", "_")) in ("precision", "l3_plan"):
        return option, ""
    if lower in ("train", "autocast", "batch") and is_module():
        return ("dim", lower) if lower == "batch" else (lower, "")
    if lower == "host":
        return "set", "host.stack"
    if rest and table.lower() in _TABLES:
        return table.lower(), rest.lower() if table.lower() == "set" else rest
    if rest or any(lower in keys_of(model) for model in SPEC_BY_KIND.values()):
        return "set", lower
    return "dim" if model_path(sweep.target) and not is_llm(sweep.target) else "attr", key
