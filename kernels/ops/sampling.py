"""Random tensors. The numbers depend on `seed` alone, so every run and device gives the same."""

from collections.abc import Callable, Sequence

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_rank
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS
from xpusim.memory import Tensor, as_dtype, float32, int64
from xpusim.memory.dtypes import DTypeLike
from xpusim.numerics.activations import EXP_OPS, LOG_OPS, SINE_OPS, SPECIAL_OPS
from xpusim.numerics.arrays import Array
from xpusim.numerics.random import draw_classes, generator_for
from xpusim.sim import Reduction, Streaming

# A quarter of the ten rounds of Philox, which make four numbers, and a conversion.
_UNIFORM_OPS = 16
# Box and Muller's transform makes two numbers from a logarithm, a root, a sine and a cosine.
_NORMAL_OPS = _UNIFORM_OPS + (LOG_OPS + SPECIAL_OPS) // 2 + SINE_OPS + 1


@register("random_uniform", EVERYWHERE, dtypes=FLOATS)
def random_uniform(
    ctx: Context,
    *,
    shape: Sequence[int],
    low: float = 0.0,
    high: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike = "float32",
) -> Tensor:
    """Numbers spread evenly from `low` up to `high`."""
    enforce(low <= high, f"low, {low}, must not be over high, {high}.")

    def fill(out: Array) -> None:
        out[...] = generator_for(seed).uniform(low, high, out.shape)
        out[out == out.dtype.type(high)] = low  # rounding may reach it

    return _drawn(ctx, "random_uniform", shape, dtype, _UNIFORM_OPS, fill)


@register("random_normal", EVERYWHERE, dtypes=FLOATS)
def random_normal(
    ctx: Context,
    *,
    shape: Sequence[int],
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike = "float32",
) -> Tensor:
    """Normal numbers, whose standard deviation is `scale`."""
    enforce(scale >= 0, f"scale must not be negative: {scale}.")

    def fill(out: Array) -> None:
        out[...] = generator_for(seed).normal(mean, scale, out.shape)

    return _drawn(ctx, "random_normal", shape, dtype, _NORMAL_OPS, fill)


@register("draw_classes", EVERYWHERE, dtypes=FLOATS)
def draw(ctx: Context, x: Tensor, *, count: int = 1, seed: int = 0) -> Tensor:
    """For each row of logits, `count` int64 classes drawn by their softmax, with replacement."""
    enforce_rank("x", x, "batch, classes")
    batch, classes = x.shape
    enforce(classes and count > 0, f"It cannot draw {count} of {classes} classes; give more.")
    out = ctx.empty((batch, count), int64, name="out")
    if out.size:
        searches = count * (_UNIFORM_OPS + 2 * classes.bit_length())
        ctx.submit(
            "draw_classes",
            reads={"x": x},
            writes={"out": out},
            work=Reduction(batch, classes, x.dtype, EXP_OPS + 3 + searches / classes, passes=3),
            compute=lambda x, out: draw_classes(x, seed, out),
        )
    return out


def _drawn(
    ctx: Context,
    name: str,
    shape: Sequence[int],
    dtype: DTypeLike,
    ops: int,
    fill: Callable[[Array], None],
) -> Tensor:
    enforce(as_dtype(dtype) in FLOATS, f"dtype must be a float type, not {as_dtype(dtype)}.")
    out = ctx.empty(shape, dtype, name="out")
    if out.size:
        ctx.submit(name, writes={"out": out}, work=Streaming(out.size, float32, ops), compute=fill)
    return out
