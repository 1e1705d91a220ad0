# device: h100-sxm
# cards: 4
"""Gathers the scores of 1,022 samples, which do not divide evenly among the cards."""

from xpusim import devices

SAMPLES = 1022


def evaluate(comm):
    rows = -(-SAMPLES // comm.size)
    scores = comm.ctx.random(rows, name="scores")
    gathered = comm.ctx.empty(rows * comm.size, name="gathered")
    comm.all_gather(scores, gathered)
    return gathered


def main(ctx):
    return devices.on_each_card(ctx.cards, evaluate)[0]
