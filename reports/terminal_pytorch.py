"""A PyTorch program's steps and memory in the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from xpusim.configs.units import format_size
from xpusim.reports import wording_pytorch as wording
from xpusim.reports.console import format_us, labelled, plain, table
from xpusim.reports.schema_pytorch import StepReport, TorchMemoryReport, TorchReport

_MAX_ROWS = 8


def pytorch_sections(pytorch: TorchReport) -> Iterator[RenderableType]:
    if step := pytorch.steady_step or pytorch.first_step:
        yield _operators(step, "steady" if pytorch.steady_step else "first")
    if pytorch.memory.allocated_peak_bytes:
        yield _split(pytorch.memory)
        yield _holders(pytorch.memory)
    if remarks := list(wording.remarks(pytorch)):
        yield labelled(remarks)


def _operators(step: StepReport, which: str) -> RenderableType:
    total = sum(each.time_us for each in step.operators) or 1
    rows = [
        [each.name, f"{each.launches:,}", format_us(each.time_us), f"{each.time_us / total:.0%}"]
        for each in step.operators[:_MAX_ROWS]
    ]
    return table([f"Operator in the {which} step", ">Launches", ">Time", ">Share"], rows)


def _split(memory: TorchMemoryReport) -> RenderableType:
    rows = [
        [name, format_size(nbytes), f"{nbytes / memory.reserved_peak_bytes:.0%}"]
        for name, nbytes in wording.split(memory)
    ]
    return table([wording.peak_title(memory), ">Size", ">Share"], rows)


def _holders(memory: TorchMemoryReport) -> RenderableType:
    rows = [
        [each.location or "", each.module or "", wording.role(each.role), format_size(each.nbytes)]
        for each in memory.holders[:_MAX_ROWS]
    ]
    shown = table(["Allocated at", "Module", "Holds", ">Size"], rows)
    if len(memory.holders) <= _MAX_ROWS:
        return shown
    return Group(shown, plain(f"The largest {_MAX_ROWS}; --json and --memory-snapshot have more."))
