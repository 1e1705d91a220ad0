"""What changed between two reports of a language model's serving."""

from collections.abc import Iterator, Sequence

from xpusim.configs.units import format_size
from xpusim.reports import serving_views
from xpusim.reports.changes import (
    Change,
    Comparison,
    Sentence,
    Side,
    changed_rows,
    differing,
    output,
    pace,
    unlike_bases,
)
from xpusim.reports.console import format_us
from xpusim.reports.schema_serving import ServingData

_TIMES = {"ttft": "first token", "tpot": "each later token", "latency": "whole answer"}


def compare_serving(before: ServingData, after: ServingData, limit: float | None) -> Comparison:
    """The parts of a mean prefill step and of a mean decode step stand for layers."""
    sides, totals = (_side(before), _side(after)), list(_totals(before, after))
    old, new = _parts(before), _parts(after)
    parts = [Change(name, old.get(name), new.get(name)) for name in old | new if old and new]
    changed = changed_rows(parts)
    troubles = list(_troubles(before, after))
    return Comparison(
        sides=sides,
        headline=[*troubles, *_speed(totals)],
        differences=differing(_settings(before), _settings(after)),
        totals=totals,
        layers=changed,
        unchanged=len(parts) - len(changed),
        by="Part of a step",
        limit=limit,
        caveat=unlike_bases(sides),
        obstacle=next((each.text.rstrip(".") for each in troubles if each.tone == "worse"), ""),
    )


def _side(report: ServingData) -> Side:
    title = serving_views.title(report)
    if not report.latency_range_us:
        return Side(title, None, "It does not fit")
    low, high = map(format_us, report.latency_range_us)
    return Side(title, report.latency_basis, f"Latency {low} to {high} ({report.latency_basis})")


def _settings(report: ServingData) -> dict[str, str | None]:
    return {
        "model": report.model.name,
        "device": report.device,
        "system": report.system,
        "cards": f"{report.cards:,}",
        "pipeline parallel": f"{report.pipeline_parallel:,}",
        "expert parallel": f"{report.expert_parallel:,}",
        "precision": report.model.precision,
        "KV cache": report.model.kv_cache,
        "software": report.software,
        "usable memory": format_size(report.memory.usable_bytes),
        "requests": serving_views.load_text(report.load),
        "step tokens": f"{report.step_tokens:,}" if report.step_tokens else None,
        **{key: str(value) for key, value in report.overrides.items()},
    }


def _is_behind(report: ServingData) -> bool:
    return bool(report.queue and report.queue.is_overloaded)


def _troubles(before: ServingData, after: ServingData) -> Iterator[Sentence]:
    if not after.fits:
        yield Sentence("B does not fit in memory." if before.fits else "Neither fits.", "worse")
    elif not before.fits:
        yield Sentence("B fits in memory, and A does not.", "better")
    if _is_behind(after):
        yield Sentence("B cannot keep up with its requests.", "worse")
    elif _is_behind(before) and after.fits:
        yield Sentence("B keeps up with its requests, and A does not.", "better")


def _speed(totals: Sequence[Change]) -> Iterator[Sentence]:
    rows = {each.name: each for each in totals if each.gated}
    if rate := rows.get("tokens"):
        yield output("tokens", rate)
    for name, subject in (
        ("first token", "Its first token"),
        ("each later token", "Each later one"),
    ):
        if name in rows:
            yield pace(subject, rows[name])


def _totals(before: ServingData, after: ServingData) -> Iterator[Change]:
    """A figure that only one of them has is left out."""
    if before.tokens_per_s and after.tokens_per_s:
        yield Change("tokens", before.tokens_per_s, after.tokens_per_s, "rate", True, better="more")
    for key, name in _TIMES.items():
        a, b = (getattr(each, f"{key}_us") for each in (before, after))
        if a is not None and b is not None:
            yield Change(name, a, b, gated=True)
        tails = [r.percentiles.get(key) for r in (before, after) if r.load.mode != "batch"]
        if len(tails) == 2 and tails[0] and tails[1]:
            yield Change(f"p99 {name}", tails[0].p99_us, tails[1].p99_us, gated=True)
    old, new = before.memory, after.memory
    yield Change("weights a card", old.weight_bytes, new.weight_bytes, "bytes")
    room = max(0, old.cache_bytes), max(0, new.cache_bytes)
    yield Change("room for KV cache", *room, "bytes", better="more")
    yield Change("largest batch", old.largest_batch, new.largest_batch, "count", better="more")
    if (spent := before.energy) and (spends := after.energy):
        a, b = spent.joules_per_token, spends.joules_per_token
        yield Change("energy a token", a, b, "joules", gated=True)
        yield Change("mean power", spent.watts, spends.watts, "watts", better="neither")


def _parts(report: ServingData) -> dict[str, float]:
    return {
        f"{name}: {part.replace('_', ' ')}": us
        for name, phase in report.phases.items()
        for part, us in phase.parts_us.items()
    }
