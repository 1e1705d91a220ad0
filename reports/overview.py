"""The sentences that open a report: any bug, what bounds the job, and what would help most."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from xpusim.reports import overview_wording as words
from xpusim.reports.console import format_us
from xpusim.reports.overview_causes import cause_sentence, costliest
from xpusim.reports.overview_memory import lack_of_memory
from xpusim.reports.overview_waits import (
    Diagnosis,
    Scope,
    busy_us,
    grouped,
    launch_count,
    of_kind,
    on_busiest_card,
    waits_of,
)
from xpusim.reports.schema import LaunchReport, LayerReport, ReportData
from xpusim.reports.schema_overview import ChangeReport, OverviewReport
from xpusim.reports.wording import unprefixed
from xpusim.sim.weights import WeightTraffic

Pricer = Callable[[Diagnosis], Iterable[ChangeReport]]


def overview_of(report: ReportData) -> OverviewReport:
    """A report that an earlier release stored has none, and gets what its own figures can tell."""
    if report.overview:
        return report.overview
    held = {each.name: each.weight_bytes for each in report.model.layers} if report.model else {}
    rows = [(each, _weights_of_layer(each, held)) for each in report.launches]
    scope = Scope(rows, report.latency_us)
    unpriced = "An earlier release stored this report; run the job again to have changes priced."
    return describe_overview(report, scope, _advised, lambda _: unpriced)


def describe_overview(
    report: ReportData,
    scope: Scope,
    pricer: Pricer,
    if_none: Callable[[Diagnosis], str],
    is_clean: bool = False,
) -> OverviewReport:
    """`if_none` gives the sentence that stands in place of changes, where none is worth making.

    A run `is_clean` if its reader asks whether it has bugs, and the checks found none.
    """
    sentences = list(_faults(report))
    if not (scope.rows and scope.latency_us):
        return OverviewReport(sentences=sentences or [_nothing_ran(report)])
    groups = on_busiest_card(grouped(scope.rows))
    found = Diagnosis(scope, groups, waits := waits_of(groups, scope.latency_us))
    if sentences:  # the mended program's launches may be other ones
        return OverviewReport(sentences=[*sentences, _division(report, found)], waits_us=waits)
    sentences = ["The checks found no bugs."] * is_clean
    sentences += [_division(report, found), *costliest(report, found)]
    changes = words.best([*pricer(found), *_bounded(found)])
    del changes[words.MOST_SENTENCES - len(sentences) :]
    if not changes:
        sentences.append(if_none(found))
    return OverviewReport(sentences=sentences, waits_us=waits, changes=changes)


def advice_wording(text: str, launches: Iterable[LaunchReport]) -> str:
    """A launch's advice, which is an order, with the launches that it is for."""
    names = list(dict.fromkeys(_as_called(each) for each in launches))
    named = words.listed(
        names if len(names) <= 2 else [names[0], f"{len(names) - 1} other operators"]
    )
    return f"In {named}, {text[:1].lower() if text[1:2].islower() else text[:1]}{text[1:]}."


def _as_called(launch: LaunchReport) -> str:
    """A PyTorch launch's `operator` is only its family of kernels."""
    return launch.name if launch.name.startswith("aten::") else launch.operator or launch.name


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
        # The copies around an operator on the host are part of a chain, and cannot overlap it.
        if (exposed := found.waits.get(kind)) and "host_operators" not in found.waits:
            own = of_kind(found.groups, kind)
            alone = busy_us([*own, *of_kind(found.groups, None)]) - (total := busy_us(own))
            text = f"Overlapping {what} with computing, on another stream,"
            if exposed < (1 - words.WORTH_SAYING) * total:
                text = f"Hiding the rest of {what} behind computing, by starting sooner,"
            yield found.change(f"overlap_{kind}", text, min(exposed, alone), priced_by="bound")


def layer_cause(report: ReportData, layer: LayerReport, own: Iterable[LaunchReport]) -> str:
    """A sentence on why a layer, whose launches these are, takes its time."""
    held = {layer.name: layer.weight_bytes}
    groups = grouped((each, _weights_of_layer(each, held)) for each in own if each.duration_us)
    return cause_sentence(report, groups) if groups else ""


def _weights_of_layer(launch: LaunchReport, held: Mapping[str, int]) -> WeightTraffic | None:
    if launch.layer is None or launch.layer not in held or "gm" not in launch.traffic:
        return None
    moved = launch.traffic["gm"]
    nbytes = min(held[launch.layer], moved.read_bytes)
    return WeightTraffic(nbytes, nbytes / (moved.traffic_bytes or 1))


def _faults(report: ReportData) -> Iterator[str]:
    if report.errors and all(each.kind == "unsolved" for each in report.errors):
        yield "This is not solved yet; the marks that fail are below."
    elif errors := report.errors:
        first = errors[0]
        place = f" at {words.file_and_line(first.location)}" if first.location else ""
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
    elif lack := list(lack_of_memory(report)):
        yield from lack
    elif report.stopped_by:
        yield "The run stopped early, with an error; the details are below."


def _nothing_ran(report: ReportData) -> str:
    if any(report.staging_us.values()):
        return "Nothing was launched: the run only moved or prepared data, which is not timed."
    return "Nothing was launched, so there is no time to explain."


def _division(report: ReportData, found: Diagnosis) -> str:
    scope, count = found.scope, launch_count(of_kind(found.groups, None))
    whole = f"the {format_us(scope.latency_us)}"
    if report.stopped_by:
        whole += " up to that point"
    elif scope.step:
        whole = f"{scope.step}'s {format_us(scope.latency_us)}"
    kernels = f"{count:,} kernels" if count > 1 else "the kernel"
    if len(scope.rows) == 1:
        kernels = f"its one kernel, {scope.rows[0][0].name}"
    phrases = {"launches": f"the overhead of launching {kernels}"}
    if any(
        name != unprefixed(name) and level.traffic_bytes for name, level in report.memory.items()
    ):
        whole += " on the busiest card"
        phrases["host"] = "waiting for the host or for another card"
    return words.division(whole, found.waits, phrases)


def nothing_helps(found: Diagnosis) -> str:
    text = "None of the changes that xpusim tried would help much"
    if found.share("launches", "host") > 0.5:
        return f"{text}: the device needs more work in each launch to be kept busy."
    least = sum(each.launch.roofline_us * len(each.spans) for each in of_kind(found.groups, None))
    if not 0 < least < found.scope.latency_us or found.share("links", "copies"):
        return f"{text}."
    if least < found.scope.latency_us / 2:
        return f"{text}, though at the device's peak rates this would take {format_us(least)}."
    return f"{text}: even at the device's peak rates this would take {format_us(least)}."
