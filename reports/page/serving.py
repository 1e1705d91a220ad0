"""Pictures of a language model's serving, each with a sentence."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xpusim.configs.units import format_size
from xpusim.reports.page import pictures
from xpusim.reports.page.pictures import Bar, Colour, Mark, Part, Plot, Rule, Series, brief_time
from xpusim.reports.schema_serving import ServedBatch, ServedPhase, ServingData
from xpusim.reports.wording import KERNEL_NAMES

# Each bound's colour, its word in the glossary, and what a step that it bounds is waiting for.
_BOUNDS: dict[str, tuple[Colour, str, str]] = {
    "compute": ("compute", "bound by compute", "arithmetic"),
    "memory": ("memory", "bound by memory", "reading and writing memory"),
    "link": ("communication", "link", "the links between cards"),
    "launch": ("latency", "launch", "the start of each kernel"),
    "host": ("idle", "host", "the host"),
}
_WAITS = {"ttft": "First token", "tpot": "Each later token", "latency": "Whole answer"}
_SMALLEST_SHARE = 0.005
# A limit further than this many times beyond the data would squeeze it flat, so it is not drawn.
_FURTHEST_LIMIT = 4
# Marks that are closer than this percentage of the plot share one label.
_LABEL_GAP = 6


class Split(NamedTuple):
    sentence: str
    parts: list[Part]
    bars: Sequence[Bar] = ()


class Picture(NamedTuple):
    """`term` is the glossary's word for its title."""

    id: str
    title: str
    term: str
    sentence: str
    plot: Plot


def memory(report: ServingData) -> Split:
    card = report.memory
    cache = card.peak_cache_bytes if report.fits else card.request_cache_bytes
    sizes: list[tuple[str, int, Colour, str]] = [
        ("weights", card.weight_bytes, "compute", ""),
        ("activations", card.activation_bytes, "memory", ""),
        ("runtime", card.runtime_bytes, "scratch", ""),
        (
            "KV cache in use" if report.fits else "KV cache of one request",
            cache,
            "tensor",
            "KV cache",
        ),
        ("KV cache free", card.cache_bytes - cache, "idle", "KV cache"),
        ("not given to the server", card.capacity_bytes - card.usable_bytes, "latency", ""),
    ]
    parts = [
        Part(name, n, format_size(n), colour, term) for name, n, colour, term in sizes if n > 0
    ]
    share = card.weight_bytes / (card.capacity_bytes or 1)
    sentence = f"The weights take {share:.0%} of a card's {format_size(card.capacity_bytes)}. "
    if not report.fits:
        short = format_size(max(0, cache - card.cache_bytes))
        return Split(f"{sentence}With one request, the card is {short} short.", parts)
    room, request = format_size(max(0, card.cache_bytes)), format_size(card.request_cache_bytes)
    sentence += (
        f"That leaves {room} for the KV cache, enough for {card.largest_batch:,} of the longest "
        f"requests at {request} each. This run fills {cache / (card.cache_bytes or 1):.0%} of it."
    )
    return Split(sentence, parts)


def phase(step: ServedPhase) -> Split:
    parts = []
    for name, us in step.bounds_us.items():
        colour, term, _ = _BOUNDS.get(name, _BOUNDS["host"])
        parts.append(Part(name, us, brief_time(us), colour, term))
    bars = []
    for name, us in _noticeable(step.parts_us).items():
        label = KERNEL_NAMES.get(name, name.replace("_", " "))
        bars.append(Bar(label, [Part("time", us, brief_time(us), "scratch")], brief_time(us)))
    share = step.bounds_us.get(step.bound_by, 0) / (sum(step.bounds_us.values()) or 1)
    tokens = f"{step.step_tokens:,.0f} token{'s' * (round(step.step_tokens) != 1)}"
    cause = _BOUNDS[step.bound_by][2] if step.bound_by in _BOUNDS else step.bound_by
    sentence = (
        f"A mean step of {tokens} takes {brief_time(step.step_us)}, and {share:.0%} of it is "
    )
    return Split(f"{sentence}bound by {cause}.", parts, bars)


def _noticeable(times: Mapping[str, float]) -> dict[str, float]:
    least = _SMALLEST_SHARE * sum(times.values())
    return {name: us for name, us in times.items() if us >= least}


def _limits(report: ServingData) -> dict[str, float]:
    return {each.name.removeprefix("p99 "): each.limit for each in report.budgets}


def spreads(report: ServingData) -> Iterator[Picture]:
    """How many of the requests wait how long. The whole answer's is drawn only against a limit."""
    limits = _limits(report)
    for name, title in _WAITS.items():
        times, limit = report.spreads_us.get(name, []), limits.get(name)
        if not (tails := report.percentiles.get(name)) or len(times) != 101:
            continue
        if report.load.requests < 2 or (name == "latency" and limit is None):
            continue
        marked = {50: tails.p50_us, 99: tails.p99_us}
        p50, p99 = map(brief_time, marked.values())
        sentence = f"The median request takes {p50}, and the 99th percentile is {p99}."
        rules = []
        if limit is not None:
            sentence += f" {_within(times, limit)} within the limit of {brief_time(limit)}."
            rules = [Rule("x", limit, "limit")] * (limit <= _FURTHEST_LIMIT * times[-1])
        top = 1.05 * max([times[-1], *(each.value for each in rules)])
        plot = Plot(
            pictures.time_axis("Time", top),
            pictures.number_axis("Requests that take at most this long", 100, "{:g}%".format),
            [Series(title, "compute", [(0, 0), *zip(times, range(101), strict=True), (top, 100)])],
            [Mark(us, p, f"p{p}", f"p{p}: {brief_time(us)}") for p, us in marked.items()],
            rules,
        )
        yield Picture(name, title, name, sentence, plot)


def _within(percentiles: Sequence[float], limit: float) -> str:
    share = bisect_right(percentiles, limit) - 1
    return "All are" if share == 100 else "None is" if share < 0 else f"About {share}% are"


def over_time(report: ServingData) -> Iterator[Picture]:
    moments, queue, room = report.history, report.queue, report.memory.cache_bytes
    if not (moments and queue and report.load.requests > 1):
        return
    end = moments[-1].time_us
    x = pictures.time_axis("Time since the first request", end)

    def area(name: str, colour: Colour, values: Sequence[float]) -> Series:
        points = zip((each.time_us for each in moments), values, strict=True)
        return Series(name, colour, pictures.stairs(points, end), is_filled=True)

    present = [each.requests for each in moments]
    series = [area("waiting", "memory", present)] * bool(queue.peak_waiting)
    series.append(area("running", "compute", [each.running for each in moments]))
    sentence = f"At most {queue.peak_running:,} run at once, and "
    sentence += f"at most {queue.peak_waiting:,} wait." if queue.peak_waiting else "none waits."
    sentence += " They arrive faster than they are served." * queue.is_overloaded
    y = pictures.number_axis("Requests in the server", 1.08 * max(present), least_step=1)
    yield Picture("queue", "Requests over time", "", sentence, Plot(x, y, series))

    used = [each.cache_bytes for each in moments]
    rules = [Rule("y", room, f"full at {format_size(room)}")] * (
        0 < room <= _FURTHEST_LIMIT * max(used)
    )
    sentence = f"At its fullest, {max(used) / (room or 1):.0%} of the cache is in use."
    if evictions := queue.evictions:
        times = "once" if evictions == 1 else f"{evictions:,} times"
        sentence += f" A request lost its place in it, and had to compute it again, {times}."
    y = pictures.size_axis("In use on a card", 1.12 * max(used + [room] * len(rules)))
    plot = Plot(x, y, [area("KV cache", "tensor", used)], rules=rules)
    yield Picture("cache", "KV cache over time", "KV cache", sentence, plot)


def trade(report: ServingData) -> Iterator[Picture]:
    """Throughput against the time of a later token, or of the first if there is no later one."""
    curve, name = report.batch_curve, "ttft" if report.tpot_us is None else "tpot"
    if len(curve) < 2 or not report.tokens_per_s:
        return
    points = [(each.tokens_per_s, getattr(each, f"{name}_us") or 0) for each in curve]
    own = report.tokens_per_s, getattr(report, f"{name}_us") or 0
    rates, times = zip(*points, own, strict=True)
    limit = _limits(report).get(name)
    rules = [Rule("y", limit, "limit")] if limit and limit <= _FURTHEST_LIMIT * max(times) else []
    x = pictures.number_axis("Tokens a second", 1.06 * max(rates))
    y = pictures.time_axis(_WAITS[name], 1.12 * max([*times, *(each.value for each in rules)]))
    marks, last = [], (-100.0, -100.0)
    for each, point in zip(curve, points, strict=True):
        place = x.place(point[0]), y.place(point[1])
        has_room = max(abs(a - b) for a, b in zip(place, last, strict=True)) >= _LABEL_GAP
        last = place if has_room else last
        marks.append(
            Mark(*point, f"{each.batch:,}" * has_room, _note(f"Batch of {each.batch:,}", each))
        )
    marks.append(Mark(*own, "this run", _note("This run", report), "memory", True))
    (slow, quick), (fast, late) = points[0], points[-1]
    sentence = (
        f"A batch of {curve[-1].batch:,} gives {fast / (slow or 1):,.1f} times the tokens a second "
        f"of one request, and {_WAITS[name].lower().replace('first', 'the first')} takes "
        f"{late / (quick or 1):,.1f} times as long.{_largest_within(report)} Each dot is a number "
        "of requests sent at once."
    )
    if report.load.mode != "batch":
        sentence += " This run's requests come at different times, so it can lie off the curve."
    plot = Plot(x, y, [Series("batches", "compute", points)], marks, rules)
    yield Picture("trade", "Throughput against latency", "throughput", sentence, plot)


def _note(label: str, run: ServedBatch | ServingData) -> str:
    times = ((title, getattr(run, f"{name}_us")) for name, title in _WAITS.items())
    lines = [f"{title} {brief_time(us)}" for title, us in times if us is not None]
    return "\n".join([label, f"{run.tokens_per_s or 0:,.1f} tokens a second", *lines])


def _largest_within(report: ServingData) -> str:
    """Limits at a rate are on percentiles, of which a batch's means say nothing."""
    if report.load.mode == "rate" or not (limits := _limits(report)):
        return ""
    meeting = [
        each.batch
        for each in report.batch_curve
        if all((getattr(each, f"{name}_us", 0) or 0) <= limit for name, limit in limits.items())
    ]
    if not meeting:
        return " None of these batches meets the limits."
    return f" The largest of these batches that meets the limits is {max(meeting):,}."
