"""Words that explain themselves on a page. terms.js shows the explanations."""

import re

from markupsafe import Markup, escape

from xpusim.reports import glossary


def term(key: str, text: str | None = None) -> Markup:
    """The text, or else the key, marked as that term. A word with no entry stays plain."""
    shown = key if text is None else text
    if not (found := glossary.lookup(key)):
        return escape(shown)
    return Markup('<span class="term" tabindex="0" data-term="{}">{}</span>').format(
        found.name, shown
    )


def term_name(key: str) -> str:
    """For the `data-term` of something that takes the focus already, such as a button."""
    return found.name if (found := glossary.lookup(key)) else ""


def with_terms(text: str) -> Markup:
    """A text in the simulator's own words, with each word that is a term marked."""
    return Markup().join(map(term, re.split(r"([A-Za-z]\w*)", text)))


def glossary_data() -> dict[str, object]:
    return {
        "terms": {each.name: [each.means, each.cuda] for each in glossary.terms()},
        "spellings": {word: each.name for word, each in glossary.spellings().items()},
    }
