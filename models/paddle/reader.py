"""A Paddle model: its inputs, its operators, and lowering it operation by operation."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.models.builder import Builder
from xpusim.models.files import Declared, at_node, refuse_unsupported
from xpusim.models.graph import Argument, Value, flatten
from xpusim.models.paddle.legacy.translation import read_legacy_program
from xpusim.models.paddle.locations import is_legacy
from xpusim.models.paddle.lowering import PaddleNode, is_lowered, is_users
from xpusim.models.paddle.ops import LOWERINGS
from xpusim.models.paddle.parameters import Parameters
from xpusim.models.paddle.program import ABSENT, PARAMETER, Operation, read_program

_INPUTS, _OUTPUT = ("data", "feed"), "fetch"


class PaddleFile:
    def __init__(self, data: memoryview, path: Path) -> None:
        operations = (read_legacy_program if is_legacy(path) else read_program)(data, path)
        self._feeds = _by_name([each for each in operations if each.op in _INPUTS], "inputs")
        self._fetches = _by_name([each for each in operations if each.op == _OUTPUT], "outputs")
        self._steps = [each for each in operations if each.op not in (*_INPUTS, _OUTPUT, PARAMETER)]
        if not self._fetches:
            raise InvalidArgument(
                f"{path} fetches no output, so it is no inference model; export it with "
                "paddle.jit.save or paddle.static.save_inference_model."
            )
        unsupported: dict[str, list[str]] = defaultdict(list)
        for step in self._steps:
            if step.op not in LOWERINGS and not is_users(step.written):
                unsupported[step.written].append(step.layer)
        refuse_unsupported(str(path), unsupported)
        self._parameters = Parameters(path)
        self._weights: dict[int, Value] = {}
        for each in operations:
            if each.op == PARAMETER:
                weight = self._parameters.declare(each.name, *each.tensor_type())
                self._weights[each.outputs[0]] = weight
        self.inputs = {name: _declared(feed) for name, feed in self._feeds.items()}
        self.paths = [path, *self._parameters.paths()]

    def require_weights(self) -> None:
        self._parameters.require_file()

    def lower(self, builder: Builder, inputs: Mapping[str, Value]) -> dict[str, Value]:
        values: dict[int, Argument] = {ABSENT: None, **self._weights}
        values |= {feed.outputs[0]: inputs[name] for name, feed in self._feeds.items()}
        for step in self._steps:
            builder.layer = step.layer
            node = self._node(step, values)
            with at_node(step.layer, step.written, flatten(node.inputs)):
                values.update(zip(step.outputs, _lower(builder, node, step), strict=False))
        return {name: self._output(fetch, values) for name, fetch in self._fetches.items()}

    def _node(self, step: Operation, values: Mapping[int, Argument]) -> PaddleNode:
        for number in step.inputs:
            if number not in values:
                everything = [*self._steps, *self._fetches.values()]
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
        if fetch.types and (stated := fetch.tensor_type()[1]) is not value.dtype:
            raise InvalidArgument(
                f"The output '{fetch.name}' is declared as {stated}, but the program makes "
                f"{value.dtype}; export the model again."
            )
        return value


def _lower(builder: Builder, node: PaddleNode, step: Operation) -> list[Argument]:
    if is_lowered(step.op, step.written):
        results = LOWERINGS[node.op](builder, node)
        return [results] if isinstance(results, Value) else results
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
