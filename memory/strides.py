"""The bytes that a strided array covers. Strides count elements, and None is row-major."""

from math import prod

from xpusim.numerics.arrays import Shape


def span_bytes(shape: Shape, strides: Shape | None, itemsize: int) -> int:
    """From the first byte touched to just past the last."""
    if strides is None or 0 in shape:
        return prod(shape) * itemsize
    return (sum((dim - 1) * step for dim, step in zip(shape, strides, strict=True)) + 1) * itemsize


def runs(shape: Shape, strides: Shape | None, itemsize: int) -> tuple[int, list[tuple[int, int]]]:
    """The bytes in each contiguous run, and the (count, byte stride) axes that repeat it."""
    if strides is None or 0 in shape:
        return prod(shape) * itemsize, []
    run, repeats = itemsize, list[tuple[int, int]]()
    for step, dim in sorted(zip(strides, shape, strict=True)):
        if dim == 1 or step == 0:
            continue
        if not repeats and step * itemsize <= run:
            run += (dim - 1) * step * itemsize
        else:
            repeats.append((dim, step * itemsize))
    return run, repeats
