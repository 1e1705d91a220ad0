"""A PyTorch program's steps and memory in the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from xpusim.configs.units import format_size
from xpusim.reports import wording_pytorch as wording
from xpusim.reports.console import format_us, labelled, plain, table
from xpusim.reports.schema import ReportData
from xpusim.reports.schema_pytorch import HolderReport, StepReport, TorchMemoryReport, TorchReport

_MAX_ROWS = 8
# What the widest role and size leave of 80 columns.
_PLACE_WIDTH = 49
_NAMES = {"holes": "holes (reserved, but unused)"}


def pytorch_sections(report: ReportData, pytorch: TorchReport) -> Iterator[RenderableType]:
    if step := pytorch.steady_step or pytorch.first_step:
        yield _operators(step, wording.operators_title(report, pytorch))
    if pytorch.memory.allocated_peak_bytes:
        yield _split(pytorch.memory, bool(pytorch.steps))
        yield _holders(pytorch.memory)
    if remarks := list(wording.remarks(pytorch)):
        yield labelled(remarks)


def _operators(step: StepReport, title: str) -> RenderableType:
    total = sum(each.time_us for each in step.operators) or 1
    rows = [
        [each.name, f"{each.launches:,}", format_us(each.time_us), f"{each.time_us / total:.0%}"]
        for each in step.operators[:_MAX_ROWS]
    ]
    return table([title, ">Launches", ">Time", ">Share"], rows)


def _split(memory: TorchMemoryReport, has_steps: bool) -> RenderableType:
    rows = [
        [_NAMES.get(name, name), format_size(nbytes), f"{nbytes / memory.reserved_peak_bytes:.0%}"]
        for name, nbytes in wording.split(memory)
    ]
    return table([wording.peak_title(memory, has_steps), ">Size", ">Share"], rows)


def _holders(memory: TorchMemoryReport) -> RenderableType:
    rows = [
        [_place(each), wording.role(each.role), format_size(each.nbytes)]
        for each in memory.holders[:_MAX_ROWS]
    ]
    shown = table(["Allocated at, and in", "Holds", ">Size"], rows)
    if len(memory.holders) <= _MAX_ROWS:
        return shown
    return Group(shown, plain(f"The largest {_MAX_ROWS}; --json and --memory-snapshot have more."))


def _place(holder: HolderReport) -> Text:
    """The line and the module, with the module underneath if they do not fit side by side."""
    line = _ending(wording.short(holder.library_line or holder.location), "/")
    module = _ending(holder.module or "", ".")
    gap = "  " if len(line) + 2 + len(module) <= _PLACE_WIDTH else "\n  "
    return plain(line) + plain(gap + module, "dim") if module else plain(line)


def _ending(path: str, separator: str) -> str:
    """Paths differ at their ends, so it is the start that gives way."""
    parts = path.split(separator)
    while len(path) > _PLACE_WIDTH - 2 and len(parts) > 1:
        del parts[0]
        path = "..." + separator.strip(".") + separator.join(parts)
    return path
