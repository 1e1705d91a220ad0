"""`transfer_layout`: between plain layouts, into oneDNN and out of it."""

from dataclasses import replace
from typing import TypeVar

from xpusim.devices import (
    Context,
    CPUContext,
    PreconditionNotMet,
    Unimplemented,
    XPUContext,
    eigen,
    enforce_success,
    onednn,
    xdnn,
)
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce
from xpusim.kernels.registry import Backend
from xpusim.memory import Layout, MemoryDesc, SelectedRows, Tensor
from xpusim.memory.dtypes import ALL_DTYPES
from xpusim.memory.layouts import as_layout, to_channels_first, to_channels_last

Variable = TypeVar("Variable", Tensor, SelectedRows)

_BACKENDS = (Backend.CPU, Backend.XPU, Backend.GPU)
_AXES = {(Layout.NCHW, Layout.NHWC): (0, 2, 3, 1), (Layout.NHWC, Layout.NCHW): (0, 3, 1, 2)}


@register("transfer_layout", _BACKENDS, dtypes=ALL_DTYPES)
@register("transfer_layout", _BACKENDS, dtypes=ALL_DTYPES, layout=Layout.ONEDNN)
def transfer_layout(
    ctx: Context,
    x: Variable,
    *,
    dst_layout: str | int,
    src_layout: str | int = -1,
    in_name: str = "",
) -> Variable:
    """x in another layout. Layouts go by name or number; `src_layout` -1 means x's own.

    Out of oneDNN, `dst_layout` ANY means the context's current layout, or NCHW where `in_name`
    is `Filter@GRAD`.
    """
    tensor = x.value if isinstance(x, SelectedRows) else x
    source = tensor.layout if str(src_layout) == "-1" else as_layout(src_layout) or tensor.layout
    target = as_layout(dst_layout)
    enforce(
        tensor.format is None or tensor.layout is source,
        f"x is {tensor.layout}, but src_layout is {source}; change one, or leave src_layout out.",
    )
    if not tensor.initialized and (source, target) == (Layout.ONEDNN, Layout.NHWC):
        out = Tensor.uninitialized(to_channels_last(tensor.shape), tensor.dtype, target)
    elif Layout.ONEDNN not in (source, target):
        out = _between_plain(ctx, tensor, source, target)
    elif source is target:
        raise PreconditionNotMet("x is already in oneDNN's layout; no transform is needed.")
    elif not isinstance(ctx, CPUContext):
        raise Unimplemented(f"oneDNN layouts exist only on a CPU, not on {ctx.spec.name}.")
    else:
        enforce(tensor.dtype in onednn.DTYPES, f"oneDNN takes {onednn.DTYPES}, not {tensor.dtype}.")
        if target is Layout.ONEDNN:
            out = _into_onednn(ctx, tensor, source)
        else:
            current = Layout.NCHW if in_name == "Filter@GRAD" else ctx.onednn_layout
            out = _out_of_onednn(ctx, tensor, target or current)
    out = replace(out, lod=tensor.lod)
    return replace(x, value=out) if isinstance(x, SelectedRows) else out


def _between_plain(ctx: Context, x: Tensor, source: Layout, target: Layout) -> Tensor:
    enforce(x.ndim == 4, f"A plain transform needs rank 4, not {list(x.shape)}.")
    enforce(
        (source, target) in _AXES,
        f"A plain transform is NCHW to NHWC or back, not {source} to {target}.",
    )
    axes, buffer = _AXES[source, target], x.buffer
    out = ctx.empty([x.shape[axis] for axis in axes], x.dtype, target, name="out")
    if out.size and isinstance(ctx, XPUContext):
        enforce_success(xdnn.transpose(ctx, buffer, out, x.shape, axes))
    elif out.size:
        eigen.permute(ctx, x.with_layout(source), out, axes)
    return out


def _into_onednn(ctx: CPUContext, x: Tensor, source: Layout) -> Tensor:
    """Nothing moves: the same buffer gains a descriptor, whose dims are channels-first."""
    shape = to_channels_first(x.shape) if source.channels_last else x.shape
    desc = MemoryDesc(shape or (1,), channels_last=source.channels_last and x.ndim >= 3)
    out = Tensor(shape, x.dtype, x.buffer, desc)
    if source.channels_last:
        ctx.onednn_layout = source
    return out


def _out_of_onednn(ctx: CPUContext, x: Tensor, target: Layout) -> Tensor:
    if target in (Layout.NCDHW, Layout.NDHWC) and x.ndim != 5:
        target = Layout.NHWC if target.channels_last else Layout.NCHW
    have = x.format if isinstance(x.format, MemoryDesc) else MemoryDesc(x.shape or (1,))
    want = MemoryDesc(have.dims, channels_last=target.channels_last and x.ndim >= 3)
    shape, buffer = to_channels_last(x.shape) if target.channels_last else x.shape, x.buffer
    if have == want:
        return Tensor(shape, x.dtype, buffer, target)
    out = ctx.empty(shape, x.dtype, target, name="out")
    if out.size:
        onednn.reorder(ctx, buffer, have, out, want)
    return out
