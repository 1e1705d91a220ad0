"""A benchmark's model, spread over its cards by DDP or by FullyShardedDataParallel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from xpusim.studies.pytorch.runs import ModelRun


class Root(Module):
    """The whole model as the one module that a wrapper needs to see called."""

    def __init__(self, model: Module, logits: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.forward = model, logits


def spread(root: Root, run: ModelRun) -> Any:
    """Each transformer layer is gathered by itself, and so is each adapter."""
    from torch.distributed import fsdp

    torch.distributed.init_process_group("nccl")
    if run.sharding == "none":
        return torch.nn.parallel.DistributedDataParallel(root)
    layers = getattr(root.model, "_no_split_modules", None) or ()

    def is_unit(module: Module, recurse: bool, nonwrapped_numel: int) -> bool:
        is_adapter = run.lora_rank and any(each.requires_grad for each in module.parameters(False))
        return recurse or bool(is_adapter) or type(module).__name__ in layers

    narrow = getattr(torch, run.precision.gathered) if run.precision.gathered else None
    return fsdp.FullyShardedDataParallel(
        root,
        sharding_strategy=fsdp.ShardingStrategy[run.sharding.upper()],
        auto_wrap_policy=is_unit,
        mixed_precision=fsdp.MixedPrecision(narrow, narrow, narrow) if narrow else None,
        use_orig_params=run.practice.uses_trainer and not run.lora_rank,
    )
