"""Following a script's modules, backward passes and optimisers, for its steps and its memory."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.tensors import CPU, C, Geometry, find_storage, tensors_in, true_device
from xpusim.sim.trace import MemoryRole, Milestone

# In an estimate, a larger weight has no values even while it is on the host.
_KEPT_WEIGHT_BYTES = 2**20
_RECURRENT = (
    "Recurrent layers are costed cell by cell, as if a library launched each cell's kernels. cuDNN "
    "also joins some of their products, so a card may be quicker."
)


class Training:
    """`on_step` is called with the number of steps that an optimiser has now taken."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._models: WeakSet[Module] = WeakSet()
        self._optimizers: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()
        self._has_started = False
        self.on_step: Callable[[int], None] | None = None

    def install(self, patches: Patches) -> None:
        patches.wrap(Module, "_call_impl", self._call)
        patches.wrap(Module, "_apply", self._apply)
        patches.wrap(Parameter, "__new__", self._parameter)
        patches.wrap(torch.autograd, "_engine_run_backward", self._backward)
        patches.wrap(torch.amp.GradScaler, "scale", self._scale)
        patches.wrap(torch.amp.GradScaler, "update", self._update_scale)
        patches.callback(register_optimizer_step_pre_hook(self._before_step).remove)
        patches.callback(register_optimizer_step_post_hook(self._after_step).remove)
        patches.callback(self.label_memory)

    def label_memory(self) -> None:
        """Say which storages hold weights, gradients and optimisers' state."""
        weights: list[Tensor] = [each for model in self._models for each in model.parameters()]
        for optimizer in self._optimizers:
            weights += (each for group in optimizer.param_groups for each in group["params"])
        with self._card.lock, C.DisableTorchFunction():
            self._label(weights, "weights")
            self._label((each.grad for each in weights if each.is_leaf), "gradients")
            for optimizer in self._optimizers:
                states = (each for each in optimizer.state.values() if isinstance(each, dict))
                self._label(tensors_in([[*each.values()] for each in states]), "optimizer_state")

    def _label(self, tensors: Iterable[Tensor | None], role: MemoryRole) -> None:
        for tensor in tensors:
            if tensor is None or torch.nn.parameter.is_lazy(tensor):
                continue
            storage = find_storage(tensor)
            if storage and storage.role is None and storage.owner is self._card and storage.ref:
                is_learnt = role == "weights" and isinstance(tensor, Parameter)
                if is_learnt and not self._card.values and tensor.is_floating_point():
                    storage.forget()
                    storage.is_learnt = True
                self._card.memory.label(storage, role)

    def _adopt(self, model: Module) -> None:
        self._card.origins.name_modules(model)
        self._models.add(model)
        with self._card.lock, C.DisableTorchFunction():
            self._label([*model.parameters(), *model.buffers()], "weights")

    def _parameter(
        self, original: Any, cls: type, data: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        card = self._card
        if not card.values and type(data) is Tensor and true_device(data) == CPU:
            is_plain = data.layout == torch.strided and data.is_floating_point()
            if is_plain and data.nbytes > _KEPT_WEIGHT_BYTES:
                data = card.absent(Geometry.of(data))
        made = original(cls, data, *args, **kwargs)
        if type(made) is Parameter:
            with card.lock:
                self._label([made], "weights")
        return made

    def _apply(
        self, original: Callable[..., Module], model: Module, *args: Any, **kwargs: Any
    ) -> Any:
        if self._card.thread.is_staging:
            return original(model, *args, **kwargs)
        try:
            with self._card.staging():
                return original(model, *args, **kwargs)
        finally:
            self._adopt(model)

    def _call(self, original: Callable[..., Any], model: Module, *args: Any, **kwargs: Any) -> Any:
        card, origins = self._card, self._card.origins
        stack, launched = origins.thread.modules, card.log.next_number
        is_outermost = not (stack or card.queues.thread.backward)
        if model not in origins.names:
            if stack:
                origins.name_modules(model, stack[-1])
            else:
                self._adopt(model)
        if is_outermost and not self._has_started and self._uses_card(model, args):
            self._has_started = True
            card.queues.mark(Milestone("start"))
        if isinstance(model, torch.nn.RNNBase) and self._uses_card(model, args):
            card.note(_RECURRENT)
            card.library_modules.add(origins.names[model])
        stack.append(origins.names[model])
        try:
            result = original(model, *args, **kwargs)
        finally:
            name = stack.pop()
        if is_outermost and card.log.next_number > launched:
            card.queues.mark(Milestone("module", name))
        return result

    def _uses_card(self, model: Module, args: tuple[Any, ...]) -> bool:
        return any(each.is_cuda for each in (*tensors_in(args), *model.parameters()))

    def _backward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """As on a card, the caller's stream then waits for every other that the pass has used."""
        card, queue = self._card, self._card.queues.thread
        if queue.backward:
            return original(*args, **kwargs)
        launched = card.log.next_number
        queue.backward = queue.caller = caller = queue.stream
        try:
            result = original(*args, **kwargs)
        finally:
            card.queues.follow_backward(caller)
            queue.backward = queue.caller = None
            self.label_memory()
        if card.log.next_number > launched:
            card.queues.mark(Milestone("backward"))
        return result

    def _scale(self, original: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        self._card.checks.scales_losses |= scaler.is_enabled()
        return original(scaler, outputs)

    def _update_scale(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        self._card.checks.scales_losses = False

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        self._optimizers.setdefault(optimizer, 0)

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        if not any(each.is_cuda for each in weights):
            return
        self.label_memory()
        self._card.guessed_branches.clear()
        name = f"{type(optimizer).__name__} on {sum(map(Tensor.numel, weights)):,} weights"
        self._card.queues.mark(Milestone("optimizer", name))
        self._optimizers[optimizer] += 1
        if self.on_step:
            self.on_step(self._optimizers[optimizer])
