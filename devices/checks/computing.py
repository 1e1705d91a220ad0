"""The launch whose values are being computed, for checks that need those values.

A built-in `compute` is recorded once and used on other contexts and buffers. So it may not capture
a context or a buffer, and asks here for them instead.
"""

from contextvars import ContextVar
from typing import NamedTuple

from xpusim.devices.checks.collector import Checks
from xpusim.devices.request import Request
from xpusim.memory.buffer import Region


class Computation(NamedTuple):
    checks: Checks
    request: Request

    def region(self, operand: str) -> Region:
        return next(each.region for each in self.request.accesses if each.operand == operand)


COMPUTATION: ContextVar[Computation] = ContextVar("computation")
