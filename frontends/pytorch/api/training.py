"""Following a script's modules, backward passes and optimisers, for its steps and its memory."""

from collections.abc import Callable, Iterable
from itertools import count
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

from xpusim.frontends.pytorch import absent, blanks, pinned
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.tensors import (
    CPU,
    C,
    Geometry,
    find_storage,
    storage_of,
    tensors_in,
    true_device,
)
from xpusim.sim.trace import MemoryRole, Milestone

# In an estimate, a larger weight has no values even while it is on the host.
_KEPT_WEIGHT_BYTES = 2**20
_RECURRENT = (
    "Recurrent layers are costed cell by cell, as if a library launched each cell's kernels. cuDNN "
    "also joins some of their products, so a card may be quicker."
)


class Training:
    """After each step of an optimiser, `on_step` is given the counts of all on the card."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._models: WeakSet[Module] = WeakSet()
        self._optimizers: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()
        self._identities: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._numbers, self._is_moving = count(), False
        self.on_step: Callable[[list[int]], None] | None = None

    def install(self, patches: Patches) -> None:
        patches.wrap(Module, "_call_impl", self._call)
        patches.wrap(Module, "_apply", self._apply)
        patches.wrap(Optimizer, "add_param_group", self._add_group)
        patches.wrap(Parameter, "__new__", self._parameter)
        patches.set(
            Parameter, data=property(vars(C.TensorBase)["data"].__get__, pinned.assign_data)
        )
        patches.wrap(torch.autograd, "_engine_run_backward", self._backward)
        patches.wrap(torch.amp.GradScaler, "scale", self._scale)
        patches.wrap(torch.amp.GradScaler, "update", self._update_scale)
        patches.callback(register_optimizer_step_pre_hook(self._before_step).remove)
        patches.callback(register_optimizer_step_post_hook(self._after_step).remove)
        patches.callback(self.label_memory)

    def label_memory(self) -> None:
        """Say which storages hold weights, gradients and optimisers' state."""
        for model in list(self._models):
            self._label_learnt(list(model.parameters()))
        for optimizer in list(self._optimizers):
            self._label_optimizer(optimizer)

    def _label_learnt(self, weights: list[Any]) -> None:
        with self._card.lock, C.DisableTorchFunction():
            self._label(weights, "weights")
            self._label((each.grad for each in weights if each.is_leaf), "gradients")

    def _label_optimizer(self, optimizer: Optimizer) -> None:
        self._label_learnt(_weights_of(optimizer))
        states = [[*each.values()] for each in optimizer.state.values() if isinstance(each, dict)]
        with self._card.lock, C.DisableTorchFunction():
            self._label(tensors_in(states), "optimizer_state")

    def _label(self, tensors: Iterable[Tensor | None], role: MemoryRole) -> None:
        for tensor in tensors:
            if tensor is None or torch.nn.parameter.is_lazy(tensor):
                continue
            storage = find_storage(getattr(tensor, "_local_tensor", tensor))  # a DTensor's shard
            if storage and storage.role is None and storage.owner is self._card and storage.ref:
                is_learnt = role == "weights" and isinstance(tensor, Parameter)
                if is_learnt and not self._card.values and tensor.is_floating_point():
                    storage.forget()
                    storage.is_learnt = True
                self._card.memory.label(storage, role)

    def _adopt(self, model: Module) -> None:
        self._card.origins.name_modules(model)
        self._models.add(model)
        self._label_held(model)

    def _label_held(self, model: Module) -> None:
        with self._card.lock, C.DisableTorchFunction():
            self._label([*model.parameters(), *model.buffers()], "weights")

    def _parameter(
        self, original: Any, cls: type, data: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        card = self._card
        if not card.values and type(data) is Tensor and true_device(data) == CPU:
            is_plain = data.layout == torch.strided and data.is_floating_point()
            if is_plain and data.nbytes > _KEPT_WEIGHT_BYTES:
                is_blank = blanks.is_blank(data)
                data = card.absent(Geometry.of(data))
                storage_of(data).is_written = not is_blank
                card.has_absent_weights = True
        made = original(cls, data, *args, **kwargs)
        if type(made) is Parameter:
            with card.lock:
                self._label([made], "weights")
        return made

    def _apply(
        self, original: Callable[..., Module], model: Module, *args: Any, **kwargs: Any
    ) -> Any:
        if self._is_moving:
            return original(model, *args, **kwargs)
        self._is_moving = True
        try:
            with self._card.setting_up():
                return original(model, *args, **kwargs)
        finally:
            self._is_moving = False
            if model in self._card.origins.names:
                self._label_held(model)
            else:
                self._adopt(model)
            for each in model.parameters():
                pinned.watch_if_pending(each)

    def _call(self, original: Callable[..., Any], model: Module, *args: Any, **kwargs: Any) -> Any:
        card, origins = self._card, self._card.origins
        stack, launched = origins.thread.modules, card.log.next_number
        is_outermost = not (stack or card.queues.thread.backward)
        if model not in origins.names:
            if stack:
                origins.name_modules(model, stack[-1])
            else:
                self._adopt(model)
        if is_outermost and card.has_absent_weights:
            for each in filter(absent.is_absent, model.parameters()):
                absent.materialise(card, each)
        if is_outermost and not card.has_started and self._uses_card(model, args):
            card.has_started = True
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
            card.queues.mark(Milestone("module", name, identity=self._identity(model)))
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

    def _add_group(
        self, original: Callable[..., None], optimizer: Optimizer, *a: Any, **k: Any
    ) -> None:
        original(optimizer, *a, **k)
        self._before_step(optimizer)

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        if any(each.is_cuda for each in _weights_of(optimizer)):
            self._optimizers.setdefault(optimizer, 0)

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        if optimizer not in self._optimizers:
            return
        self._label_optimizer(optimizer)
        self._card.guessed_branches.clear()
        weights = sum(map(Tensor.numel, _weights_of(optimizer)))
        name = f"{type(optimizer).__name__} on {weights:,} weights"
        self._card.queues.mark(Milestone("optimizer", name, identity=self._identity(optimizer)))
        self._optimizers[optimizer] += 1
        if self.on_step:
            self.on_step(list(self._optimizers.values()))

    def _identity(self, owner: object) -> int:
        return self._identities.setdefault(owner, next(self._numbers))


def _weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]
