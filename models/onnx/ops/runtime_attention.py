"""ONNX Runtime's attention operators and its rotary embedding."""

from collections.abc import Mapping, Sequence

import numpy as np

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.memory import int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.models.passes.ranges import LARGEST, mask_level

_SWAP = (0, 2, 1, 3)


@lowers("com.microsoft.Attention")
def attention(b: Builder, node: OnnxNode) -> tuple[Value | None, ...]:
    projected = b.op("linear", node[0], node[1], node.optional(2))
    return attend_to_projection(b, node, projected, *map(node.optional, (3, 4, 5)))


def attend_to_projection(
    b: Builder,
    node: OnnxNode,
    projected: Value,
    padding: Value | None,
    past: Value | None,
    bias: Value | None = None,
) -> tuple[Value | None, ...]:
    """The output and the new cache, from Q, K and V side by side. A cache stacks K on V."""
    _refuse(node, ("do_rotary", "past_present_share_buffer"), {})
    enforce(projected.ndim == 3, "Its input must be [batch, sequence, features].")
    sizes = node.attrs.get("qkv_hidden_sizes") or [projected.shape[2] // 3] * 3
    parts = b.ops("split", projected, sections=sizes, axis=2)
    q, k, v = (_heads(b, x, _count(node, "num_heads")) for x in parts)
    cache = None
    if past:
        enforce(
            past.ndim == 5 and past.shape[0] == 2, "past must be [2, batch, heads, keys, size]."
        )
        cache = [b.reshape(x, past.shape[1:]) for x in b.ops("split", past, sections=(1, 1))]
    heads_first = bool(past) or node.wants(1)
    if heads_first:
        q, k, v = (b.transpose(x, _SWAP) for x in (q, k, v))
    out, k, v = _attend(b, node, (q, k, v), cache, padding, bias, heads_first)
    if not node.wants(1):
        return (out,)
    return out, b.op("concat", [b.reshape(x, (1, *x.shape)) for x in (k, v)])


@lowers("com.microsoft.MultiHeadAttention")
def multi_head_attention(b: Builder, node: OnnxNode) -> tuple[Value, ...]:
    _refuse(node, (), {8: "past_sequence_length", 9: "cache_indirection"})
    count, q, k = _count(node, "num_heads"), node[0], node.optional(1)
    # The keys of a cross-attention may come from a cache, with their heads first and their bias.
    cached = k is not None and k.ndim == 4
    if k is None:
        parts = _unpacked(b, q, 3)
    elif k.ndim == 5:
        parts = [_heads(b, q, count), *_unpacked(b, k, 2)]
    else:
        parts = [_heads(b, x, count) for x in ((q,) if cached else (q, k, node[2]))]
    if bias := node.optional(3):
        widths = [count * x.shape[3] for x in ((parts[0], node[1], node[2]) if cached else parts)]
        shares = b.ops("split", bias, sections=widths)
        parts = [
            b.op("add", x, b.reshape(share, x.shape[2:]))
            for x, share in zip(parts, shares, strict=False)
        ]
    cache = [node[6], node[7]] if node.optional(6) or node.optional(7) else None
    heads_first = cached or bool(cache) or node.wants(1) or node.wants(2)
    if heads_first:
        parts = [b.transpose(x, _SWAP) for x in parts] + ([node[1], node[2]] if cached else [])
    return _attend(b, node, parts, cache, node.optional(4), node.optional(5), heads_first)


@lowers("com.microsoft.GroupQueryAttention")
def group_query_attention(b: Builder, node: OnnxNode) -> tuple[Value, ...]:
    _refuse(
        node,
        ("smooth_softmax", "sliding_window_cache", "kv_cache_bit_width"),
        {11: "head_sink", 12: "k_scale", 13: "v_scale", 14: "q_norm_weight"}
        | {15: "k_norm_weight", 16: "query_seqlens"},
    )
    q, k, v = (b.transpose(x, _SWAP) for x in _grouped_operands(b, node))
    (batch, _, count, _), (total,) = q.shape, b.ints(node[6])
    enforce(total >= count, f"total_sequence_length, {total}, must count the {count} new tokens.")
    enforce(node[5].size == batch, f"seqlens_k must have a value for each of {batch} sequences.")
    # A prompt starts at 0 and is padded on the right. Later tokens end at each sequence's length.
    is_prompt, one = total == count, b.constant(1, int64)
    lengths = b.op("add", b.cast(b.reshape(node[5], (batch,)), int64), one)
    if node.attrs.get("do_rotary"):
        positions = node.optional(9)
        if is_prompt and positions is None:
            positions = _arange(b, 0, count)
        elif is_prompt and positions:  # a prompt counts on from the very first of them
            first = b.op("gather", b.reshape(positions, (-1,)), b.constant(0, int64), axis=0)
            positions = b.op("add", first, _arange(b, 0, count))
        elif positions is None:
            positions = b.op("add", b.reshape(lengths, (batch, 1)), _arange(b, -count, 0))
        interleaved = bool(node.attrs.get("rotary_interleaved"))
        q, k = (
            b.op("rotary_embedding", x, node[7], node[8], positions, interleaved=interleaved)
            for x in (q, k)
        )
    past = node.optional(3)
    held = past.shape[2] if past else 0
    is_full = not is_prompt and b.is_fixed(lengths) and set(b.ints(lengths)) == {held + count}
    if is_prompt:
        spare = (0, 0, held - count, 0)
        cache = [b.op("pad", x, before=[0] * 4, after=spare) if held > count else x for x in (k, v)]
    elif is_full:
        k, v = cache = [b.op("concat", pair, axis=2) for pair in ((node[3], k), (node[4], v))]
    else:
        k, v = cache = [
            b.op("append_to_cache", *pair, lengths, capacity=max(total, held))
            for pair in ((node[3], k), (node[4], v))
        ]
    window, mask = node.attrs.get("local_window_size", -1), node.optional(10)
    causal = bool(node.attrs.get("causal", 1))
    if is_prompt and count > 1:
        seen = b.op("less_than", _arange(b, 0, count), b.reshape(lengths, (batch, 1)))
        seen = b.reshape(seen, (batch, 1, 1, count))
        mask = b.op("where", seen, mask, b.constant(-np.inf, mask.dtype)) if mask else seen
    attrs = {
        "scale": node.attrs.get("scale") or None,
        "softcap": node.attrs.get("softcap", 0.0),
        "causal": causal,
        "offset": held if is_full else 0,
        "left_window": window - 1 if window > 0 else -1,
    }
    out = b.op("flash_attention", q, k, v, mask, None if is_prompt or is_full else lengths, **attrs)
    return _merged(b, b.transpose(out, _SWAP)), *cache


@lowers("com.microsoft.RotaryEmbedding")
def rotary_embedding(b: Builder, node: OnnxNode) -> Value:
    _refuse(node, ("is_packed_batching",), {})
    x, positions, cos, sin = node[0], node[1], node[2], node[3]
    heads = x
    if x.ndim == 3:
        heads = _heads(b, x, node.attrs.get("num_heads") or x.shape[2] // (2 * cos.shape[-1]))
    if (half := node.attrs.get("rotary_embedding_dim", 0) // 2) and half < cos.shape[-1]:
        cos, sin = (b.op("slice", t, axes=[1], starts=[0], ends=[half]) for t in (cos, sin))
    if positions.ndim < 2:  # the first token's alone
        positions = b.op("add", b.reshape(positions, ()), _arange(b, 0, x.shape[-2]))
    attrs = {"interleaved": bool(node.attrs.get("interleaved")), "heads_first": x.ndim == 4}
    return b.reshape(b.op("rotary_embedding", heads, cos, sin, positions, **attrs), x.shape)


def _attend(
    b: Builder,
    node: OnnxNode,
    operands: Sequence[Value],
    cache: Sequence[Value] | None,
    padding: Value | None,
    bias: Value | None,
    heads_first: bool,
) -> tuple[Value, Value, Value]:
    """The output, with its heads merged, and the keys and the values after those of the cache."""
    q, k, v = operands
    if cache:
        k, v = (b.op("concat", pair, axis=2) for pair in zip(cache, (k, v), strict=True))
    queries, keys = (x.shape[2 if heads_first else 1] for x in (q, k))
    causal, held = bool(node.attrs.get("unidirectional")), cache[0].shape[2] if cache else 0
    if causal and held + queries < keys:
        # ONNX Runtime hides nothing from the last query, so a lone one sees every key.
        causal = False
        if queries > 1:
            last_seen = b.constant(np.r_[held : held + queries - 1, keys][:, None], int64)
            seen = b.op("less_equal", _arange(b, 0, keys), last_seen)
            bias = b.op("where", seen, bias or b.constant(0, q.dtype), b.constant(-np.inf, q.dtype))
    mask = bias
    if padding:
        # The penalty is finite, so a query that may see no key sees them all alike.
        penalty = node.attrs.get("mask_filter_value", -10000.0)
        if -penalty > LARGEST.get(q.dtype, np.inf):
            penalty = -mask_level(q.dtype)
        seen = _seen(b, padding, q.shape[0], keys)
        mask = b.op("where", seen, b.constant(0, q.dtype), b.constant(penalty, q.dtype))
        mask = b.op("add", mask, bias) if bias else mask
    attrs = {
        "scale": node.attrs.get("scale") or None,
        "causal": causal,
        "offset": held,
        "heads_first": heads_first,
    }
    out = b.op("flash_attention", q, k, v, mask, **attrs)
    return _merged(b, b.transpose(out, _SWAP) if heads_first else out), k, v


def _seen(b: Builder, padding: Value, batch: int, keys: int) -> Value:
    """Which keys are seen, as [batch, 1, queries or 1, keys]."""
    if padding.shape in ((batch,), (2 * batch,)):  # the ends, and then any starts
        bounds, places = (
            b.reshape(padding, (-1, 1, 1, 1)),
            b.cast(_arange(b, 0, keys), padding.dtype),
        )
        if padding.size == batch:
            return b.op("less_than", places, bounds)
        ends, starts = b.ops("split", bounds, sections=(batch, batch))
        inside = b.op("less_than", places, ends), b.op("greater_equal", places, starts)
        return b.op("logical_and", *inside)
    if padding.ndim not in (2, 3) or padding.shape[-1] not in (1, keys):
        raise InvalidArgument(
            f"Its mask, {padding}, must be [{batch}] ends, [{2 * batch}] ends and starts, "
            f"[{batch}, {keys}] or [{batch}, queries, {keys}]."
        )
    flags = b.reshape(padding, (padding.shape[0], 1, -1, padding.shape[-1]))
    if flags.shape[3] != keys:
        flags = b.op("expand", flags, shape=(*flags.shape[:3], keys))
    return b.op("greater_than", flags, b.constant(0, flags.dtype))


def _grouped_operands(b: Builder, node: OnnxNode) -> Sequence[Value]:
    counts = [_count(node, name) for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if node.optional(1) is None:
        return b.ops("split", _heads(b, node[0], sum(counts)), sections=counts, axis=2)
    return [_heads(b, node[position], count) for position, count in enumerate(counts)]


def _unpacked(b: Builder, x: Value, count: int) -> list[Value]:
    enforce(
        x.ndim == 5 and x.shape[3] == count,
        f"Packed operands must be [batch, sequence, heads, {count}, size]; {x} is not.",
    )
    parts = b.ops("split", x, sections=[1] * count, axis=3)
    return [b.reshape(part, (*x.shape[:3], x.shape[4])) for part in parts]


def _heads(b: Builder, x: Value, count: int) -> Value:
    enforce(
        x.ndim == 3 and count > 0 and x.shape[2] % count == 0,
        f"{x} must be [batch, sequence, features], with features that divide into {count} heads.",
    )
    return b.reshape(x, (*x.shape[:2], count, x.shape[2] // count))


def _merged(b: Builder, x: Value) -> Value:
    return b.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3]))


def _count(node: OnnxNode, name: str) -> int:
    count: int = node.attrs.get(name, 0)
    enforce(count > 0, f"It needs a positive {name}.")
    return count


def _arange(b: Builder, start: int, stop: int) -> Value:
    return b.weight(b.layer, (1, stop - start), int64, lambda: np.arange(start, stop)[None])


def _refuse(node: OnnxNode, attributes: Sequence[str], inputs: Mapping[int, str]) -> None:
    used = [name for name in attributes if node.attrs.get(name, 0) > 0]
    used += [name for position, name in inputs.items() if node.optional(position)]
    if used:
        raise Unimplemented(
            f"Its {', '.join(used)} is not supported; export the model without that option."
        )
