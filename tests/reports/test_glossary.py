"""The glossary, and its terms on a page."""

import re
from pathlib import Path

import pytest
from sample_reports import SAMPLES, sample

from xpusim.reports import glossary, page
from xpusim.reports.page.terms import PROSE_TERMS, explained

ROOT = Path(__file__).parents[2]


def test_no_spelling_has_two_meanings():
    assert len(glossary.spellings()) == sum(1 + len(each.also) for each in glossary.terms())


def test_every_term_that_a_page_names_is_in_the_glossary():
    files = (Path(page.__file__).parent / "templates").iterdir()
    source = "".join(each.read_text("utf-8") for each in files)
    named = set(re.findall(r"""\bterm\(["']([^"']+)["'][,)]""", source))
    assert "roofline" in named
    assert [word for word in named if not glossary.lookup(word)] == []


def test_every_unit_that_can_bound_a_launch_is_in_the_glossary():
    table = (ROOT / "docs/cost-model.md").read_text("utf-8").split("| Unit |")[1].split("\n\n")[0]
    units = {unit for row in table.splitlines()[2:] for unit in row.split("|")[1].split("`")[1::2]}
    units |= {unit for name in SAMPLES for each in sample(name).launches for unit in each.unit_us}
    assert {"sdnn_port", "split_k"} <= units
    assert [unit for unit in units - {"_port"} if not glossary.lookup(unit)] == []


@pytest.mark.parametrize(
    ("word", "name"),
    [("card12_gm", "global memory"), ("host_cores_port", "port"), ("SDNN-port", "SDNN port")],
)
def test_a_unit_is_found_by_the_name_that_a_report_gives_it(word, name):
    assert glossary.lookup(word).name == name


def test_a_term_explains_itself_to_the_pointer_the_keyboard_and_a_touch(browse):
    tab, word = browse(sample("kernel").to_html()), '#summary [data-term="global memory"]'

    def explained():
        return tab.of_all("#meaning:not([hidden]) p", "each.textContent")[:1]

    meaning = [glossary.lookup("gm").means]
    for reach in (
        lambda: tab.move(*tab.middle(word)),
        lambda: tab.focus(word),
        lambda: tab.tap_at(*tab.middle(word)),
    ):
        assert explained() == []
        reach()
        assert explained() == meaning
        tab.press("Escape")
        tab.move(2, 2)
        tab.evaluate("document.activeElement.blur()")


def test_a_sentence_marks_each_term_once_and_leaves_the_users_names_alone():
    assert [word for word in PROSE_TERMS if not glossary.lookup(word)] == []
    text = "A guard's <b> 'my stream' in src/kernel.py uses L3, ctx.guard(), L3 and two streams."
    marked = explained(text)
    assert re.findall(r'data-term="[^"]*">([^<]*)', marked) == ["guard", "L3", "streams"]
    assert marked.striptags() == text
