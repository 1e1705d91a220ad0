"""A sweep's results as rows of text, and the CSV that keeps them as they arrive."""

import csv
import io
import os
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count, zip_longest
from pathlib import Path
from typing import NamedTuple, TypeAlias

from xpusim.memory.errors import InvalidArgument
from xpusim.reports.console import plain
from xpusim.reports.spreadsheet import as_cell_or_number
from xpusim.runner import outputs
from xpusim.studies.measurements import parse_records

SCHEMA_VERSION = 1
OK, DOES_NOT_FIT, FINDINGS, ERROR = "ok", "does-not-fit", "findings", "error"
# A server whose requests arrive faster than it answers them.
OVERLOADED = "overloaded"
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
_ENERGY = ("joules", "joules_per_item", "mean_watts", "energy_basis")
_LAST = ("status", *_FIGURES, *_ENERGY, "product_types", "message", "point", "schema_version")
RESERVED = ("device", *_LAST)
# Only a language model's sweep has these. Its percentiles are given under a rate of requests.
SERVING_COLUMNS = (
    *("ttft_us", "tpot_us", "ttft_p99_us", "tpot_p99_us", "latency_p99_us"),
    "largest_batch",
)
_MAX_CELL = 2000

Row: TypeAlias = dict[str, str]


class Outcome(NamedTuple):
    """`opened` has the files that the point's scripts read. `cards` multiply a price and watts."""

    status: str
    message: str = ""
    figures: Mapping[str, float | str] = {}
    opened: frozenset[Path] = frozenset()
    cards: int = 1


def header(varied: Iterable[str], is_serving: bool = False) -> list[str]:
    at = _LAST.index("message")
    return ["device", *map(_cell, varied), *_LAST[:at], *SERVING_COLUMNS * is_serving, *_LAST[at:]]


def make_row(
    columns: Sequence[str],
    point_id: str,
    given: Mapping[str, str],
    outcome: Outcome,
    watts: float | None,
    price: float | None,
) -> Row:
    cells: dict[str, object] = {**given, **outcome.figures}
    watts, price = (each and each * outcome.cards for each in (watts, price))
    cells |= {key: f"{cost:.12g}" for key, cost in (("watts", watts), ("price", price)) if cost}
    if throughput := float(outcome.figures.get("throughput_per_s", 0)):
        for unit, cost in (("s", 1), ("watt", watts), ("price", price)):
            if cost:
                cells[f"throughput_per_{unit}"] = f"{throughput / cost:.9g}"
    cells |= {
        "status": outcome.status,
        "message": outcome.message,
        "schema_version": SCHEMA_VERSION,
    }
    row = dict.fromkeys(columns, "") | {_cell(key): _cell(value) for key, value in cells.items()}
    return row | {"point": f"{point_id}-{_checksum(row)}"}


def _cell(value: object) -> str:
    """One line of text that can be saved, and that no spreadsheet will run."""
    text = " ".join(str(value).split())[:_MAX_CELL].strip().encode(errors="replace").decode()
    return str(as_cell_or_number(plain(text).plain))


def _checksum(row: Row) -> str:
    """So that a row that was cut short, or rounded by a spreadsheet, is not taken for a result."""
    cells = "\0".join(text for column, text in row.items() if column != "point")
    return f"{zlib.crc32(cells.encode()):08x}"


def _as_csv(lines: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


class Results:
    """Rows by point. With a path, each is on disk as soon as it is added.

    Those that the file already has for these very points are kept, errors apart. If it holds
    anything else when it is written anew, it is first copied to one of the `backups`. While
    `is_held`, only `save` writes.
    """

    def __init__(self, path: Path | None, columns: Sequence[str], ids: Collection[str]) -> None:
        self.rows: dict[str, Row] = {}
        self.backups: list[Path] = []
        self.path, self._columns, self._ids = path, columns, ids
        # What the file may hold and be replaced with nothing lost.
        self._accounted_for = bytearray()
        self._is_open = self.is_held = False
        if path:
            self._take_over(path)

    def add(self, point_id: str, row: Row) -> None:
        self.rows[point_id] = row
        if self.is_held:
            return
        if self.path and not self._is_open:
            self.save()
        elif self.path:
            line = _as_csv([row.values()]).encode()
            self._accounted_for += line
            try:
                with self.path.open("ab") as file:
                    file.write(line)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise InvalidArgument(f"Cannot write {self.path}: {error.strerror}.") from None

    def ordered(self) -> list[Row]:
        return [self.rows[each] for each in self._ids if each in self.rows]

    def text(self) -> str:
        return _as_csv([self._columns, *(row.values() for row in self.ordered())])

    def save(self) -> None:
        """The whole file anew, in the points' order."""
        if not self.path:
            return
        text, old = self.text(), _read(self.path)
        backups = [_free_name(self.path)] if old and old != self._accounted_for else []
        copies: list[tuple[Path, outputs.Writer]] = [
            (backup, lambda file: file.write(old)) for backup in backups
        ]
        outputs.write_all([*copies, (self.path, outputs.text_writer(text))])
        self.backups += backups
        self._accounted_for = bytearray(text.encode())
        self._is_open = True

    def _take_over(self, path: Path) -> None:
        content = _read(path)
        try:
            # A kill can cut a character in two, which must cost only its own row.
            first, records = parse_records(content.decode("utf-8-sig", errors="replace"))
        except csv.Error:
            first, records = ["unreadable"], []
        # Keys that differ only in case, such as m and M, keep their own columns.
        spelt = {key.lower(): key for key in self._columns} | {key: key for key in self._columns}
        names = [spelt.get(name) or spelt.get(name.lower(), name) for name in map(str.strip, first)]
        foreign = bool(first) and list(filter(None, names)) != list(self._columns)
        cut_line = records[-1][0] if records and not content.endswith(b"\n") else None
        for line, cells in records:
            found = dict(zip(names, map(str.strip, cells), strict=False))
            version = found.get("schema_version", "")
            if "point" in found and version.isdecimal() and float(version) > SCHEMA_VERSION:
                raise InvalidArgument(
                    f"{path} is from a newer xpusim; upgrade, or name another --out."
                )
            row = {key: found.get(key, "") for key in self._columns}
            point_id, _, checksum = row["point"].partition("-")
            if point_id in self._ids and checksum == _checksum(row):
                if row["status"] != ERROR:
                    self.rows[point_id] = row
                # Such as a note beside the row, in a column with no name.
                foreign |= any(
                    c.strip() for n, c in zip_longest(names, cells, fillvalue="") if not n
                )
            elif version or line != cut_line:  # a kill can leave half a row
                foreign = True
        if not foreign:
            self._accounted_for = bytearray(content)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None


def _free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.old{n or ''}{path.suffix}") for n in count())
    return next(name for name in names if not os.path.lexists(name))
