"""`xpusim exec` and `xpusim sdk`."""

import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from xpusim.cli import options as flags
from xpusim.cli.failures import BAD_INPUT, FOUND_ERRORS, explain
from xpusim.cli.options import option

# All that follows the program's name is its own.
EXEC_SETTINGS = {"allow_interspersed_args": False}


def exec_program(
    program: Annotated[
        str,
        typer.Argument(
            help="A Python script, a .cc file, or an executable built with `xpusim sdk`."
        ),
    ],
    arguments: Annotated[list[str] | None, typer.Argument(help="The program's own.")] = None,
    device: flags.Device = None,
    settings: flags.Settings = None,
    load: Annotated[
        list[Path] | None,
        option(
            "--load",
            metavar="FILE",
            help="A Paddle kernel or a further source in C++, or your primitives in Python.",
        ),
    ] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Compute no values.")] = False,
    cards: Annotated[int, typer.Option(help="How many cards there are.")] = 1,
    precision: Annotated[
        str | None, option("--precision", metavar="NAME", help="native or float32.")
    ] = None,
    host: flags.Stack = None,
    cache: flags.Cache = None,
    power_limit: flags.PowerLimit = None,
    explain_launches: flags.Explain = False,
    allow: flags.Allow = None,
    no_checks: flags.NoChecks = False,
    max_latency: flags.MaxLatency = None,
    max_energy: flags.MaxEnergy = None,
    max_memory: flags.MaxMemory = None,
    max_traffic: flags.MaxTraffic = None,
    json: flags.Json = None,
    csv: flags.Csv = None,
    html: flags.Html = None,
    trace: flags.Trace = None,
    steps: Annotated[
        int | None,
        option(
            "--steps", metavar="N", help="Stop a PyTorch script after N steps of its optimiser."
        ),
    ] = None,
    largest_batch: Annotated[
        bool,
        typer.Option(
            "--largest-batch",
            help="Find the largest batch that fits, by estimates with {batch} in the arguments.",
        ),
    ] = False,
    memory_snapshot: Annotated[
        Path | None,
        option("--memory-snapshot", metavar="FILE", help="For pytorch.org/memory_viz."),
    ] = None,
    module: Annotated[
        bool, typer.Option("-m", "--module", help="PROGRAM is a Python module, as for python -m.")
    ] = False,
    system: flags.System = None,
    rank: Annotated[
        int | None,
        option("--rank", metavar="N", help="The rank of a PyTorch job to run, if ranks differ."),
    ] = None,
) -> None:
    """Run an unmodified program on a virtual card. Options come before the program."""
    from xpusim.cli.destinations import for_report
    from xpusim.configs import load_spec
    from xpusim.memory.errors import InvalidArgument
    from xpusim.reports import terminal, terminal_findings
    from xpusim.reports.budgets import Budgets, over_budget
    from xpusim.reports.console import plain, show
    from xpusim.runner import job, outputs, programs, systems, values
    from xpusim.runner.cards import snapshot_writer
    from xpusim.runner.options import Options

    destinations = for_report(json, csv, html, trace)
    traffic, peak = (
        values.pairs("--max-traffic", max_traffic),
        values.pairs("--max-memory", max_memory),
    )
    budgets = Budgets.parse(max_latency, traffic, peak, max_energy)
    overrides = values.overrides(settings, host, cache, power_limit)
    placement = Options(overrides=overrides, system=system)
    device = programs.device_of(program, device or systems.card_of(placement), load or (), module)
    sources = [
        *map(Path, [program, *(arguments or ())]),
        *(load or ()),
        *systems.files_of(placement),
    ]
    if memory_snapshot and not (module or programs.is_pytorch(program, load or ())):
        raise InvalidArgument("--memory-snapshot goes only with a PyTorch script.")
    paths = destinations.paths | ({"--memory-snapshot": memory_snapshot} if memory_snapshot else {})
    outputs.check_destinations(paths, [*sources, *job.spec_files(device, overrides)])
    budgets.require_levels(load_spec(device, systems.card_overrides(placement)))
    options = Options(
        overrides=overrides,
        system=system,
        load=load or (),
        checks=not no_checks,
        allow=values.names(allow),
        precision=precision or "native",
    )
    outcome = programs.execute(
        program,
        arguments or (),
        device,
        options,
        values=not estimate,
        cards=cards,
        stdout=2 if destinations.prints else None,
        steps=steps,
        largest_batch=largest_batch,
        is_module=module,
        rank=rank,
    )
    report = outcome.report
    report.budgets = budgets.check(report)
    snapshots = [(memory_snapshot, snapshot_writer(outcome.trace))] if memory_snapshot else []
    destinations.write(report, snapshots)
    if destinations.prints:
        show(*terminal_findings.findings(report), stderr=True)
    else:
        show(terminal.render(report, explain_launches), stderr=True)
    over = over_budget(report)
    for line in over:
        show(plain(line), stderr=True)
    if outcome.error:
        print(explain(outcome.error), file=sys.stderr)
        raise typer.Exit(BAD_INPUT)
    # A run that was cut short meets no budget, but its own status says more.
    is_over = over and not report.stopped_by
    raise typer.Exit(FOUND_ERRORS if report.errors or is_over else outcome.status)


def sdk(
    cflags: Annotated[bool, typer.Option("--cflags", help="Only the compiler's flags.")] = False,
    libs: Annotated[bool, typer.Option("--libs", help="Only the linker's flags.")] = False,
    prefix: Annotated[
        bool,
        typer.Option("--prefix", help="The folder with include/ and lib/, for a build's root."),
    ] = False,
    load: Annotated[
        list[Path] | None, option("--load", metavar="FILE.py", help="Add your primitives.")
    ] = None,
) -> None:
    """Print the flags that compile and link against the virtual XRE and XDNN."""
    from xpusim.memory.errors import InvalidArgument
    from xpusim.runner.programs import kit_with

    if prefix and (cflags or libs):
        raise InvalidArgument("--prefix goes with neither --cflags nor --libs; ask for each alone.")
    with ExitStack() as stack:
        kit = kit_with(load or (), stack)
    wanted = kit.compile_flags * (cflags or not libs) + kit.link_flags * (libs or not cflags)
    print(kit.prefix if prefix else shlex.join(wanted))
