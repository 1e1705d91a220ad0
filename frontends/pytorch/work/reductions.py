"""Operators that work along rows: sums, softmaxes, norms, scans and sorts."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod

from torch import Tensor

from xpusim.frontends.pytorch.tensors import element_type
from xpusim.frontends.pytorch.work.description import Call, Kernel, describes
from xpusim.frontends.pytorch.work.elementwise import lane_type, one_pass
from xpusim.sim.work import Reduction, Scan, Sort, Streaming

# Lane operations for an element.
_SOFTMAX_OPS, _NORM_OPS = 12, 6
# Along a strided axis, one thread adds up a whole row of this many elements.
_THREAD_ROW = 64


def rows_along(x: Tensor, axes: Iterable[int]) -> tuple[int, int, int]:
    """The rows, their length, and the elements between neighbours in one."""
    long = [axis for axis in axes if x.ndim and x.shape[axis] > 1]
    length = prod(x.shape[axis] for axis in long)
    stride = min((x.stride(axis) for axis in long), default=1)
    # Rows of a slice are no further apart for the kernel than the slice is wide.
    return max(1, x.numel() // length), length, max(1, min(stride, x.numel() // length))


def reduction_along(x: Tensor, axes: Iterable[int], ops: float = 1, passes: int = 1) -> Reduction:
    rows, length, stride = rows_along(x, axes)
    return Reduction(rows, length, lane_type(x), ops, passes, stride)


def _axes(call: Call, x: Tensor) -> Iterable[int]:
    given = call.arguments.get("dim")
    return [given] if isinstance(given, int) else given or range(x.ndim)


@describes("sum", "nansum", "mean", "prod", "max", "min", "amax", "amin", "aminmax", "argmax")
@describes("argmin", "all", "any", "var", "std", "var_mean", "std_mean", "norm", "count_nonzero")
@describes("linalg_vector_norm", "trace")
def reduction(call: Call) -> list[Kernel]:
    x = call["self"]
    work = reduction_along(x, _axes(call, x))
    if call.traits.is_gpu and work.stride > 1 and work.length <= _THREAD_ROW:
        return [one_pass(call, "reduction")]
    return [Kernel("reduction", work, call.inputs, call.results)]


@describes("mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy")
def loss(call: Call) -> list[Kernel]:
    """The losses are written out, and then added up."""
    x, each = call["self"], one_pass(call, "loss", ops=4)
    if not call["reduction"]:
        return [each]
    total = Kernel("reduction", reduction_along(x, range(x.ndim)), [x], call.results, " (sum)")
    return [each._replace(writes=[x], scratch_bytes=x.nbytes), total]


@describes("_softmax", "_log_softmax")
def softmax(call: Call) -> list[Kernel]:
    work = reduction_along(call["self"], [call["dim"]], _SOFTMAX_OPS, passes=3)
    return [Kernel("softmax", work, call.inputs, call.results)]


@describes("_softmax_backward_data", "_log_softmax_backward_data")
def softmax_backward(call: Call) -> list[Kernel]:
    above = call["grad_output"]
    work = reduction_along(above, [call["dim"]], _NORM_OPS, passes=2)
    kernel = Kernel("softmax_backward", work, call.inputs, call.results)
    if call.name.startswith("_log"):
        return [kernel]
    # Torch first writes out the product of the result and its gradient.
    product = Kernel("multiply", Streaming(above.numel(), work.dtype), call.inputs, [above])
    return [product._replace(suffix=" (product)"), kernel._replace(scratch_bytes=above.nbytes)]


@describes("native_layer_norm", "_fused_rms_norm", "native_group_norm", "_weight_norm_interface")
@describes("_weight_norm_interface_backward")
def row_norm(call: Call) -> list[Kernel]:
    x, rows = call.inputs[0], max(1, call.results[-1].numel())
    work = Reduction(rows, max(1, x.numel() // rows), lane_type(x), _NORM_OPS, passes=2)
    family = "rms_norm" if "rms" in call.name else "layer_norm"
    return [Kernel(family, work, call.inputs, call.results)]


@describes("native_layer_norm_backward", "_fused_rms_norm_backward", "native_group_norm_backward")
def row_norm_backward(call: Call) -> list[Kernel]:
    """One kernel goes along the rows for the input's gradient, and one down them for the rest."""
    x, above, rows = call["input"], call["grad_out"], max(1, call["rstd"].numel())
    length, dtype = max(1, x.numel() // rows), lane_type(x)
    x_grad, *others = (
        each if wanted else None
        for each, wanted in zip(call.returned, call["output_mask"], strict=True)
    )
    kernels = []
    if x_grad is not None:
        along = Reduction(rows, length, dtype, 2 * _NORM_OPS, passes=2)
        kernels.append(Kernel("layer_norm_backward", along, call.inputs, [x_grad], " (input)"))
    if any(each is not None for each in others):
        down = Reduction(length, rows, dtype, _NORM_OPS, stride=length)
        kernels.append(Kernel("reduction", down, [above, x], others, " (weight)"))
    return kernels


@describes("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update")
def batch_norm(call: Call) -> list[Kernel]:
    """Training reads the input once for its statistics, and again to scale it."""
    x, (out, *statistics) = call["input"], call.returned
    family, work = _over_channels(call, x)
    if not call.arguments.get("training", True):
        scaling = replace(work, ops=2, parts=0)
        return [Kernel(family.replace("norm", "norm_inference"), scaling, call.inputs, [out])]
    return [
        Kernel(family, work, [x], statistics, " (statistics)"),
        Kernel(family, work, call.inputs, [out]),
    ]


def _over_channels(call: Call, x: Tensor) -> tuple[str, Streaming]:
    """Where channels come first, cuDNN gives each to one block, so a few leave SMs idle."""
    work = Streaming(x.numel(), lane_type(x), _NORM_OPS)
    if x.stride(1) == 1:
        return "batch_norm_nhwc", work
    return "batch_norm", replace(work, parts=x.shape[1] * call.traits.is_gpu)


@describes("native_batch_norm_backward", "batch_norm_backward")
def batch_norm_backward(call: Call) -> list[Kernel]:
    x, above, (x_grad, *others) = call["input"], call["grad_out"], call.returned
    family, work = _over_channels(call, x)
    family = family.replace("norm", "norm_backward")
    kernels = [Kernel(family, work, [above, x], others, " (sums)")]
    if call["output_mask"][0]:
        kernels.append(Kernel(family, work, call.inputs, [x_grad]))
    return kernels


@describes("cumsum", "cumprod", "_logcumsumexp", "_cummax_helper", "_cummin_helper")
def scan(call: Call) -> list[Kernel]:
    rows, length, stride = rows_along(call["self"], [call["dim"]])
    work = Scan(rows, length, lane_type(call["self"]), stride)
    return [Kernel("cumsum", work, call.inputs, call.results)]


@describes("nonzero", "nonzero_static", "unique_consecutive", "masked_scatter")
def compaction(call: Call) -> list[Kernel]:
    """A running count of what is kept gives each element its place."""
    work = Scan(1, max(1, call["self"].numel()), lane_type(call["self"]))
    return [Kernel("cumsum", work, call.inputs, call.results)]


@describes("sort", "topk", "kthvalue", "median", "nanmedian", "mode", "_unique2", "_unique")
@describes("unique_dim", "randperm", "multinomial")
def sort(call: Call) -> list[Kernel]:
    x = call.arguments.get("self", call.results[0])
    rows, length, stride = rows_along(x, [-1] if call.name == "multinomial" else _axes(call, x))
    keep = call.arguments.get("k") or call.arguments.get("num_samples") or length
    work = Sort(rows, length, element_type(x.dtype), keep, stride)
    # A whole sort moves its keys and their 64-bit indices between two copies.
    scratch = x.numel() * (x.itemsize + 8) * (keep == length)
    return [Kernel("sort", work, call.inputs or [x], call.results, scratch_bytes=scratch)]
