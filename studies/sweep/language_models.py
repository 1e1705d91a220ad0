"""A sweep whose target is a language model, and whose attributes are `xpusim llm`'s options."""

from typing import Any

from xpusim import runner
from xpusim.configs import DeviceSpec
from xpusim.configs.serving import DEFAULT_SOFTWARE, load_software
from xpusim.memory.errors import InvalidArgument
from xpusim.runner.serving_options import Given
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.rows import DOES_NOT_FIT, ERROR, OK, OVERLOADED, Outcome

_FOR_OTHER_TARGETS = (
    *("shape", "layout", "input", "inputs", "load", "no_pass", "on_cpu"),
    *("l3_plan", "train", "autocast"),
)


def serving_options(sweep: Sweep) -> dict[str, Any]:
    for name in (name for name in _FOR_OTHER_TARGETS if getattr(sweep, name)):
        raise InvalidArgument(
            f"A language model takes no --{name.replace('_', '-')}; leave it out."
        )
    options = {name.lower().replace("-", "_"): v for name, v in (sweep.dim | sweep.attr).items()}
    for name in options.keys() & {"overrides", "max_ttft", "max_tpot", "max_latency"}:
        option = "--set" if name == "overrides" else f"--{name.replace('_', '-')}"
        raise InvalidArgument(f"'{name}' is not an attribute; give the sweep {option}.")
    options |= {"precision": sweep.precision} if sweep.precision else {}
    return options


def check_options(sweep: Sweep) -> None:
    """Refuse what would be wrong on any device."""
    from xpusim.models.llm.precision import NATIVE, precision_named
    from xpusim.runner.serving_plan import workload_of

    given = Given(serving_options(sweep))
    workload_of(given)
    precision_named(given.text("precision", NATIVE))
    load_software(given.text("software", DEFAULT_SOFTWARE))


def served(sweep: Sweep, spec: DeviceSpec) -> Outcome:
    try:
        report = runner.estimate_llm(sweep.target, spec, **serving_options(sweep))
    except InvalidArgument as error:  # no such system can be built, so it has no price
        return Outcome(ERROR, error.args[0], cards=0)
    memory, is_at_rate = report.memory, report.load.mode == "rate"
    if not (report.latency_range_us and report.energy and report.queue):
        return Outcome(DOES_NOT_FIT, report.notes[0], cards=report.cards)
    figures = {
        "latency_us": report.latency_us,
        "latency_low_us": report.latency_range_us[0],
        "latency_high_us": report.latency_range_us[1],
        "latency_basis": report.latency_basis,
        "throughput_per_s": report.tokens_per_s,
        "gm_peak_bytes": memory.usable_bytes - memory.cache_bytes + memory.peak_cache_bytes,
        "joules": report.energy.joules,
        "joules_per_item": report.energy.joules_per_token,
        "mean_watts": report.energy.watts,
        "energy_basis": report.energy.basis,
        "product_types": report.model.precision,
        "ttft_us": report.ttft_us,
        "tpot_us": report.tpot_us,
        "largest_batch": memory.largest_batch,
        **{
            f"{name}_p99_us": each.p99_us for name, each in report.percentiles.items() if is_at_rate
        },
    }
    known = {name: figure for name, figure in figures.items() if figure is not None}
    status = OVERLOADED if report.queue.is_overloaded else OK
    return Outcome(status, " ".join(report.notes), known, cards=report.cards)
