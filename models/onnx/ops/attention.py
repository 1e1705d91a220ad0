"""Attention and rotary embeddings."""

from xpusim.kernels.enforce import enforce
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers

_STAGES = {0: "scaled", 1: "capped", 2: "masked", 3: "weights"}
_SWAP = (0, 2, 1, 3)


@lowers("Attention")
def attention(b: Builder, node: OnnxNode) -> tuple[Value | None, ...]:
    """`softmax_precision` is not needed: scores are held in float32 at the least."""
    q, k, v = node[0], node[1], node[2]
    mask, past_k, past_v, lengths = map(node.optional, range(3, 7))
    enforce(q.ndim == k.ndim == v.ndim and q.ndim in (3, 4), "Q, K and V must all be 3-D or 4-D.")
    enforce(bool(past_k) == bool(past_v), "Give both past_key and past_value, or neither.")
    enforce(not (past_k and lengths), "Give past_key or nonpad_kv_seqlen, not both.")
    packed = q.ndim == 3
    if packed:
        q = _split_heads(b, node, q, "q_num_heads")
        k, v = (_split_heads(b, node, x, "kv_num_heads") for x in (k, v))
    # The cache has its heads first; without one, packed operands are read where they lie.
    heads_first = not packed or bool(past_k) or node.wants(1) or node.wants(2)
    if packed and heads_first:
        q, k, v = (b.transpose(x, _SWAP) for x in (q, k, v))
    if past_k and past_v:
        k, v = b.op("concat", (past_k, k), axis=2), b.op("concat", (past_v, v), axis=2)
    attrs = {
        "scale": node.attrs.get("scale"),
        "softcap": node.attrs.get("softcap", 0.0),
        "causal": bool(node.attrs.get("is_causal")),
        "offset": past_k.shape[2] if past_k else 0,
        "left_window": node.attrs.get("left_window_size", -1),
        "right_window": node.attrs.get("right_window_size", -1),
        "heads_first": heads_first,
    }
    out, scores = b.op("flash_attention", q, k, v, mask, lengths, **attrs), None
    if packed:
        out = b.transpose(out, _SWAP) if heads_first else out
        out = b.reshape(out, (*out.shape[:2], out.shape[2] * out.shape[3]))
    if node.wants(3):
        mode = node.attrs.get("qk_matmul_output_mode", 0)
        enforce(mode in _STAGES, f"qk_matmul_output_mode must be from 0 to 3, not {mode}.")
        scores = b.op("attention_scores", q, k, mask, lengths, stage=_STAGES[mode], **attrs)
    return out, k, v, scores


@lowers("RotaryEmbedding")
def rotary_embedding(b: Builder, node: OnnxNode) -> Value:
    x, cos, sin = node[0], node[1], node[2]
    heads = _split_heads(b, node, x, "num_heads") if x.ndim == 3 else x
    turned = node.attrs.get("rotary_embedding_dim") or heads.shape[-1]
    enforce(
        turned == 2 * cos.shape[-1],
        f"It turns {turned} values of each head, so cos_cache must have half as many columns.",
    )
    attrs = {"interleaved": bool(node.attrs.get("interleaved")), "heads_first": x.ndim == 4}
    return b.reshape(b.op("rotary_embedding", heads, cos, sin, node.optional(3), **attrs), x.shape)


def _split_heads(b: Builder, node: OnnxNode, x: Value, attribute: str) -> Value:
    heads = node.attrs.get(attribute, 0)
    enforce(
        heads > 0 and x.shape[2] % heads == 0,
        f"A 3-D input needs {attribute}, which must divide its last axis, {x.shape[2]}.",
    )
    return b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))
