"""`det`: the determinants of square matrices."""

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS
from xpusim.memory import Tensor
from xpusim.numerics.halves import widen
from xpusim.sim import Streaming


@register("det", EVERYWHERE, dtypes=FLOATS)
def det(ctx: Context, x: Tensor) -> Tensor:
    """The determinant of each matrix in the last two axes."""
    enforce(
        x.ndim >= 2 and x.shape[-1] == x.shape[-2],
        f"x must hold square matrices, [..., n, n], not {list(x.shape)}.",
    )
    out = ctx.empty(x.shape[:-2], x.dtype, name="out")
    if out.size:
        ctx.submit(
            "det",
            reads={"x": x},
            writes={"out": out},
            # Elimination takes a third of n cubed multiply-adds, and a matrix stays on one unit.
            work=Streaming(max(x.size, out.size), x.dtype, x.shape[-1] / 3 + 1, parts=out.size),
            compute=lambda x, out: np.copyto(out, np.linalg.det(widen(x)), "unsafe"),
        )
    return out
