"""Collectives on one card that stands for all the cards of its group, with no peer simulated."""

import numpy as np

from xpusim.configs import SystemSpec
from xpusim.configs.collectives import check_library
from xpusim.configs.groups import Group
from xpusim.devices.collectives.arguments import check_reduction, whole_bytes
from xpusim.devices.context import Context
from xpusim.devices.request import Operand, as_region
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array
from xpusim.numerics.collectives import result_alike
from xpusim.sim.work import Collective, CollectiveOp


def system_of(ctx: Context, cards: int = 1) -> SystemSpec:
    """The system that a context was made in, or else its card's usual one with room for `cards`."""
    return ctx.device.system.with_room_for(cards)


def submit_alike(
    ctx: Context,
    op: CollectiveOp,
    group: Group,
    src: Operand | None,
    dst: Operand | None,
    *,
    reduction: str = "sum",
    library: str = "auto",
    rank: int = 0,
) -> None:
    """Queue the part of the group's card `rank`, as if every card held what this one holds.

    A send has no `dst`. A receive has no `src`, and gets zeros. The two may be the same memory.
    """
    read, written = (None if each is None else as_region(each) for each in (src, dst))
    reduction = check_reduction(reduction)
    work = Collective(op, whole_bytes(op, read, written, group.size), group, check_library(library))

    def compute(src: Array | None, dst: Array | None) -> None:
        if dst is not None and src is not None:
            result = result_alike(op, src.reshape(-1), rank, group.size, reduction)
            np.copyto(dst, result.reshape(dst.shape))
        elif dst is not None:
            dst[...] = 0

    name = op if op != "send_recv" or (read and written) else "send" if read else "recv"
    with ctx.allow(Kind.OVERLAP):
        ctx.submit(
            name,
            work=work,
            compute=compute,
            reads={"src": read},
            writes={"dst": written},
            index_bits=64,
        )
