"""Running one case of a kernel against its reference."""

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpusim.configs import DeviceSpec, XpusimError
from xpusim.devices import (
    Context,
    CUDAError,
    External,
    InvalidArgument,
    ResourceExhausted,
    XDNNError,
    XPUError,
    create,
)
from xpusim.devices.checks.values import default_rtol, difference
from xpusim.devices.device import Precision
from xpusim.devices.numerics.random import fill_random
from xpusim.kernels.dispatch import search_order
from xpusim.kernels.registry import REGISTRY
from xpusim.memory import DType, Tensor, as_dtype, float32
from xpusim.memory.dtypes import Array, DTypeLike
from xpusim.memory.sites import raising_site
from xpusim.reports import summarize
from xpusim.runner.targets import OperatorTarget
from xpusim.sim import Streaming

_NO_MEMORY = (XDNNError.NO_ENOUGH_WORKSPACE, XPUError.NOMEM, CUDAError.MEMORY_ALLOCATION)

Operator = str | Callable[..., Any]
Reference = Callable[..., Any]


class KernelMismatch(AssertionError):
    """A kernel gave a wrong result, a finding or an exception."""


def operator_name(operator: Operator) -> str:
    name: str | None = (
        operator if isinstance(operator, str) else vars(operator).get("operator_name")
    )
    if name is None:
        raise InvalidArgument(
            f"{operator!r} is not an operator; decorate it with kernels.register."
        )
    return name


@dataclass(frozen=True)
class Case:
    """One set of inputs and attributes. `dtypes` are those of inputs that differ from `dtype`."""

    operator: str
    reference: Reference
    shapes: Mapping[str, Sequence[int]]
    dtype: DType
    dtypes: Mapping[str, DType]
    attrs: Mapping[str, object]
    rtol: float | None
    atol: float | None
    allow: Sequence[str]

    @cached_property
    def inputs(self) -> dict[str, Array]:
        inputs = {}
        for seed, (name, shape) in enumerate(self.shapes.items()):
            inputs[name] = np.empty(shape, self.dtypes.get(name, self.dtype).numpy)
            fill_random(inputs[name], seed)
        return inputs

    @cached_property
    def expected(self) -> Any:
        """The reference's result, from the very values that the kernel gets, in float64."""
        wide = {
            name: array.astype(np.float64 if as_dtype(array.dtype).is_float else array.dtype)
            for name, array in self.inputs.items()
        }
        return self.reference(**wide, **self.attrs)


@dataclass(frozen=True)
class Setting:
    """The device that a case runs on, and what is done to it."""

    device: DeviceSpec | str
    overrides: Mapping[str, object] = field(default_factory=dict)
    fail_allocation: int | None = None
    precision: Precision = "native"


@dataclass(frozen=True)
class Outcome:
    """`problem` is None for a pass; `gave_up` marks a clean error for want of memory."""

    problem: str | None = None
    wrong_values: bool = False
    gave_up: bool = False
    allocations: int = 0
    l3_bytes: int = 0


def attempt(case: Case, setting: Setting, spec: DeviceSpec | None = None) -> Outcome:
    """Run a case. `spec` is the setting's device with its overrides, if that is at hand."""
    device, overrides = (spec, None) if spec else (setting.device, setting.overrides)
    ctx: Context = create(device, overrides, checks="collect", precision=setting.precision)
    widen = setting.precision == "float32" and _takes_float32(ctx, case.operator)
    inputs = {
        name: ctx.to_device(
            array.astype(np.float32) if widen and _is_narrow(array) else array, name=name
        )
        for name, array in case.inputs.items()
    }
    before = ctx.device.allocation_requests
    if setting.fail_allocation:
        ctx.device.fail_allocation(setting.fail_allocation)
    error, results, changed = None, {}, []
    with ctx.allow(*case.allow):
        try:
            with ctx:
                outputs = OperatorTarget(case.operator).call(ctx, inputs | dict(case.attrs))
                results = _read_back(ctx, outputs)
                changed = _changed_inputs(case, inputs, outputs)
        except Exception as caught:
            error = caught
            ctx.checks.finish()
    outcome = Outcome(allocations=ctx.device.allocation_requests - before)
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
            if isinstance(error, XpusimError)
            else traceback.format_exception_only(error)[0].strip()
        )
        return replace(outcome, problem=f"It raised {text}\n  at {raising_site(error)}")
    if changed:
        return replace(
            outcome, problem=f"It overwrote its input '{changed[0]}', and did not return it."
        )
    if problem := _compare(case, results):
        return replace(outcome, problem=problem, wrong_values=True)
    if ctx.kind == "xpu" and not (setting.overrides or setting.fail_allocation):
        return replace(outcome, l3_bytes=summarize(ctx).memory["l3"].peak_bytes)
    return outcome


def diagnose(case: Case, setting: Setting, outcome: Outcome) -> str:
    """The problem, and for wrong values whether full precision cures them."""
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
    if any(map(_is_narrow, case.inputs.values())) and not _takes_float32(ctx, case.operator):
        return (
            f"{outcome.problem}\nRegister it for float32 too, to tell rounding from a logic error."
        )
    return f"{outcome.problem}\nIt fails at full precision too, which points to a logic error."


def check_case(
    operator: Operator,
    reference: Reference,
    *,
    device: DeviceSpec | str,
    shapes: Mapping[str, Sequence[int]],
    dtype: DTypeLike = float32,
    dtypes: Mapping[str, DTypeLike] | None = None,
    attrs: Mapping[str, object] | None = None,
    overrides: Mapping[str, object] | None = None,
    fail_allocation: int | None = None,
    precision: Precision = "native",
    rtol: float | None = None,
    atol: float | None = None,
    allow: Iterable[str] = (),
) -> None:
    """Check one case, as `check_kernel` prints it. Raises KernelMismatch if it fails."""
    __tracebackhide__ = True
    others = {name: as_dtype(each) for name, each in (dtypes or {}).items()}
    name = operator_name(operator)
    case = Case(
        name, reference, shapes, as_dtype(dtype), others, attrs or {}, rtol, atol, list(allow)
    )
    setting = Setting(device, overrides or {}, fail_allocation, precision)
    if (outcome := attempt(case, setting)).problem:
        raise KernelMismatch(diagnose(case, setting, outcome))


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
        and not np.array_equal(tensor.numpy(), case.inputs[name])
    ]


def _is_narrow(array: Array) -> bool:
    return as_dtype(array.dtype).is_float and array.itemsize < 4


def _takes_float32(ctx: Context, name: str) -> bool:
    return any(key.dtype == float32 for key in REGISTRY.reachable(name, search_order(ctx, name)))


def _compare(case: Case, results: Mapping[str, Array]) -> str | None:
    """A reference gives the first output, the first few, or some by name."""
    expected = case.expected
    if not isinstance(expected, Mapping):
        values = expected if isinstance(expected, tuple) else (expected,)
        if len(values) > len(results):
            return f"It gave {len(results)} outputs, but the reference gave {len(values)}."
        expected = dict(zip(results, values, strict=False))
    for name, wanted in expected.items():
        if name not in results:
            return f"It has no output '{name}', only {', '.join(results)}."
        # A result in a narrower type than the inputs' does not earn a looser tolerance.
        rtol = case.rtol
        if rtol is None and case.dtype.is_float:
            rtol = min(default_rtol(case.dtype), default_rtol(as_dtype(results[name].dtype)))
        # Inputs are of order one, so a result that cancels to near zero is judged on that scale.
        if problem := difference(results[name], wanted, rtol, case.atol, least_peak=1):
            return f"'{name}' {problem}."
    return None
