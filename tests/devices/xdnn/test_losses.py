"""XDNN's losses, gates and norms against their definitions, and gradients against differences."""

import itertools
import math

import numpy as np
import pytest
from formula_cases import Case, Max, Want, declared_in, each, gradient, sample

from xpusim import devices
from xpusim.devices import FindingError, enforce_success

X, Y, DY = (sample(seed, (3, 4)) for seed in range(3))
P, T = sample(3, (3, 4), 0.125, 0.875), sample(4, (3, 4), 0, 1)
DROWS, LABELS, IGNORED = sample(5, 3), np.array([2, 1, 0]), 1
SOFT = np.array([[0.25, 0, 0.5, 0.25], [0, 1, 0, 0], [0.125, 0.125, 0.25, 0.5]])
CUBE, DCUBE = sample(6, (2, 4, 3)), sample(7, (2, 4, 3))


def logistic(x):
    return (1 + np.tanh(x / 2)) / 2


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def bce(p, label, weight=1, eps=0):
    return -weight * label * np.log(p + eps) - (1 - label) * np.log(1 - p + eps)


def pointwise_cases():
    table = {
        "bce_loss": (P, lambda x: bce(x, T)),
        "bce_with_logits_loss": (X, lambda x: bce(logistic(x), T)),
        "l1_loss": (X, lambda x: np.maximum(x - T, T - x)),
        "soft_margin_loss": (X, lambda x: -np.log(logistic(T * x))),
        "log_loss": (P, lambda x: bce(x, T, eps=0.25), 0.25),
    }
    for name, (x, loss, *more) in table.items():
        yield Case(name, x, T, Want(loss(x), over=x), 12, *more)
        yield Case(f"{name}_grad", x, T, DY, Want(gradient(loss, x, DY), over=DY), 12, *more)
    for is_log, label, p in ((False, SOFT, SOFT), (True, -T, np.exp(-T))):

        def divergence(x, p=p):
            return np.log(p**p) - p * x

        yield Case("kldiv_loss", X, label, Want(divergence(X)), 12, is_log)
        yield Case("kldiv_loss_grad", label, DY, Want(gradient(divergence, X, DY)), 12, is_log)

    def huber(x, label):
        return each(lambda r: r * r / 2 if r <= 1.5 else 1.5 * (r - 0.75), abs(x - label))

    dx, dlabel = gradient(lambda x: huber(x, Y), X, DY), gradient(lambda y: huber(X, y), Y, DY)
    yield Case("huber_loss", X, Y, Want(Y - X), Want(huber(X, Y)), 12, 1, 1.5)
    yield Case("huber_loss_grad", Y - X, DY, Want(dx), Want(dlabel), 12, 1, 1.5)

    name, label = "sigmoid_cross_entropy_with_logits", np.where(X > 2, -1, T)
    hit = Want(np.int32(label >= 0))
    for positive, weight in ((1, None), (3, 1 + 2 * label)):

        def loss(x, positive=positive):
            return bce(logistic(x), label, positive) * (label >= 0)

        y, dx = Want(loss(X)), Want(gradient(loss, X, DY))
        yield Case(name, X, label, y, 3, 4, hit, -1, weight)
        yield Case(f"{name}_grad", X, label, DY, dx, 3, 4, hit, -1, weight)
        yield Case(f"paddle_{name}", X, label, weight, y, hit, -1, 12)
        yield Case(f"paddle_{name}_grad", X, label, weight, DY, dx, hit, -1, 12)


def hard(p):
    return np.array([0 if k == IGNORED else -math.log(p[i, k]) for i, k in enumerate(LABELS)])


def soft(p):
    return -np.log((p**SOFT).prod(1))


def cross_entropy_cases():
    matched, scored = np.array([P[0, 2], 0, P[2, 0]]), softmax(X)
    yield Case("hard_cross_entropy", P, LABELS, Want(hard(P)), Want(matched), 3, 4, IGNORED)
    dp, dx = Want(gradient(hard, P, DROWS)), gradient(lambda x: hard(softmax(x)), X, DROWS)
    yield Case("hard_cross_entropy_grad", LABELS, matched, DROWS, dp, 3, 4, IGNORED)
    name = "hard_softmax_with_cross_entropy"
    yield Case(name, X, np.int32(LABELS), Want(scored, over=X), Want(hard(scored)), IGNORED, 3, 4)
    yield Case(f"{name}_grad", DROWS, LABELS, scored, Want(dx, over=scored), IGNORED, True, 3, 4)
    yield Case(f"{name}_grad", DROWS, LABELS, P, dp, IGNORED, False, 3, 4)
    # The last two classes, as the second of two cards holds them.
    yield Case("mask_label_by_index", X[:, 2:], LABELS, Want([X[0, 2], 0, 0]), 2, 4, 3, 2, 2)
    shard = Want(dx[:, 2:], before=scored[:, 2:])
    yield Case("mask_label_by_index_grad", DROWS, LABELS, shard, 2, 4, 3, 2, IGNORED)

    dp, dx = Want(gradient(soft, P, DROWS)), gradient(lambda x: soft(softmax(x)), X, DROWS)
    yield Case("soft_cross_entropy", P, SOFT, Want(soft(P)), 3, 4)
    yield Case("soft_cross_entropy_grad", P, SOFT, DROWS, dp, 3, 4)
    name = "soft_softmax_with_cross_entropy"
    yield Case(name, X, SOFT, Want(scored, over=X), Want(soft(scored)), 3, 4)
    yield Case(f"{name}_grad", DROWS, SOFT, scored, Want(dx, over=scored), True, 3, 4)
    yield Case(f"{name}_grad", DROWS, SOFT, P, dp, False, 3, 4)


def nll_cases():
    labels = np.array([[3, 0, -100], [1, 3, 2]])
    for reduction, weight in itertools.product(range(3), (None, P[0])):
        weights = each(lambda k, w=weight: 0.0 if k < 0 else 1.0 if w is None else w[k], labels)

        def loss(x, reduction=reduction, weights=weights):
            terms = weights * [[-x[i, labels[i, j] % 4, j] for j in range(3)] for i in range(2)]
            return [terms, terms.sum() / weights.sum(), terms.sum()][reduction]

        total = np.array([weights.sum() if reduction else 0.0])
        dy, rest = DY[0, :1] if reduction else DY[:2, :3], (labels, weight, reduction, -100)
        yield Case("nll_loss", CUBE, Want(loss(CUBE)), Want(total), CUBE.shape, *rest)
        yield Case("nll_loss_grad", dy, Want(gradient(loss, CUBE, dy)), CUBE.shape, *rest, total)


def ctc_cases():
    x, blank = sample(8, (4, 4, 3), -2, 2), 1
    labels = np.int32([[2, 2], [0, 2], [0, 0], [2, 2]])
    lengths, counts = np.array([4, 3, 2, 2]), np.array([2, 2, 0, 2])
    # Every path that spells each sequence's labels. None spells the last's.
    spelling = [
        [
            path
            for path in itertools.product(range(3), repeat=length)
            if [k for k, _ in itertools.groupby(path) if k != blank] == list(row[:count])
        ]
        for row, length, count in zip(labels, lengths, counts, strict=True)
    ]

    def loss(x):
        p = softmax(x)
        return -np.log(
            [
                sum(math.prod(p[t, i, k] for t, k in enumerate(path)) for path in paths) or 1
                for i, paths in enumerate(spelling)
            ]
        )

    grad = gradient(loss, x)
    yield Case("ctc_loss", x, labels, Want(loss(x)), Want(grad), lengths, counts, 4, 4, 3, 2, blank)
    for by_times in (False, True):
        dx = gradient(loss, x, DY[0] / (lengths if by_times else 1))
        yield Case("ctc_loss_grad", DY[0], Want(dx), grad, 4, 4, 3, lengths, by_times)


def prelu_cases():
    def prelu(x, slope):
        return np.maximum(x, 0) + slope * np.minimum(x, 0)

    for mode, shape in enumerate([(4, 1), (3,), (4, 3), (1,)]):
        slope = sample(9, shape)
        y = prelu(CUBE, slope)
        yield Case(
            "prelu",
            CUBE,
            slope,
            Want(y, over=CUBE),
            CUBE.shape,
            shape,
            None,
            Max(abs(y).max(), True),
        )
        dx = Want(gradient(lambda x, slope=slope: prelu(x, slope), CUBE, DCUBE), over=DCUBE)
        dslope = Want(gradient(lambda slope: prelu(CUBE, slope), slope, DCUBE))
        yield Case("prelu_grad", CUBE, slope, DCUBE, dx, dslope, CUBE.shape, mode)
        yield Case("prelu_grad_with_y", CUBE, None, slope, DCUBE, dx, None, CUBE.shape, mode)
    yield Case("prelu_by_channel", CUBE, P[0], Want(prelu(CUBE, P[0, :, None])), 2, 4, 3)


def gate_cases():
    def swiglu(a, b):
        return a * logistic(a) * b

    dy = DCUBE[:, :2]
    for name, gate, *turn in (
        ("glu", lambda x: x[:, :2] * logistic(x[:, 2:])),
        ("swiglu", lambda x: swiglu(x[:, :2], x[:, 2:]), True),
        ("swiglu", lambda x: swiglu(x[:, 2:], x[:, :2]), False),
    ):
        y = gate(CUBE)
        yield Case(name, CUBE, Want(y), CUBE.shape, 1, *turn, None, Max(abs(y).max(), True))
        dx = Want(gradient(gate, CUBE, dy), over=CUBE)
        yield Case(f"{name}_grad", CUBE, dy, dx, CUBE.shape, 1, *turn)
    yield Case("fast_swiglu", CUBE, Want(y), CUBE.shape, 1)
    dx = Want(gradient(lambda x: swiglu(x, Y), X, DY))
    dx2 = Want(gradient(lambda y: swiglu(X, y), Y, DY))
    yield Case("swiglu", X, Want(swiglu(X, Y)), X.shape, 1, True, None, None, Y)
    yield Case("swiglu_of_pair", X, Y, Want(swiglu(X, Y)), X.shape, 1, True)
    yield Case("swiglu_grad", X, DY, dx, X.shape, 1, True, Y, dx2)
    yield Case("swiglu_grad_of_pair", X, Y, DY, dx, dx2, X.shape, 1, True)


SIDES = np.array([[3.0, 0], [-4, 1]])
CASES = [
    *pointwise_cases(),
    *cross_entropy_cases(),
    *nll_cases(),
    *ctc_cases(),
    *prelu_cases(),
    *gate_cases(),
    *(
        Case("norm", SIDES, Want(np.linalg.norm(SIDES, p, 0)), [2, 2], [0], p)
        for p in (0.0, 1.0, 3.0, math.inf, -math.inf)
    ),
    Case("reduce_L2", SIDES, Want([5.0, 1]), [2, 2], [0]),
    Case("square_reduce_sum", SIDES, Want(np.float32(26)), 4),
    Case("square_reduce_sum", SIDES, Want(np.float32(5)), 3, True),
    Case("l2_norm", SIDES, Want(SIDES / [7, 5], over=SIDES), Want([7.0, 5]), [2, 2], 0, 24.0),
    Case("clip_by_norm", SIDES, Want([[1.5, 0], [-2, 1]], over=SIDES), 2.5, [2, 2], [0]),
    Case("bce_loss", np.array([0.0, 1]), np.array([1.0, 1]), Want([100.0, 0]), 2),
    Case("one_hot", LABELS[:2], Want(np.float32([[-1, -1, 5], [-1, 5, -1]])), 2, 3, 5.0, -1.0),
    Case("label_smooth", SOFT[1], Want([0.05, 0.85, 0.05, 0.05]), 4, 0.2, 4),
    Case(
        "accuracy", np.array([[2, 2], [0, 3], [1, 0]]), LABELS, 3, 2,
        Want(np.int32(2)), Want(np.int32(3)), Want(np.float32(2 / 3)),
    ),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_case(case):
    case.check()
    case.check_bad_arguments()


def test_every_primitive_has_a_case():
    losses = ("pointwise_losses", "cross_entropies", "likelihoods", "labels")
    others = ("prelus", "gated_units", "vector_norms")
    assert declared_in(*losses, *others) == {case.name for case in CASES}


STRAYS, ROWS, ONES = np.array([0, 4, -1]), Want(DROWS), np.array([1, 1, 1])


@pytest.mark.parametrize(
    ("case", "verb"),
    [
        (Case("hard_cross_entropy", P, STRAYS, ROWS, None, 3, 4, -100), "read"),
        (Case("hard_cross_entropy_grad", STRAYS, DROWS, DROWS, Want(P), 3, 4, -100), "write"),
        (Case("hard_softmax_with_cross_entropy", X, STRAYS, Want(P), ROWS, -100, 3, 4), "read"),
        (Case("nll_loss", X, ROWS, None, X.shape, STRAYS, None, 0), "read"),
        (Case("nll_loss_grad", DROWS, Want(X), X.shape, STRAYS, None, 0), "write"),
        (Case("one_hot", STRAYS, Want(P), 3, 4), "write"),
        (Case("ctc_loss", X, STRAYS, ROWS, None, ONES, ONES, 1, 3, 4, 1), "read"),
    ],
    ids=repr,
)
def test_a_label_out_of_range_is_found(case, verb):
    ctx = devices.create("kunlun-r200")
    with pytest.raises(FindingError, match=f"out-of-bounds-{verb}.* given 4 for one of 4 places"):
        enforce_success(case.call(ctx, case.bind(ctx)[0]))


def test_only_the_labelled_scores_are_read():
    ctx = devices.create("kunlun-r200")
    x, y = ctx.empty((1, 4)), ctx.empty(1)
    enforce_success(devices.xdnn.constant(ctx, x.buffer + 2, 1, 1.0))
    enforce_success(devices.xdnn.hard_cross_entropy(ctx, x, ctx.to_device([2]), y, None, 1, 4, -1))
    with pytest.raises(FindingError, match="uninitialized-read"):
        devices.xdnn.hard_cross_entropy(ctx, x, ctx.to_device([3]), y, None, 1, 4, -1)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("glu", X, X, X.shape, 0), "no two halves"),
        (Case("prelu", DROWS, X, DROWS, [1], X.shape), "does not broadcast to [1]"),
        (Case("prelu_grad", X, X, DY, X, None, X.shape, 4), "mode 4"),
        (Case("nll_loss", X, ROWS, None, X.shape, LABELS, None, 3), "reduction 3"),
        (Case("mask_label_by_index", X, LABELS, ROWS, 0, 3, 3, 4, 1), "are not 4"),
        (Case("ctc_loss", X, STRAYS, ROWS, None, ONES, ONES, 1, 3, 4, 1, 4), "the blank, 4,"),
    ],
    ids=repr,
)
def test_refusals(case, reason):
    assert reason in case.refusal()
