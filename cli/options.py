"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def option(*flags: str, metavar: str, help: str) -> object:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False)


Device = Annotated[
    str | None,
    option("-d", "--device", metavar="NAME_OR_FILE", help="A built-in device or a TOML spec."),
]
Stack = Annotated[
    str | None,
    option(
        "--host",
        metavar="STACK",
        help="The software stack: native, library, graph, eager, synchronous, serving or lite.",
    ),
]
Explain = Annotated[bool, typer.Option("--explain", help="Show each launch's plan and units.")]
Json = Annotated[
    Path | None, option("--json", metavar="FILE", help="Save the report; - prints it.")
]
Csv = Annotated[Path | None, option("--csv", metavar="FILE", help="Save the launches as CSV.")]
Html = Annotated[
    Path | None, option("--html", metavar="FILE", help="Save a page that works offline.")
]
Trace = Annotated[Path | None, option("--trace", metavar="FILE", help="Save a trace for Perfetto.")]
