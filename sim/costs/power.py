"""The power model: the joules that work takes, and the time that a power limit adds to it."""

from dataclasses import dataclass
from math import inf
from typing import Self

import numpy as np

from xpusim.configs.energy import with_energy
from xpusim.configs.specs import DeviceSpec
from xpusim.sim.costs.formulas import Num, anywhere, larger


@dataclass(frozen=True, slots=True)
class PowerModel:
    """A spec's `energy` table. `headroom` is the watts that the limit leaves above the idle draw.

    Joules here are those of work, which come on top of the idle draw.
    """

    idle: float
    headroom: float
    active: float
    vector_cycle: float
    matrix_cycle: float
    gm_byte: float
    chip_byte: float
    voltage_exponent: float
    voltage_floor: float

    @classmethod
    def of(cls, spec: DeviceSpec) -> Self:
        figures = dict(with_energy(spec, spec).energy)
        return cls(headroom=(spec.power or inf) - figures["idle"], **figures)

    def byte_joules(self, is_main: bool) -> float:
        return self.gm_byte if is_main else self.chip_byte

    def is_over_limit(self, joules: Num, seconds: Num) -> bool:
        return anywhere(joules / self.headroom > seconds)

    def least_seconds(self, joules: float) -> float:
        """The time in which the limit supplies work that is done at the lowest voltage."""
        return joules * self.voltage_floor / self.headroom

    def limited_seconds(self, joules: Num, seconds: Num, on_chip: Num, memory: Num) -> Num:
        """How long work takes within the limit, if at the full clock it takes `seconds`.

        `on_chip` and `memory` are the seconds of the busiest unit that the clock drives, and of
        global memory, which it does not. A slower clock costs no time until the first catches up.
        """
        needed = joules / self.headroom
        clocked = larger(seconds * on_chip / larger(larger(on_chip, memory), 1e-30), 1e-30)
        # At r times the clock's period the work takes r x clocked, and joules / r**exponent.
        exponent = self.voltage_exponent
        saving = np.power(larger(needed / clocked, 1.0), -exponent / (1 + exponent))
        return larger(seconds, needed * larger(saving, self.voltage_floor))

    def voltage_saving(self, joules: float, seconds: float) -> float:
        """The share of its full-voltage joules that work takes, once the limit has set its time."""
        return min(1.0, self.headroom * seconds / joules) if joules and seconds else 1.0
