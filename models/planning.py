"""A program's plan for the memories of one device, and running it to that plan."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.devices import Context
from xpusim.memory import Tensor
from xpusim.models.accuracy import LayerComparison, LayerError
from xpusim.models.evaluation import evaluate, evaluate_each
from xpusim.models.graph import Graph, Value
from xpusim.models.program import Program
from xpusim.numerics.arrays import Array
from xpusim.sim.l3_planning import StepUsage, l3_capacity

# Host bytes for each byte of an activation, or of the largest weight: widened temporaries.
_WORKING_COPIES = 6


class MemoryPlan:
    """The `offsets` in L3 of a program's items, for one spec."""

    def __init__(self, program: Program, spec: DeviceSpec) -> None:
        self.program, self.spec, self.demand = program, spec, program.demand
        self.problem, self.weights = self.demand.problem, program.graph.weights()
        self.weight_bytes = sum(self.demand.weights.values())
        self.offsets: dict[int, int] = {}
        if (capacity := l3_capacity(spec)) is not None and program.refusal is None:
            self.offsets = self.demand.plan(capacity, program.settings.l3_plan)
        self.errors: dict[str, LayerError] = {}
        self._kept: dict[Value, Array] | None = None

    def usage(self) -> list[StepUsage]:
        return self.demand.usage(self.offsets)

    def host_bytes(self, compare: bool) -> int:
        """About how much of this machine's memory a run takes."""
        working = max(usage.activations + usage.scratch for usage in self.usage())
        # A weight may be folded from constants that are far larger than it is.
        nodes = self.program.lowered.nodes
        folded = (value for node in nodes for value in node.inputs if value.constant)
        working += max((value.nbytes for value in (*self.weights, *folded)), default=0)
        return (self.weight_bytes + _WORKING_COPIES * working) * (3 if compare else 1)

    def keep_weights(self) -> None:
        """Compute them now, for every run to come."""
        arrays = self._computed(self.weights)
        self._kept = {value: np.require(array, None, ["C", "A", "W"]) for value, array in arrays}

    def without_weights(self) -> "MemoryPlan":
        plan = copy(self)
        plan._kept = None
        return plan

    def run(
        self,
        ctx: Context,
        inputs: Sequence[Value] = (),
        progress: Callable[[int, int], None] | None = None,
        compare: bool = False,
    ) -> dict[str, Tensor]:
        """`inputs` give the values of the graph's. With `compare`, it also fills `errors`."""
        program, graph = self.program, self.program.graph
        execution, comparison = program.execution(ctx), None
        if compare:
            reference = program.reference()
            steps = reference.steps(self._arrays(reference.graph, inputs, None), program.inputs)
            comparison = LayerComparison(graph, reference, steps, program.recorder.evaluator)
        steps = execution.steps(
            self._arrays(graph, inputs, self._kept) if ctx.device.values else {},
            program.inputs,
            program.batch,
            program.settings.l3_plan,
            self.demand.by_request(self.offsets),
        )
        for done, node in enumerate(steps, start=1):
            if comparison:
                comparison.observe(node, execution)
                self.errors = comparison.layers
            if progress:
                progress(done, len(graph.nodes))
        for name, (layer, expected) in program.decisions.items() if ctx.device.values else ():
            found = execution.tensors[graph.outputs[name]].region().array()
            if not np.array_equal(found, expected):
                ctx.note(
                    f"At '{layer}', this precision would decide a shape or a branch otherwise than "
                    "float32, which the run has followed. Compare with --precision float32."
                )
        return execution.outputs()

    def _computed(self, weights: Sequence[Value]) -> Iterator[tuple[Value, Array]]:
        """Computing an int16 weight shows whether its unrounded levels are needed too."""
        evaluator = self.program.recorder.evaluator
        yield from evaluate_each(evaluator, weights)
        yield from evaluate_each(evaluator, [each.unrounded for each in weights if each.unrounded])

    def _arrays(
        self, graph: Graph, inputs: Sequence[Value], weights: Mapping[Value, Array] | None
    ) -> dict[Value, Array]:
        """A kernel that wrongly writes to an input or a remembered constant gets a copy."""
        evaluator = self.program.recorder.evaluator
        pairs = self._computed(graph.weights()) if weights is None else weights.items()
        arrays = {value: array if value.cached is None else array.copy() for value, array in pairs}
        given = zip(graph.inputs, inputs, strict=True)
        return arrays | {own: evaluate(evaluator, value).copy() for own, value in given}
