"""The opening of a run that ran out of memory: how much was missing, and what would fit."""

import re
from collections.abc import Iterator

from xpusim.configs.units import format_size
from xpusim.reports.overview_wording import percent
from xpusim.reports.schema import ReportData, ShortageReport
from xpusim.reports.schema_pytorch import TorchMemoryReport
from xpusim.reports.wording import unprefixed

_STOPPED = "The run stopped for lack of memory"
# What a model's or a module's error says of the whole job, which its report's rows cannot tell.
_NEED = re.compile(r"does not fit on .*?, by (.+?): at layer .* it needs (.+?) \(")
_REMEDY = re.compile(
    r"(?:The largest batch that fits is|The weights alone do not fit;|Not even a batch|Try )"
    r"[^.]*\.$"
)
_MODEL_STATE = ("weights", "gradients", "optimizer_state")


def lack_of_memory(report: ReportData) -> Iterator[str]:
    """Nothing, unless that is why the run stopped."""
    error, memory = report.stopped_by or "", report.pytorch.memory if report.pytorch else None
    remedy = _REMEDY.findall(error)
    if need := report.shortage and _NEED.search(error):
        yield f"{_STOPPED}: the model needs {need[2]}, which is {need[1]} more than there is."
    elif report.shortage:
        yield _of_level(report.shortage)
    elif error and memory and memory.out_of_memory_errors:
        yield _of_allocator(memory)
        remedy = remedy or _for_script(memory)
    else:
        return
    yield from remedy


def _of_level(shortage: ShortageReport) -> str:
    level = "L3" if unprefixed(shortage.level) == "l3" else "main memory"
    level = f"the host's {level}" if shortage.level.startswith("host_") else level
    holes = [each.nbytes for each in shortage.blocks if not each.name]
    asked = f"'{shortage.buffer}' asked for {format_size(shortage.nbytes)} of {level}"
    if sum(holes) >= shortage.nbytes > max(holes, default=0):
        return (
            f"{_STOPPED}: {asked}, and the {format_size(sum(holes))} that was free lay in pieces "
            f"of at most {format_size(max(holes))}."
        )
    return f"{_STOPPED}: {asked}{_beyond(shortage.nbytes, sum(holes))}."


def _of_allocator(memory: TorchMemoryReport) -> str:
    if memory.refused_bytes is None or memory.free_bytes is None:
        return f"{_STOPPED}; the details are below."
    asked, free = memory.refused_bytes, memory.free_bytes
    return (
        f"{_STOPPED}: PyTorch asked for {format_size(asked)}{_beyond(asked, free)}, and the rest "
        "of the run may need more."
    )


def _beyond(asked: int, free: int) -> str:
    if asked <= free:
        return ", which is more than it may take"
    return f", which is {format_size(asked - free)} more than was free"


def _for_script(memory: TorchMemoryReport) -> list[str]:
    held, total = memory.split_bytes, memory.allocated_peak_bytes
    if (state := sum(held.get(role, 0) for role in _MODEL_STATE)) > total / 2:
        if (memory.refused_bytes or 0) > state:
            return []  # what was refused matters more than what is held, and its role is unknown
        return [
            f"Weights, gradients and optimiser state are {percent(state / total)} of what is held, "
            "so try a narrower type, a larger card, or sharding them over several cards (FSDP)."
        ]
    if (activations := held.get("activations", 0)) > total / 2:
        return [
            f"Activations are {percent(activations / total)} of what is held, so try a smaller "
            "batch; --largest-batch finds the largest that fits."
        ]
    return []
