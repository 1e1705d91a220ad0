"""A finished cost's joules, and the power limit for those that no accumulator adds up."""

from collections import Counter
from dataclasses import replace

from xpusim.sim.costs.accumulator import POWER, Cost
from xpusim.sim.costs.hardware import Machine

OPERATIONS = "operations"


def full_voltage_joules(machine: Machine, cost: Cost) -> dict[str, float]:
    """Those of its operations, and of its bytes at the machine's own levels and on each link."""
    moved = Counter(cost.read_bytes) + Counter(cost.written_bytes)
    levels = {
        level: nbytes * machine.power.byte_joules(level == machine.main)
        for level, nbytes in moved.items()
        if level in machine.levels
    }
    # Assumed: a byte that leaves the chip costs the same, whether for its memory or another card.
    links = {link: nbytes * machine.power.gm_byte for link, nbytes in cost.sent_bytes.items()}
    return {OPERATIONS: cost.engine_joules} | levels | links


def within_limit(machine: Machine, cost: Cost) -> Cost:
    """A cost that was found at the full clock, as the power limit leaves it."""
    power, units, busy = machine.power, cost.unit_seconds, cost.busy_seconds
    joules = sum(full_voltage_joules(machine, cost).values())
    on_chip = max((seconds for unit, seconds in units.items() if unit != machine.main), default=0)
    limited = float(power.limited_seconds(joules, busy, on_chip, units.get(machine.main, 0)))
    shared = cost.shared | {POWER: power.least_seconds(joules)}
    return replace(cost, shared=shared).throttled(limited if busy else 0, machine.main)
