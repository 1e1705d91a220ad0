"""A model as a target."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from xpusim.configs import DeviceSpec
from xpusim.devices import Context, InvalidArgument, Unimplemented
from xpusim.memory import Tensor
from xpusim.memory.host import require_host_memory
from xpusim.memory.placement import Strategy
from xpusim.models.files import ModelFile, mapped
from xpusim.models.passes import pass_names
from xpusim.models.probe import Prober
from xpusim.models.program import Program, Settings, collector_paused
from xpusim.reports import Report
from xpusim.reports.layers import describe_model
from xpusim.runner import model_inputs
from xpusim.runner.options import Options, choice, device_precision, precision_of

if TYPE_CHECKING:
    from onnx import ModelProto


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


class ModelJob:
    """A model, planned for one device. All that can be refused is refused here, before any work."""

    def __init__(
        self, model: "Path | ModelProto", spec: DeviceSpec, options: Options, *, values: bool
    ) -> None:
        if isinstance(model, Path):
            self.name, file = str(model), open_model(model)
        else:
            self.name = model.graph.name or "model"
            file = _open_onnx(memoryview(model.SerializeToString()), Path(self.name))
        self._options = options
        self._compare = options.get("layer_errors", False)
        if self._compare and not values:
            raise InvalidArgument("--layer-errors goes only with `run`: an estimate has no values.")
        if options.get("attrs"):
            raise InvalidArgument("A model takes no --attr; its dimensions go by --dim NAME=SIZE.")
        strategy: Any = choice("l3_plan", options.get("l3_plan", "best"), get_args(Strategy))
        settings = Settings(
            precision_of(options), pass_names(options.get("skip_passes", ())), strategy
        )
        self._notes: list[str] = []
        inputs = model_inputs.bind(self.name, file.inputs, options, self._notes.append)
        prober = Prober(
            spec,
            device_precision(options),
            values=values,
            cpu_fallback=options.get("cpu_fallback", True),
            blacklist=frozenset(options.get("on_cpu", ())),
        )
        with collector_paused():
            self.program = Program(self.name, file, inputs, prober, settings)
        self._declared = file.inputs
        if values:
            require_host_memory(self.program.host_bytes(self._compare), f"Running {self.name}")
            file.require_weights()

    def rebind(self, options: Options) -> bool:
        """Take other inputs, unless they need another plan."""
        self._notes.clear()
        inputs = model_inputs.bind(self.name, self._declared, options, self._notes.append)
        return self.program.rebind(inputs)

    def call(self, ctx: Context) -> dict[str, Tensor]:
        for note in (*self._notes, *self.program.notes):
            ctx.note(note)
        return self.program.run(ctx, self._options.get("progress"), self._compare)

    def describe(self, report: Report) -> None:
        report.model = describe_model(self.program, report, self._options.get("what_if", True))
