"""The commands."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from xpusim.cli import streams
from xpusim.cli.failures import BAD_INPUT, CLOSED_PIPE, explain
from xpusim.cli.jobs import job
from xpusim.cli.llm import llm
from xpusim.cli.programs import EXEC_SETTINGS, exec_program, sdk
from xpusim.cli.puzzles import check, puzzles
from xpusim.cli.startup import load_simulator
from xpusim.cli.stored import compare, report
from xpusim.cli.studies import calibrate, validate
from xpusim.cli.sweep import sweep


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (EOFError, BrokenPipeError) as error:  # typer would hide these, and exit 1
            print(explain(error), file=sys.stderr)
            raise typer.Exit(BAD_INPUT) from None


@wraps(sweep)
def _sweep(**options: Any) -> None:
    """Its workers are stopped, and it says what is saved, however it is asked to end."""
    from xpusim.runner import signals

    with signals.unwinding():
        sweep(**options)


app = typer.Typer(
    cls=_Commands,
    help="Run kernels and models on virtual XPU, GPU and CPU devices.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run", help="Give a target's values, its bugs and its cost.")(job)
app.command("estimate", help="Give a target's cost, and the bugs that show, from shapes.")(job)
app.command("exec", context_settings=EXEC_SETTINGS)(exec_program)
app.command()(sdk)
app.command()(llm)
app.command()(_sweep)
app.command()(report)
app.command()(compare)
app.command()(validate)
app.command()(calibrate)
app.command()(puzzles)
app.command()(check)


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
    name: Annotated[
        str | None, typer.Argument(help="A built-in device or system, or a TOML spec.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override the spec.")
    ] = None,
) -> None:
    """List the devices and the systems, or show one spec with its sources."""
    from xpusim.configs import SpecError, builtin_names, load_spec, system_files
    from xpusim.reports import catalogue
    from xpusim.reports.console import make_console
    from xpusim.runner.values import pairs

    console, overrides = make_console(), pairs("--set", settings)
    if name is not None and system_files.is_system(name):
        own = {key.removeprefix("system."): value for key, value in overrides.items()}
        console.print(catalogue.system_details(system_files.load_example(name, own)))
    elif name is not None:
        console.print(catalogue.device_details(load_spec(name, overrides)))
    elif settings:
        raise SpecError("--set needs a device: xpusim devices NAME --set KEY=VALUE")
    else:
        console.print(catalogue.device_list(map(load_spec, builtin_names())), "")
        console.print(catalogue.system_list(system_files.descriptions()))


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
    from xpusim.reports.console import inert
    from xpusim.runner.examples import copy_examples

    count = copy_examples(folder)
    print(inert(f"Copied {count} files. The course starts at {folder / 'course' / 'README.md'}."))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit with its status."""
    with streams.guarded("stderr"):
        with streams.guarded("stdout") as stdout:
            status = _status_of(arguments)
        if isinstance(stdout.failure, BrokenPipeError):  # its reader has seen all that it wants
            status = status or CLOSED_PIPE
        elif stdout.failure:
            cause = stdout.failure.strerror
            print(f"error: Cannot write to standard output: {cause}.", file=sys.stderr)
            status = BAD_INPUT
    sys.exit(status)


def _status_of(arguments: Sequence[str] | None) -> int | str | None:
    try:
        if arguments is None and sys.argv[1:2] in (["run"], ["estimate"]):
            load_simulator()
        app(arguments, prog_name="xpusim")
    except SystemExit as stop:
        return stop.code
    except Exception as error:
        print(explain(error), file=sys.stderr)
        return BAD_INPUT
    return 0
