"""A report as JSON text."""

import json

from xpusim.reports.schema import ReportData

_compact = json.JSONEncoder(separators=(",", ":")).encode


def as_json(report: ReportData) -> str:
    """Each launch, buffer and layer takes one line, for a small file and clear diffs."""
    # pydantic would alter a key that is a file's name, where that is not valid UTF-8.
    return laid_out(report.model_dump(mode="json") | {"sources": report.sources}) + "\n"


def laid_out(value: object, indent: str = "") -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{_compact(str(key))}: {laid_out(item, inner)}" for key, item in value.items()]
        return f"{{\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict | str):
        return f"[\n{inner}" + f",\n{inner}".join(map(_compact, value)) + f"\n{indent}]"
    return json.dumps(value)
