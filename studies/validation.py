"""Predicting measured rows through the same path as `xpusim estimate`."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from xpusim import runner
from xpusim.configs import DeviceSpec, XpusimError
from xpusim.devices import Context
from xpusim.memory.errors import InvalidArgument
from xpusim.reports.spreadsheet import as_cell, as_cell_or_number
from xpusim.studies.collectives import predict_collective
from xpusim.studies.experiments import Rigs, blaming, experiment_for, transfer_for
from xpusim.studies.measurements import Row, Table, column_name
from xpusim.studies.schemas import WHOLE_RUNS, measures
from xpusim.studies.scores import Prediction

_LATENCY = ("predicted_us", "low_us", "high_us")
# Measured beside the latency in tables of operations. Nothing predicts them, so they stay blank.
_OTHER_MEASURES = ("ttft_us", "tpot_us", "watts")


class Unpredicted(NamedTuple):
    row: Row
    reason: str


def predict(
    table: Table, rigs: Rigs, unpredicted: list[Unpredicted] | None = None
) -> Iterator[Prediction]:
    """A row that cannot be predicted is added to `unpredicted`, or without that list raises."""
    for row in table.rows:
        with blaming(row):
            try:
                if row.obstacle:
                    raise InvalidArgument(row.obstacle)
                yield _predict(row, rigs, table.path.parent)
            except XpusimError as error:
                if unpredicted is None:
                    raise
                unpredicted.append(Unpredicted(row, str(error.args[0])))


def _predict(row: Row, rigs: Rigs, folder: Path) -> Prediction:
    if row.family in WHOLE_RUNS:
        from xpusim.studies.whole_models import predict_whole  # kernels need no onnx

        return predict_whole(row, rigs, folder)
    spec = rigs.spec(row, folder)
    if row.family == "host_copy":
        return _predict_host_copy(row, spec)
    if row.family == "collective":
        return predict_collective(row, spec, folder)
    job = experiment_for(row)
    report = runner.estimate(job.operator, spec, inputs=job.inputs, attrs=job.attrs, checks=False)
    return Prediction(row, spec.name, report.latency_us, *report.latency_range_us)


def _predict_host_copy(row: Row, spec: DeviceSpec) -> Prediction:
    work = transfer_for(row)
    if spec.kind == "cpu":
        raise InvalidArgument(f"{spec.name} is a CPU, which has no link to a host.")

    def copy(ctx: Context) -> None:
        on_host = (ctx.pinned_host if work.pinned else ctx.host).empty(work.nbytes, "uint8")
        ends = [ctx.empty(work.nbytes, "uint8"), on_host]
        ctx.copy(*(ends if work.direction == "to_device" else ends[::-1]), blocking=work.blocking)

    report = runner.estimate(copy, spec, checks=False)
    # A report ends with its last launch, but a blocking call lasts until the host learns of that.
    wait_us = work.blocking * spec.launch.wait * 1e6
    estimates = (report.latency_us, *report.latency_range_us)
    return Prediction(row, spec.name, *(round(us + wait_us, 6) for us in estimates))


def with_predictions(table: Table, predictions: Sequence[Prediction]) -> str:
    """The table again, rows in order, with the predictions in place of any earlier ones."""
    names = [column_name(name) for name in table.header]
    blank = [f"predicted_{name}" for name in _OTHER_MEASURES if {name, "op", "bytes"} <= set(names)]
    measured = measures(table.rows[0].family if table.rows else "other")
    others = [name for name in measured if name != "latency_us"]
    is_timed = len(others) < len(measured)
    added = [*_LATENCY * is_timed, *(f"predicted_{name}" for name in others)]
    kept = [i for i, name in enumerate(names) if name not in (*added, *blank)]
    figures = {
        p.row.where: [*(p.predicted_us, p.low_us, p.high_us) * is_timed, *map(p.figure, others)]
        for p in predictions
    }
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*(as_cell(table.header[i]) for i in kept), *added, *blank])
    for row in table.rows:
        cells = (as_cell_or_number(row.cells[i]) for i in kept)
        writer.writerow([*cells, *figures.get(row.where, [""] * len(added)), *[""] * len(blank)])
    return text.getvalue()
