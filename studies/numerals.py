"""Numbers as spreadsheets save them, with a decimal point or comma and separated thousands."""

import re
from collections.abc import Iterable

# A space or an apostrophe only ever separates thousands.
_SEPARATORS = " '\u2019"
_PATTERNS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<by>[{other}{_SEPARATORS}])(\d{{2,3}}(?P=by))*\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def readings(text: str, whole: bool) -> dict[str, str]:
    """For each decimal mark under which the text is a number, that number as Python spells it.

    `4,096` has two readings, but only one if it must be `whole`.
    """
    found = {}
    for mark, pattern in _PATTERNS.items():
        match = pattern.fullmatch(text.removeprefix("+"))
        if match and (match["whole"] or match["fraction"]):
            digits = re.sub(r"\D", "", match["whole"])
            fraction, exponent = match["fraction"] or "", match["exponent"] or ""
            if not whole:
                found[mark] = f"{digits}{'.' * bool(fraction)}{fraction}{exponent}"
            elif not (exponent or fraction.strip("0")):
                found[mark] = digits
    return found


def decimal_marks(numbers: Iterable[dict[str, str]]) -> set[str]:
    """The marks that some of these numbers can only have been written with."""
    return {mark for number in numbers if len(number) == 1 for mark in number}
