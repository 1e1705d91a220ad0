"""Running one case of a kernel against its reference."""

import os
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xpusim.configs import DeviceSpec, XpusimError
from xpusim.devices import (
    Context,
    CUDAError,
    External,
    InvalidArgument,
    PreconditionNotMet,
    ResourceExhausted,
    XDNNError,
    XPUError,
    create,
)
from xpusim.devices.device import Precision
from xpusim.frontends.cpp.paddle.driven import KernelRaised
from xpusim.kernels.dispatch import candidates, dispatch
from xpusim.memory import DType, Tensor, as_dtype, float32
from xpusim.memory.dtypes import DTypeLike
from xpusim.memory.origins import raising_site
from xpusim.numerics.arrays import Array
from xpusim.numerics.random import fill_random
from xpusim.reports import summarize
from xpusim.sim import Streaming
from xpusim.testing.aliasing import Alias, Aliasing, declared_aliases, each_tensor
from xpusim.testing.comparison import compare
from xpusim.testing.coverage import Gap
from xpusim.testing.cpp_kernels import EXPECTED, also_for_cpp
from xpusim.testing.operands import Shapes, flat, grouped, named_outputs, parameter_of

_NO_MEMORY = (XDNNError.NO_ENOUGH_WORKSPACE, XPUError.NOMEM, CUDAError.MEMORY_ALLOCATION)

Operator = str | os.PathLike[str] | Callable[..., Any]
Reference = Callable[..., Any]


class KernelMismatch(AssertionError):
    """A kernel gave a wrong result, a finding or an exception."""


def operator_name(operator: Operator) -> str:
    name: str | None = (
        vars(operator).get("operator_name") if callable(operator) else os.fspath(operator)
    )
    if name is None:
        raise InvalidArgument(
            f"{operator!r} is not an operator; decorate it with kernels.register."
        )
    return name


@dataclass(frozen=True)
class Case:
    """One set of inputs and attributes.

    `dtypes` and `values` are those of inputs that differ from `dtype`, or are not random.
    """

    operator: str
    reference: Reference
    shapes: Shapes
    dtype: DType
    dtypes: Mapping[str, DType]
    attrs: Mapping[str, object]
    rtol: float | None
    atol: float | None
    allow: Sequence[str]
    values: Mapping[str, Array] = field(default_factory=dict)
    # Whether narrow floats are stored as float32.
    wide: bool = False

    def dtype_of(self, name: str) -> DType:
        return self.dtypes.get(parameter_of(name), self.dtype)

    @cached_property
    def inputs(self) -> dict[str, Array]:
        inputs = {}
        for seed, (name, shape) in enumerate(flat(self.shapes).items()):
            dtype = self.dtype_of(name)
            if (array := self.values.get(name)) is None:
                fill_random(array := np.empty(shape, dtype.numpy), seed)
            inputs[name] = array.astype(
                (float32 if self.wide and _is_narrow(dtype) else dtype).numpy
            )
        return inputs

    @property
    def arguments(self) -> dict[str, Any]:
        """Copies of the very values that the kernel gets, with floats in float64."""
        copies = {
            name: array.astype(np.float64 if as_dtype(array.dtype).is_float else array.dtype)
            for name, array in self.inputs.items()
        }
        return grouped(copies, self.shapes)

    @cached_property
    def expected(self) -> Any:
        try:
            expected = self.reference(**self.arguments, **self.attrs)
        except IndexError as error:
            if isinstance(error, ValueError):  # NumPy's AxisError refuses a case like any other
                raise
            raise IndexError(
                f"The reference raised IndexError: {str(error).rstrip('.')}. An index input needs "
                'a type and a range, such as dtypes={"index": "int64"}, ranges={"index": (0, "n")}.'
            ) from error
        if expected is None:
            raise PreconditionNotMet("The reference returned None; return the expected output.")
        return expected

    @cached_property
    def widened(self) -> "Case":
        return replace(self, wide=True)

    def sharing(self, source: str, other: str) -> "Case":
        """The case in which another input holds the source's values."""
        values = self.values.get(source, self.inputs[source]).reshape(self.inputs[other].shape)
        return replace(self, values={**self.values, other: values})


@dataclass(frozen=True)
class Setting:
    """The device that a case runs on, and what is done to it."""

    device: DeviceSpec | str
    overrides: Mapping[str, object] = field(default_factory=dict)
    fail_allocation: int | None = None
    precision: Precision = "native"
    alias: Alias | None = None


@dataclass(frozen=True)
class CaseOutcome:
    """`problem` is None for a pass; `gave_up` marks a clean error for want of memory."""

    problem: str | None = None
    wrong_values: bool = False
    gave_up: bool = False
    allocations: int = 0
    l3_bytes: int = 0
    # The case as it ran, perhaps widened or with two inputs made one.
    case: Case | None = None
    # Each output, with None if its values were really compared.
    gaps: Mapping[str, Gap | None] = field(default_factory=dict)
    built_in: bool = False
    # Why the setting's alias could not be made, so that nothing ran.
    not_aliased: str | None = None


def attempt(case: Case, setting: Setting, spec: DeviceSpec | None = None) -> CaseOutcome:
    """Run a case. `spec` is the setting's device with its overrides, if that is at hand."""
    if setting.alias is None:
        return _run(case, setting, spec)
    aliasing = Aliasing(setting.alias)
    first = _run(case, setting, spec, aliasing)
    if aliasing.obstacle:
        return replace(first, not_aliased=aliasing.obstacle)
    if isinstance(aliasing.origin, str):
        case = case.sharing(setting.alias.source, aliasing.origin)
        try:
            _ = case.expected
        except ValueError as error:
            return CaseOutcome(not_aliased=f"the reference raised ValueError: {error}")
    return _run(case, setting, spec, aliasing)


def _run(
    case: Case, setting: Setting, spec: DeviceSpec | None, aliasing: Aliasing | None = None
) -> CaseOutcome:
    device, overrides = (spec, None) if spec else (setting.device, setting.overrides)
    ctx: Context = create(device, overrides, checks="collect", precision=setting.precision)
    if setting.precision == "float32" and _has_narrow(case) and _takes_float32(ctx, case.operator):
        case = case.widened
    inputs = {name: ctx.to_device(array, name=name) for name, array in case.inputs.items()}
    before = ctx.device.allocation_requests
    if setting.fail_allocation:
        ctx.device.fail_allocation(setting.fail_allocation)
    error, results, changed = None, {}, []
    token = EXPECTED.set(lambda: case.expected)
    with ctx.allow(*case.allow), aliasing.applied_to(case.operator) if aliasing else nullcontext():
        try:
            with ctx:
                arguments = {**grouped(inputs, case.shapes), **case.attrs}
                kernel, result = dispatch(ctx, case.operator, (), arguments)
                outputs = named_outputs(result, kernel.outputs)
                results = _read_back(ctx, outputs)
                changed = _changed_inputs(case, inputs, outputs)
        except Exception as caught:
            error = caught
            ctx.checks.finish()
        finally:
            EXPECTED.reset(token)
    outcome = CaseOutcome(allocations=ctx.device.allocation_requests - before, case=case)
    if findings := ctx.checks.errors:
        return replace(outcome, problem=str(findings[0]))
    out_of_memory = isinstance(error, ResourceExhausted) or (
        isinstance(error, External) and any(error.status is code for code in _NO_MEMORY)
    )
    if out_of_memory and ctx.device.failed_allocations:
        return replace(outcome, gave_up=True)
    if error is not None:
        text = (
            error
            if isinstance(error, XpusimError | KernelRaised)
            else traceback.format_exception_only(error)[0].strip()
        )
        where = "" if isinstance(error, KernelRaised) else f"\n  at {raising_site(error)}"
        return replace(outcome, problem=f"It raised {text}{where}")
    if changed:
        return replace(
            outcome, problem=f"It overwrote its input '{changed[0]}', and did not return it."
        )
    comparison = compare(
        results,
        case.expected,
        is_list=isinstance(result, list),
        dtype=case.dtype,
        rtol=case.rtol,
        atol=case.atol,
    )
    if comparison.problem:
        return replace(outcome, problem=comparison.problem, wrong_values=True)
    outcome = replace(outcome, gaps=comparison.gaps, built_in=kernel.built_in)
    if ctx.kind == "xpu" and not (setting.overrides or setting.fail_allocation):
        return replace(outcome, l3_bytes=summarize(ctx).memory["l3"].peak_bytes)
    return outcome


def diagnose(case: Case, setting: Setting, outcome: CaseOutcome) -> str:
    """The problem, and for wrong values whether full precision cures them."""
    if setting.alias and not outcome.not_aliased:
        source, target = setting.alias
        return (
            f"{outcome.problem}\nIn place, writing '{target}' changes '{source}'. Read each "
            "element of it before that, or take the pair out of `inplace`."
        )
    if not outcome.wrong_values:
        return str(outcome.problem)
    if (
        setting.precision == "native"
        and attempt(case, replace(setting, precision="float32")).problem is None
    ):
        cause = (
            f"rounding, or a bug in its {case.dtype} path"
            if case.dtype.itemsize < 4
            else "rounding"
        )
        return f"{outcome.problem}\nAt full precision it passes, so this is {cause}."
    ctx = create(setting.device, values=False)
    if _has_narrow(case) and not _takes_float32(ctx, case.operator):
        return (
            f"{outcome.problem}\nRegister it for float32 too, to tell rounding from a logic error."
        )
    verdict = f"{outcome.problem}\nIt fails at full precision too, which points to a logic error."
    for name in case.shapes:
        if f"{name}_grad" in case.shapes and name not in map(parameter_of, case.values):
            return (
                f"{verdict} But '{name}' was drawn at random: if it is a forward output, compute "
                f"it from the other inputs with derived={{'{name}': lambda x: ...}}."
            )
    return verdict


@also_for_cpp
def check_case(
    operator: Operator,
    reference: Reference,
    *,
    device: DeviceSpec | str,
    shapes: Mapping[str, Sequence[int] | Sequence[Sequence[int]]],
    dtype: DTypeLike = float32,
    dtypes: Mapping[str, DTypeLike] | None = None,
    attrs: Mapping[str, object] | None = None,
    overrides: Mapping[str, object] | None = None,
    fail_allocation: int | None = None,
    precision: Precision = "native",
    rtol: float | None = None,
    atol: float | None = None,
    allow: Iterable[str] = (),
    values: Mapping[str, ArrayLike] | None = None,
    inplace: Mapping[str, str] | None = None,
) -> None:
    """Check one case, such as one that `check_kernel` printed. A failure raises KernelMismatch.

    `values` has those of inputs that are not random. With `inplace`, it runs in place only.
    """
    __tracebackhide__ = True
    others = {name: as_dtype(each) for name, each in (dtypes or {}).items()}
    name, sizes = operator_name(operator), {key: _sizes(each) for key, each in shapes.items()}
    case = Case(name, reference, sizes, as_dtype(dtype), others, attrs or {}, rtol, atol, [*allow])
    case = replace(case, values={key: _given(case, key, v) for key, v in (values or {}).items()})
    declared = declared_aliases(inplace or {}, sizes)
    aliases: list[Alias | None] = [
        each for pair in declared for each in each_tensor(pair, sizes) or [pair]
    ]
    for alias in aliases or [None]:
        setting = Setting(device, overrides or {}, fail_allocation, precision, alias)
        if (outcome := attempt(case, setting)).problem:
            raise KernelMismatch(diagnose(case, setting, outcome))
        if alias and outcome.not_aliased:
            raise never_aliased(alias, outcome.not_aliased)
        if set(outcome.gaps.values()) <= {Gap.NOT_GIVEN} and not outcome.gave_up:
            raise PreconditionNotMet("The reference gave no output, so nothing was checked.")


def never_aliased(alias: Alias, obstacle: str) -> PreconditionNotMet:
    return PreconditionNotMet(
        f"'{alias.source}' and '{alias.target}' never shared memory, so working in place was not "
        f"checked: {obstacle}. Mend that, or take the pair out of `inplace`."
    )


def _sizes(shape: Sequence[Any]) -> tuple[int, ...] | list[tuple[int, ...]]:
    is_list = any(isinstance(each, Sequence) for each in shape)
    return [tuple(each) for each in shape] if is_list else tuple(shape)


def _given(case: Case, name: str, values: ArrayLike) -> Array:
    shapes, dtype = flat(case.shapes), case.dtype_of(name)
    if name not in shapes:
        raise InvalidArgument(f"`values` names '{name}', but the inputs are {', '.join(shapes)}.")
    array = np.asarray(values, np.float64 if dtype.is_float else dtype.numpy)
    if array.size != np.prod(shapes[name]):
        raise InvalidArgument(f"{array.size} values do not fill '{name}', of shape {shapes[name]}.")
    return array.reshape(shapes[name])


def _read_back(ctx: Context, outputs: Mapping[str, Tensor]) -> dict[str, Array]:
    """The next operator would read them on the caller's stream, with no wait of its own."""
    own = {name: each for name, each in outputs.items() if ctx.device.owns(each.buffer.allocation)}
    ctx.submit("the next operator", reads=own, work=Streaming(0, float32), compute=lambda **_: None)
    return {name: tensor.numpy() for name, tensor in outputs.items()}


def _changed_inputs(
    case: Case, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
) -> list[str]:
    returned = {tensor.buffer.allocation for tensor in outputs.values()}
    return [
        name
        for name, tensor in inputs.items()
        if tensor.buffer.allocation not in returned
        and tensor.numpy().tobytes() != case.inputs[name].tobytes()
    ]


def _is_narrow(dtype: DType) -> bool:
    return dtype.is_float and dtype.itemsize < 4


def _has_narrow(case: Case) -> bool:
    return any(_is_narrow(case.dtype_of(name)) for name in case.shapes)


def _takes_float32(ctx: Context, name: str) -> bool:
    return any(key.dtype == float32 for key in candidates(ctx, name).kernels)
