"""Telling an earlier result, which a new one may replace, from a file of the user's own."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from xpusim import reports
from xpusim.memory.errors import InvalidArgument
from xpusim.runner.outputs import is_device

_HEAD_BYTES = 2**16
# How the file of each option starts, since the first release.
_STARTS = {
    "--csv": r"name,operator,stream,start_us,duration_us,.*,schema_version\b",
    "--out": r"device,(.*,)?status,.*,point,schema_version\b",
    "--trace": r'\{"displayTimeUnit":"ns","otherData":\{"schema_version"',
    "--html": r'<!DOCTYPE html>\s+<html lang="en">\s+<head>\s+(<meta .*\s+){3}'
    r"<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; .*\s+"
    r'<link rel="icon" href="data:,">',
}


def at_risk(destinations: Mapping[str, Path]) -> dict[str, Path]:
    """Those that hold something other than what their option writes, and so could be an input."""
    return {
        option: path
        for option, path in destinations.items()
        if os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises for an overlong name)
        and not is_device(path)
        and not _is_replaceable(option, path)
    }


def _is_replaceable(option: str, path: Path) -> bool:
    with suppress(OSError, InvalidArgument), path.open("rb") as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
        if head and option == "--json":
            reports.load(path)
            return True
        return not head or bool(option in _STARTS and re.match(_STARTS[option], head))
    return False
