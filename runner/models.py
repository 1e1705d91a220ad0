"""A model as a target."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from xpusim.configs import DeviceSpec, XpusimError
from xpusim.devices import Context, InvalidArgument, ResourceExhausted, Unimplemented
from xpusim.memory import Tensor
from xpusim.memory.host import require_host_memory
from xpusim.memory.placement import Strategy
from xpusim.models import capacity
from xpusim.models.files import ModelFile, mapped
from xpusim.models.graph import Value
from xpusim.models.passes import pass_names
from xpusim.models.planning import MemoryPlan
from xpusim.models.probe import Prober
from xpusim.models.program import Program, Settings, collector_paused
from xpusim.reports import Report
from xpusim.reports.layers import describe_model
from xpusim.runner import model_inputs
from xpusim.runner.options import Options, choice, device_precision, precision_of

if TYPE_CHECKING:
    from onnx import ModelProto

_PADDLE_SUFFIXES = (".json", ".pdiparams", ".pdmodel")


def model_files(path: Path) -> list[Path]:
    """A model's own file, and those of its weights."""
    if path.suffix.lower() in _PADDLE_SUFFIXES:
        return [path, path.with_suffix(".pdiparams")]
    from xpusim.models.onnx.reader import external_files

    return [path, *external_files(mapped(path), path)]


def open_model(path: Path) -> ModelFile:
    suffix = path.suffix.lower()
    if suffix == ".pdmodel":
        raise Unimplemented(
            f"{path} is in the format of Paddle 2; save it with Paddle 3, which writes a .json."
        )
    if suffix == ".pdiparams":
        raise InvalidArgument(f"{path} holds only weights; name {path.with_suffix('.json')}.")
    if suffix == ".json":
        from xpusim.models.paddle.reader import PaddleFile

        return PaddleFile(mapped(path), path)
    return _open_onnx(mapped(path), path)


def _open_onnx(data: memoryview, path: Path) -> ModelFile:
    from xpusim.models.onnx.reader import OnnxFile  # onnx is slow to import

    return OnnxFile(data, path)


def _open_in_memory(model: "ModelProto") -> tuple[str, ModelFile]:
    """Its external data, if it has any, is looked for in the working folder."""
    from google.protobuf.message import EncodeError
    from onnx import ModelProto

    from xpusim.models.onnx.text import as_text

    if not isinstance(model, ModelProto):
        raise InvalidArgument(
            f"A target is a name, a path, a function or an onnx.ModelProto, not {type(model)}."
        )
    try:
        data = model.SerializeToString()
    except (EncodeError, ValueError):
        raise InvalidArgument(
            "The model is over protobuf's 2 GiB; save it with external data, and give its path."
        ) from None
    return as_text(model.graph.name) or "model", _open_onnx(memoryview(data), Path("model"))


class ModelJob:
    """A model, planned for one device. All that can be refused is refused here, before any work."""

    def __init__(
        self, model: "Path | ModelProto", spec: DeviceSpec, options: Options, *, values: bool
    ) -> None:
        if isinstance(model, Path):
            self.name, file = str(model), open_model(model)
        else:
            self.name, file = _open_in_memory(model)
        self._file, self._spec, self._options = file, spec, options
        self._compare = options.get("layer_errors", False)
        if self._compare and not values:
            raise InvalidArgument("--layer-errors goes only with `run`: an estimate has no values.")
        if options.get("attrs"):
            raise InvalidArgument("A model takes no --attr; its dimensions go by --dim NAME=SIZE.")
        strategy: Any = choice("l3_plan", options.get("l3_plan", "best"), get_args(Strategy))
        self._settings = Settings(
            precision_of(options), pass_names(options.get("skip_passes", ())), strategy
        )
        self._notes: list[str] = []
        inputs = model_inputs.bind(self.name, file.inputs, options, self._notes.append)
        try:
            with model_inputs.deciding_shapes(inputs.values(), self._notes.append):
                self.program = self._planned(inputs, self._settings, values=values)
        except capacity.DoesNotFit as error:
            advice = self._how_to_fit(error.plan, error.batch)
            raise ResourceExhausted(f"{error.args[0]} {advice}") from None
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
        return self.program.run(ctx, progress, self._compare)

    def describe(self, report: Report) -> None:
        report.model = describe_model(self.program, report, self._options.get("what_if", True))
        if self._options.get("what_if", True) and self._largest_batch:
            report.model.largest_batch = self._largest_batch

    def _planned(self, inputs: Mapping[str, Value], settings: Settings, *, values: bool) -> Program:
        prober = Prober(
            self._spec,
            device_precision(self._options),
            values=values,
            cpu_fallback=self._options.get("cpu_fallback", True),
            blacklist=frozenset(self._options.get("on_cpu", ())),
        )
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
        other, declared = capacity.telling_batch(plan), self._file.inputs
        inputs = model_inputs.bind(self.name, declared, self._options, lambda _: None)
        settings = self._settings
        settings = replace(settings, l3_plan="paddle") if settings.l3_plan == "best" else settings
        try:
            inputs = model_inputs.with_batch(inputs, declared, batch, other)
            plan = self._planned(inputs, settings, values=False).plan
        except capacity.DoesNotFit as error:
            plan = error.plan
        except XpusimError:  # the graph is written for one batch
            return None
        return capacity.largest_batch(plan, self._spec, other, telling=True)

    def _how_to_fit(self, plan: MemoryPlan, batch: int | None) -> str:
        if batch and batch > 1:
            most = self._largest_batch_by_trial(plan, batch)
            if most := most or capacity.largest_batch(plan, self._spec, batch):
                return f"The largest batch that fits is {most:,}."
        narrower = "--precision float16 or " * (self._settings.precision in ("native", "float32"))
        if plan.weight_bytes > self._spec.gm.size:
            return f"The weights alone do not fit; try {narrower}a larger device."
        return f"Try {narrower}smaller inputs."
