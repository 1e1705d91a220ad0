"""`xpusim validate` and `xpusim calibrate`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from xpusim.cli.options import Device, Stack, option

if TYPE_CHECKING:
    from xpusim.studies.experiments import Rigs
    from xpusim.studies.measurements import Table

T = TypeVar("T")
_HELP = "Folders or files of measurements."


def validate(
    paths: Annotated[list[Path], typer.Argument(metavar="FOLDER", help=_HELP)],
    predictions: Annotated[
        Path | None,
        option(
            "--predictions", metavar="OUT_FOLDER", help="Write each CSV again, with predictions."
        ),
    ] = None,
    html: Annotated[
        Path | None, option("--html", metavar="FILE", help="Plot predicted against measured.")
    ] = None,
    device: Device = None,
    host: Stack = None,
) -> None:
    """Score the estimates against measured latencies, peak memory and power."""
    from xpusim.memory.errors import InvalidArgument
    from xpusim.reports.console import make_console
    from xpusim.runner import outputs
    from xpusim.studies import coverage, validation
    from xpusim.studies.experiments import Rigs
    from xpusim.studies.measurements import read_tables
    from xpusim.studies.scores import score_table, scores

    tables, rigs = read_tables(paths, whole_runs=True), Rigs(device, host)
    coverage.require_something_to_score(tables)
    copies = {table.path: predictions / table.path.name for table in tables} if predictions else {}
    with outputs.folder_made(predictions):
        destinations = {f"--predictions for {source}": copy for source, copy in copies.items()}
        outputs.check_destinations(
            destinations | ({"--html": html} if html else {}), _sources(tables, device)
        )
        unpredicted: list[validation.Unpredicted] = []
        results = {
            t.path: list(
                _tracked(validation.predict(t, rigs, unpredicted), t.path.name, len(t.rows))
            )
            for t in tables
        }
        everything = [each for some in results.values() for each in some]
        if not everything:
            raise InvalidArgument(coverage.unpredicted_note("No row can be predicted", unpredicted))
        texts = {
            copies[t.path]: validation.with_predictions(t, results[t.path])
            for t in tables
            if copies
        }
        if html:
            from xpusim.studies.plot import plot_page

            texts[html] = plot_page(everything)
        outputs.write_all((path, outputs.text_writer(text)) for path, text in texts.items())
    if totals := scores(everything):
        make_console().print(score_table(totals))
    blank = coverage.unpredicted_note("Not predicted", unpredicted)
    _print_notes([blank, *coverage.notes(paths, tables, "scored")], rigs)


def calibrate(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="[FOLDER]", help=_HELP)] = None,
    this_machine: Annotated[
        bool, typer.Option("--this-machine", help="Measure the local CPU through NumPy.")
    ] = False,
    output: Annotated[
        Path | None,
        option("-o", "--output", "--out", metavar="FILE.toml", help="The spec to write."),
    ] = None,
    device: Device = None,
    host: Stack = None,
) -> None:
    """Fit a spec to your own measurements, or to this machine."""
    from xpusim.configs.files import BUILTIN, read_chain
    from xpusim.configs.loader import spec_from_values
    from xpusim.memory.errors import InvalidArgument
    from xpusim.reports.console import make_console, plain
    from xpusim.runner import outputs
    from xpusim.studies import calibration, coverage
    from xpusim.studies import this_machine as local
    from xpusim.studies.experiments import Rigs
    from xpusim.studies.measurements import read_tables
    from xpusim.studies.scores import score_table, scores
    from xpusim.studies.spec_text import lines

    if this_machine == bool(paths) or (this_machine and (device or host)):
        raise InvalidArgument("Give either a folder of measurements, or --this-machine alone.")
    if output is None:
        output = Path("this-machine.toml" if this_machine else "calibrated.toml")
        if output.exists():
            raise InvalidArgument(f"{output} exists; name it with --output to replace it.")
    if paths:
        read = read_tables(paths)
        tables, start = calibration.starting_point(read, device)
        tables, left_out = coverage.fittable(tables)
        coverage.require_readable_latencies(tables)
        remarks = [left_out, *coverage.notes(paths, tables, "fitted")]
        named = start if isinstance(start, str) else None
        outputs.check_destinations({"--output": output}, _sources(read, named))
        if isinstance(start, str):
            parent = read_chain(start)[-1].path
            is_builtin = parent.parent == BUILTIN
            base: dict[str, object] = {
                "extends": parent.stem if is_builtin else os.path.relpath(parent, output.parent)
            }
            rigs = Rigs(start, host)
        else:
            base, rigs = start, Rigs(spec_from_values(dict(start), "devices.csv"), host)
        notes = ""
    else:
        outputs.check_destinations({"--output": output}, [])
        tables = [local.measure(lambda cases: _tracked(cases, "Measuring", len(cases)))]
        base, remarks = local.datasheet(tables[0]), []
        figures = {key: value for key, value in base.items() if key != "source"}
        rigs = Rigs(spec_from_values(figures | {"name": output.stem}, "this machine"))
        notes = "\n[assumed]\n" + lines({f'"{key}"': why for key, why in local.ASSUMPTIONS.items()})
    result = calibration.calibrate(tables, rigs)
    text = result.spec_file(base, f"by xpusim calibrate, to {len(result.unseen):,} rows", notes)
    outputs.write_all([(output, outputs.text_writer(text))])
    console = make_console()
    console.print(
        "Errors on rows held out of the fit",
        score_table(scores(result.unseen, by_device=False)),
        sep="\n",
    )
    console.print(plain(f"\nWrote {output}; use it with -d {output}."))
    console.print(plain(result.validated_work))
    _print_notes(remarks, rigs)


def _sources(tables: "Sequence[Table]", device: str | None) -> list[Path]:
    from xpusim.runner.job import spec_files

    return [*(table.path for table in tables), *spec_files(device, {})]


def _tracked(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    from rich.markup import escape
    from rich.progress import track

    from xpusim.reports.console import make_console

    console = make_console(stderr=True)
    return iter(
        track(
            items,
            escape(label),
            total,
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
    )


def _print_notes(notes: list[str], rigs: "Rigs") -> None:
    from xpusim.reports.console import make_console, plain

    if rigs.unknown_sources:
        notes.append(
            f"Taken to use the spec's own software stack (--host names another): "
            f"{', '.join(sorted(rigs.unknown_sources))}."
        )
    if rigs.unknown_software:
        notes.append(
            "Taken to use the spec's quantised_library, as xpusim has no model of this software: "
            f"{', '.join(sorted(rigs.unknown_software))}."
        )
    for note in filter(None, notes):
        make_console().print(plain(note))
