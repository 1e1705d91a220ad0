"""Which of the bytes that a launch moves are a model's weights."""

from collections.abc import Container
from typing import NamedTuple

from xpusim.sim.pricing import PlacedTask, per_operand
from xpusim.sim.trace import Launch, ModelStart, Role, Trace


class WeightTraffic(NamedTuple):
    """The weights that a launch fetches from main memory, and their share of its bytes there."""

    nbytes: int
    share: float


def weight_buffers(trace: Trace) -> set[int]:
    buffers: set[int] = set()
    for event in trace.events:
        if type(event) is ModelStart:
            buffers.update(event.weights)
        elif type(event) is Role and event.role == "weights":
            buffers.add(event.buffer)
    return buffers


def weight_flags(launch: Launch, weights: Container[int]) -> tuple[bool, ...]:
    """For each of its views, whether that is of weights."""
    return tuple(buffer in weights for buffer in launch.buffers)


def weight_traffic(priced: PlacedTask, flags: tuple[bool, ...]) -> WeightTraffic:
    machine, fetched, total = priced.machine, 0.0, 0.0
    for operand, is_weight in zip(priced.operands, per_operand(priced.task, flags), strict=True):
        if operand.level == machine.main:
            total += (nbytes := float(machine.cold_bytes(operand)))
            fetched += nbytes * (is_weight and not operand.written)
    return WeightTraffic(round(fetched), fetched / total if total else 0)
