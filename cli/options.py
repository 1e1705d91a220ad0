"""Options that several commands share."""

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
