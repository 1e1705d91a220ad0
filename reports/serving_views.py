"""A language model's report in the terminal, and as a page."""

import io
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rich.console import Console, Group, RenderableType

from xpusim.configs.units import DURATION, format_size
from xpusim.reports.console import format_count, format_us, labelled, plain, table
from xpusim.reports.energy import format_joules, format_watts
from xpusim.reports.overview_serving import serving_overview_of
from xpusim.reports.schema import BudgetReport
from xpusim.reports.schema_serving import ServedLoad, ServingData
from xpusim.reports.terminal_overview import opening
from xpusim.reports.wording import KERNEL_NAMES

_TIMES = {"ttft": "First token", "tpot": "Each later token", "latency": "Whole answer"}
_SMALLEST_SHARE = 0.005


class _Figure(NamedTuple):
    label: str
    value: str
    range: str
    percentiles: list[str]


def _time(microseconds: float) -> str:
    return DURATION.format(microseconds * 1e-6, digits=3)


def _rate(tokens: float) -> str:
    return f"{tokens:,.0f}" if tokens >= 100 else f"{tokens:.3g}"


def title(report: ServingData) -> str:
    cards = f"{report.cards:,} x " * (report.cards > 1)
    return f"{report.model.name} on {cards}{report.device}, under {report.software}"


def load_text(load: ServedLoad) -> str:
    ends = load.input_len, load.output_len
    inputs, outputs = (" to ".join(f"{end:,}" for end in dict.fromkeys(each)) for each in ends)
    arrival = {
        "batch": " at once" * (load.requests > 1),
        "concurrency": f", {load.concurrency} at a time",
        "rate": f" at {load.rate_per_s or 0:g} a second",
    }[load.mode]
    return f"{load.requests:,}{arrival}, with {inputs} tokens in and {outputs} out"


def _setup(report: ServingData) -> Iterator[tuple[str, str]]:
    model = report.model
    total, active = (
        format_count(n).replace("G", "B") for n in (model.parameters, model.active_parameters)
    )
    size = f"{total} parameters" + f" ({active} a token)" * (active != total)
    yield "Model", f"{size}; {model.precision} weights, {model.kv_cache} cache"
    if report.cards > 1:
        sizes = {
            "tensor": report.tensor_parallel,
            "pipeline": report.pipeline_parallel,
            "expert": report.expert_parallel,
        }
        ways = ", ".join(f"{name} parallel {size}" for name, size in sizes.items() if size > 1)
        yield "Cards", f"{ways}; in {report.system}"
    yield "Requests", load_text(report.load)


def _capacity(report: ServingData) -> Iterator[tuple[str, str]]:
    memory, load = report.memory, report.load
    if report.fits:
        tokens = load.input_len[1] + load.output_len[1]
        requests = f"{memory.largest_batch:,} request{'s' * (memory.largest_batch > 1)}"
        yield "Largest batch", f"{requests} of {tokens:,} tokens"
    if memory.largest_context:
        context = f"{memory.largest_context:,} tokens"
        context += ", the model's limit" * (memory.context_bound_by == "model")
        if memory.largest_context_of_batch < memory.largest_context:
            at_once = load.concurrency or load.requests
            context += f"; {memory.largest_context_of_batch:,} with {at_once:,} at once"
        yield "Largest context", context


def _figures(report: ServingData) -> list[_Figure]:
    found = []
    for name, label in _TIMES.items():
        mean, ends = (getattr(report, f"{name}{key}_us") for key in ("", "_range"))
        if ends and mean is not None and (spread := report.percentiles.get(name)):
            is_whole_batch = name == "latency" and report.load.mode == "batch"
            found.append(
                _Figure(
                    "All answers" if is_whole_batch and report.load.requests > 1 else label,
                    _time(mean),
                    " to ".join(map(_time, ends)),
                    [_time(us) for us in dict(spread).values() if report.load.mode != "batch"],
                )
            )
    if report.tokens_per_s is not None and report.tokens_per_s_range:
        ends = " to ".join(map(_rate, report.tokens_per_s_range))
        found.append(_Figure("Tokens a second", _rate(report.tokens_per_s), ends, []))
    return found


def _shares(times: Mapping[str, float]) -> dict[str, float]:
    total = sum(times.values()) or 1
    shares = {name.replace("_", " "): each / total for name, each in times.items()}
    return {name: share for name, share in shares.items() if share >= _SMALLEST_SHARE}


def _spelt(times: Mapping[str, float]) -> str:
    shares = _shares(times).items()
    return ", ".join(f"{KERNEL_NAMES.get(name, name)} {share:.0%}" for name, share in shares)


def _held(report: ServingData) -> dict[str, int]:
    memory = report.memory
    return {
        "Weights": memory.weight_bytes,
        "Activations": memory.activation_bytes,
        "Runtime": memory.runtime_bytes,
        "For the cache": max(0, memory.cache_bytes),
        "Cache used": memory.peak_cache_bytes,
        "Usable": memory.usable_bytes,
    }


def limit_text(budget: BudgetReport) -> str:
    used, limit = map(format_us, (budget.used, budget.limit))
    if not budget.met and budget.used <= budget.limit:
        return f"{budget.name} is {used} so far, but an overloaded server does not meet {limit}"
    verdict = "within" if budget.met else "over"
    return f"{budget.name} is {used}, {verdict} {limit}"


def _remarks(report: ServingData) -> Iterator[tuple[str, str]]:
    if report.latency_basis:
        yield "Basis", f"{report.latency_basis}: {report.basis_reason}"
    if energy := report.energy:
        power = f"{format_watts(energy.watts)}{' in all' * (report.cards > 1)}"
        yield (
            "Energy",
            f"{format_joules(energy.joules_per_token)} a token, at {power}; {energy.basis}",
        )
    if (queue := report.queue) and (report.load.mode == "rate" or queue.evictions):
        evictions = f"{queue.evictions:,} eviction{'s' * (queue.evictions != 1)}"
        most = f"{queue.peak_running:,} running and {queue.peak_waiting:,} waiting"
        yield "Queue", f"at most {most}; {evictions}"
    yield from (("Limit", limit_text(each)) for each in report.budgets)
    yield from (("Note", note) for note in report.notes)


def render(report: ServingData) -> Group:
    verdict = plain("yes", "green") if report.fits else plain("no", "bold red")
    heading = labelled([*_setup(report), ("Fits", verdict), *_capacity(report)])
    parts: list[RenderableType] = [plain(title(report), "bold"), heading]
    parts.insert(1, opening(serving_overview_of(report)))
    if figures := _figures(report):
        spread = [">p50", ">p90", ">p99"] * bool(figures[0].percentiles)
        rows = [[*each[:3], *each.percentiles] for each in figures]
        parts.append(table(["", ">Mean" if spread else ">Estimate", "Range", *spread], rows))
    for name, phase in report.phases.items():
        steps = f"{phase.steps:,} step{'s' * (phase.steps > 1)} of {_time(phase.step_us)}"
        tokens = f"{phase.step_tokens:,.0f} token{'s' * (round(phase.step_tokens) > 1)}"
        lines = [
            (f"{name.capitalize():10}", f"{steps} and {tokens}"),
            ("  bound by", _spelt(phase.bounds_us)),
            ("  spent on", _spelt(phase.parts_us)),
        ]
        if name == "prefill":
            lines.append(
                ("", "The first token also waits for the server's own work and any queue.")
            )
        parts.append(labelled(lines))
    held = _held(report)
    parts.append(
        table(
            ["", *(f">{name}" for name in held)], [["Each card", *map(format_size, held.values())]]
        )
    )
    parts.append(labelled(_remarks(report)))
    return Group(*[each for part in parts for each in (part, "")][:-1])


def as_text(report: ServingData) -> str:
    text = io.StringIO()
    Console(file=text, width=80, color_system=None, force_jupyter=False).print(render(report))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def as_html(report: ServingData) -> str:
    from xpusim.reports.page import serving, templates

    template = templates().get_template("serving.html")
    return template.render(
        report=report,
        title=title(report),
        opening=serving_overview_of(report),
        setup=[*_setup(report), ("Fits", "yes" if report.fits else "no"), *_capacity(report)],
        figures=_figures(report),
        remarks=list(_remarks(report)),
        memory=serving.memory(report),
        phases={name: serving.phase(each) for name, each in report.phases.items()},
        plots=[*serving.spreads(report), *serving.over_time(report), *serving.trade(report)],
    )
