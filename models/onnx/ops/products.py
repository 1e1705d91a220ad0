"""Matrix products, and Einsum as a chain of them."""

from collections import Counter
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from xpusim.kernels.enforce import checked_broadcast, enforce
from xpusim.memory import int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers


@lowers("MatMul")
def matmul(b: Builder, node: OnnxNode) -> Value:
    return product(b, node[0], node[1])


def gemm(b: Builder, node: OnnxNode) -> Value:
    x, y, addend = node[0], node[1], node.optional(2)
    alpha, beta = node.attrs.get("alpha", 1.0), node.attrs.get("beta", 1.0)
    trans_a, trans_b = bool(node.attrs.get("transA")), bool(node.attrs.get("transB"))
    enforce(y.ndim == 2, f"B must be a matrix, not {list(y.shape)}.")
    addend = scaled(b, addend, beta) if addend and beta else None
    if y.constant and not trans_a and x.dtype.is_float:
        bias, features = None, y.shape[0 if trans_b else 1]
        if addend and addend.shape[-1:] == (addend.size,) == (features,):
            bias, addend = b.reshape(addend, (features,)), None
        out = b.op("linear", x, scaled(b, y, alpha), bias, transpose_weight=trans_b)
    else:
        out = scaled(b, product(b, x, y, trans_a, trans_b), alpha)
    if addend is None:
        return out
    enforce(
        checked_broadcast("C and the product", addend.shape, out.shape) == out.shape,
        f"C, {list(addend.shape)}, must broadcast to the product, {list(out.shape)}.",
    )
    return b.op("add", out, addend)


lowers("Gemm")(gemm)


@lowers("Det")
def det(b: Builder, node: OnnxNode) -> Value:
    return b.op("det", node[0])


def product(b: Builder, x: Value, y: Value, trans_a: bool = False, trans_b: bool = False) -> Value:
    if not x.dtype.is_float:
        x, y = _transposed(b, x) if trans_a else x, _transposed(b, y) if trans_b else y
        return b.cast(integer_product(b, x, y), x.dtype)
    if y.constant and y.ndim == 2 and not trans_a:
        return b.op("linear", x, y, None, transpose_weight=trans_b)
    return b.op("matmul", x, y, transpose_x=trans_a, transpose_y=trans_b)


def integer_product(
    b: Builder,
    x: Value,
    y: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    *requantising: Value | None,
    op: str = "integer_matmul",
) -> Value:
    """`y_zero` is one value, or one for each column."""
    rows = b.reshape(x, (1, x.size)) if x.ndim == 1 else x
    columns = b.reshape(y, (y.size, 1)) if y.ndim == 1 else y
    # Integer matrix engines read both operands along k, so weights are stored that way.
    if y.constant:
        columns = _transposed(b, columns)
        y_zero = y_zero and _transposed(
            b, b.reshape(y_zero, (1, 1, *y_zero.shape)[-max(2, y_zero.ndim) :])
        )
    out = b.op(op, rows, columns, x_zero, y_zero, *requantising, transpose_y=y.constant)
    *batch, m, n = out.shape
    return b.reshape(out, (*batch, *[m] * (x.ndim > 1), *[n] * (y.ndim > 1)))


def scaled(b: Builder, x: Value, factor: float) -> Value:
    enforce(x.dtype.is_float or factor % 1 == 0, f"{x.dtype} cannot be scaled by {factor}.")
    return x if factor == 1 else b.op("multiply", x, b.constant(factor, x.dtype))


def _transposed(b: Builder, x: Value) -> Value:
    return x if x.ndim < 2 else b.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


class _EinsumTerm(NamedTuple):
    """A tensor with a label for each axis."""

    value: Value
    labels: list[str]


@lowers("Einsum")
def einsum(b: Builder, node: OnnxNode) -> Value:
    """Operands are contracted from left to right."""
    terms, wanted = _parsed(node.attrs["equation"], node.given)
    sizes: dict[str, int] = {}
    for value, labels in terms:
        for label, size in zip(labels, value.shape, strict=True):
            (sizes[label],) = checked_broadcast(
                f"The lengths of '{label}'", (sizes.get(label, 1),), (size,)
            )
    result, *rest = (_distinct(b, term) for term in terms)
    while rest:
        other = rest.pop(0)
        later = {*wanted, *(label for term in rest for label in term.labels)}
        x = _summed(b, result, later | {*other.labels})
        result = _contracted(b, x, _summed(b, other, later | {*x.labels}), later, sizes)
    result = _summed(b, result, {*wanted})
    ordered = _arranged(b, result, [label for label in wanted if label in result.labels])
    return b.reshape(ordered, [sizes[label] for label in wanted])


def _parsed(equation: str, operands: list[Value]) -> tuple[list[_EinsumTerm], list[str]]:
    """The axes under an ellipsis are labelled with numbers, counted from its right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts, terms, widest = left.split(","), [], 0
    misfit = f"The equation '{equation}' does not fit the operands."
    enforce(len(texts) == len(operands), misfit)

    def labelled(text: str, unnamed: int) -> list[str]:
        head, dots, tail = text.partition("...")
        enforce(all(map(str.isalpha, head + tail)), misfit)
        return [*head, *(str(axis) for axis in range(-unnamed, 0) if dots), *tail]

    for text, value in zip(texts, operands, strict=True):
        unnamed = value.ndim - len(text.replace("...", ""))
        terms.append(_EinsumTerm(value, labelled(text, unnamed)))
        enforce(len(terms[-1].labels) == value.ndim, misfit)
        widest = max(widest, unnamed)
    uses = Counter(label for term in terms for label in term.labels)
    once = sorted(label for label, count in uses.items() if count == 1 and label.isalpha())
    wanted = labelled(right if arrow else "..." + "".join(once), widest)
    enforce(len({*wanted} & uses.keys()) == len(wanted), misfit)
    return terms, wanted


def _distinct(b: Builder, term: _EinsumTerm) -> _EinsumTerm:
    """The term less its axes of length 1, which broadcast, and with diagonals for repeats."""
    x = b.reshape(term.value, [size for size in term.value.shape if size != 1])
    labels = [label for label, size in zip(term.labels, term.value.shape, strict=True) if size != 1]
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        pair, size = [first, labels.index(repeated[0], first + 1)], x.shape[first]
        others = [axis for axis in range(x.ndim) if axis not in pair]
        x = b.transpose(x, [*others, *pair])
        diagonal = b.weight(b.layer, (size,), int64, partial(np.arange, 0, size * size, size + 1))
        x = b.op("gather", b.reshape(x, (*x.shape[:-2], size * size)), diagonal, axis=len(others))
        labels = [labels[axis] for axis in (*others, first)]
    return _EinsumTerm(x, labels)


def _summed(b: Builder, term: _EinsumTerm, kept: set[str]) -> _EinsumTerm:
    x, labels = term
    if axes := [axis for axis, label in enumerate(labels) if label not in kept]:
        x = b.cast(b.op("sum", x, axis=axes), x.dtype)
    return _EinsumTerm(x, [label for label in labels if label in kept])


def _arranged(b: Builder, term: _EinsumTerm, labels: list[str]) -> Value:
    return b.transpose(term.value, map(term.labels.index, labels))


def _contracted(
    b: Builder, x: _EinsumTerm, y: _EinsumTerm, kept: set[str], sizes: dict[str, int]
) -> _EinsumTerm:
    shared = [label for label in x.labels if label in y.labels]
    batch, inner = [s for s in shared if s in kept], [s for s in shared if s not in kept]
    rows, columns = ([s for s in term.labels if s not in shared] for term in (x, y))

    def matrices(term: _EinsumTerm, down: list[str], across: list[str]) -> tuple[Value, bool]:
        """They are left transposed if that is how they lie."""
        flipped = term.labels == batch + across + down != batch + down + across
        first, second = (across, down) if flipped else (down, across)
        groups = [batch, first, second] if batch else [first, second]
        arranged = _arranged(b, term, batch + first + second)
        return b.reshape(arranged, [prod(map(sizes.__getitem__, g)) for g in groups]), flipped

    (left, trans_a), (right, trans_b) = matrices(x, rows, inner), matrices(y, inner, columns)
    out = product(b, left, right, trans_a, trans_b) if inner else b.op("multiply", left, right)
    labels = batch + rows + columns
    return _EinsumTerm(b.reshape(out, [sizes[label] for label in labels]), labels)
