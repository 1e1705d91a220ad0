"""`torch.distributed`, whose process groups are virtual and open no socket."""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

import torch

from xpusim.configs import load_system
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.ranks import Rank
from xpusim.frontends.pytorch.tensors import C
from xpusim.memory.errors import InvalidArgument, Unimplemented

# No other rank will ever write to the store.
_STORE_PATIENCE = timedelta(seconds=1)
_VALUES = (
    "Every other rank is taken to hold this rank's values: a sum over n ranks is n times its own, "
    "and a gathered tensor repeats its part. With sharded weights, those are not the real model's."
)


def install(patches: Patches, card: Card) -> None:
    if not torch.distributed.is_available():
        return
    c10d: Any = torch.distributed.distributed_c10d
    wrappers: dict[str, Callable[..., Any]] = {"init_process_group": partial(_start, patches, card)}
    if card.rank:
        for name, value in card.rank.environment.items():
            before = os.environ.get(name)
            patches.callback(_set_variable, name, before)
            os.environ[name] = value
        patches.answer(torch.distributed, is_nccl_available=True)
        patches.answer(torch.cuda.nccl, version=(2, 28, 0))
        patches.set(torch.distributed, TCPStore=_LocalStore)
        for name in ("spawn", "start_processes"):
            patches.set(torch.multiprocessing, **{name: partial(_spawn, card.rank)})
        wrappers["broadcast_object_list"] = partial(_broadcast_objects, card)
        wrappers["scatter_object_list"] = _scatter_objects
        wrappers["recv_object_list"] = lambda *_, **options: _refuse_objects("recv_object_list")
    for name, wrapper in wrappers.items():
        wrapped = patches.wrap(c10d, name, wrapper)
        for module in (torch.distributed, torch.distributed.device_mesh):
            if name in vars(module):
                patches.set(module, **{name: wrapped})


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


class _LocalStore:
    """Stands for a TCPStore, and holds only what this process puts in it."""

    def __new__(cls, *_: Any, **options: Any) -> Any:
        store = C._distributed_c10d.HashStore()
        store.set_timeout(_STORE_PATIENCE)
        return store


def _start(
    patches: Patches, card: Card, original: Callable[..., None], *args: Any, **kwargs: Any
) -> None:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    backend = given.get("backend") or ("undefined" if given.get("device_id") is None else "nccl")
    if not card.rank and backend != "undefined" and "nccl" not in backend.lower():
        return original(*args, **kwargs)  # a job on the host, which has no part in the simulation
    rank = card.rank or Rank(load_system(card.spec, 1))
    size, number = (given.get(name, -1) for name in ("world_size", "rank"))
    if size not in (-1, rank.system.cards):
        raise InvalidArgument(
            f"The script asks for a world of {size:,} ranks, and the system has "
            f"{rank.system.cards:,}. Give --cards {size}."
        )
    if number not in (-1, rank.number):
        raise InvalidArgument(
            f"The script says that it is rank {number:,}, and rank {rank.number:,} is being run. "
            f"Give --rank {number}."
        )
    c10d: Any = torch.distributed.distributed_c10d
    if not c10d.is_initialized():
        from xpusim.frontends.pytorch.distributed import wrappers

        wrappers.install(patches, card)
        patches.set(c10d, _new_process_group_helper=partial(_new_group, card, rank))
        patches.answer(c10d, _get_default_timeout=_STORE_PATIENCE)
        patches.set(torch.distributed, split_group=_split_group)
        patches.callback(lambda: c10d.is_initialized() and c10d.destroy_process_group())
    if card.values and rank.system.cards > 1:
        card.note(_VALUES)
    if not card.rank:
        card.note("The script's process group has one rank. For more, give --cards.")
    card.has_peers = True
    hook = sys.excepthook
    original(backend, store=_LocalStore(), rank=rank.number, world_size=rank.system.cards)
    sys.excepthook = hook  # torch's would put the rank before each line of a traceback
    return None


def _new_group(
    card: Card,
    rank: Rank,
    size: int,
    index: int | None,
    ranks: Sequence[int],
    backend: Any,
    store: Any,
    name: str,
    **options: Any,
) -> tuple[Any, Any]:
    """In place of torch's own maker of groups, which would connect to the peers."""
    from xpusim.frontends.pytorch.distributed.groups import VirtualGroup

    c10d: Any = torch.distributed.distributed_c10d
    if rank.number not in (ranks := ranks or range(size)):
        return c10d.GroupMember.NON_GROUP_MEMBER, None
    store = c10d.PrefixStore(f"{name}/", store)
    group = VirtualGroup(card, rank, ranks, str(backend), store)
    group.setGroupName(name)
    group.setGroupDesc(options.get("group_desc") or "undefined")
    tag = options.get("pg_tag")
    c10d._register_pg_in_world(
        group,
        backend_name=backend,
        store=store,
        group_name=name,
        backend_config=str(c10d.BackendConfig(backend)),
        pg_tag=f"user:{tag}" if tag else None,
        add_to_default_tag=not tag,
    )
    return group, store


def _split_group(parent_pg: Any = None, split_ranks: Any = None, *_: Any, **options: Any) -> Any:
    ranks = torch.distributed.get_process_group_ranks(parent_pg)
    parts = ([ranks[index] for index in part] for part in split_ranks)
    own = next((part for part in parts if torch.distributed.get_rank() in part), None)
    return own and torch.distributed.new_group(own)


def _spawn(
    rank: Rank, fn: Callable[..., Any], args: Any = (), nprocs: int = 1, *rest: Any, **options: Any
) -> None:
    """A script that starts a process for each card has this rank's function called in its own."""
    if nprocs != rank.system.cards_per_node:
        raise InvalidArgument(
            f"The script starts {nprocs:,} processes, and a node has "
            f"{rank.system.cards_per_node:,} cards. Give --cards {nprocs}."
        )
    if not options.get("join", rest[0] if rest else True):
        raise Unimplemented("spawn with join=False is not simulated. Let it join its processes.")
    fn(rank.local, *args)


def _broadcast_objects(
    card: Card, original: Callable[..., None], *args: Any, **kwargs: Any
) -> None:
    """Nothing can be made of bytes that no rank has sent, so the list is left as it is."""
    from xpusim.frontends.pytorch.distributed.groups import KEEPS_ITS_OWN

    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if not _is_root(given):
        card.assume(KEEPS_ITS_OWN)
    original(**given | {"src": torch.distributed.get_rank(), "group_src": None})


def _scatter_objects(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if not _is_root(inspect.signature(original).bind(*args, **kwargs).arguments):
        _refuse_objects("scatter_object_list")
    original(*args, **kwargs)


def _is_root(given: dict[str, Any]) -> bool:
    if (root := given.get("group_src")) is not None:
        return bool(root == torch.distributed.get_rank(given.get("group")))
    return (given.get("src") or 0) == torch.distributed.get_rank()


def _refuse_objects(call: str) -> NoReturn:
    raise Unimplemented(
        f"{call} needs an object from another rank, and only this rank is run. Have each rank make "
        "the object itself."
    )
