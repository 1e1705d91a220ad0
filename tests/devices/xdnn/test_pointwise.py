"""XDNN's functions of one element against Python's, and their gradients against differences."""

import math

import numpy as np
import pytest
from formula_cases import Case, Max, Want, declared_in, each, sample

from xpusim import devices
from xpusim.devices import FindingError, enforce_success, xdnn

N = 24
ANY = np.linspace(-7, 7.375, N) // 0.125 * 0.125 + 1 / 32
POSITIVE, UNIT, FRACTION = np.abs(ANY), sample(1, N, -1, 1), sample(2, N, 0.125, 0.875)
DY, WHOLE = sample(3, N), np.array([-(2**60) - 1, -3, 0, 2, 2**60 + 1])
SPECIAL = np.array([1.5, np.nan, np.inf, -np.inf, 0])


def logistic(x):
    return (1 + math.tanh(x / 2)) / 2


def softplus(x, beta=1, threshold=20):
    return x if beta * x > threshold else math.log(1 + math.exp(beta * x)) / beta


def gelu(x):
    return x * math.erfc(-x / math.sqrt(2)) / 2


def tanh_gelu(x):
    return x * logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def logit(x, eps):
    return 2 * math.atanh(2 * min(max(x, eps), 1 - eps) - 1)


# A function, where it is tried, and its further arguments.
MATHS = {
    **{name: (getattr(math, name), ANY) for name in ("exp", "exp2", "erf", "sin", "cos")},
    **{name: (getattr(math, name), ANY) for name in ("sinh", "cosh", "asinh", "atan")},
    **{name: (getattr(math, name), UNIT) for name in ("tan", "asin", "acos", "atanh", "log1p")},
    **{name: (getattr(math, name), POSITIVE) for name in ("log", "sqrt")},
    "arcsin": (math.asin, UNIT),
    "arccos": (math.acos, UNIT),
    "arctan": (math.atan, ANY),
    "acosh": (math.acosh, FRACTION + 1),
    "abs": (abs, ANY),
    "neg": (lambda x: -x, ANY),
    "sign": (lambda x: math.copysign(1, x), ANY),
    "square": (lambda x: x**2, ANY),
    "floor": (lambda x: x // 1, ANY),
    "ceil": (lambda x: -(-x // 1), ANY),
    "rsqrt": (lambda x: x**-0.5, POSITIVE),
    "reciprocal": (lambda x: x**-1, ANY),
    "coth": (lambda x: math.cosh(x) / math.sinh(x), ANY),
    "sech": (lambda x: 2 / (math.exp(x) + math.exp(-x)), ANY),
    "csch": (lambda x: 2 / (math.exp(x) - math.exp(-x)), ANY),
    "acoth": (lambda x: math.log((x + 1) / (x - 1)) / 2, FRACTION + 1),
    "asech": (lambda x: math.log((1 + math.sqrt(1 - x * x)) / x), FRACTION),
    "acsch": (lambda x: math.log(1 / x + math.sqrt(1 / x**2 + 1)), ANY),
    **dict.fromkeys(("round", "paddle_round"), (round, ANY, 1)),
    **dict.fromkeys(
        ("clip", "clip_v2", "clamp"), (lambda x, a, b: sorted([a, x, b])[1], ANY, -1.0, 2.5)
    ),
}
ACTIVATIONS = {
    "relu": (lambda x: max(x, 0.0), ANY),
    "relu6": (lambda x: sorted([0.0, x, 6.0])[1], ANY),
    **dict.fromkeys(("sigmoid", "fast_sigmoid"), (logistic, ANY)),
    **dict.fromkeys(("tanh", "fast_tanh"), (math.tanh, ANY)),
    **dict.fromkeys(("swish", "fast_swish", "silu", "fast_silu"), (lambda x: x * logistic(x), ANY)),
    "hard_swish": (lambda x: x * sorted([0, x + 3, 6])[1] / 6, ANY),
    "gelu_with_max": (gelu, ANY),
    "approximate_gelu": (tanh_gelu, ANY),
    "quick_gelu": (lambda x: x * logistic(1.702 * x), ANY),
    "softsign": (lambda x: math.copysign(1 - 1 / (1 + abs(x)), x), ANY),
    "log_sigmoid": (lambda x: math.log(logistic(x)), ANY),
    "tanh_shrink": (lambda x: x - math.tanh(x), ANY),
    "leaky_relu": (lambda x, a: max(x, a * x), ANY, 0.3),
    "hard_sigmoid": (lambda x, a: sorted([0.0, a * x + 0.5, 1.0])[1], ANY, 0.2),
    "elu": (lambda x, a: x if x > 0 else a * (math.exp(x) - 1), ANY, 0.7),
    "celu": (lambda x, a: x if x > 0 else a * (math.exp(x / a) - 1), ANY, 1.7),
    "selu": (lambda x, s, a: s * x if x > 0 else s * a * (math.exp(x) - 1), ANY, 1.2, 1.6),
    "softplus": (softplus, ANY, 0.5, 1.0),
    "mish": (lambda x, limit: x * math.tanh(softplus(x, 1, limit)), ANY, 0.5),
    "fast_mish": (lambda x: x * math.tanh(softplus(x)), ANY),
    "logit": (logit, FRACTION, 0.25),
    "hard_tanh": (lambda x, a, b: sorted([a, x, b])[1], ANY, -1.0, 2.5),
    "hard_shrink": (lambda x, a: x if abs(x) > a else 0.0, ANY, 1.5),
    "soft_shrink": (lambda x, a: math.copysign(max(abs(x) - a, 0), x), ANY, 1.5),
    "threshold": (lambda x, a, b: x if x > a else b, ANY, 1.5, -3.0),
}
FUNCTIONS = MATHS | ACTIVATIONS
FUNCTIONS |= {"gelu": (gelu, ANY), "pow": (pow, POSITIVE, 1.5)}
# What each gradient is given before dy. As in Paddle, "-" is null.
GIVEN = {
    "-y": "relu relu6 sigmoid tanh exp sqrt rsqrt reciprocal hard_sigmoid",
    "x-": "hard_swish approximate_gelu softsign square abs leaky_relu softplus mish",
    "x": "sin cos tan arcsin arccos arctan asin acos atan swish fast_swish silu fast_silu gelu pow "
    "log_sigmoid tanh_shrink elu celu selu logit hard_shrink soft_shrink hard_tanh clip clamp",
}


def forward(name, *more, of=None):
    function, x, *parameters = FUNCTIONS[of or name]
    y = each(lambda x: function(x, *parameters), x)
    maxima = [None, Max(np.abs(y).max(), True)] if more == ("max",) else more
    return Case(name, x, Want(y, over=x), N, *parameters, *maxima)


def backward(name, given, of, *more):
    function, x, *parameters = FUNCTIONS[of]
    y, after, before = (each(lambda x: function(x, *parameters), x + h) for h in (0, 1e-6, -1e-6))
    inputs = [{"x": x, "y": y, "-": None}[key] for key in given]
    dx = Want(DY * (after - before) / 2e-6, over=DY)
    return Case(name, *inputs, DY, dx, N, *(more or parameters))


CASES = [
    *(forward(name) for name in [*MATHS, *ACTIVATIONS, "gelu"] if name != "gelu_with_max"),
    *(forward(name, "max") for name in ACTIVATIONS),
    forward("gelu", True, of="approximate_gelu"),
    *(backward(f"{of}_grad", given, of) for given, names in GIVEN.items() for of in names.split()),
    *(backward(f"{of}_grad_from_y", "y", of) for of in ("exp", "tanh", "relu", "sigmoid")),
    backward("gelu_grad_with_y", "x-", "gelu"),
    backward("gelu_grad", "x", "approximate_gelu", True),
    backward("gelu_grad_nvidia_highprecision", "x", "gelu", False),
    backward("threshold_grad", "x", "threshold", 1.5),
    Case("erfinv", each(math.erf, UNIT), Want(UNIT), N),
    Case("round", np.array([0.5, 1.5, -2.5]), Want([0.0, 2, -2]), 3),
    Case("abs", WHOLE, Want([2**60 + 1, 3, 0, 2, 2**60 + 1]), 5),
    Case("sign", WHOLE, Want([-1, -1, 0, 1, 1]), 5),
    Case("clip", WHOLE, Want([-3, -3, 0, 2, 2**60 + 1]), 5, -3, 2**62),
    Case("clip_grad", WHOLE, WHOLE + 1, Want([0, -2, 1, 3, 0]), 5, -3, 2),
    Case("leaky_relu_grad", np.array([0.0]), None, np.array([2.0]), Want([2.0]), 1, 0.5),
    Case("relu_grad", None, np.array([0.0, 1]), np.array([np.inf, 2]), Want([0.0, 2]), 2),
    *(
        Case(name, np.array([1.75, -2.5]), Want(np.int32([1, -2])), 2)
        for name in ("cast", "cast_v2")
    ),
    Case("scale", ANY, Want(ANY * 2 + 3, over=ANY), N, True, 2.0, 3.0),
    Case("scale", np.int8([100, -3]), Want(np.int8([75, 23])), 2, False, 0.5, 50.0),
    Case("scale_cast_fusion", ANY, Want(np.float32(ANY / 4)), N, 0.25),
    Case("pow_tensor_scalar", POSITIVE, 0.5, Want(np.sqrt(POSITIVE), over=POSITIVE), N),
    Case("pow_tensor_scalar", np.int32([-2, 3]), 5, Want(np.int32([-32, 243])), 2),
    Case("greater_filter_fusion", np.array([0.25, 0.5, 3]), Want([0.0, 0, 3]), 0.5, 3),
    Case("isnan", SPECIAL, Want([False, True, False, False, False]), 5),
    Case("isinf", SPECIAL, Want([False, False, True, True, False]), 5),
    Case("isfinite", SPECIAL, Want(np.int8([1, 0, 0, 0, 1])), 5),
    Case("count_nan_or_inf", SPECIAL, Want(np.int32(3)), 5),
    Case("check_nan_or_inf", SPECIAL, Want(True), 5),
    Case("check_nan_or_inf", ANY, Want(False), N),
    Case("check_finite_unscale", ANY, Want(ANY / 2, over=ANY), N, 0.5, Want(False)),
    Case("check_finite_unscale", SPECIAL, Want(SPECIAL / 2, over=SPECIAL), 5, 0.5, Want(True)),
    Case("nan_to_num", SPECIAL, Want([1.5, 7, 8, -9, 0], over=SPECIAL), 5, 7.0, 8.0, -9.0),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_case(case):
    case.check()
    case.check_bad_arguments()


def test_every_primitive_has_a_case():
    modules = ("elementwise", "activations", "unary_gradients", "finiteness")
    assert declared_in(*modules) == {case.name for case in CASES}


def test_a_short_max_buffer_is_found():
    ctx = devices.create("kunlun-p800")
    x = ctx.to_device(np.float32(ANY))
    with pytest.raises(FindingError, match="short-max-buffer"):
        enforce_success(xdnn.relu(ctx, x, x, N, None, ctx.empty(4)))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("exp", WHOLE, WHOLE, 5), "int64, not float32"),
        (Case("clip", np.int8([1]), np.int8([1]), 1, 0, 300), "300 does not fit int8"),
        (Case("relu_grad", ANY, None, DY, DY, N), "y is null"),
        (Case("square_grad", None, ANY, DY, DY, N), "x is null"),
        (Case("softplus", ANY, ANY, N, 0.0), "beta may not be 0"),
        (Case("round", ANY, ANY, N, 2**40), "decimal places"),
    ],
    ids=repr,
)
def test_refusals(case, reason):
    assert reason in case.refusal()
