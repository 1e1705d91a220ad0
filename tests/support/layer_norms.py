"""Cases for XDNN's softmaxes and norms, from SciPy and finite differences."""

from functools import partial

import numpy as np
from layer_cases import Case, Max, Result, both_layouts, gradients, normal
from scipy.special import expit, log_softmax, softmax

from xpusim.devices.vendor.xdnn import Activation

EPS = 0.1  # large enough to show


def softmaxes():
    x, dy, mask = normal(2, 3, 4), normal(2, 3, 4), normal(2, 1, 4)
    for axis in range(3):
        for name, function in (("softmax", softmax), ("log_softmax", log_softmax)):
            y, dx = function(x, axis), gradients(partial(function, axis=axis), dy, x)
            yield Case(name, [x, Result(y), x.shape, axis])
            yield Case(f"{name}_grad", [y, dy, *dx, x.shape, axis])
    half = x.astype("e")
    yield Case(
        "softmax", [half, Result(softmax(half.astype(float), 2), dtype="float16"), x.shape, 2], 1e-3
    )
    dx = gradients(lambda x: softmax(3 * x, 1), dy, x)
    yield Case("softmax_grad", [softmax(3 * x, 1), dy, *dx, x.shape, 1, 3.0])
    yield Case(
        "softmax_with_mask", [x, mask, Result(softmax(2 * x + mask, 2)), x.shape, mask.shape, 2.0]
    )


def rows():
    x, dy, scale, bias = normal(3, 5) + 1, normal(3, 5), normal(5), normal(5)
    for name, centre in (("layer_norm", 1), ("rms_layer_norm", 0)):

        def spread(x, centre=centre):
            return x.var(1) + (1 - centre) * x.mean(1) ** 2

        def layer(x, scale, bias, centre=centre):
            return ((x.T - centre * x.mean(1)) / np.sqrt(spread(x) + EPS)).T * scale + bias

        y, (dx, *rest) = layer(x, scale, bias), gradients(layer, dy, x, scale, bias)
        for is_rstd in (False, True):
            kept = [x.mean(1)] * centre + [(spread(x) + EPS) ** -0.5 if is_rstd else spread(x)]
            yield Case(name, [x, Result(y), 3, 5, EPS, scale, bias, *map(Result, kept), is_rstd])
            yield Case(f"{name}_grad", [x, dy, dx, 3, 5, EPS, scale, *kept, *rest, is_rstd])
        yield Case(name, [x, Result(layer(x, 1, 0)), 3, 5, EPS, *[None] * (3 + centre)])
        y, act = (np.tanh(y), [Activation.TANH]) if centre else (y, [])
        kept = map(Result, [x.mean(1)] * centre + [spread(x), x])
        yield Case(
            f"add_{name}_fusion",
            [x - dy, dy, Result(y), 3, 5, EPS, scale, bias, *kept, Max(abs(y).max(), True), *act],
        )


def standardised(x, scale, bias, parts):
    y = np.empty_like(x)
    for part in parts:
        y[part] = (x[part] - x[part].mean()) / np.sqrt(x[part].var() + EPS)
    return y * scale[:, None, None] + bias[:, None, None]


def channels():
    shape = (2, 4, 2, 3)
    x, dy, branch, scale, bias = (
        normal(*shape) + 1,
        normal(*shape),
        normal(*shape),
        normal(4),
        normal(4),
    )
    old_mean, old_var = normal(4), normal(4) ** 2
    for name, parts in (
        ("batch_norm", [np.s_[:, c] for c in range(4)]),
        ("group_norm", [np.s_[n, c : c + 2] for n in range(2) for c in (0, 2)]),
        ("instance_norm", list(np.ndindex(2, 4))),
    ):
        layer = partial(standardised, parts=parts)
        y, (dx, *dparams) = layer(x, scale, bias), gradients(layer, dy, x, scale, bias)
        mean, var = (np.array([f(x[part]) for part in parts]) for f in (np.mean, np.var))
        inverse = (var + EPS) ** -0.5
        for first, to in both_layouts():
            forward, backward = [to(x), to(Result(y)), *shape], [to(x), to(dy), to(dx)]
            if name == "instance_norm":
                yield Case(name, [*forward, EPS, scale, bias, Result(mean), Result(inverse), first])
                yield Case(
                    f"{name}_grad", [*backward, scale, mean, inverse, *dparams, *shape, EPS, first]
                )
            elif name == "group_norm":
                given = [2, EPS, scale, bias]
                yield Case(name, [*forward, *given, Result(mean), Result(var), first])
                yield Case(
                    f"{name}_silu_fusion",
                    [to(x), to(Result(y * expit(y))), *shape, *given, None, None, first],
                )
                yield Case(
                    f"{name}_grad",
                    [to(x), to(y), *backward[1:], *shape, *given, mean, var, *dparams, first],
                )
            else:
                running = [
                    Result(0.9 * old + 0.1 * new, old)
                    for old, new in ((old_mean, mean), (old_var, var), (old_var, var * 12 / 11))
                ]
                given = [EPS, 0.9, scale, bias, Result(mean), Result(inverse), running[0]]
                yield Case(name, [*forward, *given, running[2], first, True])
                yield Case(
                    f"{name}_grad", [*backward, *shape, scale, mean, inverse, *dparams, first]
                )

                def fused(x, scale, bias, branch, layer=layer):
                    return (layer(x, scale, bias) + branch).clip(0)

                z, tail = fused(x, scale, bias, branch), [Activation.RELU, None, 0]
                yield Case(
                    f"{name}_fusion",
                    [to(x), to(Result(z)), *shape, *given, running[1], first, to(branch), *tail],
                )
                dz, *dgains, dbranch = gradients(fused, dy, x, scale, bias, branch)
                yield Case(
                    f"{name}_grad_fusion",
                    [
                        to(x),
                        to(z),
                        to(dy),
                        to(dz),
                        *shape,
                        scale,
                        mean,
                        inverse,
                        *dgains,
                        first,
                        to(dbranch),
                        *tail,
                    ],
                )

    def frozen(x, scale, bias):
        return np.stack(
            [
                (x[:, c] - old_mean[c]) / (old_var[c] + EPS) ** 0.5 * scale[c] + bias[c]
                for c in range(4)
            ],
            1,
        )

    dx, *dparams = gradients(frozen, dy, x, scale, bias)
    for first, to in both_layouts():
        want = to(Result(frozen(x, scale, bias)))
        yield Case(
            "batch_norm_infer", [to(x), want, *shape, EPS, scale, bias, old_mean, old_var, first]
        )
        yield Case(
            "batch_norm_grad",
            [
                to(x),
                to(dy),
                to(dx),
                *shape,
                scale,
                None,
                None,
                *dparams,
                first,
                old_mean,
                old_var,
                EPS,
            ],
        )
    sums = np.stack([(x[:, max(0, c - 1) : c + 2] ** 2).sum(1) for c in range(4)], 1)
    yield Case("lrn", [x, Result(x / (2 + 0.3 * sums) ** 0.75), *shape, 3, 2, 0.3, 0.75])


FAMILIES = [softmaxes, rows, channels]
