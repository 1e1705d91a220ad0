"""A sweep's results as rows of text, and the CSV that keeps them as they arrive."""

import csv
import io
import os
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeAlias

from xpusim.memory.errors import InvalidArgument
from xpusim.reports.console import plain
from xpusim.reports.spreadsheet import as_cell_or_number
from xpusim.runner import outputs

SCHEMA_VERSION = 1
OK, DOES_NOT_FIT, FINDINGS, ERROR = "ok", "does-not-fit", "findings", "error"
_FIGURES = (
    "latency_us",
    "latency_low_us",
    "latency_high_us",
    "latency_basis",
    "throughput_per_s",
    "gm_peak_bytes",
    "l3_peak_bytes",
    "gm_traffic_bytes",
    "l3_traffic_bytes",
    "watts",
    "throughput_per_watt",
    "price",
    "throughput_per_price",
)
_LAST = ("status", *_FIGURES, "message", "point", "schema_version")
RESERVED = ("device", *_LAST)

Row: TypeAlias = dict[str, str]


class Outcome(NamedTuple):
    status: str
    message: str = ""
    figures: Mapping[str, float | str] = {}


def header(varied: Iterable[str]) -> list[str]:
    return ["device", *map(_cell, varied), *_LAST]


def make_row(
    columns: Sequence[str],
    point_id: str,
    given: Mapping[str, str],
    outcome: Outcome,
    costs: Mapping[str, float | None],
) -> Row:
    """`costs` has the device's `watts` and `price`, where they are known."""
    cells: dict[str, object] = {**given, **outcome.figures}
    throughput = outcome.figures.get("throughput_per_s")
    for name, cost in costs.items():
        if cost:
            cells[name] = f"{cost:.12g}"
            if isinstance(throughput, float):
                cells[f"throughput_per_{name.removesuffix('s')}"] = f"{throughput / cost:.9g}"
    if isinstance(throughput, float):
        cells["throughput_per_s"] = f"{throughput:.9g}"
    cells |= {
        "status": outcome.status,
        "message": outcome.message,
        "schema_version": SCHEMA_VERSION,
    }
    row = dict.fromkeys(columns, "") | {_cell(key): _cell(value) for key, value in cells.items()}
    return row | {"point": f"{point_id}-{_checksum(row)}"}


def _cell(value: object) -> str:
    return str(as_cell_or_number(plain(" ".join(str(value).split())).plain))


def _checksum(row: Row) -> str:
    """So that a row that was cut short, or rounded by a spreadsheet, is not taken for a result."""
    cells = "\0".join(text for column, text in row.items() if column != "point")
    return f"{zlib.crc32(cells.encode(errors='replace')):08x}"


def as_csv(lines: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


class Results:
    """Rows by point. With a path, each is on disk as soon as it is added.

    Those that the file already has for these very points are kept, errors apart. If it holds
    anything else, it is first copied to `backup`.
    """

    def __init__(self, path: Path | None, columns: Sequence[str], ids: Collection[str]) -> None:
        self.rows: dict[str, Row] = {}
        self.backup: Path | None = None
        self._path, self._columns, self._ids = path, columns, ids
        self._old = b""
        self._is_open = False
        if path and path.is_file():
            self._take_over(path)

    def add(self, point_id: str, row: Row) -> None:
        self.rows[point_id] = row
        if self._path and not self._is_open:
            self.save()
        elif self._path:
            try:
                with self._path.open("ab") as file:
                    file.write(as_csv([row.values()]).encode(errors="replace"))
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise InvalidArgument(f"Cannot write {self._path}: {error.strerror}.") from None

    def ordered(self) -> list[Row]:
        return [self.rows[each] for each in self._ids if each in self.rows]

    def text(self) -> str:
        return as_csv([self._columns, *(row.values() for row in self.ordered())])

    def save(self) -> None:
        """The whole file anew, in the points' order."""
        if self._path:
            writers = [(self._path, outputs.text_writer(self.text()))]
            if self._old and not self._is_open:
                self.backup = _free_name(self._path)
                writers.insert(0, (self.backup, lambda file: file.write(self._old)))
            outputs.write_all(writers)
            self._is_open = True

    def _take_over(self, path: Path) -> None:
        from xpusim.studies.measurements import read_records

        try:
            first, records = read_records(path)
        except InvalidArgument:
            first, records = ["unreadable"], []
        names = [name.strip().lower() for name in first]
        if "schema_version" in names and "point" in names:
            position = names.index("schema_version")
            versions = {cells[position] for _, cells in records if len(cells) > position}
            if any(v.isdecimal() and int(v) > SCHEMA_VERSION for v in versions):
                raise InvalidArgument(
                    f"{path} is from a newer xpusim; upgrade, or name another --out."
                )
        is_ours = names == [name.lower() for name in self._columns]
        foreign = bool(first) and not is_ours
        for number, (_, cells) in enumerate(records if is_ours else (), start=1):
            row = dict(zip(self._columns, cells, strict=False))
            point_id, _, checksum = row.get("point", "").partition("-")
            if point_id in self._ids and checksum == _checksum(row):
                if row["status"] != ERROR:
                    self.rows[point_id] = row
            elif number < len(records) or (len(cells) == len(self._columns) and cells[-1]):
                foreign = True  # but the last may be one that a kill cut short
        if foreign:
            self._old = path.read_bytes()


def _free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.old{n or ''}{path.suffix}") for n in count())
    return next(name for name in names if not name.exists())
