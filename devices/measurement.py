"""One region of a program, to be summarised on its own."""

from collections import Counter
from dataclasses import replace

from xpusim.devices.device import Device
from xpusim.memory.findings import Finding
from xpusim.sim.trace import TraceEvent


class Measurement:
    """What a device did from this object's making until `stop`, or until now."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._events = device.trace.events
        self._first = len(self._events)
        self.live_at_start = Counter(device.trace.live_bytes)
        self._earlier = {id(each): (each, each.count) for each in device.checks.findings}
        self._stopped: tuple[list[TraceEvent], list[Finding]] | None = None

    def stop(self) -> None:
        self._stopped = self.contents()

    def contents(self) -> tuple[list[TraceEvent], list[Finding]]:
        if self._stopped:
            return self._stopped
        events = self.device.trace.events
        findings = [
            replace(each, count=each.count - self._earlier.get(id(each), (None, 0))[1])
            for each in self.device.checks.findings
        ]
        if events is not self._events:  # the trace has been reset
            self._events, self._first = events, 0
            self.live_at_start = Counter(self.device.trace.live_at_start)
        return events[self._first :], [each for each in findings if each.count]
