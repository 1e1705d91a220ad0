"""A language model's report, with its views."""

from xpusim.reports.schema_serving import ServingData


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
