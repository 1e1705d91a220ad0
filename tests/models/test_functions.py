"""Local functions and nested graphs: their attributes, and the limits on writing them out."""

import numpy as np
import pytest
from onnx import helper, numpy_helper, parser
from small_models import assert_close, graph, model, node, normal, reference

from xpusim import runner
from xpusim.devices import Unimplemented
from xpusim.models.onnx import functions
from xpusim.runner.models import forget_models

X = np.float32([-1, 2])
HEAD = '<domain: "l", opset_import: ["": 18, "l": 1]>'
LEAKY = "A <a: float = 0.25> (p) => (q) { q = LeakyRelu <alpha: float = @a> (p) }"
HANDS_ON = "(p) => (q) { q = l.A <a: float = @b> (p) }"
BRANCHES = """B (p) => (q) {
    c = Constant <value = bool {1}> ()
    q = If (c) <then_branch = t () => (float[2] r) { r = l.A(p) },
                else_branch = e () => (float[2] s) { s = Neg(p) }>
}"""


def parsed(body, *definitions):
    head = '<ir_version: 10, opset_import: ["": 18, "l": 1]> g (float[2] x) => (float[2] y)'
    return parser.parse_model(f"{head} {{ {body} }}" + "".join(HEAD + each for each in definitions))


def run(proto):
    return runner.run(proto, "xeon-8380", inputs={"x": X}, what_if=False).outputs["y"]


@pytest.mark.parametrize(
    ("body", "outer", "slope"),
    [
        ("y = l.A(x)", None, 0.25),
        ("y = l.A <a = 0.5> (x)", None, 0.5),
        ("t = l.A <a = 0.5> (x) y = l.A(t)", None, 0.125),
        ("y = l.B(x)", "B (p) => (q) { q = l.A(p) }", 0.25),
        ("y = l.B(x)", f"B <b: float = 0.75> {HANDS_ON}", 0.75),
        ("y = l.B(x)", f"B <b> {HANDS_ON}", 0.25),
        ("t = l.B <b = 0.5> (x) y = l.B(t)", f"B <b> {HANDS_ON}", 0.125),
        ("y = l.B(x)", BRANCHES, 0.25),
        ("y = l.B(x)", "B <b> (p) => (q) { q = LeakyRelu <alpha: float = @b> (p) }", 0.01),
    ],
)
def test_an_attribute_that_a_call_leaves_out_takes_its_default(body, outer, slope):
    assert_close(run(parsed(body, LEAKY, *filter(None, [outer]))), np.float32([-slope, 2]))


def test_a_default_may_be_a_tensor():
    proto = parsed(
        "y = l.A(x)", "A (p) => (q) { w = Constant <value: tensor = @w> () q = Mul(p, w) }"
    )
    weight = helper.make_attribute("w", numpy_helper.from_array(normal(2)))
    proto.functions[0].attribute_proto.append(weight)
    assert_close(run(proto), reference(proto, x=X))


def calling(levels, times, leaf="q = Neg(p)"):
    """Each function calls the one before it once or twice."""
    call = "q = l.F{0}(p)" if times == 1 else "t = l.F{0}(p) q = l.F{0}(t)"
    bodies = [leaf, *(call.format(level) for level in range(levels))]
    definitions = (f"F{level} (p) => (q) {{ {body} }}" for level, body in enumerate(bodies))
    return parsed(f"y = l.F{levels}(x)", *definitions)


def doubling_a_graph(levels):
    """One call at each level, which hands on a graph that holds the last one twice."""
    branch = "r = If (c) <then_branch: graph = @g, else_branch: graph = @g>"
    definitions = [f"F0 <g> (c) => (r) {{ {branch} }}"] + [
        f"F{level + 1} <g> (c) => (q) {{ q = l.F{level} <g = w () => (r) {{ {branch} }}> (c) }}"
        for level in range(levels)
    ]
    return parsed(f"y = l.F{levels} <g = w () => (r) {{ r = Neg(x) }}> (x)", *definitions)


@pytest.mark.parametrize(
    "proto",
    [
        calling(30, 2),
        calling(40, 2, leaf=""),
        calling(12, 2, leaf=f"q = Constant <value_ints = {[1] * 50_000}> ()"),
        doubling_a_graph(30),
    ],
    ids=["calls", "empty calls", "long attributes", "graphs"],
)
def test_a_huge_expansion_is_refused_before_it_is_made(proto):
    with pytest.raises(Unimplemented, match="expand to more than 100,000 nodes"):
        runner.estimate(proto, "t4")


def test_the_limit_on_nodes_is_exact(monkeypatch):
    monkeypatch.setattr(functions, "MAX_EXPANDED_NODES", 8)
    assert_close(run(calling(3, 2)), X)
    monkeypatch.setattr(functions, "MAX_EXPANDED_NODES", 7)
    forget_models()
    with pytest.raises(Unimplemented, match="more than 7 nodes"):
        run(calling(3, 2))


def test_calls_go_a_hundred_deep():
    assert_close(run(calling(99, 1)), -X)
    with pytest.raises(Unimplemented, match="more than 100 deep"):
        run(calling(100, 1))


def nested(levels, size):
    """Ifs around a sum with a constant of `size` ones. Built in place, since a copy is parsed."""
    proto = model([], {"x": [2]}, {"c": np.array(True)}, ["y"])
    inner, name = proto.graph, "y"
    for level in range(levels):
        other = graph([node("Neg", ["x"], [f"e{level}"])], outputs=[f"e{level}"])
        empty = graph([], outputs=[f"t{level}"])
        inner.node.append(node("If", ["c"], [name], else_branch=other, then_branch=empty))
        inner, name = inner.node[0].attribute[1].g, f"t{level}"
    ones = numpy_helper.from_array(np.ones(size, np.float32))
    inner.node.append(node("Constant", [], ["w"], value=ones))
    inner.node.extend([node("ReduceMax", ["w"], ["m"]), node("Add", ["x", "m"], [name])])
    return proto


@pytest.mark.parametrize("size", [1, 1000])
def test_graphs_nest_fifteen_deep(size):
    assert_close(run(nested(15, size)), X + 1)
    for levels in (16, 20, 40):
        with pytest.raises(Unimplemented, match="nests graphs more than 15 deep"):
            run(nested(levels, size))


@pytest.mark.parametrize("levels", [16, 40])
def test_nesting_counts_what_functions_expand_to(levels):
    first = "F0 (p) => (q) { q = Neg(p) }"
    wrappers = (
        BRANCHES.replace("B (", f"F{level + 1} (").replace("l.A", f"l.F{level}")
        for level in range(levels)
    )
    with pytest.raises(Unimplemented, match="nests graphs more than 15 deep"):
        run(parsed(f"y = l.F{levels}(x)", first, *wrappers))
