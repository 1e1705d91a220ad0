"""Convolutions and their two gradients, as cuDNN runs them."""

from dataclasses import replace
from math import prod

import torch
from torch import Tensor

from xpusim.frontends.pytorch.tensors import HALVES
from xpusim.frontends.pytorch.work.description import Call, Kernel, describes
from xpusim.frontends.pytorch.work.elementwise import lane_type
from xpusim.frontends.pytorch.work.products import product_type
from xpusim.frontends.pytorch.work.reductions import reduction_along
from xpusim.sim.work import Convolution, Streaming


def memory_format(x: Tensor, weight: Tensor) -> torch.memory_format:
    """The library works channels-last if either operand lies that way."""
    for each in (x, weight):
        if (
            suggested := torch._prims_common.suggest_memory_format(each)
        ) != torch.contiguous_format:
            return suggested
    return torch.contiguous_format


@describes("convolution")
def convolution(call: Call) -> list[Kernel]:
    x, weight, bias, out = call["input"], call["weight"], call["bias"], call.results[0]
    if call["transposed"]:
        kernels = [_input_gradient(call, out, weight, x)]
    else:
        kernels = [_kernel(call, "conv2d", _work(call, x, weight, out), x, weight, out)]
    if bias is not None and not _is_own_depthwise(call, x, weight):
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
        work = _work(call, above, weight, x_grad)
        kernels.append(_kernel(call, "conv2d", work, above, weight, x_grad))
    elif x_grad is not None:
        kernels.append(_input_gradient(call, x_grad, weight, above))
    kernels = [each._replace(suffix=" (input)") for each in kernels]
    if weight_grad is not None:
        image, result = (above, x) if call["transposed"] else (x, above)
        work = _work(call, image, weight, result)
        kernel = _kernel(call, "conv2d_weight_grad", work, image, weight_grad, result)
        reads = {"x": image, "grad": result}
        kernels.append(kernel._replace(reads=reads, writes=[weight_grad], suffix=" (weight)"))
    if bias_grad is not None:
        summed = reduction_along(above, [axis for axis in range(above.ndim) if axis != 1])
        kernels.append(Kernel("reduction", summed, [above], [bias_grad], " (bias)"))
    return kernels


def _input_gradient(call: Call, image: Tensor, weight: Tensor, result: Tensor) -> Kernel:
    """The forward products, with the roles of channels and filters exchanged."""
    work = _work(call, image, weight, result)
    work = replace(work, channels=work.filters, filters=work.channels)
    return _kernel(call, "conv2d_input_grad", work, result, weight, image)


def _work(call: Call, x: Tensor, weight: Tensor, out: Tensor) -> Convolution:
    """One or three spatial axes are folded into two."""
    stride, dilation = max(call["stride"]), max(call["dilation"])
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
        channels_last=memory_format(x, weight) != torch.contiguous_format,
        tf32=call.traits.convolution_tf32 and x.dtype == torch.float32,
        stride=stride,
        dilation=dilation,
    )


def _kernel(
    call: Call, family: str, work: Convolution, x: Tensor, weight: Tensor, out: Tensor
) -> Kernel:
    if work.groups > 1:
        family = f"{'depthwise' if weight.shape[1] == 1 else 'grouped'}_{family}"
    # Tensor cores read along channels, so the library copies other layouts into its workspace.
    on_tensor_cores = call.traits.capability >= 7 and (work.tf32 or x.dtype in HALVES)
    copies = call.traits.is_gpu and on_tensor_cores and not work.channels_last
    workspace = sum(each.nbytes for each in (x, weight, out)) * (copies and weight.shape[1] > 1)
    return Kernel(family, work, {"x": x, "filter": weight}, [out], workspace_bytes=workspace)


def _is_own_depthwise(call: Call, x: Tensor, weight: Tensor) -> bool:
    """Torch's own kernel for these adds the bias as it goes."""
    is_depthwise = call["groups"] == x.shape[1] > 1
    return is_depthwise and memory_format(x, weight) == torch.contiguous_format
