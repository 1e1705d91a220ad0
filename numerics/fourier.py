"""Discrete Fourier transforms of arrays whose last axis is (real) or (real, imaginary)."""

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen

# The radices that libraries have kernels for. A stage of radix r takes about 2.5 r operations.
_RADICES, _OPS_PER_RADIX = (2, 3, 5, 7, 11, 13), 2.5


def fft_ops(length: int, real: bool) -> float:
    """The operations for each element: 5 log2(length) for a power of two, and half if `real`."""
    rest, stages = length, 0
    for radix in _RADICES:
        while rest % radix == 0:
            rest, stages = rest // radix, stages + radix
    if rest > 1:  # Bluestein's algorithm: two transforms of a power of two over twice as long
        padded = 1 << (2 * length - 2).bit_length()
        return 2 * fft_ops(padded, real=False) * padded / length
    return _OPS_PER_RADIX * stages / (1 + real)


def as_complex(x: Array) -> Array:
    wide = widen(x)
    return wide[..., 0] if x.shape[-1] == 1 else wide[..., 0] + 1j * wide[..., 1]


def transform(x: Array, length: int, axis: int, inverse: bool, out: Array) -> None:
    """Of complex x, cut or padded to `length`. `out` takes as many frequencies as it has room for.

    If it is real, x is one side of a spectrum.
    """
    if out.shape[-1] == 1:
        out[..., 0] = np.fft.irfft(x, length, axis)
        return
    spectrum = (np.fft.ifft if inverse else np.fft.fft)(x, length, axis)
    kept = spectrum.take(np.arange(out.shape[axis]), axis)
    out[..., 0], out[..., 1] = kept.real, kept.imag
