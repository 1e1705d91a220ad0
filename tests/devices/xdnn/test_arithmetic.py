"""XDNN's functions of several operands and its reductions, against Python's own arithmetic."""

import itertools
import math
import operator
import statistics

import numpy as np
import pytest
from formula_cases import Case, Max, Want, declared_in, each, gradient, sample

from xpusim import devices
from xpusim.devices import FindingError, enforce_success, xdnn

Act = xdnn.Activation
X, Y, DZ = (sample(seed, (2, 3, 4)) for seed in range(3))
A, B = sample(3, (2, 1, 4)), sample(4, (3, 1))
I, J = np.int32([7, -7, 7, -7, 0, 2]), np.int32([2, 2, -2, -2, 3, 2])  # noqa: E741
P, Q = np.array([True, True, False, False]), np.array([True, False, True, False])
FLAGS = np.array([[True], [False], [True]])
ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": max,
    "min": min,
}
FLAT = ARITHMETIC | {"floordiv": operator.floordiv, "remainder": operator.mod}
FLAT |= {"fmod": math.fmod, "arctan2": math.atan2}
BROADCAST = ARITHMETIC | {"floordiv": operator.floordiv, "mod": operator.mod}
COMPARISONS = {"equal": operator.eq, "not_equal": operator.ne, "less_than": operator.lt}
COMPARISONS |= {
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
}
BITS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def gradients(name, x, y):
    def z(x, y):
        return each(ARITHMETIC[name], x, y)

    return gradient(lambda x: z(x, y), x, DZ), gradient(lambda y: z(x, y), y, DZ)


def arithmetic_cases():
    for name, function in FLAT.items():
        yield Case(name, X, Y, Want(each(function, X, Y), over=Y), 24)
    for name, function in BROADCAST.items():
        yield Case(f"broadcast_{name}", A, B, Want(each(function, A, B)), A.shape, B.shape)
    for name, function in COMPARISONS.items():
        yield Case(name, I, J, Want(each(function, I, J)), 6)
        yield Case(f"broadcast_{name}", X, A, Want(each(function, X, A)), X.shape, A.shape)
    for name, function in BITS.items():
        yield Case(f"logical_{name}", P, Q, Want(each(function, P, Q), over=P), 4)
        yield Case(f"logical_{name}", 2.0 * P, -3.0 * Q, Want(each(function, P, Q)), 4)
        yield Case(f"bitwise_{name}_tensor", I, J[2:3], Want(np.int32(function(I, -2))), [6], [1])
    for name in ARITHMETIC:
        y = Y + 1 / 32 * (X == Y)
        dx, dy = gradients(name, X, y)
        yield Case(f"{name}_grad", X, y, None, DZ, Want(dx, over=DZ), Want(dy), 24)
        yield Case(f"{name}_grad", X, y, None, DZ, Want(dx), Want(dy, over=DZ), 24)
        dx, dy = map(Want, gradients(name, A, B))
        for outputs in ((dy, dx), (None, dx), (dy, None)):
            yield Case(f"broadcast_{name}_grad", A, B, None, DZ, *outputs, A.shape, B.shape)


def fusion_cases():
    activations = {
        Act.LINEAR: lambda z: z,
        Act.RELU: lambda z: max(z, 0.0),
        Act.ELU: lambda z: z if z > 0 else math.exp(z) - 1,
        (Act.LEAKY_RELU, 0.25): lambda z: max(z, z / 4),
        (Act.MISH, 0.0): lambda z: z * math.tanh(math.log(1 + math.exp(z))),
    }
    for name, (act, function) in itertools.product(("add", "mul"), activations.items()):
        fusion = f"{name}_activation_fusion"
        z = each(function, each(ARITHMETIC[name], A, B))
        yield Case(
            fusion, A, B, Want(z), A.shape, B.shape, None, None, Max(abs(z).max(), True), act
        )
        z = each(function, each(ARITHMETIC[name], X, Y))
        yield Case(f"{fusion}_flat", X, Y, Want(z, over=X), 24, None, None, None, act)
    # In steps of 0.1 and 0.2 these are 1 + 1, 12.7 + 25.4 and -2 + 0.6. The result's are of 0.05.
    x, y, maxima = np.int8([10, 127, -20]), np.int8([5, 127, 3]), map(Max, (12.7, 25.4, 6.35))
    z = Want(np.int8([40, 127, -28]))
    yield Case("add_activation_fusion_flat", x, y, z, 3, *maxima, Act.LINEAR)


def over_outer_axes(function, x):
    return np.array([function(x[:, i].ravel().tolist()) for i in range(3)], x.dtype)


def scanned(function, start, x, reverse=False, exclusive=False):
    """Along axis 1."""
    found = np.empty(x.shape, x.dtype)
    for i, j, k in np.ndindex(x.shape):
        line = x[i, :, k].tolist()
        terms = line[j + exclusive :] if reverse else line[: j + 1 - exclusive]
        found[i, j, k] = function(terms) if terms else start
    return found


def log_sum_exp(terms):
    return math.log(sum(map(math.exp, terms)))


def reduction_cases():
    reductions = {"sum": sum, "mean": statistics.fmean, "prod": math.prod, "max": max, "min": min}
    for name, function in reductions.items():
        yield Case(f"reduce_{name}", X, Want(over_outer_axes(function, X)), X.shape, [0, 2])
    mixed = np.array([[1, 1], [1, 0], [0, 0]]).repeat(2, 1) * np.ones((2, 1, 1), int)
    for dtype, (name, function) in itertools.product((bool, np.int8), (("all", all), ("any", any))):
        x = (3 * mixed).astype(dtype)
        yield Case(f"reduce_{name}", x, Want(over_outer_axes(function, x)), X.shape, [0, 2])
    y = over_outer_axes(log_sum_exp, X)
    dx = gradient(lambda x: over_outer_axes(log_sum_exp, x), X, B.ravel())
    yield Case("logsumexp", X, Want(y), X.shape, [0, 2])
    yield Case("logsumexp_grad", X, y, B, Want(dx, over=X), X.shape, [0, 2])
    for flags in itertools.product((False, True), repeat=2):
        yield Case("cumsum", X, Want(scanned(sum, 0, X, *flags), over=X), X.shape, *flags, 1)
        y = scanned(log_sum_exp, -math.inf, X, *flags)
        yield Case("logcumsumexp", X, Want(y), X.shape, *flags, 1)
    yield Case("cumprod", X, Want(scanned(math.prod, 1, X)), X.shape, 1)


CHOSEN = each(lambda flag, x, y: x if flag else y, FLAGS, X, Y)
SPLIT = Want(DZ * FLAGS, over=DZ), Want(DZ * ~FLAGS)
CASES = [
    *arithmetic_cases(),
    *fusion_cases(),
    *reduction_cases(),
    Case("pow", abs(X), Y / 4, Want(each(pow, abs(X), Y / 4)), 24),
    Case("broadcast_pow", X, np.array([2.0]), Want(X * X, over=X), X.shape, [1]),
    Case("div", I, J, Want(np.int32([3, -3, -3, 3, 0, 1])), 6),
    Case("floordiv", I, J, Want(np.int32([3, -4, -4, 3, 0, 1])), 6),
    Case("broadcast_mod", I, J, Want(np.int32([1, 1, -1, -1, 0, 0])), [6], [6]),
    Case("mul", P, Q, Want([True, False, False, False]), 4),
    Case("logical_not", P, Want([False, False, True, True], over=P), 4),
    Case("logical_not", np.array([0.0, -2]), Want([True, False]), 2),
    Case("max_grad", I, I, None, J, *[Want(np.int32([1, 1, -1, -1, 1, 1]))] * 2, 6),
    Case("min_grad", X, X, None, DZ, Want(DZ / 2), Want(DZ / 2), 24),
    Case("broadcast_add_grad", None, None, None, J, Want(np.int32(5)), None, [6], [1]),
    *(
        Case(name, FLAGS, X, Y, Want(CHOSEN, over=Y), FLAGS.shape, X.shape)
        for name in ("select", "where_select")
    ),
    Case("select_grad", FLAGS, DZ, *SPLIT, FLAGS.shape, X.shape),
    Case("where_grad", FLAGS, DZ, None, SPLIT[1], FLAGS.shape, X.shape),
    Case("lerp", A, X, B, Want((1 - B) * A + B * X), A.shape, X.shape, B.shape),
    Case("addcmul", DZ, X, Y, Want(X * Y / 2 + DZ, over=DZ), 0.5, 24),
    Case("addcdiv", DZ, X, Y, Want(X / Y / 2 + DZ, over=DZ), 0.5, 24),
    Case("sum", [X, Y, DZ, X], Want(2 * X + Y + DZ, over=Y), 24),
    Case("add_n", [I], Want(I), 6),
    *(
        Case(name, np.float32(X), Y, Want(np.float32(X + Y)), 24)
        for name in ("add_mul_type", "elementwiseadd_with_cast")
    ),
    Case("any", Q, Want(True), 4),
    Case("any", P[2:], Want(False), 2),
    Case("mean_all_grad", np.array([6.0]), Want(gradient(np.mean, X, 6)), 24),
    Case("logsumexp", np.array([512.0, 512]), Want(512 + math.log(2)), [2], [0]),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_case(case):
    case.check()
    case.check_bad_arguments()


def test_every_primitive_has_a_case():
    modules = ("binary", "blending", "fused_arithmetic", "reductions")
    assert declared_in(*modules) == {case.name for case in CASES}


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("sub", P, Q, P, 4), "x is bool"),
        (Case("equal", I, J, I, 6), "z is int32, not bool"),
        (Case("select", P, X, Y, X, [4], [1]), "does not broadcast to [1]"),
        (Case("mul_grad", X, None, None, DZ, X, None, 24), "y is null"),
        (Case("add_grad", X, Y, None, DZ, None, None, 24), "both null"),
        (Case("add_activation_fusion_flat", X, Y, X, 24, None, None, None, 9), "not an xdnn.Act"),
        (Case("mul_activation_fusion_flat", X, Y, np.int8(X), 24, *[None] * 3, 0), "max_z is null"),
        (Case("cumsum", X, X, X.shape, False, False, 3), "no axis 3"),
    ],
    ids=repr,
)
def test_refusals(case, reason):
    assert reason in case.refusal()


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        (Case("add", X, A, Want(X), 24), "out-of-bounds-read"),
        (Case("broadcast_add_grad", A, B, None, DZ, Want(B), Want(B), A.shape, B.shape), "write"),
        (Case("mul_grad", Want(X), Y, None, DZ, None, Want(Y), 24), "uninitialized-read"),
        (Case("broadcast_mul", X, Y, X, [1], X.shape), "overlap"),
    ],
    ids=repr,
)
def test_findings(case, kind):
    ctx = devices.create("kunlun-r200")
    with pytest.raises(FindingError, match=kind):
        enforce_success(case.call(ctx, case.bind(ctx)[0]))
