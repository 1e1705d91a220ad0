"""A softmax with one program for each row, checked against PyTorch's."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_rows(x, out, columns, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    start = tl.program_id(0).to(tl.int64) * columns
    row = tl.load(x + start + i, mask=i < columns, other=float("-inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + start + i, powers / tl.sum(powers), mask=i < columns)


def softmax(x, **options):
    out, (rows, columns) = torch.empty_like(x), x.shape
    softmax_rows[(rows,)](x, out, columns, BLOCK=triton.next_power_of_2(columns), **options)
    return out


if __name__ == "__main__":
    x = torch.randn(2048, 1008, device="cuda")
    torch.testing.assert_close(softmax(x).cpu(), x.cpu().softmax(1))
