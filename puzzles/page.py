"""Marks as a page."""

import re
from collections.abc import Sequence
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader

from xpusim.puzzles.marking import Attempt
from xpusim.puzzles.views import WORDS, explanation, result, tally, verdict
from xpusim.reports.page import Views, templates

# Enough for the marks, a short kernel and one picture.
_FRAME_HEIGHT = 1100


@cache
def _environment() -> Environment:
    pages = templates()
    assert pages.loader is not None
    return pages.overlay(loader=ChoiceLoader([PackageLoader("xpusim.puzzles"), pages.loader]))


def as_html(attempts: Sequence[Attempt], views: Sequence[str] = ()) -> str:
    """One answer's marks head its report. A class has only marks, or its page would be huge."""
    is_one = len(attempts) == 1
    values = {
        "attempts": attempts,
        "title": verdict(attempts[0].marks) if is_one else tally(attempts),
        "words": WORDS,
        "explanation": explanation,
        "result": result,
    }
    if not (is_one and (report := attempts[0].report)):
        return _environment().get_template("marks_page.html").render(values)
    marks = _environment().get_template("marks.html").render(values)
    return re.sub("<main[^>]*>", lambda tag: tag[0] + marks, report.show(*views).html, count=1)


def as_frame(attempt: Attempt) -> str:
    page = as_html([attempt], ["findings", "source"])
    return (Views(page, _FRAME_HEIGHT) if attempt.report else Views(page))._repr_html_()
