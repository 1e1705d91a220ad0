"""The card as a backend of PyTorch's dispatcher. It is set up once, and cannot be undone."""

import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from xpusim.frontends.pytorch import attention, autocast, dispatch
from xpusim.frontends.pytorch.absent import is_absent
from xpusim.frontends.pytorch.card import SLOT, Card, current_card
from xpusim.frontends.pytorch.handlers import HANDLERS
from xpusim.frontends.pytorch.operators import Operator, operator_of, overload_named
from xpusim.frontends.pytorch.tensors import (
    BACKEND,
    CARD,
    HALVES,
    META,
    C,
    Geometry,
    aten,
    find_storage,
    is_on_card,
)
from xpusim.frontends.pytorch.work.host import host_work
from xpusim.memory.errors import Unimplemented

_KEY, _REBINDING = "PrivateUse1", "_has_compatible_shallow_copy_type"
_COMPOSITE = (
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)
# Torch would build these from smaller operators, where a card has a kernel for the whole.
_WHOLE = {"copy_", "_to_copy", "convolution", "convolution_backward", "_fused_rms_norm"}
_WHOLE |= {"_grouped_mm", "_convolution"}
# Torch makes tensors after the pattern of another through these.
_LIKE = ("clone", "empty_like", "new_empty", "new_empty_strided")
# Every other view is made from these, whose CPU kernels only set a tensor's fields.
_VIEWS = {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"}
_VIEWS |= {"is_set_to"}


class _Pending(threading.local):
    error: BaseException | None = None


PENDING = _Pending()


class _Guard(C._acc.DeviceGuard):  # type: ignore[misc]
    """Autograd calls this while an exception is on its way, and aborts if it fails.

    Any call of a built-in then raises with that exception as its cause, which clears it. It is
    kept in PENDING, for the backward pass to raise again.
    """

    def type_(self) -> Any:
        try:
            threading.get_ident()
        except SystemError as error:
            PENDING.error = PENDING.error or error.__cause__
        return _DEVICE_TYPE


_DEVICE_TYPE = C._autograd.DeviceType.PrivateUse1


@cache
def install() -> list[Any]:
    """Gives the libraries, whose kernels last as long as they do."""
    if (taken := C._get_privateuse1_backend_name()) != "privateuseone":
        raise Unimplemented(
            f"PyTorch's one spare backend is taken by '{taken}'. Run xpusim in an environment "
            "without that plug-in, or set TORCH_DEVICE_BACKEND_AUTOLOAD=0."
        )
    # Outside a card's block, torch goes on naming the accelerator that it did before.
    for name in ("_accelerator_getAccelerator", "_get_accelerator"):
        setattr(C, name, partial(lambda answer: answer, getattr(C, name)()))
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(
        BACKEND, _device_module(), device_guard=_Guard()
    )
    operators, everything = (_library(namespace) for namespace in ("aten", "_"))
    for name in filter(_is_native, C._dispatch_get_all_op_names()):
        is_view = _base(name) in _VIEWS
        operators.m.impl(name, _KEY, _view_kernel(name) if is_view else _kernel(name), False)
    for key in (_KEY, f"Autograd{_KEY}"):
        operators.impl("scaled_dot_product_attention", attention.attend, key)
        operators.impl(_REBINDING, _may_rebind, key)
    everything.fallback(_foreign_operator, _KEY)
    autocast.register(operators, everything)
    engine: Any = torch.autograd
    engine._engine_run_backward = partial(_backward_safely, engine._engine_run_backward)
    return [operators, everything]


def claim_cuda(estimates: bool) -> Any:
    """Make tensors for "cuda" on the card, until the library that this gives is destroyed."""
    library = _library("aten")
    with warnings.catch_warnings(action="ignore"):  # a CUDA build has kernels of its own
        for name in C._dispatch_get_registrations_for_dispatch_key("BackendSelect"):
            if _is_native(name):
                library.m.impl(name, "CUDA", _kernel(name), False)
    for name in _LIKE if estimates else ():
        library.m.impl(f"aten::{name}", _KEY, _keeping_to_the_host(f"aten::{name}"), False)
    for key in ("Meta", "AutogradMeta"):
        library.m.impl(_REBINDING, key, _may_rebind, False)
    return library


def _backward_safely(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """In the caller's thread, where an exception can be kept for it."""
    PENDING.error = None
    try:
        with torch.autograd.set_multithreading_enabled(False):
            return original(*args, **kwargs)
    except Exception:
        if PENDING.error is None:
            raise
    try:
        raise PENDING.error
    finally:
        PENDING.error = None


def _may_rebind(a: Tensor, b: Tensor) -> bool:
    """Whether `a.data = b` is allowed. If not, moving a module would untie its weights."""
    with C.DisableTorchFunction():
        are_plain = all(
            each.layout == torch.strided and not C._dispatch_keys(each).has(C.DispatchKey.Python)
            for each in (a, b)
        )
        is_move = are_plain and (is_on_card(a) or is_on_card(b))
        return is_move or bool(C._dispatch_keys(a) == C._dispatch_keys(b))


def _library(namespace: str) -> Any:
    make: Any = torch.library.Library
    return make(namespace, "IMPL")


def _base(qualified: str) -> str:
    return qualified.removeprefix("aten::").partition(".")[0]


def _is_native(name: str) -> bool:
    """Whether a card has a kernel for it. Torch builds the others from those that it has."""
    has, base = C._dispatch_has_kernel_for_dispatch_key, _base(name)
    if not name.startswith("aten::") or "_nested" in base:
        return False
    if has(name, "CPU"):
        return True
    if base in _WHOLE or base.startswith("_foreach_"):
        return not name.endswith("out")
    return not any(has(name, key) for key in _COMPOSITE)


def _card_of(args: tuple[Any, ...]) -> Card:
    """A tensor that has outlived its card's block can still be read."""
    if args and isinstance(args[0], Tensor) and (storage := find_storage(args[0])):
        owner: Card = storage.owner
        return owner
    return current_card()


def _kernel(qualified: str) -> Callable[..., Any]:
    operator: Operator | None = None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal operator
        operator = operator or operator_of(overload_named(qualified))
        return _run(operator, args, kwargs)

    return kernel


def _run(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if operator.name == "convolution" and C._get_tracing_state():  # a trace records the inner one
        return aten._convolution(*args, False, False, True, True)
    with C.DisableTorchFunction():
        card = _card_of(args)
        with card.calling(host_work(operator.base)):
            handler = HANDLERS.get(operator.name, dispatch.run)
            return handler(card, operator, operator.named(args, kwargs))


def _view_kernel(qualified: str) -> Callable[..., Any]:
    overload = overload_named(qualified)

    def view(*args: Any, **kwargs: Any) -> Any:
        card = current_card()
        with C.DisableTorchFunction():
            if args[0].requires_grad and torch.is_grad_enabled():
                card.origins.find(card.queues.thread.stream)  # for its node in the backward pass
            card.spend("view")
            return overload._op_dk(C.DispatchKey.CPU, *args, **kwargs)

    return view


def _keeping_to_the_host(qualified: str) -> Callable[..., Any]:
    """What is made after an absent weight is absent too, where torch would put it on the card."""
    overload, has = overload_named(qualified), C._dispatch_has_kernel_for_dispatch_key
    usual = getattr(C.DispatchKey, next(key for key in _COMPOSITE if has(qualified, key)))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with C.DisableTorchFunction():
            if not is_absent(args[0]) or kwargs.get("device") not in (None, CARD):
                return overload._op_dk(usual, *args, **kwargs)
            made = overload(
                Geometry.of(args[0]).on(META),
                *args[1:],
                **kwargs | dict.fromkeys(kwargs.keys() & {"device"}),
            )
            return _card_of(args).absent(Geometry.of(made))

    return kernel


def _foreign_operator(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """One from outside ATen runs as its author wrote it in Python, or else by its CPU kernel."""
    name = overload.name()
    namespace, _, rest = name.partition("::")
    if f"{namespace}/{rest}/CUDA" in torch.library._impls:
        return overload._op_dk(C.DispatchKey.CUDA, *args, **kwargs)
    if not C._dispatch_has_kernel_for_dispatch_key(name, "CPU"):
        raise Unimplemented(
            f"{name} comes from a CUDA extension, whose compiled kernels cannot run on a virtual "
            "card. Use the library's plain PyTorch path."
        )
    return _run(operator_of(overload), args, kwargs)


def _device_module() -> SimpleNamespace:
    """What torch asks of `torch.xpusim`, where it goes by a tensor's true device."""

    def as_cuda(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(torch.cuda, name)(*args, **kwargs)

    borrowed = ("device", "set_device", "get_rng_state", "set_rng_state", "synchronize")
    return SimpleNamespace(
        is_available=lambda: SLOT.is_active,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        current_device=lambda: 0,
        device_count=lambda: int(SLOT.is_active),
        manual_seed_all=lambda seed: None,
        get_amp_supported_dtype=lambda: list(HALVES),
        **{name: as_cuda(name) for name in (*borrowed, "current_stream", "stream", "Stream")},
    )
