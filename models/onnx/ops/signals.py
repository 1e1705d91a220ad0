"""Fourier transforms, and the windows and mel filters that go with them."""

import numpy as np

from xpusim.kernels.enforce import enforce
from xpusim.memory.buffer import as_shape
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.models.onnx.tensors import dtype_of
from xpusim.numerics.arrays import Array

# The weights of the cosines of 0, 1 and 2 times the phase.
_WINDOWS: dict[str, tuple[float, ...]] = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


@lowers("DFT")
def dft(b: Builder, node: OnnxNode) -> Value:
    length, axis = node.optional(1), node.optional(2)
    return b.op(
        "dft",
        node[0],
        length=length and _integer(b, length),
        axis=_integer(b, axis) if axis else node.attrs.get("axis", 1 if node.opset < 20 else -2),
        inverse=bool(node.attrs.get("inverse")),
        onesided=bool(node.attrs.get("onesided")),
    )


@lowers("STFT")
def stft(b: Builder, node: OnnxNode) -> Value:
    x, window, length = node[0], node.optional(2), node.optional(3)
    x = b.reshape(x, (*x.shape, 1)) if x.ndim == 2 else x  # as PyTorch exports a real signal
    return b.op(
        "stft",
        x,
        window,
        frame_length=_integer(b, length) if length else window.size if window else x.shape[1],
        frame_step=_integer(b, node[1]),
        onesided=bool(node.attrs.get("onesided", 1)),
    )


@lowers(*_WINDOWS)
def window(b: Builder, node: OnnxNode) -> Value:
    (size,), weights = as_shape(_integer(b, node[0])), _WINDOWS[node.op_type]
    if node.op_type == "HammingWindow" and node.opset >= 29:
        weights = node.attrs.get("alpha", 0.54), -node.attrs.get("beta", 0.46)
    dtype = dtype_of(node.attrs.get("output_datatype", 1), "Its result")
    period = max(1, size if node.attrs.get("periodic", 1) else size - 1)

    def load() -> Array:
        phase = 2 * np.pi / period * np.arange(size)
        cosines = (weight * np.cos(k * phase) for k, weight in enumerate(weights))
        return np.asarray(sum(cosines)).astype(dtype.numpy)

    return b.weight(b.layer, (size,), dtype, load)


@lowers("MelWeightMatrix")
def mel_weight_matrix(b: Builder, node: OnnxNode) -> Value:
    bands, length, rate = (_integer(b, node[position]) for position in range(3))
    low, high = (float(b.known(node[position]).item()) for position in (3, 4))
    enforce(min(bands, length, rate) > 0, "Its bins, DFT length and sample rate must be positive.")
    enforce(0 <= low <= high <= rate / 2, f"Its edges must rise from 0 to {rate / 2} Hz at most.")
    dtype = dtype_of(node.attrs.get("output_datatype", 1), "Its result")
    shape = as_shape((length // 2 + 1, bands))

    def load() -> Array:
        """Triangles whose corners are whole bins, evenly spaced in the logarithm of 700 + hertz."""
        hertz = (700 + low) * ((700 + high) / (700 + low)) ** (np.arange(bands + 2) / (bands + 2))
        corners = np.floor((length + 1) * (hertz - 700) / rate)
        left, peak, right = corners[:-2], corners[1:-1], corners[2:]
        bins = np.arange(shape[0])[:, None]
        slope = np.maximum(1, np.where(bins < peak, peak - left, right - peak))
        return np.asarray((1 - np.abs(bins - peak) / slope).clip(0), dtype.numpy)

    return b.weight(b.layer, shape, dtype, load)


def _integer(b: Builder, value: Value) -> int:
    enforce(value.size == 1, f"{value} must be one number.")
    return b.ints(value)[0]
