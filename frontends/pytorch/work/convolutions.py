"""Convolutions and their two gradients, as cuDNN runs them."""

from dataclasses import replace
from math import prod
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from xpusim.frontends.pytorch.tensors import HALVES
from xpusim.frontends.pytorch.work.description import Call, Kernel, describes
from xpusim.frontends.pytorch.work.elementwise import lane_type
from xpusim.frontends.pytorch.work.products import product_type
from xpusim.frontends.pytorch.work.reductions import reduction_along
from xpusim.memory.space import round_up
from xpusim.sim.work import Convolution, Gemm, Streaming

# Which of its three tensors a kernel writes.
_Result: TypeAlias = Literal["", "_input_grad", "_weight_grad"]
# Narrow groups are packed side by side, among zeros, until they fill a tensor core's tile.
_PACKED_CHANNELS = 32
# The library pads channels to this many bytes for the tensor cores, and an image's few to half.
_ALIGNMENT = 16
# A depthwise kernel's work on an element beside its taps, counted in taps: index, bounds and store.
_DEPTHWISE_OVERHEAD = 6


def memory_format(x: Tensor, weight: Tensor) -> torch.memory_format:
    """The library works channels-last if either operand lies that way."""
    for each in (x, weight):
        if (
            suggested := torch._prims_common.suggest_memory_format(each)
        ) != torch.contiguous_format:
            return suggested
    return torch.contiguous_format


class _Tensors(NamedTuple):
    """A convolution's three tensors, any of which may be a gradient."""

    image: Tensor
    weight: Tensor
    result: Tensor

    @property
    def channels_last(self) -> bool:
        return memory_format(self.image, self.weight) != torch.contiguous_format


@describes("convolution")
def convolution(call: Call) -> list[Kernel]:
    x, weight, bias, out = call["input"], call["weight"], call["bias"], call.results[0]
    if call["transposed"]:
        kernels = [_kernel(call, "_input_grad", _Tensors(out, weight, x))]
    else:
        kernels = [_kernel(call, "", _Tensors(x, weight, out))]
    # Torch's own depthwise kernel adds the bias as it goes.
    is_own = call["groups"] == x.shape[1] > 1 and not _Tensors(x, weight, out).channels_last
    if bias is not None and not is_own:
        work = Streaming(out.numel(), lane_type(out))
        kernels.append(Kernel("strided_elementwise", work, [out, bias], [out], " (bias)"))
    return kernels


@describes("convolution_backward")
def convolution_backward(call: Call) -> list[Kernel]:
    x, weight, above = call["input"], call["weight"], call["grad_output"]
    x_grad, weight_grad, bias_grad = (
        each if wanted else None
        for each, wanted in zip(call.returned, call["output_mask"], strict=True)
    )
    kernels = []
    if x_grad is not None and call["transposed"]:
        kernels.append(_kernel(call, "", _Tensors(above, weight, x_grad)))
    elif x_grad is not None:
        kernels.append(_kernel(call, "_input_grad", _Tensors(x_grad, weight, above)))
    kernels = [each._replace(suffix=" (input)") for each in kernels]
    if weight_grad is not None:
        image, result = (above, x) if call["transposed"] else (x, above)
        kernel = _kernel(call, "_weight_grad", _Tensors(image, weight_grad, result))
        kernels.append(kernel._replace(suffix=" (weight)"))
    if bias_grad is not None:
        summed = reduction_along(above, [axis for axis in range(above.ndim) if axis != 1])
        kernels.append(Kernel("reduction", summed, [above], [bias_grad], " (bias)"))
    return kernels


def _kernel(call: Call, writes: _Result, tensors: _Tensors) -> Kernel:
    image, weight, result = tensors
    work, family = _forward_work(call, tensors), f"conv2d{writes}"
    x, other, out = {
        "": (image, weight, result),
        "_input_grad": (result, weight, image),
        "_weight_grad": (image, result, weight),
    }[writes]
    reads = {"x": x, "filter": other}
    if writes == "_input_grad":
        work = replace(work, channels=work.filters, filters=work.channels)
    if not call.traits.is_gpu:
        return Kernel(family, work, reads, [out])
    if work.groups > 1 and weight.shape[1] == 1:
        return _depthwise(writes, tensors)._replace(reads=reads, writes=[out])
    if work.groups == 1 and image.shape[2:] == weight.shape[2:] and not any(call["padding"]):
        return Kernel("matmul", _as_linear(work, writes, weight), reads, [out])
    work = replace(work, weight_gradient=writes == "_weight_grad")
    on_tensor_cores = call.traits.capability >= 7 and (work.tf32 or image.dtype in HALVES)
    if work.groups > 1:
        family = _grouped_family(work, on_tensor_cores)
    elif writes == "_input_grad" and work.stride > 1:
        family = f"strided_{family}"
    if not on_tensor_cores:
        return Kernel(f"fma_{family}", work, reads, [out])
    work = _for_tensor_cores(work)
    # Tensor cores read along channels, so the library copies other layouts into its workspace.
    workspace = sum(each.nbytes for each in tensors) * (not work.channels_last)
    return Kernel(family, work, reads, [out], workspace_bytes=workspace)


def _forward_work(call: Call, tensors: _Tensors) -> Convolution:
    """One or three spatial axes are folded into two."""
    (x, weight, out), stride, dilation = tensors, max(call["stride"]), max(call["dilation"])
    return Convolution(
        batch=x.shape[0],
        channels=x.shape[1],
        filters=out.shape[1],
        out_height=prod(out.shape[2:-1]),
        out_width=out.shape[-1],
        kernel_height=prod(weight.shape[2:-1]),
        kernel_width=weight.shape[-1],
        dtype=product_type(x, call.traits),
        groups=call["groups"],
        dense=stride == dilation == 1,
        channels_last=tensors.channels_last,
        tf32=call.traits.convolution_tf32 and x.dtype == torch.float32,
        stride=stride,
        dilation=dilation,
    )


def _depthwise(writes: _Result, tensors: _Tensors) -> Kernel:
    """There is no product to tile. A thread walks the taps, even those that a stride skips."""
    walked = tensors.image if writes == "_input_grad" else tensors.result
    taps = prod(tensors.weight.shape[2:]) * tensors.result.shape[1] // walked.shape[1]
    work = Streaming(walked.numel(), lane_type(walked), taps + _DEPTHWISE_OVERHEAD)
    return Kernel(f"depthwise_conv2d{writes}" + "_nhwc" * tensors.channels_last, work, [], [])


def _as_linear(work: Convolution, writes: _Result, weight: Tensor) -> Gemm:
    """A window that covers the whole image is a linear layer."""
    batch, outputs, inputs = work.batch, weight.shape[0], prod(weight.shape[1:])
    m, n, k = {
        "": (batch, outputs, inputs),
        "_input_grad": (batch, inputs, outputs),
        "_weight_grad": (inputs, outputs, batch),
    }[writes]
    trans_a, trans_b = writes == "_weight_grad", not writes
    return Gemm(m, n, k, work.dtype, "x", "filter", 1, trans_a, trans_b, work.tf32)


def _grouped_family(work: Convolution, on_tensor_cores: bool) -> str:
    """The library's packing kernels are for groups whose width is a power of two."""
    width = work.channels // work.groups
    is_ragged = on_tensor_cores and work.channels_last and width & (width - 1)
    return "ragged_grouped_conv2d" if is_ragged else "grouped_conv2d"


def _for_tensor_cores(work: Convolution) -> Convolution:
    """The shape that the library's kernels see."""
    channels, filters, groups = (
        work.channels // work.groups,
        work.filters // work.groups,
        work.groups,
    )
    taps, multiple = work.kernel_height * work.kernel_width, _ALIGNMENT // work.dtype.itemsize
    if groups == 1 and taps == 1 and work.dense and not work.channels_last:
        # Each image is then a plain matrix, which needs no copy if its rows are aligned.
        work = replace(work, channels_last=work.out_height * work.out_width % multiple == 0)
    if groups == 1 and channels < multiple:
        # With so few channels, it runs along a whole window and not one tap at a time.
        channels = taps * round_up(channels, multiple // 2)
        work = replace(work, kernel_height=1, kernel_width=1)
    while groups % 2 == 0 and 2 * max(channels, filters) <= _PACKED_CHANNELS:
        channels, filters, groups = 2 * channels, 2 * filters, groups // 2
    channels, filters = (round_up(each, multiple) * groups for each in (channels, filters))
    return replace(work, channels=channels, filters=filters, groups=groups)
