"""A run's energy as a report holds it, and in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from xpusim.configs.units import ENERGY
from xpusim.reports.console import format_us
from xpusim.reports.schema import (
    DevicePowerReport,
    EnergyReport,
    LaunchReport,
    joules,
    microseconds,
)
from xpusim.reports.schema_system import SystemReport
from xpusim.sim.energy import IDLE, DeviceEnergy, energy_basis, idle_watts
from xpusim.sim.memories import HOST_PREFIX
from xpusim.sim.trace import Trace
from xpusim.sim.trust import Basis

# A limit that adds less than this share of the latency is not worth a remark.
_NOTICEABLE = 0.005


def describe_energy(
    trace: Trace, used: Mapping[int, DeviceEnergy], seconds: float, latency_basis: Basis
) -> EnergyReport:
    parts: dict[str, float] = defaultdict(float)
    devices = {}
    for number, own in used.items():
        spec, is_host = trace.devices[number]
        for name, amount in own.parts.items():
            parts[name] += amount
        prefix = HOST_PREFIX if is_host else trace.prefix(number)
        devices[prefix.rstrip("_") or spec.name] = DevicePowerReport(
            joules=joules(own.joules),
            watts=_watts(own.joules, seconds),
            idle_watts=idle_watts(spec),
            limit_watts=spec.power,
            throttled_us=microseconds(own.throttled_seconds),
        )
    total = sum(parts.values())
    parts[IDLE] = parts.pop(IDLE)
    sending = max(own.sending_share for own in used.values())
    specs = (trace.devices[number].spec for number in used)
    return EnergyReport(
        joules=joules(total),
        watts=_watts(total, seconds),
        basis=energy_basis(specs, latency_basis, sending),
        parts={name: joules(amount) for name, amount in parts.items() if amount},
        devices=devices,
    )


def _watts(amount: float, seconds: float) -> float:
    return round(amount / seconds, 3) if seconds else 0


def format_joules(amount: float) -> str:
    return ENERGY.format(amount, digits=3) if amount else "0 J"


def format_watts(watts: float) -> str:
    return f"{watts:,.{0 if watts >= 100 else 1}f} W"


def mean_power(energy: EnergyReport) -> str:
    """Such as `310 W of 400 W`."""
    first, *others = energy.devices.values()
    if others:
        return f"{format_watts(energy.watts)} over {len(energy.devices):,} devices"
    limit = f" of {first.limit_watts:,g} W" if first.limit_watts else ""
    return format_watts(energy.watts) + limit


def shares(energy: EnergyReport) -> Iterator[tuple[str, float]]:
    return ((name, amount / (energy.joules or 1)) for name, amount in energy.parts.items())


def throttling(energy: EnergyReport, latency_us: float) -> str:
    """Empty unless the limit has a noticeable effect."""
    most = max(each.throttled_us for each in energy.devices.values())
    if most <= _NOTICEABLE * latency_us:
        return ""
    whose = "the launches" if len(energy.devices) == 1 else "a device's launches"
    return f"the power limit adds {format_us(most)} to {whose}"


def cards_counted(system: SystemReport | None) -> str:
    """Empty unless some of the system's cards were not simulated, and so are not in the energy."""
    if not system or len(system.simulated) == system.cards:
        return ""
    return f" on {len(system.simulated):,} of the {system.cards:,} cards"


def headline(
    energy: EnergyReport, latency_us: float, system: SystemReport | None
) -> Iterator[tuple[str, str]]:
    if energy.joules:
        used = format_joules(energy.joules) + cards_counted(system)
        yield "Energy", f"{used}, at {mean_power(energy)} ({energy.basis})"
    if slowed := throttling(energy, latency_us):
        yield "Throttled", slowed


def launch_energy(launch: LaunchReport) -> str:
    if not (launch.joules and launch.duration_us):
        return ""
    watts = launch.joules / launch.duration_us * 1e6
    text = f"{format_joules(launch.joules)}, at {format_watts(watts)}"
    slowed = launch.throttled_us
    return f"{text}; the power limit adds {format_us(slowed)}" if slowed else text
