"""One region of a program, to be summarised on its own."""

from dataclasses import replace

from xpusim.devices.device import Device
from xpusim.sim.trace import Trace


class Measurement:
    """What a device did inside a `with ctx.measure()` block. `reports.summarize` costs it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._events = device.log.events
        self._first, self._resident = len(self._events), device.log.present()
        self._earlier = {id(each): (each, each.count) for each in device.checks.findings}
        self._stopped: Trace | None = None

    def stop(self) -> None:
        self._stopped = self.trace()

    def trace(self) -> Trace:
        """The recording of the region."""
        if self._stopped:
            return self._stopped
        log = self.device.log
        findings = (
            replace(each, count=each.count - self._earlier.get(id(each), (None, 0))[1])
            for each in self.device.checks.findings
        )
        if log.events is not self._events:  # the trace has been reset
            self._events, self._first, self._resident = log.events, 0, log.resident
        return self.device.system.trace_of(
            self._events[self._first :], self._resident, (each for each in findings if each.count)
        )
