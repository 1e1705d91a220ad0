"""`xpusim run` and `xpusim estimate`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from xpusim.cli.failures import FOUND_ERRORS, explain
from xpusim.cli.options import Device, Stack, option
from xpusim.cli.progress import shown

Many = list[str] | None
_STDOUT = Path("-")


def job(
    command: typer.Context,
    target: Annotated[
        str,
        typer.Argument(help="An operator, MODEL.onnx, a Paddle MODEL.json, or FILE.py[:FUNCTION]."),
    ],
    device: Device = None,
    settings: Annotated[
        Many, option("--set", metavar="KEY=VALUE", help="Override the spec: l3.size=8MiB.")
    ] = None,
    archives: Annotated[
        list[Path] | None, option("--inputs", metavar="FILE.npz", help="Inputs by name.")
    ] = None,
    files: Annotated[Many, option("--input", metavar="NAME=FILE.npy", help="One input.")] = None,
    shapes: Annotated[
        Many, option("--shape", metavar="NAME=SHAPE", help="An input by shape: x=1x3x8x8:float16.")
    ] = None,
    layouts: Annotated[
        Many, option("--layout", metavar="NAME=LAYOUT", help="An input's layout: x=NHWC.")
    ] = None,
    attrs: Annotated[
        Many, option("--attr", metavar="NAME=VALUE", help="An attribute: kernel_sizes=3,3.")
    ] = None,
    load: Annotated[
        list[Path] | None, option("--load", metavar="FILE.py", help="Register your operators.")
    ] = None,
    dims: Annotated[
        Many, option("--dim", metavar="NAME=SIZE", help="A model's named dimension: batch=8.")
    ] = None,
    precision: Annotated[
        str,
        option("--precision", metavar="NAME", help="native, float32, float16 or bfloat16."),
    ] = "native",
    l3_plan: Annotated[
        str | None,
        option("--l3-plan", metavar="NAME", help="A model's use of L3: none, paddle or best."),
    ] = None,
    no_pass: Annotated[
        Many, option("--no-pass", metavar="NAME", help="Switch off a model's pass, or all.")
    ] = None,
    layer_errors: Annotated[
        bool, typer.Option("--layer-errors", help="Compare each layer with float32 (run only).")
    ] = False,
    on_cpu: Annotated[
        Many, option("--on-cpu", metavar="OPERATOR", help="Run an operator on the host CPU.")
    ] = None,
    host: Stack = None,
    cache: Annotated[
        str | None,
        option("--cache", metavar="STATE", help="The caches at the start: cold, warm or rotating."),
    ] = None,
    explain_launches: Annotated[
        bool, typer.Option("--explain", help="Show each launch's plan and units.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Seeds the inputs given by shape.")] = 0,
    no_fallback: Annotated[
        bool, typer.Option("--no-fallback", help="Fail rather than run on the host CPU.")
    ] = False,
    allow: Annotated[
        Many, option("--allow", metavar="KIND", help="Leave a kind of finding unreported.")
    ] = None,
    no_checks: Annotated[bool, typer.Option("--no-checks", help="Look for no findings.")] = False,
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
    json: Annotated[
        Path | None, option("--json", metavar="FILE", help="Save the report; - prints it.")
    ] = None,
    csv: Annotated[
        Path | None, option("--csv", metavar="FILE", help="Save the launches; - prints them.")
    ] = None,
) -> None:
    from xpusim.cli import values
    from xpusim.configs import XpusimError
    from xpusim.configs.files import expand_home
    from xpusim.devices import InvalidArgument
    from xpusim.reports import Report, terminal
    from xpusim.reports.console import make_console
    from xpusim.runner import job, outputs
    from xpusim.runner.inputs import open_npz
    from xpusim.runner.options import Options

    is_run = command.info_name == "run"
    if (output or expect) and not is_run:
        raise InvalidArgument(
            "--output and --expect go only with `run`: an estimate has no values."
        )
    if output == _STDOUT:
        raise InvalidArgument("--output takes a file, not standard output.")
    json, csv = (_STDOUT if path == Path("/dev/stdout") else path for path in (json, csv))
    formats: dict[str, tuple[Path | None, Callable[[Report], str]]] = {
        "--json": (json, Report.to_json),
        "--csv": (csv, Report.to_csv),
    }
    printed = [render for path, render in formats.values() if path == _STDOUT]
    if len(printed) > 1:
        raise InvalidArgument("Only one report can go to standard output; give the other a file.")
    saved = {flag: (p, render) for flag, (p, render) in formats.items() if p and p != _STDOUT}

    input_files, overrides = values.pairs("--input", files), values.pairs("--set", settings)
    overrides |= {
        key: text.lower() for key, text in (("host.stack", host), ("cache", cache)) if text
    }
    sources = [
        *(archives or ()),
        *(load or ()),
        *([expect] if expect else ()),
        *(expand_home(file) for file in input_files.values()),
    ]
    outputs.check_destinations(
        {flag: path for flag, (path, _) in saved.items()}
        | ({"--output": output} if output else {}),
        [*sources, *job.files_behind(target, device, overrides)],
    )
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
        precision=precision,
        on_cpu=values.names(on_cpu),
        dims=values.sizes(values.pairs("--dim", dims)),
        skip_passes=values.names(no_pass),
        layer_errors=layer_errors,
        expected=open_npz(expect) if expect else {},
        rtol=rtol,
        atol=atol,
    )
    if l3_plan:
        options["l3_plan"] = l3_plan
    with _stdout_kept_clear() if printed else nullcontext(), shown("nodes") as progress:
        options["progress"] = progress
        result = job.start(target, device, options, values=is_run)

    writers: list[tuple[Path, outputs.Writer]] = [
        (path, outputs.text_writer(render(result.report))) for path, render in saved.values()
    ]
    if output and result.error is None:
        if not result.outputs:
            raise InvalidArgument(f"{target} returned no tensor for --output to save.")
        writers.append((output, partial(outputs.write_npz, result.outputs)))
    outputs.write_all(writers)
    if printed:
        sys.stdout.write(printed[0](result.report))
    else:
        make_console().print(terminal.render(result.report, explain_launches))
    if result.error is not None and not isinstance(result.error, XpusimError):
        print(explain(result.error), file=sys.stderr)
    if result.report.errors:
        if printed:
            make_console(stderr=True).print(*terminal.findings(result.report))
        raise typer.Exit(FOUND_ERRORS)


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
