"""The kinds of device. Each module builds its kind's machine, and names its algorithms."""

from collections.abc import Callable
from typing import Any

from xpusim.sim.costs.hardware import Machine
from xpusim.sim.costs.kinds import cpu, gpu, xpu

# Each takes a spec of its kind, and a prefix for the names of its engines and levels.
BUILDERS: dict[str, Callable[[Any, str], Machine]] = {
    "xpu": xpu.build,
    "gpu": gpu.build,
    "cpu": cpu.build,
}
