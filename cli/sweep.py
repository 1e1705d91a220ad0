"""`xpusim sweep`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xpusim.cli import options
from xpusim.cli.failures import FOUND_ERRORS, INTERRUPTED
from xpusim.cli.options import Many, option
from xpusim.cli.progress import shown

if TYPE_CHECKING:
    from xpusim.studies.sweep.definition import Sweep
    from xpusim.studies.sweep.driver import Study
    from xpusim.studies.sweep.rows import Results


def sweep(
    target: Annotated[
        str, typer.Argument(help="A target, as for estimate or llm, or a sweep's FILE.toml.")
    ],
    devices: Annotated[
        Many, option("-d", "--device", metavar="NAME_OR_FILE", help="A device; give it for each.")
    ] = None,
    vary: Annotated[
        Many,
        option(
            "--vary",
            metavar="KEY=A,B,C",
            help="A spec's key, a dimension, an attribute or precision.",
        ),
    ] = None,
    out: Annotated[
        Path | None, option("--out", metavar="FILE.csv", help="Save rows as they come, and resume.")
    ] = None,
    html: options.Html = None,
    prices: Annotated[
        Many, option("--price", metavar="DEVICE=NUMBER", help="For throughput per price.")
    ] = None,
    scheduler: Annotated[
        str | None, option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Local processes; by default, one a core.")
    ] = None,
    settings: options.Settings = None,
    archives: options.Archives = None,
    files: options.Files = None,
    shapes: options.Shapes = None,
    layouts: options.Layouts = None,
    attrs: options.Attrs = None,
    load: options.Load = None,
    dims: options.Dims = None,
    precision: options.Precision = None,
    train: options.Train = None,
    autocast: options.Autocast = None,
    l3_plan: options.L3Plan = None,
    no_pass: options.NoPass = None,
    on_cpu: options.OnCpu = None,
    host: options.Stack = None,
    cache: options.Cache = None,
    max_latency: Annotated[
        str | None,
        option("--max-latency", metavar="TIME", help="Name the cheapest point within this: 2ms."),
    ] = None,
    max_ttft: options.MaxTtft = None,
    max_tpot: options.MaxTpot = None,
) -> None:
    """Estimate a target on many devices and settings."""
    from xpusim.memory.errors import InvalidArgument
    from xpusim.runner.values import names, pairs
    from xpusim.studies.sweep.definition import Sweep, choices, read_sweep

    if scheduler and workers:
        raise InvalidArgument("--workers counts local processes; leave it out with --scheduler.")
    is_file = target.lower().endswith(".toml")
    given = Sweep(
        target="" if is_file else target,
        devices=names(devices),
        vary={key: choices(text) for key, text in pairs("--vary", vary).items()},
        set=pairs("--set", settings),
        dim=pairs("--dim", dims),
        shape=pairs("--shape", shapes),
        attr=pairs("--attr", attrs),
        layout=pairs("--layout", layouts),
        input=pairs("--input", files),
        price=pairs("--price", prices),
        inputs=[str(path) for path in archives or ()],
        load=[str(path) for path in load or ()],
        no_pass=names(no_pass),
        on_cpu=names(on_cpu),
        precision=precision or "",
        train=train or "",
        autocast=autocast or "",
        l3_plan=l3_plan or "",
        host=host or "",
        cache=cache or "",
        out=str(out or ""),
        html=str(html or ""),
        max_latency=max_latency or "",
        max_ttft=max_ttft or "",
        max_tpot=max_tpot or "",
    )
    _carry_out(read_sweep(Path(target)) if is_file else Sweep(), given, target, scheduler, workers)


def _carry_out(
    filed: "Sweep", given: "Sweep", target: str, scheduler: str | None, width: int | None
) -> None:
    from xpusim.cli import replaceable
    from xpusim.cli.destinations import Destinations
    from xpusim.memory.errors import InvalidArgument
    from xpusim.reports.console import plain, show
    from xpusim.runner.outputs import check_destinations, is_device
    from xpusim.studies.sweep import cheapest, rows, views
    from xpusim.studies.sweep.driver import Study
    from xpusim.studies.sweep.evaluation import runs_scripts
    from xpusim.studies.sweep.fixed import fixed_options
    from xpusim.studies.sweep.lock import sole_writer

    sweep = filed.under(given)
    study = Study(sweep)
    limits = study.space.limits
    for axis in study.space.axes:
        axis.refuse_fixed(given)

    def summary(results: rows.Results) -> views.Summary:
        done = results.ordered()
        fixed = fixed_options(sweep, study.space.axes, done)
        verdict = cheapest.verdict(done, study.varied, limits)
        return views.Summary(done, study.varied, study.hardware, fixed, verdict)

    def page(results: rows.Results) -> str:
        from xpusim.studies.sweep.page import as_html

        return as_html(f"Sweep of {sweep.target}", summary(results))

    out, html = (Path(name) if name else None for name in (sweep.out, sweep.html))
    destinations = Destinations({"--out": (out, rows.Results.text), "--html": (html, page)})
    sweep_file = [] if given.target else [Path(target)]
    check_destinations(destinations.paths, [*sweep_file, *study.files.read])
    if runs_scripts(sweep):
        study.at_risk = replaceable.at_risk(destinations.paths)
    journal = destinations.paths.get("--out")
    journal = None if journal and is_device(journal) else journal
    with sole_writer(journal):
        results = rows.Results(journal, study.columns, dict.fromkeys(p.id for p in study.points))
        results.is_held = "--out" in study.at_risk  # the last point may yet read it
        _complete(study, results, scheduler, width)
        destinations.write(results)
    done = results.ordered()
    statuses = {row["status"] for row in done}
    if statuses == {rows.ERROR}:
        raise InvalidArgument(f"No point could be estimated. The first: {done[0]['message']}")
    if not destinations.prints:
        show(views.in_terminal(summary(results)))
    elif verdict := cheapest.verdict(done, study.varied, limits):
        show(plain(verdict, "bold"), stderr=True)
    if rows.FINDINGS in statuses or (limits.given() and not cheapest.meeting(done, limits)):
        raise typer.Exit(FOUND_ERRORS)


def _complete(study: "Study", results: "Results", scheduler: str | None, width: int | None) -> None:
    from xpusim.studies.sweep.bundle import Bundle
    from xpusim.studies.sweep.cluster import Cluster
    from xpusim.studies.sweep.workers import Local, local_cores

    if results.rows:
        _say(f"Resuming with {len(results.rows):,} of {len(study.points):,} points.")
    try:
        if left := len(study.pending(results)):
            width = min(left, width or local_cores())
            workers = Cluster(scheduler, study.files) if scheduler else Local(width, Bundle())
            with closing(workers), shown("points") as progress:
                study.run(results, workers, progress)
        results.save()
    except KeyboardInterrupt:
        saved = f"{len(results.rows):,} points are saved; the same command resumes."
        if results.is_held:
            saved = f"Nothing is saved, as {results.path} holds something other than results."
        _say(f"Stopped. {saved if results.path else 'With --out, a sweep can resume.'}")
        raise typer.Exit(INTERRUPTED) from None
    finally:
        for backup in results.backups:
            _say(f"{results.path} held other, older or edited rows; it is kept as {backup}.")


def _say(text: str) -> None:
    from xpusim.reports.console import plain

    print(plain(text).plain, file=sys.stderr)
