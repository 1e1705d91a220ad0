"""The changes to a model's options that are priced by planning it again."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from xpusim.memory.dtypes import DType, bfloat16, float16, int8
from xpusim.models.files import Declared
from xpusim.models.graph import Value
from xpusim.models.passes.quantising import SCHEMES
from xpusim.models.program import Program
from xpusim.reports.overview_waits import Diagnosis
from xpusim.reports.schema import microseconds
from xpusim.reports.schema_overview import ChangeReport
from xpusim.runner import model_inputs
from xpusim.runner.options import Options
from xpusim.sim.machine import describe
from xpusim.sim.trace import Launch
from xpusim.sim.work import Convolution, Gemm

_BATCH_FACTOR = 8
# The share of the time that a batch pays only once, above which a larger one is tried.
_PAID_ONCE = 0.3
# Each plan takes about as long as the estimate did.
_MOST_PLANS = 2
_CHECK_ACCURACY = "check the accuracy with `run --layer-errors`"


@dataclass(frozen=True)
class ModelChanges:
    """`seconds` gives the latency with some options changed and these inputs, if that can run."""

    program: Program
    declared: Mapping[str, Declared]
    inputs: Mapping[str, Value]
    seconds: Callable[[Options, Mapping[str, Value]], float | None]

    def priced(self, found: Diagnosis) -> Iterator[ChangeReport]:
        trials = [*self._undone(), *self._precision(found), *self._batch(found)]
        for trial in trials[:_MOST_PLANS]:
            inputs, items = self.inputs, trial.items
            if items > 1:
                batch = model_inputs.batch_of(inputs) * items
                inputs = model_inputs.with_batch(inputs, self.declared, batch)
            if (seconds := self.seconds(trial.options, inputs)) is not None:
                saved = found.scope.latency_us - microseconds(seconds / items)
                change = found.change(
                    trial.kind, trial.text, saved, option=trial.option, priced_by="estimate"
                )
                change.caveat = _CHECK_ACCURACY if trial.kind == "precision" else ""
                if items > 1:
                    change.saves_us = round(change.saves_us / (self.program.batch or 1), 6)
                    change.of = "for each item"
                yield change

    def _undone(self) -> Iterator["_Trial"]:
        """What the user has switched off."""
        settings = self.program.settings
        if settings.skipped:
            yield _Trial(
                "passes", "Switching every pass on", "without --no-pass", Options(no_pass=())
            )
        if settings.l3_plan != "best" and self.program.recorder.spec.kind == "xpu":
            text = "Letting the planner choose which tensors stay in the on-chip L3 memory"
            yield _Trial("l3_plan", text, "--l3-plan best", Options(l3_plan="best"))

    def _precision(self, found: Diagnosis) -> Iterator["_Trial"]:
        """The next narrower type that the device multiplies."""
        machine = describe(self.program.recorder.spec)
        engine, bits = machine.matrix or machine.vector, self._product_bits()
        half: DType | None = next(filter(engine.supports, (float16, bfloat16)), None)
        precision = self.program.settings.precision
        if precision in SCHEMES or (bits and bits < 16):
            return
        if half and bits != 16 and precision in ("native", "float32"):
            yield _precision_trial(f"Running in {half}", half.name)
        elif not bits:
            return
        elif engine.supports(int8):
            yield _precision_trial("Quantising to 8-bit integers", "int8")
        elif found.share("weights") >= _PAID_ONCE:
            yield _precision_trial("Storing the weights in 8 bits", "w8a16")

    def _product_bits(self) -> int | None:
        """Those of the type in which most of the bytes of its products' weights are kept."""
        sizes = Counter[int]()
        for task in (each.task for each in self.program.trace.events if type(each) is Launch):
            if isinstance(work := task.work, Gemm):
                sizes[work.stored_b.bits] += work.k * work.n
            elif isinstance(work, Convolution):
                sizes[work.dtype.bits] += work.channels * work.filters // work.groups
        return max(sizes, key=sizes.__getitem__, default=None)

    def _batch(self, found: Diagnosis) -> Iterator["_Trial"]:
        batch = self.program.batch
        leading = {
            (self.declared[name].dims or [None])[0]
            for name, each in self.inputs.items()
            if each.ndim > 1
        }
        if not batch or len(leading) > 1 or found.share("launches", "weights", "host") < _PAID_ONCE:
            return
        if isinstance(name := leading.pop(), str):
            larger = batch * _BATCH_FACTOR
            text = f"A batch of {larger:,} instead of {batch:,}"
            yield _Trial("batch", text, f"--dim {name}={larger}", Options(), _BATCH_FACTOR)


@dataclass(frozen=True)
class _Trial:
    """Other options, for `items` times the batch."""

    kind: str
    text: str
    option: str
    options: Options
    items: int = 1


def _precision_trial(text: str, name: str) -> _Trial:
    return _Trial("precision", text, f"--precision {name}", Options(precision=name))
