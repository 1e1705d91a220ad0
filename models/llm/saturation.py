"""Whether a server keeps up with a rate of requests."""

from math import ceil
from typing import NamedTuple

from xpusim.models.llm.deployment import Deployment, Served
from xpusim.models.llm.memory import CardMemory
from xpusim.models.llm.workload import ROUNDS, Workload

# A server is behind if it is short of the rate by this share, or if this share of the requests,
# and this many, are not begun when the last one arrives.
_SHORTFALL, _FEWEST_BACKLOG = 0.05, 10
# A run has settled once its requests have been arriving for as long as this many answers take.
_SETTLING_ANSWERS = 5
# Bounds on the run that finds the most that a server can answer.
_FEWEST_REQUESTS, _MOST_CHUNKS = 200, 200_000


class Saturation(NamedTuple):
    """At most one is set: the requests a second of a server that cannot keep up, or else the
    requests that a run which is too short should have."""

    served_rate: float | None = None
    requests_to_settle: int | None = None


def saturation(
    deployment: Deployment, workload: Workload, memory: CardMemory, served: Served
) -> Saturation:
    """A short run can end before the batch has filled, and so has no queue at any rate."""
    if not (rate := workload.rate):
        return Saturation()
    last_sent = served.requests[-1].sent
    backlog = sum(request.first > last_sent + 1 for request in served.requests)
    is_behind = backlog >= max(_FEWEST_BACKLOG, _SHORTFALL * workload.requests)
    needed = ceil(_SETTLING_ANSWERS * rate * served.waits.latency.mean())
    is_short = workload.requests < needed
    most = _highest_rate(deployment, workload, memory) if is_short else None
    if most and most < (1 - _SHORTFALL) * rate:
        return Saturation(served_rate=most)
    if is_behind:
        return Saturation(served_rate=most or workload.requests / served.schedule.times[-1])
    return Saturation(requests_to_settle=needed if is_short else None)


def _highest_rate(deployment: Deployment, workload: Workload, memory: CardMemory) -> float | None:
    """From a queue that fills the batch many times over; unknown if that takes too many steps."""
    halfway = int(workload.input_len.mean + workload.output_len.mean / 2)
    slots = deployment.software.sequences * deployment.parallelism.pipeline
    count = max(_FEWEST_REQUESTS, ROUNDS * min(slots, memory.sequences(halfway)))
    if count * deployment.prompt_steps(workload) > _MOST_CHUNKS:
        return None
    flood = workload._replace(requests=count, rate=None)
    return count / deployment.serve(flood, memory).schedule.times[-1]
