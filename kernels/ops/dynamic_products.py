"""Products of floats with 8-bit weights, for which the floats are quantised by their own range."""

from collections.abc import Callable
from math import prod

import numpy as np

from xpusim.devices import Context, Guard, enforce_not_null
from xpusim.kernels.ops.quantize_linear import QUANTISE_OPS
from xpusim.memory import Region, float32, int8, uint8
from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.numerics.integers import exact_sums, quantise_linear, range_parameters, rescale
from xpusim.numerics.products import matrix_product
from xpusim.sim import Gemm, Reduction


def dynamic_product(
    ctx: Context, guard: Guard, name: str, rows: int, weight: Region, **epilogue: Region | None
) -> Callable[[Region, Region], None]:
    """What launches x @ weight' into `out`, for `rows` rows. Every call uses the same scratch.

    The epilogue is the weight's `scale` and `zero_point`, [n] and [n, 1] or one value, and `bias`.
    """
    n, k = weight.shape
    parts = {"levels": ((rows, k), uint8), "x_scale": ((1,), float32), "x_zero": ((1,), uint8)}
    quantised = {
        key: enforce_not_null(guard.alloc_l3_or_gm(prod(shape), dtype, key), guard.shortage).view(
            shape
        )
        for key, (shape, dtype) in parts.items()
    }
    work = Gemm(rows, n, k, int8, "levels", "weight", trans_b=True)

    def launch(x: Region, out: Region) -> None:
        search = Reduction(1, x.size, x.dtype, 2 + QUANTISE_OPS, passes=2)
        ctx.submit(
            "dynamic_quantize", reads={"x": x}, writes=quantised, work=search, compute=_quantise
        )
        reads = {"weight": weight, **quantised, **epilogue}
        ctx.submit(name, reads=reads, writes={"out": out}, work=work, compute=_multiply)

    return launch


def _quantise(x: Array, levels: Array, x_scale: Array, x_zero: Array) -> None:
    wide = widen(x)
    range_parameters(wide, x_scale, x_zero)
    quantise_linear(wide, x_scale, x_zero, np.float32, levels)


def _multiply(
    levels: Array,
    x_scale: Array,
    x_zero: Array,
    weight: Array,
    scale: Array,
    zero_point: Array | None,
    bias: Array | None,
    out: Array,
) -> None:
    contract, result = matrix_product(False, True), np.empty(out.shape, np.float32)
    sums = exact_sums(contract, levels, x_zero, weight, zero_point, weight.shape[1])
    rescale(sums, None if bias is None else widen(bias), (x_scale, widen(scale)), result)
    out[...] = result
