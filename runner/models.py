"""A model as a target."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from xpusim.configs import DeviceSpec, XpusimError
from xpusim.devices import Context, InvalidArgument, ResourceExhausted
from xpusim.memory import Tensor
from xpusim.memory.errors import External
from xpusim.memory.findings import as_kind
from xpusim.memory.host import require_host_memory
from xpusim.memory.placement import Strategy
from xpusim.models import capacity
from xpusim.models.files import ModelFile
from xpusim.models.graph import Value
from xpusim.models.passes import pass_names
from xpusim.models.planning import MemoryPlan
from xpusim.models.program import Program, Settings, collector_paused
from xpusim.models.recording import Recorder, forget_recordings
from xpusim.reports.layers import GraphFacts
from xpusim.runner import model_files, model_inputs, model_parts
from xpusim.runner.options import Options, choice, device_precision, precision_of
from xpusim.sim.placing import on_device, place
from xpusim.sim.timeline import schedule
from xpusim.sim.trace import Note, Trace

if TYPE_CHECKING:
    from onnx import ModelProto

_REMEMBERED = 8
_programs: OrderedDict[Hashable, Program] = OrderedDict()


def forget_models() -> None:
    """Drop every remembered file, program and recording, so that a benchmark starts cold."""
    _programs.clear()
    model_files.forget_files()
    forget_recordings()


class _Planner:
    """A model on one device, to be planned for any inputs. It keeps none of their values."""

    def __init__(
        self, name: str, file: ModelFile, is_light: bool, spec: DeviceSpec, options: Options
    ) -> None:
        self._name, self._file, self._is_light, self._spec = name, file, is_light, spec
        strategy: Any = choice("l3_plan", options.get("l3_plan", "best"), get_args(Strategy))
        skipped = pass_names(options.get("no_pass", ()))
        self._settings = Settings(
            precision_of(options), skipped, strategy, model_parts.assumed(options)
        )
        self._recorder = partial(
            Recorder,
            spec,
            device_precision(options),
            cpu_fallback=options.get("cpu_fallback", True),
            blacklist=frozenset(options.get("on_cpu", ())),
        )

    def plan(self, inputs: Mapping[str, Value], *, values: bool, quick: bool = False) -> MemoryPlan:
        """Raises DoesNotFit, or else a library's refusal."""
        recorder, settings = self._recorder(values=values), self._settings
        if quick and settings.l3_plan == "best":
            settings = replace(settings, l3_plan="paddle")
        shapes = [(name, each.shape, each.channels_last) for name, each in inputs.items()]
        key: Any = (self._name, self._file, recorder.key, settings, *shapes)
        with collector_paused():
            program = _programs.pop(key, None)
            if program is None or (values and program.is_for_estimates):
                program = Program(self._name, self._file, inputs, recorder, settings)
            depends_on_more = program.depends_on_values or program.recorder.has_run_user_code
            if self._is_light and not (depends_on_more or program.refusal):
                _programs[key] = program
                if len(_programs) > _REMEMBERED:
                    _programs.popitem(last=False)
            plan = MemoryPlan(program, self._spec)
        # A library may refuse a huge tensor, when the user's real trouble is the memory.
        capacity.require_fit(plan)
        if program.refusal:
            raise program.refusal
        return plan

    def largest_batch(self, plan: MemoryPlan, inputs: Mapping[str, Value], by_trial: bool) -> int:
        """0 if none fits. Only a second plan tells a folded mask, which grows, from a weight."""
        batch = plan.program.batch or 1
        if by_trial and any(capacity.may_grow(weight, batch) for weight in plan.weights):
            other = capacity.probe_batch(plan)
            if trial := self.plan_at(inputs, other):
                return capacity.largest_batch(trial, other, is_probe=True)
        return capacity.largest_batch(plan, batch)

    def plan_at(self, inputs: Mapping[str, Value], batch: int) -> MemoryPlan | None:
        try:
            resized = model_inputs.with_batch(inputs, self._file.inputs, batch)
            return self.plan(resized, values=False, quick=True)
        except capacity.DoesNotFit as error:
            return error.plan
        except XpusimError:  # the graph is written for one batch
            return None

    def seconds_with_passes(self, inputs: Mapping[str, Value]) -> float | None:
        """The latency with no pass switched off, or None if the model cannot run so."""
        other = copy(self)
        other._settings = replace(self._settings, skipped=frozenset())
        with suppress(XpusimError):
            plan = other.plan(inputs, values=False)
            trace = on_device(plan.program.trace, self._spec)
            return schedule(place(trace, plan.demand.by_request(plan.offsets))).seconds
        return None

    def how_to_fit(self, plan: MemoryPlan, inputs: Mapping[str, Value]) -> str:
        batch = plan.program.batch
        if batch and batch > 1 and 0 < (most := self.largest_batch(plan, inputs, True)) < batch:
            return f"The largest batch that fits is {most:,}."
        narrower = _narrower(plan)
        if plan.weight_bytes > self._spec.gm.size:
            return f"The weights alone do not fit; try {narrower}a larger device."
        return f"Try {narrower}smaller inputs."

    def batch_that_works(self, inputs: Mapping[str, Value]) -> str:
        plan = self.plan_at(inputs, 1)
        most = plan and self.largest_batch(plan, inputs, True)
        is_cause = most and most < model_inputs.batch_of(inputs)
        return f". The largest batch that fits is {most:,}." if is_cause else ""


def _narrower(plan: MemoryPlan) -> str:
    """The precision that would halve most of its weights, if there is one, for a hint."""
    by_bits = Counter[int]()
    for weight in plan.weights:
        by_bits[weight.dtype.bits] += weight.nbytes
    bits = max(by_bits, key=by_bits.__getitem__, default=32)
    name = {32: "float16", 16: "w8a16"}.get(bits)
    if plan.program.settings.precision in ("int8", "fp8", "w8a16"):
        name = "w4a16"
    return f"--precision {name} or " if name else ""


class ModelJob:
    """A model, planned for one device. All that can be refused is refused here, before any work."""

    def __init__(
        self, model: "Path | ModelProto", spec: DeviceSpec, options: Options, *, values: bool
    ) -> None:
        self.name, whole, self._is_light = model_files.open_model(model)
        self._file = model_parts.part_of(self.name, whole, options, values)
        self._spec, self._options = spec, options
        self._compare = options.get("layer_errors", False)
        if self._compare and not values:
            raise InvalidArgument("--layer-errors goes only with `run`: an estimate has no values.")
        if options.get("attrs"):
            raise InvalidArgument("A model takes no --attr; its dimensions go by --dim NAME=SIZE.")
        self._planner = planner = _Planner(self.name, self._file, self._is_light, spec, options)
        self._notes: list[str] = []
        self._inputs = model_inputs.bind(self.name, self._file.inputs, options, self._notes.append)
        try:
            with model_inputs.deciding_shapes(self._inputs.values(), self._notes.append):
                self.plan = planner.plan(self._inputs, values=values)
        except capacity.DoesNotFit as error:
            advice = planner.how_to_fit(error.plan, self._inputs)
            raise ResourceExhausted(f"{error.args[0]} {advice}") from None
        except External as error:
            # A card's library refuses a huge tensor before there is a plan to measure.
            advice = planner.batch_that_works(self._inputs)
            error.args = (f"{error.args[0]}{advice}", *error.args[1:])
            raise
        except InvalidArgument as error:
            # That the batch is not the exported one, say, may be the whole cause.
            error.args = (" ".join([error.args[0], *self._notes]), *error.args[1:])
            raise
        if values:
            require_host_memory(self.plan.host_bytes(self._compare), f"Running {self.name}")
            self._file.require_weights()

    def rebind(self, options: Options) -> bool:
        """Take other inputs, unless they need another plan."""
        self._notes.clear()
        old = self._inputs
        self._inputs = model_inputs.bind(self.name, self._file.inputs, options, self._notes.append)
        shapes = ([(k, v.shape) for k, v in each.items()] for each in (old, self._inputs))
        return next(shapes) == next(shapes) and not self.plan.program.depends_on_values

    def placed_trace(self) -> Trace | None:
        """What an estimate would record, if that follows from the recordings alone."""
        plan, options, program = self.plan, self._options, self.plan.program
        if not program.is_repeatable or options.get("expected"):
            return None
        for kind in options.get("allow", ()):
            as_kind(kind)
        notes = map(Note, (*self._notes, *program.notes))
        trace = replace(program.trace, events=[*notes, *program.trace.events])
        with suppress(ResourceExhausted):  # a context will then show how far it gets
            trace = place(on_device(trace, self._spec), plan.demand.by_request(plan.offsets))
            if (progress := options.get("progress")) and (nodes := len(program.graph.nodes)):
                for done in range(nodes + 1):
                    progress(done, nodes)
            return replace(trace, checked=options.get("checks", True))
        return None

    def call(self, ctx: Context) -> dict[str, Tensor]:
        program, inputs = self.plan.program, list(self._inputs.values())
        for note in (*self._notes, *program.notes):
            ctx.note(note)
        if ctx.device.values and (names := model_inputs.invented(inputs)):
            ctx.note(
                f"No values were given for {', '.join(map(repr, names))}, so they are invented "
                f"from the seed, {self._options.get('seed', 0)}."
            )
        if (progress := self._options.get("progress")) and program.graph.nodes:
            progress(0, len(program.graph.nodes))  # the weights load before the first node ends
        try:
            return self.plan.run(ctx, inputs, progress, self._compare)
        except ResourceExhausted as error:
            if not ctx.device.failed_allocations:
                raise
            raise ResourceExhausted(
                f"{self.name} does not fit on {self._spec.name}, for the holes between its "
                f"tensors. {error.args[0]} {self._planner.how_to_fit(self.plan, self._inputs)}"
            ) from None

    def facts(self) -> GraphFacts:
        """What the trace does not tell. These hold no arrays, as a report may keep them."""
        program, planner = self.plan.program, self._planner
        what_if, plan = self._options.get("what_if", True), self.plan.without_weights()
        inputs = model_inputs.without_values(self._inputs, program.depends_on_values)
        in_job = copy_context()  # users' kernels are registered only there

        def largest_batch() -> int | None:
            most = program.batch and in_job.copy().run(planner.largest_batch, plan, inputs, what_if)
            return most if program.batch is None else max(program.batch, most or 0)

        def with_passes() -> float | None:
            return in_job.copy().run(planner.seconds_with_passes, inputs)

        return GraphFacts(
            batch_dimension=model_inputs.batch_dimension(inputs, self._file.inputs),
            seconds_with_passes=with_passes if what_if and program.settings.skipped else None,
            errors=self.plan.errors,
            savings=lambda: in_job.copy().run(lambda: program.savings) if what_if else {},
            largest_batch=largest_batch,
            has_l3_curve=what_if,
            can_wait=self._is_light
            and not (program.recorder.has_run_user_code or program.depends_on_values),
        )
