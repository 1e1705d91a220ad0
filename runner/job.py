"""One job from start to finish: load, upload, call, download, summarise."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from xpusim.configs import DeviceSpec, XpusimError, load_spec
from xpusim.configs.errors import suggest
from xpusim.configs.files import flatten, read_chain
from xpusim.devices import Context, FindingError, InvalidArgument, Kind, create
from xpusim.devices.checks.values import difference
from xpusim.kernels.registry import REGISTRY
from xpusim.memory import DType, MemoryDesc, Tensor, as_dtype
from xpusim.memory.dtypes import Array
from xpusim.memory.host import require_host_memory
from xpusim.memory.layouts import LayoutLike
from xpusim.reports import Report, summarize
from xpusim.reports.schema import TensorReport
from xpusim.runner import scripts
from xpusim.runner.inputs import Shaped, Stored
from xpusim.runner.targets import FunctionTarget, OperatorTarget, Target, require_device

TargetLike: TypeAlias = str | Path | Callable[..., Any]
DeviceLike: TypeAlias = str | Path | DeviceSpec
Input: TypeAlias = ArrayLike | Shaped | Stored

# Host bytes for each device byte: the storage, the caller's copy and widened temporaries.
_HOST_BYTES_PER_BYTE = 4


class Options(TypedDict, total=False):
    """The keyword arguments of `run` and `estimate`; each mirrors a command-line option."""

    inputs: Mapping[str, Input]
    attrs: Mapping[str, object]
    layouts: Mapping[str, LayoutLike]
    overrides: Mapping[str, object]
    load: Iterable[str | Path]
    seed: int
    cpu_fallback: bool
    checks: bool
    allow: Iterable[str]
    expected: Mapping[str, ArrayLike | Stored]
    rtol: float | None
    atol: float | None


@dataclass(frozen=True)
class Result:
    """A run's report and outputs. `error` is what ended it early, where a finding explains that."""

    report: Report
    outputs: dict[str, Array] = field(default_factory=dict)
    error: Exception | None = None


def run(target: TargetLike, device: DeviceLike | None = None, **options: Unpack[Options]) -> Result:
    """Run an operator, a `file.py[:function]` or a function, for its values and its cost."""
    return start(target, device, options, values=True)


def estimate(
    target: TargetLike, device: DeviceLike | None = None, **options: Unpack[Options]
) -> Report:
    """The report that `run` would give, from shapes alone."""
    return start(target, device, options, values=False).report


def files_behind(target: str, device: str | None, overrides: Mapping[str, str]) -> list[Path]:
    """The script and the spec files, its host's included, that a job will read."""
    files = []
    if script := scripts.split_target(target):
        files.append(script[0])
        device = device or scripts.named_device(script[0])
    specs = read_chain(device) if device else []
    for values in [*(spec.values for spec in specs), flatten(overrides)]:
        if "host.cpu" in values:
            specs += read_chain(str(values["host.cpu"]))
    return files + [spec.path for spec in specs]


def start(what: TargetLike, device: DeviceLike | None, options: Options, *, values: bool) -> Result:
    for name in options.keys() - Options.__optional_keys__:
        raise InvalidArgument(
            f"There is no option '{name}'. {suggest(name, Options.__optional_keys__)}"
        )
    with REGISTRY.temporary(scripts.MODULE_PREFIX), scripts.exit_refused(), ExitStack() as stack:
        for path in options.get("load", ()):
            stack.enter_context(scripts.loaded(Path(path)))
        target = _resolve(what, stack)
        spec = load_spec(device or require_device(target), options.get("overrides"))
        if values and target.repeatable:
            memory = _execute(target, spec, options, values=False).report.memory
            held = sum(
                level.peak_bytes for name, level in memory.items() if name.endswith(("gm", "l3"))
            )
            require_host_memory(_HOST_BYTES_PER_BYTE * held, f"Running {target.name}")
        return _execute(target, spec, options, values=values)


def _resolve(what: TargetLike, stack: ExitStack) -> Target:
    if callable(what):
        return FunctionTarget(getattr(what, "__name__", "function"), what)
    script = scripts.split_target(str(what))
    if script is None:
        return OperatorTarget(str(what))
    path, name = script
    module = stack.enter_context(scripts.loaded(path))
    return FunctionTarget(str(what), scripts.function_of(module, name), scripts.named_device(path))


def _execute(target: Target, spec: DeviceSpec, options: Options, *, values: bool) -> Result:
    ctx: Context = create(
        spec, values=values, checks="collect" if options.get("checks", True) else "off"
    )
    ctx.cpu_fallback = options.get("cpu_fallback", True)
    try:
        with ctx.allow(*options.get("allow", ())), ctx:
            arguments = _arguments(ctx, target, options)
            outputs = target.call(ctx, arguments)
            arrays = _collect(ctx, outputs, options)
        described, error = {name: _describe(tensor) for name, tensor in outputs.items()}, None
    except Exception as caught:
        if isinstance(caught, FindingError):
            ctx.checks.adopt(caught.finding)
        if not ctx.checks.errors:
            raise
        arrays, described, error = {}, {}, caught
    report = summarize(ctx)
    report.target, report.outputs = target.name, described
    if error is not None:
        report.stopped_by = str(error) if isinstance(error, XpusimError) else repr(error)
    return Result(report, arrays, error)


def _collect(ctx: Context, outputs: Mapping[str, Tensor], options: Options) -> dict[str, Array]:
    """Wait for all the work, download the outputs and compare them with any references."""
    ctx.device.wait(ctx.device.streams.by_name.values())
    expected = options.get("expected", {})
    if expected and not expected.keys() & outputs.keys():
        raise InvalidArgument(
            f"No reference has the name of an output ({', '.join(outputs) or 'there is none'}). "
            f"Names found: {', '.join(expected)}."
        )
    arrays = {}
    for name, tensor in outputs.items():
        if not tensor.initialized:
            continue
        allocation = tensor.buffer.allocation
        ctx.checks.withdraw(allocation)  # memory that is returned has not leaked
        array = cast(Context, tensor.buffer.lease.home).download(tensor)
        if array is None or not ctx.device.values:
            continue
        arrays[name] = array
        if (reference := expected.get(name)) is not None:
            wanted = reference.load() if isinstance(reference, Stored) else reference
            if problem := difference(array, wanted, options.get("rtol"), options.get("atol")):
                ctx.checks.report(Kind.WRONG_RESULT, f"'{name}' {problem}.", allocation)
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


def _describe(tensor: Tensor) -> TensorReport:
    layout = (
        f"ONEDNN {tensor.format.tag}" if isinstance(tensor.format, MemoryDesc) else tensor.layout
    )
    return TensorReport(shape=list(tensor.shape), dtype=tensor.dtype.name, layout=str(layout))
