"""The changes to a model or a PyTorch module as a whole: its precision, its batch and its L3."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import prod

from xpusim.memory.dtypes import bfloat16, float16, float32, int8
from xpusim.reports.layers import GraphFacts
from xpusim.reports.overview_trials import Trials
from xpusim.reports.schema_overview import ChangeReport
from xpusim.sim.costs import estimate_cost
from xpusim.sim.machine import describe
from xpusim.sim.placing import place
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.timeline import schedule
from xpusim.sim.trace import ModelStart
from xpusim.sim.variants import Variant, batched, narrowed, quantised
from xpusim.sim.weights import weight_buffers, weight_flags
from xpusim.sim.work import Convolution, Gemm, OperandTraffic, Streaming

_BATCH_FACTORS = (8, 4, 2)
# The share of the time that a batch pays only once, above which a larger one is tried.
_PAID_ONCE = 0.3
# The passes add transposes and more casts than are counted here, which may undo a small saving.
_SURE = 0.15
# Quantising fixes each scale ahead of the run, and rounding to levels does a ReLU's work.
_GONE_IN_INT8 = ("findmax", "relu")
# A smaller L3 is advised if it gets this share of what the largest does.
_NEARLY_ALL = 0.9


def model_changes(trials: Trials, facts: GraphFacts) -> Iterator[ChangeReport]:
    seconds = trials.found.scope.latency_us * 1e-6
    if facts.seconds_with_passes and (other := facts.seconds_with_passes()):
        option = "leave out --no-pass"
        yield trials.change("passes", "Switching every pass on", seconds - other, option=option)
    yield from _planned_l3(trials)
    yield from _more_l3(trials)
    yield from (each for each in _precision(trials) if each.share >= _SURE)
    yield from larger_batch(trials, facts.batch_dimension)


def larger_batch(trials: Trials, dimension: str | None) -> Iterator[ChangeReport]:
    """Only one that leaves every tensor at its level. Without a `dimension`, it has no name."""
    report, found, what_if = trials.report, trials.found, trials.what_if
    if not (batch := report.batch) or found.share("launches", "weights", "host") < _PAID_ONCE:
        return
    buffers, pairs = (
        weight_buffers(trials.trace),
        zip(what_if.priced, what_if.launches, strict=True),
    )
    flags = {priced: weight_flags(launch, buffers) for priced, launch in pairs}
    times = next((each for each in _BATCH_FACTORS if _has_room(trials, each)), None)
    if not times or any(_reads_only_weights(each, flags[each]) for each in trials.rows):
        return
    costs = what_if.recosted(lambda each: batched(each, flags[each], times))
    if len(costs) == len(what_if.distinct):
        seconds = found.scope.latency_us * 1e-6
        change = trials.change(
            "batch",
            f"A batch of {batch * times:,} instead of {batch:,}",
            seconds - (seconds - what_if.with_costs(costs)) / times,
            option=f"--dim {dimension}={batch * times}" if dimension else "",
            priced_by="approximation",
            of="for each item",
            caveat="" if dimension else "the model must be exported or run with that size",
        )
        yield change.model_copy(update={"saves_us": round(change.saves_us / batch, 6)})


def _has_room(trials: Trials, times: int) -> bool:
    report = trials.report
    weights = report.model.weight_bytes if report.model else 0
    if report.pytorch:
        weights = report.pytorch.memory.split_bytes["weights"]
    held = {"gm": weights, "l3": 0}
    return all(
        held[name] + (level.peak_bytes - held[name]) * times <= level.capacity_bytes
        for name, level in report.memory.items()
        if name in held
    )


def _reads_only_weights(priced: PlacedTask, flags: tuple[bool, ...]) -> bool:
    """Its result would not grow with the batch, and nothing marks it so."""
    return {flag for view, flag in zip(priced.task.views, flags, strict=True) if view.reads} == {
        True
    }


def _planned_l3(trials: Trials) -> Iterator[ChangeReport]:
    model, trace = trials.report.model, trials.trace
    if model and model.l3_plan not in (None, "best"):
        events = [replace(e, strategy="best") if type(e) is ModelStart else e for e in trace.events]
        seconds = schedule(place(replace(trace, events=events))).seconds
        text = "Letting the planner choose which tensors stay in the on-chip L3 memory"
        saved = trials.report.latency_us * 1e-6 - seconds
        yield trials.change("l3_plan", text, saved, option="--l3-plan best")


def _more_l3(trials: Trials) -> Iterator[ChangeReport]:
    report = trials.report
    curve = report.model.l3_curve if report.model else []
    larger = (each for each in curve if each.l3_bytes > report.memory["l3"].capacity_bytes)
    gains = {each.l3_bytes: report.latency_us - each.latency_us for each in larger}
    if (most := max(gains.values(), default=0)) > 0:
        size = min(size for size, gain in gains.items() if gain >= _NEARLY_ALL * most)
        yield trials.with_l3(size, gains[size] * 1e-6, "approximation")


def _precision(trials: Trials) -> Iterator[ChangeReport]:
    """The next narrower type that the device multiplies."""
    precision, what_if, bits = trials.report.precision, trials.what_if, _product_bits(trials)
    half = next(filter(trials.engine.supports, (float16, bfloat16)), None)
    if not (precision == "native" or "float" in precision) or (bits and bits < 16):
        return

    def in_halves(priced: PlacedTask) -> Variant | None:
        variant = narrowed(priced, half) if half and not priced.device else None
        if variant and isinstance(work := variant[0], Convolution) and work.groups == 1:
            # The layout pass gives tensor cores the order that they need.
            return replace(work, channels_last=trials.trace.spec.kind == "gpu"), variant[1]
        return variant

    def in_int8(priced: PlacedTask) -> Variant | None:
        return None if priced.device else quantised(priced) or in_halves(priced)

    if half and bits != 16 and precision in ("native", "float32"):
        name, text = half.name, f"Running in {half}"
        saved = what_if.with_costs(what_if.recosted(in_halves)) - _casting_seconds(trials)
    elif bits and trials.engine.supports(int8):
        name, text = "int8", "Quantising to 8-bit integers"
        gone = {each for each in what_if.launches if each.task.name in _GONE_IN_INT8}
        saved = what_if.with_costs(what_if.recosted(in_int8), without=gone)
    else:
        return
    yield trials.change(
        "precision",
        text,
        saved,
        option=f"--precision {name}",
        priced_by="approximation",
        caveat="a run with --layer-errors shows the accuracy lost",
    )


def _casting_seconds(trials: Trials) -> float:
    """A model keeps its float32 inputs and outputs, so each gains a launch that converts it."""
    report = trials.report
    ends = [*(report.model.inputs.values() if report.model else ()), *report.outputs.values()]
    machine, seconds = describe(trials.trace.spec), 0.0
    for count in (prod(each.shape) for each in ends if each.dtype == "float32"):
        wide = OperandTraffic("x", "gm", count * float32.itemsize, written=False)
        narrow = OperandTraffic("y", "gm", count * float16.itemsize, written=True)
        if count:
            seconds += estimate_cost(machine, Streaming(count, float32), (wide, narrow)).seconds
    return seconds


def _product_bits(trials: Trials) -> int | None:
    """Those of the type that the products' weights have, for most of the products' time."""
    seconds = Counter[int]()
    for priced in trials.what_if.priced:
        if isinstance(work := priced.task.work, Gemm | Convolution):
            stored = work.stored_b if isinstance(work, Gemm) else work.dtype
            seconds[stored.bits] += round(priced.cost.seconds * 1e9)
    return max(seconds, key=seconds.__getitem__, default=None)
