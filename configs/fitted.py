"""The figures fitted to measurements, which fill in whatever a spec leaves unset."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from xpusim.configs.files import BUILTIN, flatten

FITTED_FILE = BUILTIN / "models" / "fitted.toml"


@cache
def fitted_tables() -> dict[str, Any]:
    return tomllib.loads(FITTED_FILE.read_text(encoding="utf-8"))


def scopes(values: Mapping[str, object], device: str | None) -> dict[str, str]:
    """The groups that a device shares fitted figures with, from the widest to itself."""
    architecture = str(values.get("architecture", "")).lower()
    lanes = architecture
    with suppress(ValueError):
        # From 8.6 on, an SM's FMA lanes take every issue slot, leaving none for loads.
        if float(str(values.get("compute_capability"))) >= 8.6:
            lanes = "issue-bound"
    groups = {
        "kind": str(values.get("kind")).strip().lower(),
        "memory": str(values.get("gm.technology", "")).lower(),
        "architecture": architecture,
        "lanes": lanes,
    }
    return ({"kind": groups["kind"]} if groups["kind"] != "gpu" else groups) | {
        "device": device or ""
    }


def fitted_for(values: Mapping[str, object], device: str | None) -> dict[str, tuple[object, str]]:
    """Each fitted key's value, and the narrowest group that has one."""
    found: dict[str, tuple[object, str]] = {}
    for level, label in scopes(values, device).items():
        table = fitted_tables().get(level, {}).get(label, {})
        group = f"every {label.upper()}" if level == "kind" else f"{level} {label}"
        found |= {key: (value, group) for key, value in flatten(table).items()}
    return found
