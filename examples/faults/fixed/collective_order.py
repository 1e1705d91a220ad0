# device: kunlun-p800
# cards: 4
"""Sends the first rank's weights to the others, and sums the loss."""

from xpusim import devices


def step(comm):
    loss, weights = comm.ctx.random(1, name="loss"), comm.ctx.random(4096, name="weights")
    comm.broadcast(weights)
    comm.all_reduce(loss)
    return weights


def main(ctx):
    return devices.on_each_card(ctx.cards, step)[0]
