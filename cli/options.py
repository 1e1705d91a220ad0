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
        help="The software stack: native, library, graph, eager, synchronous, serving, "
        "compiled or lite.",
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
Many = list[str] | None
Settings = Annotated[
    Many, option("--set", metavar="KEY=VALUE", help="Override the spec: l3.size=8MiB.")
]
Archives = Annotated[
    list[Path] | None, option("--inputs", metavar="FILE.npz", help="Inputs by name.")
]
Files = Annotated[Many, option("--input", metavar="NAME=FILE.npy", help="One input.")]
Shapes = Annotated[
    Many, option("--shape", metavar="NAME=SHAPE", help="An input by shape: x=1x3x8x8:float16.")
]
Layouts = Annotated[
    Many, option("--layout", metavar="NAME=LAYOUT", help="An input's layout: x=NHWC.")
]
Attrs = Annotated[
    Many, option("--attr", metavar="NAME=VALUE", help="An attribute: kernel_sizes=3,3.")
]
Load = Annotated[
    list[Path] | None, option("--load", metavar="FILE.py", help="Register your operators.")
]
Dims = Annotated[
    Many, option("--dim", metavar="NAME=SIZE", help="A model's named dimension: batch=8.")
]
Precision = Annotated[
    str | None,
    option(
        "--precision",
        metavar="NAME",
        help="native, float32, float16, bfloat16, int8, fp8, w8a16 or w4a16.",
    ),
]
Train = Annotated[
    str | None,
    option("--train", metavar="OPTIMISER", help="Time a module's training step: sgd, adamw, ..."),
]
Autocast = Annotated[
    str | None,
    option("--autocast", metavar="TYPE", help="Call a module under autocast: float16 or bfloat16."),
]
L3Plan = Annotated[
    str | None,
    option("--l3-plan", metavar="NAME", help="A model's use of L3: none, paddle or best."),
]
NoPass = Annotated[
    Many, option("--no-pass", metavar="NAME", help="Switch off a model's pass, or all.")
]
OnCpu = Annotated[
    Many, option("--on-cpu", metavar="OPERATOR", help="Run an operator on the host CPU.")
]
Cache = Annotated[
    str | None,
    option("--cache", metavar="STATE", help="The caches at the start: cold, warm or rotating."),
]
Allow = Annotated[
    Many, option("--allow", metavar="KIND", help="Leave a kind of finding unreported.")
]
NoChecks = Annotated[bool, typer.Option("--no-checks", help="Look for no findings.")]
MaxLatency = Annotated[
    str | None, option("--max-latency", metavar="TIME", help="Exit 1 above this: 2ms.")
]
MaxMemory = Annotated[
    Many, option("--max-memory", metavar="LEVEL=SIZE", help="A budget for the peak: gm=4GiB.")
]
MaxTraffic = Annotated[
    Many, option("--max-traffic", metavar="LEVEL=SIZE", help="One for bytes read and written.")
]
Cards = Annotated[
    int | None, option("--cards", metavar="N", help="Use the card's usual system of N cards.")
]
System = Annotated[
    str | None, option("--system", metavar="NAME_OR_FILE", help="The nodes and links of the cards.")
]
