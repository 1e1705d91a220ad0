"""Cases for XDNN's pooling, resizing and sampling, from naive loops."""

import math
from functools import partial
from itertools import product

import numpy as np
from layer_cases import Case, Max, Result, both_layouts, gradients, levels, normal


def pooled(x, spans, reduce):
    """`spans` are each axis's windows, as ranges that may stray into the padding."""
    y = np.empty((*x.shape[:2], *map(len, spans)))
    for at in np.ndindex(y.shape[2:]):
        window = [along[i] for along, i in zip(spans, at, strict=True)]
        part = x[..., *(slice(max(0, each.start), each.stop) for each in window)]
        y[..., *at] = reduce(part.reshape(*x.shape[:2], -1), math.prod(map(len, window)))
    return y


def largest(values, _):
    return values.max(-1)


def mean(values, _):
    return values.mean(-1)


def padded_mean(values, taps):
    return values.sum(-1) / taps


def poolings():
    for pixels, ksize, stride, pad, size in (
        ((4, 5), [3, 2], [2, 1], [1, 1, 0, 1], (3, 7)),
        ((3, 2, 3), [2, 1, 2], [1, 1, 2], [0, 1, 0, 0, 1, 0], (2, 1, 2)),
    ):
        x, rank = normal(2, 2, *pixels) - 1, len(pixels)
        along = zip(pixels, ksize, stride, pad[::2], pad[1::2], strict=True)
        windows = [
            [range(i, i + k) for i in range(-p, n + q - k + 1, s)] for n, k, s, p, q in along
        ]
        bins = [
            [range(i * n // m, math.ceil((i + 1) * n / m)) for i in range(m)]
            for n, m in zip(pixels, size, strict=True)
        ]
        for kind, spans, reduce, sizes in (
            ("max", windows, largest, [ksize, stride, pad]),
            ("avg", windows, mean, [ksize, stride, pad, False]),
            ("avg", windows, padded_mean, [ksize, stride, pad, True]),
            ("adaptive_max", bins, largest, size),
            ("adaptive_avg", bins, mean, size),
        ):
            layer, name = partial(pooled, spans=spans, reduce=reduce), f"{kind}_pool{rank}d"
            y = layer(x)
            dy = normal(*y.shape)
            (dx,) = gradients(layer, dy, x)
            same = x.reshape(2, 2, 1, -1) == y.reshape(2, 2, -1, 1)
            places = same.argmax(-1).reshape(y.shape).astype("i4")
            for first, to in both_layouts():
                tail, out, peak = (
                    [2, 2, *pixels, *sizes, first],
                    to(Result(y)),
                    Max(abs(y).max(), True),
                )
                if reduce is largest:
                    yield Case(name, [to(x), out, None, *tail, None, peak])
                    yield Case(name, [to(x), out, to(Result(places, dtype="int32")), *tail])
                    yield Case(f"{name}_grad", [to(x), to(y), None, to(dy), to(dx), *tail])
                    yield Case(f"{name}_grad", [None, None, to(places), to(dy), to(dx), *tail])
                else:
                    unread = [to(x), to(y)] if name == "avg_pool2d" else []
                    yield Case(name, [to(x), out, *tail, None, peak])
                    yield Case(f"{name}_grad", [*unread, to(dy), to(dx), *tail])

    x = -np.arange(1.0, 5)
    tail = [1, 1, 2, 2, [2], [1], [0, 0, 1, 0], True, None, None]
    yield Case("max_pool2d", [x, Result(np.array([0, -1])), None, *tail, False])
    whole, x_max, x = levels(normal(1, 3, 2, 2), "int8")
    want, y_max, _ = levels(x.mean((2, 3)), "int8")
    yield Case(
        "avg_pool2d",
        [whole, Result(want, dtype="int8"), 1, 3, 2, 2, [2, 2], [1], [0], True, True, x_max, y_max],
        0,
    )
    x, places = np.array([[[[1.0, 2]], [[3, 4]]]]), np.array([[[[5, 2]], [[0, 7]]]], "i4")
    y = np.array([[[[0.0, 0, 2, 0], [0, 1, 0, 0]], [[3, 0, 0, 0], [0, 0, 0, 4]]]])
    for first, to in both_layouts():
        tail = [1, 2, 1, 2, [2], [2], [0], first]
        yield Case("max_unpool2d", [to(x), to(places), to(Result(y)), *tail])
        yield Case("max_unpool2d_grad", [to(y + 1), to(places), to(Result(x + 1)), *tail])


def cubic(d):
    return 1.25 * d**3 - 2.25 * d**2 + 1 if d <= 1 else -0.75 * (d**3 - 5 * d**2 + 8 * d - 4)


def resized(x, size, taps, mode):
    for axis, m in enumerate(size, 2):
        n, rows = x.shape[axis], []
        for i in range(m):
            at = [i * (n - 1) / (m - 1), (i + 0.5) * n / m - 0.5, i * n / m][mode]
            if taps == 1:
                shares = {math.floor(at + (mode != 2) / 2): 1}
            else:
                near = range(math.floor(at) + 1 - taps // 2, math.floor(at) + 1 + taps // 2)
                shares = {p: 1 - abs(at - p) if taps == 2 else cubic(abs(at - p)) for p in near}
            rows.append(sum(x.take(min(max(p, 0), n - 1), axis) * w for p, w in shares.items()))
        x = np.stack(rows, axis)
    return x


def resizes():
    x, dy, line = normal(1, 2, 3, 5), normal(1, 2, 7, 4), normal(2, 2, 3)
    for mode, taps in product(range(3), (1, 2, 4)):
        layer = partial(resized, size=(7, 4), taps=taps, mode=mode)
        y, (dx,) = Result(layer(x)), gradients(layer, dy, x)
        for first, to in both_layouts():
            sizes, how = [1, 2, 3, 5, 7, 4], [taps == 1, mode, first]
            if taps == 4:
                yield Case("bicubic_resize2d", [to(x), to(y), *sizes, mode, first])
                continue
            yield Case("interpolate2d", [to(x), to(y), *sizes, *how])
            yield Case("interpolate2d_grad", [to(dy), to(dx), *sizes, *how])
            yield Case(
                "interpolate1d",
                [to(line), to(Result(resized(line, [7], taps, mode))), 2, 2, 3, 7, *how],
            )
    large = np.array([2**40 + 1, 3])
    yield Case(
        "interpolate2d",
        [large, Result(large.repeat(2), dtype="int64"), 1, 1, 1, 2, 1, 4, True, 2, True],
        0,
    )


def sampled(x, grid, nearest, corners, padding):
    """As PyTorch's manual has it: a point is reflected or clamped before its pixels are chosen."""
    y = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for image, *at in np.ndindex(grid.shape[:-1]):
        axes = []
        for g, n in zip(grid[image, *at][::-1].tolist(), x.shape[2:], strict=True):
            while padding == 2 and abs(g) > 1:
                g = math.copysign(2, g) - g
            p = (g + 1) / 2 * (n - 1) if corners else ((g + 1) * n - 1) / 2
            p = min(max(p, 0), n - 1) if padding else p
            taps = (
                {round(p): 1} if nearest else {math.floor(p): 1 - p % 1, math.floor(p) + 1: p % 1}
            )
            axes.append([tap for tap in taps.items() if 0 <= tap[0] < n])
        for corner in product(*axes):
            pixel, shares = zip(*corner, strict=True)
            y[image, :, *at] += x[image, :, *pixel] * math.prod(shares)
    return y


def grids():
    x, grid, dy = normal(2, 2, 3, 4), normal(2, 2, 3, 2), normal(2, 2, 2, 3)
    volume, points = normal(1, 2, 2, 3, 4), normal(1, 2, 1, 3, 3)
    for how in product((False, True), (False, True), range(3)):
        first, to = both_layouts()[sum(how) % 2]
        sizes = [2, 2, 3, 4, 2, 3, *how, first]
        dx, dgrid = gradients(lambda x, grid, how=how: sampled(x, grid, *how), dy, x, grid)
        yield Case("grid_sample", [to(x), grid, to(Result(sampled(x, grid, *how))), *sizes])
        yield Case("grid_sample_grad", [to(x), grid, to(dy), to(dx), dgrid, *sizes])
        want = to(Result(sampled(volume, points, *how)))
        yield Case("grid_sample3d", [to(volume), points, want, 1, 2, 2, 3, 4, 2, 1, 3, *how, first])


FAMILIES = [poolings, resizes, grids]
