"""A report as a JSON file."""

import json
from pathlib import Path

from pydantic import ValidationError

from xpusim.configs.units import format_size
from xpusim.memory.errors import InvalidArgument
from xpusim.reports.schema import SCHEMA_VERSION, Report

MAX_FILE_BYTES = 2**29


def as_json(report: Report) -> str:
    """Each launch, buffer and layer takes one line, for a small file and clear diffs."""
    return _laid_out(json.loads(report.model_dump_json()), "") + "\n"


def _laid_out(value: object, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()]
        return f"{{\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict | str):
        lines = [json.dumps(item, separators=(",", ":")) for item in value]
        return f"[\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}]"
    return json.dumps(value)


def load(path: str | Path) -> Report:
    """A report that `--json` stored."""
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise InvalidArgument(f"{path} is over {format_size(MAX_FILE_BYTES)}; no report is.")
        stored = json.loads(Path(path).read_bytes(), parse_constant=_refuse)
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    except InvalidArgument:
        raise
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InvalidArgument(
            f"{path} is truncated or not JSON ({cause}); save it again with --json."
        ) from None
    if not (isinstance(stored, dict) and "schema_version" in stored and "latency_us" in stored):
        raise InvalidArgument(f"{path} is not a report; make one with `xpusim estimate --json`.")
    if stored["schema_version"] != SCHEMA_VERSION:
        raise InvalidArgument(
            f"{path} has schema_version {stored['schema_version']!r}, and this xpusim reads "
            f"{SCHEMA_VERSION}; upgrade xpusim."
        )
    try:
        return Report.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InvalidArgument(
            f"{path} is damaged ({where or 'report'}: {first['msg']}); save it again with --json."
        ) from None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")
