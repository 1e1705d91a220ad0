"""Doubles the left half of a matrix, as if that half's rows followed one another."""

import torch
import triton
import triton.language as tl


@triton.jit
def double(x, out, pitch, WIDTH: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, WIDTH)
    values = tl.load(x + row * pitch + i)  # fault: outside-view in program 1
    tl.store(out + row * WIDTH + i, 2 * values)


left, out = torch.rand(4, 64, device="cuda")[:, :32], torch.empty(4, 32, device="cuda")
double[(4,)](left, out, left.size(1), WIDTH=32)
