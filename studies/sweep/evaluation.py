"""Estimating one point, as a worker does."""

import sys
import threading
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

from xpusim import runner
from xpusim.configs import DeviceSpec, XpusimError, builtin_names
from xpusim.devices import ResourceExhausted, Unavailable
from xpusim.reports import Report
from xpusim.runner import values
from xpusim.runner.options import Options
from xpusim.studies.sweep.bundle import Bundle, product_fingerprint
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.rows import DOES_NOT_FIT, ERROR, FINDINGS, OK, Outcome

# Loading a script changes sys.path, so a worker's threads take turns.
_TURN = threading.Lock()
_own_fingerprint = cache(product_fingerprint)
# What the card's libraries say when a tensor is past their limits, or their scratch does not fit.
_TOO_LARGE = ("split the batch", "Out of memory")


def evaluate(bundle: Bundle, sweep: Sweep, spec: DeviceSpec) -> Outcome:
    if bundle.product != _own_fingerprint():
        raise Unavailable("A worker has another version of xpusim; install the same on all.")
    with _TURN, redirect_stdout(sys.stderr):
        try:
            outcome = _outcome(_estimate(bundle, sweep, spec))
        except ResourceExhausted as error:
            outcome = Outcome(DOES_NOT_FIT, str(error.args[0]))
        except XpusimError as error:
            outcome = _failure(str(error.args[0]), ERROR)
        except Exception as error:  # a script's own, at this point alone perhaps
            outcome = Outcome(ERROR, repr(error))
        return outcome._replace(message=bundle.as_given(outcome.message))


def _estimate(bundle: Bundle, sweep: Sweep, spec: DeviceSpec) -> Report:
    files = {name: bundle.place(file) for name, file in sweep.input.items()}
    options = Options(
        inputs=values.inputs([Path(bundle.place(f)) for f in sweep.inputs], files, sweep.shape),
        attrs={name: values.attribute(text) for name, text in sweep.attr.items()},
        dims=values.sizes(sweep.dim),
        layouts=sweep.layout,
        load=[bundle.place(file) for file in sweep.load],
        precision=sweep.precision or "native",
        skip_passes=values.names(sweep.no_pass),
        on_cpu=values.names(sweep.on_cpu),
        what_if=False,
    )
    if sweep.l3_plan:
        options["l3_plan"] = sweep.l3_plan
    if spec.host.cpu.lower() not in builtin_names():
        host = spec.host.model_copy(update={"cpu": bundle.place(spec.host.cpu)})
        spec = spec.model_copy(update={"host": host})
    target = sweep.target if sweep.target.isidentifier() else bundle.place(sweep.target)
    return runner.estimate(target, spec, **options)


def _failure(message: str, otherwise: str) -> Outcome:
    return Outcome(
        DOES_NOT_FIT if any(words in message for words in _TOO_LARGE) else otherwise, message
    )


def _outcome(report: Report) -> Outcome:
    if report.stopped_by:  # its figures are of only a part of the job
        first = report.errors[0]
        return _failure(f"{first.kind}: {first.message} {report.stopped_by}", FINDINGS)
    items = (report.model.batch if report.model else None) or 1
    figures: dict[str, float | str] = {
        "latency_us": report.latency_us,
        "latency_low_us": report.latency_range_us[0],
        "latency_high_us": report.latency_range_us[1],
        "latency_basis": report.latency_basis,
    }
    if report.latency_us:
        figures["throughput_per_s"] = items / report.latency_us * 1e6
    for name in {"gm", "l3"} & report.memory.keys():
        figures[f"{name}_peak_bytes"] = report.memory[name].peak_bytes
        figures[f"{name}_traffic_bytes"] = report.memory[name].traffic_bytes
    problems = [f"{each.kind}: {each.message}" for each in report.errors[:1]]
    return Outcome(FINDINGS if problems else OK, "".join(problems), figures)
