"""What a language model's report says in words. A failure's cause comes first."""

from xpusim.configs.units import format_size
from xpusim.models.llm.deployment import Deployment
from xpusim.models.llm.saturation import Saturation
from xpusim.models.llm.workload import Workload
from xpusim.reports.schema_serving import ServedMemory
from xpusim.runner.serving_plan import ways_to_fit


def notes_on(
    deployment: Deployment, workload: Workload, memory: ServedMemory, load: Saturation
) -> list[str]:
    decoder, notes = deployment.decoder, []
    if memory.largest_batch < workload.at_once:
        ways = ways_to_fit(deployment, workload)
        short = format_size(memory.request_cache_bytes - memory.cache_bytes)
        problem = f"The weights and one request need {short} more on a card."
        if memory.largest_batch:
            problem = (
                f"The cache holds {memory.largest_batch:,} of these {workload.at_once:,} requests "
                "at their full length, so some wait."
            )
        notes.append(problem + f" All would fit with {', or with '.join(ways)}." * bool(ways))
    if served := load.served_rate:
        notes.append(
            f"Requests arrive faster than the {served:.3g} a second that can be served, so the "
            "waits grow with --requests. Add cards, or share the rate among several such servers."
        )
    if load.requests_to_settle:
        notes.append(
            "The run ends before the server's load has settled, so its waits are too short. Send "
            f"at least {load.requests_to_settle:,} requests."
        )
    if decoder.max_context and workload.most_tokens >= decoder.max_context:
        notes.append(
            f"A request has up to {workload.most_tokens + 1:,} tokens, and the model allows "
            f"{decoder.max_context:,}; a server would refuse it."
        )
    if not decoder.max_context and memory.largest_context:
        notes.append(
            "The largest context is what memory holds; the model's own limit is not known."
        )
    if (copies := deployment.parallelism.tensor // decoder.kv_heads) > 1 and not decoder.latent:
        notes.append(
            f"There are fewer key-value heads than cards, so each is cached {copies} times."
        )
    return [*notes, *decoder.notes]
