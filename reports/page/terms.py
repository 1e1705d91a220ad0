"""Words that explain themselves on a page. terms.js shows the explanations."""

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


def glossary_data() -> dict[str, object]:
    return {
        "terms": {each.name: [each.means, each.cuda] for each in glossary.terms()},
        "spellings": {word: each.name for word, each in glossary.spellings().items()},
    }
