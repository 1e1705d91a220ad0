"""The changes to a language model's options that are priced by serving it again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from xpusim.configs import XpusimError
from xpusim.memory.dtypes import float8_e4m3fn, int8
from xpusim.models.llm.deployment import Deployment
from xpusim.models.llm.precision import NATIVE, in_precision
from xpusim.models.llm.workload import ROUNDS, Workload
from xpusim.reports.overview_serving import attention_share, main_phase, serving_overview
from xpusim.reports.schema import microseconds
from xpusim.reports.schema_overview import ChangeReport, OverviewReport
from xpusim.reports.schema_serving import ServingData
from xpusim.sim.machine import describe

_BATCH_FACTOR = 8
# A step of more tokens than this shares each weight well enough already.
_ENOUGH_AT_ONCE = 64
# The share of a step that a part must take for a change to that part to be tried.
_NOTICEABLE = 0.2
_CHECK_QUALITY = "check the quality of the answers"


class _Times(NamedTuple):
    """In microseconds: the report's `latency_us`, and the run's time over all its tokens."""

    latency: float
    each_token: float


def priced_overview(
    report: ServingData, deployment: Deployment, workload: Workload
) -> OverviewReport:
    changes = [*islice(_narrower(report, deployment, workload), 1)] if report.phases else []
    changes += _more_at_once(report, deployment, workload) if report.phases else ()
    overview = serving_overview(report, changes)
    if report.phases and not overview.changes:
        overview.sentences.append(
            "No narrower type or larger batch that xpusim tried would help much; "
            "xpusim sweep compares other cards, and more of them."
        )
    return overview


def _narrower(
    report: ServingData, deployment: Deployment, workload: Workload
) -> Iterator[ChangeReport]:
    """Other types need every kernel costed again, so only the likeliest is tried."""
    decoder, spec, phase = deployment.decoder, deployment.spec, report.phases[main_phase(report)]
    precision, cache, text = NATIVE, NATIVE, "Caching keys and values in 8 bits"
    form = decoder.quantisation.format if decoder.quantisation else None
    bits, attention = form.weights.bits if form else 16, attention_share(phase)
    matrix = describe(spec).matrix
    weights = phase.bounds_us.get("memory", 0) / (phase.step_us or 1) - attention
    # Narrow weights alone do not make the arithmetic faster.
    is_slow = phase.bound_by == "compute" and not (form and form.activations)
    wants_cache = not decoder.has_fp8_cache and attention >= _NOTICEABLE
    if wants_cache and (attention > weights or bits < 16) and not is_slow:
        cache = "fp8"
    elif (bits == 16 or is_slow) and matrix and matrix.supports(float8_e4m3fn):
        precision, text = "fp8", "Computing in 8-bit floats"
    elif is_slow and matrix and matrix.supports(int8):
        precision, text = "int8", "Computing in 8-bit integers"
    elif bits > 4 and weights >= _NOTICEABLE:
        precision, text = f"w{bits // 2}a16", f"Storing the weights in {bits // 2} bits"
    else:
        return
    other = replace(deployment, decoder=in_precision(decoder, precision, cache, spec))
    if (times := _times(other, workload)) and (now := report.latency_us):
        is_batch = workload.mode == "batch" and workload.requests > 1
        yield _change(
            "precision",
            text,
            f"--kv-cache {cache}" if precision == NATIVE else f"--precision {precision}",
            (now, times.latency),
            "of the time for all the answers" if is_batch else "of the time for an answer",
            _CHECK_QUALITY,
        )


def _more_at_once(
    report: ServingData, deployment: Deployment, workload: Workload
) -> Iterator[ChangeReport]:
    larger = min(workload.at_once * _BATCH_FACTOR, _ENOUGH_AT_ONCE, report.memory.largest_batch)
    is_small = larger >= 2 * workload.at_once
    if workload.rate or not (is_small and report.tokens_per_s and main_phase(report) == "decode"):
        return
    other = workload._replace(requests=larger)
    if workload.clients:
        other = workload._replace(clients=larger, requests=ROUNDS * larger)
    if times := _times(deployment, other):
        yield _change(
            "batch",
            f"Serving {larger:,} requests at once instead of {workload.at_once:,}",
            f"--{workload.mode} {larger}",
            (1e6 / report.tokens_per_s, times.each_token),
            "for each token served",
            "each request would take longer",
        )


def _times(deployment: Deployment, workload: Workload) -> _Times | None:
    """None if it does not fit, or the card has no kernels for it."""
    with suppress(XpusimError):
        if (memory := deployment.fullest(workload)).sequences(workload.most_tokens):
            served = deployment.serve(workload, memory)
            waits = served.waits.latency
            span = served.schedule.times[-1] + deployment.clock.request_seconds
            tokens = sum(request.output_len for request in served.requests)
            latency = waits.max() if workload.mode == "batch" else waits.mean()
            return _Times(microseconds(latency), microseconds(span / tokens))
    return None


def _change(
    kind: str, text: str, option: str, times: tuple[float, float], of: str, caveat: str
) -> ChangeReport:
    saved = max(0.0, times[0] - times[1])
    return ChangeReport(
        kind=kind,
        text=text,
        option=option,
        saves_us=round(saved, 6),
        share=round(saved / times[0], 6),
        priced_by="estimate",
        of=of,
        caveat=caveat,
    )
