"""Registering a kernel, and calling an operator: look-up, inserted transforms, CPU fallback."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from xpusim.devices import Context, InvalidArgument, Kind, NotFound
from xpusim.devices.checks.contents import check_output
from xpusim.kernels.registry import REGISTRY, Backend, Candidates, Kernel, KernelKey
from xpusim.kernels.transforms import (
    FROM_VIEW,
    cast,
    contiguous,
    map_tensors,
    move,
    note_conversion,
    tensors_in,
)
from xpusim.memory.dtypes import DTypeLike, as_dtype
from xpusim.memory.layouts import Layout, LayoutLike, as_layout
from xpusim.memory.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")
_OWN_BACKENDS = {b.kind: tuple(each for each in Backend if each.kind == b.kind) for b in Backend}
_WITH_FALLBACK = {kind: (*own, Backend.CPU) for kind, own in _OWN_BACKENDS.items()}
_PLAIN_LAYOUTS = {layout.name: layout for layout in (Layout.NCHW, Layout.NHWC)}
_NCHW, _ONEDNN = Layout.NCHW, Layout.ONEDNN


def register(
    name: str,
    backend: Backend | Iterable[Backend],
    *,
    dtypes: Iterable[DTypeLike],
    layout: LayoutLike = Layout.ANY,
    outputs: Sequence[str] = ("out",),
    aliases: Sequence[str] = (),
    cast_inputs: bool = False,
    replace: bool = False,
) -> Callable[[Callable[Concatenate[Any, P], R]], Callable[Concatenate[Context, P], R]]:
    """Register `kernel(ctx, *inputs, **attributes)`, and return the operator that dispatches to it.

    The key's type is that of the first input. With `cast_inputs`, other float inputs are converted
    to it. Rank-4 inputs in another layout than `layout` are converted too, and views are copied.
    """
    backends = [Backend(backend.lower())] if isinstance(backend, str) else list(backend)
    keys = [KernelKey(each, as_layout(layout), as_dtype(t)) for t in dtypes for each in backends]

    def decorate(
        function: Callable[Concatenate[Any, P], R],
    ) -> Callable[Concatenate[Context, P], R]:
        # Registrations can be stacked, and then `function` is the operator from the one below.
        body = getattr(function, "kernel_function", function)
        REGISTRY.add(Kernel(name, body, tuple(outputs), cast_inputs), keys, aliases, replace)

        @wraps(function)
        def operator(ctx: Context, /, *args: P.args, **kwargs: P.kwargs) -> R:
            result: R = dispatch(ctx, name, args, kwargs)[1]
            return result

        vars(operator).update(kernel_function=body, operator_name=name)
        return operator

    return decorate


def call(ctx: Context, name: str, /, *args: object, **kwargs: object) -> Any:
    """Run an operator by name, with inputs by position or name and attributes by name."""
    return dispatch(ctx, name, args, kwargs)[1]


def candidates(ctx: Context, name: str) -> Candidates:
    """The kernels that may serve an operator on this context."""
    kind = ctx.kind
    backends = (_WITH_FALLBACK if ctx.cpu_fallback and kind != "cpu" else _OWN_BACKENDS)[kind]
    if ctx.blacklist and kind != "cpu" and _is_blacklisted(ctx, name):
        backends = (Backend.CPU,)
    return REGISTRY.candidates(name, backends)


def _is_blacklisted(ctx: Context, name: str) -> bool:
    if REGISTRY.canonical(name) not in map(REGISTRY.canonical, ctx.blacklist):
        return False
    if not any(key.backend is Backend.CPU for key in REGISTRY.kernels(name)):
        raise NotFound(
            f"{name} has no CPU kernel to fall back to; take it off the blacklist (--on-cpu)."
        )
    return True


def dispatch(
    ctx: Context, name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[Kernel, Any]:
    """The kernel chosen, and its result."""
    if not isinstance(ctx, Context):
        raise InvalidArgument(f"{name} takes a context first, not {type(ctx).__name__}.")
    reachable = candidates(ctx, name)
    key, kernel = reachable.first
    inputs, attributes = kernel.signature.bind(args, kwargs)
    lead, tensors = _tensor_inputs(name, kernel, inputs)
    # A tensor whose layout nobody stated is in the one that the attributes give.
    unstated = _layout_named(attributes["data_format"]) if "data_format" in attributes else _NCHW
    if tensors:
        first = tensors[0]
        key, chosen = reachable.choose(
            first.layout if first.format else unstated, first.dtype, lead
        )
        if chosen is not kernel:
            kernel, (inputs, attributes) = chosen, chosen.signature.bind(args, kwargs)

    with ctx.scope(kernel.name, kernel.built_in):
        if key.backend in _OWN_BACKENDS[ctx.kind]:
            if not _are_ready(ctx, kernel, key, unstated, tensors):
                inputs = _adapted(ctx, ctx, kernel, key, unstated, inputs)
            return kernel, _checked(ctx, kernel.function(ctx, **inputs, **attributes))
        host = ctx.host
        ctx.note(
            f"{kernel.name} fell back to the host CPU ({host.spec.name}); the copies to and "
            "from it are in the latency."
        )
        inputs = _adapted(ctx, host, kernel, key, unstated, inputs)
        ctx.synchronize(ctx.current_stream)
        with host.scope(kernel.name, kernel.built_in):
            on_host = _checked(ctx, kernel.function(host, **inputs, **attributes))
        result = map_tensors(on_host, lambda out: move(ctx, out, ctx) if out.initialized else out)
        ctx.synchronize(ctx.current_stream)
        return kernel, result


def _tensor_inputs(name: str, kernel: Kernel, inputs: dict[str, Any]) -> tuple[str, list[Tensor]]:
    """The name of the first input that was given, and the tensors in them all."""
    lead, tensors = "", []
    for operand, value in inputs.items():
        if isinstance(value, Tensor):
            tensors.append(value)
        elif value is None:
            continue
        elif not kernel.signature.takes_one_tensor(operand) and (inside := tensors_in(value)):
            tensors += inside
        else:
            raise InvalidArgument(
                f"{name}: input '{operand}' must be a tensor, not {type(value).__name__}; "
                "upload arrays with ctx.to_device(array)."
            )
        lead = lead or operand
    return lead, tensors


def _layout_named(data_format: Any) -> Layout:
    if data_format.__class__ is str and (plain := _PLAIN_LAYOUTS.get(data_format)):
        return plain
    try:
        return as_layout(data_format) or _NCHW
    except InvalidArgument:  # any other value is the kernel's to judge
        return _NCHW


def _checked(ctx: Context, result: R) -> R:
    checks = ctx.device.checks
    checks.settle()
    if checks.enabled:
        for tensor in tensors_in(result):
            if tensor.storage is not None:
                check_output(checks, tensor)
    return result


def _are_ready(
    ctx: Context, kernel: Kernel, key: KernelKey, unstated: Layout, tensors: list[Tensor]
) -> bool:
    """Whether the kernel can take all its inputs as they are."""
    for tensor in tensors:
        if tensor.storage is not None and (
            tensor.strides is not None
            or not ctx.device.owns(tensor.storage.ref.allocation)
            or _needs_layout(key, tensor.layout if tensor.format else unstated, tensor)
            or (kernel.cast_inputs and _needs_cast(key, tensor))
        ):
            return False
    return True


def _needs_layout(key: KernelKey, have: Layout, tensor: Tensor) -> bool:
    if not key.layout:
        return have is _ONEDNN
    return have is not key.layout and (tensor.ndim == 4 or _ONEDNN in (have, key.layout))


def _needs_cast(key: KernelKey, tensor: Tensor) -> bool:
    return tensor.dtype is not key.dtype and tensor.dtype.is_float


def _adapted(
    ctx: Context,
    target: Context,
    kernel: Kernel,
    key: KernelKey,
    unstated: Layout,
    inputs: dict[str, Any],
) -> dict[str, Any]:
    adapt = partial(_adapt, ctx, target, kernel, key, unstated)
    return {name: map_tensors(value, partial(adapt, name)) for name, value in inputs.items()}


def _adapt(
    ctx: Context,
    target: Context,
    kernel: Kernel,
    key: KernelKey,
    unstated: Layout,
    operand: str,
    tensor: Tensor,
) -> Tensor:
    """Convert an input in Paddle's order: strides, layout, type, device."""
    if not tensor.initialized:
        return tensor
    allocation = tensor.buffer.allocation
    on_host = not ctx.device.owns(allocation) and ctx.device.host.owns(allocation)
    home = ctx.host if on_host else ctx
    steps = []
    if not tensor.is_contiguous and (operand not in kernel.strided_inputs or home is not target):
        with home.scope(kernel.name):
            tensor = contiguous(home, tensor)
        steps.append(FROM_VIEW)
    have = tensor.layout if tensor.format else unstated
    if _needs_layout(key, have, tensor):
        wanted = key.layout or unstated
        with home.scope(kernel.name):
            tensor = call(home, "transfer_layout", tensor, src_layout=have, dst_layout=wanted)
        steps.append(f"from {have} to {tensor.layout}")
    if kernel.cast_inputs and _needs_cast(key, tensor):
        steps.append(f"from {tensor.dtype} to {key.dtype}")
        tensor = cast(home, tensor, key.dtype)
    if home is not target:
        with ctx.allow(Kind.MISSING_WAIT):  # the caller cannot wait for a copy that it never sees
            tensor = move(ctx, tensor, target)
        if target is ctx:
            steps.append("from the host to the card")
    if steps:
        note_conversion(ctx, kernel.name, operand, steps)
    return tensor
