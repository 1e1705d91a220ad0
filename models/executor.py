"""Running a graph on a context, through the registry, as any other program does."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xpusim.devices import Context
from xpusim.devices.allocator import Place
from xpusim.devices.checks.contents import forget_layout
from xpusim.devices.copies import upload_held
from xpusim.devices.planned import follow, holding
from xpusim.kernels.dispatch import call
from xpusim.kernels.transforms import tensors_in
from xpusim.memory import Tensor
from xpusim.memory.sites import MODEL_SITE, Site
from xpusim.memory.strides import Strided
from xpusim.models.evaluation import evaluate_each
from xpusim.models.files import at_node
from xpusim.models.graph import RESHAPE, Graph, Node, Value, map_args
from xpusim.numerics.arrays import Array


class Placement(NamedTuple):
    """Where one node's tensors go, in the order it asks for them, and where its L3 scratch does."""

    tensors: Sequence[Place] = ()
    scratch_offset: int | None = 0


class Execution:
    """Each tensor is freed after its last reader. `evaluator` computes the weights."""

    def __init__(self, ctx: Context, graph: Graph, file: str, evaluator: Context) -> None:
        self._ctx = ctx
        self.graph = graph
        self._file = file
        self._evaluator = evaluator
        self.tensors: dict[Value, Tensor] = {}

    def steps(self, placements: Mapping[Node, Placement]) -> Iterator[Node]:
        """Upload, then run. Each node is yielded while its inputs and outputs are in `tensors`."""
        graph, tensors = self.graph, self.tensors
        held = (*graph.weights(), *graph.inputs)
        arrays = dict(evaluate_each(self._evaluator, held)) if self._ctx.device.values else {}
        for value in held:
            with self._at(value.name, None):
                tensors[value] = self._hold(value, arrays.pop(value, None))
        upload_held(self._ctx.device, list(tensors.values()))
        for value, tensor in tensors.items():
            tensor.buffer.allocation.unrounded = value.unrounded
        kept = {*tensors, *graph.outputs.values()}
        last_reader = {value: node for node in graph.nodes for value in node.inputs}
        for node in graph.nodes:
            follow(self._ctx, *placements.get(node, Placement()))
            with self._at(node.layer, node.layer), at_node(node.layer, node.op):
                tensors.update(zip(node.outputs, self._call(node), strict=True))
            yield node
            for value in (*node.inputs, *node.outputs):
                if last_reader.get(value, node) is node and value not in kept:
                    tensors.pop(value, None)

    def outputs(self) -> dict[str, Tensor]:
        return {name: self.tensors[value] for name, value in self.graph.outputs.items()}

    def _hold(self, value: Value, values: Array | None) -> Tensor:
        if values is not None:
            # A kernel that wrongly writes to an input must not spoil the caller's copy.
            values = values if value.constant and value.cached is None else values.copy()
        return holding(self._ctx, value.name, value.shape, value.dtype, values)

    def _call(self, node: Node) -> list[Tensor]:
        operands = map_args(node.args, self.tensors.__getitem__)
        if node.op == RESHAPE and "strides" in node.attrs:
            results = [self.tensors[node.inputs[0]].as_strided(Strided(**node.attrs))]
        elif node.op == RESHAPE:
            results = [self.tensors[node.inputs[0]].reshape(node.output.shape)]
        else:
            results = tensors_in(call(self._ctx, node.op, *operands, **node.attrs))
        if node.op in (RESHAPE, "transpose"):
            # The model means its axes as they now stand, whatever they meant before.
            results = [forget_layout(results[0])]
        return results

    @contextmanager
    def _at(self, name: str, layer: str | None) -> Iterator[None]:
        trace = self._ctx.device.trace
        token, trace.layer = MODEL_SITE.set(Site(f"{self._file}, node {name}", 0)), layer
        try:
            yield
        finally:
            MODEL_SITE.reset(token)
            trace.layer = None
