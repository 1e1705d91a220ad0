"""Writing parameters as lines of a spec file."""

import json
from collections.abc import Mapping

from xpusim.configs import DeviceSpec
from xpusim.configs.units import DURATION


def spell(spec: DeviceSpec | None, key: str, value: float) -> object:
    """A fitted value to four digits, with its unit if the key has one."""
    current = spec.figures().get(key) if spec else None
    if key in ("before", "after") or (isinstance(current, str) and current.endswith("s")):
        return DURATION.format(value)
    return round(value) if isinstance(current, str) else float(f"{value:.4g}")


def lines(values: Mapping[str, object]) -> str:
    return "".join(f"{key} = {_toml(value)}\n" for key, value in values.items())


def _toml(value: object) -> str:
    """JSON spells all but tables as TOML does."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return "[\n" + "".join(f"  {_toml(each)},\n" for each in value) + "]"
    return json.dumps(value, ensure_ascii=False)
