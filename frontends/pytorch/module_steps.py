"""Calling a module on the card: one inference pass, or steps of training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from xpusim.frontends.pytorch.api.limits import as_refusal
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.module_copies import (
    as_array,
    as_tensor,
    copy_to_card,
    float_type,
    upload,
)
from xpusim.frontends.pytorch.origins import last_users_line
from xpusim.frontends.pytorch.session import plugged_in
from xpusim.frontends.pytorch.tensors import CUDA, META, map_tensors, type_name
from xpusim.memory.errors import InvalidArgument, ResourceExhausted, is_own
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.steps import STEPS_TO_THE_PEAK
from xpusim.sim.trace import ModelStart, TensorInfo

_OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "sgd": torch.optim.SGD,
    "sgd-momentum": partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
    "adam-fused": partial(torch.optim.Adam, fused=True),
    "adamw": torch.optim.AdamW,
    "adamw-fused": partial(torch.optim.AdamW, fused=True),
    "rmsprop": torch.optim.RMSprop,
    "adagrad": torch.optim.Adagrad,
}
# What torch and models raise at inputs of the wrong shape or type.
_REFUSALS = (RuntimeError, ValueError, IndexError, AssertionError)


class Feed(NamedTuple):
    """An input. Without a `dtype` it has the module's floats, and without `values` none.

    One that is `channels_last` has its shape and its values in the order NHWC.
    """

    shape: Shape
    dtype: str | None
    values: Array | None
    channels_last: bool


class Arguments(NamedTuple):
    """Those of `forward`. The ones named in `positional` are passed by position."""

    inputs: Mapping[str, Feed]
    attributes: Mapping[str, object]
    positional: Sequence[str]
    batch: int | None


class Recipe(NamedTuple):
    """How to call a module. With no `optimizer` it is for inference."""

    dtype: str | None
    autocast: str | None
    optimizer: str | None
    seed: int


class ModuleRun:
    """One module on a card of its own. `outputs` and `arrays` are those of its first call."""

    def __init__(self, name: str, card: Card, recipe: Recipe) -> None:
        self._name, self._card, self._recipe = name, card, recipe
        self._inputs: dict[str, TensorInfo] = {}
        self.outputs: dict[str, TensorInfo] = {}
        self.arrays: dict[str, Array] = {}
        self.ran_out_of_memory = False

    def carry_out(self, build: Callable[[], Module], bind: Callable[[Module], Arguments]) -> None:
        """It is built with the card plugged in, where an estimate's large weights take no room."""
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), plugged_in(self._card):
            torch.default_generator.manual_seed(self._recipe.seed % 2**64)
            try:
                self._steps(*self._prepare(build, bind))
            except torch.OutOfMemoryError as error:
                device, self.ran_out_of_memory = self._card.spec.name, True
                raise ResourceExhausted(f"{self._name} does not fit on {device}. {error}") from None
            except Exception as error:
                if refusal := as_refusal(error):
                    raise refusal from None
                if self._inputs and isinstance(error, _REFUSALS) and not is_own(error):
                    raise self._blamed_on_inputs(error) from error
                raise

    def _prepare(
        self, build: Callable[[], Module], bind: Callable[[Module], Arguments]
    ) -> tuple[Module, Callable[[], Any]]:
        """The module on the card, and a call of it on inputs that are there too."""
        card, original = self._card, build()
        if compiled := getattr(original, "_orig_mod", None):
            card.note("The module was run eagerly, without its torch.compile.")
            original = compiled
        arguments, dtype = bind(original), _torch_type(self._recipe.dtype)
        has_images = any(each.channels_last for each in arguments.inputs.values())
        with card.staging():
            module = copy_to_card(card, original, dtype, has_images)
            given = {
                k: _upload(card, v, dtype, float_type(module)) for k, v in arguments.inputs.items()
            }
            self._inputs = {name: _describe(tensor) for name, tensor in given.items()}
            for name, value in arguments.attributes.items():
                given[name] = map_tensors(partial(upload, card, dtype=dtype), value)
        card.log.record(ModelStart(0, "none", self._inputs, arguments.batch, ()))
        positional = [given.pop(name) for name in arguments.positional]
        return module, partial(module, *positional, **given)

    def _steps(self, module: Module, call: Callable[[], Any]) -> None:
        name = self._recipe.optimizer
        module.train(name is not None)
        if name is None:
            with torch.no_grad(), self._autocast():
                self._keep(dict(_named_tensors(call())))
            return
        if not (weights := [each for each in module.parameters() if each.requires_grad]):
            raise InvalidArgument(
                f"{self._name} has no parameter that requires a gradient to train."
            )
        optimizer = _OPTIMIZERS[name](weights)
        # From a scale of 1, it skips no step to find one that does not overflow.
        scaler = torch.amp.GradScaler(CUDA.type, 1.0, enabled=self._recipe.autocast == "float16")
        for _ in range(STEPS_TO_THE_PEAK):
            optimizer.zero_grad()
            with self._autocast():
                loss = self._loss(dict(_named_tensors(call())))
            scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
            scaler.step(optimizer)
            scaler.update()

    def _autocast(self) -> torch.autocast:
        dtype = _torch_type(self._recipe.autocast)
        if dtype:
            self._card.note(f"The module was called under autocast to {self._recipe.autocast}.")
        return torch.autocast(CUDA.type, dtype, enabled=dtype is not None)

    def _loss(self, outputs: Mapping[str, Tensor]) -> Tensor:
        self._keep(outputs)
        if not (learning := {name: each for name, each in outputs.items() if each.requires_grad}):
            raise InvalidArgument(
                f"{self._name} returns no tensor that depends on its parameters, so there is no "
                "loss to train on."
            )
        scalars = [name for name, each in learning.items() if not each.ndim]
        name = "loss" if "loss" in learning else [*scalars, *learning][0]
        if name in scalars:
            return learning[name]
        self._card.note(f"The module gives no single loss, so the mean of '{name}' stands for it.")
        return learning[name].mean()

    def _keep(self, outputs: Mapping[str, Tensor]) -> None:
        if not self.outputs:
            self.outputs = {name: _describe(each) for name, each in outputs.items()}
            if self._card.values:
                self.arrays = {name: as_array(each).copy() for name, each in outputs.items()}

    def _blamed_on_inputs(self, error: Exception) -> InvalidArgument:
        given = ", ".join(
            f"{name} as {dtype}{list(shape)}" + " (N, C, H, W)" * (layout == "NHWC")
            for name, (shape, dtype, layout) in self._inputs.items()
        )
        where = f" at {site.file}:{site.line}" if (site := last_users_line(error)) else ""
        cause = str(error).rstrip(".") or type(error).__name__
        return InvalidArgument(
            f"{self._name} fails{where} on {given}: {cause}. Check the inputs' shapes and types."
        )


def _torch_type(name: str | None) -> torch.dtype | None:
    return getattr(torch, name) if name else None


def _upload(card: Card, feed: Feed, precision: torch.dtype | None, usual: torch.dtype) -> Tensor:
    dtype = _torch_type(feed.dtype) or usual
    if feed.values is None:
        tensor = torch.empty(feed.shape, dtype=dtype, device=META)
    else:
        tensor = as_tensor(feed.values)
    if feed.channels_last:
        tensor = tensor.permute(0, 3, 1, 2)
    return upload(card, tensor, precision or dtype, feed.channels_last)


def _describe(tensor: Tensor) -> TensorInfo:
    is_last = tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous()
    return TensorInfo(tuple(tensor.shape), type_name(tensor.dtype), "NHWC" if is_last else "NCHW")


def _named_tensors(result: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Under their own keys or fields, or else as out, or out0, out1. Inner ones go by paths."""
    parts: Mapping[Any, Any] = {}
    if isinstance(result, Tensor):
        yield name or "out", result
    elif isinstance(result, Mapping):
        parts = result
    elif hasattr(result, "_asdict"):
        parts = result._asdict()
    elif is_dataclass(result):
        parts = {each.name: getattr(result, each.name) for each in fields(result)}
    elif isinstance(result, tuple | list):
        parts = {index if name else f"out{index}": each for index, each in enumerate(result)}
    for key, part in parts.items():
        yield from _named_tensors(part, f"{name}.{key}" if name else str(key))
