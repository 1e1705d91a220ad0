# device: h100-sxm
# cards: 8
"""A backward pass on every card, which sums each layer's gradient while it computes the next."""

from xpusim import devices, kernels


def backward(comm, layers, width, overlap):
    ctx = comm.ctx
    x = ctx.random((width, width), "bfloat16", seed=comm.rank, name="x")
    links = ctx.stream("links") if overlap else ctx.current_stream
    gradients = []
    for _ in range(layers):
        gradients.append(kernels.call(ctx, "matmul", x, x, transpose_x=True))
        links.wait(ctx.current_stream)
        with ctx.on(links):
            comm.all_reduce(gradients[-1])
    ctx.synchronize()
    return gradients[-1]


def main(ctx, *, layers: int = 4, width: int = 4096, overlap: bool = True):
    return devices.on_each_card(ctx.cards, lambda comm: backward(comm, layers, width, overlap))[0]
