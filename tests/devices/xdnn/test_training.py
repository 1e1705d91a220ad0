"""XDNN's optimisers against steps worked out by hand, and its draws against their distributions."""

import math

import numpy as np
import pytest
from formula_cases import GENERATIONS, Case, Want, declared_in
from scipy import stats

from xpusim import devices, reports
from xpusim.devices import FindingError, enforce_success, xdnn


def floats(*values):
    return np.array(values, np.float32)


def becomes(before, *after):
    """An output of the input's type, which may lie over it."""
    return Want(np.array(after, before.dtype).reshape(before.shape), over=before)


# The norms of P and G are 5 and 10.
P, G, V, LR = np.array([3.0, -4]), np.array([6.0, 8]), np.array([2.0, -2]), floats(0.25)
# With betas of 1/2 and 3/4 the moments become (4, 2) and (12, 27). Over 1 - powers of 1/2 and 1/4
# those are (8, 4) and (16, 36), so with an epsilon of 4 the direction is (1, 0.4).
M1, M2, POWER1, POWER2 = floats(2, -4), floats(4, 44 / 3), floats(0.5), floats(0.25)
ADAM_IN, BETAS = (G, M1, M2, P, POWER1, POWER2), (0.5, 0.75, 4.0)
M1_OUT, M2_OUT = becomes(M1, 4, 2), becomes(M2, 12, 27)
POWERS_OUT = becomes(POWER1, 0.25), becomes(POWER2, 0.1875)
# A decay of 1/2 makes it (2.5, -1.6).
DECAYED, TRUST = becomes(P, 1.75, -3.2), 5 / math.hypot(2.5, 1.6)
MASTER = floats(5, 0)


def mixed_adamw(name, powers, master):
    """With the master copy's values, the direction is (3.5, 0.4)."""
    tail = (DECAYED, None, None)
    if master:
        tail = becomes(P, 3.25, -0.2), MASTER, becomes(MASTER, 3.25, -0.2)
    moments = M1, M1_OUT, M2, M2_OUT
    return Case(name, *BETAS, 0.5, 2.0, *powers, *moments, LR, np.float32(G), P, *tail, 2)


def sparse_adam(lazy):
    """Row 0 has no gradient, so its moments become 1 and 3, and its direction is 2 / (2 + 4)."""
    p, m1, m2 = np.array([1.0, 3, -4]), floats(2, *M1), floats(4, *M2)
    first = (2, 4, 1) if lazy else (1, 3, 1 - 0.25 / 3)
    outputs = becomes(m1, first[0], 4, 2), becomes(m2, first[1], 12, 27)
    outputs += (becomes(p, first[2], 2.75, -4.1),)
    inputs = G[::-1], m1, m2, p, POWER1, POWER2, LR
    return Case("sparse_adam", *inputs, *outputs, *BETAS, 3, np.int32([2, 1]), 1, 2, lazy)


def schedule(step, rate):
    counter = Want([step + 1], before=np.array([step]))
    return Case("pow2_decay_with_linear_warmup", Want(rate), counter, 4, 8, 2.0, 1.0)


TABLE, P2, V2, VF = np.arange(8.0), np.array([1.0]), np.array([4.0]), floats(2, -2)
SQUARES, CHANGES, MEAN = floats(34, 6), floats(8, 35), floats(0, -8)
MASK = np.array([1.0, 0])
CASES = [
    Case("sgd", G, P, LR, becomes(P, 1.5, -6), 2),
    Case(
        "sparse_sgd", np.array([4.0, 8, 12, 16, 4, 4]), TABLE, LR, [2, 0, 2],
        Want([-3.0, -3, 2, 3, 2, 2, 6, 7], before=TABLE), 2, 3,
    ),
    Case("momentum", P, V, G, becomes(P, 1.25, -5.75), becomes(V, 7, 7), 2, LR, 0, 0.5),
    # The decayed gradient is (9, 4), and the step (9, 4) + (10, 3) / 2.
    Case("momentum", P, V, G, becomes(P, -0.5, -5.375), becomes(V, 10, 3), 2, LR, 1, 0.5, 1.0),
    Case(
        "merged_momentum", [P, P2], [V, V2], [G, G],
        [becomes(P, 1.25, -5.75), becomes(P2, -1.5)], [becomes(V, 7, 7), becomes(V2, 10)],
        [0.0, 2.0], [2, 1], LR, 0.5, 0,
    ),
    # The gradient is halved to (3, 4), and the rate is 1/4 * 12 * 5 / (5 + 1 * 5 + 5) = 1.
    Case(
        "lars_momentum", [P], [G], [VF], [LR], [None], [becomes(P, -4, -3)], [becomes(VF, 7, -1)],
        [None], [1.0], [2], 0.5, 12.0, 5.0, 0.5,
    ),
    # Without decay the rate stays as it is given.
    Case(
        "lars_momentum", [P], [G], [VF], [LR], [MASTER], [becomes(P, 2.5, -1)],
        [becomes(VF, 2.5, 1)], [becomes(MASTER, 2.5, -1)], [0.0], [2], 0.5, 12.0, 5.0, 1.0,
    ),
    *(schedule(*pair) for pair in ((0, 0.5), (3, 2.0), (5, 1.25), (7, 1.0), (20, 1.0))),
    Case(
        "adagrad", P, G, (sums := floats(13, 17)), LR,
        becomes(P, 3 - 1.5 / 8, -4.2), becomes(sums, 49, 81), 2, 1.0,
    ),
    # The squares become 35, so the changes are 6 * sqrt(9 / 36) and 8 * sqrt(36 / 36).
    Case(
        "adadelta", P, G, SQUARES, CHANGES,
        becomes(P, 0, -12), becomes(SQUARES, 35, 35), becomes(CHANGES, 8.5, 49.5), 2, 0.5, 1.0,
    ),
    Case(
        "adadelta_with_rate", P, G, SQUARES, CHANGES, LR,
        becomes(P, 2.25, -6), becomes(SQUARES, 35, 35), becomes(CHANGES, 8.5, 49.5), 2, 0.5, 1.0,
    ),
    Case(
        "adamax", P, G, LR, M1, (peak := floats(12, 4)), POWER1,
        becomes(P, 2.8, -4.125), M1_OUT, becomes(peak, 10, 8), 2, 0.5, 0.75, 1.0,
    ),
    Case(
        "rmsprop", G, P, SQUARES, M1,
        becomes(P, -1, -6), becomes(SQUARES, 35, 35), becomes(M1, 4, 2), 1.0, 0.5, 0.5, 3.0, 2,
    ),
    Case(
        "rmsprop", G, P, SQUARES, M1,
        becomes(P, 2 - 2 * 3**0.5, -6), becomes(SQUARES, 35, 35), becomes(M1, 1 + 2 * 3**0.5, 2),
        1.0, 0.5, 0.5, 3.0, 2, True, MEAN, becomes(MEAN, 3, 0),
    ),
    Case("adam", *ADAM_IN, LR, M1_OUT, M2_OUT, becomes(P, 2.75, -4.1), *BETAS, 2),
    Case("adamw", *ADAM_IN, LR, M1_OUT, M2_OUT, DECAYED, *BETAS, 0.5, 2, 2.0, *POWERS_OUT),
    Case(
        "lamb", *ADAM_IN, M1_OUT, M2_OUT, becomes(P, 3 - 0.625 * TRUST, -4 + 0.4 * TRUST),
        *POWERS_OUT, *BETAS, 0.5, LR, 2,
    ),
    mixed_adamw("adamw_v2", (POWER1, POWERS_OUT[0], POWER2, POWERS_OUT[1]), master=True),
    mixed_adamw("adamw_mixed", (POWER1, 0.0, POWER2, 0.0), master=False),
    mixed_adamw("adamw_v2_mixed", (None, 0.5, None, 0.25), master=True),
    sparse_adam(0),
    sparse_adam(1),
    # Draws whose results are certain.
    Case("uniform", Want([7, 7]), 2, 7, 8, -1),
    Case("random", Want([1.5, 1.5]), 2, 1.5, 1.5, 1),
    *(Case(name, Want([3.0, 3]), 3.0, 0.0, 2, 1) for name in ("normal", "normal_")),
    Case("exponential", math.inf, Want([0.0]), 1, 1),
    Case("bernoulli", MASK, Want([True, False]), 2, 2, 1),
    Case("multinomial", np.eye(3)[1:] * 3, Want([[1, 1], [2, 2]]), 2, 3, 2, True, 1),
    Case("multinomial", np.array([0.0, 3]), Want(np.int32([1, 0])), 2, 2, 1, False, 1),
    Case("dropout", P, becomes(P, 3, -4), Want([1.0, 1]), 1, 2, True, 0.0),
    *(
        Case(name, P, becomes(P, 0, 0), Want(np.uint8([0, 0])), 1, 2, True, 1.0)
        for name in ("dropout_v2", "dropout_v3")
    ),
    Case("dropout_grad", MASK, G, becomes(G, 8, 0), 0.25, 2),
    Case("dropout_grad_v2", np.uint8(MASK), G, becomes(G, 24, 0), 0.75, 2),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_case(case):
    case.check()
    case.check_bad_arguments()


def test_every_primitive_has_a_case():
    modules = ("descents", "adaptive_rates", "adams", "adamws", "draws")
    assert declared_in(*modules) == {case.name for case in CASES}


def test_sparse_sgd_touches_only_its_rows():
    ctx = devices.create("kunlun-r200")
    table, grad, lr = ctx.empty((3, 2)), ctx.to_device(np.float32(G)), ctx.to_device(LR)
    enforce_success(xdnn.constant(ctx, table.buffer + 4, 2, 1.0))
    enforce_success(xdnn.sparse_sgd(ctx, grad, table, lr, [2], table, 2, 1))
    assert (table.buffer + 4).numpy().tolist() == [-0.5, -1]
    for row, kind in ((1, "uninitialized-read"), (3, "out-of-bounds-read")):
        with pytest.raises(FindingError, match=kind):
            xdnn.sparse_sgd(ctx, grad, table, lr, [row], table, 2, 1)


N = 4000


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda c, y, seed: xdnn.uniform(c, y, N, -1.0, 3.0, seed), stats.uniform(-1, 4)),
        (lambda c, y, seed: xdnn.normal(c, y, 2.0, 3.0, N, seed), stats.norm(2, 3)),
        (lambda c, y, seed: xdnn.exponential(c, 4.0, y, N, seed), stats.expon(scale=0.25)),
    ],
)
def test_a_seed_fixes_draws_from_the_right_distribution(draw, distribution):
    found = []
    for device, seed in zip(GENERATIONS, (5, 5, 6), strict=True):
        ctx = devices.create(device)
        enforce_success(draw(ctx, y := ctx.empty(N), seed))
        found.append(y.numpy())
    assert stats.kstest(found[0], distribution.cdf).pvalue > 0.001
    assert (found[0] == found[1]).all()
    assert (found[0] != found[2]).mean() > 0.99


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_draws_in_proportion(replacement):
    ctx = devices.create("kunlun-r200")
    weights, y = ctx.to_device(np.tile(floats(1, 0, 2, 5), N)), ctx.empty((N, 2), "int64")
    enforce_success(xdnn.multinomial(ctx, weights, y, 2, 4, N, replacement, 3))
    first, second = y.numpy().T
    np.testing.assert_allclose(np.bincount(first) / N, [1 / 8, 0, 2 / 8, 5 / 8], atol=0.03)
    assert (first == second).mean() == (pytest.approx(30 / 64, abs=0.03) if replacement else 0)


@pytest.mark.parametrize(("is_upscale", "kept"), [(False, 3), (True, 4)])
def test_dropout_and_bernoulli_keep_their_share(is_upscale, kept):
    ctx = devices.create("kunlun-r200")
    x, mask, coins = ctx.to_device(np.full(N, 3, np.float32)), ctx.empty(N), ctx.empty(N)
    enforce_success(xdnn.dropout(ctx, x, x, mask, 9, N, is_upscale, 0.25))
    enforce_success(xdnn.bernoulli(ctx, ctx.to_device(LR), coins, 1, N, 9))
    np.testing.assert_allclose(x.numpy(), kept * mask.numpy(), rtol=1e-6)
    assert [mask.numpy().mean(), coins.numpy().mean()] == pytest.approx([0.75, 0.25], abs=0.03)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("merged_momentum", [P], [V], [G, G], [P], [V], [0.0], [2], LR, 0.5, 0), "differ in"),
        (Case("sparse_sgd", G, TABLE, LR, [-1], TABLE, 2, 1), "none negative"),
        (Case("lamb", *ADAM_IN, M1, M2, P, None, None, *BETAS, 0.5, LR, 2, 1.0), "not modelled"),
        (Case("dropout", P, P, V, 1, 2, True, 1.5), "not a probability"),
        (Case("uniform", P, 2, 1.0, 0.0, 1), "nothing lies"),
        (Case("multinomial", G, Want([0, 0, 0]), 3, 2, 1, False, 1), "cannot give 3"),
    ],
    ids=repr,
)
def test_refusals(case, reason):
    assert reason in case.refusal()


def test_lazy_adam_costs_only_its_rows():
    def latency(lazy):
        ctx = devices.create("kunlun-r200", values=False)
        table, m1, m2 = (ctx.to_device(np.zeros(2**20, np.float32)) for _ in range(3))
        one, rows = ctx.to_device(LR), ctx.to_device([0])
        inputs = one, m1, m2, table, one, one, one
        enforce_success(
            xdnn.sparse_adam(ctx, *inputs, m1, m2, table, *BETAS, 2**20, rows, 1, 1, lazy)
        )
        return reports.summarize(ctx).latency_us

    assert latency(1) < latency(0) / 4
