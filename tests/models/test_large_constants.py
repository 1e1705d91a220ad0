"""Constants that a small file expands to: what is computed, and what is refused."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from onnx import numpy_helper
from small_models import assert_close, model, node, normal

from xpusim import runner
from xpusim.devices import InvalidArgument, ResourceExhausted, Unimplemented
from xpusim.models import evaluation

ONE = np.int64([1])
# Ways to make `c`, which holds n integers whose least is 1.
MAKERS = {
    "ConstantOfShape": lambda n: (
        node("ConstantOfShape", ["n"], ["c"], value=numpy_helper.from_array(ONE)),
        {"n": ONE * n},
    ),
    "Range": lambda n: (node("Range", ["a", "n", "a"], ["c"]), {"a": 1, "n": n + 1}),
    "Expand": lambda n: (node("Expand", ["a", "n"], ["c"]), {"a": ONE, "n": ONE * n}),
    "Tile": lambda n: (node("Tile", ["a", "n"], ["c"]), {"a": ONE, "n": ONE * n}),
    "Pad": lambda n: (node("Pad", ["a", "n", "b"], ["c"]), {"a": ONE, "n": [0, n], "b": 1}),
}


def using(maker, n, *nodes):
    """The nodes have the least of the constant, as the integer `m` and the float `f`."""
    first, weights = MAKERS[maker](n)
    least = [node("ReduceMin", ["c"], ["m"]), node("Cast", ["m"], ["f"], to=1)]
    return model([first, *least, *nodes], {"x": [1]}, weights | {"pads": [1, 1]})


@pytest.fixture
def _little_memory():
    runner.estimate(using("Range", 2, node("Reshape", ["x", "m"], ["y"])), "t4")  # for its imports
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


@pytest.mark.usefixtures("_little_memory")
@pytest.mark.parametrize("n", [10**8, 10**11])
@pytest.mark.parametrize("maker", ["Range", "Pad"])
def test_a_shape_from_a_huge_constant_is_refused(maker, n):
    with pytest.raises(Unimplemented, match="over the limit of 16 MiB") as error:
        runner.estimate(using(maker, n, node("Reshape", ["x", "m"], ["y"])), "t4")
    assert "xpusim estimate" not in str(error.value)


@pytest.mark.usefixtures("_little_memory")
@pytest.mark.parametrize("n", [10**8, 10**11])
@pytest.mark.parametrize("maker", ["ConstantOfShape", "Expand", "Tile"])
@pytest.mark.parametrize(
    ("pick", "shape"),
    [
        (node("ReduceMax", ["c"], ["p"]), (4,)),
        (node("Slice", ["c", "from", "to"], ["p"]), (4, 4)),
    ],
)
def test_a_shape_from_a_huge_fill_needs_no_fill(maker, n, pick, shape):
    first, weights = MAKERS[maker](n)
    nodes = [first, pick, node("Add", ["p", "to"], ["s"]), node("Expand", ["x", "s"], ["y"])]
    proto = model(nodes, {"x": [1]}, weights | {"from": ONE, "to": ONE * 3})
    assert runner.run(proto, "t4").outputs["y"].shape == shape


@pytest.mark.parametrize("given", [False, True], ids=["weight", "input"])
def test_a_shape_may_follow_from_a_large_stored_tensor(given):
    table = np.zeros(2**22 + 1, np.float32)
    table[-1] = 5
    nodes = [
        node("Cast", ["t"], ["wide"], to=7),
        node("ReduceMax", ["wide"], ["s"]),
        node("Expand", ["x", "s"], ["y"]),
    ]
    inputs = {"x": normal(1), "t": table}
    weights = {} if given else {"t": inputs.pop("t")}
    proto = model(nodes, {name: [each.size] for name, each in inputs.items()}, weights)
    assert runner.estimate(proto, "t4", inputs=inputs).outputs["y"].shape == [5]


def test_a_large_stored_tensor_may_not_be_expanded_far():
    nodes = [
        node("Tile", ["t", "n"], ["c"]),
        node("ReduceMax", ["c"], ["s"]),
        node("Expand", ["x", "s"], ["y"]),
    ]
    proto = model(nodes, {"x": [1]}, {"t": np.ones(2**20, np.int64), "n": ONE * 9})
    with pytest.raises(Unimplemented, match="over the limit of 64"):
        runner.estimate(proto, "t4")


def test_a_shape_may_follow_from_a_constant_at_the_limit():
    proto = using("Range", 2**21, node("Reshape", ["x", "m"], ["y"]))
    assert runner.run(proto, "t4").outputs["y"].shape == (1,)


@pytest.mark.usefixtures("_little_memory")
def test_many_tensors_under_the_limit_are_limited_together():
    names = ["c", *(f"c{i}" for i in range(20))]
    chain = [node("Abs", [a], [b]) for a, b in pairwise(names)]
    last = [node("ReduceMin", names[-1:], ["s"]), node("Reshape", ["x", "s"], ["y"])]
    with pytest.raises(Unimplemented, match="together are over the limit of 256 MiB"):
        runner.estimate(using("Tile", 2**21, *chain, *last), "t4")


def test_a_list_of_sizes_is_limited():
    with pytest.raises(InvalidArgument, match="the limit is 65,536 numbers"):
        runner.estimate(using("Tile", 10**6, node("Reshape", ["x", "c"], ["y"])), "t4")


USES = {
    "operand": [node("Add", ["x", "f"], ["y"])],
    "bound": [node("Clip", ["x", "f"], ["y"])],
    "filling": [node("Pad", ["x", "pads", "f"], ["y"])],
    "pattern": [node("Add", ["x", "f"], ["t"]), node("Mul", ["t", "x"], ["y"])],
}


@pytest.mark.usefixtures("_little_memory")
@pytest.mark.parametrize("use", USES)
def test_an_estimate_computes_no_huge_constant_that_decides_no_shape(use):
    assert runner.estimate(using("Range", 10**8, *USES[use]), "t4").launches


@pytest.mark.usefixtures("_little_memory")
@pytest.mark.parametrize("maker", MAKERS)
def test_a_run_is_refused_before_it_folds_what_this_machine_cannot_hold(maker):
    with pytest.raises(ResourceExhausted, match="Running small needs about"):
        runner.run(using(maker, 10**13, *USES["operand"]), "t4")


@pytest.mark.usefixtures("_little_memory")
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_the_depth_of_a_volume_is_limited(op):
    proto = model(
        [node(op, ["x", "w"], ["y"])], {"x": [1, 1, 10**9, 1, 1]}, {"w": normal(*[1] * 5)}
    )
    with pytest.raises(InvalidArgument, match="over the limit of 2,097,152"):
        runner.estimate(proto, "a100-sxm4-80g")


def test_weights_that_are_cut_from_one_constant_compute_it_once(monkeypatch):
    whole, parts, computed = normal(4, 20_000), list("abcd"), []
    nodes = [
        node("Neg", ["w"], ["n"]),
        node("Split", ["n"], parts),
        node("Sum", ["x", *parts], ["y"]),
    ]
    compute = evaluation.compute_node
    monkeypatch.setattr(
        evaluation, "compute_node", lambda *args: computed.append(args[1].op) or compute(*args)
    )
    result = runner.run(model(nodes, {"x": [1]}, {"w": whole}), "t4", inputs={"x": np.float32([0])})
    assert_close(result.outputs["y"], -whole.sum(0, keepdims=True))
    assert computed == ["neg", "split"]
