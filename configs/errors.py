"""The root of xpusim's exceptions, and help with misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 300


class XpusimError(Exception):
    """A failure whose message tells the user all they need; no traceback is shown for it."""


class SpecError(XpusimError, ValueError):
    """A spec is missing, cannot be read, or has a value that is not valid."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name, or when none is near all of a short list."""
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(known)}
    wanted = name.lower()
    nearest = get_close_matches(wanted, by_lower_case, n=1, cutoff=0.8)
    nearest += [candidate for candidate in by_lower_case if len(wanted) > 1 and wanted in candidate]
    nearest += get_close_matches(wanted, by_lower_case, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    if len(by_lower_case) > _MOST_LISTED:
        return "None has a name like it."
    if by_lower_case:
        return f"Choose from: {', '.join(by_lower_case.values())}."
    return "There are none."
