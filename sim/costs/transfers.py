"""Copies between a card and its host."""

from collections import Counter
from collections.abc import Sequence

from xpusim.configs.specs import AcceleratorSpec
from xpusim.sim.costs.bill import Cost
from xpusim.sim.machine import Machine
from xpusim.sim.work import Flow, Transfer


def transfer(machine: Machine, work: Transfer, flows: Sequence[Flow]) -> Cost:
    spec = machine.spec
    assert isinstance(spec, AcceleratorSpec)
    moved: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    for flow in flows:
        moved[flow.written][flow.level] += flow.nbytes
    total = moved[False] + moved[True]
    levels = {
        name: total[name] / machine.bandwidth(name) for name in machine.levels if name in total
    }
    units = {"link": work.nbytes / spec.link.bandwidth} | levels
    return Cost(
        fixed_seconds=spec.link.latency,
        busy_seconds=max(units.values()),
        roofline_seconds=units["link"],
        unit_seconds=units,
        shared=levels,
        read_bytes=dict(moved[False]),
        written_bytes=dict(moved[True]),
    )
