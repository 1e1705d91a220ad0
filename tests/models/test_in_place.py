"""Caches and scatters write only what changes, and nothing that is still needed."""

import numpy as np
import pytest
from graphs import A100, R200, XEON, Net

from xpusim import devices, kernels, runner
from xpusim.devices import InvalidArgument

DEVICES = [R200, A100, XEON]
CACHE, TOKEN = (2, 4, 255, 32), (2, 4, 1, 32)
CACHE_BYTES, TOKEN_BYTES = 4 * np.prod(CACHE), 4 * np.prod(TOKEN)


def written(report):
    return report.memory["gm"].written_bytes


def is_noted(report):
    return any("--no-pass in-place" in note for note in report.notes)


def decode_step(n):
    q, k, v = (n.input(*TOKEN) for _ in range(3))
    return n.Attention(q, k, v, None, n.input(*CACHE), n.input(*CACHE), outputs=3)


def joined(n):
    return [n.Concat(n.input(*CACHE), n.input(*TOKEN), axis=2)]


def joined_between_reshapes(n):
    past = n.Reshape(n.input(*CACHE), [8, 255, 32])
    new = n.Transpose(n.input(32, 1, 8))
    return [n.Reshape(n.Concat(past, new, n.Neg(new), axis=1), [2, 4, 257, 32])]


def scattered_rows(n):
    index = n.input(values=np.array([[1, 2, 9], [0, 3, -1]]))
    return [n.ScatterND(n.input(*CACHE), index, n.input(2, 32))]


def scattered_elements(n):
    index = n.input(values=np.full((1, 1, 1, 8), 9))
    return [n.ScatterElements(n.input(*CACHE), index, n.input(1, 1, 1, 8), axis=2, reduction="add")]


def scattered_twice(n):
    (first,) = scattered_rows(n)
    return [n.ScatterND(n.Reshape(first, [-1, 32]), np.array([[5]]), n.input(1, 32))]


def scattered_as_pytorch_exports(n):
    moved = n.Transpose(n.input(*CACHE), perm=[2, 0, 1, 3])
    out = n.ScatterND(moved, n.input(values=np.array([[9]])), n.input(1, 2, 4, 32))
    return [n.Transpose(out, perm=[1, 2, 0, 3]), n.Slice(out, [9], [10])]


def scattered_for_each_item(n):
    moved = n.Transpose(n.input(*CACHE), perm=[0, 2, 1, 3])
    index = n.input(values=np.array([[0, 5], [1, 9]]))
    out = n.ScatterND(moved, index, n.input(2, 4, 32), reduction="add")
    return [n.Transpose(out, perm=[0, 2, 1, 3])]


UPDATES = [
    *(decode_step, joined, joined_between_reshapes, scattered_rows, scattered_elements),
    *(scattered_twice, scattered_as_pytorch_exports, scattered_for_each_item),
]


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("device", DEVICES)
def test_a_cache_is_held_once_and_not_copied(update, device):
    n = Net(opset=23)
    outputs, caches = update(n), 2 if update is decode_step else 1
    given = {name: array.copy() for name, array in n.inputs.items()}
    report = n.check(outputs, device, l3_plan="none")
    np.testing.assert_equal(n.inputs, given)
    assert is_noted(report)
    assert written(report) <= 5 * TOKEN_BYTES
    assert report.model.activation_bytes < (caches + 0.1) * CACHE_BYTES
    assert n.estimate(outputs, device, l3_plan="none").latency_us == report.latency_us
    off = n.estimate(outputs, device, no_pass=["in-place"])
    assert not is_noted(off)
    assert off.model.activation_bytes >= 2 * caches * CACHE_BYTES


@pytest.mark.parametrize("update", [joined, scattered_rows, scattered_as_pytorch_exports])
def test_a_cache_keeps_its_type_at_another_precision(update):
    n = Net()
    assert written(n.check(update(n)[0], A100, precision="float16")) <= 5 * TOKEN_BYTES


def test_a_model_can_be_fed_its_own_cache_again():
    n = Net()
    (out,) = scattered_elements(n)
    model = runner.Model(n.model(out), A100, what_if=False)
    first = model.run(n.inputs).outputs[out]
    second = model.run(n.inputs | {"x1": first}).outputs[out]
    np.testing.assert_array_equal(first, n.reference(out)[out])
    np.testing.assert_allclose(second - first, first - n.inputs["x1"], atol=1e-6)


def bump(n, x, updates=None):
    return n.ScatterND(x, np.array([[1]]), updates or n.input(1, 8), reduction="add")


@pytest.mark.parametrize("device", DEVICES)
def test_an_intermediate_is_overwritten_after_its_last_reader(device):
    n = Net()
    x = n.Relu(n.input(8, 8))
    y = n.Add(n.Neg(x), bump(n, x))
    report = n.check(y, device, layer_errors=True)
    assert [each.name for each in report.launches][2:] == ["scatter_nd", "add"]
    assert {each.added_error for each in report.model.layers} == {0}


def read_later_as_a_view(n, x):
    view = n.Transpose(x)
    return [n.Add(bump(n, x), view)]


STILL_NEEDED = {
    "read later": lambda n, x: [n.Add(bump(n, x), x)],
    "a view is read later": read_later_as_a_view,
    "returned": lambda n, x: [x, bump(n, x)],
    "a reshape is returned": lambda n, x: [n.Flatten(x, axis=0), bump(n, x)],
    "the updates lie in it": lambda n, x: [bump(n, x, n.Slice(x, [0], [1]))],
    "a weight": lambda n, x: [bump(n, n.noise(8, 8))],
    "a broadcast": lambda n, x: [bump(n, n.Expand(n.input(1, 8), [8, 8]))],
}


@pytest.mark.parametrize("case", STILL_NEEDED)
def test_what_is_still_needed_is_not_overwritten(case):
    n = Net()
    outputs = STILL_NEEDED[case](n, n.Relu(n.input(8, 8)))
    model = runner.Model(n.model(*outputs), A100, what_if=False)
    for _ in range(2):
        result = model.run(n.inputs)
        assert not result.report.findings
        np.testing.assert_equal(dict(result.outputs), n.reference(*outputs))


def test_other_concatenations_are_copies():
    n = Net()
    x = n.input(8, 8)
    alike = n.Concat(n.input(4, 8), n.input(4, 8), axis=0)
    also_read = n.Concat(x, n.ReduceMax(x, [0]), axis=0)
    not_returned = n.Relu(n.Concat(n.input(8, 8), n.input(1, 8), axis=0))
    assert not is_noted(n.check([alike, also_read, not_returned], A100))


def test_append_refuses_what_does_not_fit():
    ctx = devices.create(A100)
    with pytest.raises(InvalidArgument, match="take 3 positions, and x has only 2"):
        kernels.call(ctx, "append", ctx.random((2, 4)), [ctx.random((3, 4))])


def test_the_shared_models_write_one_token(shared):
    folder, dims = shared / "known-faults/models", {"batch": 64, "seq": 1, "past": 4095}
    report = runner.estimate(folder / "llama8b.onnx", "h100-sxm", dims=dims, what_if=False)
    cache_bytes = 32 * 2 * 64 * 8 * 4096 * 128 * 2
    assert report.model.activation_bytes == pytest.approx(cache_bytes, rel=0.01)
    assert written(report) < 0.02 * cache_bytes
    for device in DEVICES:
        assert written(runner.estimate(folder / "scat.onnx", device)) == 8 * 128 * 2
