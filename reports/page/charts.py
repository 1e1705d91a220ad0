"""The data behind the timeline and the table, with that of the memory map."""

import re
from collections import defaultdict
from collections.abc import Container
from functools import cache
from typing import Any

from xpusim.configs.units import format_size
from xpusim.reports import wording, wording_pytorch, wording_system
from xpusim.reports.overview import layer_cause
from xpusim.reports.page import memory_map
from xpusim.reports.page.lanes import lanes_of
from xpusim.reports.page.texts import Texts
from xpusim.reports.schema import LaunchReport, ReportData

# The views in which a launch can be selected.
_SELECTING = ("summary", "timeline", "memory", "roofline", "table")
_PHASE_COLOURS = {"forward": "scratch", "backward": "tensor", "optimiser": "text"}


def alike_launches(report: ReportData) -> list[list[int]]:
    """The launches' numbers, with those that each step or each card repeats put together."""
    if not (report.pytorch or (report.system and len(report.system.simulated) > 1)):
        return [[index] for index in range(len(report.launches))]
    alike: dict[object, list[int]] = defaultdict(list)
    for index, each in enumerate(report.launches):
        alike[each.name, each.layer, each.step_phase, round(each.duration_us, 3)].append(index)
    return list(alike.values())


def distinct_launches(report: ReportData) -> list[tuple[int, LaunchReport]]:
    """With their numbers. Those that each step or each card repeats count once."""
    return [(first, report.launches[first]) for first, *_ in alike_launches(report)]


def data(report: ReportData, views: Container[str]) -> dict[str, Any]:
    text = Texts()
    content: dict[str, Any] = {"latency": report.latency_us, "launches": [], "layers": []}
    if any(name in views for name in _SELECTING):
        links = wording_system.link_names(report)
        content["launches"] = [_launch(launch, text, links) for launch in report.launches]
        content["layers"] = _layers(report, text)
        content["findings"] = _findings(report, text)
        if report.pytorch:
            content["origins"] = _origins(report, text)
    if "timeline" in views:
        content["tracks"] = _tracks(report, text)
        content["waits"] = [
            [i, j] for j, each in enumerate(report.launches) for i in each.waits_for
        ]
    if "memory" in views:
        content |= memory_map.data(report, text)
    return content | {"step": _one_step(report), "texts": list(text.numbers)}


def _one_step(report: ReportData) -> tuple[float, float] | None:
    """A stretch as long as a script's steady step, from a forward pass in the middle of the run."""
    if report.module or not (steady := report.pytorch and report.pytorch.steady_step):
        return None
    phases = wording_pytorch.phases(report.launches)
    starts = [start for name, _, start, _ in phases if name == "forward"] or [0]
    start = starts[len(starts) // 2]
    return start, start + steady.latency_us


def _launch(launch: LaunchReport, text: Texts, links: Container[str]) -> list[Any]:
    moved = (
        f"{level} {format_size(each.read_bytes)} read, {format_size(each.written_bytes)} written"
        for level, each in launch.traffic.items()
    )
    details = wording.explanation(launch) | {"traffic": "; ".join(moved), "at": launch.location}
    if not launch.throttled_us:  # the table has a column for its joules
        details.pop("energy", None)
    advice = (wording.advice_text(a.text, a.saves_us, a.measured) for a in launch.advice)
    details["advice"] = " ".join(advice)
    owner = launch.layer or (None if launch.step_phase else launch.operator)
    names = (launch.name, owner, launch.operator, launch.stream, launch.bound_by)
    return [
        *map(text, (*names, wording.bound_kind(launch.bound_by, links))),
        text.labelled(details),
        launch.start_us,
        launch.duration_us,
        sum(
            each.traffic_bytes
            for k, each in launch.traffic.items()
            if wording.unprefixed(k) == "gm"
        ),
        sum(launch.operations.values()),
        launch.joules and float(f"{launch.joules:.3g}"),
    ]


def _origins(report: ReportData, text: Texts) -> list[tuple[int, int]]:
    """Each launch's phase, and its line without the folders."""
    line = cache(lambda location: text(re.split(r"[/\\]", location or "")[-1]))
    return [
        (text(wording_pytorch.role(each.step_phase or "")), line(each.location))
        for each in report.launches
    ]


def _layers(report: ReportData, text: Texts) -> list[list[Any]]:
    members: dict[str | None, list[int]] = defaultdict(list)
    for index, launch in enumerate(report.launches):
        members[launch.layer].append(index)
    rows = []
    for layer in report.model.layers if report.model else ():
        details = {
            "why": layer_cause(report, layer, (report.launches[i] for i in members[layer.name])),
            "in the file": layer.written_as.get(layer.name),
            "fused": ", ".join(
                f"{name} ({layer.written_as[name]})" if name in layer.written_as else name
                for name in layer.fused
            ),
            "holds": f"weights {format_size(layer.weight_bytes)}; live beside it, activations "
            f"{format_size(layer.activation_bytes)} and scratch {format_size(layer.scratch_bytes)}",
            "error": ""
            if layer.error is None
            else f"{layer.error:.1e}, adding {layer.added_error or 0:.1e}",
        }
        names = (layer.name, ", ".join(layer.operators), layer.bound_by)
        kind = wording.bound_kind(layer.bound_by, wording_system.link_names(report))
        own = (*layer.operators, layer.written_as.get(layer.name))
        fused = (*layer.fused, *map(layer.written_as.get, layer.fused))
        aliases = ([text(name) for name in each if name] for each in (own, fused))
        rows.append(
            [*map(text, (*names, kind)), text.labelled(details), members[layer.name], *aliases]
        )
    return rows


def _findings(report: ReportData, text: Texts) -> list[list[Any]]:
    """Each launch that has a part in a finding, with the finding's number and a lane."""
    marks = dict.fromkeys(
        (index, number, text(finding.kind), text(finding.severity))
        for number, finding in enumerate(report.findings, 1)
        for party in finding.parties
        if (index := party.launch_index) is not None and index < len(report.launches)
    )
    launches = (report.launches[index] for index, *_ in marks)
    lanes = lanes_of([(each.start_us, each.end_us) for each in launches])
    return [[*mark, lane] for mark, lane in zip(marks, lanes, strict=True)]


def _tracks(report: ReportData, text: Texts) -> list[dict[str, Any]]:
    """A track holds launches by their numbers, or spans that lie inside them."""
    by_name: dict[tuple[str, str], list[int]] = defaultdict(list)
    by_card = sorted(enumerate(report.launches), key=lambda each: each[1].card)
    links = wording_system.link_names(report)
    for index, launch in by_card:
        by_name["stream", launch.stream].append(index)
    for index, launch in by_card:
        if wording.unprefixed(launch.engine) not in links:
            by_name["engine", launch.engine].append(index)
    for index, launch in by_card:
        for link in launch.sent_bytes:
            by_name["link", f"card{launch.sender}_{link}" if launch.sender else link].append(index)
    tracks: list[dict[str, Any]] = []
    phases = [
        [index, start, round(end, 6), text(name), _PHASE_COLOURS[name]]
        for name, index, start, end in wording_pytorch.phases(report.launches)
    ]
    if len({each[3] for each in phases}) > 1:
        tracks.append({"group": "step", "name": "phase", "spans": phases})
    for (group, name), indices in by_name.items():
        times = [(report.launches[i].start_us, report.launches[i].end_us) for i in indices]
        tracks.append({"group": group, "name": name, "launches": indices, "lanes": lanes_of(times)})
    tiled = [(i, each) for i, each in enumerate(report.launches) if each.kernel]
    for name in ("compute", "memory") if tiled else ():
        spans = [
            [index, *(round(t, 6) for t in launch.times_of(s)), text(f"{s.name}, line {s.line}")]
            for index, launch in tiled
            for s in (launch.kernel.spans if launch.kernel else ())
            if s.track == name
        ]
        tracks.append({"group": "busiest unit", "name": name, "spans": spans})
    return tracks
