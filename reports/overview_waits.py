"""A job's time, divided by what it is spent on. It needs only a report's rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from xpusim.reports.schema import LaunchReport
from xpusim.reports.schema_overview import ChangeReport
from xpusim.reports.wording import unprefixed
from xpusim.sim.weights import WeightTraffic

Row: TypeAlias = tuple[LaunchReport, WeightTraffic | None]

# A share of the latency this small is only the rounding of the rows' times.
_ROUNDING = 1e-4
_UNITS = {
    "gm": "main_memory",
    "l3": "l3",
    "l2": "cache",
    "llc": "cache",
    "on_chip_memory": "shared_memory",
    "load_store_unit": "ports",
    "locks": "atomics",
    **dict.fromkeys(("latency", "row_latency", "fetch_latency"), "memory_latency"),
}
# The steps of a launch that overlap no other.
_EXTRA_PASSES = {
    *("transforms", "to_nhwc", "split_k", "partial_results", "transposes", "repack_weights"),
    *("page_faults", "split_keys", "store_tokens", "cast_tokens", "pack_scales", "plan_blocks"),
}


class Alike(NamedTuple):
    """Launches that cost the same, as the first of them and each one's start and end.

    `weights` is None where nothing tells them from other data.
    """

    launch: LaunchReport
    weights: WeightTraffic | None
    spans: list[tuple[float, float]]

    @property
    def total_us(self) -> float:
        return self.launch.duration_us * len(self.spans)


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


def launch_count(groups: Iterable[Alike]) -> int:
    return sum(len(each.spans) for each in groups)


def grouped(rows: Iterable[Row]) -> list[Alike]:
    groups: dict[object, Alike] = {}
    for launch, weights in rows:
        us, start = launch.duration_us, launch.start_us
        key = launch.name, us, launch.bound_by, launch.card, weights
        if key not in groups:
            groups[key] = Alike(launch, weights, [])
        groups[key].spans.append((start, start + us))
    return list(groups.values())


def on_busiest_card(groups: Sequence[Alike]) -> list[Alike]:
    """Those of the card that computes longest, which the others wait for."""
    times = defaultdict[int, float](float)
    for each in groups:
        times[each.launch.card] += each.total_us * (_beside(each.launch) != "links")
    busiest = max(sorted(times), key=lambda card: round(times[card], 3), default=0)
    return [each for each in groups if each.launch.card == busiest]


def waits_of(groups: Sequence[Alike], latency_us: float) -> dict[str, float]:
    """Of one card, the longest first. Copies and communication count where nothing hides them."""
    running = [each for each in groups if not _beside(each.launch)]
    busy, parts = busy_us(running), summed_waits(running)
    # Launches on several streams share the time for which they overlap.
    total = sum(parts.values()) or 1
    waits = {kind: us * busy / total for kind, us in parts.items()}
    for kind in ("copies", "links"):
        if own := of_kind(groups, kind):
            running += own
            waits[kind] = busy_us(running) - busy
            busy += waits[kind]
    waits["host"] = latency_us - busy
    ranked = sorted(waits.items(), key=lambda each: -each[1])
    return {kind: round(us, 6) for kind, us in ranked if us > _ROUNDING * latency_us}


def of_kind(groups: Iterable[Alike], kind: str | None) -> list[Alike]:
    """The `copies`, the exchanges over `links`, or with None the launches that compute."""
    return [each for each in groups if _beside(each.launch) == kind]


def summed_waits(groups: Iterable[Alike]) -> dict[str, float]:
    """The sum of these launches' own times."""
    waits = defaultdict[str, float](float)
    for each in groups:
        parts = _parts(each.launch, each.weights)
        total = sum(parts.values()) or 1
        for kind, us in parts.items():
            waits[kind] += us / total * each.total_us
    return waits


def busy_us(groups: Iterable[Alike]) -> float:
    """The time during which any of them runs."""
    busy = reach = 0.0
    for start, end in sorted(span for each in groups for span in each.spans):
        busy, reach = busy + max(0, end - max(start, reach)), max(reach, end)
    return busy


def largest(waits: Mapping[str, float]) -> str:
    return max(waits, key=waits.__getitem__, default="launches")


def _parts(launch: LaunchReport, weights: WeightTraffic | None) -> dict[str, float]:
    """Its fixed time and its extra passes add up. The rest belongs to its busiest unit."""
    if kind := _beside(launch):
        return {kind: 1}
    if unprefixed(launch.engine).startswith("host_"):
        return {"host_operators": 1}
    units = {unprefixed(name): us for name, us in launch.unit_us.items()}
    parts = {
        "launches": units.pop("launch", 0),
        "power_limit": launch.throttled_us,
        "extra_passes": sum(units.pop(name) for name in sorted(_EXTRA_PASSES & units.keys())),
    }
    rest, unit = max(0, launch.duration_us - sum(parts.values())), largest(units)
    kind = "ports" if unit.endswith("_port") else _UNITS.get(unit, "arithmetic")
    if kind == "main_memory" and weights:
        return parts | {"weights": rest * weights.share, "activations": rest * (1 - weights.share)}
    return parts | {kind: rest}


def _beside(launch: LaunchReport) -> str | None:
    if launch.sent_bytes or any(name.endswith("link_latency") for name in launch.unit_us):
        return "links"
    return "copies" if unprefixed(launch.engine) == "copy_engine" else None
