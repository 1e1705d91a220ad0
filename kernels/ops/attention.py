"""`flash_attention`, whose scores never reach memory, and `attention_scores`, which shows them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from xpusim.configs.attention import AUTOMATIC, library_names
from xpusim.configs.errors import suggest
from xpusim.devices import Context
from xpusim.devices.checks.scaling import check_product
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_broadcast, enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, has_whole_rows
from xpusim.kernels.ops.products import can_scale, find_max, multiplies_in_int16
from xpusim.kernels.registry import reads_views
from xpusim.kernels.transforms import copied_view
from xpusim.memory import Region, Tensor
from xpusim.memory.buffer import Selection
from xpusim.memory.dtypes import int16, int64
from xpusim.numerics.activations import ACTIVATIONS
from xpusim.numerics.arrays import Array
from xpusim.numerics.attention import Attention, Stage
from xpusim.numerics.halves import widen
from xpusim.numerics.products import Int16Operand
from xpusim.numerics.quantisation import INT16_LIMIT
from xpusim.sim import Gemm, Streaming
from xpusim.sim.work import Attention as AttentionWork
from xpusim.sim.work import Fp8

# Lane operations for a score: to load and add its mask, and to scale it on each side of a tanh.
_MASK_OPS, _SOFTCAP_OPS = 2, 2 + ACTIVATIONS["tanh"].ops


class _Sizes(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    size: int


@register("flash_attention", EVERYWHERE, dtypes=FLOATS)
@reads_views("q", "k", "v")
def flash_attention(
    ctx: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    causal: bool = False,
    offset: int = 0,
    left_window: int = -1,
    right_window: int = -1,
    heads_first: bool = True,
    library: str = AUTOMATIC,
    fp8: Fp8 = "none",
    paged: bool = False,
    fill: float = -np.inf,
) -> Tensor:
    """softmax(q @ k' * scale + mask) @ v in one launch. A query that sees no key gives zeros.

    Operands are [batch, heads, sequence, size], or [batch, sequence, heads, size] without
    `heads_first`; k and v may have fewer heads. The mask is added, or if bool says what is seen;
    keys past its end, or past an item's `lengths`, are not. For `causal` and the windows (-1 is
    unbounded) query i stands at key i + offset, or with `lengths` the last at the last key.
    A key that a bool mask hides has the score `fill`.

    The rest change the cost and no value. `library` names a GPU's kernels. `fp8` costs k and v
    ("cache"), or q too ("all"), as a byte wide. `paged` adds a server's write to its cache.
    """
    n = _checked_sizes(q, k, mask, lengths, heads_first)
    enforce(
        v.dtype.is_float and v.ndim == 4 and v.shape[:3] == k.shape[:3],
        f"v must be floats that match k, {list(k.shape)}, in all but the last axis; it is "
        f"{v.dtype}{list(v.shape)}.",
    )
    rule = _rule(n, scale, softcap, causal, offset, left_window, right_window)
    rule = replace(rule, fill=fill)
    _enforce_choice("library", library, [AUTOMATIC, *library_names()])
    _enforce_choice("fp8", fp8, get_args(Fp8))
    out = ctx.empty((*q.shape[:3], v.shape[3]), q.dtype, name="out")
    if not out.size:
        return out
    in_int16 = multiplies_in_int16(ctx, q.dtype) and v.dtype is q.dtype and k.size > 0
    rounds = in_int16 and ctx.device.precision != "float32"

    def compute(mask: Array | None, lengths: Array | None, out: Array, **arrays: Array) -> None:
        def attend(operands: list[Array], result: Array, levels: int = 0) -> Array:
            q, k, v, out = (x if heads_first else x.swapaxes(1, 2) for x in (*operands, result))
            rule.attend(q, k, v, mask, lengths, out, levels)
            return result

        if not rounds:
            attend([widen(arrays[name]) for name in "qkv"], out)
            return
        operands = {name: Int16Operand.of(arrays[name], arrays[f"{name}_max"]) for name in "qkv"}
        attend([each.rounded() for each in operands.values()], out, int(INT16_LIMIT))
        exact = [each.values for each in operands.values()]
        check_product(operands, out, lambda: attend(exact, np.empty_like(out)))

    # The lengths are data, so the cost is that of full ones.
    first = n.keys - n.queries if lengths else offset
    seen = rule.visible(first, first + n.queries, n.keys)
    coverage = (seen.stop - seen.start) / max(1, n.keys)
    unmasked = mask.shape[-1] if mask else n.keys
    takes_all_keys = not lengths and coverage == 1 and unmasked == n.keys
    q = _readable(ctx, "q", q, True)
    k, v = _readable(ctx, "k", k, takes_all_keys), _readable(ctx, "v", v, takes_all_keys)
    reads: dict[str, Tensor | Region | None] = {"q": q, "mask": mask, "lengths": lengths}

    def fetched(lengths: Array | None) -> tuple[Array, ...]:
        taken = np.zeros((n.batch, n.kv_heads, n.keys), bool)
        for item in range(n.batch):
            valid, start = unmasked, offset
            if lengths is not None:
                valid, start = min(valid, max(0, lengths[item])), lengths[item] - n.queries
            taken[item, :, rule.visible(start, start + n.queries, valid)] = True
        return np.nonzero(taken if heads_first else taken.swapaxes(1, 2))

    for name, x in (("k", k), ("v", v)):
        index = lengths.region() if lengths else None
        reads[name] = Selection.of(x.region(), coverage, index, fetched) if x.is_contiguous else x
    work: AttentionWork | Streaming = Streaming(out.size, out.dtype)
    if coverage:
        left, right = (-1 if side is None else side for side in (rule.left, rule.right))
        ops = _MASK_OPS * bool(mask) + _SOFTCAP_OPS * bool(rule.softcap)
        work = AttentionWork(*n, v.shape[3], q.dtype, first, left, right, fp8, paged, library, ops)
    with ctx.guard() as guard:
        if multiplies_in_int16(ctx, q.dtype) and in_int16:
            work = replace(work, dtype=int16)
            for name, x in (("q", q), ("k", k), ("v", v)):
                maximum = find_max(ctx, guard, x.region(), name)
                reads[f"{name}_max"] = maximum.view(ctx.spec.max_buffer_floats)
        ctx.submit("flash_attention", reads=reads, writes={"out": out}, work=work, compute=compute)
    return out


@register("attention_scores", EVERYWHERE, dtypes=FLOATS)
def attention_scores(
    ctx: Context,
    q: Tensor,
    k: Tensor,
    mask: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    stage: Stage = "weights",
    scale: float | None = None,
    softcap: float = 0.0,
    causal: bool = False,
    offset: int = 0,
    left_window: int = -1,
    right_window: int = -1,
    heads_first: bool = True,
) -> Tensor:
    """The scores [batch, heads, queries, keys] inside `flash_attention`, at one of their stages."""
    n = _checked_sizes(q, k, mask, lengths, heads_first)
    rule = _rule(n, scale, softcap, causal, offset, left_window, right_window)
    out = ctx.empty((n.batch, n.heads, n.queries, n.keys), q.dtype, name="out")

    def compute(q: Array, k: Array, mask: Array | None, lengths: Array | None, out: Array) -> None:
        q, k = (widen(x if heads_first else x.swapaxes(1, 2)) for x in (q, k))
        rule.scores(q, k, mask, lengths, stage, out)

    if out.size:
        reads = {"q": q, "k": k, "mask": mask, "lengths": lengths}
        work = _scores_work(n, q)
        ctx.submit("attention_scores", reads=reads, writes={"out": out}, work=work, compute=compute)
    return out


def _readable(ctx: Context, name: str, x: Tensor, is_read_whole: bool) -> Tensor:
    """The kernel takes any strides for the batch, the heads and the sequence."""
    if x.is_contiguous or (
        is_read_whole and has_whole_rows(x.strided, x.dtype.itemsize) and can_scale(ctx, x)
    ):
        return x
    return copied_view(ctx, "flash_attention", name, x)


def _scores_work(n: _Sizes, q: Tensor) -> Gemm:
    """Heads that share their keys are rows of one matrix."""
    rows = n.queries * n.heads // n.kv_heads
    return Gemm(rows, n.keys, n.size, q.dtype, "q", "k", n.batch * n.kv_heads, trans_b=True)


def _enforce_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        enforce(False, f"{name} cannot be '{value}'. {suggest(str(value), choices)}")


def _rule(
    n: _Sizes, scale: float | None, softcap: float, causal: bool, offset: int, left: int, right: int
) -> Attention:
    enforce(min(left, right) >= -1, f"A window must be -1 or more, not {min(left, right)}.")
    return Attention(
        n.size**-0.5 if scale is None else scale,
        max(0, softcap),
        offset,
        None if left < 0 else left,
        0 if causal else None if right < 0 else right,
    )


def _checked_sizes(
    q: Tensor, k: Tensor, mask: Tensor | None, lengths: Tensor | None, heads_first: bool
) -> _Sizes:
    axes = "batch, heads, sequence, size" if heads_first else "batch, sequence, heads, size"
    enforce_rank("q", q, axes)
    enforce_rank("k", k, axes)
    enforce_like("k", k, q.dtype)
    (heads, queries), (kv_heads, keys) = (x.shape[1:3][:: 1 if heads_first else -1] for x in (q, k))
    batch, size = q.shape[::3]
    enforce(
        k.shape[::3] == (batch, size) and size and kv_heads and heads % kv_heads == 0,
        f"q, {list(q.shape)}, and k, {list(k.shape)}, as [{axes}], must agree in batch and in a "
        "positive size, and the heads of k must divide those of q.",
    )
    enforce_like("lengths", lengths, int64, (batch,), "one for each item of the batch")
    if mask:
        rows = (batch, heads, queries)
        enforce(
            mask.ndim
            and mask.shape[-1] <= keys
            and checked_broadcast("The mask's rows and the scores'", mask.shape[:-1], rows) == rows,
            f"mask, {list(mask.shape)}, must broadcast to {[*rows, keys]}.",
        )
    return _Sizes(batch, heads, kv_heads, queries, keys, size)
