"""Copies between a card and its host."""

from collections import Counter

from xpusim.configs.links import HostLink
from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.work import Operands, Transfer


def transfer(machine: Machine, work: Transfer, operands: Operands) -> Cost:
    link = machine.link
    assert link is not None
    moved: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    for traffic in operands:
        moved[traffic.written][traffic.level] += traffic.nbytes
    total = moved[False] + moved[True]
    levels = {
        name: total[name] / machine.bandwidth(name) for name in machine.levels if name in total
    }
    ratio = link.to_host_ratio if work.direction == "to_host" else 1
    units = {"link": work.nbytes / (link.bandwidth * ratio)} | levels
    bus = max(units.values())
    staging, overlap = _staging(link, work)
    if staging:
        units["staging_port"] = staging
    return Cost(
        fixed_seconds=link.latency,
        busy_seconds=bus + staging - overlap * min(bus, staging),
        roofline_seconds=units["link"],
        unit_seconds=units,
        shared=levels,
        read_bytes=dict(moved[False]),
        written_bytes=dict(moved[True]),
    )


def _staging(link: HostLink, work: Transfer) -> tuple[float, float]:
    """The host's seconds to pass a copy through its pinned buffer, and how well they overlap."""
    staging = link.staging
    rate = staging.to_host if work.direction == "to_host" else staging.to_device
    if work.pinned or rate is None:
        return 0.0, 0.0
    overlap = staging.blocking_overlap if work.blocking else staging.non_blocking_overlap
    return work.nbytes / rate, overlap
