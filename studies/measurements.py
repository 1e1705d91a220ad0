"""Reading CSVs of measured latencies."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from math import isfinite
from pathlib import Path
from unicodedata import normalize

from xpusim.configs.errors import suggest
from xpusim.memory.errors import InvalidArgument
from xpusim.studies import numerals, schemas
from xpusim.studies.schemas import SHAPE_COLUMNS as SHAPE_COLUMNS
from xpusim.studies.schemas import Schema as Schema

MAX_FILE_BYTES = 64 * 2**20
MAX_TITLE_LINES = 50
_DELIMITERS = ",;\t"
_FLAGS = {"true": "1", "false": "0"}
# What spreadsheets and data frames write where there is no value.
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")
_Records = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Row:
    """One measurement. `cells` are in the file's order, and `values` by lower-case column name.

    `obstacle` says why nothing can predict it, where its table already shows that.
    """

    family: Schema
    where: str
    cells: Sequence[str]
    values: Mapping[str, str]
    obstacle: str = ""

    def text(self, column: str) -> str:
        return self.values.get(column, "").lower()

    def is_blank(self, column: str) -> bool:
        return self.text(column) in _BLANKS

    def integer(self, column: str, least: int = 1, default: int | None = None) -> int:
        if default is not None and self.text(column) in _BLANKS:
            return default
        digits = _FLAGS.get(self.text(column), self.text(column))
        if not (digits.isdecimal() and len(digits) < 16 and int(digits) >= least):
            raise InvalidArgument(
                f"{column} is '{self.values.get(column, '')}'; "
                f"write a whole number from {least} up, in digits alone."
            )
        return int(digits)

    @property
    def dtype(self) -> str:
        if not self.text("dtype"):
            raise InvalidArgument("dtype is empty; give one, such as float16.")
        return self.text("dtype")

    @property
    def measure(self) -> str:
        """The column of its main measurement."""
        return schemas.measures(self.family)[0]

    @property
    def latency_us(self) -> float | None:
        return self.measured("latency_us")

    def measured(self, column: str | None = None) -> float | None:
        """None unless it is a positive number: such a row is predicted but not scored."""
        try:
            value = float(self.text(column or self.measure))
        except ValueError:
            return None
        return value if isfinite(value) and value > 0 else None

    @property
    def measurement_problem(self) -> str | None:
        """What is wrong with a measurement that is neither blank nor a positive number."""
        for column in schemas.measures(self.family):
            if not (self.measured(column) or self.text(column) in _BLANKS):
                unit = "microseconds" if column in schemas.TIMES else "bytes"
                unit = "watts" if column in schemas.WATTS else unit
                return (
                    f"{self.where}: {column} is '{self.values[column]}'; "
                    f"write a positive number of {unit} with no unit, or leave it blank."
                )
        return None


@dataclass(frozen=True)
class Table:
    """`notes` say what had to be assumed to read it."""

    path: Path
    header: Sequence[str]
    rows: Sequence[Row]
    notes: Sequence[str] = ()


def read_tables(paths: Sequence[Path], whole_runs: bool = False) -> list[Table]:
    """The CSVs among these files and folders, known by their columns.

    Without `whole_runs`, a table of models, steps, peak memory or power is read only if named.
    """
    found = (_read_table(file, file in paths, whole_runs) for file in csv_files(paths))
    tables = [table for table in found if table]
    if not any(table.rows for table in tables):
        raise InvalidArgument(
            f"No kernel measurements are in {', '.join(map(str, paths))}. "
            + schemas.describe_tables()
        )
    return tables


def csv_files(paths: Sequence[Path]) -> list[Path]:
    """These files, and the CSVs in these folders, once each."""
    files: list[Path] = []
    for path in paths:
        inside = (
            (file for file in path.iterdir() if file.suffix.lower() == ".csv")
            if path.is_dir()
            else [path]
        )
        files += sorted(inside)
    return list(dict.fromkeys(files))


def read_records(path: Path) -> tuple[list[str], _Records]:
    """A CSV's header, and the non-blank records below it with their line numbers."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidArgument(f"{path} is over 64 MiB; split it.")
        return parse_records(path.read_bytes().decode("utf-8-sig"), schemas.KNOWN_COLUMNS)
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, csv.Error):
        raise InvalidArgument(f"{path} is not a UTF-8 CSV file; save it as one.") from None


def parse_records(text: str, columns: Collection[str] = ()) -> tuple[list[str], _Records]:
    """The header is the first of the top lines to name the most `columns`; titles are above it."""
    lines = io.StringIO(text, newline="").readlines()
    top = list(islice((i for i, line in enumerate(lines) if line.strip()), MAX_TITLE_LINES + 1))
    # Excel's way to name the delimiter.
    stated = re.match(r'"?sep=([,;|\t])', lines[top[0]], re.IGNORECASE) if top else None
    delimiters, top = (stated[1], top[1:]) if stated else (_DELIMITERS, top)
    if not top:
        return [], []

    def named(index: int) -> int:
        cells = re.split(f"[{re.escape(delimiters)}]", lines[index])
        return len({column_name(cell.strip().strip('"')) for cell in cells} & set(columns))

    start = max(top, key=named)
    delimiter = max(delimiters, key=lines[start].count)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    records = [(start + reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    return (records[0][1], records[1:]) if records else ([], [])


def column_name(heading: str) -> str:
    """`Latency (us)` is `latency_us`."""
    return "_".join(re.findall(r"[^\W_]+", _plain(heading).lower().replace("\u03bc", "u")))


def by_column(header: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    return {column_name(name): cell.strip() for name, cell in zip(header, cells, strict=False)}


def _plain(cell: str) -> str:
    """Full-width letters and digits, and special spaces, become the ordinary ones."""
    return normalize("NFKC", cell).strip()


def _read_table(path: Path, required: bool, whole_runs: bool) -> Table | None:
    header, records = read_records(path)
    names = [column_name(name) for name in header]
    form = _form_of(path, list(filter(None, names)), required, whole_runs)
    if form is None:
        return None
    lines: _Records = []
    for line, cells in records:
        if "".join(cells[len(header) :]).strip():
            raise InvalidArgument(
                f"{path}:{line} has {len(cells)} cells, but the header has {len(header)}; "
                "quote a cell that holds the separator, or write its number with a decimal point."
            )
        if cells != header:  # files that were joined repeat it
            lines.append((line, (cells + [""] * len(header))[: len(header)]))
    notes = _respell_numbers(path, names, lines)
    rows = []
    for line, cells in lines:
        values = dict(zip(names, map(_plain, cells), strict=True))
        family, values, obstacle = schemas.interpret(form, values)
        rows.append(Row(family, f"{path}:{line}", cells, values, obstacle))
    return Table(path, header, rows, notes)


def _form_of(
    path: Path, names: Sequence[str], required: bool, whole_runs: bool
) -> schemas.Form | None:
    """None for one of the other tables that live beside these, such as that of the devices."""
    form, columns = schemas.nearest_form(names)
    missing = [name for name in ("dtype", *columns) if name not in names]
    if (
        form in (*schemas.WHOLE_RUNS, *schemas.POWER_TABLES)
        and not required
        and (missing or not whole_runs)
    ):
        return None
    if len(missing) > len(columns) // 2 + 1:
        if required or path.stem.lower() in ("gemm", "conv2d", "memory_bound"):
            raise InvalidArgument(
                f"The top of {path} is not a header of measurements. {schemas.describe_tables()}"
            )
        return None
    if missing:
        raise InvalidArgument(
            f"{path} lacks the column '{missing[0]}'. {suggest(missing[0], names)}"
        )
    for name in {name for name in names if names.count(name) > 1}:
        raise InvalidArgument(f"{path} has two columns called '{name}'; keep one.")
    return form


def _respell_numbers(path: Path, names: Sequence[str], records: _Records) -> list[str]:
    """Rewrite sizes and latencies in plain digits, and return a note of any that were in doubt.

    A number with two readings takes the decimal mark that the file's other numbers show.
    """
    fractional = {*schemas.TIMES, *schemas.WATTS}
    columns = [i for i, name in enumerate(names) if name in schemas.WHOLE_NUMBERS | fractional]
    numbers = [
        (line, cells, i, numerals.readings(_plain(cells[i]), whole=names[i] not in fractional))
        for line, cells in records
        for i in columns
        if not cells[i].isdecimal()
    ]
    marks, notes = numerals.decimal_marks(number for *_, number in numbers), []
    for line, cells, i, number in numbers:
        if len(set(number.values())) > 1:
            doubt = f"{path}:{line}: {names[i]} is '{cells[i].strip()}'"
            if len(marks) == 1:
                number = {mark: number[mark] for mark in marks}
            elif not marks and names[i] in fractional and "," not in _plain(cells[i]):
                number = {".": number["."]}
                notes.append(f"{doubt}; its point is taken as a decimal point.")
            else:
                raise InvalidArgument(
                    f"{doubt}, which may mean {' or '.join(number.values())}; write the file's "
                    "numbers with decimal points and no thousands separators."
                )
        cells[i] = next(iter(number.values()), cells[i])
    return notes[:1]
