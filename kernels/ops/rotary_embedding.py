"""`rotary_embedding`: each token's vector turned by the angles of its position."""

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_broadcast, enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, result_like
from xpusim.memory import Tensor, int64
from xpusim.memory.buffer import Selection
from xpusim.numerics.arrays import Array
from xpusim.numerics.attention import rotate
from xpusim.sim import Streaming


@register("rotary_embedding", EVERYWHERE, dtypes=FLOATS)
def rotary_embedding(
    ctx: Context,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: bool = False,
    heads_first: bool = True,
) -> Tensor:
    """Turn the first 2n values of each head, as neighbours if `interleaved` or else as two halves.

    x is laid out as for `flash_attention`. cos and sin are [batch, sequence, n], or with
    `positions`, [batch, sequence], tables with a row of n for each position.
    """
    enforce_rank("x", x, f"batch, {'heads, sequence' if heads_first else 'sequence, heads'}, size")
    enforce_rank("cos", cos, "positions, n" if positions else "batch, sequence, n")
    enforce_like("cos", cos, x.dtype)
    enforce_like("sin", sin, x.dtype, cos.shape, "that of cos")
    enforce_like("positions", positions, int64)
    tokens = (x.shape[0], x.shape[2 if heads_first else 1])
    given = positions.shape if positions else cos.shape[:2]
    enforce(
        checked_broadcast("The angles' tokens and those of x", given, tokens) == tokens,
        f"x has {list(tokens)} tokens, but the angles are for {list(given)}.",
    )
    enforce(
        2 * cos.shape[-1] <= x.shape[3],
        f"{cos.shape[-1]} angles turn twice as many values, but a head has {x.shape[3]}.",
    )
    out = result_like(ctx, x)

    def compute(x: Array, cos: Array, sin: Array, positions: Array | None, out: Array) -> None:
        if positions is not None:
            low, high = positions.min(), positions.max()
            enforce(
                low >= 0 and high < len(cos),
                f"positions run from {low} to {high}, but cos and sin have {len(cos)} rows.",
            )
            cos, sin = cos[positions], sin[positions]
        heads = 1 if heads_first else 2
        rotate(
            x.swapaxes(heads, 2),
            cos[..., None, :],
            sin[..., None, :],
            interleaved,
            out.swapaxes(heads, 2),
        )

    if out.size:
        tables = {"cos": cos.region(), "sin": sin.region()}
        if positions:
            share, rows = min(1, positions.size / max(1, cos.shape[0])), positions.region()
            tables = {n: Selection.of(t, share, rows, lambda p: (p,)) for n, t in tables.items()}
        ctx.submit(
            "rotary_embedding",
            reads={"x": x, **tables, "positions": positions},
            writes={"out": out},
            work=Streaming(x.size, x.dtype, 3),
            compute=compute,
            elementwise=False,
        )
    return out
