"""Handing points to workers, and keeping each result as it comes."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import NamedTuple

from xpusim.configs import SpecError
from xpusim.memory.errors import InvalidArgument
from xpusim.runner.outputs import check_destinations
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.files import Files
from xpusim.studies.sweep.points import Point, Space
from xpusim.studies.sweep.rows import ERROR, Outcome, Results, header, make_row
from xpusim.studies.sweep.workers import WorkerDied, Workers

# Points in flight for each worker, so that none waits for its next.
_DEPTH = 2
# An error that this many points from all over the sweep share is the sweep's own.
_SAMPLE = 32
_DIED = Outcome(ERROR, "Its worker died each time that it was tried, perhaps for lack of memory.")


class _Done(NamedTuple):
    point: Point
    watts: float | None
    outcome: Outcome


class Study:
    def __init__(self, sweep: Sweep) -> None:
        self.space = space = Space(sweep)
        self.files = Files(space.sweep, space.device_files(), space.host_files())
        self.columns = header((axis.column for axis in space.axes), space.is_serving)
        self.varied = self.columns[1 : 1 + len(space.axes)]
        self.hardware = [
            key for key, axis in zip(self.varied, space.axes, strict=True) if axis.table == "set"
        ]
        self.points = space.points(self.files.fingerprint)
        # Outputs, by option, that the sweep is refused for if any point reads them.
        self.at_risk: dict[str, Path] = {}

    def pending(self, results: Results) -> list[Point]:
        """Those with no row yet. Only running a point shows what it reads, so perhaps all."""
        return [point for point in self.points if self.at_risk or point.id not in results.rows]

    def run(self, results: Results, workers: Workers, progress: Callable[[int, int], None]) -> None:
        """Estimate the pending points."""
        progress(len(results.rows), len(self.points))
        arriving = self._outcomes if results.rows else self._sample_first
        for point, watts, outcome in arriving(workers, self.pending(results)):
            self.files.require_unchanged()
            if point.id in results.rows:
                continue
            given = {"device": point.device, **point.chosen}
            price = self.space.prices.get(point.device)
            results.add(point.id, make_row(self.columns, point.id, given, outcome, watts, price))
            progress(len(results.rows), len(self.points))

    def _sample_first(self, workers: Workers, points: Sequence[Point]) -> Iterator[_Done]:
        """So that a mistake in the options stops the sweep soon, with nothing written."""
        drawn = random.Random(0).sample(points, min(_SAMPLE, len(points)))
        sample = {point.id for point in (points[0], *drawn, points[-1])}
        outcomes = self._outcomes(workers, sorted(points, key=lambda each: each.id not in sample))
        held = []
        for done in outcomes:
            held.append(done)
            if done.outcome.status != ERROR or done.outcome != held[0].outcome:
                break
            sample.discard(done.point.id)
            if not sample:
                raise InvalidArgument(done.outcome.message)
        yield from held
        yield from outcomes

    def _outcomes(self, workers: Workers, points: Sequence[Point]) -> Iterator[_Done]:
        """Points whose worker died are tried again one at a time, so only the cause is blamed."""
        suspects = []
        for done in self._attempts(workers, points, alone=False):
            if done.outcome is _DIED:
                suspects.append(done.point)
            else:
                yield done
        yield from self._attempts(workers, suspects, alone=True)

    def _attempts(self, workers: Workers, points: Sequence[Point], alone: bool) -> Iterator[_Done]:
        waiting = deque(points)
        flying: dict[Future[Outcome], tuple[Point, float | None]] = {}
        while waiting or flying:
            while waiting and len(flying) < (1 if alone else _DEPTH * workers.width):
                point = waiting.popleft()
                try:
                    sweep, spec = self.space.at(point)
                except SpecError as error:
                    yield _Done(point, None, Outcome(ERROR, str(error)))
                else:
                    flying[workers.submit(sweep, spec)] = (point, spec.power)
            for future in wait(flying, return_when=FIRST_COMPLETED).done:
                try:
                    outcome = workers.outcome(future)
                except WorkerDied:
                    outcome = _DIED
                if outcome.opened:
                    check_destinations(self.at_risk, outcome.opened)
                    outcome = outcome._replace(opened=frozenset())
                yield _Done(*flying.pop(future), outcome)
