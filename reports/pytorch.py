"""The steps and the assumptions of a PyTorch program, from its trace."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Literal, get_args

from xpusim.memory.origins import StepPhase
from xpusim.reports.launches import line_of
from xpusim.reports.pytorch_memory import describe_memory, memory_curve
from xpusim.reports.schema import joules, microseconds
from xpusim.reports.schema_pytorch import (
    AssumptionReport,
    OperatorReport,
    StepReport,
    TorchReport,
    WaitReport,
)
from xpusim.sim.energy import run_energy
from xpusim.sim.steps import Step, step_ending, steps_of, without_hidden_waits
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import (
    Assumption,
    Framework,
    Trace,
)
from xpusim.sim.trust import Trust
from xpusim.sim.work import Collective

# A step is bound by something other than the card if that costs more than this share of it.
_NOTICEABLE = 0.1
_ENDINGS = {"optimizer": "a step of {}", "backward": "a backward pass", "module": "a call of {}"}


def describe_pytorch(
    trace: Trace, framework: Framework, timeline: Timeline, trust: Trust
) -> TorchReport:
    steps, ending = steps_of(timeline), step_ending(timeline)
    has_waits = any(each.milestone.kind == "sync" for each in timeline.milestones)
    unhindered = steps_of(without_hidden_waits(trace, timeline)) if steps and has_waits else steps
    later = sorted(range(1, len(steps)), key=lambda index: steps[index].seconds)
    first, steady = (
        _step(trace, timeline, steps[chosen[0]], unhindered[chosen[0]], trust) if chosen else None
        for chosen in (range(len(steps)), later[(len(later) - 1) // 2 :])
    )
    assumed = Counter((e.text, line_of(e.site)) for e in trace.events if type(e) is Assumption)
    unknown = (i for i, each in enumerate(timeline.launches) if each.task.assumed)
    report = TorchReport(
        version=framework.version,
        steps=len(steps),
        step_ends_at=_ENDINGS[ending.kind].format(ending.name) if ending else None,
        first_step=first,
        steady_step=steady,
        memory=describe_memory(trace, framework),
        assumptions=[
            AssumptionReport(text=text, location=line, count=count)
            for (text, line), count in assumed.items()
        ],
        unknown_operators=_operators(timeline, unknown),
        cards=trace.system.cards if trace.system and framework.rank is not None else 1,
        rank=framework.rank,
    )
    return report.defer(memory_curve=partial(memory_curve, trace, timeline, steps))


def _step(
    trace: Trace, timeline: Timeline, step: Step, unhindered: Step, trust: Trust
) -> StepReport:
    own = range(len(timeline.launches))[step.launches]
    counted = [index for index in own if timeline.launches[index].task.phase == "compute"]
    phases: dict[str, float] = dict.fromkeys(get_args(StepPhase), 0.0)
    exchanges = {
        index for index in counted if type(timeline.launches[index].task.work) is Collective
    }
    computing = [index for index in counted if index not in exchanges]
    for index in computing:
        phase = timeline.launches[index].origin.step_phase or "forward"
        phases[phase] += timeline.ends[index] - timeline.starts[index]
    milestones = (each.milestone for each in timeline.milestones[step.milestones])
    waits = Counter((each.name, line_of(each.site)) for each in milestones if each.kind == "sync")
    busy = min(step.seconds, timeline.busy_seconds_of(counted))
    exposed = max(0.0, busy - timeline.busy_seconds_of(computing)) if exchanges else 0.0
    without_waits = min(step.seconds, max(unhindered.seconds, busy, step.host_seconds))
    bound_by: Literal["device", "host", "synchronization", "communication"] = "device"
    if without_waits < (1 - _NOTICEABLE) * step.seconds:
        bound_by = "synchronization"
    elif exposed > max(_NOTICEABLE * step.seconds, step.seconds - busy):
        bound_by = "communication"
    elif busy < (1 - _NOTICEABLE) * step.seconds:
        bound_by = "host"
    energy = run_energy(trace, timeline.part(step.launches, step.start, step.end))
    return StepReport(
        latency_us=microseconds(step.seconds),
        latency_range_us=(
            microseconds(step.seconds * trust.low),
            microseconds(step.seconds * trust.high),
        ),
        device_us=microseconds(busy),
        host_us=microseconds(step.host_seconds),
        launches=len(counted),
        bound_by=bound_by,
        phase_us={phase: microseconds(seconds) for phase, seconds in phases.items() if seconds},
        hidden_waits=[
            WaitReport(call=call, location=line, count=count)
            for (call, line), count in waits.most_common()
        ],
        without_waits_us=microseconds(without_waits),
        operators=_operators(timeline, counted),
        joules=joules(sum(each.joules for each in energy.values())),
        communication_us=microseconds(timeline.busy_seconds_of(sorted(exchanges))),
        exposed_communication_us=microseconds(exposed),
        first_launch=sum(each.task.phase == "compute" for each in timeline.launches[: own.start]),
    )


def _operators(timeline: Timeline, launches: Iterable[int]) -> list[OperatorReport]:
    """The dearest first."""
    counts, seconds = Counter[str](), defaultdict[str, float](float)
    for index in launches:
        counts[name := timeline.launches[index].task.name] += 1
        seconds[name] += timeline.ends[index] - timeline.starts[index]
    return [
        OperatorReport(name=name, launches=counts[name], time_us=microseconds(seconds[name]))
        for name in sorted(seconds, key=lambda name: -seconds[name])
    ]
