"""The kinds of finding that random programs do not reach, each beside its innocent twin."""

import numpy as np
import pytest

from xpusim import devices, kernels, memory, sim
from xpusim.devices import FindingError, FindingWarning, eigen, enforce_success, xdnn


def kinds(ctx):
    ctx.checks.finish()
    return [finding.kind for finding in ctx.checks.findings]


@pytest.fixture(params=[True, False], ids=["run", "estimate"])
def ctx(request):
    return devices.create("kunlun-r200", checks="collect", values=request.param)


def apply(ctx, function, x):
    source = ctx.to_device(x)
    out = ctx.empty(source.shape, source.dtype, name="out")
    ctx.submit(
        "apply",
        reads={"x": source},
        writes={"y": out},
        work=sim.Streaming(out.size, out.dtype),
        compute=lambda x, y: np.copyto(y, function(x)),
    )
    return out


@pytest.mark.parametrize(
    "use",
    [
        lambda ctx, null: xdnn.constant(ctx, null, 4, 0),
        lambda ctx, null: null + 1,
        lambda ctx, null: null.view(4),
        lambda ctx, null: ctx.copy(null, ctx.random(4)),
        lambda ctx, null: ctx.submit(
            "k", writes={"y": null}, work=sim.Streaming(4, memory.float32), compute=print
        ),
    ],
)
def test_an_unchecked_null(use):
    ctx = devices.create("kunlun-r200", {"l3.size": 0})
    with pytest.raises(FindingError, match=r"null-pointer.*'tile'") as caught, ctx.guard() as guard:
        use(ctx, guard.alloc_l3(4, "float32", "tile"))
    assert caught.value.finding.location.file == __file__


def test_a_checked_null_is_clean(ctx):
    with ctx.guard() as guard:
        pointer = guard.alloc_l3(2**25, "float32") or guard.alloc(4, "float32")
        enforce_success(xdnn.constant(ctx, pointer, 4, 0))
    assert (pointer.level, kinds(ctx)) == ("gm", [])


@pytest.mark.parametrize(
    ("shape", "route", "expected"),
    [
        ((1, 4, 5, 3), "direct", ["layout-mismatch"]),
        ((1, 4, 5, 3), "copy", ["layout-mismatch"]),
        ((1, 4, 5, 3), "transpose", []),
        ((1, 4, 5, 1), "direct", []),
        ((1, 1, 1, 3), "direct", []),
    ],
)
def test_nhwc_read_as_nchw(ctx, shape, route, expected):
    x, (n, h, w, c) = ctx.random(shape, layout="NHWC"), shape
    image, columns = x if route == "direct" else ctx.empty(x.size), ctx.empty(x.size)
    if route == "copy":
        ctx.copy(image, x)
    elif route == "transpose":
        enforce_success(xdnn.transpose(ctx, x, image, shape, (0, 3, 1, 2)))
    enforce_success(xdnn.im2col(ctx, image, columns, n, c, h, w, (1, 1), (1, 1), (0, 0), (1, 1)))
    assert kinds(ctx) == expected


def test_blocked_data_read_as_plain():
    cpu = devices.create("xeon-8380")
    x = cpu.random((1, 16, 2, 2), layout="nChw8c")
    with pytest.raises(FindingError, match="as NCHW, but it holds a blocked"):
        kernels.transfer_layout(cpu, x.with_layout("NCHW"), dst_layout="NHWC")


def test_a_transpose_may_not_work_in_place_but_a_cast_may(ctx):
    x = ctx.random((4, 4))
    eigen.cast(ctx, x, x.buffer.reinterpret("int32").view((4, 4)))
    assert kinds(ctx) == []
    x = ctx.random((4, 4))
    enforce_success(xdnn.transpose(ctx, x, x, (4, 4), (1, 0)))
    assert kinds(ctx) == ["overlap"]


def test_an_operator_must_write_all_of_its_result(ctx):
    @kernels.register("most", "xpu", dtypes=["float32"])
    def most(ctx, x):
        out = ctx.empty(x.shape)
        ctx.copy(out.buffer.view(7), x.buffer.view(7))
        return out

    most(ctx, ctx.random(10))
    assert kinds(ctx) == ["unwritten-output"]
    assert "3 elements, from 7 on, were never written" in ctx.checks.findings[0].message


def test_foreign_memory():
    xpu, other = devices.create("kunlun-r200"), devices.create("kunlun-r200")
    with pytest.raises(FindingError, match="host-pointer"):
        xdnn.constant(xpu, np.zeros(4, "f4"), 4, 0)
    with pytest.raises(FindingError, match="wrong-device"):
        xdnn.constant(xpu, other.empty(4), 4, 0)


@pytest.mark.parametrize(("offset", "expected"), [(1, ["misaligned"]), (4, [])])
def test_a_launch_can_ask_for_alignment(ctx, offset, expected):
    y, work = ctx.empty(8).buffer + offset, sim.Streaming(4, memory.float32)
    ctx.submit("k", writes={"y": y}, work=work, compute=lambda y: y.fill(0), alignment=16)
    assert kinds(ctx) == expected


@pytest.mark.parametrize(("card", "floats"), [("k200", 4), ("r200", 6), ("p800", 12)])
def test_a_max_buffer_follows_the_generation(card, floats):
    ctx = devices.create(f"kunlun-{card}", checks="collect", values=False)
    enforce_success(xdnn.findmax(ctx, ctx.random(32), ctx.empty(floats), 32))
    assert kinds(ctx) == []
    enforce_success(xdnn.findmax(ctx, ctx.random(32), ctx.empty(floats - 1), 32))
    assert kinds(ctx) == ["short-max-buffer"]


def test_saturation_is_a_warning():
    ctx = devices.create("kunlun-r200")
    x, y = ctx.to_device(np.float32([0.5, -2, 1, 4])), ctx.empty(4, "int16")
    enforce_success(xdnn.quantization(ctx, x, y, 4, ctx.to_device(np.full(6, 4, "f4"))))
    with pytest.warns(FindingWarning, match="int16-saturation: 2 of 4 values"):
        enforce_success(xdnn.quantization(ctx, x, y, 4, ctx.to_device(np.ones(6, "f4"))))
    assert y.numpy().tolist() == [16384, -32767, 32767, 32767]
    assert ctx.checks.errors == []


@pytest.mark.parametrize(
    ("x", "function", "warned"),
    [
        (np.float32([1, -1]), np.sqrt, True),
        (np.float32([1, 0]), np.log, True),
        (np.float16([1, 300]), np.square, True),
        (np.float16([1, 300]), lambda x: -x * x, True),
        (np.float32([1, np.nan]), np.sqrt, False),
        (np.float32([1, -np.inf]), lambda x: x + 1, False),
        (np.float32([1, 0]), lambda x: np.where(x > 0, x, -np.inf), False),
        (np.float32([-np.inf, -np.inf]), lambda x: x - x.max(), True),
    ],
)
def test_only_the_first_non_finite_value_warns_and_masks_are_fine(x, function, warned):
    ctx = devices.create("kunlun-r200", checks="collect")
    out = apply(ctx, function, x)
    ctx.copy(ctx.empty(2, out.dtype), out)
    found = [(each.kind, each.severity, each.launch) for each in ctx.checks.findings]
    assert found == [("non-finite", "warning", "apply")] * warned


@pytest.mark.parametrize(
    ("count", "bits", "overflows"), [(2**31 - 1, 32, False), (2**31, 32, True), (2**31, 64, False)]
)
def test_int32_overflow_is_found_from_shapes(count, bits, overflows):
    gpu = devices.create("a100-sxm4-80g", checks="collect", values=False)
    y = gpu.empty(count)
    gpu.submit("k", writes={"y": y}, work=sim.Streaming(1, y.dtype), compute=print, index_bits=bits)
    assert kinds(gpu) == ["int32-overflow"] * overflows


@pytest.mark.parametrize("value", [0, 2**31 - 1, -(2**31), 2**31, -(2**31) - 1, 2**32 + 5])
def test_int32_wraps_as_c_does(ctx, value):
    wrapped = int(np.int64(value).astype(np.int32))
    assert ctx.int32(value) == wrapped
    assert kinds(ctx) == ["int32-overflow"] * (wrapped != value)


@pytest.mark.parametrize(
    ("dtype", "rtol"), [("float64", 1e-9), ("float32", 2e-5), ("float16", 2e-3), ("int32", 0)]
)
def test_expect_allows_the_documented_error(dtype, rtol):
    ctx = devices.create("kunlun-r200")
    y = ctx.to_device(np.array([100, 0], dtype))
    ctx.expect(y, [100, 90 * rtol])
    with pytest.raises(FindingError, match=r"wrong-result.*1 of 2 elements; the worst, at \[1\]"):
        ctx.expect(y, [100, 110 * rtol or 1])
    ctx.expect(y, [100, 1], atol=1)
    with pytest.raises(FindingError, match=r"has shape \[2\]"):
        ctx.expect(y, [[100, 0]])


def test_an_estimate_never_calls_a_reference(ctx):
    calls = []
    ctx.expect(ctx.to_device(np.ones(3, "f4")), lambda: calls.append(1) or np.ones(3))
    assert len(calls) == ctx.device.values


@pytest.mark.parametrize(
    ("precision", "expected"), [("native", ["quantization-loss", "wrong-result"]), ("float32", [])]
)
def test_full_precision_removes_quantisation(precision, expected):
    ctx = devices.create("kunlun-r200", checks="collect", precision=precision)
    x = np.float32([1000, 0.01]).reshape(1, 1, 1, 2)
    weights = x.reshape(2, 1, 1, 1)
    y, _ = kernels.xpu_conv2d(ctx, ctx.to_device(x), ctx.to_device(weights))
    ctx.expect(y, x * weights.reshape(1, 2, 1, 1), rtol=1e-5, atol=0)
    assert kinds(ctx) == expected
