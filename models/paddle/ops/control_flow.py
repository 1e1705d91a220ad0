"""Branches and loops."""

from xpusim.devices import InvalidArgument
from xpusim.kernels.enforce import enforce
from xpusim.memory.dtypes import bool_
from xpusim.models.builder import Builder
from xpusim.models.decisions import holds, repeat
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, Results, literal, lowers, tensors_behind


@lowers("if")
def branch(b: Builder, node: PaddleNode) -> Results:
    enforce(len(node.bodies) == 2, "It must have two blocks; export the model again.")
    return node.bodies[0 if holds(b, node[0]) else 1].run([])


@lowers("while")
def loop(b: Builder, node: PaddleNode) -> Results:
    enforce(len(node.bodies) == 1, "It must have one block; export the model again.")
    body, carried = node.bodies[0], node.inputs[1:]

    def advance(number: int, _: Value) -> Value:
        condition, *carried[:] = body.run(carried)
        if not isinstance(condition, Value):
            raise InvalidArgument("Its block gives no condition; export the model again.")
        return condition

    repeat(b, advance, lambda: tensors_behind([*carried, *body.captured()]), node[0])
    return carried


@lowers("legacy.decide")
def decide(b: Builder, node: PaddleNode) -> Value:
    return literal(b, holds(b, node[0]), bool_)


@lowers("legacy.select")
def select(b: Builder, node: PaddleNode) -> Results:
    index, choices = b.decided(node[0], 0, "the input that it selects"), node.inputs[1:]
    enforce(0 <= index < len(choices), f"It has no input {index}, but {len(choices)} in all.")
    return [choices[index]]
