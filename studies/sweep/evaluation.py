"""Estimating one point, as a worker does."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from xpusim import runner
from xpusim.configs import DeviceSpec, XpusimError, builtin_names
from xpusim.devices import ResourceExhausted, Unavailable
from xpusim.kernels.registry import REGISTRY
from xpusim.reports import Report
from xpusim.reports.schema import joules
from xpusim.runner import reads, scripts, values
from xpusim.runner.job import NOTHING_TO_COMPUTE
from xpusim.runner.llm_targets import is_llm
from xpusim.runner.options import Options
from xpusim.studies.sweep.bundle import Bundle
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.files import product_fingerprint
from xpusim.studies.sweep.language_models import served
from xpusim.studies.sweep.rows import DOES_NOT_FIT, ERROR, FINDINGS, OK, Outcome

# What the card's libraries say when a tensor is past their limits, or their scratch does not fit.
_TOO_LARGE = ("split the batch", "Out of memory")


def job_options(sweep: Sweep) -> Options:
    """Those of `estimate`, for a sweep with one point's values filled in."""
    options = Options(
        inputs=values.inputs(map(Path, sweep.inputs), sweep.input, sweep.shape),
        attrs={name: values.attribute(text) for name, text in sweep.attr.items()},
        dims=values.sizes(sweep.dim),
        layouts=sweep.layout,
        load=sweep.load,
        precision=sweep.precision or "native",
        train=sweep.train,
        autocast=sweep.autocast,
        no_pass=values.names(sweep.no_pass),
        on_cpu=values.names(sweep.on_cpu),
        what_if=False,
    )
    if sweep.l3_plan:
        options["l3_plan"] = sweep.l3_plan
    return options


def runs_scripts(sweep: Sweep) -> bool:
    """Whether its points run users' code, which can read any file."""
    return bool(sweep.load or scripts.split_target(sweep.target))


def evaluate(bundle: Bundle, sweep: Sweep, spec: DeviceSpec) -> Outcome:
    if bundle.product != product_fingerprint():
        raise Unavailable("A worker has another version of xpusim; install the same on all.")
    watching = reads.watched() if runs_scripts(sweep) else nullcontext(set[Path]())
    with redirect_stdout(sys.stderr), watching as opened:
        try:
            outcome = _estimated(bundle, sweep, spec)
        except XpusimError as error:
            status = DOES_NOT_FIT if isinstance(error, ResourceExhausted) else ERROR
            outcome = _failure(str(error.args[0] if error.args else error), status)
        except Exception as error:  # a script's own, at this point alone perhaps
            outcome = Outcome(ERROR, repr(error))
        return outcome._replace(message=bundle.as_given(outcome.message), opened=frozenset(opened))


def _estimated(bundle: Bundle, sweep: Sweep, spec: DeviceSpec) -> Outcome:
    sweep = sweep.with_files(bundle.place)
    if spec.host.cpu.lower() not in builtin_names():
        host = spec.host.model_copy(update={"cpu": bundle.place(spec.host.cpu)})
        spec = spec.model_copy(update={"host": host})
    if is_llm(sweep.target):
        return served(sweep, spec)
    with _imports_forgotten(sweep):
        report = runner.estimate(sweep.target, spec, **job_options(sweep))
    return _outcome(report)


@contextmanager
def _imports_forgotten(sweep: Sweep) -> Iterator[None]:
    """A script's neighbours, and what they register, must not last into another point or sweep."""
    programs = filter(None, map(scripts.split_target, (sweep.target, *sweep.load)))
    folders = {path.parent for path, _ in programs}
    before = set(sys.modules)
    try:
        with REGISTRY.temporary():
            yield
    finally:
        new = sys.modules.keys() - before
        own = {name for name in new if "." not in name and _home(name) in folders}
        for name in new:
            if name.partition(".")[0] in own:
                del sys.modules[name]


def _home(module: str) -> Path | None:
    """The folder that a top-level module or package was found in."""
    spec = getattr(sys.modules[module], "__spec__", None)
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else [None]
    return Path(places[0]).parent if places[0] else None


def _failure(message: str, otherwise: str) -> Outcome:
    return Outcome(
        DOES_NOT_FIT if any(words in message for words in _TOO_LARGE) else otherwise, message
    )


def _outcome(report: Report) -> Outcome:
    if report.stopped_by:  # its figures are of only a part of the job
        first = report.errors[0]
        return _failure(f"{first.kind}: {first.message} {report.stopped_by}", FINDINGS)
    for note in report.notes:
        if note.startswith(NOTHING_TO_COMPUTE):
            return Outcome(ERROR, note)
    items = report.batch or 1
    figures: dict[str, float | str] = {
        "latency_us": report.latency_us,
        "latency_low_us": report.latency_range_us[0],
        "latency_high_us": report.latency_range_us[1],
        "latency_basis": report.latency_basis,
        "product_types": " and ".join(report.product_types),
    }
    if report.latency_us:
        figures["throughput_per_s"] = items / report.latency_us * 1e6
    if energy := report.energy:
        figures["joules"], figures["joules_per_item"] = energy.joules, joules(energy.joules / items)
        figures["mean_watts"], figures["energy_basis"] = energy.watts, energy.basis
    for name in {"gm", "l3"} & report.memory.keys():
        figures[f"{name}_peak_bytes"] = report.memory[name].peak_bytes
        figures[f"{name}_traffic_bytes"] = report.memory[name].traffic_bytes
    problems = [f"{each.kind}: {each.message}" for each in report.errors[:1]]
    return Outcome(FINDINGS if problems else OK, " ".join(problems or report.notes), figures)
