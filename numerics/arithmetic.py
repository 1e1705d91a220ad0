"""Functions of two elements, with the lane operations that each takes on a device."""

from collections.abc import Callable
from itertools import zip_longest

import numpy as np

from xpusim.numerics.activations import ARC_OPS, EXP_OPS, SPECIAL_OPS
from xpusim.numerics.arrays import Array, Shape


def broadcast_shape(x: Shape, y: Shape) -> Shape | None:
    """NumPy's rule, or None. NumPy's own function refuses sizes that an estimate may have."""
    pairs = list(zip_longest(reversed(x), reversed(y), fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return tuple(b if a == 1 else a for a, b in reversed(pairs))


def _divide(x: Array, y: Array, out: Array) -> None:
    """Integers round toward zero, as in C, and give 0 for a zero divisor."""
    if x.dtype.kind == "f":
        np.divide(x, y, out=out)
    else:
        np.floor_divide(x - np.fmod(x, y), y, out=out)


def _power(x: Array, y: Array, out: Array) -> None:
    if y.size == 1 and y.item() in (2, 3):  # far faster on the host than NumPy's general power
        np.multiply(x, x if y.item() == 2 else x * x, out=out)
        return
    if x.dtype.kind != "i":
        np.power(x, y, out=out)
        return
    # NumPy refuses an integer's negative power. Truncated, it is 0 unless the base is 1 or -1.
    out[...] = np.where(y < 0, (np.abs(x) == 1) * x ** (y & 1), x ** np.maximum(y, 0))


# Each is called as `formula(x, y, out=out)`.
ARITHMETIC: dict[str, tuple[Callable[..., object], int]] = {
    "add": (np.add, 1),
    "subtract": (np.subtract, 1),
    "multiply": (np.multiply, 1),
    "divide": (_divide, 1 + SPECIAL_OPS),
    "maximum": (np.maximum, 1),
    "minimum": (np.minimum, 1),
    "pow": (_power, 2 * EXP_OPS + 6),  # exp(y log x), and tests of the signs
    "remainder": (np.remainder, 6 + SPECIAL_OPS),  # fmod, moved to the divisor's side of zero
    "fmod": (np.fmod, 3 + SPECIAL_OPS),
    "floor_divide": (np.floor_divide, 2 + SPECIAL_OPS),
    "arctan2": (np.arctan2, ARC_OPS + SPECIAL_OPS + 3),
    "prelu": (lambda x, y, out: np.copyto(out, np.where(x < 0, x * y, x)), 3),
    "equal": (np.equal, 1),
    "not_equal": (np.not_equal, 1),
    "less_than": (np.less, 1),
    "less_equal": (np.less_equal, 1),
    "greater_than": (np.greater, 1),
    "greater_equal": (np.greater_equal, 1),
    "logical_and": (np.logical_and, 1),
    "logical_or": (np.logical_or, 1),
    "logical_xor": (np.logical_xor, 1),
    "bitwise_and": (np.bitwise_and, 1),
    "bitwise_or": (np.bitwise_or, 1),
    "bitwise_xor": (np.bitwise_xor, 1),
    "bitwise_left_shift": (np.left_shift, 1),
    "bitwise_right_shift": (np.right_shift, 1),
}
