"""What DDP, FSDP, SyncBatchNorm and checkpoints need that only a real job would give them."""

import inspect
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.distributed.checkpoint import state_dict_saver
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.fsdp import _init_utils, _optim_utils
from torch.distributed.fsdp._fully_shard import _fsdp_init, _fsdp_param
from torch.nn.modules._functions import SyncBatchNorm
from torch.nn.parallel import DistributedDataParallel

from xpusim.frontends.pytorch import pinned
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import SLOT, Card
from xpusim.frontends.pytorch.tensors import C
from xpusim.memory.errors import Unimplemented
from xpusim.memory.origins import user_site

_NOT_SAVED = (
    "torch.distributed.checkpoint wrote nothing, and took no time: each rank writes its own part, "
    "and only one is run."
)


def install(patches: Patches, card: Card) -> None:
    pin_from_cpp = cache(lambda: patches.callback(_pinning_library()._destroy))

    def before_forward(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        if model.find_unused_parameters or model.static_graph:
            pin_from_cpp()
        return original(model, *args, **kwargs)

    def move_weights(original: Callable[..., None], *args: Any) -> None:
        with card.setting_up():
            original(*args)

    def split_weight(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """It makes a view for every rank, in what is one call of the host's."""
        with card.calling("view"), torch.no_grad():
            return original(*args, **kwargs)

    patches.wrap(_fsdp_param, "_chunk_with_empty", split_weight)
    patches.wrap(DistributedDataParallel, "_pre_forward", before_forward)
    # DDP's own timers know no such device, and would say so.
    patches.answer(C._distributed_c10d.Logger, set_runtime_stats_and_log=None)
    patches.wrap(_init_utils, "_get_device_from_device_id", _as_tensors_name_it)
    for module in (_init_utils, _fsdp_init):
        patches.wrap(module, "_move_states_to_device", move_weights)
    patches.wrap(_init_utils, "_get_compute_device", _compute_device)
    patches.set(_optim_utils, _convert_state_with_orig_params=_refuse_state)
    patches.wrap(state_dict_saver, "_save_state_dict", partial(_save_together, card))
    patches.set(SyncBatchNorm, apply=staticmethod(_batch_norm))


def _pinning_library() -> Any:
    """DDP's C++ pins its map of the weights in use, and the card has no allocator for that."""
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    usual: Any = torch.library.get_kernel("aten::empty_strided", "BackendSelect")

    def empty_strided(keys: Any, *args: Any, pin_memory: bool = False, **kwargs: Any) -> Tensor:
        made: Tensor = usual.call_boxed(keys, *args, **kwargs)
        return pinned.pin(made) if pin_memory else made

    with warnings.catch_warnings(action="ignore"):  # that a kernel is being replaced
        library.impl("empty_strided", empty_strided, "BackendSelect", with_keyset=True)
        library.impl("is_pinned", lambda self, device=None: pinned.is_pinned(self), "CPU")
    return library


def _as_tensors_name_it(original: Callable[..., Any], *args: Any) -> Any:
    """`torch.device(0)` does not equal the `cuda:0` of the card's tensors."""
    device = original(*args)
    is_own = device is not None and (device.type, device.index) == ("cuda", SLOT.cuda.index)
    return SLOT.cuda if is_own else device


def _compute_device(
    original: Callable[..., Any], module: Any, ignored: Any, given: Any, *rest: Any
) -> Any:
    """FSDP would compare the two spellings where a module has no weights of its own."""
    return _as_tensors_name_it(
        original, module, ignored, None if given == SLOT.cuda else given, *rest
    )


def _save_together(card: Card, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """One rank's part of a checkpoint could never be loaded, and would spoil one that can."""
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if given.get("no_dist") or torch.distributed.get_world_size(given.get("process_group")) == 1:
        return original(**given)
    card.note(_NOT_SAVED)
    warnings.warn_explicit(f"xpusim: {_NOT_SAVED}", UserWarning, *user_site() or ("xpusim", 0))
    return Metadata({})


def _refuse_state(*_: Any, **options: Any) -> NoReturn:
    raise Unimplemented(
        "Under FullyShardedDataParallel with use_orig_params, each rank holds the optimiser's "
        "state of different weights, so one rank cannot gather it. Stop before the checkpoint with "
        "--steps, or use fully_shard."
    )


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    eps: float,
    momentum: float,
    group: Any,
    ranks: int,
) -> Tensor:
    """Ranks that hold the same batch have the same statistics, so only the exchanges are added."""
    channels = x.shape[1]
    statistics = x.new_zeros(2 * channels + 1, dtype=torch.float32)
    group.all_gather_single(statistics.new_empty(ranks * len(statistics)), statistics).wait()
    out = torch.nn.functional.batch_norm(x, mean, variance, weight, bias, True, momentum, eps)
    if x.requires_grad and out.grad_fn:

        def share_sums(*_: Any) -> None:
            group.allreduce([statistics[:-1]]).wait()

        out.grad_fn.register_prehook(share_sums)
    return out
