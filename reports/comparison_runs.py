"""What changed between two runs or estimates."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from xpusim.configs.units import format_size
from xpusim.reports import wording, wording_pytorch
from xpusim.reports.changes import (
    Better,
    Change,
    Comparison,
    Sentence,
    Side,
    changed_rows,
    counted,
    differing,
    largest_mover,
    least_sure,
    output,
    pace,
    unlike_bases,
)
from xpusim.reports.console import format_us
from xpusim.reports.schema import ReportData
from xpusim.reports.schema_findings import FindingReport
from xpusim.reports.schema_pytorch import TorchReport
from xpusim.reports.wording_system import own_levels, worst_card
from xpusim.sim.trust import Basis

# L3's share of the traffic must move by this much to count as won or lost.
_NOTICEABLE = 0.01
_OF_ANY_BATCH = ("throughput", "energy an item", "spills", "findings")
# Overrides that have rows of their own among the settings.
_NAMED = ("host.stack", "cache")


def compare_runs(before: ReportData, after: ReportData, limit: float | None) -> Comparison:
    """Launches are matched by layer, or outside a model by name."""
    old, new = _by_layer(before), _by_layer(after)
    layers = []
    for name in old | new:
        a, b = old.get(name), new.get(name)
        remark = _remark(a, b) if a and b else ""
        layers.append(Change(name, a.time if a else None, b.time if b else None, remark=remark))
    totals = _totals(before, after)
    is_rebatched = bool(before.batch and after.batch and before.batch != after.batch)
    if is_rebatched:
        totals, layers = _unjudged(totals), _unjudged(layers)
    by = "Module" if before.pytorch or after.pytorch else "Launch"
    by = "Layer" if before.model or after.model else by
    sides, changed = (_side(before), _side(after)), changed_rows(layers)
    added = _unmatched(after.findings, before.findings)
    is_partial = bool(before.stopped_by or after.stopped_by)
    mended = _unmatched(before.findings, after.findings) if _was_searched(after) else []
    headline = [*_finding_sentences(added, mended, after), *_speed(before, after, totals)]
    if not (is_rebatched or is_partial or _unlike_steps(before, after)):
        headline += largest_mover(changed, totals[0].difference)
    return Comparison(
        sides=sides,
        headline=[*headline, *_lost_l3(before, after)],
        differences=differing(_settings(before), _settings(after)),
        totals=totals,
        layers=changed,
        unchanged=len(layers) - len(changed),
        by=by,
        limit=limit,
        caveat=" ".join(
            filter(None, [*_caveats(before, after, is_rebatched), unlike_bases(sides)])
        ),
        obstacle="an error stopped a run early, so its figures are partial" * is_partial,
        new_findings=added,
        mended_findings=mended,
    )


def _side(report: ReportData) -> Side:
    stopped = "; an error stopped it early, so its figures are partial"
    low, high = map(format_us, report.latency_range_us)
    energy = f"; energy {report.energy.basis}" if report.energy else "; stored with no energy"
    return Side(
        report.title + stopped * bool(report.stopped_by),
        report.latency_basis,
        f"Latency {low} to {high} ({wording.basis(report)}){energy}",
    )


def _settings(report: ReportData) -> dict[str, str | None]:
    """None stands for what this report does not say."""
    model, torch, section = report.model, report.pytorch, report.model or report.module
    # The batch has a row of its own.
    shapes = (
        f"{each.dtype}{each.shape}".replace(f"[{report.batch}, ", "[batch, ", 1)
        for each in (section.inputs.values() if section else ())
    )
    skipped = model and ", ".join(each.name for each in model.passes if not each.enabled)
    return {
        "target": report.target,
        "device": report.device,
        "cards": f"{report.system.cards if report.system else 1:,}",
        "system": report.system.name if report.system else None,
        "batch": f"{report.batch:,}" if report.batch else None,
        "inputs": ", ".join(shapes) or None,
        "precision": report.precision,
        "products in": " and ".join(report.product_types) or None,
        "host": report.host,
        "cache": report.cache,
        "L3 plan": model.l3_plan if model else None,
        "passes left out": (skipped or "none") if model else None,
        "steps": f"{torch.steps:,}" if torch and not report.module else None,
        "PyTorch": torch.version if torch else None,
        **{key: str(value) for key, value in report.overrides.items() if key not in _NAMED},
    }


def _was_searched(report: ReportData) -> bool:
    """Whether the lack of a finding in it means that the bug is gone."""
    return report.checked and not report.stopped_by


def _unmatched(
    findings: Sequence[FindingReport], others: Sequence[FindingReport]
) -> list[FindingReport]:
    """An edit moves lines, so a finding that has no twin at its line may have one elsewhere."""

    def identity(each: FindingReport, with_line: bool) -> tuple[str | None, ...]:
        line = each.location if with_line else None
        return each.kind, each.severity, each.operator, each.launch, each.buffer, line

    def without_twins(
        own: Sequence[FindingReport], other: Sequence[FindingReport], with_line: bool
    ) -> list[FindingReport]:
        twins, left = Counter(identity(each, with_line) for each in other), []
        for each in own:
            twins[key := identity(each, with_line)] -= 1
            left += [each] * (twins[key] < 0)
        return left

    moved, candidates = without_twins(findings, others, True), without_twins(others, findings, True)
    return without_twins(moved, candidates, False)


def _finding_sentences(
    added: Sequence[FindingReport], mended: Sequence[FindingReport], after: ReportData
) -> Iterator[Sentence]:
    def named(findings: Sequence[FindingReport], noun: str) -> str:
        kinds = ", ".join(dict.fromkeys(each.kind for each in findings))
        return f"{counted(len(findings), noun)} ({kinds})"

    errors = [each for each in added if each.severity == "error"]
    if errors:
        yield Sentence(f"B has {named(errors, 'new error')}.", "worse")
    if warnings := [each for each in added if each.severity != "error"]:
        yield Sentence(f"B has {named(warnings, 'new warning')}.", "warning")
    if mended:
        yield Sentence(f"B mends {named(mended, 'finding')}.", "better")
    if kept := len(after.errors) - len(errors):
        yield Sentence(f"B still has {counted(kept, 'error')} that A has too.", "warning")


def _speed(before: ReportData, after: ReportData, totals: Sequence[Change]) -> Iterator[Sentence]:
    if before.stopped_by or after.stopped_by:
        yield Sentence("An error stopped a run early, so the times cannot be compared.", "worse")
        return
    rows = {each.name: each for each in totals}
    latency, steady, rate = rows["latency"], rows.get("steady step"), rows.get("throughput")
    if steady and steady.gated and not rate:
        yield pace("B's steady step", steady)
    elif rate and before.batch != after.batch:
        yield output("items", rate)
        a, b, *_ = latency.cells()
        yield Sentence(
            f"A batch takes {b} for B's {after.batch:,}, and {a} for A's {before.batch:,}."
        )
    else:
        yield pace("B", latency)


def _l3_share(report: ReportData) -> float | None:
    l3, gm = (worst_card(report, level, "traffic_bytes") for level in ("l3", "gm"))
    return None if l3 is None else l3 / ((l3 + (gm or 0)) or 1)


def _l3_gain(before: ReportData, after: ReportData) -> float:
    a, b = _l3_share(before), _l3_share(after)
    return 0 if a is None or b is None or abs(b - a) < _NOTICEABLE else b - a


def _lost_l3(before: ReportData, after: ReportData) -> Iterator[Sentence]:
    if (more := len(after.spills) - len(before.spills)) > 0:
        buffers = counted(more, "more buffer" if before.spills else "buffer")
        yield Sentence(f"B spills {buffers} from L3 to the slower global memory.", "worse")
    if _l3_gain(before, after) < 0:
        a, b = _l3_share(before), _l3_share(after)
        text = f"L3 carries {b:.0%} of B's traffic and {a:.0%} of A's; global memory has the rest."
        yield Sentence(text, "worse")


def _unlike_steps(before: ReportData, after: ReportData) -> str:
    if not (before.pytorch and after.pytorch):
        return ""
    a = 1 if before.module else before.pytorch.steps
    b = 1 if after.module else after.pytorch.steps
    return (
        f"A's latency, traffic and launches are those of {counted(a, 'step')} and B's of {b:,}, "
        "so compare the steady step."
    ) * (a != b)


def _caveats(before: ReportData, after: ReportData, is_rebatched: bool) -> Iterator[str]:
    yield _unlike_steps(before, after)
    if is_rebatched:
        yield "The batches differ, so only the figures for each item are marked better or worse."
    if before.findings and not after.checked:
        yield "B was not checked for bugs, so A's findings may still be there."
    if after.findings and not before.checked:
        yield "A was not checked for bugs, so B's findings may not be new."


def _unjudged(rows: Iterable[Change]) -> list[Change]:
    """A larger batch takes more of most things, which is neither better nor worse."""
    return [
        each if each.name in _OF_ANY_BATCH else replace(each, better="neither") for each in rows
    ]


def _totals(before: ReportData, after: ReportData) -> list[Change]:
    """The latency comes first."""
    rows = [Change("latency", before.latency_us, after.latency_us, gated=True)]
    if before.batch and after.batch and before.latency_us and after.latency_us:
        a, b = before.batch / before.latency_us, after.batch / after.latency_us
        rows.append(Change("throughput", a * 1e6, b * 1e6, "rate", better="more"))
    if before.pytorch and after.pytorch:
        rows += _pytorch_totals(before.pytorch, after.pytorch)
    if before.system or after.system:
        rows += _system_totals(before, after)
    rows += _memory_totals(before, after)
    if (old := before.energy) and (new := after.energy):  # an earlier release stored none
        rows.append(Change("energy", old.joules, new.joules, "joules", gated=True))
        if before.batch and after.batch and before.batch != after.batch:
            a, b = old.joules / before.batch, new.joules / after.batch
            rows.append(Change("energy an item", a, b, "joules"))
        rows.append(Change("mean power", old.watts, new.watts, "watts", better="neither"))
    rows.append(Change("launches", len(before.launches), len(after.launches), "count"))
    better: Better = "less" if _was_searched(before) and _was_searched(after) else "neither"
    rows.append(
        Change("findings", len(before.findings), len(after.findings), "count", better=better)
    )
    return rows


def _memory_totals(before: ReportData, after: ReportData) -> Iterator[Change]:
    """Moving bytes from global memory into L3 is no regression, so L3 is gated only in a sum.

    In a system, each figure of a memory is that of the card on which it is greatest.
    """
    reports, gain = (before, after), _l3_gain(before, after)
    levels = dict.fromkeys([*own_levels(before), *own_levels(after)])
    for what, key in (("traffic", "traffic_bytes"), ("peak", "peak_bytes")):
        for level in sorted(levels, key=lambda name: name != "gm"):
            a, b = (worst_card(r, level, key) for r in reports)
            row = Change(f"{level} {what}", a, b, "bytes", gated=level == "gm")
            if level == "l3":  # judged only where L3 takes over from global memory, or gives way
                yield replace(row, better="more" if gain * row.difference > 0 else "neither")
            else:  # what a cache holds and serves is no cost in itself
                yield row if level.endswith("gm") else replace(row, better="neither")
        if "l3" in levels:
            a, b = (_global_and_l3(r, key) for r in reports)
            yield Change(f"gm + l3 {what}", a, b, "bytes", gated=True)
    if before.spills or after.spills:
        yield Change("spills", len(before.spills), len(after.spills), "count")


def _global_and_l3(report: ReportData, key: str) -> int:
    by_card: dict[str, int] = defaultdict(int)
    for name, level in report.memory.items():
        if (own := wording.unprefixed(name) if report.system else name) in ("gm", "l3"):
            by_card[name.removesuffix(own)] += getattr(level, key)
    return max(by_card.values(), default=0)


def _system_totals(before: ReportData, after: ReportData) -> Iterator[Change]:
    old, new = before.system, after.system
    a, b = (each.cards if each else 1 for each in (old, new))
    yield Change("cards", a, b, "count", better="neither")
    for name, key in (("communication", "communication_us"), ("not hidden", "exposed_us")):
        yield Change(name, getattr(old, key, 0.0), getattr(new, key, 0.0))


def _pytorch_totals(before: TorchReport, after: TorchReport) -> Iterator[Change]:
    """A step that only one of them has is no regression."""
    if before.steady_step or after.steady_step:
        for name, steps in (
            ("steady step", (before.steady_step, after.steady_step)),
            ("first step", (before.first_step, after.first_step)),
        ):
            a, b = (each.latency_us if each else None for each in steps)
            yield Change(name, a, b, gated=name == "steady step" and all(steps))
    old, new = before.memory, after.memory
    yield Change("allocated peak", old.allocated_peak_bytes, new.allocated_peak_bytes, "bytes")
    yield Change("reserved peak", old.reserved_peak_bytes, new.reserved_peak_bytes, "bytes", True)
    for role in old.split_bytes | new.split_bytes:
        sizes = old.split_bytes.get(role, 0), new.split_bytes.get(role, 0)
        if any(sizes):
            yield Change(f"of which {wording_pytorch.role(role)}", *sizes, "bytes")


class _Group:
    def __init__(self) -> None:
        self.time, self.launches, self.main_bytes = 0.0, 0, 0
        self.bounds: dict[str, float] = defaultdict(float)
        self.bases: set[Basis] = set()

    @property
    def bound_by(self) -> str:
        return max(self.bounds, key=self.bounds.__getitem__)


def _by_layer(report: ReportData) -> dict[str, _Group]:
    """A system's cards work at once, so each layer is that of the card on which it is slowest."""
    groups: dict[str, dict[int, _Group]] = defaultdict(lambda: defaultdict(_Group))
    named = wording.unprefixed if report.system else str
    for launch in report.launches:
        group = groups[launch.layer or launch.name][launch.card if report.system else 0]
        group.time += launch.duration_us
        group.launches += 1
        group.bases.add(launch.basis)
        group.bounds[named(launch.bound_by)] += launch.duration_us
        moved = (each for level, each in launch.traffic.items() if named(level) == "gm")
        group.main_bytes += sum(each.traffic_bytes for each in moved)
    return {name: max(own.values(), key=lambda each: each.time) for name, own in groups.items()}


def _remark(before: _Group, after: _Group) -> str:
    pairs = {
        "launches": (before.launches, after.launches),
        "bound by": (before.bound_by, after.bound_by),
        "basis": (least_sure(before.bases), least_sure(after.bases)),
        "gm": (format_size(before.main_bytes), format_size(after.main_bytes)),
    }
    return "; ".join(f"{name} {a} -> {b}" for name, (a, b) in pairs.items() if a != b)
