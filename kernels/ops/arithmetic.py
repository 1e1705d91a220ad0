"""Elementwise operators of two tensors, which broadcast as in NumPy."""

from typing import Protocol

from xpusim.devices import Context
from xpusim.devices.vendor import functors
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_broadcast, enforce_like
from xpusim.kernels.ops.general import EVERYWHERE, NUMBERS
from xpusim.memory import Tensor


class Binary(Protocol):
    def __call__(self, ctx: Context, /, x: Tensor, y: Tensor) -> Tensor: ...


def _binary(name: str, summary: str, *aliases: str) -> Binary:
    def kernel(ctx: Context, x: Tensor, y: Tensor) -> Tensor:
        enforce_like("y", y, x.dtype)
        shape = checked_broadcast("The shapes of x and y", x.shape, y.shape)
        layout = next((t.format for t in (x, y) if t.format and t.shape == shape), None)
        out = ctx.empty(shape, x.dtype, layout, name="out")
        if out.size:
            functors.combine(ctx, name, x.region(), y.region(), out.region())
        return out

    kernel.__name__, kernel.__qualname__, kernel.__doc__ = name, name, summary
    return register(name, EVERYWHERE, dtypes=NUMBERS, aliases=aliases)(kernel)


add = _binary("add", "x + y.")
subtract = _binary("subtract", "x - y.")
multiply = _binary("multiply", "x * y.")
divide = _binary("divide", "x / y. Integers round toward zero.")
maximum = _binary("maximum", "The larger of x and y, or NaN if either is.")
minimum = _binary("minimum", "The smaller of x and y, or NaN if either is.")
elementwise_pow = _binary("pow", "x to the power y.", "elementwise_pow")
