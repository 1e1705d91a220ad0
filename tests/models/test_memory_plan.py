"""What a report says of memory: by hand, against the trace, and against other estimates."""

import re

import onnx
import pytest
from small_models import dense, external, model, node, normal

from xpusim import runner
from xpusim.configs import XpusimError, load_spec
from xpusim.devices import ResourceExhausted
from xpusim.runner.models import ModelJob
from xpusim.sim import costs, l3_planning
from xpusim.sim.timeline import schedule
from xpusim.studies.architectures import build

KIB, MIB = 2**10, 2**20
RESNET = build("resnet18", "batch", 64)


def skipping():
    """x is 16 KiB; a, b and c are 32 KiB, and y is 8 KiB. a is read again after b."""
    nodes = [
        node("MatMul", ["x", "w1"], ["a"], "up"),
        node("Sin", ["a"], ["b"], "sin"),
        node("Div", ["a", "b"], ["c"], "div"),
        node("MatMul", ["c", "w2"], ["y"], "down"),
    ]
    return model(nodes, {"x": [64, 64]}, {"w1": normal(64, 128), "w2": normal(128, 32)})


def decoder():
    """Its mask is expanded to the batch, so the folded weight grows as activations do."""
    nodes = [
        node("Gather", ["table", "ids"], ["h"], "embed"),
        node("Transpose", ["h"], ["keys"], "keys", perm=[0, 2, 1]),
        node("MatMul", ["h", "keys"], ["scores"], "scores"),
        node("Shape", ["scores"], ["shape"]),
        node("Expand", ["causal", "shape"], ["mask"]),
        node("Add", ["scores", "mask"], ["masked"], "mask"),
        node("Softmax", ["masked"], ["weights"], "softmax"),
        node("MatMul", ["weights", "h"], ["context"], "context"),
        node("Add", ["context", "positions"], ["y"], "positions"),
    ]
    shapes = {"table": [1024, 64], "causal": [1, 512, 512], "positions": [1, 512, 64]}
    weights = {name: external(name, shape, "absent") for name, shape in shapes.items()}
    return model(nodes, {"ids": (["batch", 512], onnx.TensorProto.INT64)}, weights)


def test_a_small_graph_by_hand():
    report = runner.estimate(skipping(), "a100-sxm4-80g")
    held = [(each.name, each.weight_bytes, each.activation_bytes) for each in report.model.layers]
    assert held == [
        ("up", 32 * KIB, (16 + 32) * KIB),
        ("sin", 0, (16 + 2 * 32) * KIB),
        ("div", 0, (16 + 3 * 32) * KIB),
        ("down", 16 * KIB, (16 + 32 + 8) * KIB),
    ]
    totals = report.model.weight_bytes, report.model.activation_bytes, report.model.scratch_bytes
    assert totals == (48 * KIB, 112 * KIB, 0)
    assert report.memory["gm"].peak_bytes == 160 * KIB


def test_scratch_and_l3_by_hand():
    """A product on an XPU finds each operand's maximum, in a buffer that takes 64 bytes of L3."""
    report = runner.estimate(skipping(), "kunlun-k200", no_pass=["all"])
    assert [each.scratch_bytes for each in report.model.layers] == [128, 0, 0, 128]
    inside = [32 * KIB + 128, 64 * KIB, 96 * KIB, 32 * KIB + 128]
    assert [each.l3_bytes for each in report.model.layers] == inside
    assert report.memory["l3"].peak_bytes == 96 * KIB
    assert report.memory["gm"].peak_bytes == (48 + 16 + 8) * KIB


@pytest.mark.parametrize(
    ("device", "l3_bytes", "l3_plan"),
    [
        *(("kunlun-r200", 200 * KIB, name) for name in ("none", "paddle", "best")),
        ("kunlun-k200", 0, "best"),
        ("a100-sxm4-80g", None, "best"),
        ("xeon-8380", None, "best"),
    ],
)
def test_the_planned_peaks_are_those_of_the_trace(device, l3_bytes, l3_plan):
    spec = load_spec(device, {} if l3_bytes is None else {"l3.size": l3_bytes})
    options = {"dims": {"batch": 2}, "l3_plan": l3_plan, "what_if": False}
    plan = ModelJob(RESNET, spec, options, values=False).plan
    memory, usage = runner.estimate(RESNET, spec, **options).memory, plan.usage()
    outside = max(each.activations + each.scratch - each.in_l3 for each in usage)
    assert memory["gm"].peak_bytes == plan.weight_bytes + outside
    if l3_bytes:
        assert memory["l3"].peak_bytes == max(each.in_l3 for each in usage) > 0


@pytest.mark.parametrize(
    ("size", "phrases"),
    [
        ("120KiB", ["by 40 KiB: at layer 'div' it needs 160 KiB", "first runs out at layer 'sin'"]),
        ("40KiB", ["by 120 KiB", "The weights alone do not fit; try --precision float16"]),
    ],
)
def test_a_model_that_does_not_fit_says_by_how_much_and_where(xpusim, size, phrases):
    onnx.save(skipping(), "m.onnx")
    result = xpusim("estimate", "m.onnx", "-d", "t4", "--set", f"gm.size={size}")
    assert (result.status, result.out) == (2, "")
    assert all(phrase in result.err for phrase in phrases), result.err
    assert xpusim("estimate", "m.onnx", "-d", "t4", "--set", "gm.size=1MiB").status == 0


def test_an_empty_weight_sets_no_limit_to_the_batch():
    proto = model([node("Neg", ["x"], ["y"])], {"x": [1, 4]}, {"w": normal(1, 0)}, ["y", "w"])
    assert runner.estimate(proto).model.largest_batch > 10**6


def test_weights_that_do_not_fit_need_not_exist():
    with pytest.raises(ResourceExhausted, match=r"by 49.43 GiB.*weights alone"):
        runner.estimate(dense(external("w", [2**17, 2**17], "absent")), "t4")


@pytest.mark.parametrize("device", ["kunlun-k200", "t4"])
@pytest.mark.parametrize("proto", [RESNET, decoder()], ids=["resnet", "decoder"])
def test_the_largest_batch_fits_and_the_next_does_not(proto, device):
    def estimate(batch, what_if=False):
        return runner.estimate(proto, device, dims={"batch": batch}, what_if=what_if)

    most = estimate(1, what_if=True).model.largest_batch
    assert estimate(most).findings == []
    assert estimate(1).model.largest_batch <= most
    for batch in (most + 1, 16 * most):
        with pytest.raises(XpusimError, match=r"does not fit|split the batch") as refusal:
            estimate(batch)
        advised = re.search(r"largest batch that fits is ([\d,]+)", str(refusal.value))[1]
        assert int(advised.replace(",", "")) == most


@pytest.mark.parametrize("settings", [{}, {"host.stack": "lite"}])
def test_the_l3_curve_agrees_with_estimates_at_its_sizes(settings):
    def estimate(l3_bytes, what_if):
        overrides = settings | {"l3.size": l3_bytes}
        return runner.estimate(RESNET, dims={"batch": 16}, overrides=overrides, what_if=what_if)

    curve = estimate(MIB, True).model.l3_curve
    assert len(curve) >= 5
    assert curve[0].latency_us > curve[-1].latency_us
    for point in curve:
        assert point.latency_us == pytest.approx(estimate(point.l3_bytes, False).latency_us, 0.01)


def fanning(count):
    """A Split into parts of different sizes, and a Concat that reads the second of them twice."""
    parts, sizes = [f"p{i}" for i in range(count)], [4096 * (i + 1) for i in range(count)]
    nodes = [node("Split", ["x", "s"], parts), node("Concat", [*parts, "p1"], ["y"], axis=0)]
    proto = model(nodes, {"x": [sum(sizes)]}, {"s": sizes})
    return ModelJob(proto, load_spec("kunlun-r200"), {"no_pass": ["views"]}, values=False).plan


def test_each_of_many_operands_saves_what_the_whole_launch_would():
    plan = fanning(9)
    for item in range(9):
        nbytes, expected = plan.problem.items[item].nbytes, 0
        for _, each, _, _ in schedule(plan.program.trace).counted():
            moved = tuple(
                f._replace(level="l3") if f.nbytes == nbytes else f for f in each.operands
            )
            expected += costs.estimate_cost(each.machine, each.task.work, moved).seconds
        assert plan.problem.seconds({item}) == pytest.approx(expected, rel=1e-9)
        assert plan.problem.seconds({item}) < plan.problem.seconds(())


def test_pricing_many_operands_takes_work_in_proportion(monkeypatch):
    counts = []

    def counting(requests):
        counts[-1] += sum(len(operands) for _, _, operands, _ in requests)
        return costs.estimate_placements_batch(requests)

    monkeypatch.setattr(l3_planning, "estimate_placements_batch", counting)
    for operands in (10, 100):
        counts.append(0)
        list(fanning(operands).problem.terms)
    assert 0 < counts[1] <= 12 * counts[0]
