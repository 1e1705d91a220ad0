# device: kunlun-p800
# cards: 4
"""Sends the first rank's weights to the others, and sums the loss."""

from xpusim import devices


def step(comm):
    loss, weights = comm.ctx.random(1, name="loss"), comm.ctx.random(4096, name="weights")
    if comm.rank == 0:
        comm.broadcast(weights)  # fault: collective-order
    comm.all_reduce(loss)
    if comm.rank != 0:
        comm.broadcast(weights)
    return weights


def main(ctx):
    return devices.on_each_card(ctx.cards, step)[0]
