"""Pictures of a PyTorch step: where its time goes, and what fills its memory."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from xpusim.configs.units import format_size
from xpusim.reports.console import format_us
from xpusim.reports.page import pictures
from xpusim.reports.page.pictures import Band, Bar, Colour, Mark, Part, Plot, Rule, Series
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_pytorch import MemoryCurve, StepReport, TorchMemoryReport
from xpusim.reports.wording_pytorch import peak_title, role
from xpusim.reports.wording_system import is_communication

# As on the timeline.
_PHASES: dict[str, Colour] = {"forward": "scratch", "backward": "tensor", "optimizer": "text"}
# From the bottom of the plot up: what stays through a step, then what comes and goes.
# The colours are those of the memory map.
ROLES: dict[str, Colour] = {
    "weights": "weights",
    "optimizer_state": "latency",
    "workspaces": "scratch",
    "gradients": "communication",
    "activations": "tensor",
    "optimizer_scratch": "warn",
}
_MAX_MODULES = 10
# For a launch in no module, by whether it is the optimiser's.
_NO_MODULE = ("outside any module", "the optimiser")
_DOING = {
    "forward": "runs the forward pass",
    "backward": "runs the backward pass",
    "optimiser": "runs the optimiser",
    "communication not hidden": "only communicates with other cards",
    "idle after hidden waits": "is idle, because the host stopped to wait for a result",
    "idle for the host": "is idle, waiting for the host to issue the next launch",
}
# A narrower share of a step has no room for its phase's name.
_NARROWEST_BAND = 0.12


class StepTime(NamedTuple):
    sentence: str
    parts: list[Part]
    modules_sentence: str
    modules: list[Bar]


class StepMemory(NamedTuple):
    sentence: str
    plot: Plot | None
    colours: dict[str, Colour]


def step_time(report: ReportData, step: StepReport) -> StepTime:
    parts, modules = _time_parts(step), _modules(report, step)
    sentence = f"The step takes {format_us(step.latency_us)}."
    if parts and step.latency_us:
        largest = max(parts, key=lambda part: part.amount)
        share = f"{largest.amount / step.latency_us:.0%}"
        sentence += f" For {share} of it, the card {_DOING[largest.name]}."
    if sum(step.phase_us.values()) > 1.005 * (step.device_us - step.exposed_communication_us):
        sentence += " Where launches overlap, their phases share the time."
    named = (bar for bar in modules if bar.launch is not None and bar.label not in _NO_MODULE)
    if not (costliest := next(named, None)):
        return StepTime(sentence, parts, "", [])
    part = costliest.amount / (sum(bar.amount for bar in modules) or 1)
    by_module = f"The costliest module is {costliest.label}, with {part:.0%} of the kernels' time."
    return StepTime(sentence, parts, by_module, modules)


def _time_parts(step: StepReport) -> list[Part]:
    """They add up to the step. Where streams overlap, the phases share the time in proportion."""
    computing = max(0, step.device_us - step.exposed_communication_us)
    scale = computing / (sum(step.phase_us.values()) or 1)
    idle = max(0, step.latency_us - step.device_us)
    after_waits = min(idle, max(0, step.latency_us - step.without_waits_us))
    times: list[tuple[str, float, Colour, str]] = [
        (role(name), step.phase_us.get(name, 0) * scale, colour, "phase")
        for name, colour in _PHASES.items()
    ]
    times += [
        ("communication not hidden", step.exposed_communication_us, "communication", "exposed"),
        ("idle after hidden waits", after_waits, "warn", "hidden wait"),
        ("idle for the host", idle - after_waits, "idle", "host"),
    ]
    return [
        Part(name, us, format_us(us), colour, term) for name, us, colour, term in times if us > 1e-4
    ]


def _modules(report: ReportData, step: StepReport) -> list[Bar]:
    """Modules that differ only in an index are taken together, and the costliest come first."""
    # A module's report holds no launches but its step's.
    first = 0 if len(report.launches) == step.launches else step.first_launch
    if first is None:
        return []
    groups: dict[str, dict[int, LaunchReport]] = defaultdict(dict)
    for index, launch in enumerate(report.launches[first : first + step.launches], first):
        if not is_communication(launch):
            outside = _NO_MODULE[launch.step_phase == "optimizer"]
            groups[re.sub(r"(?<=\.)\d+\b", "*", launch.layer or outside)][index] = launch
    bars = [
        _bar(name, list(own.values()), max(own, key=lambda index: own[index].duration_us))
        for name, own in groups.items()
    ]
    bars.sort(key=lambda bar: -bar.amount)
    if len(rest := bars[_MAX_MODULES - 1 :]) > 1:
        launches = [each for bar in rest for each in groups[bar.label].values()]
        bars[_MAX_MODULES - 1 :] = [_bar(f"{len(rest):,} others", launches, None)]
    return bars


def _bar(label: str, launches: Sequence[LaunchReport], longest: int | None) -> Bar:
    times = dict.fromkeys(_PHASES, 0.0)
    for launch in launches:
        times[launch.step_phase or "forward"] += launch.duration_us
    parts = [Part(role(k), us, format_us(us), _PHASES[k], "phase") for k, us in times.items() if us]
    return Bar(label, parts, format_us(sum(times.values())), longest)


def step_memory(
    memory: TorchMemoryReport, curve: MemoryCurve | None, has_steps: bool
) -> StepMemory:
    peak = memory.allocated_peak_bytes
    held = {name: nbytes for name, nbytes in memory.split_bytes.items() if name != "holes"}
    sentence = f"{peak_title(memory, has_steps)}, tensors take {format_size(peak)}."
    if largest := max(held, key=held.__getitem__, default=None):
        sentence += f" The largest part is {role(largest)}, at {format_size(held[largest])}."
    plot = _memory_plot(memory, curve) if curve and curve.samples else None
    return StepMemory(sentence, plot, {role(name): colour for name, colour in ROLES.items()})


def _memory_plot(memory: TorchMemoryReport, curve: MemoryCurve) -> Plot:
    samples, end = curve.samples, curve.duration_us or 1
    times = [0.0, *(each.time_us for each in samples[1:])]
    totals, series = [0] * len(samples), list[Series]()
    for name, colour in ROLES.items():
        if any(sizes := [each.split_bytes.get(name, 0) for each in samples]):
            totals = [below + size for below, size in zip(totals, sizes, strict=True)]
            outline = pictures.stairs(zip(times, totals, strict=True), end)
            series.insert(0, Series(role(name), colour, outline, is_filled=True))
    at = totals.index(max(totals))
    split = (f"{role(name)} {format_size(n)}" for name, n in samples[at].split_bytes.items())
    label = f"peak {format_size(totals[at])}"
    reserved = memory.reserved_peak_bytes
    stretch = f"step {curve.step:,}" if curve.step else "the part of the run"
    return Plot(
        pictures.time_axis(f"Time in {stretch}{',' * bool(curve.step)} which holds the peak", end),
        pictures.size_axis("Memory in tensors", 1.12 * max(reserved, totals[at])),
        series,
        marks=[Mark(times[at], totals[at], label, "\n".join([label, *split]), "bad")],
        rules=[Rule("y", reserved, f"reserved {format_size(reserved)}", "latency")],
        bands=_phase_bands(times, [each.phase for each in samples], end),
    )


def _phase_bands(times: Sequence[float], phases: Sequence[str | None], end: float) -> list[Band]:
    starts = [next(own) for _, own in groupby(range(len(times)), phases.__getitem__)]
    ends = [*(times[index] for index in starts[1:]), end]
    return [
        Band(times[index], until, role(phase))
        for index, until in zip(starts, ends, strict=True)
        if (phase := phases[index]) and until - times[index] >= _NARROWEST_BAND * end
    ]
