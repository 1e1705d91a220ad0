"""The commands."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from xpusim.cli.failures import BAD_INPUT, explain
from xpusim.cli.jobs import job
from xpusim.cli.stored import compare, report
from xpusim.cli.studies import calibrate, validate
from xpusim.cli.sweep import sweep

app = typer.Typer(
    help="Run kernels and models on virtual XPU, GPU and CPU devices.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run", help="Give a target's values, its bugs and its cost.")(job)
app.command("estimate", help="Give a target's cost, and the bugs that show, from shapes.")(job)
app.command()(sweep)
app.command()(report)
app.command()(compare)
app.command()(validate)
app.command()(calibrate)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"xpusim {version('xpusim')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def devices(
    name: Annotated[str | None, typer.Argument(help="A built-in device or a TOML spec.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override the spec.")
    ] = None,
) -> None:
    """List the devices, or show one spec with its sources."""
    from xpusim.configs import SpecError, builtin_names, load_spec
    from xpusim.reports import catalogue
    from xpusim.reports.console import make_console
    from xpusim.runner.values import pairs

    if name is not None:
        make_console().print(catalogue.device_details(load_spec(name, pairs("--set", settings))))
    elif settings:
        raise SpecError("--set needs a device: xpusim devices NAME --set KEY=VALUE")
    else:
        make_console().print(catalogue.device_list(map(load_spec, builtin_names())))


@app.command()
def kernels(
    name: Annotated[str | None, typer.Argument(help="An operator.")] = None,
    load: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.py", help="Register your operators.")
    ] = None,
) -> None:
    """List the operators, or show one's inputs and attributes."""
    from xpusim.kernels.registry import REGISTRY
    from xpusim.reports import catalogue
    from xpusim.reports.console import make_console
    from xpusim.runner import scripts

    with REGISTRY.temporary(scripts.MODULE_PREFIX), ExitStack() as stack:
        for path in load or ():
            stack.enter_context(scripts.loaded(path))
        make_console().print(
            catalogue.operator_details(name) if name else catalogue.operator_list()
        )


@app.command()
def examples(
    folder: Annotated[Path, typer.Argument(help="Where to put them; it is made if need be.")],
) -> None:
    """Copy out the examples and the course."""
    from xpusim.runner.examples import copy_examples

    count = copy_examples(folder)
    print(f"Copied {count} files. The course starts at {folder / 'course' / 'README.md'}.")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit with its status."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="xpusim")
    except Exception as error:
        print(explain(error), file=sys.stderr)
        sys.exit(BAD_INPUT)
