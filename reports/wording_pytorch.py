"""Sentences on a PyTorch program that the terminal and the page share."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from xpusim.configs.units import format_size
from xpusim.reports.console import format_us
from xpusim.reports.energy import format_joules
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_pytorch import StepReport, TorchMemoryReport, TorchReport

_MAX_NAMED = 3
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_ORDER = {"forward": 0, "backward": 1, "optimizer": 2}
_PEAKS = {"forward": "a forward pass", "backward": "a backward pass", "optimizer": "the optimiser"}


def headline(report: ReportData, pytorch: TorchReport) -> Iterator[tuple[str, str]]:
    yield from steps(report, pytorch)
    yield from memory_totals(pytorch)


def steps(report: ReportData, pytorch: TorchReport) -> Iterator[tuple[str, str]]:
    first, steady = pytorch.first_step, pytorch.steady_step
    if pytorch.cards > 1:
        yield (
            "Ranks",
            f"{pytorch.cards:,}. Only rank {pytorch.rank:,} was run, and its time and memory stand "
            "for each rank that does the same work",
        )
    for name, tensor in report.module.inputs.items() if report.module else ():
        yield (
            "Input",
            f"{name}: {tensor.dtype}{tensor.shape}" + ", channels last" * (tensor.layout == "NHWC"),
        )
    if first and (steady or not report.module):
        yield "Steps", f"{pytorch.steps:,}, each ending with {pytorch.step_ends_at}"
        yield "First step", f"{format_us(first.latency_us)}, without loading or tuning kernels"
    if steady:
        low, high = map(format_us, steady.latency_range_us)
        yield "Steady step", f"{format_us(steady.latency_us)} ({low} to {high})"
    if step := steady or first:
        times = sorted(step.phase_us.items(), key=lambda each: _ORDER.get(each[0], len(_ORDER)))
        yield (
            "On the card",
            ", ".join(f"{role(name)} {format_us(us)}" for name, us in times) or "nothing",
        )
        if step.communication_us:
            yield (
                "Collectives",
                f"{format_us(step.communication_us)} of the step, of which compute does not hide "
                f"{format_us(step.exposed_communication_us)}",
            )
        yield "Bound by", bound(step)
        if step.joules and not report.module:  # a module's whole report is of its step
            yield "Step's energy", format_joules(step.joules)


def memory_totals(pytorch: TorchReport) -> Iterator[tuple[str, str]]:
    memory = pytorch.memory
    yield (
        "Memory",
        (
            f"{format_size(memory.allocated_peak_bytes)} allocated and "
            f"{format_size(memory.reserved_peak_bytes)} reserved at most, and "
            f"{format_size(memory.context_bytes)} assumed for the driver's context, of "
            f"{format_size(memory.capacity_bytes)}{' on each card' * (pytorch.cards > 1)}"
        ),
    )
    if count := memory.out_of_memory_errors:
        yield "Out of memory", "once" if count == 1 else f"{count:,} times"
    if pytorch.largest_batch is not None:
        yield "Largest batch", f"{pytorch.largest_batch:,}"


def operators_title(report: ReportData, pytorch: TorchReport) -> str:
    if pytorch.steady_step:
        return "Operator in the steady step"
    return "Operator" if report.module else "Operator in the first step"


def short(location: str | None) -> str:
    """From the folder of installed packages, or else from the working folder."""
    in_package = _INSTALLED.split(location or "")[-1]
    try:
        return in_package.removeprefix(f"{Path.cwd()}{os.sep}")
    except OSError:  # the working folder is gone
        return in_package


def phases(launches: Sequence[LaunchReport]) -> Iterator[tuple[str, int, float, float]]:
    """Each stretch of launches in one phase: its name, its first launch, its start and its end."""
    for phase, group in groupby(enumerate(launches), lambda each: each[1].step_phase):
        if phase:
            own = list(group)
            start, end = min(e.start_us for _, e in own), max(e.end_us for _, e in own)
            yield role(phase), own[0][0], start, end


def bound(step: StepReport) -> str:
    busy = f"{step.device_us / (step.latency_us or 1):.0%}"
    if step.bound_by == "device":
        return f"the card, which is busy for {busy} of the step"
    if step.bound_by == "communication":
        share = step.exposed_communication_us / (step.latency_us or 1)
        return f"communication, which alone keeps the card busy for {share:.0%} of the step"
    if step.bound_by == "host":
        return (
            f"the host, which cannot issue the {step.launches:,} launches fast enough: the card is "
            f"busy for {busy} of the step"
        )
    waits = [
        f"{each.call} at {short(each.location) or 'an unknown line'}"
        + f" ({each.count:,} times)" * (each.count > 1)
        for each in step.hidden_waits[:_MAX_NAMED]
    ]
    waits += ["more"] * (len(step.hidden_waits) > _MAX_NAMED)
    return (
        f"hidden synchronisation: {' and '.join(waits)}. Without those waits the step would take "
        f"{format_us(step.without_waits_us)}"
    )


def role(name: str) -> str:
    return name.replace("optimizer", "optimiser").replace("_", " ")


def peak_title(memory: TorchMemoryReport, has_steps: bool = True) -> str:
    """All that is neither a backward pass nor the optimiser is recorded as a forward pass."""
    if memory.peak_phase in (None, "forward") and not has_steps:
        return "At the peak"
    return f"At the peak, in {_PEAKS.get(memory.peak_phase or 'forward', memory.peak_phase)}"


def split(memory: TorchMemoryReport) -> list[tuple[str, int]]:
    return [(role(name), nbytes) for name, nbytes in memory.split_bytes.items() if nbytes]


def remarks(pytorch: TorchReport) -> Iterator[tuple[str, str]]:
    """Every assumption, however many there are, with the first few of its lines."""
    places: dict[str, list[str]] = {}
    for each in pytorch.assumptions:
        repeats = f" ({each.count:,} times)" * (each.count > 1)
        places.setdefault(each.text, []).append(
            f"{short(each.location) or 'an unknown line'}{repeats}"
        )
    for text, lines in places.items():
        more = f" and {len(lines) - _MAX_NAMED:,} more" * (len(lines) > _MAX_NAMED)
        yield "Assumed", f"{text}, at {', '.join(lines[:_MAX_NAMED])}{more}."
    if unknown := pytorch.unknown_operators:
        names = ", ".join(f"{each.name} ({format_us(each.time_us)})" for each in unknown)
        yield "Assumed", f"These have no description of their work, and cost their bytes: {names}."
