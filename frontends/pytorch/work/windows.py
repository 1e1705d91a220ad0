"""Pooling and resampling, in which each result looks at a small window of the input."""

from dataclasses import replace
from math import prod

from xpusim.frontends.pytorch.work.description import Call, Kernel, describes
from xpusim.frontends.pytorch.work.elementwise import lane_type, one_pass
from xpusim.frontends.pytorch.work.indexing import picked
from xpusim.sim.work import Streaming

_POOLS = [
    f"{kind}_pool{rank}d" for kind in ("avg", "_adaptive_avg", "adaptive_max") for rank in "23"
]
_POOLS += ["max_pool2d_with_indices", "max_pool3d_with_indices"]
# The inputs that make one result.
_SAMPLES = {
    **{f"upsample_nearest{rank}d": 1 for rank in "123"},
    **{f"_upsample_nearest_exact{rank}d": 1 for rank in "123"},
    **{"upsample_linear1d": 2, "upsample_bilinear2d": 4, "upsample_trilinear3d": 8},
    **{"_upsample_bilinear2d_aa": 4, "_upsample_bicubic2d_aa": 16},
    **{"upsample_bicubic2d": 16, "grid_sampler_2d": 4, "grid_sampler_3d": 8},
}
# Lane operations for each input of a window: its address, its bounds and its use.
_TAP_OPS = 4


@describes(*_POOLS)
def pool(call: Call) -> list[Kernel]:
    x, out = call["self"], call.results[0]
    work = Streaming(out.numel(), lane_type(x), _TAP_OPS * _taps(call, x.numel(), out.numel()))
    return [Kernel("pooling", work, call.inputs, call.results)]


@describes(*(f"{name}_backward" for name in _POOLS))
def pool_backward(call: Call) -> list[Kernel]:
    """Each input looks at the results whose windows hold it. Only its shape is needed."""
    x, above = call["self"], call["grad_output"]
    windows = _taps(call, x.numel(), above.numel()) * above.numel() / max(1, x.numel())
    work = Streaming(x.numel(), lane_type(x), _TAP_OPS * (1 + windows))
    reads = [each for each in call.inputs if each is not x]
    kernel = Kernel("pooling_backward", work, reads, call.results)
    if "max" not in call.name:
        return [kernel]
    return [Kernel("zero", replace(work, ops=0), [], call.results, " (clear)"), kernel]


@describes(*_SAMPLES)
def resampling(call: Call) -> list[Kernel]:
    """Shrinking skips most of the input, unless it smooths."""
    (x, *others), out, samples = call.inputs, call.results[0], _SAMPLES[call.name]
    if call.name.endswith("_aa"):
        return [one_pass(call, "resampling", _TAP_OPS * samples)]
    work = Streaming(out.numel(), lane_type(out), _TAP_OPS * samples)
    return [Kernel("resampling", work, [picked(x, samples * out.numel(), 1), *others], [out])]


@describes(*(f"{name}_backward" for name in _SAMPLES))
def resampling_backward(call: Call) -> list[Kernel]:
    return [one_pass(call, "resampling", _TAP_OPS * _SAMPLES[call.name.removesuffix("_backward")])]


def _taps(call: Call, inputs: int, results: int) -> float:
    if window := call.arguments.get("kernel_size"):
        return float(prod(window) ** (1 if len(window) > 1 else 3 if "3d" in call.name else 2))
    return inputs / max(1, results)
