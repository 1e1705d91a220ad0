"""A Paddle model: its inputs, its operators, and lowering it operation by operation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.models.builder import Builder
from xpusim.models.files import Declared, at_node, refuse_unsupported
from xpusim.models.graph import Argument, Value, flatten
from xpusim.models.paddle.legacy.translation import read_legacy_program
from xpusim.models.paddle.locations import is_legacy
from xpusim.models.paddle.lowering import Body, PaddleNode, is_lowered, is_users, lowering_of, plain
from xpusim.models.paddle.ops import LOWERINGS
from xpusim.models.paddle.parameters import Parameters
from xpusim.models.paddle.program import ABSENT, PARAMETER, Block, Operation, read_program, walk

_INPUTS, _OUTPUT = ("data", "feed"), "fetch"
# The input that each overwrites. A loop may read that again in its next round.
_OVERWRITTEN = {"assign_out_": 1, "increment_": 0, "set_value_": 0, "set_value_with_tensor_": 0}


class PaddleFile:
    def __init__(self, data: memoryview, path: Path) -> None:
        operations = (read_legacy_program if is_legacy(path) else read_program)(data, path)
        self._feeds = _by_name([each for each in operations if each.op in _INPUTS], "inputs")
        self._fetches = _by_name([each for each in operations if each.op == _OUTPUT], "outputs")
        self._steps = [each for each in operations if each.op not in (*_INPUTS, _OUTPUT)]
        if not self._fetches:
            raise InvalidArgument(
                f"{path} fetches no output, so it is no inference model; export it with "
                "paddle.jit.save or paddle.static.save_inference_model."
            )
        unsupported: dict[str, list[str]] = defaultdict(list)
        for step in walk(self._steps):
            if step.op not in LOWERINGS and step.op != PARAMETER and not is_users(step.written):
                unsupported[step.written].append(step.layer)
        refuse_unsupported(str(path), unsupported)
        self._parameters = Parameters(path)
        self._weights: dict[int, Value] = {}
        steps = list(walk(operations))
        levels = {x for each in steps if each.op == "dequantize_linear" for x in each.inputs[:1]}
        # Paddle 3.3 declares the values of `unique` as float32, and so all that follows from them.
        self._has_true_types = not any(each.op == "unique" for each in steps)
        for each in steps:
            if each.op == PARAMETER:
                holds_levels = each.outputs[0] in levels
                weight = self._parameters.declare(each.name, *each.tensor_type(), holds_levels)
                self._weights[each.outputs[0]] = weight
        self.inputs = {name: _declared(feed) for name, feed in self._feeds.items()}
        self.paths = [path, *self._parameters.paths()]

    def require_weights(self) -> None:
        self._parameters.require_file()

    def lower(self, builder: Builder, inputs: Mapping[str, Value]) -> dict[str, Value]:
        values: dict[int, Argument] = {ABSENT: None, **self._weights}
        values |= {feed.outputs[0]: inputs[name] for name, feed in self._feeds.items()}
        self._run(builder, self._steps, values)
        return {name: self._output(fetch, values) for name, fetch in self._fetches.items()}

    def _run(self, builder: Builder, steps: list[Operation], values: dict[int, Argument]) -> None:
        for step in (each for each in steps if each.op != PARAMETER):
            builder.layer = step.layer
            builder.written_as[step.layer] = step.written
            node = self._node(step, values)
            node.bodies = [self._body(builder, block, values) for block in step.blocks]
            with at_node(step.layer, step.written, flatten(node.inputs)):
                results = _lower(builder, node, step)
            values.update(zip(step.outputs, results, strict=False))
            if step.op in _OVERWRITTEN and (target := step.inputs[_OVERWRITTEN[step.op]]):
                values[target] = results[0]

    def _body(self, builder: Builder, block: Block, values: dict[int, Argument]) -> Body:
        def run(arguments: Sequence[Argument]) -> list[Argument]:
            values.update(zip(block.arguments, arguments, strict=True))
            self._run(builder, block.operations, values)
            return [values.get(number) for number in block.results]

        return Body(run, lambda: [values.get(number) for number in block.captured()])

    def _node(self, step: Operation, values: Mapping[int, Argument]) -> PaddleNode:
        for number in step.inputs:
            if number not in values:
                everything = [*walk(self._steps), *self._fetches.values()]
                maker = next(each for each in everything if number in each.outputs)
                raise Unimplemented(
                    f"Node '{step.layer}' reads output {maker.outputs.index(number)} of node "
                    f"'{maker.layer}' ({maker.written}), which is not supported; export the model "
                    "for inference, after model.eval()."
                )
        return PaddleNode(step.op, [values[number] for number in step.inputs], step.attrs)

    def _output(self, fetch: Operation, values: Mapping[int, Argument]) -> Value:
        node = self._node(fetch, values)
        with at_node(fetch.layer, fetch.op):
            value = node[0]
        is_typed = fetch.types and self._has_true_types
        if is_typed and (stated := fetch.tensor_type()[1]) is not value.dtype:
            raise InvalidArgument(
                f"The output '{fetch.name}' is declared as {stated}, but the program makes "
                f"{value.dtype}; export the model again."
            )
        return value


def _lower(builder: Builder, node: PaddleNode, step: Operation) -> list[Argument]:
    if is_lowered(step.op, step.written):
        results = lowering_of(node)(builder, node)
        return [results] if isinstance(results, Value) else results
    for each in flatten(node.inputs):
        plain(each)
    made = builder.ops(step.written, *node.inputs, **node.attrs)
    match step.types:
        case [{"#": "0.t_vec"}]:
            return [made]
    return list(made)


def _by_name(operations: list[Operation], what: str) -> dict[str, Operation]:
    named: dict[str, Operation] = {}
    for each in operations:
        first = named.setdefault(each.name, each)
        # A model that returns one tensor twice may fetch it twice under one name.
        if first is not each and not (each.inputs and first.inputs == each.inputs):
            raise InvalidArgument(f"Two {what} are called '{each.name}'; export the model again.")
    return named


def _declared(feed: Operation) -> Declared:
    dims, dtype = feed.tensor_type()
    return Declared(tuple(None if dim < 0 else dim for dim in dims), dtype)
