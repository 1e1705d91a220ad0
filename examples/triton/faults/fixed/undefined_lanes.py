"""Finds each row's largest value. The lanes past its end may hold anything."""

import torch
import triton
import triton.language as tl


@triton.jit
def row_max(x, out, n, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * n + i, mask=i < n, other=float("-inf"))
    tl.store(out + row, tl.max(values))


x, out = -torch.rand(3, 100, device="cuda"), torch.empty(3, device="cuda")
row_max[(3,)](x, out, 100, BLOCK=128)
print(out)
