# device: h100-sxm
# cards: 2
"""A pipeline's second card fetches the activations that its first card computes."""

from xpusim import kernels


def main(ctx):
    first, second = ctx.cards
    hidden = kernels.call(first, "relu", first.random((64, 512), name="x"))
    fetched = second.empty(hidden.shape, name="fetched")
    second.copy(fetched, hidden)  # fault: read-write-race
    return kernels.call(second, "relu", fetched)
