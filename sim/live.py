"""The schedule of a program that is still running, for one that reads the clock."""

from array import array
from collections.abc import Iterable, Sequence

from xpusim.sim.pricing import RunningPrices
from xpusim.sim.timeline import Contending
from xpusim.sim.trace import Launch, Trace, TraceEvent

_EVERY_NUMBER = range(2**63)


class LiveSchedule(Contending):
    """It stops where the host has got to, with the card's queued launches still in flight.

    The host submits nothing earlier than that, so no later event changes what has been scheduled.
    `staging_seconds` adds up the launches that take no time on the timeline.
    """

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace, [], [])
        self._prices, self._seen = RunningPrices(trace), 0
        self.staging_seconds = 0.0

    def catch_up(self, events: Sequence[TraceEvent]) -> None:
        """`events` is the whole log, which only ever grows."""
        new, self._seen = events[self._seen :], len(events)
        if not new:
            return
        if launches := [event for event in new if type(event) is Launch]:
            for times in (self._starts, self._ends):
                times.extend(array("d", bytes(8 * len(launches))))
        priced = self._prices.price(new, launches)
        self.staging_seconds += sum(e.cost.seconds for e in priced if e.task.phase != "compute")
        self._launches += launches
        self._priced += priced
        self._env.run(self._env.process(self._host(new, _EVERY_NUMBER)))

    def have_ended(self, numbers: Iterable[int]) -> bool:
        """Whether these launches or waits are over by the host's present time."""
        return all(self._marks[number].triggered for number in numbers if number in self._marks)

    def time_of(self, milestone: int, after: Iterable[int]) -> float:
        """When the host had passed its nth milestone, and these launches or waits had ended."""
        ends = (self._marks[number].value for number in after if number in self._marks)
        return float(max([self._milestones[milestone].time, *ends]))
