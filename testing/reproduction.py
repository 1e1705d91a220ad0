"""The code that reproduces a failing case."""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from xpusim.configs import DeviceSpec, SpecError, builtin_names, load_spec
from xpusim.frontends.cpp.paddle.library import Source
from xpusim.kernels.registry import REGISTRY
from xpusim.memory import DType
from xpusim.numerics.arrays import Array
from xpusim.runner.scripts import MODULE_PREFIX
from xpusim.testing.cases import Case, Setting

# A larger array would bury the message, so it goes to a file.
_MOST_PRINTED = 64


def code_for(case: Case, setting: Setting, expected: Any) -> str:
    """`expected` is the reference's result, which stands in for one that has no name to call."""
    code = _Snippet()
    kernels = {k.function for k in REGISTRY.kernels(case.operator).values() if not k.built_in}
    code.imports |= {f"import {each.__module__}" for each in kernels if _importable(each)}
    reference = getattr(case.reference, "__qualname__", "")
    in_script = not (all(map(_importable, kernels)) or Source.of(case.operator).is_cpp)
    if getattr(_module(case.reference), reference, None) is not case.reference:
        reference = f"lambda **_: {code.literal(expected)}"
    elif case.reference.__module__.startswith(MODULE_PREFIX):
        in_script = True
    else:
        code.imports.add(f"from {case.reference.__module__} import {reference}")
    device, overrides = _by_name(setting.device)
    arguments = {
        "device": device,
        "shapes": dict(case.shapes),
        "dtype": case.dtype.name,
        "dtypes": {name: dtype.name for name, dtype in case.dtypes.items()} or None,
        "values": {
            name: array.tolist() if array.size <= _MOST_PRINTED else array
            for name, array in case.values.items()
        }
        or None,
        "attrs": dict(case.attrs) or None,
        "inplace": dict([setting.alias]) if setting.alias else None,
        "overrides": {**overrides, **setting.overrides} or None,
        "fail_allocation": setting.fail_allocation,
        "precision": None if setting.precision == "native" else setting.precision,
        "rtol": case.rtol,
        "atol": case.atol,
        "allow": list(map(str, case.allow)) or None,
    }
    lines = ["testing.check_case(", f"    {case.operator!r},", f"    {reference},"]
    lines += [f"    {key}={code.literal(v)}," for key, v in arguments.items() if v is not None]
    if in_script:
        lines.insert(0, "# Put this in place of the call of check_kernel.")
    return "\n".join([*sorted(code.imports), "", *lines, ")"])


class _Snippet:
    """Writes values as Python, and gathers the imports that they need."""

    def __init__(self) -> None:
        self.imports = {"from xpusim import testing"}

    def literal(self, value: Any) -> str:
        if isinstance(value, Enum | DeviceSpec | DType):
            return self._instance(value)
        if isinstance(value, np.dtype):
            return self._numpy(f"dtype({value.name!r})")
        if isinstance(value, np.generic):
            return self._array(np.asarray(value)) + "[()]"
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, Mapping):
            pairs = (f"{self.literal(key)}: {self.literal(each)}" for key, each in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self.literal, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(self.literal, value))}{',' * (len(value) == 1)})"
        if callable(value) and _importable(value):
            self.imports.add(f"import {value.__module__}")
            return f"{value.__module__}.{value.__qualname__}"
        return repr(value)

    def _instance(self, value: Enum | DeviceSpec | DType) -> str:
        if isinstance(value, DType):
            self.imports.add("from xpusim.memory import as_dtype")
            return f"as_dtype({value.name!r})"
        kind = type(value)
        if _importable(kind):
            self.imports.add(f"from {kind.__module__} import {kind.__name__}")
        if isinstance(value, Enum):
            return f"{kind.__name__}.{value.name}"
        return f"{kind.__name__}.model_validate({self.literal(_fields(value))})"

    def _array(self, array: Array) -> str:
        if array.dtype.name == "bfloat16":
            return self._array(array.astype(np.float32))
        if array.size > _MOST_PRINTED:
            with NamedTemporaryFile(prefix="xpusim-case-", suffix=".npy", delete=False) as file:
                np.save(file, array)
            return self._numpy(f"load({file.name!r})")
        if not array.size:
            return self._numpy(f"empty({array.shape}, {array.dtype.name!r})")
        return self._numpy(f"array({self.literal(array.tolist())}, {array.dtype.name!r})")

    def _numpy(self, call: str) -> str:
        self.imports.add("import numpy as np")
        return f"np.{call}"


def _by_name(device: DeviceSpec | str) -> tuple[DeviceSpec | str, Mapping[str, object]]:
    """A spec as a built-in's name and overrides, if that is all it is."""
    if not isinstance(device, DeviceSpec):
        return str(device), {}
    if device.name in builtin_names():
        with suppress(SpecError):
            if _fields(load_spec(device.name, device.overrides)) == _fields(device):
                return device.name, device.overrides
    return device, {}


def _fields(spec: DeviceSpec) -> dict[str, Any]:
    return spec.model_dump(exclude_none=True, exclude={"origins"})


def _module(function: Callable[..., Any]) -> object:
    return sys.modules.get(getattr(function, "__module__", None) or "")


def _importable(function: Callable[..., Any]) -> bool:
    module = getattr(function, "__module__", None)
    at_top_level = hasattr(_module(function), getattr(function, "__qualname__", "?"))
    return at_top_level and module != "__main__" and not str(module).startswith(MODULE_PREFIX)
