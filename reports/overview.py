"""The sentences that open a report: any bug, what bounds the job, and what would help most."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from xpusim.configs.units import format_size
from xpusim.reports import overview_wording as words
from xpusim.reports.console import format_us
from xpusim.reports.overview_waits import (
    Alike,
    Row,
    busy_us,
    grouped,
    largest,
    of_kind,
    on_busiest_card,
    summed_waits,
    waits_of,
)
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_kernel import LineReport
from xpusim.reports.schema_overview import ChangeReport, OverviewReport
from xpusim.reports.wording import unprefixed
from xpusim.sim.weights import WeightTraffic

# A line that uses less of the bytes that it moves is wasteful enough to be told so.
_POORLY_USED = 0.6


class Scope(NamedTuple):
    """The launches that an overview is of: those of the whole run, or of one `step` of it."""

    rows: Sequence[Row]
    latency_us: float
    step: str | None = None


class Diagnosis(NamedTuple):
    """A scope's time by what it is spent on, and its busiest card's launches."""

    scope: Scope
    groups: Sequence[Alike]
    waits: Mapping[str, float]

    def share(self, *kinds: str) -> float:
        return sum(self.waits.get(kind, 0) for kind in kinds) / self.scope.latency_us

    def change(self, kind: str, text: str, saves_us: float, **fields: str) -> ChangeReport:
        latency = self.scope.latency_us
        saves_us = round(min(max(0.0, saves_us), latency), 6)
        figures = {"saves_us": saves_us, "share": round(saves_us / latency, 6)}
        usual = {"kind": kind, "text": text, "of": "of a step" if self.scope.step else ""}
        return ChangeReport.model_validate(usual | figures | fields)


Pricer = Callable[[Diagnosis], Iterable[ChangeReport]]


def overview_of(report: ReportData) -> OverviewReport:
    """A report that an earlier release stored has none, and gets what its own figures can tell."""
    if report.overview:
        return report.overview
    held = {each.name: each.weight_bytes for each in report.model.layers} if report.model else {}
    rows = [(each, _weights_of_layer(each, held)) for each in report.launches]
    scope = Scope(rows, report.latency_us)
    return describe_overview(report, scope, _advised)


def describe_overview(report: ReportData, scope: Scope, pricer: Pricer) -> OverviewReport:
    sentences = list(_faults(report))
    if not (scope.rows and scope.latency_us):
        return OverviewReport(sentences=sentences or [_nothing_ran(report)])
    groups = on_busiest_card(grouped(scope.rows))
    found = Diagnosis(scope, groups, waits := waits_of(groups, scope.latency_us))
    if sentences:  # the mended program's launches may be other ones
        return OverviewReport(sentences=[*sentences, _division(report, found)], waits_us=waits)
    changes = words.best([*pricer(found), *_bounded(found)])
    sentences = [_division(report, found), _costliest(report, found)]
    if not changes:
        sentences.append(_nothing_helps(found))
    return OverviewReport(sentences=sentences, waits_us=waits, changes=changes)


def advice_wording(text: str, launches: Iterable[LaunchReport]) -> str:
    """A launch's advice, which is an order, with the launches that it is for."""
    names = list(dict.fromkeys(each.operator or each.name for each in launches))
    named = words.listed(names if len(names) <= 2 else [names[0], f"{len(names) - 1} others"])
    return f"In {named}: {text[:1].lower() if text[1:2].islower() else text[:1]}{text[1:]}."


def _advised(found: Diagnosis) -> Iterator[ChangeReport]:
    """Other launches, or the host, may hide some of what a launch saves."""
    savings, owners = defaultdict[str, float](float), defaultdict[str, list[LaunchReport]](list)
    for each in found.groups:
        for advice in each.launch.advice:
            savings[advice.text] += advice.saves_us * len(each.spans)
            owners[advice.text].append(each.launch)
    for text, us in savings.items():
        yield found.change("launch", advice_wording(text, owners[text]), us, priced_by="bound")


def _bounded(found: Diagnosis) -> Iterator[ChangeReport]:
    """Overlapping two things saves no more than either one takes alone."""
    for kind, what in (("links", "the communication"), ("copies", "the copies")):
        if exposed := found.waits.get(kind):
            own = of_kind(found.groups, kind)
            alone = busy_us([*own, *of_kind(found.groups, None)]) - (total := busy_us(own))
            text = f"Overlapping {what} with computing, on another stream,"
            if exposed < (1 - words.WORTH_SAYING) * total:
                text = f"Hiding the rest of {what} behind computing, by starting sooner,"
            yield found.change(f"overlap_{kind}", text, min(exposed, alone), priced_by="bound")


def _weights_of_layer(launch: LaunchReport, held: Mapping[str, int]) -> WeightTraffic | None:
    if launch.layer not in held or "gm" not in launch.traffic:
        return None
    moved = launch.traffic["gm"]
    nbytes = min(held[launch.layer], moved.read_bytes)
    return WeightTraffic(nbytes, nbytes / (moved.traffic_bytes or 1))


def _faults(report: ReportData) -> Iterator[str]:
    if errors := report.errors:
        first = errors[0]
        place = f" at {_file_and_line(first.location)}" if first.location else ""
        place = place or f" in {first.operator}" * bool(first.operator)
        bug = f"{first.kind}{place}"
        yield (
            f"This run has a bug: {bug}."
            if len(errors) == 1
            else f"This run has {len(errors):,} errors, and the first is {bug}."
        )
        it = "it" if len(errors) == 1 else "them"
        if report.stopped_by:
            yield f"The run stopped early, so fix {it} before you look at the time."
        else:
            yield f"Fix {it} first, as the results cannot be trusted; the details are below."
    elif shortage := report.shortage:
        level = "L3" if unprefixed(shortage.level) == "l3" else "main memory"
        level = f"the host's {level}" if shortage.level.startswith("host_") else level
        yield (
            f"The run stopped for lack of memory: '{shortage.buffer}' asked for "
            f"{format_size(shortage.nbytes)}, and there was no room in the "
            f"{format_size(shortage.capacity_bytes)} of {level}."
        )
    elif report.stopped_by:
        is_full = report.pytorch and report.pytorch.memory.out_of_memory_errors
        cause = "for lack of memory" if is_full else "early, with an error"
        yield f"The run stopped {cause}; the details are below."


def _file_and_line(location: str) -> str:
    return PurePath(location).name


def _nothing_ran(report: ReportData) -> str:
    if any(report.staging_us.values()):
        return "Nothing was launched: the run only moved or prepared data, which is not timed."
    return "Nothing was launched, so there is no time to explain."


def _division(report: ReportData, found: Diagnosis) -> str:
    scope, count = found.scope, sum(len(each.spans) for each in of_kind(found.groups, None))
    whole = f"the {format_us(scope.latency_us)}"
    if report.stopped_by:
        whole += " up to that point"
    elif scope.step:
        whole = f"{scope.step}'s {format_us(scope.latency_us)}"
    phrases = {"launches": f"starting {count:,} launches" if count > 1 else "starting the launch"}
    if len({launch.card for launch, _ in scope.rows}) > 1:
        whole += " on the busiest card"
        phrases["host"] = "waiting for the host or for another card"
    return words.division(whole, found.waits, phrases)


def _costliest(report: ReportData, found: Diagnosis) -> str:
    """The layer, the line of a kernel or the operator that takes longest, and why it does."""
    latency = found.scope.latency_us
    if report.model and report.model.layers:
        layer = max(report.model.layers, key=lambda each: each.duration_us)
        own = grouped(row for row in found.scope.rows if row[0].layer == layer.name)
        time = words.time_and_share(layer.duration_us, latency)
        name = layer.name + f" ({', '.join(layer.operators)})" * bool(layer.operators)
        return f"The slowest layer is {name}, at {time}: {_why(report, own)}."
    by_name = defaultdict[str, list[Alike]](list)
    # Communication that computing hides is not what takes the time.
    shown = found.groups if largest(found.waits) in ("links", "copies") else None
    for each in shown or of_kind(found.groups, None) or found.groups:
        by_name[each.launch.name].append(each)
    name, own = max(by_name.items(), key=lambda each: sum(g.total_us for g in each[1]))
    count, us = sum(len(each.spans) for each in own), busy_us(own)
    if line := _costliest_line(own, latency):
        return line
    if len(found.groups) == count == 1:
        return f"In its one launch, {name}, {_why(report, own)}."
    time = words.time_and_share(us, latency)
    if count == 1:
        return f"The slowest launch is {name}, at {time}: {_why(report, own)}."
    return (
        f"The costliest operator is {name}, at {time} in {count:,} launches: {_why(report, own)}."
    )


def _costliest_line(own: Sequence[Alike], latency_us: float) -> str | None:
    times = defaultdict[tuple[str, int], float](float)
    worst: dict[tuple[str, int], tuple[LineReport, LaunchReport]] = {}
    for each in sorted(own, key=lambda each: each.launch.duration_us):
        for line in each.launch.kernel.lines if each.launch.kernel else ():
            times[line.file, line.line] += line.time_us * len(each.spans)
            worst[line.file, line.line] = line, each.launch
    if not any(times.values()):
        return None
    line, launch = worst[key := max(times, key=times.__getitem__)]
    time = words.time_and_share(min(times[key], latency_us), latency_us)
    place = f"{PurePath(line.file).name}:{line.line}"
    return f"The costliest line is {place}, in {launch.name}, at {time}{_why_line(line)}."


def _why_line(line: LineReport) -> str:
    if line.bank_conflicts and line.bank_conflicts >= 2:
        return (
            ": its threads collide in the banks of shared memory, so each access takes "
            f"{line.bank_conflicts:.3g} turns"
        )
    if line.coalescing is not None and line.coalescing < _POORLY_USED:
        return (
            f": its accesses are scattered (not coalesced), so it uses only {line.coalescing:.0%} "
            "of the bytes that it moves"
        )
    if line.transfers and line.transfer_bytes:
        size = format_size(round(line.transfer_bytes))
        return f": it makes {line.transfers:,} copies (DMA) of {size} each"
    if line.used_bytes:
        return f": it moves {format_size(line.used_bytes)}"
    return f": it does {words.operations(line.operations)}" if line.operations else ""


def _why(report: ReportData, own: Sequence[Alike]) -> str:
    waits = summed_waits(own)
    kind, us = largest(words.merged(waits)), sum(each.total_us for each in own) or 1
    launches = [(each.launch, len(each.spans)) for each in own]
    if kind == "arithmetic":
        count = sum(sum(each.operations.values()) * n for each, n in launches)
        most = max((each for each, _ in launches), key=lambda each: each.duration_us)
        if count and most.peak_ops_per_s:
            share = words.percent(min(1, count / us * 1e6 / most.peak_ops_per_s))
            engine = words.ENGINES.get(unprefixed(most.engine), most.engine)
            return (
                f"it does {words.operations(count)} on the {engine}, at {share} of their peak rate"
            )
    if kind == "main_memory":
        if waits.get("weights", 0) > words.merged(waits)[kind] / 2:
            nbytes = sum(each.weights.nbytes * len(each.spans) for each in own if each.weights)
            return f"it waits on {format_size(nbytes)} of weights from main memory"
        moved = [
            (name, level.traffic_bytes * n)
            for e, n in launches
            for name, level in e.traffic.items()
            if unprefixed(name) == "gm"
        ]
        if moved and (rate := report.memory[moved[0][0]].bytes_per_s):
            nbytes = sum(each for _, each in moved)
            share = words.percent(min(1, nbytes / us * 1e6 / rate))
            return f"it moves {format_size(nbytes)} at {share} of main memory's peak bandwidth"
    if kind == "launches":
        each = "each" if sum(n for _, n in launches) > 1 else "it"
        return f"{each} has so little to do that starting it takes longer than the work"
    if kind == "links":
        sent = sum(sum(each.sent_bytes.values()) * n for each, n in launches)
        links = words.listed(sorted({name for each, _ in launches for name in each.sent_bytes}))
        if sent:
            return f"it sends {format_size(sent)} over {links}"
    return f"it spends longest on {words.PHRASES[kind]}"


def _nothing_helps(found: Diagnosis) -> str:
    if found.share("launches", "host") > 0.5:
        return (
            "No change that xpusim can price would help much; the device needs more work in each "
            "launch to be kept busy."
        )
    text = f"No change that xpusim can price would save as much as {words.WORTH_SAYING:.0%}"
    least = sum(each.launch.roofline_us * len(each.spans) for each in of_kind(found.groups, None))
    if 0 < least < found.scope.latency_us:
        return f"{text}; at the device's peak rates, the same work would take {format_us(least)}."
    return f"{text}."
