"""Writing figures as lines of a spec file."""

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
    return "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items()
    )
