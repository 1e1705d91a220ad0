# device: h100-sxm
# cards: 4
"""Averages the loss over the cards, for the first rank to report."""

from xpusim import devices


def step(comm):
    loss = comm.ctx.random(1, seed=comm.rank, name="loss")
    comm.all_reduce(loss, reduction="avg")
    return loss if comm.rank == 0 else None


def main(ctx):
    return devices.on_each_card(ctx.cards, step)[0]
