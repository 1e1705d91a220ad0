"""A report's rows of launches."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, partial
from itertools import repeat

from xpusim.memory.origins import Site
from xpusim.reports.lines import Detail, describe_kernel, details, line_advice
from xpusim.reports.schema import (
    AdviceReport,
    LaunchReport,
    Traffic,
    joules,
    microseconds,
)
from xpusim.reports.schema_kernel import KernelReport
from xpusim.sim.advice import advise, advise_on_weights
from xpusim.sim.energy import DeviceEnergy, idle_shares, work_joules
from xpusim.sim.meetings import link_ends
from xpusim.sim.memories import qualified
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import HostWait, Launch, Trace, Wait
from xpusim.sim.trust import task_trust
from xpusim.sim.weights import weight_buffers, weight_flags


class LaunchRows:
    """The rows of a timeline, made when they are first asked for. Like rows share their parts."""

    def __init__(
        self, trace: Trace, timeline: Timeline, energy: Mapping[int, DeviceEnergy]
    ) -> None:
        self._trace, self._timeline, self._energy = trace, timeline, energy
        self._weights = cache(partial(_weights_to_narrow, trace, timeline))

    @cached_property
    def counted(self) -> list[LaunchReport]:
        """Those in the latency."""
        timeline, rows = self._timeline, []
        detailed, brief = details(timeline), Detail()
        template, line = cache(self._template), cache(line_of)
        clocks = list(map(self._clock, range(len(self._trace.devices))))
        streams = {each.stream for each in timeline.launches if each.task.phase == "compute"}
        waits = _waits(self._trace) if len(streams) > 1 else repeat(None)
        idle_seconds = iter(idle_shares(timeline))
        for (launch, priced, start, end), earlier in zip(timeline.counted(), waits, strict=False):
            site, layer, step_phase = launch.origin
            alone = template(priced, launch.device, layer is not None, detailed.get(launch, brief))
            fields: dict[str, object] = {
                "start_us": microseconds(start - timeline.start),
                "stream": launch.stream,
                "layer": layer,
                "location": line(site),
            }
            if (us := microseconds(end - start)) != alone.duration_us:
                fields["duration_us"] = us
            if (idling := next(idle_seconds)) != end - start or us != alone.duration_us:
                fields["joules"] = joules(self._work(priced) + priced.machine.power.idle * idling)
            if (cycles := round((end - start) * clocks[launch.device])) != alone.cycles:
                fields["cycles"] = cycles
            if step_phase:
                fields["step_phase"] = step_phase
            if earlier:
                fields["waits_for"] = earlier
            rows.append(alone.like(fields))
        return rows

    def staging(self) -> list[LaunchReport]:
        return [
            self._template(priced, launch.device, launch.origin.layer is not None, Detail()).like(
                {
                    "stream": launch.stream,
                    "layer": launch.origin.layer,
                    "location": line_of(launch.origin.site),
                }
            )
            for launch, priced in zip(self._timeline.launches, self._timeline.priced, strict=True)
            if launch.task.phase != "compute"
        ]

    def _work(self, priced: PlacedTask) -> float:
        counts = priced.task.phase == "compute"
        saving = self._energy[priced.device].overlap_saving if counts else 1
        return work_joules(priced.machine, priced.cost) * saving

    def _clock(self, device: int) -> float:
        return self._trace.devices[device if self._trace.prefix(device) else 0].spec.clock

    def _template(
        self, priced: PlacedTask, device: int, in_model: bool, detail: Detail
    ) -> LaunchReport:
        """The row of a launch that has its device to itself."""
        task, cost, own = priced.task, priced.cost, partial(qualified, self._trace.prefix(device))
        card = self._trace.rank(device)
        sender, _ = link_ends(task, card)
        row = LaunchReport(
            name=task.name,
            operator=task.operator,
            layer=None,
            stream="",
            engine=own(cost.engine),
            phase=task.phase,
            start_us=0,
            duration_us=microseconds(cost.seconds),
            cycles=round(cost.seconds * self._clock(device)),
            bound_by=cost.bound_by if cost.bound_by == "launch" else own(cost.bound_by),
            traffic={
                own(level): Traffic(
                    read_bytes=cost.read_bytes.get(level, 0),
                    written_bytes=cost.written_bytes.get(level, 0),
                )
                for level in cost.read_bytes | cost.written_bytes
            },
            operations={own(engine): count for engine, count in cost.operations.items()},
            unit_us={"launch": microseconds(cost.fixed_seconds)}
            | {own(unit): microseconds(busy) for unit, busy in cost.unit_seconds.items()},
            plan=cost.plan,
            roofline_us=microseconds(cost.roofline_seconds),
            peak_ops_per_s=round(cost.peak_rate),
            basis=task_trust(priced).basis,
            advice=[],
            location=None,
            waits_for=[],
            step_phase=None,
            kernel=describe_kernel(priced, detail),
            work_joules=joules(work := self._work(priced)),
            joules=joules(work + priced.machine.power.idle * cost.seconds),
            throttled_us=microseconds(cost.throttled_seconds),
            card=card,
            sent_bytes={} if sender is None else cost.sent_bytes,
            fetched_from=None if sender == card else sender,
        )
        in_model = in_model and not self._trace.framework  # PyTorch's layers are modules
        return row.defer(
            advice=cache(partial(_advice, priced, in_model, row.kernel, self._weights))
        )


def line_of(site: Site | None) -> str | None:
    return str(site) if site else None


def _advice(
    priced: PlacedTask,
    in_model: bool,
    kernel: KernelReport | None,
    weights: Callable[[], Mapping[PlacedTask, tuple[bool, ...]]],
) -> list[AdviceReport]:
    found = advise(priced, in_model)
    if in_model and priced in weights():
        found += advise_on_weights(priced, weights()[priced])
    return line_advice(kernel, microseconds(priced.cost.seconds)) + [
        AdviceReport(text=text, saves_us=microseconds(saved), measured=measured)
        for text, saved, measured in found
    ]


def _weights_to_narrow(trace: Trace, timeline: Timeline) -> dict[PlacedTask, tuple[bool, ...]]:
    """Which of each task's views are weights, in a model that --precision has not quantised."""
    if trace.framework or not (trace.precision == "native" or "float" in trace.precision):
        return {}
    buffers = weight_buffers(trace)
    launches = dict(zip(timeline.priced, timeline.launches, strict=True))
    return {priced: weight_flags(launch, buffers) for priced, launch in launches.items()}


def _waits(trace: Trace) -> Iterator[list[int]]:
    """For each counted launch, the rows of those on other streams that it or the host awaited."""
    awaited = {n for e in trace.events if type(e) is Wait or type(e) is HostWait for n in e.after}
    rows: dict[int, tuple[int, str]] = {}
    # What each wait joins, the wait that each stream last had, and what the host has waited for.
    joins: dict[int, tuple[int, ...]] = {}
    tails: dict[str, tuple[int, tuple[int, str] | None]] = {}
    by_host: list[int] = []
    row = 0
    for event in trace.events:
        if type(event) is HostWait and not event.redundant:
            by_host += event.after
        elif type(event) is Wait:
            joins[event.number] = event.after
            if tail := tails.get(event.stream):
                joins[event.number] += (tail[0],)
                rows.update({tail[0]: tail[1]} if tail[1] else {})
            tails[event.stream] = event.number, None
        elif type(event) is Launch:
            tail, tails[event.stream] = tails.get(event.stream), (event.number, None)
            if event.task.phase != "compute":
                continue
            pending, by_host = by_host + ([tail[0]] if tail and tail[0] in joins else []), []
            seen = set(pending)
            for number in pending:
                pending += (new := [n for n in joins.get(number, ()) if n not in seen])
                seen.update(new)
            yield sorted({rows[n][0] for n in seen if n in rows and rows[n][1] != event.stream})
            tails[event.stream] = event.number, (row, event.stream)
            if event.number in awaited:
                rows[event.number] = row, event.stream
            row += 1
