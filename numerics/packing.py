"""Weights of a few bits each, packed into bytes from the low end and scaled a block at a time."""

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen


def unpack(packed: Array, bits: int) -> Array:
    """The levels in the bytes of the last axis."""
    levels = np.empty((*packed.shape, 8 // bits), np.uint8)
    for position in range(8 // bits):
        levels[..., position] = (packed >> position * bits) & (2**bits - 1)
    return levels.reshape(*packed.shape[:-1], -1)


def dequantise_blocks(packed: Array, scales: Array, zeros: Array | None, bits: int) -> Array:
    """[rows, columns], from [rows, blocks, bytes] and a scale and a zero point for each block.

    Zero points are floats, or packed for each row, or without them the middle level.
    """
    steps = widen(scales)
    weights = unpack(packed, bits).astype(steps.dtype)
    if zeros is None:
        weights -= 2 ** (bits - 1)
    elif zeros.dtype == np.uint8:
        weights -= unpack(zeros, bits)[:, : packed.shape[1], None]
    else:
        weights -= widen(zeros)[..., None]
    weights *= steps[..., None]
    return weights.reshape(len(packed), -1)
