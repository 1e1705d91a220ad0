"""Attention that was exported as products, a scale, masks and a softmax, made one launch."""

from dataclasses import dataclass, field
from math import isfinite

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.registry import REGISTRY
from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Node, Value
from xpusim.models.passes.masks import RowReader
from xpusim.models.passes.rewriting import Rewriter, merged, scalar, view
from xpusim.numerics.arrays import Array

_FUSED = "flash_attention"
# A mask this low leaves a key no weight beside any key that is seen.
_HIDES = -1e4
# A mask this low also rounds any score away, so adding it is the same as selecting it.
_ABSORBS = -1e30
# An estimate reads this many rows of a large mask, and a run reads them all, this many at a time.
_SAMPLED_ROWS, _CHECKED_ROWS = 16, 256
_MOST_MASKS = 3


@dataclass
class _Scores:
    """The nodes from the first product to the softmax, and those of them that mask."""

    nodes: list[Node]
    scale: float = 1.0
    masks: list[tuple[Node, Value]] = field(default_factory=list)


def fuse(rewriter: Rewriter, b: Builder) -> None:
    kernels = REGISTRY.kernels(_FUSED).items()
    kind = b.recorder.spec.kind
    dtypes = {key.dtype for key, each in kernels if key.backend.kind == kind and each.built_in}
    if rewriter.is_pinned(_FUSED):
        return
    for softmax in rewriter.anchors("softmax"):
        x = softmax.inputs[0]
        if not (x.size and 2 <= x.ndim <= 4 and softmax.attrs.get("axis", -1) in (-1, x.ndim - 1)):
            continue
        scores, mixing = _scores(rewriter, b, x), _mixing(rewriter, b, softmax.output)
        if scores and mixing and scores.nodes[0].output.dtype is mixing[-1].output.dtype in dtypes:
            _replace(rewriter, b, scores, [*scores.nodes, softmax, *mixing])


def _scores(rewriter: Rewriter, b: Builder, x: Value, masks: int = _MOST_MASKS) -> _Scores | None:
    """Follow x back to a product, through casts, then masks, then scales."""
    node = rewriter.producer(x)
    if not (node and rewriter.only_reader(x) and x.dtype.is_float):
        return None
    if node.op == "matmul":
        is_plain = min(each.ndim for each in node.inputs) > 1 and not node.attrs.get("transpose_x")
        return _Scores([node]) if is_plain else None
    # A scale after a mask would scale the mask too.
    scaled = _scaling(b, node)
    sources = [scaled[0]] if scaled else []
    if node.op == "cast" or (node.op in ("add", "where") and masks):
        sources = node.inputs[node.op == "where" :]
    for source in (each for each in sources if each.shape == x.shape):
        left = 0 if scaled else masks - (node.op != "cast")
        if found := _scores(rewriter, b, source, left):
            found.nodes.append(node)
            if scaled:
                found.scale *= scaled[1]
            elif node.op != "cast":
                found.masks.append((node, source))
            return found
    return None


def _scaling(b: Builder, node: Node) -> tuple[Value, float] | None:
    """What the node multiplies by a constant, and that factor."""
    if node.op not in ("multiply", "divide"):
        return None
    for x, other in (node.inputs, node.inputs[::-1])[: 1 if node.op == "divide" else 2]:
        if x.shape == node.output.shape and (number := scalar(b, other)) and isfinite(number):
            return x, 1 / number if node.op == "divide" else number
    return None


def _mixing(rewriter: Rewriter, b: Builder, weights: Value) -> list[Node] | None:
    """The nodes from the softmax to the product with the values."""
    nodes = _zeroing_of_nans(rewriter, b, weights)
    weights = nodes[-1].output if nodes else weights
    while (node := rewriter.only_reader(weights)) and node.op == "cast":
        if not node.output.dtype.is_float:
            return None
        nodes.append(node)
        weights = node.output
    if not (node and node.op == "matmul" and node.inputs[0] is weights):
        return None
    is_plain = not (node.attrs.get("transpose_x") or node.attrs.get("transpose_y"))
    fits = node.inputs[1].ndim > 1 and node.output.shape[:-1] == weights.shape[:-1]
    return [*nodes, node] if is_plain and fits and node.output.size else None


def _zeroing_of_nans(rewriter: Rewriter, b: Builder, weights: Value) -> list[Node]:
    """PyTorch's guard for a query that sees no key, which the fused operator has too."""
    test, select = [*rewriter.readers[weights], None, None][:2]
    if not (test and select and len(rewriter.readers[weights]) == 2):
        return []
    guards = (
        test.op == "isnan" and select.op == "where" and rewriter.only_reader(test.output) is select
    )
    fits = guards and select.inputs[2] is weights and select.output.shape == weights.shape
    return [test, select] if fits and scalar(b, select.inputs[1]) == 0 else []


def _replace(rewriter: Rewriter, b: Builder, scores: _Scores, chain: list[Node]) -> None:
    product, out, start = chain[0], chain[-1].output, len(b.nodes)
    b.layer = product.layer
    (q, q_scale), (k, k_scale) = (_unscaled(rewriter, b, each) for each in product.inputs)
    if not product.attrs.get("transpose_y"):
        k, further = _unscaled(rewriter, b, _untransposed(rewriter, b, k))
        k_scale *= further
    q, k, v = (b.reshape(x, _four_axes(x)) for x in (q, k, chain[-1].inputs[1]))
    once = [_unrepeated(rewriter, b, x) for x in (k, v)]
    k, v = once if once[0].shape[1] == once[1].shape[1] else (k, v)
    batch, _, queries, keys = shape = _four_axes(product.output)
    if q.shape[:3] != shape[:3] or k.shape[:3] != v.shape[:3] or k.shape[0] != batch or not q.size:
        return
    attrs: dict[str, object] = {"scale": scores.scale * q_scale * k_scale}
    mask = None
    for node, source in scores.masks:
        # Beside another mask, a query may see no key, and then what is hidden decides its result.
        is_alone, fill = len(scores.masks) == 1, _fill(b, node, source) if node.op == "where" else 0
        if is_alone and _is_causal(b, node, source, queries, keys):
            attrs |= {"causal": True, "offset": keys - queries}
        elif is_alone and (fill or 0) <= _HIDES and node.inputs[0].shape[-1:] == (keys,):
            seen, attrs["fill"] = node.inputs[0], fill
            mask = seen if node.inputs[1] is source else b.op("logical_not", seen)
        elif (added := _as_addend(b, node, source)) and added.shape[-1:] == (keys,):
            # A selection after another mask would replace that one, not add to it.
            if mask and node.op == "where":
                return
            mask = b.op("add", b.cast(mask, added.dtype), added) if mask else added
        else:
            return
    before = [node for node in b.nodes[start:] if not node.output.constant]
    own = out if out.ndim == 4 else Value(out.name, _four_axes(out), out.dtype)
    fused = merged(chain, _FUSED, (q, k, v, mask), attrs, (own,))
    rewriter.replace(chain, *before, fused, *([] if own is out else [view(own, out, b.layer)]))


def _four_axes(x: Value) -> tuple[int, ...]:
    return (1,) * (4 - x.ndim) + x.shape


def _unscaled(rewriter: Rewriter, b: Builder, x: Value) -> tuple[Value, float]:
    node = rewriter.producer(x)
    return (node and _scaling(b, node)) or (x, 1.0)


def _unshaped(rewriter: Rewriter, x: Value) -> Value:
    """What x is a reshape of, or x."""
    while (node := rewriter.producer(x) or x.source) and isinstance(node, Node):
        if node.op != RESHAPE or "strides" in node.attrs or x.constant:
            break
        x = node.inputs[0]
    return x


def _untransposed(rewriter: Rewriter, b: Builder, x: Value) -> Value:
    """x with its last two axes swapped, undoing the transpose that made it if there is one."""
    source = _unshaped(rewriter, x)
    node = rewriter.producer(source)
    if node and node.op == "transpose" and source.shape[-2:] == x.shape[-2:]:
        source, perm = node.inputs[0], node.attrs["perm"]
    else:
        source, perm = x, range(x.ndim)
    order = [*perm[:-2], perm[-1], perm[-2]]
    swapped = source if order == sorted(order) else b.transpose(source, order)
    return b.reshape(swapped, (*x.shape[:-2], x.shape[-1], x.shape[-2]))


def _unrepeated(rewriter: Rewriter, b: Builder, x: Value) -> Value:
    """The heads of which x holds each several times in a row, or x."""
    source = _unshaped(rewriter, x)
    node = rewriter.producer(source)
    if not (node and node.op in ("expand", "tile") and source.ndim == 5):
        return x
    (batch, heads, _, *rest), once = source.shape, node.inputs[0]
    if once.shape != (batch, heads, 1, *rest) or (batch, *rest) != (x.shape[0], *x.shape[2:]):
        return x
    return b.reshape(once, (batch, heads, *rest))


def _fill(b: Builder, node: Node, scores: Value) -> float | None:
    """What a selection puts in place of the scores that it hides."""
    return scalar(b, node.inputs[2 if node.inputs[1] is scores else 1])


def _is_causal(b: Builder, node: Node, scores: Value, queries: int, keys: int) -> bool:
    """Whether the mask is a constant that hides the later keys, and does nothing else."""
    mask = node.inputs[0 if node.op == "where" else node.inputs[0] is scores]
    if not mask.constant or queries > keys or mask.shape[-2:] != (queries, keys):
        return False
    chunks = np.array_split(np.arange(queries), -(-queries // _CHECKED_ROWS))
    if b.is_fixed(mask):
        chunks = [np.arange(queries)]
    elif not b.recorder.values:
        chunks, b.has_sampled_weights = (
            [np.linspace(0, queries - 1, _SAMPLED_ROWS, dtype=int)],
            True,
        )
    for rows in chunks:
        try:
            values = RowReader(b, rows).read(mask)
        except InvalidArgument:  # its file is absent
            return False
        seen = None if values is None else _seen(b, node, scores, values)
        if seen is None or (seen != (np.arange(keys) <= rows[:, None] + keys - queries)).any():
            return False
    return True


def _seen(b: Builder, node: Node, scores: Value, values: Array) -> Array | None:
    """Which keys are seen, if these values of the mask do nothing but hide the others."""
    if node.op == "where":
        hides = (_fill(b, node, scores) or 0) <= _HIDES
        return (values if node.inputs[1] is scores else ~values) if hides else None
    seen: Array = values == 0
    return seen if (seen | (values.astype(np.float32) <= _HIDES)).all() else None


def _as_addend(b: Builder, node: Node, scores: Value) -> Value | None:
    if node.op == "add":
        return node.inputs[node.inputs[0] is scores]
    fill = _fill(b, node, scores)
    if fill is None or not fill <= _ABSORBS:
        return None
    choices = (b.constant(0 if x is scores else fill, scores.dtype) for x in node.inputs[1:])
    return b.op("where", node.inputs[0], *choices)
