"""A latency is called validated only where work of its kind, type and size was scored."""

import csv
from itertools import pairwise
from math import log

import pytest

from xpusim import kernels
from xpusim.configs import builtin_names, load_spec
from xpusim.runner import Shaped, estimate
from xpusim.sim import Gemm, Streaming
from xpusim.sim.trust import Trust

A100 = "a100-pcie-40g"
SQUARE = (4096, 4096)


def job(operator, device=A100, dtype="float32", attrs=None, overrides=None, **shapes):
    inputs = {
        name: shape if isinstance(shape, Shaped) else Shaped(shape, dtype)
        for name, shape in shapes.items()
    }
    return estimate(operator, device, inputs=inputs, attrs=attrs or {}, overrides=overrides or {})


def bases(report):
    return {report.latency_basis, *(launch.basis for launch in report.launches)}


def width(report):
    low, high = report.latency_range_us
    return log(high / low)


@pytest.mark.parametrize(
    ("operator", "shapes"),
    [
        ("add", {"x": SQUARE, "y": SQUARE}),
        ("softmax", {"x": SQUARE}),
        ("matmul", {"x": SQUARE, "y": SQUARE}),
    ],
)
def test_measured_work_is_validated(operator, shapes):
    assert bases(job(operator, **shapes)) == {"validated"}


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("topk", {"x": SQUARE, "attrs": {"k": 4096}}),
        ("cumsum", {"x": SQUARE}),
        ("sum", {"x": SQUARE}),
        ("erf", {"x": SQUARE}),
        ("gather", {"x": SQUARE, "index": Shaped((4096,), "int64")}),
        ("softmax", {"x": SQUARE, "attrs": {"axis": 0}}),
        ("add", {"x": SQUARE, "y": (4096,)}),
        ("add", {"x": SQUARE, "y": SQUARE, "dtype": "int32"}),
        ("add", {"x": (4,), "y": (4,)}),
        ("matmul", {"x": SQUARE, "y": SQUARE, "dtype": "float64"}),
        ("matmul", {"x": SQUARE, "y": SQUARE, "attrs": {"tf32": True}}),
        ("matmul", {"x": (4, 2**22), "y": (2**22, 4)}),
        ("conv2d", {"x": (8, 64, 56, 56), "filter": (64, 64, 3, 3)}),
    ],
)
def test_another_kind_type_or_size_is_not(operator, options):
    report = job(operator, **options)
    assert bases(report) == {"extrapolated"}
    assert "measured only on other work" in " ".join(str(report).split())


@pytest.mark.parametrize("name", ["mine", "add", "matmul"])
@pytest.mark.parametrize("is_product", [False, True])
def test_a_users_own_launch_is_not_validated_whatever_it_is_called(name, is_product):
    def main(ctx):
        a, b, out = ctx.random(SQUARE), ctx.random(SQUARE), ctx.empty(SQUARE)
        work = Gemm(4096, 4096, 4096, a.dtype) if is_product else Streaming(a.size, a.dtype)
        ctx.submit(name, work=work, reads={"a": a, "b": b}, writes={"out": out}, compute=print)

    assert bases(estimate(main, A100)) == {"extrapolated"}


@pytest.mark.parametrize(("rows", "basis"), [(1, "validated"), (4096, "extrapolated")])
def test_the_reports_basis_follows_where_its_time_goes(rows, basis):
    def main(ctx):
        kernels.call(ctx, "cumsum", ctx.random((rows, 4096)))
        kernels.softmax(ctx, ctx.random(SQUARE))

    report = estimate(main, A100)
    assert [launch.basis for launch in report.launches] == ["extrapolated", "validated"]
    assert report.latency_basis == basis
    assert "was not measured on cumsum" in str(report)


def test_a_stack_that_the_card_was_not_measured_under_counts_where_its_time_shows():
    def add(rows, stack):
        shapes = dict.fromkeys("xy", (rows, 1024))
        return job("add", overrides={"host.stack": stack}, **shapes)

    assert add(1024, "eager").latency_basis == "validated"
    small, large = add(1024, "synchronous"), add(2**16, "synchronous")
    assert (small.latency_basis, small.launches[0].basis) == ("extrapolated", "validated")
    assert large.latency_basis == "validated"
    assert width(small) > 1.5 * width(large)


def test_a_stacks_own_kernel_is_validated_under_that_stack_alone():
    def norm(stack):
        overrides = {"host.stack": stack}
        return job("rms_norm", "a100-sxm4-80g", "float16", overrides=overrides, x=(1024, 4096))

    assert (norm("serving").latency_basis, norm("native").latency_basis) == (
        "validated",
        "extrapolated",
    )


def test_a_range_widens_with_each_unknown():
    def relu(device, operator="relu", **overrides):
        return job(operator, device, overrides=overrides, x=(1024, 1024))

    widths = [
        width(relu(A100)),
        width(relu("a40")),
        width(relu("a40", **{"host.stack": "eager"})),
        width(relu("a40", **{"host.stack": "eager", "architecture": "unheard-of"})),
        width(relu("a40", "erf", **{"host.stack": "eager", "architecture": "unheard-of"})),
    ]
    assert all(later > earlier + 0.05 for earlier, later in pairwise(widths))


def test_a_card_that_throttles_hard_has_a_wider_range_for_long_products():
    shapes = dict.fromkeys("xy", (8192, 8192))
    hot, cool = (job("matmul", "l4", overrides={"power": w}, **shapes) for w in ("72 W", "900 W"))
    assert width(hot) > width(cool) + 0.05


def test_independent_unknowns_add_as_squares():
    trust = Trust("extrapolated", 2**-3, 2**3).widened(2**4)
    assert (trust.low, trust.high) == pytest.approx((2**-5, 2**5))


def test_no_device_lists_a_type_that_it_was_not_measured_in(shared):
    names = ("gemm", "conv2d", "memory_bound", "more/quantised_gemm")
    files = [shared / "measurements" / f"{name}.csv" for name in names]
    rows = (row for file in files for row in csv.DictReader(file.read_text().splitlines()))
    measured = {(row["device"], row["dtype"]) for row in rows}
    listed = {
        (name, scored.dtype)
        for name in builtin_names()
        for scored in load_spec(name).accuracy.scored or ()
    }
    assert listed
    assert listed <= measured


def test_a_users_kernel_under_a_measured_name_is_not_validated():
    assert bases(job("relu", x=SQUARE)) == {"validated"}

    @kernels.register("relu", kernels.Backend.GPU, dtypes=["float32"])
    def relu(ctx, x):
        out, work = ctx.empty(x.shape), Streaming(x.size, x.dtype)
        ctx.submit("relu", reads={"x": x}, writes={"y": out}, work=work, compute=lambda x, y: None)
        return out

    assert bases(job("relu", x=SQUARE)) == {"extrapolated"}


@pytest.mark.parametrize(
    ("attrs", "basis"),
    [
        ({"strides": [2, 2]}, "validated"),
        ({"strides": [7, 7]}, "extrapolated"),
        ({"dilations": [8, 8]}, "extrapolated"),
    ],
)
def test_only_measured_windows_are_validated(attrs, basis):
    report = job("conv2d", "v100-sxm2", attrs=attrs, x=(8, 64, 224, 224), filter=(64, 64, 3, 3))
    assert bases(report) == {basis}


@pytest.mark.parametrize(
    ("overrides", "basis"),
    [
        ({"sm.count": "108"}, "validated"),
        ({"sm.count": "54"}, "extrapolated"),
        ({"host.slowdown": 50}, "extrapolated"),
    ],
)
def test_an_override_that_changes_the_time_ends_validation(overrides, basis):
    overrides = overrides | {"host.stack": "eager"}
    assert job("matmul", overrides=overrides, x=(2048,) * 2, y=(2048,) * 2).latency_basis == basis


def test_a_product_in_a_type_that_nothing_measured_is_new_work():
    low, high = job("matmul", dtype="float64", x=SQUARE, y=SQUARE).latency_range_us
    assert high / low >= 4
