"""A model made ready for one device and one set of input shapes."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xpusim.configs import XPUSpec
from xpusim.devices import Context, EnforceNotMet
from xpusim.memory import Tensor
from xpusim.memory.placement import Strategy
from xpusim.models import capacity
from xpusim.models.accuracy import LayerComparison, LayerError
from xpusim.models.builder import Builder
from xpusim.models.evaluation import evaluate_each
from xpusim.models.executor import Execution
from xpusim.models.files import ModelFile
from xpusim.models.graph import Graph, Value
from xpusim.models.passes import PassManager, Saving, pass_names
from xpusim.models.passes.precision import ModelPrecision
from xpusim.models.planning import MemoryPlan, profile_nodes, profile_shapes
from xpusim.models.probe import Prober

# Host bytes for each byte of an activation, or of the largest weight: widened temporaries.
_WORKING_COPIES = 6


@dataclass(frozen=True)
class Settings:
    precision: ModelPrecision = "native"
    skipped: frozenset[str] = frozenset()
    l3_plan: Strategy = "best"


class Program:
    """Raises ResourceExhausted if the model does not fit."""

    def __init__(
        self,
        name: str,
        file: ModelFile,
        inputs: Mapping[str, Value],
        prober: Prober,
        settings: Settings,
    ) -> None:
        self.name = name
        self.prober = prober
        self.settings = settings
        self._input_names = list(inputs)
        self.channels_last = {name for name, value in inputs.items() if value.channels_last}
        spec, builder = prober.spec, Builder(prober)
        outputs = file.lower(builder, {k: _as_declared(builder, v) for k, v in inputs.items()})
        self.notes = builder.notes
        self._depends_on_values = builder.has_read_inputs
        self._lowered = Graph(list(inputs.values()), [], outputs).with_nodes(builder.nodes)
        self._pipeline = PassManager(self._lowered, prober, settings.precision)
        self.graph = graph = self._pipeline.optimised(settings.skipped)
        leading = next((value.shape[0] for value in inputs.values() if value.ndim > 1), 0)
        self.batch = leading or None
        try:
            profiles = profile_nodes(graph, prober)
        except EnforceNotMet:
            # A library may refuse a huge tensor, when the user's real trouble is the memory.
            shapes_only = MemoryPlan(graph, profile_shapes(graph), spec)
            capacity.require_fit(shapes_only, spec, name, self.batch)
            raise
        self.plan = MemoryPlan(graph, profiles, spec)
        if isinstance(spec, XPUSpec):
            self.plan.place(spec.l3.size, settings.l3_plan)
        capacity.require_fit(self.plan, spec, name, self.batch)
        self.errors: dict[str, LayerError] = {}

    @cached_property
    def savings(self) -> dict[str, Saving | None]:
        with collector_paused():
            return self._pipeline.savings(self.settings.skipped)

    @cached_property
    def l3_curve(self) -> dict[int, float]:
        spec = self.prober.spec
        if not isinstance(spec, XPUSpec):
            return {}
        with collector_paused():
            return capacity.l3_curve(self.plan, spec.l3.size, self.settings.l3_plan)

    @cached_property
    def largest_batch(self) -> int | None:
        batch = self.batch
        return batch and max(batch, capacity.largest_batch(self.plan, self.prober.spec, batch))

    def keep_weights(self) -> None:
        """Compute them now, for every run to come."""
        for value, array in evaluate_each(self.prober.evaluator, self.plan.weights):
            value.source = np.require(array, None, ["C", "A", "W"]).view

    def rebind(self, inputs: Mapping[str, Value]) -> bool:
        """Take new values for the inputs, if the plan holds for them."""
        if self._depends_on_values or list(inputs) != self._input_names:
            return False
        pairs = list(zip(self.graph.inputs, inputs.values(), strict=True))
        if any(old.shape != new.shape for old, new in pairs):
            return False
        for old, new in pairs:
            old.source, old.cached = new.source, None
        return True

    def host_bytes(self, compare: bool) -> int:
        """About how much of this machine's memory a run takes."""
        working = max(usage.activations + usage.scratch for usage in self.plan.usage())
        # A weight may be folded from constants that are far larger than it is.
        folded = (value for node in self._lowered.nodes for value in node.inputs if value.constant)
        working += max((value.nbytes for value in (*self.plan.weights, *folded)), default=0)
        return (self.plan.weight_bytes + _WORKING_COPIES * working) * (3 if compare else 1)

    def run(
        self, ctx: Context, progress: Callable[[int, int], None] | None, compare: bool
    ) -> dict[str, Tensor]:
        """With `compare`, it also fills `errors`."""
        execution = Execution(ctx, self.graph, self.name, self.prober.evaluator)
        comparison = (
            LayerComparison(self.graph, self._reference(), self.prober.evaluator)
            if compare
            else None
        )
        for done, node in enumerate(execution.steps(self.plan.placements()), start=1):
            if comparison:
                comparison.observe(node, execution)
                self.errors = comparison.layers
            if progress:
                progress(done, len(self.graph.nodes))
        return execution.outputs()

    def _reference(self) -> Execution:
        unfused = pass_names(["all"]) - {"constants"}
        graph = PassManager(self._lowered, self.prober, "float32").optimised(unfused)
        ctx = self.prober.context(values=True, precision="float32")
        return Execution(ctx, graph, self.name, self.prober.evaluator)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is many small, lasting objects, which the collector would scan over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _as_declared(builder: Builder, given: Value) -> Value:
    """An NHWC input is transposed for the model, unless the layout pass undoes it."""
    if not given.channels_last:
        return given
    builder.layer, given.channels_last = given.name, False
    return builder.transpose(given, (0, 3, 1, 2))
