"""A tile kernel is a launch like any other: guards, streams, operators, models and the checker."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from xpusim import devices, kernels, reports, runner, testing
from xpusim.devices import Kind, enforce_not_null, enforce_success, xdnn
from xpusim.kernels import tiles as tl

BLOCK = 4


@tl.kernel
def scale(x, out, n, factor):
    i = tl.program_id(0) * BLOCK + tl.arange(BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) * factor, i < n)


def launch(ctx, x, out, n, factor=2.0):
    scale[tl.cdiv(n, BLOCK)](ctx, x, out, n, factor)


def kinds(ctx):
    return [finding.kind for finding in ctx.checks.findings]


def register(backend, count=lambda size: size, bias=0.0):
    @kernels.register("tile_scale", backend, dtypes=["float32", "float16"])
    def tile_scale(ctx, x, *, factor: float = 2.0):
        out = ctx.empty(x.shape, x.dtype)
        launch(ctx, x, out, count(x.size), factor + bias)
        return out

    return tile_scale


@pytest.mark.parametrize(("method", "level"), [("alloc_l3", "l3"), ("alloc", "gm")])
def test_it_hands_a_guards_buffer_to_a_primitive(method, level):
    ctx = devices.create("kunlun-r200")
    x, out = ctx.random(32), ctx.empty(32)
    with ctx.guard() as guard:
        scratch = enforce_not_null(getattr(guard, method)(32, x.dtype))
        launch(ctx, x, scratch, 32)
        enforce_success(xdnn.copy(ctx, scratch, out, 32))
    np.testing.assert_array_equal(out.numpy(), 2 * x.numpy())
    assert reports.summarize(ctx).launches[0].traffic[level].written_bytes >= 128


@pytest.mark.parametrize("values", [True, False])
def test_a_buffer_used_after_its_guard_is_found(values):
    ctx = devices.create("kunlun-r200", checks="collect", values=values)
    with ctx.guard() as guard:
        scratch = enforce_not_null(guard.alloc_l3(8, "float32"))
    launch(ctx, ctx.random(8), scratch, 8)
    assert kinds(ctx) == [Kind.USE_AFTER_GUARD]


@pytest.mark.parametrize(
    ("waits", "start", "found"), [(False, 0, [Kind.READ_WRITE_RACE]), (True, 0, []), (False, 8, [])]
)
def test_it_races_with_another_stream_only_on_what_it_touches(waits, start, found):
    ctx = devices.create("a100-sxm4-80g", checks="collect")
    x, middle, out, side = ctx.random(8), ctx.random(16), ctx.empty(8), ctx.stream("side")
    launch(ctx, x, middle, 8)
    if waits:
        side.wait(ctx.current_stream)
    with ctx.on(side):
        launch(ctx, middle.buffer + start, out, 8)
    assert kinds(ctx) == found


@pytest.mark.parametrize(
    ("backend", "device"), [("xpu", "kunlun-r200"), ("gpu", "t4"), ("cpu", "xeon-8380")]
)
def test_it_serves_as_a_node_of_a_model(backend, device):
    register(backend)
    nodes = [
        helper.make_node("Relu", ["x"], ["positive"]),
        helper.make_node("tile_scale", ["positive"], ["scaled"], domain="mine", factor=3.0),
        helper.make_node("Add", ["scaled", "x"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [5, 7]) for name in "xy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("mine", 1)]
    model = helper.make_model(helper.make_graph(nodes, "net", [x], [y]), opset_imports=opsets)
    values = np.linspace(-1, 1, 35, dtype=np.float32).reshape(5, 7)
    result = runner.run(model, device, inputs={"x": values})
    np.testing.assert_allclose(result.outputs["y"], 3 * values.clip(0) + values, rtol=1e-6)
    assert result.report.findings == []
    (tiled,) = (each for each in result.report.launches if each.kernel)
    assert (tiled.name, tiled.operator, tiled.kernel.programs) == ("scale", "tile_scale", 9)
    assert runner.estimate(model, device).latency_us == result.report.latency_us


def check(operator):
    return testing.check_kernel(
        operator,
        lambda x, factor: x * factor,
        {"x": "rows columns"},
        attrs={"factor": {0.5, 3.0}},
        devices=["kunlun-r200"],
        examples=5,
    )


def test_the_checker_passes_a_right_kernel():
    assert check(register("xpu")).dtypes == ["float32", "float16"]


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ({"count": lambda size: tl.cdiv(size, BLOCK) * BLOCK}, "out-of-bounds"),
        ({"count": lambda size: size // BLOCK * BLOCK}, "unwritten-output"),
        ({"bias": 1.0}, "logic"),
    ],
)
def test_the_checker_fails_a_wrong_one(bug, message):
    with pytest.raises(testing.KernelMismatch, match=message):
        check(register("xpu", **bug))
