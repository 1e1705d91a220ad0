"""Options to a deployment and a workload, and the nearest deployment that fits."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from xpusim.configs import DeviceSpec, SpecError, load_spec, load_system
from xpusim.configs.serving import DEFAULT_SOFTWARE, load_software
from xpusim.configs.systems import MAX_CARDS
from xpusim.memory.errors import InvalidArgument
from xpusim.models.llm.catalogue import load_decoder
from xpusim.models.llm.decoder import Decoder
from xpusim.models.llm.deployment import Deployment
from xpusim.models.llm.parallelism import Parallelism, checked_parallelism, divides_heads
from xpusim.models.llm.precision import NATIVE, in_precision, precision_named
from xpusim.models.llm.workload import ROUNDS, Lengths, Workload
from xpusim.runner import systems
from xpusim.runner.options import Options, choice
from xpusim.runner.serving_options import MAX_REQUESTS, MAX_STEP_TOKENS, USUAL_CARD, Given

_INPUT_LEN, _OUTPUT_LEN, _REQUESTS_AT_A_RATE = 1024, 256, 1000
_MAX_CHUNKS, _MOST_OFFERED_CARDS = 10**6, 512
_FLOAT_CACHE = ("float", "float16", "bfloat16", "fp16", "bf16")


def workload_of(given: Given) -> Workload:
    modes = [f"--{name}" for name in ("batch", "concurrency", "rate") if name in given]
    if len(modes) > 1:
        raise InvalidArgument(f"{' and '.join(modes)} each say how requests arrive; keep one.")
    inputs = Lengths(*given.lengths("input_len", _INPUT_LEN))
    outputs = Lengths(*given.lengths("output_len", _OUTPUT_LEN))
    seed = given.count("seed", 0, 2**32, least=0)
    if "rate" in given:
        requests = given.count("requests", _REQUESTS_AT_A_RATE, MAX_REQUESTS)
        return Workload(inputs, outputs, requests, None, given.number("rate", 1, 1e-4, 1e6), seed)
    if "concurrency" in given:
        clients = given.count("concurrency", 1, MAX_REQUESTS // ROUNDS)
        requests = given.count("requests", ROUNDS * clients, MAX_REQUESTS, least=clients)
        return Workload(inputs, outputs, requests, clients, None, seed)
    if "requests" in given:
        raise InvalidArgument("--requests goes with --rate or --concurrency; else give --batch.")
    return Workload(inputs, outputs, given.count("batch", 1, MAX_REQUESTS), seed=seed)


def deployment_of(
    model: str | Path | Decoder,
    device: str | Path | DeviceSpec | None,
    given: Given,
    overrides: Mapping[str, object],
) -> Deployment:
    precision = precision_named(given.text("precision", NATIVE))
    cache = choice("kv_cache", given.text("kv_cache", NATIVE), (NATIVE, "fp8", *_FLOAT_CACHE))
    decoder = model if isinstance(model, Decoder) else load_decoder(model, precision == NATIVE)
    placement = Options(overrides=overrides, system=given.text("system", "") or None)
    card = device or systems.card_of(placement) or USUAL_CARD
    spec = load_spec(card, systems.card_overrides(placement))
    pipeline, expert = (given.count(f"{k}_parallel", 1, MAX_CARDS) for k in ("pipeline", "expert"))
    named = systems.system_for(spec, placement) if "system" in given else None
    cards = given.count("cards", named.cards if named else pipeline * expert, MAX_CARDS)

    def can_build(count: int) -> bool:
        try:
            systems.system_for(spec, placement | Options(cards=count))
        except (InvalidArgument, SpecError):
            return False
        return True

    parallelism = checked_parallelism(decoder, cards, pipeline, expert, can_build)
    system = systems.system_for(spec, placement | Options(cards=cards))
    software = load_software(given.text("software", DEFAULT_SOFTWARE))
    settings = {
        "step_tokens": given.count("step_tokens", software.step_tokens, MAX_STEP_TOKENS, least=16),
        "memory_share": given.number("memory_share", software.memory_share, 0.01, 1),
    }
    decoder = in_precision(decoder, precision, cache, spec)
    return Deployment(decoder, spec, system, parallelism, software.model_copy(update=settings))


def require_few_steps(deployment: Deployment, workload: Workload) -> None:
    chunks = deployment.prompt_steps(workload)
    if chunks * workload.requests > _MAX_CHUNKS:
        raise InvalidArgument(
            f"These prompts take up to {chunks * workload.requests:,} steps, and the most is "
            f"{_MAX_CHUNKS:,}. Send at most {_MAX_CHUNKS // chunks:,}, or raise --step-tokens."
        )


def ways_to_fit(deployment: Deployment, workload: Workload) -> list[str]:
    """Options under which the requests that are wanted at once would all fit."""

    def fits(other: Deployment) -> bool:
        return other.fullest(workload).sequences(workload.most_tokens) >= workload.at_once

    decoder, spec, ways = deployment.decoder, deployment.spec, []
    for each in _larger(deployment):
        if fits(replace(deployment, parallelism=each)):
            is_named = each.pipeline > 1 or deployment.parallelism.pipeline > 1
            stages = f" --pipeline-parallel {each.pipeline}" * is_named
            ways.append(f"--cards {each.cards}{stages}")
            break
    narrower = [(NATIVE, "fp8"), ("w8a16", NATIVE), ("w4a16", NATIVE), ("w4a16", "fp8")]
    for precision, cache in narrower:
        if fits(replace(deployment, decoder=in_precision(decoder, precision, cache, spec))):
            flags = {"--precision": precision, "--kv-cache": cache}
            ways.append(" ".join(f"{k} {v}" for k, v in flags.items() if v != NATIVE))
            break
    return ways


def _larger(deployment: Deployment) -> Iterator[Parallelism]:
    """More cards, with as many in a stage as a node and the heads allow."""
    decoder, now = deployment.decoder, deployment.parallelism
    try:
        node = load_system(deployment.spec).cards_per_node
    except SpecError:  # a CPU
        return
    within_node = (2**power for power in range(node.bit_length()) if 2**power < node)
    counts = *within_node, *range(node, _MOST_OFFERED_CARDS + 1, node)
    for cards in (count for count in counts if count > now.cards):
        sizes = (n for n in range(min(cards, node), 0, -1) if cards % n == n % now.expert == 0)
        tensor = next((n for n in sizes if divides_heads(decoder, n)), 0)
        if tensor and cards // tensor <= len(decoder.layers):
            yield Parallelism(tensor, cards // tensor, now.expert)
