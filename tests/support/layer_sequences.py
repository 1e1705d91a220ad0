"""Cases for XDNN's recurrent layers and rotary embeddings, a token at a time."""

from functools import partial
from itertools import pairwise, product

import numpy as np
from layer_cases import Case, Max, Result, gradients, levels, normal
from scipy.special import expit

from xpusim.devices.vendor.xdnn import Activation

ACTS = [Activation.TANH, Activation.SIGMOID]
LENGTHS = [3, 2]


def lstm(x, h0, c0, *weights, reverse=False):
    """y, the last h and c, the gates and the cells. There are four weights for each direction."""
    y, last_h, last_c = np.zeros((3, 2, len(h0), 2)), h0.copy(), c0.copy()
    gates, cells = np.zeros((len(h0), 3, 2, 4, 2)), np.zeros((len(h0), 3, 2, 2))
    for way, b in np.ndindex(len(h0), 2):
        (w_x, w_h, b_x, b_h), h, c = weights[4 * way : 4 * way + 4], last_h[way, b], last_c[way, b]
        for t in range(LENGTHS[b])[:: -1 if way or reverse else 1]:
            sums = (w_x @ x[t, b] + b_x + w_h @ h + b_h).reshape(4, 2)
            gates[way, t, b] = i, f, g, o = *expit(sums[:2]), np.tanh(sums[2]), expit(sums[3])
            cells[way, t, b] = c[:] = f * c + i * g
            y[t, b, way] = h[:] = o * np.tanh(c)
    if len(h0) == 2:
        cells[1, 2, 1] = c0[1, 1]  # the state that the short sequence starts backwards from
    return y, last_h, last_c, gates, cells


def lstms():
    for ways, name in ((1, "lstm"), (2, "bilstm")):
        state = [normal(3, 2, 3), normal(ways, 2, 2), normal(ways, 2, 2)]
        weights = [normal(*shape) for shape in [(8, 3), (8, 2), (8,), (8,)] * ways]
        *results, gates, cells = lstm(*state, *weights)
        sizes = [2, 3, 2, 3, LENGTHS]
        tail = [1, *[None] * 6] if ways == 2 else [None] * 4
        kept = [np.zeros(gates.shape), np.zeros(cells.shape)]
        flags = tail if ways == 2 else [False, *tail]
        yield Case(
            f"{name}_train", [*state, *weights, *map(Result, results), *sizes, *flags, *kept, *ACTS]
        )
        incoming = [normal(*each.shape) for each in results]
        outgoing = gradients(
            lambda *given: np.concatenate(lstm(*given)[:3], None),
            np.concatenate(incoming, None),
            *state,
            *weights,
        )
        matrices = [each for each in weights if each.ndim == 2]
        yield Case(
            f"{name}_grad",
            [
                *state,
                *matrices,
                results[0],
                *incoming,
                *outgoing,
                *sizes,
                *tail,
                gates,
                cells,
                *ACTS * (ways - 1),
            ],
        )
    state[1:], (whole, w_max, w_x) = [each[:1] for each in state[1:]], levels(weights[0])
    results = lstm(*state, w_x, *weights[1:4], reverse=True)[:3]
    yield Case(
        "lstm_inference",
        [
            3,
            2,
            3,
            2,
            True,
            *state,
            np.array(LENGTHS),
            whole,
            w_max,
            weights[1],
            None,
            *weights[2:4],
            *map(Result, results),
        ],
    )


def gru(x, first, gates, candidate, lod, origin=False, reverse=False, after=False):
    y = np.empty((len(x), 2))
    for h, (start, stop) in zip(first, pairwise(lod), strict=True):
        for t in range(start, stop)[:: -1 if reverse else 1]:
            u, r = expit(x[t, :2] + h @ gates[:, :2]), expit(x[t, 2:4] + h @ gates[:, 2:])
            c = np.tanh(x[t, 4:] + (r * (h @ candidate) if after else r * h @ candidate))
            y[t] = h = u * h + (1 - u) * c if origin else (1 - u) * h + u * c
    return y


def grus():
    x, first, bias, lod = normal(6, 6), normal(2, 2), normal(6), [0, 2, 6]
    (q1, max1, gates), (q2, max2, candidate) = levels(normal(2, 4)), levels(normal(2, 2))
    weight, maxima = np.append(q1, q2), [None, None, Max([max1.value, max2.value]), None, bias]
    layer = partial(gru, x + bias, first, gates, candidate)
    for flags in product((False, True), repeat=3):
        yield Case(
            "gru_core",
            [x, first, weight, Result(layer([0, 3, 6], *flags)), 2, 3, 2, *maxima, *ACTS, *flags],
        )
    yield Case("gru_unit", [x[:2], first, weight, Result(layer([0, 1, 2])[:2]), 2, 2, *maxima])
    backwards = Result(layer(lod, False, True))
    yield Case("gru_core_lod", [x, first, weight, backwards, lod, 2, *maxima, *ACTS, False, True])
    forwards = Result(gru(-x, 0 * first, gates, candidate, lod))
    twice = [None] * 4 + [maxima[2]] * 2 + [None] * 3
    yield Case(
        "bigru_core",
        [-x, x, None, first, weight, weight, forwards, backwards, lod, 2, *twice, bias],
    )
    w, u = normal(3, 2, 6), normal(3, 2, 2)
    inputs = np.hstack([x @ w[2].T, x @ w[1].T, x @ w[0].T])
    y = gru(inputs, first, np.hstack([u[2].T, u[1].T]), u[0].T, lod, origin=True, after=True)
    yield Case(
        "grnn_cell",
        [
            x,
            first,
            list(w),
            list(u),
            Result(y),
            6,
            2,
            lod,
            None,
            None,
            [None] * 3,
            [None] * 3,
            Max(abs(y).max(), True),
        ],
    )


def turned(x, cos, sin, partners):
    signs = np.where(np.array(partners) > np.arange(4), -1, 1)
    return x * cos + signs * x[..., partners] * sin


def rotations():
    q, k, cos, sin = normal(2, 3, 2, 4), normal(2, 3, 1, 4), normal(1, 3, 1, 4), normal(1, 3, 1, 4)
    halves, neighbours = (
        partial(turned, cos=cos, sin=sin, partners=p) for p in ([2, 3, 0, 1], [1, 0, 3, 2])
    )
    for trans in (False, True):
        x, y = (each.swapaxes(1, 1 + trans).copy() for each in (q, halves(q)))
        yield Case("rope", [x, Result(y), cos, sin, 2, 2, 4, 8, [0, 3, 6], 3, False, trans])
    shapes, table_strides = [q.shape, cos.shape], [12, 4, 4, 1]
    for suffix in ("", "_grad"):

        def results(layer, suffix=suffix):
            return [gradients(layer, x, 0 * x)[0] if suffix else Result(layer(x)) for x in (q, k)]

        outs, gapped = results(halves), np.concatenate([q, q + 9], 3)
        yield Case(
            f"rotary_no_freqs_embedding_v2{suffix}",
            [gapped, sin, cos, outs[0], *shapes, [48, 16, 8, 1], table_strides],
        )
        yield Case(
            f"rotary_no_freqs_qk_embedding_v2{suffix}",
            [q, k, sin, cos, *outs, *shapes, [24, 8, 4, 1], table_strides, 1],
        )
        yield Case(
            f"rotary_embedding_half{suffix}",
            [q, None, sin, cos, None, outs[0], None, *shapes, [], 0, "BLHD"],
        )
        yield Case(
            f"rotary_embedding_everytwo{suffix}", [q, k, sin, cos, *results(neighbours), *shapes, 1]
        )


FAMILIES = [lstms, grus, rotations]
