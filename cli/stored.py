"""`xpusim report` and `xpusim compare`, which read stored reports."""

from pathlib import Path
from typing import Annotated

import typer

from xpusim.cli.failures import FOUND_ERRORS
from xpusim.cli.llm import serving_destinations, show_serving
from xpusim.cli.options import Csv, Explain, Html, Json, Trace, option


def report(
    file: Annotated[Path, typer.Argument(metavar="FILE.json", help="What --json saved.")],
    explain: Explain = False,
    json: Json = None,
    csv: Csv = None,
    html: Html = None,
    trace: Trace = None,
) -> None:
    """Show a stored report in any form, without running again."""
    from xpusim import reports
    from xpusim.cli.destinations import for_report
    from xpusim.memory.errors import InvalidArgument
    from xpusim.reports import terminal
    from xpusim.reports.console import show
    from xpusim.reports.stored import load_any
    from xpusim.runner.outputs import check_destinations

    destinations = for_report(json, csv, html, trace)
    check_destinations(destinations.paths, [file])
    stored = load_any(file)
    if not isinstance(stored, reports.Report):
        if csv or trace:
            raise InvalidArgument(
                "A language model's report has no launches; use --json or --html."
            )
        show_serving(stored, serving_destinations(json, html))
        return
    destinations.write(stored)
    if not destinations.prints:
        show(terminal.render(stored, explain))


def compare(
    before: Annotated[Path, typer.Argument(metavar="A.json", help="The baseline.")],
    after: Annotated[Path, typer.Argument(metavar="B.json", help="The new report.")],
    fail_above: Annotated[
        str | None,
        option(
            "--fail-above",
            metavar="PERCENT",
            help="Exit 1 on a new error, or on a regression over this: 5%.",
        ),
    ] = None,
    markdown: Annotated[
        Path | None, option("--markdown", metavar="FILE", help="Save Markdown; - prints it.")
    ] = None,
    html: Html = None,
) -> None:
    """Show what changed between two stored reports."""
    from xpusim.cli.destinations import Destinations
    from xpusim.reports import comparison, comparison_views
    from xpusim.reports.console import plain, show
    from xpusim.reports.stored import load_any
    from xpusim.runner.outputs import check_destinations
    from xpusim.runner.values import share

    limit = None if fail_above is None else share("--fail-above", fail_above)
    destinations = Destinations(
        {
            "--markdown": (markdown, comparison_views.as_markdown),
            "--html": (html, comparison_views.as_html),
        }
    )
    check_destinations(destinations.paths, [before, after])
    result = comparison.compare(load_any(before), load_any(after), limit)
    destinations.write(result)
    if not destinations.prints:
        show(comparison_views.in_terminal(result))
    if result.fails:
        if destinations.prints:
            show(plain(result.verdict), stderr=True)
        raise typer.Exit(FOUND_ERRORS)
