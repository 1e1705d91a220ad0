"""Puts 70,000 rows on the grid's second axis, which ends at 65,535."""

import torch
import triton
import triton.language as tl


@triton.jit
def number_rows(out):
    row = tl.program_id(0) + tl.program_id(1)
    tl.store(out + row, row)


out = torch.empty(70_000, dtype=torch.int32, device="cuda")
number_rows[(1, len(out))](out)  # fault: launch-limit
