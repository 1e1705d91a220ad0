"""`dft` and `stft`. A last axis of 1 holds real numbers, and one of 2 complex ones."""

from math import prod

from numpy.lib.stride_tricks import sliding_window_view

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_axis, enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS
from xpusim.memory import Tensor
from xpusim.numerics.arrays import Array, resized
from xpusim.numerics.fourier import as_complex, fft_ops, transform
from xpusim.numerics.halves import widen
from xpusim.sim import Streaming


@register("dft", EVERYWHERE, dtypes=FLOATS)
def dft(
    ctx: Context,
    x: Tensor,
    *,
    length: int | None = None,
    axis: int = -2,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    """The Fourier transform along an axis of x [..., 1 or 2], which is cut or padded to `length`.

    `onesided` keeps the frequencies up to the middle one; with `inverse` it takes those to reals.
    """
    _enforce_parts(x, onesided and not inverse)
    axis, to_real = checked_axis("axis", axis, x), inverse and onesided
    enforce(axis < x.ndim - 1, "The last axis holds the parts of a number; give an earlier one.")
    given = x.shape[axis]
    points = length if length is not None else 2 * (given - 1) if to_real else given
    enforce(min(points, given) > 0, f"It cannot make {points} points of {given}; give more.")
    shape = resized(x.shape[:-1], axis, points // 2 + 1 if onesided and not inverse else points)
    out = ctx.empty((*shape, 1 if to_real else 2), x.dtype, name="out")
    if out.size:
        ops = fft_ops(points, real=to_real or x.shape[-1] == 1)
        ctx.submit(
            "dft",
            reads={"x": x},
            writes={"out": out},
            work=Streaming(prod(resized(shape, axis, points)), x.dtype, ops),
            compute=lambda x, out: transform(as_complex(x), points, axis, inverse, out),
            elementwise=False,
        )
    return out


@register("stft", EVERYWHERE, dtypes=FLOATS)
def stft(
    ctx: Context,
    x: Tensor,
    window: Tensor | None = None,
    *,
    frame_length: int,
    frame_step: int,
    onesided: bool = True,
) -> Tensor:
    """`dft` of each windowed frame of x [batch, samples, 1 or 2]: [batch, frames, bins, 2]."""
    enforce_rank("x", x, "batch, samples, parts")
    _enforce_parts(x, onesided)
    batch, samples, parts = x.shape
    enforce(frame_step > 0, f"frame_step must be positive, not {frame_step}.")
    enforce(
        0 < frame_length <= samples,
        f"frame_length must be from 1 to the {samples:,} samples of x, not {frame_length:,}.",
    )
    enforce_like("window", window, x.dtype, (frame_length,), "the length of a frame")
    frames = (samples - frame_length) // frame_step + 1
    bins = frame_length // 2 + 1 if onesided else frame_length
    out = ctx.empty((batch, frames, bins, 2), x.dtype, name="out")

    def compute(x: Array, window: Array | None, out: Array) -> None:
        cut = sliding_window_view(as_complex(x), frame_length, 1)[:, ::frame_step]
        transform(cut if window is None else cut * widen(window), frame_length, 2, False, out)

    if out.size:
        ops = fft_ops(frame_length, real=parts == 1) + parts * bool(window)
        work = Streaming(batch * frames * frame_length, x.dtype, ops)
        reads = {"x": x, "window": window}
        ctx.submit("stft", reads=reads, writes={"out": out}, work=work, compute=compute)
    return out


def _enforce_parts(x: Tensor, must_be_real: bool) -> None:
    enforce(
        x.ndim > 1 and x.shape[-1] in (1, 2),
        f"x, {list(x.shape)}, must end in an axis of 1 for real numbers or 2 for complex ones.",
    )
    enforce(
        x.shape[-1] == 1 or not must_be_real,
        "The spectrum of a complex signal has no symmetry; switch onesided off.",
    )
