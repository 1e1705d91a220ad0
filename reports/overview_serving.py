"""The sentences that open a language model's report."""

from collections.abc import Iterable, Iterator

from xpusim.configs.units import DURATION, format_size
from xpusim.reports import overview_wording as words
from xpusim.reports.schema_overview import ChangeReport, OverviewReport
from xpusim.reports.schema_serving import ServedPhase, ServingData

_KINDS = {
    "compute": "arithmetic",
    "memory": "main_memory",
    "link": "links",
    "launch": "launches",
    "host": "host",
}
_PHASES = {
    "prefill": "reading prompts (prefill)",
    "decode": "writing answers a token at a time (decode)",
}
_WAYS_TO_FIT = "All would fit with "


def serving_overview(report: ServingData, changes: Iterable[ChangeReport] = ()) -> OverviewReport:
    """A report that an earlier release stored has no overview, and gets one without changes."""
    if not report.phases:
        return OverviewReport(sentences=list(_not_fitting(report)))
    times = {name: each.steps * each.step_us for name, each in report.phases.items()}
    name = main_phase(report)
    phase, share = report.phases[name], times[name] / (sum(times.values()) or 1)
    first = "The cards spend" if report.cards > 1 else "The card spends"
    first += f" {words.percent(share)} of the working time {_PHASES.get(name, name)}"
    first += "".join(f", and the rest {_PHASES.get(each, each)}" for each in times if each != name)
    step = f"a {name} step's {DURATION.format(phase.step_us * 1e-6, digits=3)}"
    waits = {_KINDS.get(bound, "arithmetic"): us for bound, us in phase.bounds_us.items()}
    division = words.division(step, waits, {"main_memory": _what_is_read(name, phase)})
    sentences = [*_crowding(report), f"{first}.", division]
    best = words.best(changes)[: words.MOST_SENTENCES - len(sentences)]
    return OverviewReport(sentences=sentences, waits_us=waits, changes=best)


def serving_overview_of(report: ServingData) -> OverviewReport:
    return report.overview or serving_overview(report)


def main_phase(report: ServingData) -> str:
    return max(report.phases, key=lambda k: report.phases[k].steps * report.phases[k].step_us)


def attention_share(phase: ServedPhase) -> float:
    """Of a step, the attention that reads the cache for each new token."""
    return phase.parts_us.get("decode_attention", 0) / (phase.step_us or 1)


def _what_is_read(name: str, phase: ServedPhase) -> str:
    memory = phase.bounds_us.get("memory", 0) / (phase.step_us or 1)
    if name != "decode":
        return words.PHRASES["main_memory"]
    cached = "the cached keys and values of earlier tokens"
    if (share := attention_share(phase)) < memory / 3:
        return "reading main memory (mostly weights)"
    what = "mostly" if share > memory * 2 / 3 else "weights, and"
    return f"reading main memory ({what} {cached})"


def _not_fitting(report: ServingData) -> Iterator[str]:
    memory = report.memory
    short = memory.request_cache_bytes - memory.cache_bytes
    yield (
        f"The model does not fit: with one request it needs "
        f"{format_size(max(0, memory.usable_bytes + short))} on each card, of which "
        f"{format_size(memory.weight_bytes)} is weights, and may use "
        f"{format_size(memory.usable_bytes)}."
    )
    for note in report.notes:
        if ways := note.partition(_WAYS_TO_FIT)[2]:
            yield f"It would fit with {ways}"


def _crowding(report: ServingData) -> Iterator[str]:
    at_once = report.load.concurrency or report.load.requests
    if report.queue and report.queue.is_overloaded:
        yield "Requests arrive faster than they are served, so the queue keeps growing."
    elif report.load.mode != "rate" and (most := report.memory.largest_batch) < at_once:
        yield f"Memory holds only {most:,} of the {at_once:,} requests in full, so some wait."
