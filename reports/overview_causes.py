"""The sentence on the layer, line or operator that takes longest, and on why it does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from xpusim.configs.units import format_size
from xpusim.reports import overview_wording as words
from xpusim.reports.overview_waits import (
    Alike,
    Diagnosis,
    busy_us,
    grouped,
    largest,
    launch_count,
    of_kind,
    summed_waits,
)
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_kernel import LineReport
from xpusim.reports.wording import unprefixed

# A line that uses less of the bytes that it moves is wasteful enough to be told so.
_POORLY_USED = 0.6
# Beside the reader's own kernel, an operator with less of the time is not worth a sentence.
_MINOR = 0.1
# Causes that give only a share of the time. Of a lone launch, the first sentence has given that.
_ONLY_A_SHARE = ("has so little to do", "spends ")


def costliest(report: ReportData, found: Diagnosis) -> Iterator[str]:
    latency = found.scope.latency_us
    if report.model and report.model.layers:
        layer = max(report.model.layers, key=lambda each: each.duration_us)
        own = grouped(row for row in found.scope.rows if row[0].layer == layer.name)
        time = words.time_and_share(layer.duration_us, latency)
        name = layer.name + f" ({', '.join(layer.operators)})" * bool(layer.operators)
        yield f"The slowest layer is {name}, at {time}: it {_cause(report, own)}."
        return
    by_name = defaultdict[str, list[Alike]](list)
    # Communication that computing hides is not what takes the time.
    kind = largest(words.merged(found.waits))
    for each in of_kind(found.groups, kind) or of_kind(found.groups, None) or found.groups:
        by_name[each.launch.name].append(each)
    name, own = max(by_name.items(), key=lambda each: busy_us(each[1]))
    if line := _costliest_line(own, latency, "l3" in report.memory):
        yield f"The costliest line is {line}."
        return
    count, cause = launch_count(own), _cause(report, own)
    time = words.time_and_share(min(latency, busy_us(own)), latency)
    # A kernel's author asks about it, though the code that tests it may take far longer.
    line = _costliest_line(found.groups, latency, "l3" in report.memory)
    if line:
        yield f"The costliest line of your own kernels is {line}."
        if busy_us(own) < _MINOR * latency:
            return
    if count > 1:
        yield f"The costliest operator is {name}, at {time} in {count:,} launches: it {cause}."
    elif len(found.scope.rows) > 1:
        yield f"The slowest launch is {name}, at {time}: it {cause}."
    elif not cause.startswith(_ONLY_A_SHARE):
        yield f"Its one launch, {name}, {cause}."


def _costliest_line(own: Sequence[Alike], latency_us: float, has_dma: bool) -> str | None:
    times = defaultdict[tuple[str, int], float](float)
    slowest: dict[tuple[str, int], tuple[LineReport, LaunchReport]] = {}
    for each in sorted(own, key=lambda each: each.launch.duration_us):
        for line in each.launch.kernel.lines if each.launch.kernel else ():
            times[line.file, line.line] += line.time_us * len(each.spans)
            slowest[line.file, line.line] = line, each.launch
    if not any(times.values()):
        return None
    line, launch = slowest[key := max(times, key=times.__getitem__)]
    time = words.time_and_share(min(times[key], latency_us), latency_us)
    place, cause = f"{PurePath(line.file).name}:{line.line}", _cause_in_line(line, has_dma)
    why = f": {cause}" * bool(cause)
    return f"{place}, in {launch.name}, at {time}{why}"


def _cause_in_line(line: LineReport, has_dma: bool) -> str:
    if line.bank_conflicts and line.bank_conflicts >= 2:
        return (
            "its threads collide in the banks of shared memory, so each access takes "
            f"{line.bank_conflicts:.3g} turns"
        )
    if has_dma and line.transfers > 1 and line.transfer_bytes:
        size = format_size(round(line.transfer_bytes))
        return f"it makes {line.transfers:,} separate copies (DMAs) of {size} each"
    if not has_dma and line.coalescing is not None and line.coalescing < _POORLY_USED:
        return (
            "its accesses are scattered (not coalesced), so it uses only "
            f"{words.percent(line.coalescing)} of the bytes that it moves"
        )
    done = [f"moves {format_size(line.used_bytes)}"] * bool(line.used_bytes)
    done += [f"does {words.operations(line.operations)}"] * bool(line.operations)
    return f"it {words.listed(done)}" if done else ""


def _cause(report: ReportData, own: Sequence[Alike]) -> str:
    """What follows "it"."""
    waits = summed_waits(own)
    parts = words.merged(waits)
    # The tables say that a layer is bound by what bounds its longest launch.
    if max(own, key=lambda each: each.launch.duration_us).launch.bound_by != "launch":
        parts.pop("launches", None)
    kind, us = largest(parts), sum(each.total_us for each in own) or 1
    share = words.percent(parts[kind] / us)
    if kind == "launches":
        if launch_count(own) > 1:
            return f"has so little to do that launching its kernels is {share} of that"
        return f"has so little to do that launching it is {share} of its time"
    if kind == "main_memory" and waits.get("weights", 0) > parts[kind] / 2:
        nbytes = sum(each.weights.nbytes * len(each.spans) for each in own if each.weights)
        return f"waits on {format_size(nbytes)} of weights from main memory"
    detail = {"arithmetic": _arithmetic, "main_memory": _traffic, "links": _sent}.get(kind)
    said = detail(report, own, us * 1e-6) if detail else None
    return said or f"spends {share} of its time on {words.PHRASES[kind]}"


def _arithmetic(_: ReportData, own: Sequence[Alike], seconds: float) -> str | None:
    most = max(own, key=lambda each: each.total_us).launch
    count = sum(each.launch.operations.get(most.engine, 0) * len(each.spans) for each in own)
    if not (count and most.peak_ops_per_s):
        return None
    share = words.percent(min(1, count / seconds / most.peak_ops_per_s))
    engine = words.ENGINES.get(unprefixed(most.engine), most.engine)
    return f"does {words.operations(count)} on the {engine}, at {share} of their peak rate"


def _traffic(report: ReportData, own: Sequence[Alike], seconds: float) -> str | None:
    level = next((name for e in own for name in e.launch.traffic if unprefixed(name) == "gm"), "")
    if not (level and (rate := report.memory[level].bytes_per_s)):
        return None
    moved = ((each.launch.traffic.get(level), len(each.spans)) for each in own)
    nbytes = sum(traffic.traffic_bytes * count for traffic, count in moved if traffic)
    share = words.percent(min(1, nbytes / seconds / rate))
    return f"moves {format_size(nbytes)} at {share} of main memory's peak bandwidth"


def _sent(_: ReportData, own: Sequence[Alike], __: float) -> str | None:
    nbytes = sum(sum(each.launch.sent_bytes.values()) * len(each.spans) for each in own)
    links = words.listed(sorted({name for each in own for name in each.launch.sent_bytes}))
    return f"sends {format_size(nbytes)} from each card over {links}" if nbytes else None


def cause_sentence(report: ReportData, own: Sequence[Alike]) -> str:
    """Why these launches take their time."""
    return f"It {_cause(report, own)}."
