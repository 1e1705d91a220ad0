"""An operator is recorded once, and what is remembered never changes an answer."""

import gc
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from graphs import A100, R200, Net

from xpusim import kernels, runner
from xpusim.kernels import Backend, dispatch
from xpusim.runner.models import forget_models


def chain(length, op="Tanh", **attrs):
    net = Net()
    y = net.input(1, 8, 64, 64)
    for _ in range(length):
        y = net.node(op, y, **attrs)
    return net, y


@pytest.fixture
def dispatched(monkeypatch):
    names, real = [], dispatch.dispatch

    def counting(ctx, name, args, kwargs):
        names.append(name)
        return real(ctx, name, args, kwargs)

    monkeypatch.setattr(dispatch, "dispatch", counting)
    return names


def test_like_nodes_call_their_operator_once_for_all_runs_and_sizes_of_l3(dispatched):
    net, y = chain(20)
    assert len(net.check(y, R200).launches) == 20
    for size in ("128 KiB", "1 MiB"):
        net.estimate(y, R200, overrides={"l3.size": size}, what_if=True).to_json()
    assert dispatched == ["tanh"]


@pytest.mark.parametrize("device", [R200, A100])
def test_a_remembered_model_gives_the_report_of_a_new_one(device):
    net = Net()
    y = net.Relu(net.batch_norm(net.conv(net.Relu(net.conv(net.input(2, 8, 32, 32))))))
    variants = [
        {},
        {"overrides": {"gm.bandwidth": "50 GB/s"}},
        {"overrides": {"l3.size" if device == R200 else "l2.size": "64 KiB"}},
        {"precision": "float16"},
        {"on_cpu": ["relu"]},
        {"no_pass": ["all"]},
    ]
    remembered = [net.estimate(y, device, **each).to_json() for each in variants]
    assert len(set(remembered)) == len(variants)
    for options, text in zip(variants, remembered, strict=True):
        forget_models()
        assert net.estimate(y, device, **options).to_json() == text


def test_a_rewritten_file_is_read_again(tmp_path):
    path, x = tmp_path / "model.onnx", np.ones((1, 4), np.float32)
    for gain in (2.0, 3.0):
        net = Net()
        onnx.save(net.model(net.Mul(net.input(1, 4), gain)), path)
        (y,) = runner.run(path, R200, inputs={"x0": x}).outputs.values()
        assert y.tolist() == [[gain] * 4]


def register_knot():
    """A user's operator that leaves a temporary in a cycle, which only the collector can end."""

    @kernels.register("knot", Backend.XPU, dtypes=["float32"])
    def knot(ctx, x):
        cycle = {"temporary": kernels.call(ctx, "tanh", x)}
        cycle["self"] = cycle
        return kernels.call(ctx, "relu", cycle["temporary"])


def test_an_estimate_follows_a_users_kernel_that_keeps_state():
    @kernels.register("prepared", Backend.XPU, dtypes=["float32"])
    def prepared(ctx, x):
        if not hasattr(ctx, "table"):
            ctx.table = kernels.call(ctx, "exp", x)
        return kernels.call(ctx, "relu", x)

    net, y = chain(2, "prepared", domain="own")
    assert [each.name for each in net.estimate(y, R200).launches] == ["exp", "relu", "relu"]


def test_a_view_that_a_users_kernel_returns_keeps_its_order():
    @kernels.register("swap", Backend.XPU, dtypes=["float32"])
    def swap(ctx, x):
        return x.permute([1, 0])

    net = Net()
    x = net.input(values=np.arange(9, dtype=np.float32).reshape(3, 3))
    y = net.Flatten(net.node("swap", x, domain="own"), axis=0)
    result = net.run(y, R200)
    assert result.outputs[y].tolist() == [[0, 3, 6, 1, 4, 7, 2, 5, 8]]
    assert net.estimate(y, R200).launches == result.report.launches


def test_the_two_zeros_are_different_attributes():
    for zero, infinity in ((0.0, np.inf), (-0.0, -np.inf)):
        net = Net()
        y = net.Reciprocal(net.Pad(net.input(2), np.array([1, 0]), zero))
        assert net.run(y, R200, checks=False).outputs[y][0] == infinity


def test_a_remembered_model_holds_no_large_weights():
    net = Net()
    weights = net.noise(256, 256, 3, 3)
    weights[:, 0, 0, 0] = 1e4  # an outlier, for which the unrounded levels are kept
    y = net.Conv(net.input(1, 256, 4, 4), weights)
    proto = net.model(y)
    runner.estimate(proto, R200)
    tracemalloc.start()
    runner.run(proto, R200)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.5 * weights.nbytes  # the model's own bytes are its key


@pytest.mark.parametrize("op", ["Tanh", "knot"])
@pytest.mark.parametrize("disturbance", ["eager collector", "no collector", "profiler"])
def test_a_models_memory_depends_on_neither_the_collector_nor_a_profiler(op, disturbance):
    register_knot()
    net, y = chain(6, op, domain="own" * (op == "knot"))
    thresholds, frames = gc.get_threshold(), []
    forget_models()
    try:
        if disturbance == "profiler":
            # A user's own frame would keep its variables, in a cycle or not.
            sys.setprofile(lambda frame, *_: frames.append(frame) if op == "Tanh" else None)
        else:
            gc.set_threshold(disturbance == "eager collector")
        report = net.run(y, R200, l3_plan="none").report
    finally:
        sys.setprofile(None)
        gc.set_threshold(*thresholds)
    # The input, a node's operand and its result, and any temporary.
    assert report.memory["gm"].peak_bytes == (3 + (op == "knot")) * 8 * 64 * 64 * 4
