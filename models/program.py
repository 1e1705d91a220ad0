"""A model lowered, optimised and recorded for one device and one set of input shapes."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from xpusim.devices import Context, EnforceNotMet, InvalidArgument
from xpusim.memory.origins import Origin
from xpusim.memory.placement import Strategy
from xpusim.models.builder import Builder
from xpusim.models.executor import Execution
from xpusim.models.files import ModelFile, at_node
from xpusim.models.graph import HIDDEN, RESHAPE, Graph, Node, Value
from xpusim.models.passes import PassManager, Saving, pass_names, quantising
from xpusim.models.passes.precision import ModelPrecision
from xpusim.models.recording import UNATTRIBUTED, Output, Recorder, Recording
from xpusim.numerics.arrays import Array
from xpusim.sim.l3_planning import L3Demand
from xpusim.sim.trace import Alloc, Block, Free, Launch, TensorInfo, TraceEvent


@dataclass(frozen=True)
class Settings:
    """The choices that a user makes for a model."""

    precision: ModelPrecision = "native"
    skipped: frozenset[str] = frozenset()
    l3_plan: Strategy = "best"
    assumed: tuple[tuple[str, float], ...] = ()


class Program:
    """A model's graph, and its `trace` before any buffer is placed.

    It holds no weights or inputs, and does not depend on the sizes of the device's memories. If a
    library refuses a node, that error is its `refusal`, and the trace has only the results.
    """

    def __init__(
        self,
        name: str,
        file: ModelFile,
        inputs: Mapping[str, Value],
        recorder: Recorder,
        settings: Settings,
    ) -> None:
        self.name, self.recorder, self.settings = name, recorder, settings
        self.inputs = {
            key: TensorInfo(each.shape, each.dtype.name, "NHWC" if each.channels_last else "NCHW")
            for key, each in inputs.items()
        }
        self.batch = next((each.shape[0] for each in inputs.values() if each.ndim > 1), 0) or None
        own = {key: replace(each, channels_last=False) for key, each in inputs.items()}
        builder = Builder(recorder, settings.assumed)
        for key in own.keys() & builder.assumed.keys():
            builder.assume_tensor(key, own[key])
        declared = {k: _as_declared(builder, v, inputs[k].channels_last) for k, v in own.items()}
        outputs = file.lower(builder, declared)
        for unused in builder.assumed.keys() - builder.assumptions_used:
            raise InvalidArgument(
                f"--assume names '{unused}', which is no tensor of {name}, nor a node whose work "
                "depends on data. An estimate without it lists those nodes in its notes."
            )
        # By the name of a hidden output: its node, and the values that the graph was written for.
        self.decisions: dict[str, tuple[str, Array]] = {}
        for number, (value, expected) in enumerate(builder.required.items()):
            outputs[hidden := f"{HIDDEN}{number}"] = value
            if expected is not None:
                self.decisions[hidden] = value.name, expected
        for each in own.values():
            each.source = each.cached = None
        self.notes, self.depends_on_values = builder.notes, builder.has_read_inputs
        self._written_as = builder.written_as
        self.lowered = Graph(list(own.values()), [], outputs).with_nodes(builder.nodes)
        if settings.precision in quantising.SCHEMES:
            floats = quantising.float_type(self.lowered, recorder.spec)
            self.notes.append(quantising.describe(settings.precision, floats))
        self._passes = PassManager(self.lowered, recorder, settings.precision)
        self.graph = self._passes.optimised(settings.skipped)
        self.notes += [note for each in self._passes.builders for note in each.notes]
        self.is_for_estimates = any(each.has_sampled_weights for each in self._passes.builders)
        self.refusal: EnforceNotMet | None = None
        try:
            self.recordings = self._recordings_of(self.graph)
        except EnforceNotMet as error:
            self.refusal, self.recordings = error, list(map(_results_alone, self.graph.nodes))
        self._record_trace()

    @property
    def is_repeatable(self) -> bool:
        """Whether its trace is all that an estimate would record."""
        return all(each.repeatable for each in self.recordings)

    @cached_property
    def savings(self) -> dict[str, Saving | None]:
        with collector_paused():
            return self._passes.savings(self.settings.skipped)

    def execution(self, ctx: Context) -> Execution:
        return self._execution(ctx, self.recordings)

    def _execution(
        self, ctx: Context, recordings: list[Recording], *, only_replays: bool = False
    ) -> Execution:
        parts = ctx, self.graph, self.name, self.recorder, recordings
        return Execution(*parts, only_replays=only_replays, written_as=self._written_as)

    def reference(self) -> Execution:
        """A run of the unfused graph at full precision."""
        unfused = pass_names(["all"]) - {"constants"}
        graph = PassManager(self.lowered, self.recorder, "float32").optimised(unfused)
        # These recordings were made for the device's precision, so the operators are called.
        recordings = [
            self.recorder.of(node) if node.op == RESHAPE else _results_alone(node)
            for node in graph.nodes
        ]
        ctx = self.recorder.context(values=True, precision="float32")
        return Execution(ctx, graph, self.name, self.recorder, recordings)

    def _recordings_of(self, graph: Graph) -> list[Recording]:
        recordings = []
        for node in graph.nodes:
            with at_node(node.layer, node.op, node.inputs):
                recordings.append(self.recorder.of(node))
        return recordings

    def _record_trace(self) -> None:
        ctx = self.recorder.context(values=False)
        recordings = [_memory_alone(e) if e.requests is None else e for e in self.recordings]
        run = self._execution(ctx, recordings, only_replays=True)
        for _ in run.steps({}, self.inputs, self.batch, self.settings.l3_plan):
            pass
        outputs = run.outputs()
        ctx.synchronize()
        for tensor in outputs.values():
            ctx.download(tensor)
        described = {name: TensorInfo.of(tensor) for name, tensor in outputs.items()}
        self.trace = replace(ctx.trace(), outputs=described)
        self.demand, self.owners = L3Demand(self.trace), run.owners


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


def _as_declared(builder: Builder, given: Value, channels_last: bool) -> Value:
    """An NHWC input is transposed for the model, unless the layout pass undoes it."""
    if not channels_last:
        return given
    builder.layer = given.name
    return builder.transpose(given, (0, 3, 1, 2))


def _results_alone(node: Node) -> Recording:
    """In place of a node's recording, one that only has its results."""
    inputs, first = tuple(range(len(node.inputs))), len(node.inputs)
    if node.op == RESHAPE:
        return Recording(inputs, (Output(node.output.shape, node.output.dtype, 0),))
    numbered = list(enumerate(node.outputs, first))
    return Recording(inputs, tuple(Output(v.shape, v.dtype, n) for n, v in numbered))


def _memory_alone(recording: Recording) -> Recording:
    """What a plan needs of an operator that will be called again: its own buffers and launches."""
    allocs = {each.buffer for each in recording.events if type(each) is Alloc}
    known = {*recording.inputs, *allocs}
    events: list[TraceEvent] = []
    for event in recording.events:
        if type(event) is Alloc:
            may_spill = event.kind == "scratch" and event.wanted != "gm"
            events.append(replace(event, wanted="l3_or_gm" if may_spill else "gm"))
        elif (type(event) is Free and event.buffer in allocs) or (
            type(event) is Launch and known.issuperset(event.buffers)
        ):
            events.append(event)
    # A result that comes from elsewhere is planned as a new one.
    kept = {each.buffer: each for each in recording.outputs if each.buffer not in known}
    anywhere, origin = Block(0, "gm", 0, 0, 0), Origin(UNATTRIBUTED)
    for number, each in kept.items():
        nbytes = each.dtype.nbytes(prod(each.shape))
        events.append(Alloc(number, 0, "", nbytes, "tensor", "gm", origin, anywhere))
    return replace(recording, events=events)
