"""Looks up token ids in a table, one of which is past its end."""

import torch
import triton
import triton.language as tl


@triton.jit(debug=True)
def look_up(table, ids, out, size):
    i = tl.arange(0, 4)
    at = tl.load(ids + i)
    tl.device_assert(at < size, "an id is too large")
    tl.store(out + i, tl.load(table + at, mask=at < size, other=0.0))


table, out = torch.rand(10, device="cuda"), torch.empty(4, device="cuda")
look_up[(1,)](table, torch.tensor([1, 5, 9, 2], device="cuda"), out, len(table))
