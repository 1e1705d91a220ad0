"""Predicting measured rows through the same path as `xpusim estimate`."""

import csv
import io
from collections.abc import Iterator, Sequence

from xpusim import runner
from xpusim.configs import DeviceSpec
from xpusim.reports.spreadsheet import as_cell, as_cell_or_number
from xpusim.studies.experiments import Rigs, blaming, experiment_for
from xpusim.studies.measurements import Row, Table
from xpusim.studies.scores import Prediction

_ADDED = ("predicted_us", "low_us", "high_us")


def predict(table: Table, rigs: Rigs) -> Iterator[Prediction]:
    for row in table.rows:
        with blaming(row):
            yield _predict(row, rigs.spec(row, table.path.parent))


def _predict(row: Row, spec: DeviceSpec) -> Prediction:
    if row.family == "model":
        from xpusim.studies.whole_models import predict_model  # kernels need no onnx

        return predict_model(row, spec)
    job = experiment_for(row)
    report = runner.estimate(job.operator, spec, inputs=job.inputs, attrs=job.attrs, checks=False)
    return Prediction(row, spec.name, report.latency_us, *report.latency_range_us)


def with_predictions(table: Table, predictions: Sequence[Prediction]) -> str:
    """The table again, rows in order, with the predictions in place of any earlier ones."""
    kept = [i for i, name in enumerate(table.header) if name.strip().lower() not in _ADDED]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*(as_cell(table.header[i]) for i in kept), *_ADDED])
    for each in predictions:
        cells = (as_cell_or_number(each.row.cells[i]) for i in kept)
        writer.writerow([*cells, each.predicted_us, each.low_us, each.high_us])
    return text.getvalue()
