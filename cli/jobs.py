"""`xpusim run` and `xpusim estimate`."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xpusim.cli import options as flags
from xpusim.cli.failures import BAD_INPUT, FOUND_ERRORS, explain
from xpusim.cli.options import Csv, Device, Explain, Html, Json, Stack, Trace, option
from xpusim.cli.progress import shown

if TYPE_CHECKING:
    from xpusim.configs import DeviceSpec


def job(
    command: typer.Context,
    target: Annotated[
        str,
        typer.Argument(
            help="An operator, MODEL.onnx, a Paddle MODEL.json, or FILE.py[:NAME], which is a "
            "function or a PyTorch module."
        ),
    ],
    device: Device = None,
    settings: flags.Settings = None,
    archives: flags.Archives = None,
    files: flags.Files = None,
    shapes: flags.Shapes = None,
    layouts: flags.Layouts = None,
    attrs: flags.Attrs = None,
    load: flags.Load = None,
    dims: flags.Dims = None,
    precision: flags.Precision = None,
    train: flags.Train = None,
    autocast: flags.Autocast = None,
    largest_batch: Annotated[
        bool, typer.Option("--largest-batch", help="Find a module's largest batch that fits.")
    ] = False,
    l3_plan: flags.L3Plan = None,
    no_pass: flags.NoPass = None,
    layer_errors: Annotated[
        bool, typer.Option("--layer-errors", help="Compare each layer with float32 (run only).")
    ] = False,
    assume: Annotated[
        flags.Many,
        option(
            "--assume", metavar="NAME=N", help="Set what a model's data decides (estimate only)."
        ),
    ] = None,
    cut_from: Annotated[
        flags.Many, option("--cut-from", metavar="TENSOR", help="Start a model at this tensor.")
    ] = None,
    cut_to: Annotated[
        flags.Many, option("--cut-to", metavar="TENSOR", help="End a model at this tensor.")
    ] = None,
    skip_unknown: Annotated[
        bool,
        typer.Option("--skip-unknown", help="Leave unknown operators uncosted (estimate only)."),
    ] = False,
    on_cpu: flags.OnCpu = None,
    host: Stack = None,
    cache: flags.Cache = None,
    power_limit: flags.PowerLimit = None,
    explain_launches: Explain = False,
    seed: Annotated[int, typer.Option(help="Seeds the inputs given by shape.")] = 0,
    no_fallback: Annotated[
        bool, typer.Option("--no-fallback", help="Fail rather than run on the host CPU.")
    ] = False,
    allow: flags.Allow = None,
    no_checks: flags.NoChecks = False,
    expect: Annotated[
        Path | None, option("--expect", metavar="FILE.npz", help="Reference outputs (run only).")
    ] = None,
    rtol: Annotated[
        float | None, typer.Option(min=0, help="Relative tolerance of --expect.")
    ] = None,
    atol: Annotated[
        float | None, typer.Option(min=0, help="Absolute tolerance of --expect.")
    ] = None,
    output: Annotated[
        Path | None, option("--output", metavar="FILE.npz", help="Save the outputs (run only).")
    ] = None,
    max_latency: flags.MaxLatency = None,
    max_energy: flags.MaxEnergy = None,
    max_memory: flags.MaxMemory = None,
    max_traffic: flags.MaxTraffic = None,
    json: Json = None,
    csv: Csv = None,
    html: Html = None,
    trace: Trace = None,
    cards: flags.Cards = None,
    system: flags.System = None,
) -> None:
    from xpusim.cli import replaceable
    from xpusim.cli.destinations import STDOUT, for_report
    from xpusim.configs.files import expand_home
    from xpusim.devices import InvalidArgument
    from xpusim.memory.errors import is_own
    from xpusim.reports import terminal, terminal_findings
    from xpusim.reports.budgets import Budgets, over_budget
    from xpusim.reports.console import plain, show
    from xpusim.runner import job, outputs, reads, scripts, systems, targets, values
    from xpusim.runner.inputs import open_npz
    from xpusim.runner.options import Options

    is_run = command.info_name == "run"
    if (output or expect) and not is_run:
        raise InvalidArgument(
            "--output and --expect go only with `run`: an estimate has no values."
        )
    if output == STDOUT:
        raise InvalidArgument("--output takes a file, not standard output.")
    destinations = for_report(json, csv, html, trace)
    budgets = Budgets.parse(
        max_latency,
        values.pairs("--max-traffic", max_traffic),
        values.pairs("--max-memory", max_memory),
        max_energy,
    )

    input_files, overrides = (
        values.pairs("--input", files),
        values.overrides(settings, host, cache, power_limit),
    )
    placement = Options(overrides=overrides, cards=cards, system=system)
    device = device or systems.card_of(placement)
    sources = [
        *systems.files_of(placement),
        *(archives or ()),
        *(load or ()),
        *([expect] if expect else ()),
        *(expand_home(file) for file in input_files.values()),
    ]
    saved = destinations.paths | ({"--output": output} if output else {})
    script = scripts.split_target(target)
    # Users' code can read any file, but only one of their own can be lost.
    programs = [*(load or ()), *(script[:1] if script else ())]
    at_risk = replaceable.at_risk(saved) if programs else {}
    if at_risk:
        from xpusim.studies.sweep.imports import neighbours

        sources += [file for path in programs for file in neighbours(path.resolve())]
    outputs.check_destinations(saved, [*sources, *job.files_behind(target, device, overrides)])
    if budgets.traffic or budgets.peak:
        budgets.require_levels(_known_spec(target, device, systems.card_overrides(placement)))
    options = Options(
        inputs=values.inputs(archives or (), input_files, values.pairs("--shape", shapes)),
        attrs={
            name: values.attribute(text) for name, text in values.pairs("--attr", attrs).items()
        },
        layouts=values.pairs("--layout", layouts),
        overrides=overrides,
        load=load or (),
        seed=seed,
        cpu_fallback=not no_fallback,
        checks=not no_checks,
        allow=values.names(allow),
        precision=precision or "native",
        train=train,
        autocast=autocast,
        on_cpu=values.names(on_cpu),
        dims=values.sizes(values.pairs("--dim", dims)),
        no_pass=values.names(no_pass),
        layer_errors=layer_errors,
        assume=values.pairs("--assume", assume),
        cut_from=cut_from or (),
        cut_to=cut_to or (),
        skip_unknown=skip_unknown,
        expected=open_npz(expect) if expect else {},
        rtol=rtol,
        atol=atol,
        cards=cards,
        system=system,
    )
    if l3_plan:
        options["l3_plan"] = l3_plan
    if largest_batch:
        options["what_if"] = True
    with (
        _stdout_kept_clear() if destinations.prints else nullcontext(),
        reads.watched() if at_risk else nullcontext(set[Path]()) as opened,
        shown("nodes") as progress,
    ):
        options["progress"] = progress
        result = job.start(target, device, options, values=is_run)
    outputs.check_destinations(at_risk, opened)

    report = result.report
    if largest_batch and not (report.pytorch or targets.model_path(target)):
        raise InvalidArgument(f"--largest-batch goes only with a model, which {target} is not.")
    report.budgets = budgets.check(report)
    writers: list[tuple[Path, outputs.Writer]] = []
    if output and result.error is None:
        if not result.outputs:
            raise InvalidArgument(f"{target} returned no tensor for --output to save.")
        writers.append((output, partial(outputs.write_npz, result.outputs)))
    destinations.write(report, writers)
    # Only a lack of memory ends a job with a report but with no finding to explain it.
    unexplained = result.error is not None and not report.errors
    if not destinations.prints:
        is_refused = unexplained and targets.model_path(target) is not None
        show(terminal.render(report, explain_launches), stderr=is_refused)
    if result.error is not None and (unexplained or not is_own(result.error)):
        print(explain(result.error), file=sys.stderr)
    over = list(map(plain, over_budget(report)))
    if destinations.prints and report.errors:
        show(*terminal_findings.findings(report), stderr=True)
    for line in over:
        show(line, stderr=True)
    if unexplained or report.errors or over:
        raise typer.Exit(BAD_INPUT if unexplained else FOUND_ERRORS)


def _known_spec(
    target: str, device: str | None, overrides: Mapping[str, object]
) -> "DeviceSpec | None":
    """The job's device, where that is known without loading the target."""
    from xpusim.configs import load_spec
    from xpusim.runner import scripts, targets

    if script := scripts.split_target(target):
        device = device or scripts.named_device(script[0])
    elif targets.model_path(target):
        device = device or targets.USUAL_DEVICE["xpu"]
    return load_spec(device, overrides) if device else None


@contextmanager
def _stdout_kept_clear() -> Iterator[None]:
    """Send what a script, or a process it starts, prints to standard error."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
