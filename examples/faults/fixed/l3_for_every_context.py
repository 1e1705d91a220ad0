# device: kunlun-k200
"""Gives a worker a context of its own, but the first context has already taken all of L3."""

from xpusim import devices, kernels


def main(ctx):
    worker = devices.XPUContext(ctx.device, share_l3=ctx)
    return kernels.unfold(worker, worker.random((1, 8, 16, 16)), kernel_sizes=(3, 3))
