"""Adds into a total under an autotuner, each of whose trials adds again."""

import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({}, num_warps=warps) for warps in (1, 2)]


@triton.autotune(CONFIGS, key=[], reset_to_zero=["total"])
@triton.jit
def add_up(x, total):
    tl.atomic_add(total, tl.sum(tl.load(x + tl.program_id(0) * 64 + tl.arange(0, 64))))


total = torch.zeros(1, device="cuda")
add_up[(4,)](torch.ones(256, device="cuda"), total)
print(total.item())
