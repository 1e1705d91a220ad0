"""Ranges, derived inputs and lists of tensors, and the code that reproduces their failures."""

import tempfile

import numpy as np
import pytest

from xpusim import kernels
from xpusim.configs import load_spec
from xpusim.devices import InvalidArgument, enforce_success, xdnn
from xpusim.memory import Layout

INDEXED = {"shapes": {"x": "n", "index": "k"}, "dtypes": {"index": "int64"}}


def gather(position):
    @kernels.register("take", "xpu", dtypes=["float32"])
    def take(ctx, x, index):
        out = ctx.empty(index.shape)
        for i, at in enumerate(index.numpy().tolist()):
            enforce_success(xdnn.copy(ctx, x.buffer + position(at, x.size), out.buffer + i, 1))
        return out

    return take


def taken(x, index):
    return x[index]


@pytest.mark.parametrize(
    "bounds", [(0, "n"), "n", lambda n: range(n), lambda n: (-n, n), lambda x: (0, len(x))]
)
def test_an_index_stays_within_a_drawn_dimension(check, bounds):
    assert check(gather(lambda at, n: at % n), taken, **INDEXED, ranges={"index": bounds}).compared


def test_a_gather_that_ignores_its_index_fails(failure):
    _, code = failure(gather(lambda at, n: 0), taken, **INDEXED, ranges={"index": (0, "n")})
    assert "'x': (2,)" in code
    gather(lambda at, n: at)
    exec(code, {})


def test_the_last_index_of_a_wide_range_is_tried(failure):
    clipped = gather(lambda at, n: min(at, n - 2))
    _, code = failure(clipped, taken, **INDEXED, ranges={"index": "n"}, dims={"n": 5000})
    assert "4999" in code


def test_an_index_with_no_range_is_told_of_ranges(check):
    with pytest.raises(IndexError, match=r"out of bounds.*ranges="):
        check(gather(lambda at, n: at), taken, **INDEXED)


@pytest.mark.parametrize(
    ("dtype", "bounds", "within"),
    [
        ("int8", (-128, 128), lambda v: (v.min(), v.max()) == (-128, 127)),
        ("int64", (-(2**63), 2**63), lambda v: (v.min(), v.max()) == (-(2**63), 2**63 - 1)),
        ("int32", range(9, 0, -4), lambda v: set(v) == {1, 5, 9}),
        ("float32", range(3), lambda v: set(v) == {0, 1, 2}),
        ("bfloat16", (0.9, 1), lambda v: 0.9 <= v.min() < v.max() < 1),
        ("int32", None, lambda v: 0 <= v.min() < 10 < 90 < v.max() <= 99),
        ("float32", None, lambda v: abs(v.mean()) < 0.2 and abs(v.std() - 1) < 0.2),
    ],
)
def test_the_values_drawn(check, kernel_of, dtype, bounds, within):
    seen = []
    same = kernel_of(lambda x: x, [dtype])
    check(same, lambda x: seen.append(x) or x, {"x": "300"}, ranges=bounds and {"x": bounds})
    assert seen
    assert all(map(within, seen))


@pytest.fixture
def exp_grad():
    @kernels.register("exp_grad", "xpu", dtypes=["float32", "float16"])
    def exp_grad(ctx, x, out, out_grad):
        return kernels.multiply(ctx, out, out_grad)

    return exp_grad


GRADIENT = lambda x, out, out_grad: np.exp(x) * out_grad, {"x": "n", "out_grad": "n"}


@pytest.mark.parametrize("precision", ["native", "float32"])
def test_a_gradient_gets_the_forward_output(check, exp_grad, precision):
    derived = {"out": lambda x: np.exp(x)}
    summary = check(exp_grad, *GRADIENT, derived=derived, precision=precision)
    assert summary.dtypes == ["float32", "float16"]


def test_a_wrong_gradient_fails_and_a_random_output_is_pointed_out(failure, exp_grad):
    problem, code = failure(exp_grad, *GRADIENT, derived={"out": lambda x: np.exp(-x)})
    assert "values={'out': [" in code
    assert "derived=" not in problem
    problem, _ = failure(exp_grad, GRADIENT[0], GRADIENT[1] | {"out": "n"})
    assert "'out' was drawn at random" in problem


def test_a_derived_index_keeps_its_type_and_sees_earlier_values(check):
    derived = {"x": lambda x: np.sort(x), "index": lambda x: np.argsort(x)}
    assert check(gather(lambda at, n: at), lambda x, index: x, {"x": "n"}, derived=derived).compared


def test_an_input_with_nan_is_not_taken_for_overwritten(check, kernel_of):
    derived = {"x": lambda x: np.where(x < 0, np.nan, x)}
    assert check(kernel_of(lambda x: x), lambda x: x, {"x": "n"}, derived=derived).compared


def add_first(count):
    @kernels.register("add_n", "xpu", dtypes=["float32"])
    def add_n(ctx, xs):
        out = xs[0]
        for x in xs[1:count]:
            out = kernels.add(ctx, out, x)
        return out

    return add_n


@pytest.mark.parametrize(
    "rule", [["n", "n", "1"], [(2,), "2", lambda: [2]], lambda count, n: [(n,)] * count]
)
def test_a_list_of_tensors(check, failure, rule):
    arguments = lambda xs: sum(xs), {"xs": rule}
    assert check(add_first(None), *arguments, ranges={"xs": (1, 2)}).compared
    _, code = failure(add_first(2), *arguments)
    assert "[(1,), (1,), (1,)]" in code or "[(2,), (2,), (2,)]" in code


def test_every_tensor_of_a_returned_list_is_compared(check, failure):
    @kernels.register("each", "xpu", dtypes=["float32"])
    def each(ctx, xs):
        return [kernels.relu(ctx, x) for x in xs]

    @kernels.register("nested", "xpu", dtypes=["float32"], outputs=["first", "outs"])
    def nested(ctx, xs):
        return xs[0], each(ctx, xs)

    def relus(xs):
        return [x.clip(0) for x in xs]

    shapes = {"xs": lambda count: [(i + 4,) for i in range(count)]}
    assert check(each, relus, shapes).uncompared == []
    assert check(nested, lambda xs: (xs[0], relus(xs)), shapes).uncompared == []
    assert "the reference gave 1" in failure(each, lambda xs: relus(xs[:1]), shapes)[0]
    assert "'outs[0]' differs" in failure(nested, lambda xs: (xs[0], xs), shapes)[0]
    assert "outs[1]" in failure(nested, lambda xs: (xs[0], relus(xs[:1])), shapes)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranges": {"xx": (0, 1)}}, "Did you mean 'x'"),
        ({"ranges": {"x": (0, "n - 1")}}, "use a function"),
        ({"ranges": {"x": (0, 1, 2)}}, r"must be \(low, high\)"),
        ({"ranges": {"x": (0, 1e6)}}, "float16 cannot hold"),
        ({"ranges": {"x": (0, np.inf)}}, "cannot hold"),
        ({"ranges": {"x": (0, 300)}, "dtypes": {"x": "int8"}}, "int8 cannot hold"),
        ({"derived": {"y": lambda x: x}}, "no input 'y'"),
        ({"derived": {"x": np.exp}}, "lambda x: np.exp"),
        ({"derived": {"x": lambda y: y}}, "takes 'y'"),
        ({"derived": {"x": lambda x: None}}, "must return real numbers"),
        ({"derived": {"x": lambda x: x[None]}}, "but `shapes` gives it"),
        ({"shapes": {"x": ["n", 3]}}, "mixes sizes and shapes"),
    ],
)
def test_a_wrong_rule_is_explained(check, kernel_of, options, message):
    with pytest.raises(InvalidArgument, match=message):
        check(kernel_of(np.positive, ["float16"]), lambda x: x, **{"shapes": {"x": "n"}} | options)


def test_any_case_is_reproduced(failure, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    @kernels.register("odd", "xpu", dtypes=["bfloat16"])
    def odd(ctx, x, *, limit, layout, scale):
        return x

    attrs = {"limit": -np.inf, "layout": Layout.NHWC, "scale": np.float32(2)}
    arguments = odd, lambda x, scale, **_: x * scale, {"x": "1000"}
    (file := tmp_path / "mine.toml").write_text('extends = "kunlun-r200"\n[l3]\nsize = "1MiB"\n')
    for device in file, load_spec(file), load_spec("kunlun-r200", {"l3.size": 0}):
        _, code = failure(*arguments, attrs=attrs, ranges={"x": (1, 2)}, devices=[device])
        assert "np.load(" in code
    assert "device='kunlun-r200'" in code
