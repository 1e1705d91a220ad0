"""What the libraries of GPU kernels share: their files, their kernels' names and coefficients."""

import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

from xpusim.configs.errors import SpecError, suggest

AUTOMATIC = "auto"


@cache
def tables(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))


def check_name(path: Path, work: str, name: str) -> None:
    if name not in (known := [AUTOMATIC, *tables(path)["library"]]):
        raise SpecError(f"unknown {work} library '{name}'. {suggest(name, known)}")


def generation_of(path: Path, compute_capability: float) -> dict[str, Any]:
    generations: list[dict[str, Any]] = tables(path)["generation"]
    return [each for each in generations if each["from"] <= compute_capability][-1]


def design_values(path: Path, library: str, variant: str, generation: str) -> dict[str, object]:
    """The library's values, then those for its variant, then those for that on the generation."""
    values: dict[str, object] = {}
    table = tables(path)["library"][library]
    table = tables(path)["library"].get(table.get("like"), table)
    narrower = table.get(variant, {})
    for layer in (table, narrower, narrower.get(generation, {})):
        values |= {key: value for key, value in layer.items() if not isinstance(value, dict)}
    return values


def fitted_values(path: Path, groups: Mapping[str, str], keys: Iterable[str]) -> list[float]:
    """Each is the value for all kernels, times the factors of a kernel's other groups."""
    found = [tables(path).get(scope, {}).get(label, {}) for scope, label in groups.items()]
    return [prod(each.get(key, 1) for each in found) for key in keys]
