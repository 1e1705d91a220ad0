"""Reading CSVs of measured latencies."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Literal, TypeAlias

from xpusim.configs.errors import suggest
from xpusim.configs.kernel_figures import Family
from xpusim.memory.errors import InvalidArgument

MAX_FILE_BYTES = 64 * 2**20
Schema: TypeAlias = Family | Literal["model"]
SHAPE_COLUMNS: dict[Schema, tuple[str, ...]] = {
    "gemm": ("batch", "m", "n", "k", "trans_a", "trans_b"),
    "convolution": ("n", "c", "h", "w", "k", "r", "s", "pad_h", "pad_w", "stride_h", "stride_w"),
    "memory_bound": ("op", "rows", "cols"),
    "model": ("model", "batch", "image_size_or_seq"),
}
_FLAGS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Row:
    """One measurement. `cells` are as in the file, and `values` are by lower-case column name."""

    family: Schema
    where: str
    cells: Sequence[str]
    values: Mapping[str, str]

    def text(self, column: str) -> str:
        return self.values.get(column, "").lower()

    def integer(self, column: str, least: int = 1) -> int:
        digits = _FLAGS.get(self.text(column), self.text(column)).removesuffix(".0")
        if not (digits.isdecimal() and len(digits) < 16 and int(digits) >= least):
            raise InvalidArgument(
                f"{column} is '{self.values[column]}'; "
                f"write a whole number from {least} up, in digits alone."
            )
        return int(digits)

    @property
    def latency_us(self) -> float | None:
        """None unless it is a positive number: such a row is predicted but not scored."""
        try:
            latency = float(self.text("latency_us"))
        except ValueError:
            return None
        return latency if isfinite(latency) and latency > 0 else None


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str]
    rows: Sequence[Row]


def read_tables(paths: Sequence[Path]) -> list[Table]:
    """The CSVs among these files and folders, known by their columns.

    A table of whole models is slow to predict, and is read only where it is named.
    """
    tables = []
    for path in paths:
        files = (
            sorted(f for f in path.iterdir() if f.suffix.lower() == ".csv")
            if path.is_dir()
            else [path]
        )
        tables += [table for file in files if (table := _read_table(file, required=file is path))]
    if not any(table.rows for table in tables):
        raise InvalidArgument(
            f"No kernel measurements are in {', '.join(map(str, paths))}. {_schemas()}"
        )
    return tables


def read_records(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """A CSV's header, and its other non-blank records with their line numbers."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidArgument(f"{path} is over 64 MiB; split it.")
        return parse_records(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, csv.Error):
        raise InvalidArgument(f"{path} is not a UTF-8 CSV file; save it as one.") from None


def parse_records(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    lines = io.StringIO(text, newline="").readlines()
    first = next((line for line in lines if line.strip()), "")
    reader = csv.reader(lines, delimiter=max(",;\t", key=first.count), skipinitialspace=True)
    records = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    return (records[0][1], records[1:]) if records else ([], [])


def by_column(header: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    return {name.strip().lower(): cell.strip() for name, cell in zip(header, cells, strict=False)}


def _read_table(path: Path, required: bool) -> Table | None:
    header, records = read_records(path)
    names = [name.strip().lower() for name in header if name.strip()]
    family = max(SHAPE_COLUMNS, key=lambda each: len(set(SHAPE_COLUMNS[each]) & set(names)))
    missing = [name for name in ("dtype", *SHAPE_COLUMNS[family]) if name not in names]
    if family == "model" and not required:
        return None
    if len(missing) > len(SHAPE_COLUMNS[family]) // 2 + 1:
        # Other tables, such as that of the devices, live beside these.
        if required or path.stem.lower() in ("gemm", "conv2d", "memory_bound"):
            raise InvalidArgument(
                f"The first line of {path} is not a header of measurements. {_schemas()}"
            )
        return None
    if missing:
        raise InvalidArgument(
            f"{path} lacks the column '{missing[0]}'. {suggest(missing[0], names)}"
        )
    for name in {name for name in names if names.count(name) > 1}:
        raise InvalidArgument(f"{path} has two columns called '{name}'; keep one.")
    rows = []
    for line, cells in records:
        if "".join(cells[len(header) :]).strip():
            raise InvalidArgument(
                f"{path}:{line} has {len(cells)} cells, but the header has {len(header)}."
            )
        cells = (cells + [""] * len(header))[: len(header)]
        row = Row(family, f"{path}:{line}", cells, by_column(header, cells))
        if not row.text("dtype"):
            raise InvalidArgument(f"{row.where}: dtype is empty; give one, such as float16.")
        rows.append(row)
    return Table(path, header, rows)


def _schemas() -> str:
    choices = "; or ".join(", ".join(columns) for columns in SHAPE_COLUMNS.values())
    return f"A table has the columns source, device, dtype and latency_us, and: {choices}."
