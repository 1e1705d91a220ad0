"""The coefficients fitted to measurements, which fill in whatever a spec leaves unset."""

import json
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from xpusim.configs.files import BUILTIN, flatten
from xpusim.configs.specs import Provenance

FITTED_FILE = BUILTIN / "models" / "fitted.toml"
SCORED_FILE = BUILTIN / "models" / "scored.json"
# These families are fitted apart from the other work, so each fit keeps its own file.
LIBRARY_SCORED_FILES = {
    family: BUILTIN / "models" / f"{family}_scored.json" for family in ("attention", "quantised")
}


@cache
def fitted_tables() -> dict[str, Any]:
    return tomllib.loads(FITTED_FILE.read_text(encoding="utf-8"))


@cache
def builtin_scores() -> dict[str, Any]:
    """What the refit scored.

    That is the allow-list of each of the `devices`, the `architectures` among them, and the
    interval for each of the `kinds` of work over all GPUs.
    """
    scores: dict[str, Any] = json.loads(SCORED_FILE.read_bytes())
    for own in _library_scores().values():
        scores["kinds"] |= own["kinds"]
        for device, allowed in own["devices"].items():
            scores["devices"][device] = [*scores["devices"].get(device, []), *allowed]
    return scores


@cache
def _library_scores() -> dict[str, dict[str, Any]]:
    return {name: json.loads(path.read_bytes()) for name, path in LIBRARY_SCORED_FILES.items()}


def scopes(values: Mapping[str, object], device: str | None) -> dict[str, str]:
    """The groups that a device shares fitted coefficients with, from the widest to itself."""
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


def fitted_for(
    values: Mapping[str, object], device: str | None
) -> dict[str, tuple[object, Provenance]]:
    """Each fitted key's value and origin, from the narrowest group that has one."""
    found: dict[str, tuple[object, Provenance]] = {}
    for level, label in scopes(values, device).items():
        found |= _fitted_for_group(level, label)
    return found


@lru_cache(maxsize=256)
def _fitted_for_group(level: str, label: str) -> Mapping[str, tuple[object, Provenance]]:
    values = flatten(fitted_tables().get(level, {}).get(label, {}))
    if level == "device" and (scored := builtin_scores()["devices"].get(label)):
        values["accuracy.scored"] = scored
    for family, own in _library_scores().items():
        if level == "device" and (interval := own["validated"].get(label)):
            values[f"accuracy.validated.{family}"] = interval
        if (level, label) == ("kind", "gpu"):
            values[f"accuracy.extrapolated.{family}"] = own["extrapolated"]
    group = f"every {label.upper()}" if level == "kind" else f"{level} {label}"
    origin = Provenance(basis="fitted", note=f"fitted for {group}")
    return {key: (value, origin) for key, value in values.items()}
