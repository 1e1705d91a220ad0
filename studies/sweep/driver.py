"""Handing points to workers, and keeping each result as it comes."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from xpusim.configs import DeviceSpec, SpecError
from xpusim.configs.files import read_chain
from xpusim.memory.errors import InvalidArgument
from xpusim.studies.sweep.bundle import Files
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.points import Point, Space
from xpusim.studies.sweep.rows import ERROR, Outcome, Results, header, make_row
from xpusim.studies.sweep.workers import WorkerDied, Workers

# Points in flight for each worker, so that none waits for its next.
_DEPTH = 2
_DIED = Outcome(ERROR, "Its worker died twice, perhaps for lack of memory.")


class Study:
    def __init__(self, sweep: Sweep) -> None:
        self.space = space = Space(sweep)
        own = [file.path for source in space.devices.values() for file in read_chain(source)]
        hosts = list(space.host_files())
        self.files = Files(sweep, hosts)
        self.sources = [*self.files.read, *own]
        self.columns = header(axis.column for axis in space.axes)
        self.points = space.points(self.files.fingerprint)

    def run(self, results: Results, workers: Workers, progress: Callable[[int, int], None]) -> None:
        """Estimate the points that have no row yet."""
        pending = [point for point in self.points if point.id not in results.rows]
        if not results.rows:
            # The two ends differ in every value, so an error that they share is the sweep's own.
            ends = list(self._outcomes(workers, [pending[0], *pending[1:][-1:]]))
            if len({outcome[:2] for _, _, outcome in ends}) == 1 and ends[0][2].status == ERROR:
                raise InvalidArgument(ends[0][2].message)
            for each in ends:
                self._keep(results, *each)
            pending = pending[1:-1]
        for each in self._outcomes(workers, pending):
            self._keep(results, *each)
            progress(len(results.rows), len(self.points))

    def _keep(
        self, results: Results, point: Point, spec: DeviceSpec | None, outcome: Outcome
    ) -> None:
        self.files.require_unchanged()
        costs = {
            "watts": spec.power if spec else None,
            "price": self.space.prices.get(point.device),
        }
        given = {"device": point.device, **point.chosen}
        results.add(point.id, make_row(self.columns, point.id, given, outcome, costs))

    def _outcomes(
        self, workers: Workers, points: Sequence[Point]
    ) -> Iterator[tuple[Point, DeviceSpec | None, Outcome]]:
        waiting, suspects = deque(points), list[Point]()
        flying: dict[Future[Outcome], tuple[Point, DeviceSpec]] = {}
        while waiting or flying:
            while waiting and len(flying) < _DEPTH * workers.width:
                point = waiting.popleft()
                try:
                    sweep, spec = self.space.at(point)
                except SpecError as error:
                    yield point, None, Outcome(ERROR, str(error))
                else:
                    flying[workers.submit(sweep, spec)] = (point, spec)
            for future in wait(flying, return_when=FIRST_COMPLETED).done:
                point, spec = flying.pop(future)
                try:
                    yield point, spec, workers.outcome(future)
                except WorkerDied:
                    suspects.append(point)
        for point in suspects:  # one at a time, so that only the cause is blamed
            sweep, spec = self.space.at(point)
            try:
                yield point, spec, workers.outcome(workers.submit(sweep, spec))
            except WorkerDied:
                yield point, spec, _DIED
