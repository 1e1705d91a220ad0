"""A launch's work and operands as they would be in a narrower type, or for a larger batch."""

from dataclasses import replace
from math import inf
from typing import TypeAlias

from xpusim.memory.dtypes import DType, float32, int8, int16
from xpusim.sim.pricing import PlacedTask, per_operand
from xpusim.sim.work import (
    Attention,
    Collective,
    Convolution,
    Gemm,
    OperandTraffic,
    Permutation,
    Reduction,
    Scan,
    Sort,
    Streaming,
    Transfer,
    Work,
)

Variant: TypeAlias = tuple[Work, tuple[OperandTraffic, ...]]
# The kinds of work that have a `dtype`.
Typed = Gemm | Convolution | Attention | Streaming | Reduction | Scan | Sort | Permutation


def narrowed(priced: PlacedTask, dtype: DType) -> Variant | None:
    """With its float32 tensors in a narrower float type, or None if it has none."""
    work, scale = priced.task.work, dtype.itemsize / float32.itemsize
    scales = [scale if view.dtype == float32 else 1 for view in priced.task.views]
    if scale not in scales:
        return None
    if isinstance(work, Collective):
        work = replace(work, nbytes=round(work.nbytes * scale))
    elif not isinstance(work, Typed):
        return None
    elif work.dtype in (float32, int16):  # an XPU multiplies floats as int16
        work = replace(work, dtype=dtype)
        work = replace(work, tf32=False) if isinstance(work, Gemm | Convolution) else work
    return work, _scaled(priced, scales, scale)


def quantised(priced: PlacedTask) -> Variant | None:
    """A product in int8, with its matrices in the order that int8 kernels keep them."""
    work = priced.task.work
    if isinstance(work, Gemm):
        work = replace(work, trans_a=False, trans_b=True, b_dtype=None)
    elif isinstance(work, Convolution):
        work = replace(work, channels_last=True)
    else:
        return None
    scales = [1 / view.dtype.itemsize for view in priced.task.views]
    return replace(work, dtype=int8, tf32=False), _scaled(priced, scales, min(scales, default=1))


def batched(priced: PlacedTask, weights: tuple[bool, ...], times: int) -> Variant | None:
    """For so many times the batch. `weights` marks the views that do not grow with it."""
    task, work = priced.task, priced.task.work
    if isinstance(work, Gemm):
        fixed = {view.operand for view, flag in zip(task.views, weights, strict=True) if flag}
        if work.b in fixed:
            work = replace(work, m=work.m * times)
        elif work.a in fixed:
            work = replace(work, n=work.n * times)
        else:
            work = replace(work, batch=work.batch * times)
    elif isinstance(work, Convolution | Attention):
        work = replace(work, batch=work.batch * times)
    elif isinstance(work, Streaming):
        work = replace(work, elements=work.elements * times, parts=work.parts * times)
    elif isinstance(work, Reduction | Scan | Sort):
        work = replace(work, rows=work.rows * times)
    elif isinstance(work, Permutation):
        axes = (0, *(axis + 1 for axis in work.axes))
        work = replace(work, shape=(times, *work.shape), axes=axes)
    elif isinstance(work, Transfer):
        work = replace(work, nbytes=work.nbytes * times)
    else:
        return None
    return work, _scaled(priced, [1 if flag else times for flag in weights], times)


def _scaled(priced: PlacedTask, scales: list[float], traffic: float) -> tuple[OperandTraffic, ...]:
    """Each view has its own scale, and what passes through the cache meanwhile has `traffic`."""
    own = (scales[index] for index in per_operand(priced.task, range(len(scales))))
    return tuple(
        each._replace(
            nbytes=round(each.nbytes * scale),
            distance=inf if each.distance == inf else each.distance * traffic,
        )
        for each, scale in zip(priced.operands, own, strict=True)
    )
