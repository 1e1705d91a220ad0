"""Several operators as one launch, in the way that runtimes fuse them around quantised tensors.

The values are those of the operators in turn. The cost is that of the one that is not pointwise,
with the others' arithmetic, and with the bytes of only what enters and leaves the chain.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpusim.devices import Context
from xpusim.devices.backends import unlimited_context
from xpusim.devices.copies import holding
from xpusim.devices.request import Request
from xpusim.kernels.dispatch import call, register
from xpusim.kernels.enforce import enforce
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE
from xpusim.kernels.transforms import tensors_in
from xpusim.memory import DType, Tensor
from xpusim.memory.dtypes import NARROW_DTYPES, float8_e4m3fn, int8, int16, uint8, uint16
from xpusim.numerics.arrays import Array
from xpusim.sim.work import Convolution, Gemm, Permutation, Reduction, Streaming, Work

Slots: TypeAlias = int | tuple[int, ...] | None
DEQUANTISE = "dequantize_linear"
PRODUCTS = (
    *("linear", "matmul", "grouped_matmul", "conv2d", "conv2d_transpose"),
    *("integer_matmul", "integer_conv2d"),
)
_SIGNED = {uint8: int8, uint16: int16}


class Step(NamedTuple):
    """A call. Its operands are numbered: first the chain's inputs, then each step's results."""

    op: str
    operands: tuple[Slots, ...]
    attrs: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True)
class Chain:
    """The last step's results are the chain's."""

    steps: tuple[Step, ...]


class _Factor(NamedTuple):
    """An operand of a product: the input that holds it, and how its scale runs along the sums."""

    slot: int
    levels: DType | None
    # The terms that share a scale; 0 if all do, and 1 if no integer engine could take them.
    block: int = 0


@register("fused_pass", EVERYWHERE, dtypes=(*ANY_TYPE, *NARROW_DTYPES))
def fused_pass(ctx: Context, x: Sequence[Tensor], *, chain: Any) -> list[Tensor]:
    """Operators with no product among them, in one launch. A model's passes write the chain."""
    return run_chain(ctx, x, chain)


@register("fused_product", EVERYWHERE, dtypes=(*ANY_TYPE, *NARROW_DTYPES))
def fused_product(ctx: Context, x: Sequence[Tensor], *, chain: Any) -> list[Tensor]:
    """A product and the operators around it, in one launch. A model's passes write the chain."""
    return run_chain(ctx, x, chain)


def run_chain(ctx: Context, inputs: Sequence[Tensor], chain: Chain) -> list[Tensor]:
    enforce(isinstance(chain, Chain), "Only a model's passes call this; use quantised_linear.")
    spec, precision = ctx.spec, ctx.device.precision
    plan = unlimited_context(spec, values=False, precision=precision)
    tensors = [holding(plan.empty(each.shape, each.dtype), None) for each in inputs]
    makers, launches = dict[int, Step](), list[tuple[Step, Request]]()
    requests = plan.device.system.requests = dict[int, Request]()
    for step, results in _calls(plan, chain, tensors):
        makers |= dict.fromkeys(range(len(tensors) - len(results), len(tensors)), step)
        launches += [(step, request) for request in requests.values()]
        requests.clear()
    outputs = [ctx.empty(each.shape, each.dtype, name="out") for each in results]
    if not outputs[0].size:
        return outputs
    step, main = max(launches, key=_weight)
    reads, name, work = {f"x{at}": x.region() for at, x in enumerate(inputs)}, main.name, main.work
    if isinstance(work, Gemm | Convolution):
        a, b = (_factor(step, side, makers, tensors) for side in (0, 1))
        a_name, b_name = f"x{a.slot}", "again" if a.slot == b.slot else f"x{b.slot}"
        for key, factor, access in zip((a_name, b_name), (a, b), main.accesses, strict=False):
            reads[key] = replace(inputs[factor.slot].region(), coverage=access.region.coverage)
        work = replace(_narrowed(ctx, work, a, b), a=a_name, b=b_name)
        if a.levels and b.levels:  # their products are exact, and not rounded to TF32 or int16
            precision = "float32"
        name = f"{name.removeprefix('integer_')}_{(b.levels or a.levels or work.dtype).name}"
    else:
        others = [each.work for _, each in launches if each is not main]
        work = _with_arithmetic(work, others, outputs[0].size)
    kinds = [(each.shape, each.dtype) for each in inputs]

    def compute(**arrays: Array) -> None:
        own = unlimited_context(spec, values=True, precision=precision)
        held = [holding(own.empty(*kind), arrays[f"x{at}"]) for at, kind in enumerate(kinds)]
        *_, (_, results) = _calls(own, chain, held)
        for at, each in enumerate(results):
            np.copyto(arrays[f"out{at}"], each.region().array())

    writes = {f"out{at}": each for at, each in enumerate(outputs)}
    ctx.submit(name, reads=reads, writes=writes, work=work, compute=compute)
    return outputs


def _calls(
    ctx: Context, chain: Chain, tensors: list[Tensor]
) -> Iterator[tuple[Step, list[Tensor]]]:
    """Each step's results, which are also added to `tensors`."""
    for step in chain.steps:
        operands: list[Any] = [
            at if at is None else tensors[at] if isinstance(at, int) else [tensors[i] for i in at]
            for at in step.operands
        ]
        if step.op == "reshape":
            results = [operands[0].reshape(dict(step.attrs)["shape"])]
        else:
            results = tensors_in(call(ctx, step.op, *operands, **dict(step.attrs)))
        for each in results:
            each.format = None  # a model means its axes as they stand
        tensors += results
        yield step, results


def _weight(launch: tuple[Step, Request]) -> tuple[int, bool, float]:
    """The launch that is highest in this order gives the chain its structure and its name."""
    (op, *_), work = launch[0], launch[1].work
    if isinstance(work, Streaming):
        return 0, "quanti" not in op, work.elements * (1 + work.ops)
    return 1 + isinstance(work, Gemm | Convolution), True, 0


def _with_arithmetic(work: Work, others: Sequence[Work], written: int) -> Work:
    ops = sum(each.elements * each.ops for each in others if isinstance(each, Streaming))
    if isinstance(work, Streaming):
        return replace(work, ops=work.ops + ops / max(1, work.elements))
    if isinstance(work, Reduction):
        elements = work.rows * work.length
        later = [each for each in others if isinstance(each, Reduction)]
        ops += sum(each.ops for each in later) * elements
        passes = max(work.passes, 1 + (len(later) or written == elements))
        return replace(work, ops=work.ops + ops / max(1, elements), passes=passes)
    if isinstance(work, Permutation):
        return replace(work, ops=work.ops + ops / max(1, int(np.prod(work.shape))))
    return work


def _factor(product: Step, side: int, makers: dict[int, Step], tensors: list[Tensor]) -> _Factor:
    slot, levels, block = product.operands[side], None, 0
    assert isinstance(slot, int)
    if (maker := makers.get(slot)) and maker.op == DEQUANTISE:
        stored, scale = (tensors[at] for at in maker.operands[:2] if isinstance(at, int))
        attrs, levels = dict(maker.attrs), stored.dtype
        axis, size = attrs.get("axis", 1) % max(1, stored.ndim), attrs.get("block_size", 0)
        is_kept = axis == _kept_axis(product, side, stored.ndim)
        if attrs.get("table"):
            block = 1
        elif scale.size > 1 and size:
            block = 1 if is_kept else size * (size < stored.shape[axis])
        elif scale.size > 1:
            block = int(not is_kept)
    while slot in makers:
        slot = makers[slot].operands[0]
        assert isinstance(slot, int)
    return _Factor(slot, levels, block)


def _kept_axis(product: Step, side: int, rank: int) -> int:
    """The axis of an operand that is not summed over."""
    if product.op.startswith("conv2d"):
        return int(side and product.op == "conv2d_transpose")
    attrs = dict(product.attrs)
    flags = ("transpose_y", "transpose_weight") if side else ("transpose_x",)
    return rank - 1 if any(map(attrs.get, flags)) != bool(side) else rank - 2


def _narrowed(ctx: Context, work: Gemm | Convolution, a: _Factor, b: _Factor) -> Gemm | Convolution:
    """The product in the narrowest type that its operands and the device allow."""
    machine, wanted = ctx.device.machine, _multipliers(a, b)
    engines = filter(None, (machine.matrix, machine.vector))
    had = {dtype for engine in engines for dtype in wanted if engine.supports(dtype)}
    dtype = next((each for each in wanted if each in had), work.dtype)
    if wanted and dtype is not wanted[0]:
        ctx.note(
            f"{ctx.spec.name} cannot multiply {wanted[0]}. Such operands stay narrow in memory, "
            f"and are widened to {dtype} inside each product."
        )
    is_narrow = dtype is not work.dtype or not work.dtype.is_float
    work = replace(work, dtype=dtype, tf32=work.tf32 and not is_narrow)
    # A runtime lays narrow operands out as its matrix engines read them.
    if isinstance(work, Convolution):
        return replace(work, channels_last=True)
    if is_narrow:
        work = replace(work, trans_a=False, trans_b=True, block_scaled=bool(a.block or b.block))
    return replace(work, b_dtype=b.levels if b.levels and b.levels.bits < dtype.bits else None)


def _multipliers(a: _Factor, b: _Factor) -> list[DType]:
    """The types in which their levels can be multiplied as they are, the best first."""
    if (
        not (a.levels and b.levels)
        or a.levels.is_float != b.levels.is_float
        or 1 in (a.block, b.block)
    ):
        return []
    wider = max(a.levels, b.levels, key=lambda each: each.bits)
    fallback = [float8_e4m3fn if wider.is_float else int8] * (wider.bits < 8)
    return [_SIGNED.get(wider, wider), *fallback] if wider.bits <= 16 else []
