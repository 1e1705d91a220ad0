"""A measured row of a PyTorch run, recorded on a virtual card and timed as its source timed it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx

from xpusim.configs import DeviceSpec, XpusimError
from xpusim.configs.errors import suggest
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.support import require_torch
from xpusim.memory.errors import InvalidArgument
from xpusim.reports.schema import microseconds
from xpusim.runner import VirtualCard
from xpusim.sim.timeline import Timeline, schedule
from xpusim.sim.trace import Trace
from xpusim.sim.trust import overall_trust
from xpusim.studies.measurements import Row
from xpusim.studies.pytorch import shapes
from xpusim.studies.pytorch.runs import ModelRun, model_run, passes_run, precision_of
from xpusim.studies.scores import Prediction

# With fewer, no layer's weights would be gathered while another layer computes.
_FEWEST_LAYERS = 2


class Recording(NamedTuple):
    trace: Trace
    peak_bytes: int
    resident_bytes: int


def predict_run(row: Row, spec: DeviceSpec, folder: Path) -> Prediction:
    if row.family == "training" and (run := model_run(row, folder)).cards > 1:
        parts = record_depths(row, spec, folder)
        recording = parts[-1][1]
        timelines = [(weight, schedule(each.trace)) for weight, each in parts]
        (forward, latency), timeline = spread_seconds(run, timelines), timelines[-1][1]
    else:
        recording = record(row, spec, folder)
        timeline = schedule(recording.trace)
        forward, latency = timed_seconds(timeline)
    trust = overall_trust(spec, timeline)
    others = {
        "forward_us": microseconds(forward),
        "peak_bytes": recording.peak_bytes,
        "resident_bytes": recording.resident_bytes,
    }
    times = (microseconds(latency * factor) for factor in (1, trust.low, trust.high))
    return Prediction(row, spec.name, *times, others=others)


def record_depths(row: Row, spec: DeviceSpec, folder: Path) -> list[tuple[float, Recording]]:
    return [(weight, record(row, spec, folder, n)) for n, weight in _depths(model_run(row, folder))]


def _depths(run: ModelRun) -> list[tuple[int | None, float]]:
    """The numbers of layers to run a step with, and the weight of each one's time in the answer.

    Like layers take like times, so two shallow models give the line that a deep one lies on.
    """
    listed = shapes.listed_models(run.folder).get(run.model.lower())
    if listed is None or (shape := shapes.shape_in(listed)).layers <= 2 * _FEWEST_LAYERS:
        return [(None, 1.0)]
    added = 2 if shape.window else 1  # a window may be in every second layer
    beyond = (shape.layers - _FEWEST_LAYERS) / added
    return [(_FEWEST_LAYERS, 1 - beyond), (_FEWEST_LAYERS + added, beyond)]


def spread_seconds(run: ModelRun, timelines: list[tuple[float, Timeline]]) -> tuple[float, float]:
    """Of the first forward pass and the whole step on several cards, from weighted timelines."""
    forward = step = 0.0
    for weight, timeline in timelines:
        start, turn, first_pass, end = _marks(timeline)
        forward += weight * (turn - start)
        step += weight * (end - start + (run.passes - passes_run(run)) * (first_pass - start))
    return forward, step


def record(row: Row, spec: DeviceSpec, folder: Path, depth: int | None = None) -> Recording:
    card = VirtualCard(spec, values=False, checks="off", cards=row.integer("cards", default=1))
    import torch

    from xpusim.studies.pytorch import catalogue, layers, loops

    name = row.text("model")
    with as_bad_input(name), loops.tf32_as_in(precision_of(row)):
        if row.family == "peak_memory" and name in layers.LAYERS:
            with card:
                resident = layers.run(row)
                peak = torch.cuda.max_memory_allocated()
            return Recording(card.trace(), peak, resident)
        if row.family == "peak_memory" and row.text("passes") != "step":
            raise InvalidArgument(
                f"No layer is called '{name}', and a model's passes is 'step'. "
                + suggest(name, layers.LAYERS)
            )
        run = replace(model_run(row, folder), layers=depth)
        network = catalogue.build(run)
        train = loops.train_spread if run.cards > 1 else loops.train
        with card, Patches() as patches:
            if depth:  # only its time is wanted, and holding blocks for other streams is slow
                patches.answer(torch.Tensor, record_stream=None)
            resident = (train if run.trains else loops.infer)(network, run)
            peak = torch.cuda.max_memory_allocated()
    return Recording(card.trace(), peak, resident)


def exported(row: Row, folder: Path) -> onnx.ModelProto:
    """The graph of a timm model, for a device that ran it compiled."""
    require_torch()
    from xpusim.studies.pytorch import catalogue

    # The graph is in float32, and the estimate has its own option for the row's type.
    run = model_run(replace(row, values={**row.values, "dtype": "float32"}), folder)
    with as_bad_input(run.model):
        return catalogue.export(run)


def timed_seconds(timeline: Timeline) -> tuple[float, float]:
    """Of the forward pass, and of all that was timed, from the four events of a loop."""
    start, pause, resume, end = _marks(timeline)
    return pause - start, pause - start + end - resume


def _marks(timeline: Timeline) -> list[float]:
    return [timeline.time_at(e) for e in timeline.milestones if e.milestone.kind == "event"]


@contextmanager
def as_bad_input(model: str) -> Iterator[None]:
    """Whatever a library's model raises concerns one row, and must not stop the others."""
    try:
        yield
    except XpusimError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise InvalidArgument(
            f"{model} does not run with this row's size and settings ({cause})."
        ) from error
