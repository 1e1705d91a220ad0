"""The values of inputs that are drawn from a range, or derived from other inputs."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.memory import DType, as_dtype, float32
from xpusim.numerics.arrays import Array
from xpusim.testing.cases import Case
from xpusim.testing.coverage import Gap, Skipped
from xpusim.testing.operands import flat, grouped

Bounds: TypeAlias = range | int | str | tuple[float | str, float | str]
RangeRule: TypeAlias = Bounds | Callable[..., Bounds]


def call_with(function: Callable[..., Any], known: Mapping[str, object]) -> Any:
    """Call a rule with the dimensions, attributes and inputs that its parameters name."""
    parameters = inspect.signature(function).parameters.values()
    for p in parameters:
        required = p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        if required and p.name not in known:
            raise InvalidArgument(
                f"A rule takes '{p.name}', which is not known to it. {suggest(p.name, known)}"
            )
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return function(**known)
    return function(**{p.name: known[p.name] for p in parameters if p.name in known})


def with_ranges(
    case: Case, ranges: Mapping[str, RangeRule], known: Mapping[str, Any], seed: int
) -> Case:
    generator = np.random.default_rng(seed)
    for name, rule in ranges.items():
        bounds = call_with(rule, {**known, **case.arguments}) if callable(rule) else rule
        values = {
            each: _draw(name, _ends(name, bounds, known), shape, case.dtype_of(name), generator)
            for each, shape in flat({name: case.shapes[name]}).items()
        }
        case = replace(case, values={**case.values, **values})
    return case


def with_derived(
    case: Case, derived: Mapping[str, Callable[..., Any]], known: Mapping[str, Any]
) -> Case:
    """Derived values are kept unrounded, for the run at full precision."""
    arguments = case.arguments if derived else {}
    for name, rule in derived.items():
        try:
            result = call_with(rule, {**known, **arguments})
        except InvalidArgument:
            raise
        except ValueError as error:
            raise Skipped(Gap.REFUSED, str(error)) from None
        declared = case.shapes.get(name)
        is_list = isinstance(result, list | tuple) and (
            isinstance(declared, list) or any(isinstance(each, np.ndarray) for each in result)
        )
        arrays = [np.array(each) for each in (result if is_list else [result])]
        if any(array.dtype.kind in "OUSc" for array in arrays):
            raise InvalidArgument(f"derived['{name}'] must return real numbers, not {result!r}.")
        shape = [array.shape for array in arrays] if is_list else arrays[0].shape
        if declared not in (None, shape):
            raise InvalidArgument(
                f"derived['{name}'] has shape {shape}, but `shapes` gives it {declared}. Mend "
                "the function, or leave the input out of `shapes`."
            )
        dtypes, own = dict(case.dtypes), as_dtype(arrays[0].dtype)
        if declared is None and own.is_float != case.dtype.is_float:
            dtypes.setdefault(name, float32 if own.is_float else own)
        values = flat({name: arrays if is_list else arrays[0]})
        shapes = {**case.shapes, name: shape}
        case = replace(case, shapes=shapes, dtypes=dtypes, values={**case.values, **values})
        arguments = arguments | grouped({n: v.copy() for n, v in values.items()}, {name: shape})
    return case


def _ends(name: str, bounds: Any, known: Mapping[str, Any]) -> tuple[float, float] | range:
    if isinstance(bounds, range):
        return bounds
    pair: Any = (0, bounds) if isinstance(bounds, str | int | np.integer) else bounds
    if isinstance(pair, tuple | list) and len(pair) == 2:
        for end in pair:
            if isinstance(end, str) and end not in known:
                raise InvalidArgument(
                    f"ranges['{name}'] names '{end}', which is no dimension or attribute. "
                    f"{suggest(end, known)} For arithmetic, use a function: lambda n: (-n, n)."
                )
        low, high = (known[end] if isinstance(end, str) else end for end in pair)
        if all(isinstance(end, int | float | np.number) for end in (low, high)):
            return low, high
    raise InvalidArgument(
        f"ranges['{name}'] must be (low, high), a range or a function that returns one, "
        f"not {bounds!r}."
    )


def _draw(
    name: str,
    ends: tuple[float, float] | range,
    shape: tuple[int, ...],
    dtype: DType,
    generator: np.random.Generator,
) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype.numpy)
    unfit = InvalidArgument(f"ranges['{name}'] is {ends}, which {dtype} cannot hold.")
    if not isinstance(ends, range):
        if not all(map(math.isfinite, ends)):
            raise unfit
        if not dtype.is_float:
            ends = range(math.ceil(ends[0]), math.ceil(ends[1]))
    if not (ends if isinstance(ends, range) else ends[0] < ends[1]):
        raise Skipped(Gap.RANGE)
    low, high = sorted((ends[0], ends[-1]))
    if not (holds(dtype, low) and holds(dtype, high)):
        raise unfit
    if isinstance(ends, range):
        numbers = _whole_numbers(ends, math.prod(shape), generator)
        return np.array(numbers, np.float64 if dtype.is_float else dtype.numpy).reshape(shape)
    values = np.asarray(generator.uniform(low, high, shape)).astype(dtype.numpy).astype(np.float64)
    # Rounding to a narrow type can carry a value over an end.
    inside = np.where((low <= values) & (values < high), values, (low + high) / 2)
    return inside.astype(dtype.numpy).astype(np.float64)


def _whole_numbers(choices: range, count: int, generator: np.random.Generator) -> list[int]:
    last = (choices[-1] - choices[0]) // choices.step
    steps = generator.integers(0, last, count, np.uint64, endpoint=True)
    # Off-by-one faults show at the ends, which chance seldom draws from a wide range.
    if count > 2:
        steps[generator.choice(count, 2, replace=False)] = np.array([0, last], np.uint64)
    return [choices[step] for step in steps.tolist()]


def holds(dtype: DType, number: float) -> bool:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return bool(np.isfinite(np.array(float(number)).astype(dtype.numpy)))
    if dtype.name == "bool":
        return number in (0, 1)
    return np.iinfo(dtype.numpy).min <= number <= np.iinfo(dtype.numpy).max
