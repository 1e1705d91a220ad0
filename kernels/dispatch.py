"""Registering a kernel, and calling an operator: look-up, inserted transforms, CPU fallback."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from xpusim.devices import Context, InvalidArgument, Kind, NotFound
from xpusim.devices.checks.contents import check_output
from xpusim.kernels.registry import REGISTRY, Backend, Kernel, KernelKey
from xpusim.kernels.transforms import cast, map_tensors, move, tensors_in
from xpusim.memory.dtypes import DTypeLike, as_dtype
from xpusim.memory.layouts import Layout, LayoutLike, as_layout
from xpusim.memory.sites import attributed_to
from xpusim.memory.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")
_BACKENDS_BY_KIND = {kind: [b for b in Backend if b.kind == kind] for kind in ("xpu", "gpu", "cpu")}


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
    to it. Rank-4 inputs in another layout than `layout` are converted too.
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
            result: R = call(ctx, name, *args, **kwargs)
            return result

        vars(operator).update(kernel_function=body, operator_name=name)
        return operator

    return decorate


def call(ctx: Context, name: str, /, *args: object, **kwargs: object) -> Any:
    """Run an operator by name, with inputs by position or name and attributes by name."""
    return dispatch(ctx, name, args, kwargs)[1]


def search_order(ctx: Context, name: str) -> list[Backend]:
    """The backends that may serve an operator on this context."""
    own = list(_BACKENDS_BY_KIND[ctx.kind])
    if ctx.kind == "cpu":
        return own
    if ctx.blacklist and REGISTRY.canonical(name) in map(REGISTRY.canonical, ctx.blacklist):
        if not any(key.backend is Backend.CPU for key in REGISTRY.kernels(name)):
            raise NotFound(
                f"{name} has no CPU kernel to fall back to; take it off the blacklist (--on-cpu)."
            )
        return [Backend.CPU]
    return [*own, Backend.CPU] if ctx.cpu_fallback else own


def first_kernel(ctx: Context, name: str) -> Kernel:
    """The kernel whose signature stands for the operator's before any type is known."""
    return next(iter(REGISTRY.reachable(name, search_order(ctx, name)).values()))


def dispatch(
    ctx: Context, name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[Kernel, Any]:
    """The kernel chosen, and its result."""
    if not isinstance(ctx, Context):
        raise InvalidArgument(f"{name} takes a context first, not {type(ctx).__name__}.")
    kernel = first_kernel(ctx, name)
    inputs, attributes = kernel.signature.bind(args, kwargs)
    for operand, value in inputs.items():
        fits = (
            isinstance(value, Tensor)
            if kernel.signature.takes_one_tensor(operand)
            else tensors_in(value)
        )
        if value is not None and not fits:
            raise InvalidArgument(
                f"{name}: input '{operand}' must be a tensor, not {type(value).__name__}; "
                "upload arrays with ctx.to_device(array)."
            )
    # A tensor whose layout nobody stated is in the one that the attributes give.
    unstated = Layout.NCHW
    with suppress(InvalidArgument):  # any other value is the kernel's to judge
        unstated = as_layout(attributes.get("data_format", unstated)) or unstated
    backends = search_order(ctx, name)
    key = next(iter(REGISTRY.reachable(name, backends)))
    if lead := next(((n, tensors_in(v)[0]) for n, v in inputs.items() if v is not None), None):
        layout = lead[1].layout if lead[1].format else unstated
        key, chosen = REGISTRY.lookup(name, backends, layout, lead[1].dtype, lead[0])
        if chosen is not kernel:
            kernel, (inputs, attributes) = chosen, chosen.signature.bind(args, kwargs)

    attribution = nullcontext() if kernel.built_in else attributed_to(None)
    with ctx.scope(kernel.name, kernel.built_in), attribution:
        target = ctx if key.backend.kind == ctx.kind else ctx.host
        if target is not ctx:
            ctx.note(
                f"{kernel.name} fell back to the host CPU ({target.spec.name}); the copies to and "
                "from it are in the latency."
            )
        for operand, value in inputs.items():
            adapt = partial(_adapt, ctx, target, kernel, key, unstated, operand)
            inputs[operand] = map_tensors(value, adapt)
        if target is ctx:
            return kernel, _checked(ctx, kernel.function(ctx, **inputs, **attributes))
        ctx.synchronize(ctx.current_stream)
        with target.scope(kernel.name):
            on_host = _checked(ctx, kernel.function(target, **inputs, **attributes))
        result = map_tensors(on_host, lambda out: move(ctx, out, ctx) if out.initialized else out)
        ctx.synchronize(ctx.current_stream)
        return kernel, result


def _checked(ctx: Context, result: R) -> R:
    ctx.checks.settle()
    if ctx.checks.enabled:
        for tensor in tensors_in(result):
            if tensor.initialized:
                check_output(ctx.checks, tensor.region())
    return result


def _adapt(
    ctx: Context,
    target: Context,
    kernel: Kernel,
    key: KernelKey,
    unstated: Layout,
    operand: str,
    tensor: Tensor,
) -> Tensor:
    """Convert an input in Paddle's order: layout, type, device."""
    if not tensor.initialized:
        return tensor
    allocation = tensor.buffer.allocation
    on_host = not ctx.device.owns(allocation) and ctx.device.host.owns(allocation)
    home = ctx.host if on_host else ctx
    steps = []
    have = tensor.layout if tensor.format else unstated
    if key.layout is Layout.ANY:
        convert = have is Layout.ONEDNN
    else:
        convert = have is not key.layout and (
            tensor.ndim == 4 or Layout.ONEDNN in (have, key.layout)
        )
    if convert:
        wanted = key.layout or unstated
        with home.scope(kernel.name):
            tensor = call(home, "transfer_layout", tensor, src_layout=have, dst_layout=wanted)
        steps.append(f"from {have} to {tensor.layout}")
    if kernel.cast_inputs and tensor.dtype != key.dtype and tensor.dtype.is_float:
        steps.append(f"from {tensor.dtype} to {key.dtype}")
        tensor = cast(home, tensor, key.dtype)
    if home is not target:
        with ctx.allow(Kind.MISSING_WAIT):  # the caller cannot wait for a copy that it never sees
            tensor = move(ctx, tensor, target)
        if target is ctx:
            steps.append("from the host to the card")
    if steps:
        ctx.note(f"{kernel.name}: '{operand}' was converted {', and '.join(steps)}.")
    return tensor
