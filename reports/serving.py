"""A language model's report, with its views."""

from pathlib import Path

from pydantic import ValidationError

from xpusim.memory.errors import InvalidArgument
from xpusim.reports.schema_serving import SCHEMA_VERSION, ServingData


class ServingReport(ServingData):
    """What `xpusim llm` gives: whether a model fits, its times, and what bounds them."""

    def to_json(self) -> str:
        """What `--json` stores."""
        from xpusim.reports.json_text import laid_out

        return laid_out(self.model_dump(mode="json")) + "\n"

    def to_html(self) -> str:
        """A page that needs no network."""
        from xpusim.reports.serving_views import as_html

        return as_html(self)

    def __str__(self) -> str:
        from xpusim.reports.serving_views import as_text

        return as_text(self)


def serving_report(stored: dict[str, object], path: Path) -> ServingReport:
    """From the JSON of a file."""
    if (version := stored.get("schema_version")) != SCHEMA_VERSION:
        raise InvalidArgument(
            f"{path} has schema_version {version}, and this xpusim reads {SCHEMA_VERSION}; "
            "upgrade xpusim."
        )
    try:
        return ServingReport.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InvalidArgument(f"{path} is damaged ({fault}); save it again with --json.") from None
