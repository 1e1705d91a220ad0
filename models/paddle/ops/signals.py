"""Fourier transforms, and what models do with the complex tensors that they give."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from xpusim.kernels.enforce import enforce
from xpusim.memory import int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import normal_axis
from xpusim.models.onnx.ops.products import scaled
from xpusim.models.paddle.lowering import (
    COMPLEX_LOWERINGS,
    LOWERINGS,
    Complex,
    Lowering,
    PaddleNode,
    literal,
    stands_in_for,
)
from xpusim.models.paddle.ops.indexing import broadcast
from xpusim.numerics.arrays import Array

# The power of the length that a forward transform is divided by.
_NORMS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}


@stands_in_for("fft_c2c", "fft_r2c", "fft_c2r")
def fft(b: Builder, node: PaddleNode) -> Value:
    """Only the last of its axes can be one-sided."""
    attrs, is_inverse = node.attrs, not node.attrs["forward"]
    x = b.reshape(node[0], (*node[0].shape, 1)) if node.op == "fft_r2c" else _pairs(b, node, 0)
    *others, last = (normal_axis(axis, x.ndim - 1) for axis in attrs["axes"])
    # `dft` goes forward from reals and back to them. The other way is its conjugate.
    goes_back = is_inverse if node.op == "fft_c2c" else node.op == "fft_c2r"
    if goes_back and not is_inverse:
        x = _conjugate(b, x)
    if node.op != "fft_c2r":
        x = b.op("dft", x, axis=last, inverse=goes_back, onesided=bool(attrs.get("onesided")))
    for axis in others:
        x = b.op("dft", x, axis=axis, inverse=goes_back)
    if node.op == "fft_c2r":
        length = attrs.get("last_dim_size") or None
        x = b.op("dft", x, axis=last, length=length, inverse=True, onesided=True)
    if is_inverse and not goes_back:
        x = _conjugate(b, x)
    points = prod((node[0] if node.op == "fft_r2c" else x).shape[at] for at in (*others, last))
    power = _NORMS[attrs["normalization"]]
    x = scaled(b, x, points ** (goes_back - (1 - power if is_inverse else power)))
    return b.reshape(x, x.shape[:-1]) if node.op == "fft_c2r" else Complex.of(x)


@stands_in_for("stft")
def stft(b: Builder, node: PaddleNode) -> Value:
    length, onesided = node.attrs["n_fft"], node.attrs["onesided"]
    x, step = b.reshape(node[0], (*node[0].shape, 1)), node.attrs["hop_length"]
    out = b.op("stft", x, node[1], frame_length=length, frame_step=step, onesided=onesided)
    out = scaled(b, out, length**-0.5 if node.attrs["normalized"] else 1)
    return Complex.of(b.transpose(out, (0, 2, 1, 3)))


@stands_in_for("frame")
def frame(b: Builder, node: PaddleNode) -> Value:
    """Along the first axis it gives [frames, length], and along the last [length, frames]."""
    x, (length, step, axis) = (
        node[0],
        (node.attrs[n] for n in ("frame_length", "hop_length", "axis")),
    )
    enforce(0 < length <= x.shape[axis] and step > 0, f"{x} has no frames of {length}.")
    frames = (x.shape[axis] - length) // step + 1

    def places() -> Array:
        table = np.add.outer(np.arange(frames, dtype=np.int64) * step, np.arange(length))
        return np.ascontiguousarray(table.T) if axis else table

    shape = (length, frames) if axis else (frames, length)
    return b.op("gather", x, b.weight(b.layer, shape, int64, places), axis=axis)


@stands_in_for("complex")
def from_parts(b: Builder, node: PaddleNode) -> Value:
    shape = np.broadcast_shapes(node[0].shape, node[1].shape)
    parts = [b.reshape(broadcast(b, node[at], shape), (*shape, 1)) for at in (0, 1)]
    return Complex.of(b.op("concat", parts, axis=-1))


@stands_in_for("as_complex")
def as_complex(b: Builder, node: PaddleNode) -> Value:
    enforce(node[0].shape[-1:] == (2,), "Its input must end in an axis of 2.")
    return Complex.of(node[0])


@stands_in_for("as_real")
def as_real(b: Builder, node: PaddleNode) -> Value:
    return _pairs(b, node, 0)


@stands_in_for("real", "imag")
def part(b: Builder, node: PaddleNode) -> Value:
    return b.op("gather", _pairs(b, node, 0), literal(b, node.op == "imag", int64), axis=-1)


@stands_in_for("conj")
def conj(b: Builder, node: PaddleNode) -> Value:
    x = node.inputs[0]
    return Complex.of(_conjugate(b, x.pairs)) if isinstance(x, Complex) else node[0]


def _when_complex(*ops: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        COMPLEX_LOWERINGS.update(dict.fromkeys(ops, function))
        return function

    return register


@_when_complex("abs")
def magnitude(b: Builder, node: PaddleNode) -> Value:
    return b.op("sqrt", b.op("sum", b.op("square", _pairs(b, node, 0)), axis=[-1]))


@_when_complex("add", "subtract")
def add(b: Builder, node: PaddleNode) -> Value:
    return Complex.of(b.op(node.op, _pairs(b, node, 0), _pairs(b, node, 1)))


@_when_complex("multiply")
def multiply(b: Builder, node: PaddleNode) -> Value:
    x, y = _pairs(b, node, 0), _pairs(b, node, 1)
    real, imaginary = b.ops("split", y, sections=[1, 1], axis=-1)
    turned = b.op("gather", _conjugate(b, x), literal(b, [1, 0], int64), axis=-1)
    return Complex.of(b.op("add", b.op("multiply", x, real), b.op("multiply", turned, imaginary)))


@_when_complex("transpose")
def transpose(b: Builder, node: PaddleNode) -> Value:
    x = _pairs(b, node, 0)
    axes = [normal_axis(axis, x.ndim - 1) for axis in node.attrs["perm"]]
    return Complex.of(b.transpose(x, [*axes, x.ndim - 1]))


@_when_complex("slice", "strided_slice")
def take_slice(b: Builder, node: PaddleNode) -> Value:
    x = _pairs(b, node, 0)
    axes = [normal_axis(axis, x.ndim - 1) for axis in node.attrs["axes"]]
    return Complex.of(_with_input(b, replace(node, attrs=node.attrs | {"axes": axes}), x))


@_when_complex("scale")
def scale(b: Builder, node: PaddleNode) -> Value:
    enforce(not node.attrs["bias"], "A bias on complex numbers is not supported; add it to real().")
    return Complex.of(_with_input(b, node, _pairs(b, node, 0)))


@_when_complex("reshape", "flatten", "squeeze", "unsqueeze", "legacy.at_least_1d")
def view(b: Builder, node: PaddleNode) -> Value:
    """A real tensor that nothing reads tells the new shape."""
    x = _pairs(b, node, 0)
    like = b.op("full", shape=x.shape[:-1], value=0, dtype=x.dtype.name)
    return Complex.of(b.reshape(x, (*_with_input(b, node, like).shape, 2)))


def _with_input(b: Builder, node: PaddleNode, x: Value) -> Value:
    """What the node gives for this real tensor."""
    out = LOWERINGS[node.op](b, replace(node, inputs=[x, *node.inputs[1:]]))
    assert isinstance(out, Value)
    return out


def _pairs(b: Builder, node: PaddleNode, position: int) -> Value:
    if isinstance(given := node.inputs[position], Complex):
        return given.pairs
    x = node[position]
    return b.op("multiply", b.reshape(x, (*x.shape, 1)), literal(b, [1, 0], x.dtype))


def _conjugate(b: Builder, pairs: Value) -> Value:
    return b.op("multiply", pairs, literal(b, [1, -1], pairs.dtype))
