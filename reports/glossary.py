"""What the words in reports mean, read from glossary.toml."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True)
class Term:
    name: str
    topic: str
    means: str
    also: tuple[str, ...] = ()
    cuda: str = ""


@cache
def terms() -> tuple[Term, ...]:
    topics = tomllib.loads(files("xpusim.reports").joinpath("glossary.toml").read_text("utf-8"))
    return tuple(
        Term(name, topic, entry["means"], tuple(entry.get("also", ())), entry.get("cuda", ""))
        for topic, entries in topics.items()
        for name, entry in entries.items()
    )


@cache
def spellings() -> dict[str, Term]:
    return {_plain(word): term for term in terms() for word in (term.name, *term.also)}


def lookup(word: str) -> Term | None:
    """A further card's or the host's unit means what the first card's does, and ports are alike."""
    known, plain = spellings(), _plain(word)
    unit = re.sub(r"^(card\d+ )?(host )?", "", plain)
    return known.get(plain) or known.get(unit) or known.get(re.sub(r".* port$", "port", unit))


def _plain(word: str) -> str:
    return re.sub(r"[_-]", " ", word.lower())
