"""Each side of a comparison keeps its own basis and range."""

import pytest
from sample_reports import chain

from xpusim import runner


@pytest.fixture
def forms(xpusim, tmp_path):
    """The terminal's text, the Markdown and the page, for one report under two bases."""
    report = runner.estimate(chain(["first", "second"]))

    def compare(*sides):
        for name, (basis, low, high) in zip("ab", sides, strict=True):
            update = {"latency_us": 100.0, "latency_range_us": (low, high), "latency_basis": basis}
            side = report.model_copy(update=update, deep=True)
            for launch in side.launches:
                launch.basis = basis
            (tmp_path / f"{name}.json").write_text(side.to_json())
        outcome = xpusim("compare", "a.json", "b.json", "--markdown", "c.md", "--html", "c.html")
        assert outcome.status == 0
        saved = [(tmp_path / name).read_text() for name in ("c.md", "c.html")]
        return [" ".join(text.replace("&#39;", "'").split()) for text in (outcome.out, *saved)]

    return compare


@pytest.mark.parametrize(
    ("a", "b", "weaker"),
    [
        ("validated", "extrapolated", "B"),
        ("assumed", "validated", "A"),
        ("extrapolated", "assumed", "B"),
    ],
)
def test_unlike_bases(forms, a, b, weaker):
    texts = forms((a, 80.0, 130.0), (b, 50.0, 200.0))
    for text in texts:
        first, second = (
            text.index(each) for each in ("Latency 80 us to 130 us (", "Latency 50 us to 200 us (")
        )
        assert first < second
        assert a in text[first:].partition(")")[0]
        assert b in text[second:].partition(")")[0]
        assert (
            f"A's latency is {a} and B's is {b}, so the change is no surer than {weaker}'s" in text
        )
    assert f"basis {a} -> {b}" in texts[0]


def test_like_bases_need_no_caveat(forms):
    for text in forms(("extrapolated", 80.0, 130.0), ("extrapolated", 70.0, 140.0)):
        assert "Latency 70 us to 140 us" in text
        assert "no surer" not in text
        assert "basis extrapolated" not in text
