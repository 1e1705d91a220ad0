"""Running a graph on a context, from its operators' recordings."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap

import numpy as np

from xpusim.devices import Context
from xpusim.devices.checks.contents import forget_layout
from xpusim.devices.copies import holding, upload_held
from xpusim.memory import Tensor
from xpusim.memory.allocation import Allocation
from xpusim.memory.allocators import PlanKey, PlannedL3
from xpusim.memory.origins import GIVEN_ORIGIN, Origin, Site, attributed_to
from xpusim.memory.placement import Strategy
from xpusim.models.files import at_node
from xpusim.models.graph import HIDDEN, RESHAPE, Graph, Node, Value, map_args
from xpusim.models.recording import (
    MAX_READ_RUNS,
    Recorder,
    Recording,
    call_operator,
    release_unreferenced,
)
from xpusim.models.replay import replay
from xpusim.numerics.arrays import Array
from xpusim.sim.trace import LayerEnd, LayerStart, ModelStart, TensorInfo

_LAYER_END = LayerEnd()


class Execution:
    """One run of a graph, which frees each buffer after its last reader.

    Operators are called again only if some recording cannot stand in for its operator: a user's
    kernel must compute its own values, and may then leave anything in memory.
    """

    def __init__(
        self,
        ctx: Context,
        graph: Graph,
        file: str,
        recorder: Recorder,
        recordings: Sequence[Recording],
        *,
        only_replays: bool = False,
        written_as: Mapping[str, str] | None = None,
    ) -> None:
        self._ctx, self._file, self._recorder = ctx, file, recorder
        self.graph, self._recordings, self._written_as = graph, recordings, written_as or {}
        self._replays = only_replays or all(each.repeatable for each in recordings)
        self.tensors: dict[Value, Tensor] = {}
        # The value that each buffer was first made for.
        self.owners: dict[int, Value] = {}
        self._holders: Counter[Allocation] = Counter()
        self._seen_by_users: set[Allocation] = set()

    def steps(
        self,
        arrays: dict[Value, Array],
        inputs: Mapping[str, TensorInfo],
        batch: int | None = None,
        strategy: Strategy = "none",
        offsets: Mapping[PlanKey, int] | None = None,
    ) -> Iterator[Node]:
        """Upload the weights and inputs, whose `arrays` it takes over, then run.

        Each node is yielded while its inputs and outputs are in `tensors`. Without `offsets`, the
        context keeps its allocator.
        """
        ctx, graph, log = self._ctx, self.graph, self._ctx.device.log
        held = self._upload(arrays)
        weights = {value: number for value, number in held.items() if value not in graph.inputs}
        context, numbers = ctx.memory.context, tuple(weights.values())
        log.record(ModelStart(context, strategy, inputs, batch, numbers, self._written_as))
        policy = PlannedL3(ctx.device.gm, ctx.memory.l3, offsets or {})
        if offsets is not None:
            ctx.memory.allocator = policy
        ctx.checks.max_read_runs = MAX_READ_RUNS
        outputs = set(graph.outputs.values())
        last_reader = {value: node for node in graph.nodes for value in node.inputs}
        for node, recording in zip(graph.nodes, self._recordings, strict=True):
            read = tuple([weights[value] for value in node.inputs if value in weights])
            log.record(
                LayerStart(node.layer, None if node.op == RESHAPE else node.op, node.fused, read)
            )
            policy.next_step()
            self._run(node, recording)
            log.record(_LAYER_END)
            yield node
            for value in (*node.inputs, *node.outputs):
                is_last = last_reader.get(value, node) is node
                if is_last and value not in held and value not in outputs:
                    self._let_go(value)
        for value in held:
            if value not in outputs:
                self._let_go(value)

    def outputs(self) -> dict[str, Tensor]:
        named = self.graph.outputs.items()
        return {name: self.tensors[value] for name, value in named if not name.startswith(HIDDEN)}

    def _upload(self, arrays: dict[Value, Array]) -> dict[Value, int]:
        ctx, held = self._ctx, {}
        token = GIVEN_ORIGIN.set(Origin())
        try:
            for value in (*self.graph.weights(), *self.graph.inputs):
                GIVEN_ORIGIN.set(Origin(self._site(value.name)))
                tensor = ctx.memory.tensor(value.shape, value.dtype, None, value.name, "gm")
                self._hold(value, holding(tensor, _with_room(value, arrays.pop(value, None))))
                held[value] = tensor.buffer.allocation.number
        finally:
            GIVEN_ORIGIN.reset(token)
        upload_held(ctx.device, list(starmap(_given_part, self.tensors.items())))
        for value, tensor in self.tensors.items():
            if value.unrounded:
                tensor.buffer.allocation.unrounded = arrays.pop(value.unrounded, None)
        return held

    def _run(self, node: Node, recording: Recording) -> None:
        ctx, origin = self._ctx, Origin(self._site(node.layer), node.layer)
        with attributed_to(origin.site, origin.layer), at_node(node.layer, node.op):
            if self._replays or node.op == RESHAPE:
                operands = [self.tensors[value] for value in node.inputs]
                results = replay(ctx, recording, operands, [v.name for v in node.outputs], origin)
            else:
                results = self._call(node)
        if node.op in (RESHAPE, "transpose") and ctx.checks.enabled:
            # The model means its axes as they now stand, whatever they meant before.
            results = [forget_layout(results[0])]
        elif node.op == "transpose":
            results[0].format = None
        for value, tensor in zip(node.outputs, results, strict=True):
            self._hold(value, tensor)

    def _call(self, node: Node) -> list[Tensor]:
        ctx, log, system = self._ctx, self._ctx.device.log, self._ctx.device.system
        first, user_calls = log.next_buffer, system.user_calls
        operands, built_in = (
            map_args(node.args, self.tensors.__getitem__),
            self._recorder.is_built_in(node.op),
        )
        results = call_operator(ctx, node.op, operands, node.attrs, built_in)
        for value, tensor in zip(node.outputs[::-1], results[::-1], strict=True):
            if (allocation := tensor.buffer.allocation).number >= first and allocation.live:
                log.rename(allocation, value.name)
        if system.user_calls != user_calls:
            seen = (*results, *map(self.tensors.__getitem__, node.inputs))
            self._seen_by_users.update(each.buffer.allocation for each in seen)
        return results

    def _hold(self, value: Value, tensor: Tensor) -> None:
        self.tensors[value] = tensor
        self._holders[tensor.buffer.allocation] += 1
        self.owners.setdefault(tensor.buffer.allocation.number, value)

    def _let_go(self, value: Value) -> None:
        if value not in self.tensors:
            return  # a node has read it twice
        allocation = self.tensors.pop(value).buffer.allocation
        self._holders[allocation] -= 1
        if self._holders[allocation] == 0 and allocation.live:
            if allocation in self._seen_by_users:
                release_unreferenced(self._ctx, [allocation])
            else:
                self._ctx.device.log.release(allocation)

    def _site(self, name: str) -> Site:
        return Site(f"{self._file}, node {name}", 0)


def _with_room(value: Value, given: Array | None) -> Array | None:
    if given is None or value.filled is None:
        return given
    whole = np.zeros(value.shape, given.dtype)
    whole[tuple(map(slice, value.filled))] = given.reshape(value.filled)
    return whole


def _given_part(value: Value, tensor: Tensor) -> Tensor:
    if value.filled is None:
        return tensor
    return tensor.as_strided(tensor.strided._replace(shape=value.filled))
