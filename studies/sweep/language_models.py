"""A sweep whose target is a language model, and whose attributes are `xpusim llm`'s options."""

from pathlib import Path
from typing import Any

from xpusim import runner
from xpusim.configs import DeviceSpec
from xpusim.memory.errors import InvalidArgument
from xpusim.runner.serving_options import Given
from xpusim.runner.targets import model_path
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.rows import DOES_NOT_FIT, OK, Outcome

_FOR_OTHER_TARGETS = (
    *("shape", "layout", "input", "inputs", "load", "no_pass", "on_cpu"),
    *("l3_plan", "train", "autocast"),
)


def config_of(target: str) -> Path | None:
    """The file of a target that is a language model's config, or the folder that holds one."""
    path = Path(target).expanduser()
    if not target or model_path(target):
        return None
    return path if path.suffix.lower() == ".json" else path / "config.json" if path.is_dir() else None


def is_language_model(target: str) -> bool:
    if config_of(target):
        return True
    if model_path(target) or ".py" in target.lower():
        return False
    from xpusim.models.llm.catalogue import builtin_name

    return builtin_name(target) is not None


def serving_options(sweep: Sweep) -> dict[str, Any]:
    for name in (name for name in _FOR_OTHER_TARGETS if getattr(sweep, name)):
        raise InvalidArgument(f"A language model takes no --{name.replace('_', '-')}; leave it out.")
    options = {name.lower().replace("-", "_"): v for name, v in (sweep.dim | sweep.attr).items()}
    for name in options.keys() & {"overrides", "max_ttft", "max_tpot", "max_latency"}:
        option = "--set" if name == "overrides" else f"--{name.replace('_', '-')}"
        raise InvalidArgument(f"'{name}' is not an attribute; give the sweep {option}.")
    options |= {"precision": sweep.precision} if sweep.precision else {}
    Given(options)
    return options


def served(sweep: Sweep, spec: DeviceSpec) -> Outcome:
    report = runner.estimate_llm(sweep.target, spec, **serving_options(sweep))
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
        "ttft_us": report.ttft_us,
        "tpot_us": report.tpot_us,
        "largest_batch": memory.largest_batch,
        **{f"{name}_p99_us": each.p99_us for name, each in report.percentiles.items() if is_at_rate},
    }
    known = {name: figure for name, figure in figures.items() if figure is not None}
    return Outcome(OK, report.notes[0] if report.queue.is_overloaded else "", known, cards=report.cards)
