"""Reading a report from its JSON file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from pydantic import ValidationError

from xpusim.configs.units import format_size
from xpusim.memory.errors import InvalidArgument
from xpusim.reports.report import Report
from xpusim.reports.schema import SCHEMA_VERSION

if TYPE_CHECKING:
    from xpusim.reports.serving import ServingReport

MAX_FILE_BYTES = 2**29


def load(path: str | Path) -> Report:
    """A report that `--json` stored."""
    return _run_report(_read(path), path)


def load_any(path: Path) -> "Report | ServingReport":
    """That, or what `xpusim llm --json` stored."""
    stored = _read(path)
    if not _is_of_llm(stored):
        return _run_report(stored, path)
    from xpusim.reports.serving import serving_report

    return serving_report(stored, path)


def _is_of_llm(stored: object) -> TypeGuard[dict[str, object]]:
    return isinstance(stored, dict) and stored.get("kind") == "llm"


def _run_report(stored: object, path: str | Path) -> Report:
    if _is_of_llm(stored):
        raise InvalidArgument(
            f"{path} is a language model's report, which only `xpusim report` and `xpusim compare` "
            "read."
        )
    version = stored.get("schema_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise InvalidArgument(
            f"{path} has schema_version {version}, and this xpusim reads {SCHEMA_VERSION}; "
            "upgrade xpusim."
        )
    if not isinstance(stored, dict) or version is None or not {"launches", "cycles"} & {*stored}:
        raise InvalidArgument(f"{path} is not a report; make one with `xpusim estimate --json`.")
    try:
        report = Report.model_validate(stored)
        fault = next(_loose_ends(report), None)
    except ValidationError as error:
        first = error.errors()[0]
        cause = "not a possible figure" if first["type"] == "less_than_equal" else first["msg"]
        fault = f"{'.'.join(map(str, first['loc']))}: {cause}"
    if fault:
        raise InvalidArgument(f"{path} is damaged ({fault}); save it again with --json.")
    return report


def _read(path: str | Path) -> object:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InvalidArgument(f"{path} is over {format_size(MAX_FILE_BYTES)}, the most it can be.")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InvalidArgument(
            f"{path} is truncated or not JSON ({cause}); save it again with --json."
        ) from None


def _loose_ends(report: Report) -> Iterator[str]:
    """Whatever one part of a report says of another, and the views rely on."""
    if "gm" not in report.memory:
        yield "memory: there is no gm"
    if report.model and report.model.l3_curve and "l3" not in report.memory:
        yield "model.l3_curve: memory has no l3"
    if report.system and not report.system.simulated:
        yield "system.simulated: there is no card"
    for index, launch in enumerate(report.launches):
        for level in sorted(launch.traffic.keys() - report.memory.keys()):
            yield f"launches.{index}.traffic: memory has no level '{level}'"
        if max(launch.waits_for, default=0) >= len(report.launches):
            yield f"launches.{index}.waits_for: there is no such launch"
        if launch.kernel and not isinstance(launch.plan.get("waves"), int):
            yield f"launches.{index}.plan: a tile kernel needs a whole number of waves"
    for index, buffer in enumerate(report.buffers):
        if buffer.level not in report.memory:
            yield f"buffers.{index}.level: memory has no level '{buffer.level}'"
        if buffer.guard is not None and buffer.guard >= len(report.guards):
            yield f"buffers.{index}.guard: there is no such guard"
        if max(buffer.written_by + buffer.read_by, default=-1) >= len(report.launches):
            yield f"buffers.{index}: it names a launch that the report lacks"
        if not buffer.nbytes or buffer.end_us < buffer.start_us:
            yield f"buffers.{index}: it is empty, or ends before it starts"
