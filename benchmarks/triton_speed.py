"""Triton kernels on a virtual card: against Triton's interpreter, and sampled against whole.

It needs torch and Triton. Kernels are compiled before they are timed.
"""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

from harness import compare  # isort: split

ROOT = Path(__file__).parent.parent
# First, since this folder has an attention.py of its own.
sys.path[:0] = [str(ROOT / each) for each in ("examples/triton", "tests/support")]

import torch  # noqa: E402
import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from attention import attention  # noqa: E402
from matmul import matmul, product  # noqa: E402
from softmax import softmax, softmax_rows  # noqa: E402
from triton_interpreter import Interpreted  # noqa: E402

from xpusim import runner  # noqa: E402
from xpusim.frontends.triton import recording  # noqa: E402

DEVICE = "a100-sxm4-80g"


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def run(kernel, grid, inputs, *sizes):
    """All that a user pays for: a new card, uploads, values, checks, a download and a report."""
    with runner.VirtualCard(DEVICE) as card:
        out = torch.empty(inputs[0].shape, device="cuda")
        kernel[grid](*(each.cuda() for each in inputs), out, *sizes)
        values = out.cpu()
    assert card.report().latency_us
    return values


def interpret(kernel, grid, inputs, *sizes):
    out = torch.empty(inputs[0].shape)
    Interpreted(kernel)[grid](*inputs, out, *sizes)
    return out


def estimate(function, *shapes, **options):
    with runner.VirtualCard(DEVICE, values=False) as card:
        function(
            *(torch.empty(each, dtype=torch.float16, device="cuda") for each in shapes), **options
        )
    return card.report().launches[-1].duration_us


def vector_add(x, y):
    add[(triton.cdiv(len(x), 1024),)](x, y, torch.empty_like(x), len(x), 1024)


def wide_softmax(x):
    softmax(x.float())


if __name__ == "__main__":
    torch.manual_seed(0)
    vectors, rows, squares = (
        torch.randn(2, 2**21),
        torch.randn(1, 2048, 781),
        torch.randn(2, 512, 512),
    )
    runs = {
        "add, 2,048 programs": (add, (2048,), vectors, 2**21, 1024),
        "softmax, 2,048 rows": (softmax_rows, (2048,), rows, 781, 1024),
        "matmul, 256 tiles": (product, (16, 16), squares, 512, 512, 512, 32, 32, 32),
    }
    met = []
    for name, arguments in runs.items():
        ours, peer = partial(run, *arguments), partial(interpret, *arguments)
        torch.testing.assert_close(ours(), peer(), atol=0.2, rtol=0)  # the interpreter has no TF32
        met.append(compare(f"{name} / the interpreter", ours, peer, 1 / 25, runs=3))
    tile = {"kernel": product, "ROWS": 128, "COLUMNS": 128, "DEPTH": 32}
    estimates = {
        "add": lambda n: estimate(vector_add, *[(n * 2**23,)] * 2),
        "softmax": lambda n: estimate(wide_softmax, (n * 4096, 1000)),
        "matmul": lambda n: estimate(matmul, (n * 4096, 4096), (4096, 4096), **tile),
        "causal attention": lambda n: estimate(attention, *[(n * 32, 4096, 128)] * 3),
    }
    for name, job in estimates.items():
        label = f"{name}, ten times the grid / the grid"
        met.append(compare(label, partial(job, 10), partial(job, 1), 3, runs=5))
        for times in (1, 10):
            with patch.object(recording, "is_worth_sampling", return_value=False):
                whole = job(times)
            met.append(abs(error := job(times) / whole - 1) <= 0.03)
            print(f"  {times}x: sampled is {error:+.2%} from the whole grid's {whole:,.1f} us")
    sys.exit(not all(met))
