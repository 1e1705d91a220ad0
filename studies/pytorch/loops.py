"""One timed iteration of a benchmark's loop, on the card that is plugged in.

Each records four events, which `prediction` reads: around its forward pass, and around the rest.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from xpusim.studies.pytorch import fp8, lora, sharding
from xpusim.studies.pytorch.network import Network
from xpusim.studies.pytorch.runs import ModelRun, Precision, passes_run


def mark(after_waiting: bool = False) -> None:
    if after_waiting:
        torch.cuda.synchronize()
    event: Any = torch.cuda.Event
    event(enable_timing=True).record()


@contextmanager
def tf32_as_in(precision: Precision) -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    settings = torch.backends.cuda.matmul, cudnn.conv
    before = [each.fp32_precision for each in settings]
    try:
        for each in settings:
            each.fp32_precision = "tf32" if precision.tf32 else "ieee"
        yield
    finally:
        for each, value in zip(settings, before, strict=True):
            each.fp32_precision = value


def autocast(precision: Precision) -> AbstractContextManager[Any]:
    dtype = getattr(torch, precision.autocast or "float16")
    return torch.autocast("cuda", dtype, enabled=bool(precision.autocast))


def infer(network: Network, run: ModelRun) -> int:
    """Gives the bytes allocated after it."""
    _move_to_card(network, run)
    batch = _batch(network, run, "cuda")
    mark(after_waiting=True)
    with torch.no_grad(), autocast(run.precision):
        network.logits(batch)
    for _ in range(3):
        mark()
    return torch.cuda.memory_allocated()


def train(network: Network, run: ModelRun) -> int:
    """A step from the state that earlier ones leave. Gives the bytes allocated after it."""
    practice, module = run.practice, network.module
    _move_to_card(network, run)
    weights = [each for each in module.parameters() if each.requires_grad]
    update = _warm_optimizer(weights, run)
    batch = _batch(network, run, "cpu" if practice.uploads_batch else "cuda")
    shape = batch.shape[:1] if network.channels else batch.shape
    labels = torch.zeros(shape, dtype=torch.int64, device="cuda")
    if practice.gradients == "dropped":
        module.zero_grad()
    torch.cuda.reset_peak_memory_stats()
    mark(after_waiting=True)
    if practice.gradients == "zeroed":
        module.zero_grad(set_to_none=False)
    for index in range(run.passes):
        with autocast(run.precision):
            logits = [network.logits(batch.to("cuda"))]
            if index == 0 and not practice.times_loss:
                mark(after_waiting=True)
            loss = network.loss(logits, labels)
        if index == 0:
            if practice.times_loss:
                mark()
            mark(after_waiting=not practice.times_loss)
        torch.autograd.backward(loss)
        del logits, loss
    if practice.uses_trainer:
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
    update()
    if practice.uses_trainer:
        module.zero_grad()
    mark(after_waiting=True)
    return torch.cuda.memory_allocated()


def train_spread(network: Network, run: ModelRun) -> int:
    """As `train`, on several cards. It marks its start, its first forward pass, its first pass
    and its end.

    FSDP reduces gradients in every pass, so one stands for all. DDP does so only in the last.
    """
    _move_to_card(network, run)
    model = sharding.spread(sharding.Root(network.module, network.logits), run)
    weights = [each for each in model.parameters() if each.requires_grad]
    update = _warm_optimizer(weights, run)
    batch = _batch(network, run, "cuda")
    shape = batch.shape[:1] if network.channels else batch.shape
    labels = torch.zeros(shape, dtype=torch.int64, device="cuda")
    model.zero_grad()
    torch.cuda.reset_peak_memory_stats()
    mark(after_waiting=True)
    for index in range(passes := passes_run(run)):
        with model.no_sync() if index < passes - 1 else nullcontext():
            with autocast(run.precision):
                loss = network.loss([model(batch)], labels)
            if index == 0:
                mark()
            torch.autograd.backward(loss)
        del loss
        if index == 0:
            mark()
    if run.practice.uses_trainer or run.practice.uses_composer:
        getattr(model, "clip_grad_norm_", partial(torch.nn.utils.clip_grad_norm_, weights))(1.0)
    update()
    model.zero_grad()
    mark(after_waiting=True)
    return torch.cuda.memory_allocated()


def _move_to_card(network: Network, run: ModelRun) -> None:
    module: Any = network.module
    if run.precision.projects_in_fp8:
        fp8.narrow(module)
    module.to(getattr(torch, run.precision.weights))
    if run.lora_rank:
        lora.adapt(module, run.lora_rank)
    if run.channels_last:
        module.to(memory_format=torch.channels_last)
    module.to("cuda").train(run.trains)


def _batch(network: Network, run: ModelRun, device: str) -> Tensor:
    if not network.channels:
        return torch.ones(run.batch, run.size, dtype=torch.int64, device=device)
    return torch.empty(
        (run.batch, network.channels, run.size, run.size),
        dtype=getattr(torch, run.precision.weights),
        device=device,
        memory_format=torch.channels_last if run.channels_last else torch.contiguous_format,
    )


def _warm_optimizer(weights: list[torch.nn.Parameter], run: ModelRun) -> Callable[[], object]:
    """Its `step`, after one on made-up gradients, which is far quicker than a whole step."""
    for each in weights:
        each.grad = torch.empty_like(each)
    foreach = run.practice.updates_in_lists
    if run.optimizer == "none":
        return lambda: None
    optimizer: torch.optim.Optimizer
    if run.optimizer == "sgd":
        optimizer = torch.optim.SGD(weights, momentum=0.9, nesterov=not foreach, foreach=foreach)
    elif run.optimizer == "adadelta":
        optimizer = torch.optim.Adadelta(weights, foreach=foreach)
    else:
        kind = torch.optim.AdamW if run.optimizer == "adamw" else torch.optim.Adam
        optimizer = kind(weights, foreach=foreach)
    optimizer.step()
    return optimizer.step
