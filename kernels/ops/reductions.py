"""`sum`, `prod`, `mean`, `max` and `min` over some axes."""

from collections.abc import Sequence
from math import nan
from typing import Protocol

from xpusim.devices import Context, eigen
from xpusim.devices.vendor import functors
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_axis, enforce
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE, NUMBERS
from xpusim.memory import DType, Tensor, int64, uint64


class Reducer(Protocol):
    def __call__(
        self, ctx: Context, /, x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = False
    ) -> Tensor: ...


def _reduction(name: str, summary: str, dtypes: Sequence[DType] = ANY_TYPE) -> Reducer:
    def kernel(
        ctx: Context, x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = False
    ) -> Tensor:
        named = {checked_axis("axis", each, x) for each in axis}
        enforce(
            len(named) == len(axis), f"axis, {list(axis)}, names an axis twice; give each once."
        )
        axes = tuple(i for i in range(x.ndim) if i in named or not named)
        has_no_identity = name in ("max", "min") or (name == "mean" and not x.dtype.is_float)
        enforce(
            not has_no_identity or all(x.shape[i] for i in axes),
            f"An empty axis of x, {x.dtype}{list(x.shape)}, has no {name}; reduce other axes.",
        )
        shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdim or i not in axes]
        widens = name == "sum" and not x.dtype.is_float and x.dtype != uint64
        out = ctx.empty(
            shape, int64 if widens else x.dtype, x.format if keepdim else None, name="out"
        )
        if x.size:
            functors.reduce(ctx, name, x.region(), out.region(), axes)
        elif out.size:
            eigen.fill(ctx, out, {"sum": 0, "prod": 1, "mean": nan}[name])
        return out

    kernel.__name__ = kernel.__qualname__ = f"reduce_{name}"
    kernel.__doc__ = f"{summary} An empty `axis` means every axis."
    return register(name, EVERYWHERE, dtypes=dtypes, aliases=[kernel.__name__])(kernel)


reduce_sum = _reduction("sum", "The sum over some axes; int64 for integers and bool.")
reduce_prod = _reduction("prod", "The product over some axes.", NUMBERS)
reduce_mean = _reduction("mean", "The mean over some axes.", NUMBERS)
reduce_max = _reduction("max", "The largest value over some axes.")
reduce_min = _reduction("min", "The smallest value over some axes.")
