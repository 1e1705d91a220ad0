"""A few words on each name that the terminal prints for a part of the device."""

from collections.abc import Iterable

from rich.text import Text

from xpusim.reports.console import plain
from xpusim.reports.overview_wording import ENGINES
from xpusim.reports.wording import unprefixed

# The commonest names, more briefly than the glossary has them.
_BRIEF = {
    "gm": "main memory",
    "l3": "on-chip memory",
    "l2": "cache",
    "llc": "cache",
    "launch": "the fixed time to start it",
    "link": "the link to the host",
    **{name: f"arithmetic on the {engine}" for name, engine in ENGINES.items()},
    **{f"{name}_port": f"the path from memory to the {engine}" for name, engine in ENGINES.items()},
}


def meaning(name: str) -> str:
    """Of a memory, or of what bounds a launch. It is empty for a name that is not known."""
    own = unprefixed(name).removeprefix("host_")
    if own in _BRIEF:
        return _BRIEF[own] + ", on the host" * (own != unprefixed(name))
    from xpusim.reports import glossary

    if (term := glossary.lookup(own)) is None:
        return ""
    sentence = term.means.partition(". ")[0].rstrip(".")
    return sentence[0].lower() + sentence[1:]


def engine(name: str) -> str:
    """With what it is, where its name does not say."""
    own = unprefixed(name)
    return f"{name} ({ENGINES[own]})" if own in ("sdnn", "cluster") else name


def bounds_legend(names: Iterable[str]) -> Text:
    """The line under a table that has a column `Bound by`."""
    known = [f"{name} is {said}" for name in dict.fromkeys(names) if (said := meaning(name))]
    listed = f" Here {'; '.join(known)}." * bool(known)
    return plain(f'"Bound by" is what takes longest.{listed}', "dim")
