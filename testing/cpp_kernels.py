"""A Paddle kernel in C++, registered as an operator for as long as it is being checked."""

import inspect
import keyword
import os
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument, XPUContext
from xpusim.frontends.cpp.paddle.driven import DrivenKernel, Output, Outputs
from xpusim.frontends.cpp.paddle.library import Source
from xpusim.kernels.dispatch import register
from xpusim.kernels.registry import REGISTRY, Backend
from xpusim.memory import DType, as_dtype
from xpusim.memory.dtypes import ALL_DTYPES
from xpusim.runner.scripts import MODULE_PREFIX
from xpusim.testing.operands import grouped

P = ParamSpec("P")
R = TypeVar("R")

# It gives the reference's result for the running case, which has the shapes of the outputs.
EXPECTED: ContextVar[Callable[[], Any]] = ContextVar("expected")
_FOR_ALL_TYPES = ("float32", "float16", "int32", "int64", "bool")


def also_for_cpp(check: Callable[P, R]) -> Callable[P, R]:
    """Let the `operator` of a check be a C++ file, as `kernel.cc` or `kernels.cc:name`."""

    @wraps(check)
    def checking(*args: P.args, **kwargs: P.kwargs) -> R:
        __tracebackhide__ = True
        operator = args[0] if args else kwargs.get("operator")
        if not (isinstance(operator, str | os.PathLike) and Source.of(str(operator)).is_cpp):
            return check(*args, **kwargs)
        with _registered(str(operator), fixed=kwargs.get("dtypes") or ()):  # type: ignore[arg-type]
            return check(*args, **kwargs)

    return checking


@contextmanager
def _registered(name: str, fixed: Container[str]) -> Iterator[None]:
    with DrivenKernel(Source.of(name)) as driven, REGISTRY.temporary():
        registered = driven.kernel.dtypes or _FOR_ALL_TYPES
        for dtype in (each for each in ALL_DTYPES if each.name in registered):
            function = _as_function(driven, dtype, fixed)
            register(name, Backend.XPU, dtypes=[dtype], outputs=list(_outputs(driven)))(function)
        yield


def _outputs(driven: DrivenKernel) -> dict[str, bool]:
    """Whether each is a list."""
    pairs = zip(driven.kernel.names, driven.kernel.roles, strict=True)
    return {name: "list" in role for name, role in pairs if "output" in role}


def _as_function(driven: DrivenKernel, dtype: DType, fixed: Container[str]) -> Callable[..., Any]:
    kernel, outputs = driven.kernel, _outputs(driven)
    roles = dict(zip(kernel.names, kernel.roles, strict=True))
    spelt = {name: name + "_" * keyword.iskeyword(name) for name in roles}

    def function(ctx: XPUContext, /, **given: Any) -> Any:
        expected = EXPECTED.get()()
        wanted = _wanted(expected, outputs, dtype)
        arguments = {name: given.get(spelling) for name, spelling in spelt.items()}
        results = grouped(driven.call(ctx, dtype, arguments, wanted), wanted)
        if isinstance(expected, tuple):  # the results are matched by their places
            return {n: results[n] if n in results else ctx.empty([0]) for n in outputs}
        return results if isinstance(expected, Mapping) else _only(results, expected)

    # An operator's type is that of its first input, so one whose type is fixed comes later.
    inputs = [name for name in roles if "input" in roles[name]]
    inputs.sort(key=lambda name: ("optional" in roles[name], spelt[name] in fixed))
    positional, named = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)]
    for name in inputs:
        default = None if "optional" in roles[name] else inspect.Parameter.empty
        parameters.append(inspect.Parameter(spelt[name], positional, default=default))
    parameters += [inspect.Parameter(spelt[n], named) for n in roles if roles[n] == "attribute"]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__module__, function.__annotations__ = MODULE_PREFIX + kernel.name, {}
    return function


def _only(results: dict[str, Any], expected: Any) -> Any:
    """A reference that gives a list is matched with a list."""
    first = next(iter(results.values()))
    return first if isinstance(expected, list) and isinstance(first, list) else results


def _wanted(expected: Any, outputs: Mapping[str, bool], dtype: DType) -> Outputs:
    """The reference gives the first output, the first few, or some by name."""
    if not outputs:
        raise InvalidArgument("The kernel has no outputs, so there is nothing to compare.")
    if not isinstance(expected, Mapping):
        is_several = isinstance(expected, list) and not next(iter(outputs.values()))
        values = expected if is_several or isinstance(expected, tuple) else [expected]
        expected = dict(zip(outputs, values, strict=False))
    for name in expected.keys() - outputs.keys():
        raise InvalidArgument(f"The kernel has no output '{name}'. {suggest(name, outputs)}")

    def output(value: Any) -> Output:
        array = np.asarray(value)
        own = as_dtype(array.dtype)
        return Output(array.shape, dtype if own.is_float and dtype.is_float else own)

    return {
        name: list(map(output, value)) if outputs[name] else output(value)
        for name, value in expected.items()
        if value is not None
    }
