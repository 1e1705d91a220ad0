"""The joules of launches and of whole runs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.costs.limiting import full_voltage_joules
from xpusim.sim.machine import Machine, describe
from xpusim.sim.pricing import PlacedTask, machines_of
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import Trace
from xpusim.sim.trust import Basis

IDLE = "idle"
# No measurement of power has a collective, so a run may spend only this share of its time in them.
_NEGLIGIBLE_SENDING = 0.1


class DeviceEnergy(NamedTuple):
    """One device over a run: its joules by part, and the seconds that its limit added.

    `overlap_saving` scales its launches' own joules, where together they would pass the limit.
    `sending_share` is the part of the run in which it sends to other cards.
    """

    parts: dict[str, float]
    throttled_seconds: float
    overlap_saving: float
    sending_share: float

    @property
    def joules(self) -> float:
        return sum(self.parts.values())


def work_parts(machine: Machine, cost: Cost) -> dict[str, float]:
    """A launch's joules above the idle draw: those of `operations`, and by level or link."""
    parts = full_voltage_joules(machine, cost)
    saving = machine.power.voltage_saving(sum(parts.values()), cost.busy_seconds)
    return {name: joules * saving for name, joules in parts.items()}


def work_joules(machine: Machine, cost: Cost) -> float:
    """A launch's joules above the idle draw."""
    return sum(work_parts(machine, cost).values())


def launch_joules(machine: Machine, cost: Cost) -> float:
    """The joules of a launch that has its device to itself, with the idle draw while it runs."""
    return work_joules(machine, cost) + machine.power.idle * cost.seconds


def idle_watts(spec: DeviceSpec) -> float:
    """What the device draws with its clocks up and nothing to do."""
    return describe(spec).power.idle


def energy_basis(
    specs: Iterable[DeviceSpec], latency_basis: Basis, sending_share: float = 0
) -> Basis:
    """Never `validated`: power was scored on too few cards, and in other runs than the times."""
    fitted = all(spec.origin("energy.vector_cycle").basis == "fitted" for spec in specs)
    is_backed = fitted and latency_basis != "assumed" and sending_share <= _NEGLIGIBLE_SENDING
    return "extrapolated" if is_backed else "assumed"


def run_energy(trace: Trace, timeline: Timeline) -> dict[int, DeviceEnergy]:
    """By device. Every card idles for the whole run, and a card's host only while it computes."""
    by_device: dict[int, list[PlacedTask]] = defaultdict(list)
    for priced in timeline.totals:
        by_device[priced.device].append(priced)
    found = {}
    for device, machine in enumerate(machines_of(trace)):
        is_host, tasks = trace.devices[device][1], by_device[device]
        if is_host and not tasks:
            continue
        parts: dict[str, float] = defaultdict(float)
        throttled = running = sending = 0.0
        for priced in tasks:
            total = timeline.totals[priced]
            throttled += priced.cost.throttled_seconds * total.launches
            running += total.seconds
            sending += total.seconds if priced.cost.sent_bytes else 0
            for name, joules in work_parts(machine, priced.cost).items():
                parts[name] += joules * total.launches
        seconds = min(running, timeline.seconds) if is_host else timeline.seconds
        saving = machine.power.voltage_saving(sum(parts.values()), seconds)
        parts = {name: joules * saving for name, joules in parts.items()}
        parts[IDLE] = machine.power.idle * seconds
        found[device] = DeviceEnergy(parts, throttled, saving, sending / (seconds or 1))
    return found


def idle_shares(timeline: Timeline) -> list[float]:
    """For each launch in the latency, its seconds of the idle draw.

    Launches that run on one device at once share that time equally.
    """
    rows = [(launch.device, start, end) for launch, _, start, end in timeline.counted()]
    devices, starts, ends = np.array(rows).reshape(-1, 3).T
    shares = ends - starts
    for own in (np.flatnonzero(devices == device) for device in np.unique(devices)):
        if (starts[own][1:] >= ends[own][:-1]).all():
            continue
        times, places = np.unique([starts[own], ends[own]], return_inverse=True)
        first, last = places.reshape(2, -1)
        begun, ended = (np.bincount(each, minlength=len(times)).cumsum() for each in (first, last))
        served = np.append(0, (np.diff(times) / np.maximum(1, begun - ended)[:-1]).cumsum())
        shares[own] = served[last] - served[first]
    seconds: list[float] = shares.tolist()
    return seconds
