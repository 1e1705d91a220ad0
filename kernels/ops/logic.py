"""Comparisons, operators on truth values and on bits, and choosing by a condition."""

import numpy as np

from xpusim.devices import Context
from xpusim.devices.traversal import elementwise_work
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce_like
from xpusim.kernels.ops.activations import unary
from xpusim.kernels.ops.arithmetic import binary, broadcast_result
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE
from xpusim.kernels.registry import reads_views
from xpusim.memory import Tensor
from xpusim.memory.dtypes import bool_

_BITS = tuple(dtype for dtype in ANY_TYPE if not dtype.is_float)
_INTEGERS = tuple(dtype for dtype in _BITS if dtype is not bool_)

binary("equal", "x == y.", dtypes=ANY_TYPE, result=bool_)
binary("less_than", "x < y.", result=bool_)
binary("less_equal", "x <= y.", result=bool_)
binary("greater_than", "x > y.", result=bool_)
binary("greater_equal", "x >= y.", result=bool_)
unary("isnan", "Whether x is NaN.", result=bool_)
unary("isinf", "Whether x is infinite.", result=bool_)

unary("logical_not", "Not x.", dtypes=[bool_])
binary("logical_and", "x and y.", dtypes=[bool_])
binary("logical_or", "x or y.", dtypes=[bool_])
binary("logical_xor", "x or y, but not both.", dtypes=[bool_])

unary("bitwise_not", "~x.", dtypes=_BITS)
binary("bitwise_and", "x & y.", dtypes=_BITS)
binary("bitwise_or", "x | y.", dtypes=_BITS)
binary("bitwise_xor", "x ^ y.", dtypes=_BITS)
binary("bitwise_left_shift", "x << y, or 0 if y is negative or too large.", dtypes=_INTEGERS)
binary("bitwise_right_shift", "x >> y, which keeps the sign of x.", dtypes=_INTEGERS)


@register("where", EVERYWHERE, dtypes=[bool_])
@reads_views("condition", "x", "y")
def where(ctx: Context, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """x where the condition holds and y elsewhere; they may be of any one type."""
    enforce_like("y", y, x.dtype)
    out = broadcast_result(ctx, x.dtype, "x, y and condition", x, y, condition)
    if out.size:
        reads = {"condition": condition.region(), "x": x.region(), "y": y.region()}
        ctx.submit(
            "where",
            reads=reads,
            writes={"out": out},
            work=elementwise_work(out.dtype, 1, out.region(), *reads.values()),
            compute=lambda condition, x, y, out: np.copyto(out, np.where(condition, x, y)),
            elementwise=True,
        )
    return out
