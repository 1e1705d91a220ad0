"""`matmul` and `linear`: matrix products, each in one launch."""

from collections.abc import Sequence
from math import prod

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_broadcast, enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.general import EVERYWHERE, FACTORS, has_whole_rows
from xpusim.kernels.ops.products import (
    Epilogue,
    can_scale,
    checked_activation,
    submit_product,
    sum_type,
)
from xpusim.kernels.registry import reads_views
from xpusim.kernels.transforms import copied_view
from xpusim.memory import Region, Tensor
from xpusim.memory.strides import Strided
from xpusim.numerics.arrays import Shape
from xpusim.numerics.products import matrix_product
from xpusim.sim import Gemm


@register("matmul", EVERYWHERE, dtypes=FACTORS)
@reads_views("x", "y")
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
    b, trans_b = _operand(ctx, "matmul", "y", y, trans_b, b_shape)
    a_shapes = [a_shape]
    if prod(b_shape[:-2]) == 1 and not trans_a:
        # Every matrix of x meets the same y, so they are one matrix if their rows are evenly apart.
        a_shapes.insert(0, (prod(batch) * m, k))
    a, trans_a = _operand(ctx, "matmul", "x", x, trans_a, *a_shapes)
    if len(a_shapes) > 1 and len(a.shape) == 2:
        m, batch = prod(batch) * m, ()
        b = Region(b.buffer, b.shape[-2:], b.strides and b.strides[-2:])
    work = Gemm(m, n, k, x.dtype, "x", "y", prod(batch), trans_a, trans_b, tf32)
    c = Region(out.buffer, (*batch, m, n))
    contract = matrix_product(trans_a, trans_b)
    submit_product(ctx, "matmul", work, contract, a, b, c, Epilogue(), b_is_weight=False)
    return out


@register("linear", EVERYWHERE, dtypes=FACTORS)
@reads_views("x", "weight")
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
    a, trans_a = _operand(ctx, "linear", "x", x, False, (m, k))
    b, trans_b = _operand(ctx, "linear", "weight", weight, transpose_weight, weight.shape)
    work = Gemm(m, n, k, x.dtype, "x", "weight", 1, trans_a, trans_b, tf32)
    c, contract = Region(out.buffer, (m, n)), matrix_product(trans_a, trans_b)
    submit_product(ctx, "linear", work, contract, a, b, c, epilogue, b_is_weight=True)
    return out


def _operand(
    ctx: Context, operator: str, name: str, tensor: Tensor, transposed: bool, *shapes: Shape
) -> tuple[Region, bool]:
    """The matrices as they are stored, and whether that is transposed.

    They take the first of the shapes in which BLAS can read them, or are copied to the first.
    """
    if tensor.is_contiguous:
        return Region(tensor.buffer, shapes[0]), transposed
    for shape in shapes if can_scale(ctx, tensor) else ():
        if view := tensor.strided.reshape(shape):
            swapped = view.permute([*range(len(shape) - 2), -1, -2])
            for stored, flag in ((view, transposed), (swapped, not transposed)):
                if _suits_blas(stored, tensor.dtype.itemsize):
                    return Region(tensor.buffer, stored.shape, stored.tensor_strides), flag
    return Region(copied_view(ctx, operator, name, tensor).buffer, shapes[0]), transposed


def _suits_blas(view: Strided, itemsize: int) -> bool:
    """Whether a leading dimension and one batch stride describe these matrices."""
    rows, columns = view.shape[-2:]
    batch = [axis for axis in zip(view.shape[:-2], view.strides, strict=False) if axis[1]]
    dims, steps = tuple(dim for dim, _ in batch), tuple(step for _, step in batch)
    return (
        has_whole_rows(view, itemsize)
        and (rows == 1 or view.strides[-2] >= columns)
        and Strided(dims, steps).reshape((prod(dims),)) is not None
    )


def _matrix(shape: Shape, transposed: bool) -> tuple[int, int]:
    return (shape[-1], shape[-2]) if transposed else (shape[-2], shape[-1])


def _result(ctx: Context, x: Tensor, shape: Shape) -> Tensor:
    return ctx.empty(shape, sum_type(x.dtype), x.format if shape == x.shape else None, name="out")
