# device: a100-sxm4-80g
# puzzle: broadcast
"""Scale the rows of a matrix, and shift its columns.

Set `out[i, j] = x[i, j] * scale[i] + bias[j]`, for a matrix of any shape, `x.shape`.

Tiles *broadcast* as NumPy's arrays do: a column of shape [m, 1] and a row of shape [1, n] combine
into [m, n]. `x.at[i, j]` gives the addresses of a matrix's elements, from tiles of row and column
numbers. A grid can have two axes, which `tl.program_id(0)` and `tl.program_id(1)` count along.

Marked: the values; no access out of bounds; and the time.

Hints:

1. `tl.arange(0, ROWS)[:, None]` is a column, and `tl.arange(0, COLUMNS)[None, :]` is a row.
2. Join masks with `&`, and put each comparison in brackets.
3. `scale` needs only the rows' mask, and `bias` only the columns'.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

ROWS, COLUMNS = 32, 64


@tl.kernel
def scale_and_shift(x, scale, bias, out):
    pass  # Write the kernel here.


def launch(ctx, x, scale, bias, out):
    m, n = x.shape
    scale_and_shift[tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)](ctx, x, scale, bias, out)


def main(ctx):
    puzzles.check("broadcast", launch, ctx)
