# device: a100-sxm4-80g
"""Programs take turns from the last to the first, so the first waits for one yet to start."""

import numpy as np

from xpusim.kernels import tiles as tl


@tl.kernel
def in_turn(turn, order):
    mine = tl.num_programs(0) - 1 - tl.program_id(0)
    while tl.atomic_add(turn, 0) != mine:  # fault: step-limit in program 0
        pass
    order[mine] = tl.program_id(0)
    tl.atomic_add(turn, 1)


def main(ctx):
    turn, order = ctx.to_device(np.zeros(1, np.int32)), ctx.empty(4, "int32", name="order")
    in_turn[4](ctx, turn, order, max_steps=1000)
    return order
