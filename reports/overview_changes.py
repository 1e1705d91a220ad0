"""The changes that are tried on a trace, for its report's overview."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice

from xpusim.configs.units import format_size
from xpusim.kernels.registry import REGISTRY
from xpusim.memory.dtypes import DType, bfloat16, float16, float32
from xpusim.memory.errors import NotFound, ResourceExhausted
from xpusim.reports.overview import Pricer, advice_wording, describe_overview
from xpusim.reports.overview_waits import Diagnosis, Scope
from xpusim.reports.overview_wording import WORTH_SAYING, listed
from xpusim.reports.schema import LaunchReport, ReportData, microseconds
from xpusim.reports.schema_overview import ChangeReport, OverviewReport
from xpusim.sim.advice import ROOM_IN_L3
from xpusim.sim.placing import on_device, place
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.steps import Step, steps_of
from xpusim.sim.timeline import Timeline, schedule
from xpusim.sim.trace import ModelStart, Trace
from xpusim.sim.weights import weight_buffers, weight_flags, weight_traffic
from xpusim.sim.what_if import Job, WhatIf, narrowed, shortened
from xpusim.sim.work import Transfer

_MOST_ADVICE = 3
_CHECK_ACCURACY = "check that the results stay accurate enough"


def overview_of_trace(
    report: ReportData, trace: Trace, timeline: Timeline, replanner: Pricer | None
) -> OverviewReport:
    """`timeline` is that of the whole trace, though a module's report has only one step of it."""
    step, title = _reported_step(report, timeline)
    own = step.launches if step else slice(None)
    pairs = zip(timeline.launches[own], timeline.priced[own], strict=True)
    counted = [pair for pair in pairs if pair[0].task.phase == "compute"]
    earlier = timeline.launches[: own.start] if step and not report.module else ()
    rows = report.launches[sum(each.task.phase == "compute" for each in earlier) :][: len(counted)]
    weights, traffic = weight_buffers(trace), cache(weight_traffic)
    read = (
        traffic(priced, weight_flags(launch, weights))
        if weights and launch.origin.step_phase != "optimizer"
        else None
        for launch, priced in counted
    )
    latency = microseconds(step.seconds if step else timeline.seconds)
    scope = Scope(list(zip(rows, read, strict=True)), latency, title)

    def priced(found: Diagnosis) -> Iterator[ChangeReport]:
        row_of = {priced: row for (_, priced), row in zip(counted, rows, strict=True)}
        yield from _Trials(report, WhatIf(trace, timeline, step), found, row_of).changes()
        yield from replanner(found) if replanner else ()

    return describe_overview(report, scope, priced)


def _reported_step(report: ReportData, timeline: Timeline) -> tuple[Step | None, str | None]:
    pytorch = report.pytorch
    wanted = pytorch and (pytorch.steady_step or pytorch.first_step)
    if not (pytorch and wanted) or report.stopped_by:
        return None, None
    steps = reversed(steps_of(timeline))
    step = next(each for each in steps if microseconds(each.seconds) == wanted.latency_us)
    if not (report.module or pytorch.steady_step or step.seconds > timeline.seconds / 2):
        return None, None  # one call of a module, in a script that mostly does other things
    return step, "a steady step" if pytorch.steady_step else "the step"


class _Trials:
    """Each change is tried only where the diagnosis shows that it could be worth saying."""

    def __init__(
        self,
        report: ReportData,
        what_if: WhatIf,
        found: Diagnosis,
        row_of: dict[PlacedTask, LaunchReport],
    ) -> None:
        self._report, self._what_if, self._found, self._row_of = report, what_if, found, row_of
        self._spec = what_if.trace.spec
        # Its passes have fused what they can, and only planning it again prices a precision.
        self._is_model = not report.pytorch and any(
            type(e) is ModelStart for e in what_if.trace.events
        )
        self._worthwhile = WORTH_SAYING * found.scope.latency_us * 1e-6

    def changes(self) -> Iterator[ChangeReport]:
        in_l3 = list(self._more_l3())
        yield from in_l3
        yield from self._advised(ROOM_IN_L3 if any(each.saves_us for each in in_l3) else None)
        yield from self._graph()
        yield from self._hidden_waits()
        yield from self._pinned()
        yield from self._power()
        yield from self._on_card()
        if not self._is_model:
            yield from self._narrower()
            yield from self._fused()

    def _change(self, kind: str, text: str, seconds: float, **fields: str) -> ChangeReport:
        fields = {"priced_by": "estimate"} | fields
        return self._found.change(kind, text, microseconds(seconds), **fields)

    def _advised(self, but: str | None) -> Iterator[ChangeReport]:
        """The launches' own advice, each piece taken wherever it is given."""
        savings = defaultdict[str, dict[PlacedTask, float]](dict)
        for priced, row in self._row_of.items():
            for each in row.advice:
                if each.text != but and not each.is_for_whole_model:
                    savings[each.text][priced] = each.saves_us * 1e-6
        totals = {
            text: sum(own.get(each, 0) for each in self._what_if.priced)
            for text, own in savings.items()
        }
        for text in islice(sorted(totals, key=lambda text: -totals[text]), _MOST_ADVICE):
            if totals[text] >= self._worthwhile:
                own = savings[text]
                saved = self._what_if.with_costs({e: shortened(e.cost, own[e]) for e in own})
                said = advice_wording(text, map(self._row_of.__getitem__, own))
                yield self._change("launch", said, saved, priced_by="approximation")

    def _more_l3(self) -> Iterator[ChangeReport]:
        report, trace = self._report, self._what_if.trace
        if report.model:
            curve = report.model.l3_curve
            own = report.memory["l3"].capacity_bytes if curve else 0
            gains = {
                p.l3_bytes: report.latency_us - p.latency_us for p in curve if p.l3_bytes > own
            }
            if (most := max(gains.values(), default=0)) > 0:
                size = min(size for size, gain in gains.items() if gain >= 0.9 * most)
                yield self._l3_change(own, size, gains[size] * 1e-6, "approximation")
        elif report.spills and not (report.pytorch or self._is_model):
            own = report.memory["l3"].capacity_bytes
            short = max(each.nbytes - each.l3_free_bytes for each in report.spills)
            size = 1 << (own + max(1, short) - 1).bit_length()
            with suppress(ResourceExhausted):
                roomy = schedule(place(on_device(trace, None, {"l3.size": size})))
                yield self._l3_change(
                    own, size, report.latency_us * 1e-6 - roomy.seconds, "estimate"
                )

    def _l3_change(self, own: int, size: int, seconds: float, pricing: str) -> ChangeReport:
        text = f"A card with {format_size(size)} of on-chip L3 memory instead of {format_size(own)}"
        option = f"--set l3.size={format_size(size).replace(' ', '')}"
        return self._change("l3", text, seconds, option=option, priced_by=pricing)

    def _graph(self) -> Iterator[ChangeReport]:
        if self._spec.kind != "gpu" or self._report.host in ("graph", "serving"):
            return
        if self._found.share("host") >= WORTH_SAYING:
            # A graph replays PyTorch's own kernels, which `--host graph` would swap for others.
            is_torch = self._report.pytorch is not None
            yield self._change(
                "graph",
                "Replaying the launches as one CUDA graph",
                self._what_if.with_stack("graph", same_kernels=is_torch),
                option="torch.cuda.graph" if is_torch else "--host graph",
                priced_by="approximation" if is_torch else "estimate",
            )

    def _hidden_waits(self) -> Iterator[ChangeReport]:
        pytorch = self._report.pytorch
        step = pytorch and self._found.scope.step and (pytorch.steady_step or pytorch.first_step)
        if step and step.hidden_waits:
            first, more = step.hidden_waits[0], len(step.hidden_waits) - 1
            where = f" at {(first.location or '').rpartition('/')[2]}" * bool(first.location)
            calls = f"{first.call}{where}" + f" and {more:,} more" * bool(more)
            text = f"Removing the calls that make the host wait for the card ({calls})"
            yield self._change("waits", text, (step.latency_us - step.without_waits_us) * 1e-6)

    def _pinned(self) -> Iterator[ChangeReport]:
        def pinned(priced: PlacedTask) -> Job | None:
            work = priced.task.work
            is_pageable = isinstance(work, Transfer) and not work.pinned
            return (replace(work, pinned=True), priced.operands) if is_pageable else None

        if self._report.pytorch and self._found.share("copies") >= WORTH_SAYING:
            saved = self._what_if.with_costs(self._what_if.recosted(pinned))
            text = "Keeping the host's tensors in page-locked memory"
            yield self._change("pinned", text, saved, option="pin_memory=True")

    def _power(self) -> Iterator[ChangeReport]:
        """Only a limit that the user has set can be raised."""
        if "power" in self._report.overrides and self._found.share("power_limit") >= WORTH_SAYING:
            throttled = (each for each in self._what_if.distinct if each.cost.throttled_seconds)
            costs = {each: shortened(each.cost, each.cost.throttled_seconds) for each in throttled}
            saved = self._what_if.with_costs(costs)
            text = "Raising the power limit"
            yield self._change("power", text, saved, option="--power-limit", priced_by="bound")

    def _on_card(self) -> Iterator[ChangeReport]:
        """Nothing prices a kernel that the card lacks, so it is taken to cost nothing."""
        if self._found.share("host_operators"):
            on_host = (row for row in self._row_of.values() if row.engine.startswith("host_"))
            names = list(dict.fromkeys(row.operator or row.name for row in on_host))
            named = listed(names[:2] + ["others"] * (len(names) > 2))
            seconds = self._found.share("host_operators", "copies", "host") * 1e-6
            seconds *= self._found.scope.latency_us
            text = f"Running {named} on the card instead of the host CPU"
            yield self._change("on_card", text, seconds, priced_by="bound")

    def _narrower(self) -> Iterator[ChangeReport]:
        report, what_if = self._report, self._what_if
        machine, tasks = what_if.distinct[0].machine, self._row_of
        engine = machine.matrix or machine.vector
        liked = (bfloat16, float16) if report.pytorch else (float16, bfloat16)
        dtype = next(filter(engine.supports, liked), None)
        floats = {view.dtype for each in tasks for view in each.task.views if view.dtype.is_float}
        # A program that has any 16-bit floats has chosen which tensors to keep wide.
        if dtype is None or floats != {float32} or any(row.kernel for row in tasks.values()):
            return
        if not (report.pytorch or all(_has_kernel(each, dtype) for each in tasks)):
            return
        costs = what_if.recosted(lambda each: narrowed(each, dtype))
        text, fields = f"Using {dtype} instead of float32", {"priced_by": "approximation"}
        updates = {each for each in what_if.launches if each.origin.step_phase == "optimizer"}
        if any(each.origin.step_phase == "backward" for each in what_if.launches):
            text = f"Training in mixed precision with {dtype}"
            option = f"--autocast {dtype}" if report.module else "torch.autocast"
            fields = {"priced_by": "bound", "option": option}
        elif report.pytorch:
            fields["option"] = f"--precision {dtype}" if report.module else f".to(torch.{dtype})"
        else:
            text = f"Giving it {dtype} inputs instead of float32"
        saved = what_if.with_costs(costs, but=updates)
        yield self._change("precision", text, saved, caveat=_CHECK_ACCURACY, **fields)

    def _fused(self) -> Iterator[ChangeReport]:
        report, fusable = self._report, self._what_if.fusable()
        if not fusable or any("torch.compile" in note for note in report.notes):
            return
        names = list(dict.fromkeys(e.task.name for e in self._what_if.launches if e in fusable))
        named = listed(names) if len(names) <= 2 else f"{names[0]} and other elementwise operators"
        text = f"Fusing {named} into the launch before"
        option = "torch.compile" if report.pytorch else ""
        saved = self._what_if.without(fusable)
        yield self._change("fusion", text, saved, option=option, priced_by="bound")


def _has_kernel(priced: PlacedTask, dtype: DType) -> bool:
    task = priced.task
    with suppress(NotFound):
        keys = REGISTRY.kernels(task.operator) if task.operator and task.built_in else {}
        return any(key.backend.kind == priced.spec.kind and key.dtype is dtype for key in keys)
    return False
