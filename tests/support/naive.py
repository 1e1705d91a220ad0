"""Plain-loop references, written from the operators' definitions. They share no product code."""

import math
from itertools import product

import numpy as np


def output_size(size, kernel, stride, before, after, dilation):
    """Paddle's formula, with C's division toward zero."""
    return math.trunc((size + before + after - (dilation * (kernel - 1) + 1)) / stride) + 1


def _taps(image, kernel, strides, paddings, dilations):
    """The output's size, and (output y, x, tap i, j, image row, column) for each tap inside.

    Paddings are [top, bottom, left, right] or [height, width].
    """
    if len(paddings) == 2:
        paddings = [paddings[0], paddings[0], paddings[1], paddings[1]]
    top, bottom, left, right = paddings
    oh = output_size(image[0], kernel[0], strides[0], top, bottom, dilations[0])
    ow = output_size(image[1], kernel[1], strides[1], left, right, dilations[1])
    inside = []
    for y, x, i, j in np.ndindex(oh, ow, *kernel):
        row = y * strides[0] + i * dilations[0] - top
        column = x * strides[1] + j * dilations[1] - left
        if 0 <= row < image[0] and 0 <= column < image[1]:
            inside.append((y, x, i, j, row, column))
    return oh, ow, inside


def _unfold_pairs(shape, kernel_sizes, strides=(1, 1), paddings=(0, 0), dilations=(1, 1)):
    """The unfolded shape, and each index into it beside the pixel that it holds."""
    if len(paddings) == 4:
        top, left, bottom, right = paddings
        paddings = [top, bottom, left, right]
    (batch, channels), (kh, kw) = shape[:2], kernel_sizes
    oh, ow, taps = _taps(shape[2:], kernel_sizes, strides, paddings, dilations)
    pairs = [
        ((n, (c * kh + i) * kw + j, y * ow + x), (n, c, row, column))
        for n, c, (y, x, i, j, row, column) in product(range(batch), range(channels), taps)
    ]
    return (batch, channels * kh * kw, oh * ow), pairs


def unfold(x, **window):
    """Four paddings are [top, left, bottom, right]."""
    shape, pairs = _unfold_pairs(x.shape, **window)
    out = np.zeros(shape, x.dtype)
    for index, pixel in pairs:
        out[index] = x[pixel]
    return out


def unfold_grad(shape, out_grad, **window):
    x_grad = np.zeros(shape)
    for index, pixel in _unfold_pairs(shape, **window)[1]:
        x_grad[pixel] += float(out_grad[index])
    return x_grad


def conv_sums(x, weights, strides=(1, 1), paddings=(0, 0), dilations=(1, 1)):
    """NCHW by OIHW in Python numbers, so that integer operands give exact sums."""
    oh, ow, taps = _taps(x.shape[2:], weights.shape[2:], strides, paddings, dilations)
    sums = np.zeros((len(x), len(weights), oh, ow), object)
    for n, f, (y, x_out, i, j, row, column) in product(range(len(x)), range(len(weights)), taps):
        pairs = zip(x[n, :, row, column].tolist(), weights[f, :, i, j].tolist(), strict=True)
        sums[n, f, y, x_out] += sum(a * b for a, b in pairs)
    return sums


def conv_nhwc(x, filter, bias, residual=None, activation="relu", fuse_alpha=0.0, **window):
    """NHWC by OHWI, then bias, residual and activation, in float64."""
    activate = {
        "identity": lambda v: v,
        "relu": lambda v: max(v, 0.0),
        "leaky_relu": lambda v: v if v >= 0 else fuse_alpha * v,
        "swish": lambda v: v / (1 + math.exp(-v)),
    }[activation]
    sums = conv_sums(x.transpose(0, 3, 1, 2), filter.transpose(0, 3, 1, 2), **window)
    out = sums.transpose(0, 2, 3, 1).astype(np.float64)
    for index in np.ndindex(out.shape):
        extra = 0.0 if residual is None else float(residual[index])
        out[index] = activate(out[index] + float(bias[index[3]]) + extra)
    return out


def max_magnitude(values):
    return np.float32(max((abs(v) for v in values.flat), default=0))


def quantise(values, maximum):
    """Scaled in float32, rounded half to even and clamped. NaN, and so a zero max, saturates."""
    q = np.zeros(values.shape, np.int64)
    for index, value in np.ndenumerate(values):
        with np.errstate(all="ignore"):
            scaled = float(value * (np.float32(32767) / np.float32(maximum)))
        if not 0 < abs(value) < 2.0**-126:
            q[index] = 32767 if math.isnan(scaled) else round(min(max(scaled, -32767), 32767))
    return q


def conv_int16(
    input,
    filter,
    bias=None,
    branch=None,
    input_max=None,
    act_type="linear",
    act_param=0.0,
    **window,
):
    """XDNN's reference: both operands as int16, exact sums, then a float32 epilogue."""
    max_x = max(max_magnitude(input if input_max is None else input_max), np.float32(1e-30))
    max_w = max_magnitude(filter)
    sums = conv_sums(quantise(input, max_x), quantise(filter, max_w), **window)
    out = np.zeros(sums.shape, np.float32)
    for index, total in np.ndenumerate(sums):
        value = np.float32(total) * (max_x * max_w * np.float32(1 / 32767**2))
        if bias is not None:
            value += bias[index[1]]
        if branch is not None:
            value += branch[index]
        out[index] = max(value, 0) if act_type == "relu" else value
    return out


def _neighbours(index, shape, n, data_format):
    axis = 3 if data_format == "NHWC" else 1
    near = (c for c in range(shape[axis]) if abs(c - index[axis]) <= (n - 1) // 2)
    return [(*index[:axis], c, *index[axis + 1 :]) for c in near]


def lrn(x, n=5, k=2.0, alpha=1e-4, beta=0.75, data_format="NCHW"):
    """`out` and `mid_out`, in float64."""
    out, mid = np.zeros(x.shape), np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        window = _neighbours(index, x.shape, n, data_format)
        mid[index] = k + alpha * sum(float(x[other]) ** 2 for other in window)
        out[index] = float(x[index]) * float(mid[index]) ** -beta
    return out, mid


def lrn_grad(x, out_grad, n=5, k=2.0, alpha=1e-4, beta=0.75, data_format="NCHW"):
    out, mid = lrn(x, n, k, alpha, beta, data_format)
    x, dy, dx = x.astype(np.float64), out_grad.astype(np.float64), np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        window = _neighbours(index, x.shape, n, data_format)
        total = sum(dy[other] * out[other] / mid[other] for other in window)
        dx[index] = dy[index] * mid[index] ** -beta - 2 * alpha * beta * x[index] * total
    return dx


def blocked(x, block):
    """The flat memory of an NCHW array in nChw8c or nChw16c, by oneDNN's offset formula."""
    batch, channels, height, width = x.shape
    padded, pixels = math.ceil(channels / block) * block, height * width
    flat = np.zeros(batch * padded * pixels, x.dtype)
    for (n, c, h, w), value in np.ndenumerate(x):
        group = n * padded * pixels + (c // block) * pixels * block
        flat[group + (h * width + w) * block + c % block] = value
    return flat
