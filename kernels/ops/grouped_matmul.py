"""`grouped_matmul`: the product of a mixture of experts, which reads each expert where it lies."""

from math import prod

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_broadcast, enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS
from xpusim.kernels.ops.indexing import enforce_indices, in_range
from xpusim.kernels.ops.products import Epilogue, submit_product
from xpusim.memory import Tensor, int64
from xpusim.memory.buffer import Selection
from xpusim.numerics.arrays import Array
from xpusim.numerics.experts import experts_in_use, grouped_product
from xpusim.sim import Gemm


@register("grouped_matmul", EVERYWHERE, dtypes=FLOATS)
def grouped_matmul(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    index: Tensor,
    order: Tensor | None = None,
    *,
    transpose_weight: bool = False,
) -> Tensor:
    """matmul(x, gather(weight, index)), for weights [experts, in, out] or [experts, out, in].

    `order` is the positions of `index` sorted by expert, in which the kernel takes its rows; it
    changes no value. The cost is that of rows spread evenly over the experts likely to be chosen.
    """
    enforce_rank("weight", weight, "experts, out, in" if transpose_weight else "experts, in, out")
    enforce_like("weight", weight, x.dtype)
    enforce_indices(index)
    enforce_like("order", order, int64, (index.size,), "one for each element of index")
    experts, (k, n) = weight.shape[0], weight.shape[1:][:: -1 if transpose_weight else 1]
    enforce(weight.size, "grouped_matmul takes no empty weight; use gather and matmul.")
    enforce(
        x.ndim > 1 and x.shape[-1] == k,
        f"x, {list(x.shape)}, must be matrices with rows of {k}, as weight, {list(weight.shape)}, "
        "takes; check the shapes and transpose_weight.",
    )
    batch = checked_broadcast("The batch dimensions of x and index", x.shape[:-2], index.shape)
    out = ctx.empty((*batch, x.shape[-2], n), x.dtype, name="out")
    if not out.size:
        return out
    groups, shape = experts_in_use(experts, index.size), weight.shape

    def contract(x: Array, weight: Array, index: Array, order: Array | None) -> Array:
        return grouped_product(x, weight, in_range(index, shape, 0), transpose_weight)

    def locate(index: Array) -> tuple[Array]:
        return (in_range(index, shape, 0),)

    chosen = Selection.of(weight.region(), groups / experts, index.region(), locate)
    rows = -(-prod(out.shape[:-1]) // groups)
    work = Gemm(rows, n, k, x.dtype, "x", "weight", groups, trans_b=transpose_weight)
    operands = x.region(), chosen, out.region(), Epilogue()
    routes = {"index": index, "order": order}
    submit_product(
        ctx, "grouped_matmul", work, contract, *operands, b_is_weight=True, routes=routes
    )
    return out
