"""Plain Triton kernels, each timed under several block sizes, warps and stages."""

import random
from collections.abc import Iterator

import torch
import triton
import triton.language as tl
from timing import Row, draw, graph_us, tensor


@triton.jit
def add(x, y, out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < size) + tl.load(y + at, at < size), at < size)


@triton.jit
def softmax(x, out, cols, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + column
    row = tl.load(x + at, column < cols, -float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, powers / tl.sum(powers, 0), column < cols)


@triton.jit
def transpose(x, out, rows, cols, BLOCK: tl.constexpr):
    down = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    across = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    inside = (down < rows) & (across < cols)
    tl.store(out + across * rows + down, tl.load(x + down * cols + across, inside), inside)


@triton.jit
def matmul(a, b, out, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    """Every size is a multiple of its block."""
    down = (tl.program_id(0) * M + tl.arange(0, M))[:, None]
    across = (tl.program_id(1) * N + tl.arange(0, N))[None, :]
    depth = tl.arange(0, K)
    left, right = a + down * k + depth[None, :], b + depth[:, None] * n + across
    sums = tl.zeros((M, N), tl.float32)
    for _ in range(k // K):
        sums = tl.dot(tl.load(left), tl.load(right), sums)
        left += K
        right += K * n
    tl.store(out + down * n + across, sums)


def _resources(compiled: triton.compiler.CompiledKernel) -> Row:
    return {
        "num_warps": compiled.metadata.num_warps,
        "num_stages": compiled.metadata.num_stages,
        "registers": compiled.n_regs,
        "spills": compiled.n_spills,
        "shared_bytes": compiled.metadata.shared,
    }


def _time_pass(dtype: str, op: str, rows: int, cols: int, block: int, warps: int) -> Row:
    out = tensor(dtype, *((cols, rows) if op == "transpose" else (rows, cols)))

    def call(x: torch.Tensor, y: torch.Tensor) -> triton.compiler.CompiledKernel:
        if op == "add":
            grid = (triton.cdiv(rows * cols, block),)
            return add[grid](x, y, out, rows * cols, block, num_warps=warps)
        if op == "softmax":
            return softmax[(rows,)](x, out, cols, block, num_warps=warps)
        grid = (triton.cdiv(rows, block), triton.cdiv(cols, block))
        return transpose[grid](x, out, rows, cols, block, num_warps=warps)

    def make() -> list[torch.Tensor]:
        return [tensor(dtype, rows, cols) for _ in range(2)]

    x, y = make()
    compiled = call(x, y)
    expected = x + y if op == "add" else x.softmax(1) if op == "softmax" else x.t()
    torch.testing.assert_close(out, expected, rtol=1e-2, atol=1e-3)
    shape = {"dtype": dtype, "op": op, "rows": rows, "cols": cols, "block": block}
    return shape | _resources(compiled) | {"latency_us": graph_us(call, make)}


def triton_memory_bound(rng: random.Random) -> Iterator[Row]:
    for dtype in ("float32", "float16"):
        for _ in range(7):
            rows, cols = draw(rng, 64, 16384, 16), draw(rng, 128, 16384, 16)
            for block, warps in ((128, 4), (1024, 4), (8192, 8)):
                yield _time_pass(dtype, "add", rows, cols, block, warps)
            for warps in (1, 4, 16):
                yield _time_pass(dtype, "softmax", rows, cols, triton.next_power_of_2(cols), warps)
            for block, warps in ((8, 1), (32, 4), (128, 8)):
                yield _time_pass(dtype, "transpose", rows, cols, block, warps)


def _time_matmul(dtype: str, sizes: tuple[int, int, int], config: tuple[int, ...]) -> Row:
    (m, n, k), (*blocks, warps, stages) = sizes, config
    out = tensor(dtype, m, n)

    def call(a: torch.Tensor, b: torch.Tensor) -> triton.compiler.CompiledKernel:
        grid = (m // blocks[0], n // blocks[1])
        return matmul[grid](a, b, out, n, k, *blocks, num_warps=warps, num_stages=stages)

    def make() -> list[torch.Tensor]:
        return [tensor(dtype, m, k), tensor(dtype, k, n)]

    a, b = make()
    compiled = call(a, b)
    expected = a.float() @ b.float()
    assert (out - expected).norm() < 1e-2 * expected.norm()
    shape = {"dtype": dtype, "batch": 1, "m": m, "n": n, "k": k, "trans_a": 0, "trans_b": 0}
    tile = dict(zip(("block_m", "block_n", "block_k"), blocks, strict=True))
    return shape | tile | _resources(compiled) | {"latency_us": graph_us(call, make)}


def triton_gemm(rng: random.Random) -> Iterator[Row]:
    configs = (
        (32, 32, 32, 2, 2),
        (64, 64, 32, 4, 1),
        (64, 64, 32, 4, 4),
        (128, 64, 32, 4, 3),
        (128, 128, 32, 4, 3),
        (128, 128, 64, 8, 3),
        (128, 256, 32, 8, 4),
    )
    for dtype, count in (("float16", 10), ("tf32", 4)):
        for _ in range(count):
            m, n, k = (draw(rng, 256, 8192, 256) for _ in range(3))
            for config in configs:
                yield _time_matmul(dtype, (m, n, k), config)
