"""The curves that a language model's page draws. They are worked out only when they are read."""

import numpy as np

from xpusim.models.llm.deployment import Deployment, Served
from xpusim.models.llm.memory import CardMemory
from xpusim.models.llm.workload import Workload
from xpusim.reports.schema import microseconds
from xpusim.reports.schema_serving import ServedBatch, ServedMoment

_MOMENTS = 120
# The batches stop growing before their prompts take more steps than this.
_MOST_PROMPT_STEPS = 10_000


def spreads(served: Served) -> dict[str, list[float]]:
    return {
        name: [
            microseconds(float(each))
            for each in np.percentile(waits, range(101), method="inverted_cdf")
        ]
        for name, waits in served.waits._asdict().items()
        if waits.size
    }


def history(served: Served, memory: CardMemory) -> list[ServedMoment]:
    schedule = served.schedule
    width = schedule.times[-1] / _MOMENTS
    most = np.zeros((_MOMENTS + 1, 3), int)
    for (start, running, waiting, pages), end in zip(
        schedule.occupancy, schedule.times[1:], strict=True
    ):
        own = most[int(start / width) : min(int(end / width) + 1, _MOMENTS)]
        np.maximum(own, (running, running + waiting, pages), out=own)
    return [
        ServedMoment(
            time_us=microseconds(index * width),
            running=running,
            requests=requests,
            cache_bytes=pages * memory.page_bytes,
        )
        for index, (running, requests, pages) in enumerate(most.tolist())
    ]


def batch_curve(
    deployment: Deployment, workload: Workload, memory: CardMemory
) -> list[ServedBatch]:
    """At each power of two, up to the most requests that the cache and the server hold at once."""
    largest = min(
        memory.sequences(workload.most_tokens),
        deployment.software.sequences * deployment.parallelism.pipeline,
        max(1, _MOST_PROMPT_STEPS // deployment.prompt_steps(workload)),
    )
    curve = []
    for batch in sorted({largest, *(2**power for power in range(largest.bit_length()))}):
        served = deployment.serve(
            workload._replace(requests=batch, clients=None, rate=None), memory
        )
        ttft, tpot, latency = served.waits
        tokens = sum(request.output_len for request in served.requests)
        curve.append(
            ServedBatch(
                batch=batch,
                tokens_per_s=round(tokens / latency.max(), 6),
                ttft_us=microseconds(ttft.mean()),
                tpot_us=microseconds(tpot.mean()) if tpot.size else None,
                latency_us=microseconds(latency.max()),
            )
        )
    return curve
