"""Elementwise operators of two tensors, which broadcast as in NumPy."""

from collections.abc import Sequence
from typing import Protocol

from xpusim.devices import Context
from xpusim.devices.vendor import functors
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_broadcast, enforce_like
from xpusim.kernels.ops.general import EVERYWHERE, NUMBERS
from xpusim.kernels.registry import reads_views
from xpusim.memory import DType, Tensor


class Binary(Protocol):
    def __call__(self, ctx: Context, /, x: Tensor, y: Tensor) -> Tensor: ...


def broadcast_result(ctx: Context, dtype: DType, names: str, *operands: Tensor) -> Tensor:
    """An unwritten `out`, in the stated layout of an operand that has its shape."""
    shape = operands[0].shape
    for operand in operands[1:]:
        shape = checked_broadcast(f"The shapes of {names}", shape, operand.shape)
    layout = next((t.format for t in operands if t.format and t.shape == shape), None)
    return ctx.empty(shape, dtype, layout, name="out")


def binary(
    name: str,
    summary: str,
    *aliases: str,
    dtypes: Sequence[DType] = NUMBERS,
    result: DType | None = None,
) -> Binary:
    """Register a function from the table. `result` is its type, if not that of x."""

    @reads_views("x", "y")
    def kernel(ctx: Context, x: Tensor, y: Tensor) -> Tensor:
        enforce_like("y", y, x.dtype)
        out = broadcast_result(ctx, result or x.dtype, "x and y", x, y)
        if out.size:
            functors.combine(ctx, name, x.region(), y.region(), out.region())
        return out

    kernel.__name__, kernel.__qualname__, kernel.__doc__ = name, name, summary
    return register(name, EVERYWHERE, dtypes=dtypes, aliases=aliases)(kernel)


add = binary("add", "x + y.")
subtract = binary("subtract", "x - y.")
multiply = binary("multiply", "x * y.")
divide = binary("divide", "x / y. Integers round toward zero.")
maximum = binary("maximum", "The larger of x and y, or NaN if either is.")
minimum = binary("minimum", "The smaller of x and y, or NaN if either is.")
elementwise_pow = binary("pow", "x to the power y.", "elementwise_pow")
binary("remainder", "What is left of x / y, with the sign of y.")
binary("fmod", "What is left of x / y, with the sign of x.")
binary("prelu", "x, times y where x is negative.")
