"""Sentences on a PyTorch program that the terminal and the page share."""

from collections.abc import Iterator

from xpusim.configs.units import format_size
from xpusim.reports.console import format_us
from xpusim.reports.schema_pytorch import StepReport, TorchMemoryReport, TorchReport

_MAX_NAMED = 3
_PHASES = {"forward": "forward", "backward": "backward", "optimizer": "optimiser"}
_PEAKS = {"forward": "a forward pass", "backward": "a backward pass", "optimizer": "the optimiser"}


def headline(pytorch: TorchReport) -> Iterator[tuple[str, str]]:
    first, steady, memory = pytorch.first_step, pytorch.steady_step, pytorch.memory
    if first:
        yield "Steps", f"{pytorch.steps:,}, each ending with {pytorch.step_ends_at}"
        yield "First step", f"{format_us(first.latency_us)}, without loading or tuning kernels"
    if steady:
        low, high = map(format_us, steady.latency_range_us)
        yield "Steady step", f"{format_us(steady.latency_us)} ({low} to {high})"
    if step := steady or first:
        phases = (f"{_PHASES[name]} {format_us(us)}" for name, us in step.phase_us.items())
        yield "On the card", ", ".join(phases) or "nothing"
        yield "Bound by", bound(step)
    yield (
        "Memory",
        (
            f"{format_size(memory.allocated_peak_bytes)} allocated and "
            f"{format_size(memory.reserved_peak_bytes)} reserved at most, and "
            f"{format_size(memory.context_bytes)} assumed for the context, of "
            f"{format_size(memory.capacity_bytes)}"
        ),
    )
    if count := memory.out_of_memory_errors:
        yield "Out of memory", "once" if count == 1 else f"{count:,} times"
    if pytorch.largest_batch is not None:
        yield "Largest batch", f"{pytorch.largest_batch:,}"


def bound(step: StepReport) -> str:
    busy = f"{step.device_us / (step.latency_us or 1):.0%}"
    if step.bound_by == "device":
        return f"the card, which is busy for {busy} of the step"
    if step.bound_by == "host":
        return (
            f"the host, which cannot issue the {step.launches:,} launches fast enough: the card is "
            f"busy for {busy} of the step"
        )
    waits = [
        f"{each.call} at {each.location}" + f" ({each.count:,} times)" * (each.count > 1)
        for each in step.hidden_waits[:_MAX_NAMED]
    ]
    waits += ["more"] * (len(step.hidden_waits) > _MAX_NAMED)
    return (
        f"hidden synchronisation: {' and '.join(waits)}. Without those waits the step would take "
        f"{format_us(step.without_waits_us)}"
    )


def role(name: str) -> str:
    return name.replace("optimizer", "optimiser").replace("_", " ")


def peak_title(memory: TorchMemoryReport) -> str:
    return f"At the peak, in {_PEAKS[memory.peak_phase or 'forward']}"


def split(memory: TorchMemoryReport) -> list[tuple[str, int]]:
    return [(role(name), nbytes) for name, nbytes in memory.split_bytes.items() if nbytes]


def remarks(pytorch: TorchReport) -> Iterator[tuple[str, str]]:
    """Every assumption, however many there are, with the first few of its lines."""
    places: dict[str, list[str]] = {}
    for each in pytorch.assumptions:
        repeats = f" ({each.count:,} times)" * (each.count > 1)
        places.setdefault(each.text, []).append(f"{each.location or 'an unknown line'}{repeats}")
    for text, lines in places.items():
        more = f" and {len(lines) - _MAX_NAMED:,} more" * (len(lines) > _MAX_NAMED)
        yield "Assumed", f"{text}, at {', '.join(lines[:_MAX_NAMED])}{more}."
    if unknown := pytorch.unknown_operators:
        names = ", ".join(f"{each.name} ({format_us(each.time_us)})" for each in unknown)
        yield "Assumed", f"These have no description of their work, and cost their bytes: {names}."
