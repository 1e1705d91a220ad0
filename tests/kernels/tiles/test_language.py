"""The tile language computes what NumPy does, under names from Triton and Pallas."""

import operator
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from xpusim import devices, reports
from xpusim.configs import load_spec
from xpusim.devices import InvalidArgument
from xpusim.kernels import tiles as tl
from xpusim.memory import as_dtype

GPU = load_spec("a100-sxm4-80g")
FLOATS = ["float64", "float32", "float16", "bfloat16"]
INTEGERS = ["int64", "int32", "int16", "int8", "uint32", "uint8"]
ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]
BITS = ["and_", "or_", "xor", "lshift", "rshift"]


def evaluate(formula, *arrays, device=GPU):
    """The formula's result on the arrays, loaded as tiles, in one program."""
    ctx, results = devices.create(device), []

    @tl.kernel
    def run(*refs):
        results.append(formula(*(ref[...] for ref in refs)))

    run[1](ctx, *map(ctx.to_device, arrays))
    result = np.asarray(results[0])
    if isinstance(results[0], tl.Tile):
        assert (results[0].dtype.numpy, results[0].shape) == (result.dtype, result.shape)
    return result


def assert_same(got, expected):
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(got.astype(np.longdouble), expected.astype(np.longdouble))


def typed(values, dtype):
    return np.array(values).astype(as_dtype(dtype).numpy)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_operators_match_numpy(dtype):
    a, b = typed([[-100.3], [7.7], [0], [113.1]], dtype if dtype in FLOATS else "int8"), [1, 2, 5]
    a, b = typed(a, dtype), typed(b, dtype)
    for name in ARITHMETIC + (["truediv"] if dtype in FLOATS else BITS) + ["pow"]:
        apply, three = getattr(operator, name), typed(3, dtype)
        with np.errstate(all="ignore"):
            assert_same(evaluate(apply, a, b), apply(a, b))
            assert_same(evaluate(lambda x, f=apply: f(x, 3), a), apply(a, three))
            assert_same(evaluate(lambda y, f=apply: f(3, y), b), apply(three, b))
            assert_same(evaluate(lambda y, f=apply: f(np.int64(3), y), b), apply(three, b))
    for apply in [operator.neg, abs] + [operator.invert] * (dtype in INTEGERS):
        assert_same(evaluate(apply, a), apply(a))
    assert_same(evaluate(tl.maximum, a, b), np.maximum(a, b))
    assert_same(evaluate(tl.minimum, a, b), np.minimum(a, b))
    assert_same(evaluate(lambda x, y: tl.where(x > y, x, y), a, b), np.maximum(a, b))


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ("float16", "float32", "float32"),
        ("float16", "bfloat16", "float32"),
        ("float16", "int64", "float16"),
        ("int8", "int32", "int32"),
        ("int32", "uint32", "uint32"),
        ("uint32", "int64", "int64"),
        ("bool", "bool", "int32"),
        ("bool", "int8", "int8"),
        ("float16", 2.5, "float16"),
        ("int32", 2.5, "float32"),
        ("int32", np.float32(2.5), "float32"),
        ("uint8", 255, "uint8"),
        ("uint8", 256, "int32"),
        ("uint32", -1, "uint32"),
        ("uint32", 0x9E3779B9, "uint32"),
        ("int32", 2**31, "int64"),
    ],
)
def test_promotion(first, second, common):
    if isinstance(second, str):
        total = evaluate(operator.add, typed([1], first), typed([1], second))
        assert_same(total, typed([2], common))
    else:
        assert_same(evaluate(lambda x: x + second, typed([1], first)), typed([1 + second], common))
        chosen = evaluate(lambda x: tl.where(x > 1, x, second), typed([1], first))
        assert_same(chosen, typed([second], common))


def test_masks_and_small_integers_keep_their_values():
    a, b = np.array([True, True, False]), np.array([True, False, False])
    assert_same(evaluate(lambda x, y: ~x | y ^ True, a, b), ~a | ~b)
    assert_same(evaluate(lambda x: x // x.T[:1], a), typed([1, 1, 0], "int32"))
    assert_same(evaluate(lambda x: x < 256, typed([0, 255], "uint8")), [True, True])
    assert_same(evaluate(lambda x: x / 2, typed([3], "int32")), typed([1.5], "float32"))


def test_unsigned_arithmetic_wraps_and_halves_round_at_each_step():
    hashed = evaluate(lambda: tl.arange(5).to(tl.uint32) * 2654435761 >> 3)
    assert hashed.tolist() == [(i * 2654435761 % 2**32) >> 3 for i in range(5)]
    assert evaluate(lambda: (tl.program_id(0) + 3).to(tl.uint32) * 2**31).item() == 2**31
    assert evaluate(lambda x: x + 1 + 1, typed(2048, "float16")) == 2048
    assert evaluate(lambda x: x + 1 + 1, typed(256, "bfloat16")) == 256
    assert evaluate(tl.sum, typed([2048, 1, 1], "float16")) == 2050
    assert evaluate(lambda x: x.to(tl.int32), typed([-1.9, 1.9], "float32")).tolist() == [-1, 1]


@pytest.mark.parametrize(("dtype", "rtol"), [*zip(FLOATS, [1e-12, 1e-6, 1e-3, 8e-3], strict=True)])
def test_functions_match_numpy(dtype, rtol):
    x = typed([0.25, 1.5, 3], dtype)
    others = {"rsqrt": lambda v: v**-0.5, "sigmoid": special.expit, "erf": special.erf}
    for name in [
        *["exp", "exp2", "log", "log2", "sqrt", "tanh", "sin", "cos", "floor", "ceil", "abs"],
        *others,
    ]:
        got, expected = evaluate(getattr(tl, name), x), others.get(name) or getattr(np, name)
        assert got.dtype == x.dtype
        np.testing.assert_allclose(got.astype(float), expected(x.astype(float)), rtol)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "int32", "bool"])
def test_reductions_match_numpy(dtype):
    x = typed([[100, 0, 6], [60, 2, 0]], dtype)
    names = ["sum", "max", "min", "argmax", "argmin"]
    for name, axis, keep in product(names, [None, 0, -1], [False, True]):
        got = evaluate(lambda t, f=name, a=axis, k=keep: getattr(tl, f)(t, a, keep_dims=k), x)
        assert got.tolist() == getattr(np, name)(x.astype(float), axis, keepdims=keep).tolist()
    assert evaluate(lambda t: tl.cumsum(t, 1), x).tolist() == x.astype(float).cumsum(1).tolist()


def expressions(leaves):
    def larger(inner):
        names = st.sampled_from([*ARITHMETIC, *BITS, "maximum", "minimum"])
        return st.tuples(names, inner, inner) | st.tuples(st.sampled_from(["T", "wide"]), inner)

    return st.recursive(leaves, larger, max_leaves=6)


@settings(max_examples=200)
@given(
    expressions(
        st.sampled_from(["row", "column", "row", "column", "id", True])
        | st.integers(-9, 40)
        | st.sampled_from([2**20, 2**31 - 3, -(2**31), 2**40, 2**62])
    )
)
def test_index_tiles_agree_with_plain_ones(expression):
    def compute(node, leaves):
        if not isinstance(node, tuple):
            return leaves.get(node, node)
        first, *rest = (compute(each, leaves) for each in node[1:])
        if not any(isinstance(each, tl.Tile) for each in (first, *rest)):
            return first
        if not rest:
            return first.T if node[0] == "T" else first.to(tl.int64)
        return (getattr(operator, node[0], None) or getattr(tl, node[0]))(first, *rest)

    def outcome(is_loaded):
        ctx, results = devices.create(GPU, checks="collect"), []

        @tl.kernel
        def run(numbers):
            row, column = (
                (numbers[:4], numbers[5:8]) if is_loaded else (tl.arange(-2, 2), tl.arange(3, 6))
            )
            leaves = {"row": row[None, :], "column": column[:, None], "id": tl.program_id(0) + 7}
            results.append(compute(expression, leaves))

        run[1](ctx, ctx.to_device(np.arange(-2, 6, dtype=np.int32)))
        return repr(results[0]), [finding.kind for finding in ctx.checks.findings]

    try:
        plain = outcome(is_loaded=True)
    except InvalidArgument:
        with pytest.raises(InvalidArgument, match="do not broadcast"):
            outcome(is_loaded=False)
    else:
        assert outcome(is_loaded=False) == plain


def test_program_ids_are_integers_that_keep_their_width():
    seen = []

    @tl.kernel
    def run():
        p = tl.program_id(0) + 5
        results = [-p, 9 - p, 9 // p, 9 % p, p & 6, 1 << p, p >> 1, *divmod(p, 2), p * np.int8(2)]
        assert {each.dtype for each in results} == {tl.int32}
        assert (p.to(tl.int64) * 2).dtype is (p + 2**31).dtype is tl.int64
        seen.append([*results, p / 2, tl.cdiv(p, 2), tl.num_programs(0), tl.num_programs(2)])

    run[1](devices.create(GPU))
    assert seen == [[-5, 4, 1, 4, 4, 32, 2, 2, 1, 10, 2.5, 3, 1, 1]]


@pytest.mark.parametrize("dtype", [*FLOATS, "int8"])
def test_dot_sums_in_a_wide_type(dtype, noise):
    a, b = typed(noise((8, 64)) * 100, dtype), typed(noise((64, 4)) * 100, dtype)
    got = evaluate(lambda x, y: tl.dot(x, y, x @ y), a, b)
    assert got.dtype == {"float64": "float64", "int8": "int32"}.get(dtype, "float32")
    np.testing.assert_allclose(got, 2 * a.astype(float) @ b.astype(float), atol=0.05)


def test_dot_rounds_as_the_device_does(noise):
    a, b = noise((8, 64)), noise((64, 4))
    steps = [np.abs(each).max().astype(float) / 32767 for each in (a, b)]
    levels = np.rint(a / steps[0]) @ np.rint(b / steps[1])
    got = evaluate(tl.dot, a, b, device="kunlun-k200")
    np.testing.assert_allclose(got, levels * steps[0] * steps[1], atol=2e-6)
    assert np.abs(got - a @ b).max() > 2e-5
    x = typed([[1 + 2**-12]], "float32")
    assert evaluate(lambda t: tl.dot(t, t, tf32=True), x) == 1 < evaluate(lambda t: t @ t, x)


@pytest.mark.parametrize("dtype", ["int32", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("bins", [1, 3, 40])
def test_lanes_take_turns_at_an_atomic(dtype, bins):
    random = np.random.default_rng(bins)
    where, x = random.integers(bins, size=64), typed(random.uniform(-90, 200, 64), dtype)
    formulas = {tl.atomic_add: operator.add, tl.atomic_max: max, tl.atomic_min: min}
    for atomic, formula in (formulas | {tl.atomic_xchg: lambda _, new: new}).items():
        totals, olds = typed([1] * bins, dtype), x.copy()
        ctx = devices.create(GPU)
        tensors = [ctx.to_device(each) for each in (totals, olds, where)]
        for lane, element in enumerate(where):
            olds[lane], totals[element] = totals[element], formula(totals[element], x[lane])

        @tl.kernel
        def run(totals, values, where, atomic):
            values[:] = atomic(totals + where[:], values[:])

        run[1](ctx, *tensors, atomic)
        assert_same(tensors[0].numpy(), totals)
        assert_same(tensors[1].numpy(), olds)


def test_references_index_as_numpy_does():
    x = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    ctx, i, results = devices.create(GPU), np.arange(3), []

    def keys(i):
        return [
            *(np.s_[1], np.s_[1, 2, 3], np.s_[..., 1:6:2], np.s_[:, 4 - i], np.s_[i, 1:3]),
            *(np.s_[1:3, i[:, None], i * 2], np.s_[i[2], :, 1]),
        ]

    @tl.kernel
    def run(x, strided):
        results.extend(x[key] for key in keys(tl.arange(3)))
        results.append(tl.load((x + 9 - tl.arange(3).to(tl.uint8))[:, None]))
        results.append(strided[:])

    tensor = ctx.to_device(x)
    run[1](ctx, tensor, (tensor.buffer + 1).view((3, 2), (2, 30)))
    expected = [*(x[key] for key in keys(i)), [[9], [8], [7]], [[1, 31], [3, 33], [5, 35]]]
    assert [np.asarray(each).tolist() for each in results] == [
        np.array(e).tolist() for e in expected
    ]


@tl.kernel
def softmax(out_ptr, in_ptr, stride, n_rows, n_cols, BLOCK: tl.constexpr, stages: tl.constexpr):
    for row in tl.range(tl.program_id(0), n_rows, tl.num_programs(0), num_stages=stages):
        cols = tl.arange(0, BLOCK)
        x = tl.load(in_ptr + row * stride + cols, mask=cols < n_cols, other=-float("inf"))
        powers = tl.exp(x - tl.max(x, axis=0))
        tl.store(out_ptr + row * stride + cols, powers / tl.sum(powers, axis=0), mask=cols < n_cols)


@tl.kernel
def layer_norm(X, Y, Mean, stride, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    X += row.to(tl.int64) * stride
    Y += row * stride
    sums, squares = tl.zeros([BLOCK], dtype=tl.float32), tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        sums += tl.load(X + cols, mask=cols < N, other=0.0).to(tl.float32)
    mean = tl.sum(sums, axis=0) / N
    for start in tl.static_range(0, N, BLOCK):
        cols = tl.multiple_of(start, BLOCK) + tl.arange(0, BLOCK)
        x = tl.where(cols < N, tl.load(X + cols, mask=cols < N).to(tl.float32) - mean, 0.0)
        squares += x * x
    scale = 1 / tl.sqrt(tl.sum(squares, axis=0) / N + eps)
    tl.store(Mean + row, mean)
    tl.debug_barrier()
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + cols, mask=cols < N)
        tl.store(Y + cols, ((x - mean) * scale).to(x.dtype), mask=cols < N)


@tl.kernel
def leaky(x):
    return tl.where(x >= 0, x, 0.01 * x)


@tl.kernel
def grouped_matmul(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr, GROUP: tl.constexpr):
    pid, per_group = tl.program_id(axis=0), GROUP * tl.cdiv(N, BLOCK)
    first = pid // per_group * GROUP
    height = min(tl.cdiv(M, BLOCK) - first, GROUP)
    pid_m, pid_n = first + pid % per_group % height, pid % per_group // height
    tl.assume(pid_m >= 0)
    along = tl.arange(0, BLOCK)
    rows, cols = pid_m * BLOCK + along, pid_n * BLOCK + along
    a_ptrs = a_ptr + ((rows % M)[:, None] * K + along[None, :])
    b_ptrs = b_ptr + (along[:, None] * N + (cols % N)[None, :])
    acc = tl.zeros((BLOCK, BLOCK), dtype=tl.float32)
    for k in range(0, tl.cdiv(K, BLOCK)):
        a = tl.load(a_ptrs, mask=along[None, :] < K - k * BLOCK, other=0.0)
        b = tl.load(b_ptrs, mask=along[:, None] < K - k * BLOCK, other=0.0)
        acc = tl.dot(a, b, acc)
        a_ptrs += BLOCK
        b_ptrs += BLOCK * N
    mask = (rows[:, None] < M) & (cols[None, :] < N)
    tl.store(c_ptr + N * rows[:, None] + cols[None, :], leaky(acc).to(tl.float16), mask=mask)


@tl.kernel
def in_pallas_style(x_ref, w_ref, o_ref):
    rows = tl.ds(tl.program_id(0) * 4, 4)
    scores = x_ref[rows, :].astype(tl.float32) @ w_ref[...].astype(tl.float32)
    o_ref[rows] = tl.zeros_like(scores)
    o_ref[rows] += scores - scores.max(axis=-1, keepdims=True)


@pytest.mark.parametrize("device", ["a100-sxm4-80g", "kunlun-r200", "xeon-8380"])
def test_familiar_kernels_run_and_are_estimated_alike(device, noise):
    x, w = noise((36, 50), np.float16), noise((50, 21), np.float16)

    def launch(ctx):
        a, b = ctx.to_device(x), ctx.to_device(w)
        outs = [ctx.empty(x.shape), ctx.empty(x.shape, "float16")]
        outs += [ctx.empty((36, 21), "float16"), ctx.empty((36, 21))]
        softmax[(5, 1, 1)](ctx, outs[0], a, 50, 36, 50, BLOCK=64, stages=2, num_warps=2)
        layer_norm[(36,)](ctx, a, outs[1], ctx.empty(36), 50, 50, 1e-5, BLOCK=32)

        def grid(meta):
            return (tl.cdiv(meta["M"], meta["BLOCK"]) * tl.cdiv(meta["N"], meta["BLOCK"]),)

        grouped_matmul[grid](ctx, a, b, outs[2], 36, 21, 50, BLOCK=16, GROUP=2)
        in_pallas_style[9](ctx, a, b, outs[3])
        return outs, reports.summarize(ctx).latency_us

    outs, latency = launch(devices.create(device))
    assert launch(devices.create(device, values=False))[1] == latency
    x = x.astype(float)
    scores = x @ w
    expected = [
        special.softmax(x, 1),
        (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
        np.where(scores >= 0, scores, 0.01 * scores),
        scores - scores.max(1, keepdims=True),
    ]
    for out, wanted in zip(outs, expected, strict=True):
        np.testing.assert_allclose(out.numpy(), wanted, rtol=3e-3, atol=1e-3)


def test_empty_grids_tensors_and_kernels():
    ctx = devices.create(GPU)
    empty = ctx.empty((0, 4))
    softmax[0](ctx, empty, empty, 4, 0, 4, 4, 1)
    assert reports.summarize(ctx).launches == []
    softmax[2](ctx, empty, empty, 0, 3, 0, 4, 1)  # every lane is masked out
    tl.kernel(lambda: None)[3](ctx)
    assert len(reports.summarize(ctx).launches) == 2
