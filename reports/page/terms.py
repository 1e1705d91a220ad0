"""Words that explain themselves on a page. terms.js shows the explanations."""

import re

from markupsafe import Markup, escape

from xpusim.reports import glossary

# The terms that mean one thing even in a sentence, as "pass" and "range" do not.
PROSE_TERMS = (
    *("L2", "L3", "SDNN", "DMA", "TF32", "CUDA cores", "tensor cores", "cluster", "host"),
    *("main memory", "shared memory", "local memory", "weights", "activations", "scratch"),
    *("guard", "max buffer", "stream", "kernel", "warp", "lane", "barrier", "coalesced"),
    *("bank conflict", "steady step", "collective", "rank", "prefill", "decode", "KV cache"),
)
# A quoted name is the user's own, and so is a word inside a path or an identifier.
_IN_PROSE = re.compile(rf"(?<!\w)'[^']*'|(?<![\w./=-])({'|'.join(PROSE_TERMS)})s?(?![\w/(]|\.\w)")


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


def explained(sentences: str) -> Markup:
    """Sentences, which may hold the user's names, with the first use of each term marked."""
    parts, seen, end = [], set(), 0
    for found in _IN_PROSE.finditer(sentences):
        if found[1] and found[1] not in seen:
            parts += [escape(sentences[end : found.start()]), term(found[1], found[0])]
            seen.add(found[1])
            end = found.end()
    return Markup().join([*parts, sentences[end:]])


def glossary_data() -> dict[str, object]:
    return {
        "terms": {each.name: [each.means, each.cuda] for each in glossary.terms()},
        "spellings": {word: each.name for word, each in glossary.spellings().items()},
    }
