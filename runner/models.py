"""A model as a target."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from xpusim.configs import DeviceSpec, XpusimError, XPUSpec, load_spec
from xpusim.devices import (
    Context,
    InvalidArgument,
    PreconditionNotMet,
    ResourceExhausted,
)
from xpusim.memory import Tensor
from xpusim.memory.errors import External
from xpusim.memory.host import require_host_memory
from xpusim.memory.placement import Strategy
from xpusim.models import capacity
from xpusim.models.graph import Value
from xpusim.models.passes import pass_names
from xpusim.models.planning import MemoryPlan
from xpusim.models.probe import Prober
from xpusim.models.program import Program, Settings, collector_paused
from xpusim.reports import Report
from xpusim.reports.layers import describe_model
from xpusim.reports.schema import microseconds
from xpusim.runner import model_inputs
from xpusim.runner.model_files import open_in_memory, open_model
from xpusim.runner.options import Options, choice, device_precision, precision_of
from xpusim.sim.timeline import replay

if TYPE_CHECKING:
    from onnx import ModelProto


class ModelJob:
    """A model, planned for one device. All that can be refused is refused here, before any work."""

    def __init__(
        self, model: "Path | ModelProto", spec: DeviceSpec, options: Options, *, values: bool
    ) -> None:
        if isinstance(model, Path):
            self.name, file = str(model), open_model(model)
        else:
            self.name, file = open_in_memory(model)
        self._file, self._spec, self._options = file, spec, options
        self._compare = options.get("layer_errors", False)
        if self._compare and not values:
            raise InvalidArgument("--layer-errors goes only with `run`: an estimate has no values.")
        if options.get("attrs"):
            raise InvalidArgument("A model takes no --attr; its dimensions go by --dim NAME=SIZE.")
        strategy: Any = choice("l3_plan", options.get("l3_plan", "best"), get_args(Strategy))
        self._settings = Settings(
            precision_of(options), pass_names(options.get("no_pass", ())), strategy
        )
        self._notes: list[str] = []
        inputs = model_inputs.bind(self.name, file.inputs, options, self._notes.append)
        try:
            with model_inputs.deciding_shapes(inputs.values(), self._notes.append):
                self.program = self._planned(inputs, self._settings, values=values)
        except capacity.DoesNotFit as error:
            advice = self._how_to_fit(error.plan, error.batch)
            raise ResourceExhausted(f"{error.args[0]} {advice}") from None
        except External as error:
            # A card's library refuses a huge tensor before there is a plan to measure.
            error.args = (f"{error.args[0]}{self._batch_that_works(inputs)}", *error.args[1:])
            raise
        except InvalidArgument as error:
            # That the batch is not the exported one, say, may be the whole cause.
            error.args = (" ".join([error.args[0], *self._notes]), *error.args[1:])
            raise
        if values:
            require_host_memory(self.program.host_bytes(self._compare), f"Running {self.name}")
            file.require_weights()

    def rebind(self, options: Options) -> bool:
        """Take other inputs, unless they need another plan."""
        self._notes.clear()
        inputs = model_inputs.bind(self.name, self._file.inputs, options, self._notes.append)
        return self.program.rebind(inputs)

    def call(self, ctx: Context) -> dict[str, Tensor]:
        for note in (*self._notes, *self.program.notes):
            ctx.note(note)
        graph, progress = self.program.graph, self._options.get("progress")
        if ctx.device.values and (names := model_inputs.invented(graph.inputs)):
            ctx.note(
                f"No values were given for {', '.join(map(repr, names))}, so they are invented "
                f"from the seed, {self._options.get('seed', 0)}."
            )
        if progress and graph.nodes:
            progress(0, len(graph.nodes))  # the weights load before the first node ends
        try:
            return self.program.run(ctx, progress, self._compare)
        except ResourceExhausted as error:
            if not ctx.device.failed_allocations:
                raise
            advice = self._how_to_fit(self.program.plan, self.program.batch)
            raise ResourceExhausted(
                f"{self.name} does not fit on {self._spec.name}, for the holes between its "
                f"tensors. {error.args[0]} {advice}"
            ) from None

    def describe(self, report: Report) -> None:
        report.model = describe_model(self.program, report, self._options.get("what_if", True))
        if self._options.get("what_if", True) and self._largest_batch:
            report.model.largest_batch = self._largest_batch
        if report.host_us:
            for point in report.model.l3_curve:
                point.latency_us = self._replayed_curve.get(point.l3_bytes, point.latency_us)

    @cached_property
    def _replayed_curve(self) -> dict[int, float]:
        """A busy host hides part of the launches' time, so their sum is no guide to the latency."""
        program, curve = copy(self.program), {}
        for size in program.l3_curve.keys() - {cast(XPUSpec, self._spec).l3.size}:
            program.plan = capacity.with_l3(self.program.plan, size, self._settings.l3_plan)
            spec = load_spec(self._spec, {"l3.size": size})
            ctx = self._prober(spec, values=False).context(values=False)
            with suppress(PreconditionNotMet):  # a user's kernel may insist on values
                program.run(ctx, None, compare=False)
                timeline = replay(ctx.device.trace.events, spec)
                curve[size] = microseconds(timeline.end - timeline.start)
        return curve

    def _prober(self, spec: DeviceSpec, *, values: bool) -> Prober:
        return Prober(
            spec,
            device_precision(self._options),
            values=values,
            cpu_fallback=self._options.get("cpu_fallback", True),
            blacklist=frozenset(self._options.get("on_cpu", ())),
        )

    def _planned(self, inputs: Mapping[str, Value], settings: Settings, *, values: bool) -> Program:
        prober = self._prober(self._spec, values=values)
        with collector_paused():
            return Program(self.name, self._file, inputs, prober, settings)

    @cached_property
    def _largest_batch(self) -> int | None:
        batch = self.program.batch
        most = batch and self._largest_batch_by_trial(self.program.plan, batch)
        return max(batch, most) if batch and most else None

    def _largest_batch_by_trial(self, plan: MemoryPlan, batch: int) -> int | None:
        """One plan cannot tell a folded mask, which grows, from a weight; a second one can."""
        if not any(capacity.may_grow(weight, batch) for weight in plan.weights):
            return None
        other = capacity.telling_batch(plan)
        trial = self._plan_at(other)
        return capacity.largest_batch(trial, self._spec, other, telling=True) if trial else None

    def _plan_at(self, batch: int) -> MemoryPlan | None:
        declared, settings = self._file.inputs, self._settings
        inputs = model_inputs.bind(self.name, declared, self._options, lambda _: None)
        settings = replace(settings, l3_plan="paddle") if settings.l3_plan == "best" else settings
        try:
            inputs = model_inputs.with_batch(inputs, declared, batch)
            return self._planned(inputs, settings, values=False).plan
        except capacity.DoesNotFit as error:
            return error.plan
        except XpusimError:  # the graph is written for one batch
            return None

    def _batch_that_works(self, inputs: Mapping[str, Value]) -> str:
        plan = self._plan_at(1)
        most = plan and self._most(plan, 1)
        is_cause = most and most < model_inputs.batch_of(inputs)
        return f". The largest batch that fits is {most:,}." if is_cause else ""

    def _most(self, plan: MemoryPlan, batch: int) -> int:
        most = self._largest_batch_by_trial(plan, batch)
        return capacity.largest_batch(plan, self._spec, batch) if most is None else most

    def _how_to_fit(self, plan: MemoryPlan, batch: int | None) -> str:
        if batch and batch > 1 and 0 < (most := self._most(plan, batch)) < batch:
            return f"The largest batch that fits is {most:,}."
        narrower = "--precision float16 or " * (self._settings.precision in ("native", "float32"))
        if plan.weight_bytes > self._spec.gm.size:
            return f"The weights alone do not fit; try {narrower}a larger device."
        return f"Try {narrower}smaller inputs."
