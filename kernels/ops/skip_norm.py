"""`skip_layer_norm`: a residual sum and its norm, in one launch."""

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_broadcast, enforce, enforce_like
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, result_like
from xpusim.kernels.ops.normalisation import per_column
from xpusim.memory import Tensor
from xpusim.numerics import rows
from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.sim import Reduction


@register("skip_layer_norm", EVERYWHERE, dtypes=FLOATS)
def skip_layer_norm(
    ctx: Context,
    x: Tensor,
    skip: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    skip_bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    centre: bool = True,
    keep_sum: bool = False,
) -> list[Tensor]:
    """`layer_norm` of x + skip + skip_bias over the last axis, or without `centre` its `rms_norm`.

    It gives a list, in which that sum follows the norm if `keep_sum`.
    """
    enforce(x.ndim, "x must have at least one dimension, its features.")
    enforce(epsilon >= 0, f"epsilon must not be negative: {epsilon}.")
    enforce_like("skip", skip, x.dtype)
    enforce(
        checked_broadcast("The shapes of x and skip", x.shape, skip.shape) == x.shape,
        f"skip, {list(skip.shape)}, must broadcast to x, {list(x.shape)}.",
    )
    given = {"scale": scale, "bias": bias, "skip_bias": skip_bias}
    columns = {name: per_column(name, each, x, x.shape[-1:]) for name, each in given.items()}
    writes, length = {"out": result_like(ctx, x)}, x.shape[-1]
    if keep_sum:
        writes["total"] = ctx.empty(x.shape, x.dtype, name="total")

    def compute(
        x: Array,
        skip: Array,
        scale: Array | None,
        bias: Array | None,
        skip_bias: Array | None,
        out: Array,
        total: Array | None = None,
    ) -> None:
        sums = widen(x) + widen(skip)
        if skip_bias is not None:
            sums += widen(skip_bias)
        if total is not None:
            total[...] = sums
        result = rows.normalise(sums.reshape(-1, length), scale, bias, epsilon, centre=centre)
        out[...] = result.reshape(out.shape)

    if x.size:
        ops = 3 + 2 * centre + bool(scale or bias) + bool(skip_bias)
        work = Reduction(x.size // length, length, x.dtype, ops, passes=2)
        reads = {"x": x, "skip": skip, **columns}
        ctx.submit("skip_layer_norm", reads=reads, writes=writes, work=work, compute=compute)
    return list(writes.values())
