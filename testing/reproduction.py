"""The code that reproduces a failing case."""

import sys
from collections.abc import Callable
from typing import Any

from xpusim.kernels.registry import REGISTRY
from xpusim.runner.scripts import MODULE_PREFIX
from xpusim.testing.cases import Case, Setting


def code_for(case: Case, setting: Setting) -> str:
    kernels = {kernel.function for kernel in REGISTRY.kernels(case.operator).values()}
    modules = sorted({function.__module__ for function in kernels if _importable(function)})
    lines = ["from xpusim import testing"]
    lines += [f"import {module}" for module in modules if not module.startswith("xpusim.")]
    reference = getattr(case.reference, "__name__", "")
    if _importable(case.reference) and reference.isidentifier():
        lines.append(f"from {case.reference.__module__} import {reference}")
    elif not reference.isidentifier():
        reference = "reference"
    arguments = {
        "device": setting.device if isinstance(setting.device, str) else setting.device.name,
        "shapes": dict(case.shapes),
        "dtype": case.dtype.name,
        "dtypes": {name: dtype.name for name, dtype in case.dtypes.items()} or None,
        "attrs": dict(case.attrs) or None,
        "overrides": {
            **({} if isinstance(setting.device, str) else setting.device.overrides),
            **setting.overrides,
        }
        or None,
        "fail_allocation": setting.fail_allocation,
        "precision": None if setting.precision == "native" else setting.precision,
        "rtol": case.rtol,
        "atol": case.atol,
        "allow": list(case.allow) or None,
    }
    lines += ["", "testing.check_case(", f"    {case.operator!r},", f"    {reference},"]
    lines += [f"    {name}={value!r}," for name, value in arguments.items() if value is not None]
    return "\n".join([*lines, ")"])


def _importable(function: Callable[..., Any]) -> bool:
    module = getattr(function, "__module__", None)
    at_top_level = hasattr(sys.modules.get(module or ""), getattr(function, "__qualname__", "?"))
    return at_top_level and module != "__main__" and not str(module).startswith(MODULE_PREFIX)
