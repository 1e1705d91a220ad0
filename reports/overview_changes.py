"""A trace's overview, with the changes that are tried on it.

Each is tried only where the diagnosis shows that it could be worth saying.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from xpusim.kernels.registry import REGISTRY
from xpusim.memory.dtypes import DType, bfloat16, float16, float32
from xpusim.memory.errors import NotFound, ResourceExhausted
from xpusim.reports.layers import GraphFacts
from xpusim.reports.overview import advice_wording, describe_overview, nothing_helps
from xpusim.reports.overview_model import larger_batch, model_changes
from xpusim.reports.overview_trials import Trials
from xpusim.reports.overview_waits import Diagnosis, Scope
from xpusim.reports.overview_wording import WORTH_SAYING, file_and_line, listed
from xpusim.reports.schema import ReportData, microseconds
from xpusim.reports.schema_overview import ChangeReport, OverviewReport
from xpusim.reports.wording import UNMEASURED
from xpusim.sim.advice import ROOM_IN_L3
from xpusim.sim.placing import on_device, place
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.steps import Step, steps_of
from xpusim.sim.timeline import Timeline, schedule
from xpusim.sim.trace import Trace
from xpusim.sim.variants import narrowed
from xpusim.sim.weights import weight_buffers, weight_flags, weight_traffic
from xpusim.sim.what_if import WhatIf, shortened

_MOST_ADVICE = 3


def overview_of_trace(
    report: ReportData, trace: Trace, timeline: Timeline, facts: GraphFacts | None
) -> OverviewReport:
    """`timeline` is that of the whole trace, though a module's report has only one step of it."""
    step, title = _reported_step(report, timeline)
    own = step.launches if step else slice(None)
    pairs = zip(timeline.launches[own], timeline.priced[own], strict=True)
    counted = [pair for pair in pairs if pair[0].task.phase == "compute"]
    earlier = timeline.launches[: own.start] if step and not report.module else []
    rows = report.launches[sum(each.task.phase == "compute" for each in earlier) :][: len(counted)]
    weights, traffic = weight_buffers(trace), cache(weight_traffic)
    read = (
        traffic(priced, weight_flags(launch, weights))
        if weights and launch.origin.step_phase != "optimizer"
        else None
        for launch, priced in counted
    )
    latency = microseconds(step.seconds if step else timeline.seconds)

    def changes(found: Diagnosis) -> Iterator[ChangeReport]:
        by_task = {priced: row for (_, priced), row in zip(counted, rows, strict=True)}
        return _changes(Trials(report, trace, WhatIf(trace, timeline, step), found, by_task), facts)

    scope = Scope(list(zip(rows, read, strict=True)), latency, title)
    # Only those who wrote the kernels, or the calls of primitives, ask first about bugs.
    is_own = not (step or report.model or all(each.task.built_in for each, _ in counted))
    is_own = is_own and (not report.pytorch or any(each.kernel for each in rows))
    is_clean = is_own and trace.checked and not report.findings
    return describe_overview(report, scope, changes, nothing_helps, is_clean)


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


def _changes(trials: Trials, facts: GraphFacts | None) -> Iterator[ChangeReport]:
    report = trials.report
    if report.model and facts:
        own = list(model_changes(trials, facts))
    else:
        own = [*_roomier_l3(trials), *_narrower(trials), *_fused(trials)]
    if report.module and not _trains(trials):
        own += larger_batch(trials, "batch")
    yield from own
    has_l3 = any(each.kind.startswith("l3") and each.saves_us for each in own)
    yield from _advised(trials, but=ROOM_IN_L3 if has_l3 else None)
    for trial in (_graph, _hidden_waits, _more_power, _on_card):
        yield from trial(trials)


def _advised(trials: Trials, but: str | None) -> Iterator[ChangeReport]:
    """The launches' own advice, with each piece taken wherever it is given."""
    what_if, savings = trials.what_if, defaultdict[str, dict[PlacedTask, float]](dict)
    caveats: dict[str, str] = {}
    for priced, row in trials.rows.items():
        for each in row.advice:
            caveats[each.text] = "" if each.measured else UNMEASURED
            if each.text != but and not each.is_for_whole_model:
                savings[each.text][priced] = each.saves_us * 1e-6
    ranked = sorted(savings.items(), key=lambda each: -trials.summed(each[1]))
    for text, own in ranked[:_MOST_ADVICE]:
        if trials.is_worth_trying(own):
            saved = what_if.with_costs({each: shortened(each.cost, own[each]) for each in own})
            said = advice_wording(text, map(trials.rows.__getitem__, own))
            yield trials.change(
                "launch", said, saved, priced_by="approximation", caveat=caveats[text]
            )


def _roomier_l3(trials: Trials) -> Iterator[ChangeReport]:
    """The next power of two that holds the scratch which spilled."""
    report = trials.report
    if report.spills and not report.pytorch:
        short = max(1, *(each.nbytes - each.l3_free_bytes for each in report.spills))
        size = 1 << (report.memory["l3"].capacity_bytes + short - 1).bit_length()
        with suppress(ResourceExhausted):
            roomy = schedule(place(on_device(trials.trace, None, {"l3.size": size})))
            yield trials.with_l3(size, report.latency_us * 1e-6 - roomy.seconds, "estimate")


def _graph(trials: Trials) -> Iterator[ChangeReport]:
    report = trials.report
    if trials.trace.spec.kind != "gpu" or report.host in ("graph", "serving"):
        return
    if trials.found.share("host") >= WORTH_SAYING:
        # A graph replays PyTorch's own kernels, which `--host graph` would swap for others.
        is_torch = report.pytorch is not None
        yield trials.change(
            "graph",
            "Replaying the launches as one CUDA graph",
            trials.what_if.with_stack("graph", same_kernels=is_torch),
            option="torch.cuda.graph" if is_torch else "--host graph",
            priced_by="approximation" if is_torch else "estimate",
        )


def _hidden_waits(trials: Trials) -> Iterator[ChangeReport]:
    pytorch = trials.report.pytorch
    step = (pytorch.steady_step or pytorch.first_step) if pytorch else None
    if step and step.hidden_waits and trials.found.scope.step:
        first, more = step.hidden_waits[0], len(step.hidden_waits) - 1
        where = f" at {file_and_line(first.location)}" if first.location else ""
        calls = f"{first.call}{where}" + f", and {more:,} more" * bool(more)
        text = f"Not making the host wait for the card ({calls})"
        saved = (step.latency_us - step.without_waits_us) * 1e-6
        yield trials.change("waits", text, saved, priced_by="approximation")


def _more_power(trials: Trials) -> Iterator[ChangeReport]:
    """Only a limit that the user has set can be raised."""
    if "power" in trials.report.overrides and trials.found.share("power_limit") >= WORTH_SAYING:
        costs = {e: shortened(e.cost, e.cost.throttled_seconds) for e in trials.what_if.distinct}
        saved, text = trials.what_if.with_costs(costs), "Raising the power limit"
        yield trials.change("power", text, saved, option="--power-limit", priced_by="bound")


def _on_card(trials: Trials) -> Iterator[ChangeReport]:
    """Nothing prices a kernel that the card lacks. Beside the copies it would cost little."""
    found = trials.found
    if found.share("host_operators"):
        on_host = (row for row in trials.rows.values() if row.engine.startswith("host_"))
        names = list(dict.fromkeys(row.operator or row.name for row in on_host))
        named = listed(names[:2] + ["others"] * (len(names) > 2))
        us = found.share("host_operators", "copies", "host") * found.scope.latency_us
        text = f"Running {named} on the card instead of the host CPU"
        yield found.change("on_card", text, us, priced_by="approximation")


def _trains(trials: Trials) -> bool:
    return any(each.origin.step_phase == "backward" for each in trials.what_if.launches)


def _narrower(trials: Trials) -> Iterator[ChangeReport]:
    report, what_if, tasks = trials.report, trials.what_if, trials.rows
    liked = (bfloat16, float16) if report.pytorch else (float16, bfloat16)
    dtype = next(filter(trials.engine.supports, liked), None)
    floats = {view.dtype for each in tasks for view in each.task.views if view.dtype.is_float}
    # A program that has any 16-bit floats has chosen which tensors to keep wide.
    if dtype is None or floats != {float32} or any(each.cost.programs for each in tasks):
        return
    if not (report.pytorch or all(_has_kernel(each, dtype) for each in tasks)):
        return
    text, fields = f"Using {dtype} instead of float32", {"priced_by": "approximation"}
    if _trains(trials):  # autocast keeps some operators wide, and adds casts
        text = f"Training in mixed precision with {dtype}"
        option = f"--autocast {dtype}" if report.module else "torch.autocast"
        fields = {"priced_by": "bound", "option": option}
    elif report.pytorch:
        fields["option"] = f"--precision {dtype}" if report.module else f".to(torch.{dtype})"
    else:
        text = f"Giving it {dtype} inputs instead of float32"
    updates = {each for each in what_if.launches if each.origin.step_phase == "optimizer"}
    costs = what_if.recosted(lambda each: narrowed(each, dtype))
    if trials.is_worth_trying({each: each.cost.seconds - costs[each].seconds for each in costs}):
        saved = what_if.with_costs(costs, but=updates)
        yield trials.change("precision", text, saved, caveat="check the accuracy", **fields)


def _has_kernel(priced: PlacedTask, dtype: DType) -> bool:
    task = priced.task
    with suppress(NotFound):
        keys = REGISTRY.kernels(task.operator) if task.operator and task.built_in else {}
        return any(key.backend.kind == priced.spec.kind and key.dtype is dtype for key in keys)
    return False


def _fused(trials: Trials) -> Iterator[ChangeReport]:
    report, what_if = trials.report, trials.what_if
    if any("torch.compile" in note for note in report.notes) or not (fusable := what_if.fusable()):
        return
    names = list(dict.fromkeys(each.task.name for each in what_if.launches if each in fusable))
    named = listed(names) if len(names) <= 2 else f"elementwise operators such as {names[0]}"
    yield trials.change(
        "fusion",
        f"Fusing {named} into the preceding launch",
        what_if.with_costs({}, without=fusable),
        option="torch.compile" if report.pytorch else "",
        priced_by="bound",
    )
