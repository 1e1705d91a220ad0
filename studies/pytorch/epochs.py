"""A measured epoch of training under a power limit, as so many simulated steps."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from xpusim.configs import DeviceSpec
from xpusim.memory.errors import InvalidArgument
from xpusim.reports.schema import microseconds
from xpusim.runner import VirtualCard
from xpusim.sim.energy import run_energy
from xpusim.sim.placing import on_device
from xpusim.sim.timeline import Timeline, schedule
from xpusim.sim.trace import Trace
from xpusim.sim.trust import overall_trust
from xpusim.studies.measurements import Row
from xpusim.studies.power_tables import at_limit
from xpusim.studies.pytorch.libraries import library
from xpusim.studies.pytorch.network import Network
from xpusim.studies.pytorch.prediction import as_bad_input
from xpusim.studies.pytorch.runs import ModelRun, model_run
from xpusim.studies.scores import Prediction


class DataSet(NamedTuple):
    """`size` is an image's side or a sequence's tokens."""

    samples: int
    size: int


# A table gives neither. The lengths of text are those that fine-tuning scripts usually pad to.
DATA_SETS = {
    "imagenet": DataSet(1_281_167, 224),
    "cifar100": DataSet(50_000, 32),
    "squad": DataSet(87_599, 384),
    "sentiment140": DataSet(1_600_000, 128),
}


class _Job(NamedTuple):
    """A spec is told by its identity, since its table of origins cannot be hashed."""

    run: ModelRun
    spec: DeviceSpec

    def __hash__(self) -> int:
        return hash((self.run, id(self.spec)))


def predict_epoch(row: Row, spec: DeviceSpec, folder: Path) -> Prediction:
    trace = on_device(recorded_step(row, spec, folder), at_limit(spec, row))
    timeline = timed_part(schedule(trace))
    joules = sum(each.joules for each in run_energy(trace, timeline).values())
    trust = overall_trust(trace.spec, timeline)
    seconds = timeline.seconds * _data_set(row).samples / row.integer("batch")
    times = (microseconds(seconds * factor) for factor in (1, trust.low, trust.high))
    return Prediction(row, spec.name, *times, others={"watts": round(joules / timeline.seconds, 3)})


def recorded_step(row: Row, spec: DeviceSpec, folder: Path) -> Trace:
    dtype = "float32" if row.text("dtype") == "unknown" else row.dtype
    assumed = {"dtype": dtype, "image_size_or_seq": str(_data_set(row).size)}
    return _recorded(_Job(model_run(replace(row, values={**row.values, **assumed}), folder), spec))


def timed_part(timeline: Timeline) -> Timeline:
    """From a loop's first event to its last, without the setting up before it."""
    first, *_, last = (each for each in timeline.milestones if each.milestone.kind == "event")
    own = slice(first.launches, last.launches)
    part = timeline.part(own, timeline.time_at(first), timeline.time_at(last))
    return replace(part, host_seconds=last.host_seconds - first.host_seconds)


def _data_set(row: Row) -> DataSet:
    if (found := DATA_SETS.get(row.text("dataset"))) is None:
        raise InvalidArgument(
            f"The table does not give the size of a sample of '{row.text('dataset')}', and xpusim "
            f"knows only those of {', '.join(DATA_SETS)}."
        )
    return found


# The rows of one job under several limits lie together.
@lru_cache(maxsize=1)
def _recorded(job: _Job) -> Trace:
    card = VirtualCard(job.spec, values=False, checks="off")
    from xpusim.studies.pytorch import loops

    with as_bad_input(job.run.model), loops.tf32_as_in(job.run.precision):
        network = _network(job.run)
        with card:
            loops.train(network, job.run)
    return card.trace()


def _network(run: ModelRun) -> Network:
    from xpusim.studies.pytorch import catalogue, hugging_face, shufflenet

    if run.model.lower() == "shufflenetv2":
        return shufflenet.build()
    if run.model.lower() == "bert_base_uncased":
        # Two scores for each token stand for either task's head, whose work is negligible.
        config = library("transformers").BertConfig(architectures=["BertForTokenClassification"])
        return hugging_face.build(run, config)
    return catalogue.build(run)
