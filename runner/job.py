"""One job from start to finish: load, upload, call, download, summarise."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack, cast

import numpy as np

from xpusim.configs import DeviceSpec, load_spec
from xpusim.configs.errors import suggest
from xpusim.configs.files import flatten, read_chain
from xpusim.devices import Context, FindingError, InvalidArgument, ResourceExhausted, create
from xpusim.devices.checks.collector import Mode
from xpusim.frontends.pytorch.support import require_torch
from xpusim.kernels.registry import REGISTRY
from xpusim.memory import DType, Tensor, as_dtype
from xpusim.memory.buffer import as_shape
from xpusim.memory.errors import is_own
from xpusim.memory.host import require_host_memory
from xpusim.memory.layouts import LayoutLike
from xpusim.numerics.arrays import Array
from xpusim.reports import Report
from xpusim.reports.layers import GraphFacts
from xpusim.reports.summary import report_of
from xpusim.runner import scripts, systems
from xpusim.runner.inputs import Shaped, Stored
from xpusim.runner.module_targets import ModuleTarget, gives_module, is_module
from xpusim.runner.options import (
    Input,
    Options,
    check_module_options,
    device_precision,
    precision_of,
    refuse_model_options,
    refuse_module_options,
    require_known,
)
from xpusim.runner.references import check_outputs
from xpusim.runner.shortages import run_until_full, shortage_behind
from xpusim.runner.targets import (
    USUAL_DEVICE,
    FunctionTarget,
    OperatorTarget,
    Target,
    model_path,
    require_device,
)
from xpusim.sim.trace import Note, TensorInfo, Trace

if TYPE_CHECKING:
    from onnx import ModelProto

    from xpusim.runner.models import ModelJob

TargetLike: TypeAlias = "str | Path | Callable[..., Any] | ModelProto"
DeviceLike: TypeAlias = str | Path | DeviceSpec

# Host bytes for each device byte: the storage, the caller's copy and widened temporaries.
_HOST_BYTES_PER_BYTE = 4
# How the note on a job that a size of 0 has emptied starts.
NOTHING_TO_COMPUTE = "There is nothing to compute"


@dataclass(frozen=True)
class Result:
    """A run's report, outputs and trace. If an exception ended the run and a finding explains
    it, `error` is that exception.
    """

    report: Report
    outputs: dict[str, Array] = field(default_factory=dict)
    error: Exception | None = None
    trace: Trace | None = None


def run(target: TargetLike, device: DeviceLike | None = None, **options: Unpack[Options]) -> Result:
    """Run an operator, a model, a PyTorch module, a function or `file.py[:name]`, with values."""
    return _unless_out_of_memory(start(target, device, options, values=True))


def estimate(
    target: TargetLike, device: DeviceLike | None = None, **options: Unpack[Options]
) -> Report:
    """The report that `run` would give, from shapes alone."""
    return _unless_out_of_memory(start(target, device, options, values=False)).report


def record(
    target: TargetLike, device: DeviceLike | None = None, **options: Unpack[Options]
) -> Trace:
    """Record a target's launches without values. `reports.summarize` costs them on any device."""
    return cast(Trace, _unless_out_of_memory(start(target, device, options, values=False)).trace)


def _unless_out_of_memory(result: Result) -> Result:
    """An error that no finding explains is raised, with the report up to it as its `report`."""
    if result.error is not None and not result.report.errors:
        vars(result.error).setdefault("report", result.report)
        raise result.error
    return result


def usual_device(
    target: str, load: Iterable[str | Path] = (), attributes: Collection[str] = ()
) -> str:
    """The device that a target runs on when none is named."""
    if model_path(target):
        return USUAL_DEVICE["xpu"]
    with _user_code({"load": load}) as stack:
        found = _resolve(target, attributes, stack)
        return found.usual_device if isinstance(found, ModuleTarget) else require_device(found)


def names_module(target: str, load: Iterable[str | Path], attributes: Collection[str]) -> bool:
    """Whether it is a PyTorch module, which only loading its script can tell."""
    if scripts.split_target(target) is None:
        return False
    with _user_code({"load": load}) as stack:
        return isinstance(_resolve(target, attributes, stack), ModuleTarget)


def target_files(target: str) -> list[Path]:
    """A script, or a model and then the files of its weights."""
    if model := model_path(target):
        from xpusim.runner.model_files import files_of

        return files_of(model)
    script = scripts.split_target(target)
    return [script[0]] if script else []


def files_behind(target: str, device: str | None, overrides: Mapping[str, str]) -> list[Path]:
    """The script or model, and the spec files, its host's included, that a job will read."""
    files = target_files(target)
    if script := scripts.split_target(target):
        device = device or scripts.named_device(script[0])
    return files + spec_files(device, overrides)


def spec_files(device: str | None, overrides: Mapping[str, str]) -> list[Path]:
    """A device's spec, its host's, and all that they extend."""
    specs = read_chain(device) if device else []
    for values in [*(spec.values for spec in specs), flatten(overrides)]:
        if "host.cpu" in values:
            specs += read_chain(str(values["host.cpu"]))
    return [spec.path for spec in specs]


class Model:
    """A model to run many times. It is read and planned again only when its shapes change."""

    def __init__(
        self,
        model: "str | Path | ModelProto",
        device: DeviceLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        require_known(options)
        if is_module(model):
            raise InvalidArgument("Model takes a model's file; give a module to runner.run.")
        refuse_module_options(options, "this model")
        self._model = Path(model) if isinstance(model, str) else model
        self._spec = load_spec(
            device or systems.card_of(options) or USUAL_DEVICE["xpu"],
            systems.card_overrides(options),
        )
        self._options = options
        self._job: ModelJob | None = None

    def run(self, inputs: Mapping[str, Input]) -> Result:
        """Run the model on these inputs, and return its outputs and its report."""
        options = self._options | Options(inputs=inputs)
        with _user_code(options):
            if not (self._job and self._job.rebind(options)):
                self._job = None  # the old weights go before the new ones come
                planned = _plan(self._model, self._spec, options, values=True)
                if isinstance(planned, Result):
                    return _unless_out_of_memory(planned)
                self._job = planned
                self._job.plan.keep_weights()
            return _unless_out_of_memory(_execute_model(self._job, self._spec, options, True))


@contextmanager
def _user_code(options: Options) -> Iterator[ExitStack]:
    """The user's operators are registered inside, and only there."""
    require_known(options)
    with REGISTRY.temporary(scripts.MODULE_PREFIX), scripts.exit_refused(), ExitStack() as stack:
        for path in options.get("load", ()):
            stack.enter_context(scripts.loaded(Path(path)))
        for operator in options.get("on_cpu", ()):
            REGISTRY.kernels(operator)  # a misspelt name is an error
        yield stack


def start(what: TargetLike, device: DeviceLike | None, options: Options, *, values: bool) -> Result:
    """As `run`, but a job that runs out of device memory gives a result too."""
    device = device or systems.card_of(options)
    with _user_code(options) as stack:
        attributes = options.get("attrs", {})
        if callable(what):
            usual = type(what).__name__ if is_module(what) else "function"
            target = _callable_target(getattr(what, "__name__", usual), what, attributes, None)
        elif not isinstance(what, str | Path):
            return _start_model(what, device, options, values)
        elif model := model_path(str(what)):
            return _start_model(model, device, options, values)
        else:
            target = _resolve(str(what), attributes, stack)
            script = scripts.split_target(str(what))
            if script and options.get("cards") is None and not options.get("system"):
                options = options | Options(cards=scripts.named_cards(script[0]))
        if isinstance(target, ModuleTarget):
            return _start_module(target, device, options, values)
        refuse_model_options(options, target.name)
        spec = load_spec(device or require_device(target), systems.card_overrides(options))

        def call(ctx: Context) -> dict[str, Tensor]:
            return target.call(ctx, _arguments(ctx, target, options))

        if values and target.repeatable:
            trial = _execute(target.name, call, spec, options, values=False)
            if trial.error is not None and not trial.report.errors:
                return trial
            memory = trial.report.memory
            held = sum(
                level.peak_bytes for name, level in memory.items() if name.endswith(("gm", "l3"))
            )
            require_host_memory(_HOST_BYTES_PER_BYTE * held, f"Running {target.name}")
        return _execute(target.name, call, spec, options, values=values)


def _start_module(
    target: ModuleTarget, device: DeviceLike | None, options: Options, values: bool
) -> Result:
    check_module_options(options, target.name)
    spec = load_spec(device or target.usual_device, systems.card_overrides(options))
    systems.system_for(spec, options)  # an impossible one is refused before the work is done
    require_torch()
    from xpusim.runner.modules import run_module

    trace, outputs, error, largest_batch = run_module(target, spec, options, values)
    result = _result(target.name, trace, options, None)
    if result.report.pytorch:
        result.report.pytorch.largest_batch = largest_batch
    return replace(result, outputs=outputs, error=error)


def _start_model(
    model: "Path | ModelProto", device: DeviceLike | None, options: Options, values: bool
) -> Result:
    from xpusim.models.program import collector_paused  # operators and scripts start without it

    refuse_module_options(options, str(model) if isinstance(model, Path) else "this model")
    spec = load_spec(device or USUAL_DEVICE["xpu"], systems.card_overrides(options))
    with nullcontext() if values else collector_paused():
        planned = _plan(model, spec, options, values=values)
        if isinstance(planned, Result):
            return planned
        return _execute_model(planned, spec, options, values)


def _plan(
    model: "Path | ModelProto", spec: DeviceSpec, options: Options, *, values: bool
) -> "ModelJob | Result":
    """For a model that does not fit, the result of estimating as much of it as does."""
    from xpusim.models.capacity import DoesNotFit
    from xpusim.runner.models import ModelJob

    try:
        return ModelJob(model, spec, options, values=values)
    except ResourceExhausted as refusal:
        if not isinstance(cause := refusal.__context__, DoesNotFit):
            raise
        name = str(model) if isinstance(model, Path) else "model"
        call = partial(run_until_full, plan=cause.plan, refusal=refusal)
        unchecked = options | Options(checks=False)
        return _execute(name, call, spec, unchecked, values=False, foreseen=refusal)


def _execute_model(job: "ModelJob", spec: DeviceSpec, options: Options, values: bool) -> Result:
    if not values and (trace := job.placed_trace()):
        return _result(job.name, trace, options, job.facts())
    return _execute(job.name, job.call, spec, options, values=values, facts=job.facts)


def _resolve(what: str, attributes: Collection[str], stack: ExitStack) -> Target | ModuleTarget:
    script = scripts.split_target(what)
    if script is None:
        return OperatorTarget(what)
    path, name = script
    function = scripts.function_of(stack.enter_context(scripts.loaded(path)), name)
    return _callable_target(what, function, attributes, scripts.named_device(path))


def _callable_target(
    name: str, function: Callable[..., Any], attributes: Collection[str], device: str | None
) -> Target | ModuleTarget:
    if gives_module(function, attributes):
        return ModuleTarget(name, function, device or USUAL_DEVICE["gpu"])
    return FunctionTarget(name, function, device)


def _execute(
    target: str,
    call: Callable[[Context], dict[str, Tensor]],
    spec: DeviceSpec,
    options: Options,
    *,
    values: bool,
    foreseen: Exception | None = None,
    facts: Callable[[], GraphFacts] | None = None,
) -> Result:
    """An error is raised, unless it is `foreseen`, or a finding or a lack of memory explains it."""
    checks: Mode = "collect" if options.get("checks", True) else "off"
    precision, system = device_precision(options), systems.system_for(spec, options)
    ctx: Context = create(spec, values=values, checks=checks, precision=precision, cards=system)
    ctx.cpu_fallback = options.get("cpu_fallback", True)
    ctx.blacklist.update(options.get("on_cpu", ()))
    try:
        with ctx.allow(*options.get("allow", ())), ctx:
            outputs = call(ctx)
            arrays = _collect(ctx, outputs, options)
        described = {name: TensorInfo.of(tensor) for name, tensor in outputs.items()}
        error, shortage = None, None
    except Exception as caught:
        if isinstance(caught, FindingError):
            ctx.checks.adopt(caught.finding)
        shortage = shortage_behind(caught, ctx)
        if not (ctx.checks.errors or shortage or caught is foreseen):
            raise
        arrays, described, error = {}, {}, caught
    known = facts() if facts and (error is None or ctx.checks.errors) else None
    stopped_by = None if error is None else str(error) if is_own(error) else repr(error)
    trace = replace(ctx.trace(), outputs=described, stopped_by=stopped_by, shortage=shortage)
    return replace(_result(target, trace, options, known), outputs=arrays, error=error)


def _result(target: str, trace: Trace, options: Options, facts: GraphFacts | None) -> Result:
    trace = replace(trace, target=target, precision=precision_of(options))
    if trace.system is None and (system := systems.system_for(trace.spec, options)):
        trace = replace(trace, system=system)
    report = report_of(trace, facts)
    if trace.stopped_by is None and (note := _empty_note(report, options)):
        trace = replace(trace, events=[*trace.events, Note(note)])
        report.notes.append(note)
    return Result(report, trace=trace)


def _empty_note(report: Report, options: Options) -> str | None:
    """A size of 0 is right for a decoder's first step, but a slip where it leaves no work."""
    zeros = [f"'{name}' is 0" for name, size in options.get("dims", {}).items() if size == 0]
    zeros += [
        f"'{name}' is empty"
        for name, source in options.get("inputs", {}).items()
        if isinstance(source, Shaped) and 0 in as_shape(source.shape)
    ]
    shapes = [each.shape for each in report.outputs.values()]
    if zeros and (not report.launches or (shapes and all(0 in shape for shape in shapes))):
        return f"{NOTHING_TO_COMPUTE}, as {' and '.join(zeros)}."
    return None


def _collect(ctx: Context, outputs: Mapping[str, Tensor], options: Options) -> dict[str, Array]:
    """Wait for all the work, download the outputs and compare them with any references."""
    ctx.device.wait(ctx.device.streams.by_name.values())
    arrays = {}
    for name, tensor in outputs.items():
        if not tensor.initialized:
            continue
        ctx.checks.withdraw(tensor.buffer.allocation)  # memory that is returned has not leaked
        array = cast(Context, tensor.buffer.ref.owner).download(tensor)
        if array is not None and ctx.device.values:
            arrays[name] = array
    allocations = {k: v.buffer.allocation if k in arrays else None for k, v in outputs.items()}
    check_outputs(ctx, allocations, arrays, options)
    return arrays


def _arguments(ctx: Context, target: Target, options: Options) -> dict[str, object]:
    """The target's attributes, and its inputs uploaded."""
    signature = target.signature(ctx)
    attributes = signature.bind_attributes(options.get("attrs", {}))
    given, layouts = options.get("inputs", {}), options.get("layouts", {})
    signature.require_inputs(list(given))
    for name, source in given.items():
        meant = isinstance(source, Shaped) or (isinstance(source, Stored) and source.named)
        if meant and name not in signature.inputs:
            raise InvalidArgument(
                f"{target.name} has no input '{name}'. {suggest(name, signature.inputs)}"
            )
    used = [name for name in signature.inputs if name in given]
    for name in layouts.keys() - used:
        raise InvalidArgument(
            f"A layout is given for '{name}', which is no input. {suggest(name, used)}"
        )
    if spare := [name for name in given if name not in used]:
        ctx.note(f"Ignored, as {target.name} takes no such input: {', '.join(spare)}.")

    tensors: dict[str, Tensor] = {}
    dtype = target.usual_dtype(ctx)
    for name in used:
        seed = zlib.crc32(f"{options.get('seed', 0)} {name}".encode())
        tensors[name] = _upload(ctx, name, given[name], layouts.get(name), dtype, seed)
        dtype = tensors[used[0]].dtype  # later inputs given by shape follow the first
    return tensors | attributes


def _upload(
    ctx: Context, name: str, source: Input, layout: LayoutLike | None, usual: DType, seed: int
) -> Tensor:
    if isinstance(source, Shaped):
        return ctx.random(
            source.shape, as_dtype(source.dtype or usual), layout, seed=seed, name=name
        )
    if isinstance(source, Stored):
        if not ctx.device.computes(source.dtype, source.stored_bytes):
            return ctx.random(source.shape, source.dtype, layout, name=name)
        source = source.load()
    return ctx.to_device(np.asarray(source), layout, name=name)
