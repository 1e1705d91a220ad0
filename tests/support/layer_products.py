"""Cases for XDNN's matrix products, convolutions and quantisation, from naive loops."""

import math

import numpy as np
from layer_cases import Case, Max, Result, both_layouts, gradients, levels, normal
from scipy.special import expit, softmax

from xpusim.devices.vendor.xdnn import Activation

LINEAR, RELU = Activation.LINEAR, Activation.RELU
INT16 = 3e-4
NO_MAX = [None] * 3


def peak(y):
    return Max(np.abs(y).max(), written=True)


def matrices():
    x, w, bias, old, scale = normal(3, 4), normal(4, 5), normal(5), normal(3, 7), normal(5)
    y = x @ w
    yield Case("fc", [x, w, Result(y), 3, 5, 4], 1e-6, {"multiply": "int32"})
    wide, want = np.hstack([x, np.full((3, 2), np.nan)]), old.copy()
    want[:, :5] = np.maximum(2 * y * scale * 0.5 * 3 - old[:, :5] + bias, 0)
    tail = [6, 4, 7, 2, -1, bias, RELU, scale, np.array([0.5]), np.array([3.0])]
    yield Case(
        "fc_fusion",
        [
            wide,
            w.T.copy(),
            Result(want, old),
            3,
            5,
            4,
            False,
            True,
            None,
            None,
            peak(want[:, :5]),
            *tail,
        ],
        INT16,
    )
    (xq, x_max, xr), (wq, w_max, wr) = levels(x, "int8"), levels(w, "int8")
    yq, y_max, _ = levels(xr @ wr, "int8")
    tail = [3, 5, 4, False, False, x_max, w_max, y_max, 4, 5, 5, 1, 0, None, LINEAR]
    yield Case("fc_fusion", [xq, wq, Result(yq, dtype="int8"), *tail], 0, {"multiply": "int8"})
    tail[7] = None
    yield Case("fc_fusion", [x, wq, Result(xr @ wr), *tail], 1e-6, {"multiply": "int8"})
    yield Case("fc_fusion", [x.astype("e"), wq, Result(x @ wr), *tail], 2e-3)
    rows = x * [[1e-4], [1], [1]]
    tail = [3, 5, 4, False, False, *NO_MAX, 4, 5, 5, 1, 0, bias, LINEAR, 1, 2, [0, 1, 3]]
    yield Case("fc_fusion_norm", [rows, w, Result(rows @ w + bias), *tail], 1e-6)

    xs, ws, old = normal(2, 4, 3), normal(2, 4, 5), normal(2, 3, 5)
    want = 2 * np.einsum("bkm,bkn->bmn", xs, ws) + old
    yield Case(
        "fc_batched",
        [2, True, False, 3, 5, 4, 2, xs, 12, ws, 20, 1, Result(want, old), 15, None, None],
        INT16,
    )
    yield Case(
        "fc_batched",
        [2, True, False, 3, 5, 4, 1, xs, 12, w, 0, 0, Result(xs.mT @ w), 15, None, None],
        INT16,
    )
    a, b, c, d = normal(2, 3), normal(4, 3), normal(3, 1), normal(2, 1)
    for finish in (np.asarray, lambda each: softmax(each, 1)):
        want = np.append(finish(0.5 * a @ b.T), finish(0.5 * c @ d.T))
        tail = [[2, 3], [4, 2], [3, 1], False, True, 0.5, finish is not np.asarray]
        yield Case("fc_batched_vsl", [np.append(a, c), np.append(b, d), Result(want), *tail], INT16)
    left, right, (wq, w_max, wr) = normal(5, 3), normal(4, 3), levels(normal(2, 3, 3))
    parts = [
        np.einsum("li,tji,rj->tlr", p, wr, q)
        for p, q in ((left[:2], right[:3]), (left[2:], right[3:]))
    ]
    for middle in (None, Result(np.einsum("li,tji->ltj", left, wr))):
        tail = [3, 2, True, [0, 2, 5], [0, 3, 4], None, None, w_max, RELU, middle]
        yield Case(
            "match_matrix_tensor",
            [left, right, wq, Result(np.append(*parts).clip(0)), *tail],
            INT16,
        )
    square = normal(2, 3, 3) + 3 * np.eye(3)
    want = [np.cross(m[[1, 2, 0]], m[[2, 0, 1]]).T / (m[0] @ np.cross(m[1], m[2])) for m in square]
    yield Case(
        "inverse", [square, Result(np.array(want)), Result(np.zeros(2), dtype="int32"), 2, 3]
    )


def quantisation():
    x = normal(3, 4)
    yield Case("findmax", [x, peak(x), 12])
    yield Case("findmax2d", [np.hstack([x, x + 50]), peak(x), 3, 4, 8])
    yield Case("findmax_copy_fusion", [x, peak(x), Result(x), 12])
    yield Case("findmax_copy_fusion", [x, peak(x), None, 12])
    for dtype in ("int8", "int16"):
        whole, maximum, rounded = levels(x.astype("e").astype(float), dtype)
        yield Case("quantization", [x.astype("e"), Result(whole, dtype=dtype), 12, maximum], 0)
        yield Case("dequantization", [whole, Result(rounded), 12, maximum])


def conv(x, w, stride, pad, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *zip(pad[::2], pad[1::2], strict=True)])
    spans = (np.array(w.shape[2:]) - 1) * dilation + 1
    y = np.empty((len(x), len(w), *((x.shape[2:] - spans) // stride + 1)))
    w = w.reshape(groups, len(w) // groups, -1)
    for at in np.ndindex(y.shape[2:]):
        corner = np.multiply(at, stride)
        patch = x[..., *map(slice, corner, corner + spans, dilation)].reshape(len(x), groups, -1)
        y[..., *at] = np.einsum("ngk,gfk->ngf", patch, w).reshape(len(x), -1)
    return y


# The pixels, and then the window, its strides, pads and dilations, which leave no pixel over.
GEOMETRY = {
    1: [(6,), [3], [2], [1, 0], [1]],
    2: [(4, 4), [3, 2], [2, 1], [1, 0, 0, 2], [1, 2]],
    3: [(3, 2, 3), [2, 1, 2], [2, 1, 1], [0, 1, 0, 0, 1, 0], [1, 1, 2]],
}


def convolutions():
    for rank, (pixels, *window) in GEOMETRY.items():
        x, w, bias, scale = normal(2, 4, *pixels), normal(6, 2, *window[0]), normal(6), normal(6)

        def layer(x, w, window=window):
            return conv(x, w, *window[1:], 2)

        y, per_filter = layer(x, w), (6, *[1] * rank)
        dy = normal(*y.shape)
        dx, dw = gradients(layer, dy, x, w)
        fused = np.tanh(y + bias.reshape(per_filter) + dy)
        for first, to in both_layouts():
            sizes, name = [2, 4, *pixels, 6, *window, 2], f"conv{rank}d"
            if rank == 1:
                sizes = [2, 4, 6, 6, 3, 2, [1, 0], 1, 2]
            tail = [*NO_MAX, first, bias, to(dy), Activation.TANH]
            yield Case(f"{name}_fusion", [to(x), to(w), to(Result(fused)), *sizes, *tail], 1e-3)
            if rank == 1:
                continue
            yield Case(
                name, [to(x), to(w), to(Result(y)), *sizes, None, None, peak(y), first], INT16
            )
            yield Case(
                f"{name}_grad",
                [to(x), to(w), to(dy), to(dx), to(dw), *sizes, *NO_MAX, peak(dx.want), None, first],
                INT16,
            )
            yield Case(
                f"{name}_grad",
                [None, to(w), to(dy), to(dx), None, *sizes, *NO_MAX, None, None, first],
                INT16,
            )

            # A transposed convolution is the gradient of a convolution, and the reverse.
            small, large = ([2, 6, *size, 4, *window, 2, *NO_MAX] for size in (y.shape[2:], pixels))
            yield Case(
                f"{name}_transpose", [to(dy), w, to(dx), *small, first == (rank == 2)], INT16
            )
            sizes = [*small[:5], *pixels, *small[5:]] if rank == 2 else small
            yield Case(
                f"{name}_transpose_grad",
                [to(dy), w, to(x), to(Result(y)), dw, *sizes, None, None, first],
                INT16,
            )
            if rank == 2:
                yield Case("conv2d_transpose_v2", [to(dy), w, to(dx), *large, first], INT16)
                want = to(Result((dx.want * scale[:4, None, None] + bias[:4, None, None]).clip(0)))
                for suffix, sizes in (("", small), ("_v2", large)):
                    tail = [bias[:4], RELU, first, scale[:4]]
                    yield Case(
                        f"conv2d_transpose_fusion{suffix}", [to(dy), w, want, *sizes, *tail], INT16
                    )

    x, (wq, w_max, w), bias, scale = (
        normal(2, 2, 4, 5),
        levels(normal(3, 2, 3, 2)),
        normal(3),
        normal(3),
    )
    y = conv(x, w, [1, 2], [1, 1, 0, 0], [1, 1], 1)
    branch, branch_max, added = levels(normal(*y.shape), "int8")
    want = (y + bias[:, None, None] + added).clip(0)
    sizes = [2, 2, 4, 5, 3, 3, 2, 1, 2, 1, 0, 1, 1, 1]
    yield Case(
        "conv2d_forward_int16_scalars",
        [*sizes, x, wq, Result(want), bias, added, RELU, None, w_max, peak(want)],
        INT16,
    )
    old = normal(2, 5, *y.shape[2:])
    want = np.concatenate([y * scale[:, None, None] + added, old[:, 3:]], 1)
    tail = [
        [3, 2],
        [1, 2],
        [1, 0],
        [1],
        1,
        None,
        w_max,
        None,
        True,
        None,
        branch,
        LINEAR,
        branch_max,
        scale,
        5,
    ]
    yield Case("conv2d_fusion", [x, wq, Result(want, old), *sizes[:5], *tail], INT16)


def deformed(x, w, offset, mask):
    """Two groups of each kind, a 2x2 window, strides (2, 1), pads (1, 0) and dilations (1, 2)."""
    y = np.zeros((1, 2, 2, 2))
    for part, tap, i, j in np.ndindex(2, 4, 2, 2):
        row = 2 * i - 1 + tap // 2 + offset[0, part, tap, 0, i, j]
        column = j + 2 * (tap % 2) + offset[0, part, tap, 1, i, j]
        for p in (math.floor(row), math.floor(row) + 1):
            for q in (math.floor(column), math.floor(column) + 1):
                if 0 <= p < 3 and 0 <= q < 4:
                    share = (1 - abs(row - p)) * (1 - abs(column - q)) * mask[0, part, tap, i, j]
                    y[0, part, i, j] += (
                        share * x[0, 2 * part : 2 * part + 2, p, q] @ w[part, :, tap]
                    )
    return y


def blocks():
    inputs = normal(1, 4, 3, 4), normal(2, 2, 4), normal(1, 2, 4, 2, 2, 2), normal(1, 2, 4, 2, 2)
    sizes, dy = [1, 4, 3, 4, 2, [2, 2], [2, 1], [1, 0], [1, 2], 2, 2, *NO_MAX], normal(1, 2, 2, 2)
    yield Case("deformable_conv", [*inputs, Result(deformed(*inputs)), *sizes, True], INT16)
    yield Case(
        "deformable_conv_grad",
        [*inputs, dy, *gradients(deformed, dy, *inputs), *sizes, None, None, True],
        INT16,
    )

    x, branch, b1, b2 = normal(2, 6, 2, 3), normal(2, 6, 2, 3), normal(2), normal(6)
    (q1, max1, w1), (q2, max2, w2) = levels(normal(6, 2)), levels(normal(2, 6))
    gains = expit((x.mean((2, 3)) @ w1 + b1).clip(0) @ w2 + b2)
    want = Result(np.tanh(x * gains[..., None, None] + branch))
    tail = [max1, max2, b1, b2, branch, RELU, Activation.SIGMOID, Activation.TANH]
    yield Case("squeeze_excitation_block", [x, q1, q2, want, 2, 6, 2, 3, 3, *tail], INT16)


FAMILIES = [matrices, quantisation, convolutions, blocks]
