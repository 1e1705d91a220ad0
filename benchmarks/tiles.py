"""Tile kernels with values, checks and timing, against Triton's interpreter.

It needs `pip install torch triton`; the CPU build of torch will do.
"""

import os
import sys
from functools import partial

from harness import compare  # isort: split

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import torch
import triton
import triton.language as tl

from xpusim import devices, reports
from xpusim.kernels import tiles

generator = np.random.default_rng(0)
X, Y = generator.standard_normal((2, 1_000_000), dtype=np.float32)
A, B = generator.standard_normal((2, 256, 256), dtype=np.float32)


@triton.jit
def triton_add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = i < n
    tl.store(out + i, tl.load(x + i, mask) + tl.load(y + i, mask), mask)


@tiles.kernel
def add(x, y, out, n, BLOCK):
    i = tiles.program_id(0) * BLOCK + tiles.arange(0, BLOCK)
    mask = i < n
    tiles.store(out + i, tiles.load(x + i, mask) + tiles.load(y + i, mask), mask)


@triton.jit
def triton_matmul(a, b, c, N: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, N, BLOCK):
        along = k + tl.arange(0, BLOCK)
        left = tl.load(a + rows * N + along[None, :], (rows < N) & (along[None, :] < N), 0.0)
        right = tl.load(b + along[:, None] * N + columns, (along[:, None] < N) & (columns < N), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * N + columns, total, (rows < N) & (columns < N))


@tiles.kernel
def matmul(a, b, c, N, BLOCK):
    rows = tiles.program_id(0) * BLOCK + tiles.arange(0, BLOCK)[:, None]
    columns = tiles.program_id(1) * BLOCK + tiles.arange(0, BLOCK)[None, :]
    total = tiles.zeros((BLOCK, BLOCK), tiles.float32)
    for k in range(0, N, BLOCK):
        along = k + tiles.arange(0, BLOCK)
        left = tiles.load(a + rows * N + along[None, :], (rows < N) & (along[None, :] < N), 0.0)
        right = tiles.load(b + along[:, None] * N + columns, (along[:, None] < N) & (columns < N))
        total = tiles.dot(left, right, total)
    tiles.store(c + rows * N + columns, total, (rows < N) & (columns < N))


@tiles.kernel
def add_by_parts(x, y, out, n, BLOCK):
    """Each program has masks of its own."""
    i = tiles.program_id(0) * BLOCK + tiles.arange(0, BLOCK)
    chosen = (i.to(tiles.uint32) * i * 2654435761 >> 20) % 2 == 0
    for mask in (chosen, ~chosen):
        tiles.store(out + i, tiles.load(x + i, mask) + tiles.load(y + i, mask), mask)


@tiles.kernel
def gather(x, y, out, n, BLOCK):
    i = tiles.program_id(0) * BLOCK + tiles.arange(0, BLOCK)
    out[i] = x[(y[i] * 1e7).to(tiles.int32) % n]


@tiles.kernel
def total(x, y, out, n, BLOCK):
    """Every program updates one address."""
    i = tiles.program_id(0) * BLOCK + tiles.arange(0, BLOCK)
    out[i] = x[i]
    tiles.atomic_add(y, tiles.sum(x[i]))


def ours(device, kernel, grid, first, second, *sizes):
    """Everything a user pays for: a new device, uploads, the download and the report."""
    ctx = devices.create(device)
    out = ctx.empty(first.shape)
    kernel[grid](ctx, ctx.to_device(first), ctx.to_device(second), out, *sizes)
    values = out.numpy()
    reports.summarize(ctx)
    return values


def theirs(kernel, grid, first, second, *sizes):
    out = torch.empty(first.shape)
    kernel[grid](torch.from_numpy(first), torch.from_numpy(second), out, *sizes)
    return out.numpy()


if __name__ == "__main__":
    jobs = {
        "add": (add, triton_add, ((977,), X, Y, len(X), 1024)),
        "matmul": (matmul, triton_matmul, ((8, 8), A, B, 256, 32)),
    }
    met = []
    for name, (own, peer, arguments) in jobs.items():
        peer = partial(theirs, peer, *arguments)
        for device in ("a100-sxm4-80g", "kunlun-r200"):
            job = partial(ours, device, own, *arguments)
            np.testing.assert_allclose(job(), peer(), atol=1e-3)
            met.append(compare(f"{name} on {device} / Triton", job, peer, 1 / 20, runs=5))
    for kernel, few in ((add, 1500), (add_by_parts, 150), (gather, 300), (total, 500)):
        large, small = (
            partial(ours, "a100-sxm4-80g", kernel, n // 64, X[:n], Y[:n], n, 64)
            for n in (640 * few, 64 * few)
        )
        label = f"{kernel.name}, {10 * few:,} programs / {few:,}"
        met.append(compare(label, large, small, 12, runs=9))
    sys.exit(not all(met))
