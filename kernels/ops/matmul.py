"""`matmul` and `linear`: matrix products, each in one launch."""

from collections.abc import Sequence
from math import prod

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_broadcast, enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.general import EVERYWHERE, FACTORS
from xpusim.kernels.ops.products import Epilogue, checked_activation, submit_product, sum_type
from xpusim.memory import Region, Tensor
from xpusim.numerics.arrays import Shape
from xpusim.numerics.products import matrix_product
from xpusim.sim import Gemm


@register("matmul", EVERYWHERE, dtypes=FACTORS)
def matmul(
    ctx: Context,
    x: Tensor,
    y: Tensor,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    tf32: bool = False,
) -> Tensor:
    """The product of the last two axes; the others broadcast. int8 gives int32.

    As in NumPy, a 1-D x is a row and a 1-D y a column, whatever its transpose attribute says.
    """
    enforce(x.ndim and y.ndim, "matmul takes no 0-d tensor; use multiply to scale by one.")
    enforce_like("y", y, x.dtype)
    trans_a, trans_b = transpose_x and x.ndim > 1, transpose_y and y.ndim > 1
    a_shape = x.shape if x.ndim > 1 else (1, *x.shape)
    b_shape = y.shape if y.ndim > 1 else (*y.shape, 1)
    (m, k), (depth, n) = _matrix(a_shape, trans_a), _matrix(b_shape, trans_b)
    enforce(
        k == depth,
        f"x, {list(x.shape)}, gives rows of {k}, but y, {list(y.shape)}, gives columns of "
        f"{depth}; check the shapes, transpose_x and transpose_y.",
    )
    batch = checked_broadcast("The batch dimensions of x and y", a_shape[:-2], b_shape[:-2])
    out = _result(ctx, x, (*batch, *[m] * (x.ndim > 1), *[n] * (y.ndim > 1)))
    if prod(b_shape[:-2]) == 1 and not trans_a:
        # Every matrix of x meets the same y, and their rows follow one another.
        m, batch = prod(batch) * m, ()
        a_shape, b_shape = (m, k), b_shape[-2:]
    work = Gemm(m, n, k, x.dtype, "x", "y", prod(batch), trans_a, trans_b, tf32)
    a, b, c = (
        Region(x.buffer, a_shape),
        Region(y.buffer, b_shape),
        Region(out.buffer, (*batch, m, n)),
    )
    contract = matrix_product(trans_a, trans_b)
    submit_product(ctx, "matmul", work, contract, a, b, c, Epilogue(), b_is_weight=False)
    return out


@register("linear", EVERYWHERE, dtypes=FACTORS)
def linear(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    transpose_weight: bool = False,
    activation: str = "identity",
    activation_params: Sequence[float] = (),
    tf32: bool = False,
) -> Tensor:
    """activation(x @ weight + bias), for a weight [in, out], or [out, in] if transposed."""
    enforce(x.ndim, "x must have at least one dimension, its features.")
    enforce_rank("weight", weight, "out, in" if transpose_weight else "in, out")
    enforce_like("weight", weight, x.dtype)
    m, (k, n) = prod(x.shape[:-1]), _matrix(weight.shape, transpose_weight)
    enforce(
        x.shape[-1] == k,
        f"x has {x.shape[-1]} features, but weight, {list(weight.shape)}, takes {k}. A weight is "
        "[in, out], or [out, in] with transpose_weight.",
    )
    enforce_like("bias", bias, sum_type(x.dtype), (n,), "one for each output feature")
    activation = checked_activation(activation, activation_params, x.dtype)
    epilogue = Epilogue(bias.region() if bias else None, None, activation, activation_params)
    out = _result(ctx, x, (*x.shape[:-1], n))
    work = Gemm(m, n, k, x.dtype, "x", "weight", trans_b=transpose_weight, tf32=tf32)
    a, b, c = Region(x.buffer, (m, k)), weight.region(), Region(out.buffer, (m, n))
    contract = matrix_product(False, transpose_weight)
    submit_product(ctx, "linear", work, contract, a, b, c, epilogue, b_is_weight=True)
    return out


def _matrix(shape: Shape, transposed: bool) -> tuple[int, int]:
    return (shape[-1], shape[-2]) if transposed else (shape[-2], shape[-1])


def _result(ctx: Context, x: Tensor, shape: Shape) -> Tensor:
    return ctx.empty(shape, sum_type(x.dtype), x.format if shape == x.shape else None, name="out")
