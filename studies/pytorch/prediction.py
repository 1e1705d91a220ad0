"""A measured row of a PyTorch run, recorded on a virtual card and timed as its source timed it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx

from xpusim.configs import DeviceSpec, XpusimError
from xpusim.configs.errors import suggest
from xpusim.frontends.pytorch.support import require_torch
from xpusim.memory.errors import InvalidArgument
from xpusim.reports.schema import microseconds
from xpusim.runner import VirtualCard
from xpusim.sim.timeline import Timeline, schedule
from xpusim.sim.trace import Trace
from xpusim.sim.trust import overall_trust
from xpusim.studies.measurements import Row
from xpusim.studies.pytorch.runs import model_run, precision_of
from xpusim.studies.scores import Prediction


class Recording(NamedTuple):
    trace: Trace
    peak_bytes: int
    resident_bytes: int


def predict_run(row: Row, spec: DeviceSpec, folder: Path) -> Prediction:
    recording = record(row, spec, folder)
    timeline = schedule(recording.trace)
    (forward, latency), trust = timed_seconds(timeline), overall_trust(spec, timeline)
    others = {
        "forward_us": microseconds(forward),
        "peak_bytes": recording.peak_bytes,
        "resident_bytes": recording.resident_bytes,
    }
    times = (microseconds(latency * factor) for factor in (1, trust.low, trust.high))
    return Prediction(row, spec.name, *times, others=others)


def record(row: Row, spec: DeviceSpec, folder: Path) -> Recording:
    card = VirtualCard(spec, values=False, checks="off")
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
        run = model_run(row, folder)
        network = catalogue.build(run)
        with card:
            resident = (loops.train if run.trains else loops.infer)(network, run)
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
    start, pause, resume, end = (
        timeline.time_at(each) for each in timeline.milestones if each.milestone.kind == "event"
    )
    return pause - start, pause - start + end - resume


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
