"""The launch behind `matmul`, `linear` and `conv2d`, at the precision that the device has."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeGuard

from xpusim.configs.errors import suggest
from xpusim.devices import (
    Context,
    Guard,
    InvalidArgument,
    XPUContext,
    enforce_not_null,
    enforce_success,
    xdnn,
)
from xpusim.devices.vendor.cuda import rounds_to_tf32
from xpusim.devices.vendor.xdnn.engine import int16_product
from xpusim.kernels.enforce import enforce
from xpusim.memory import Buffer, DType, Region, Tensor, float16, float32, int8, int16, int32
from xpusim.numerics.activations import ACTIVATIONS, apply_epilogue, canonical_name
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.products import (
    Int16Operand,
    native_sums,
)
from xpusim.sim import Convolution, Gemm, Streaming


@dataclass(frozen=True, slots=True)
class Epilogue:
    """What is done to the sums before they are stored. Its operands broadcast to them."""

    bias: Region | None = None
    residual: Region | None = None
    activation: str = "identity"
    parameters: Sequence[float] = ()


def sum_type(factors: DType) -> DType:
    """The type of the result, and so of a bias or a residual."""
    return int32 if factors == int8 else factors


def checked_activation(activation: str, parameters: Sequence[float], factors: DType) -> str:
    name = canonical_name(activation.lower())
    if name not in ACTIVATIONS:
        raise InvalidArgument(f"There is no activation '{name}'. {suggest(name, ACTIVATIONS)}")
    enforce(
        factors.is_float or name in ("identity", "relu"),
        f"Integer sums take the activation identity or relu, not {name}; cast them first.",
    )
    most = len(ACTIVATIONS[name].defaults)
    enforce(
        len(parameters) <= most,
        f"{name} takes {most or 'no'} activation_params, not {list(parameters)}.",
    )
    return name


def submit_product(
    ctx: Context,
    name: str,
    work: Gemm | Convolution,
    contract: Callable[..., Array],
    a: Region,
    b: Region,
    out: Region,
    epilogue: Epilogue,
    *,
    b_is_weight: bool,
    b_max: Buffer | None = None,
    routes: Mapping[str, Tensor | None] | None = None,
) -> None:
    """`work` is the product as it was asked for; the device decides on TF32 and int16.

    `b_max` spares the findmax of a weight that is multiplied many times. `routes` say which rows
    meet which matrix, and `contract` gets their values by name.
    """
    if out.size == 0:
        return
    rounds = ctx.device.precision != "float32"
    activation, parameters = epilogue.activation, tuple(epilogue.parameters)
    if work.tf32 and not rounds_to_tf32(ctx, work.dtype):
        work = replace(work, tf32=False)

    def compute(**arrays: Array) -> None:
        left, right = arrays[work.a], arrays[work.b]
        product = partial(contract, **{name: arrays[name] for name in routes or ()})

        def finish(sums: Array, out: Array | None = None) -> Array:
            return apply_epilogue(
                sums, arrays["bias"], arrays["residual"], activation, parameters, out
            )

        if work.dtype == int16 and rounds:
            operands = {
                work.a: Int16Operand.of(left, arrays["a_max"]),
                work.b: Int16Operand.of(right, arrays["b_max"]),
            }
            arrays["out"][...] = int16_product(product, operands, finish, _row_axes(work))
        else:
            finish(native_sums(product, left, right, work.tf32), arrays["out"])

    def submit(launch: Gemm | Convolution | Streaming, **maxima: Buffer) -> None:
        reads = {work.a: a, work.b: b, "bias": epilogue.bias, "residual": epilogue.residual}
        operands = {**reads, **maxima, **(routes or {})}
        ctx.submit(name, reads=operands, writes={"out": out}, work=launch, compute=compute)

    if a.size == 0:  # nothing to multiply: only the epilogue is left
        submit(Streaming(out.size, out.dtype))
    elif multiplies_in_int16(ctx, work.dtype):
        work = replace(work, dtype=int16)
        with ctx.guard() as guard:
            if b_max is None:
                with ctx.preparing() if b_is_weight else nullcontext():
                    b_max = find_max(ctx, guard, b, work.b)
            submit(work, a_max=find_max(ctx, guard, a, work.a), b_max=b_max)
    else:
        submit(work)


def _row_axes(work: Gemm | Convolution) -> Shape:
    return (1, 2, 3) if isinstance(work, Convolution) else (-2,) if work.trans_a else (-1,)


def multiplies_in_int16(ctx: Context, dtype: DType) -> TypeGuard[XPUContext]:
    """Whether its matrix engines have no float multiplier, and so round this type to int16."""
    return (
        isinstance(ctx, XPUContext)
        and dtype in (float32, float16)
        and not ctx.spec.sdnn.macs_per_cycle.float32
    )


def can_scale(ctx: Context, view: Tensor) -> bool:
    """False where a product would need the max of a view with gaps, which findmax cannot skip."""
    return not multiplies_in_int16(ctx, view.dtype) or view.strided.is_dense


def find_max(ctx: XPUContext, guard: Guard, operand: Region, name: str) -> Buffer:
    scratch = guard.alloc_l3_or_gm(ctx.spec.max_buffer_floats, float32, f"{name}_max")
    maximum = enforce_not_null(scratch, guard.shortage)
    enforce_success(xdnn.findmax(ctx, operand.buffer, maximum, operand.size))
    return maximum
