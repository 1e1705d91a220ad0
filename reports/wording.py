"""Sentences that the terminal and the page share."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from itertools import count
from typing import Any, Literal

from xpusim.configs.units import format_size
from xpusim.reports.console import format_us
from xpusim.reports.energy import launch_energy
from xpusim.reports.schema import (
    AdviceReport,
    L3Point,
    LaunchReport,
    ModelReport,
    PassReport,
    ReportData,
    ShortageReport,
)

# The kinds of a language model's kernels whose keys are not plain words.
KERNEL_NAMES = {"products": "matrix products", "passes": "norms and activations"}
UNMEASURED = "no measurement backs this saving"
_BASIS = {
    "validated": "90% likely; validated by measurements of such work on this device",
    "extrapolated": "90% likely; extrapolated from measurements of other devices",
    "assumed": "assumed: too few measurements of this device",
}
# Where other work was measured on the device.
_BASIS_OF_WORK = {
    "extrapolated": "90% likely; extrapolated, as this device was measured only on other work",
    "assumed": "assumed: too few measurements of such work",
}
_WAITS = (
    "launch",
    "latency",
    "row_latency",
    "fetch_latency",
    "plan_blocks",
    "link_latency",
    "other",
)
_MEMORIES = ("gm", "l2", "l3", "llc", "_port", "link", "transforms", "to_nhwc", "split_k")
_COPIES = (
    *("partial_results", "sort_passes", "transposes", "repack_weights", "page_faults"),
    *("split_keys", "store_tokens", "cast_tokens"),
)
_ON_CHIP = ("on_chip_memory", "load_store_unit")


def basis(report: ReportData) -> str:
    if report.latency_basis == "extrapolated" and report.launches and not _unmeasured(report):
        return (
            f"90% likely; kernels validated, but the time of --host {report.host} is extrapolated"
        )
    wordings = _BASIS | _BASIS_OF_WORK if report.device_validated else _BASIS
    return wordings[report.latency_basis]


def _unmeasured(report: ReportData) -> list[str]:
    """The names of the launches that are not validated."""
    return list(dict.fromkeys(each.name for each in report.launches if each.basis != "validated"))


def bound_kind(
    bound_by: str, links: Container[str] = ()
) -> Literal["compute", "memory", "communication", "latency"]:
    """`links` are those between cards."""
    if (bound_by := unprefixed(bound_by)) in _WAITS:
        return "latency"
    if bound_by in links:
        return "communication"
    return "memory" if bound_by.endswith(_MEMORIES + _COPIES + _ON_CHIP) else "compute"


def unprefixed(name: str) -> str:
    """A further card's memory, engine or link by the name that the first card's has."""
    return re.sub(r"^card\d+_", "", name)


def explanation(launch: LaunchReport) -> dict[str, str]:
    units = sorted(launch.unit_us.items(), key=lambda unit: -unit[1])
    roofline = format_us(launch.roofline_us)
    if launch.roofline_us:
        roofline += f"; it takes {launch.duration_us / launch.roofline_us:.2f} times that"
    details = {
        "plan": ", ".join(f"{key} {value}" for key, value in launch.plan.items()),
        "busy": ", ".join(f"{unit} {format_us(us)}" for unit, us in units if us),
        "sends": ", ".join(
            f"{format_size(n)} over {link}" for link, n in launch.sent_bytes.items()
        ),
        "roofline": roofline,
        "energy": launch_energy(launch),
        "basis": launch.basis,
    }
    return {label: text for label, text in details.items() if text}


def shortage_title(shortage: ShortageReport) -> str:
    return f"{shortage.level} when '{shortage.buffer}' asked for {format_size(shortage.nbytes)}"


def pass_savings(saved: PassReport) -> list[str]:
    """Its launches, traffic and time. A pass may add to one of them, to save more of another."""

    def spelt(amount: float, form: Callable[[Any], str]) -> str:
        return form(amount) if amount >= 0 else f"adds {form(-amount)}"

    return [
        spelt(saved.saved_launches, "{:,}".format),
        spelt(saved.saved_bytes, format_size),
        spelt(saved.saved_us, format_us),
    ]


def l3_rows(report: ReportData, model: ModelReport) -> list[tuple[L3Point, str]]:
    """Each size of L3, and how it changes the latency. None reads the same as the run's own."""
    if not model.l3_curve:
        return []
    own = report.memory["l3"].capacity_bytes
    return [
        (point, "this run" if point.l3_bytes == own else _change(point, report.latency_us))
        for point in model.l3_curve
        if point.l3_bytes == own or format_size(point.l3_bytes) != format_size(own)
    ]


def _change(point: L3Point, latency_us: float) -> str:
    change = point.latency_us / latency_us - 1 if latency_us else 0
    return f"{change:+.1%}" if round(change, 3) else "none"


def advice_text(text: str, microseconds: float, measured: bool, of: str = "") -> str:
    ending = "." if measured else f"; {UNMEASURED}."
    return f"{text}. It would save {format_us(microseconds)}{of}{ending}"


def _is_in_opening(report: ReportData, advice: AdviceReport) -> bool:
    changes = report.overview.changes if report.overview else []
    ending = f"{advice.text[1:]}."
    return advice.is_for_whole_model or any(each.text.endswith(ending) for each in changes)


def remarks(report: ReportData, most: int, said: Container[str] = ()) -> Iterator[tuple[str, str]]:
    """Spills, advice and notes, with at most so many of each.

    Advice is left out if the opening gives it, or if the view has `said` it elsewhere.
    """
    spills = [
        f"'{spill.buffer}' ({format_size(spill.nbytes)}) went to global memory: L3 had "
        f"{format_size(spill.l3_free_bytes)} free. {spill.location or ''}"
        for spill in report.spills
    ]
    savings: dict[tuple[str, str, bool], float] = defaultdict(float)
    for launch in report.launches:
        for each in launch.advice:
            if each.text not in said and not _is_in_opening(report, each):
                savings[launch.operator or launch.name, each.text, each.measured] += each.saves_us
    # The opening's savings are those of one step.
    of = " over the whole run" * bool(report.pytorch and report.pytorch.steps and not report.module)
    advice = [
        f"{name}: {advice_text(text, us, measured, of)}"
        for (name, text, measured), us in sorted(savings.items(), key=lambda item: -item[1])
    ]
    notes = list(report.notes)
    if report.device_validated and (others := _unmeasured(report)):
        names = ", ".join(others[:most]) + " and more" * (len(others) > most)
        notes.append(f"This device was not measured on {names} in these types and sizes.")
    for label, texts in (("Spill", spills), ("Advice", advice), ("Note", notes)):
        shown = _most_varied(texts, most) if texts is notes else texts[:most]
        yield from ((label, text) for text in shown)
        if len(texts) > most:
            yield label, f"{len(texts) - most:,} more; --json has all."


def _most_varied(texts: list[str], most: int) -> list[str]:
    """So many, in order. Those that differ only in names and numbers do not crowd out the rest."""
    seen: dict[str, Iterator[int]] = defaultdict(count)
    repeats = [next(seen[re.sub(r"'[^']*'|\d+", "", text)]) for text in texts]
    chosen = sorted(range(len(texts)), key=repeats.__getitem__)[:most]
    return [texts[at] for at in sorted(chosen)]
