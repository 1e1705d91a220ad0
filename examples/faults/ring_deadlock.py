# device: a100-sxm4-80g
# cards: 4
"""Passes each card's block of keys to the next card in a ring."""

from xpusim import devices


def rotate(comm):
    keys, arrived = comm.ctx.random(4096, name="keys"), comm.ctx.empty(4096, name="arrived")
    comm.send(keys, (comm.rank + 1) % comm.size)  # fault: deadlock
    comm.recv(arrived, (comm.rank - 1) % comm.size)
    return arrived


def main(ctx):
    return devices.on_each_card(ctx.cards, rotate)[0]
