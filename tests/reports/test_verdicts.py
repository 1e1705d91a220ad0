"""What a comparison says first, in each of its forms."""

from html import unescape
from pathlib import Path

import pytest
from sample_reports import EXAMPLES, R200, named_everywhere, sample

from xpusim import runner
from xpusim.reports.comparison import compare
from xpusim.reports.comparison_views import as_html
from xpusim.reports.console import format_us

MODEL = EXAMPLES / "tiny_resnet.onnx"
SHORT = {"input_len": 16, "output_len": 4}


@pytest.fixture
def forms(xpusim):
    """The exit status, and the text of the terminal, the Markdown and the page."""

    def run(before, after, *options):
        Path("a.json").write_text(before.to_json())
        Path("b.json").write_text(after.to_json())
        saved = "--markdown", "c.md", "--html", "c.html"
        outcome = xpusim("compare", "a.json", "b.json", *saved, *options)
        texts = outcome.out, Path("c.md").read_text(), unescape(Path("c.html").read_text())
        return outcome.status, [" ".join(text.split()) for text in texts]

    return run


def tones(comparison):
    return {each.name: each.tone for each in comparison.totals}


def test_unlike_batches_are_judged_by_throughput(forms, visit):
    a = runner.estimate(MODEL, "t4", dims={"batch": 8}, precision="float32")
    b = runner.estimate(MODEL, "t4", dims={"batch": 32}, precision="float16")
    gain = (32 / b.latency_us) / (8 / a.latency_us) - 1
    assert gain > 0 < b.latency_us - a.latency_us
    for text in forms(a, b)[1]:
        assert f"B gives {gain:.1%} more items a second" in text
        assert f"+{format_us(b.latency_us - a.latency_us)}" in text
        assert "The largest difference in time comes first." in text
    page = visit(as_html(result := compare(a, b)))
    rows = page.locator("#differences tr").all_inner_texts()
    assert rows[1:3] == ["batch\t8\t32", "precision\tfloat32\tfloat16"]
    assert not page.locator(".worse").count()
    sizes = [abs(each.after - each.before) for each in result.layers]
    assert sizes == sorted(sizes, reverse=True)


def test_new_errors_fail_and_lead_and_mended_ones_are_named(forms):
    racy = sample("race")
    clean = racy.model_copy(update={"findings": []})
    status, texts = forms(clean, racy, "--fail-above", "5%")
    assert status == 1
    for text in texts:
        assert "B has 2 new errors (scratch-race)." in text
        assert "scratch_race.py:12" in text.replace("\\", "")
        assert "No regression" not in text
    assert forms(clean, racy)[0] == 0
    status, texts = forms(racy, clean, "--fail-above", "5%")
    assert status == 0
    assert all("B mends 2 findings (scratch-race)." in text for text in texts)


def test_a_finding_that_moved_is_neither_new_nor_mended_nor_good_news():
    racy, moved = sample("race"), sample("race").model_copy(deep=True)
    for finding in moved.findings:
        finding.location += "0"
    result = compare(racy, moved, 0.05)
    assert (result.new_findings, result.mended_findings, result.fails) == ([], [], False)
    assert '<p class="">No regression' in as_html(result)
    moved.findings.append(racy.findings[0])
    assert [each.location for each in compare(racy, moved).new_findings] == [
        moved.findings[0].location
    ]


def test_a_run_that_was_not_checked_mends_nothing():
    unchecked = sample("race").model_copy(update={"findings": [], "checked": False})
    result = compare(sample("race"), unchecked)
    assert (result.mended_findings, tones(result)["findings"]) == ([], "")
    assert "B was not checked" in result.caveat


def test_lost_l3_is_bad_and_won_l3_is_good(forms):
    roomy = runner.estimate(MODEL, R200, dims={"batch": 8})
    tight = runner.estimate(MODEL, R200, dims={"batch": 8}, overrides={"l3.size": "1 MiB"})
    assert tones(compare(roomy, tight))["l3 traffic"] == "worse"
    assert tones(compare(tight, roomy))["l3 traffic"] == "better"
    assert compare(roomy, tight).differences == [("l3.size", "default", "1 MiB")]
    assert all("L3 carries 0% of B's traffic" in text for text in forms(roomy, tight)[1])


def test_a_spill_is_bad():
    spilling = named_everywhere("x")
    result = compare(spilling.model_copy(update={"spills": []}), spilling)
    assert tones(result)["spills"] == "worse"
    assert ("B spills 1 buffer from L3 to the slower global memory.", "worse") in result.headline


def test_two_language_models(forms):
    plain = runner.estimate_llm("qwen3-8b", "l40s", **SHORT)
    narrow = runner.estimate_llm("qwen3-8b", "l40s", precision="fp8", **SHORT)
    gain = narrow.tokens_per_s / plain.tokens_per_s - 1
    status, texts = forms(plain, narrow, "--fail-above", "5%")
    assert status == 0
    assert all(f"B gives {gain:.1%} more tokens a second" in text for text in texts)
    assert compare(plain, narrow).differences == [("precision", "bfloat16", "fp8")]
    status, texts = forms(narrow, plain, "--fail-above", "5%")
    assert (status, texts[0].startswith("Regression above 5%: tokens -")) == (1, True)
    too_large = runner.estimate_llm("llama-3.1-70b", "l40s", **SHORT)
    status, texts = forms(plain, too_large, "--fail-above", "5%")
    assert (status, texts[0].startswith("Cannot pass: B does not fit in memory.")) == (1, True)


def test_a_language_model_and_a_run_have_nothing_in_common(xpusim):
    formats = Path(__file__).parents[1] / "formats"
    outcome = xpusim("compare", formats / "report-1-model.json", formats / "llm-1.json")
    assert (outcome.status, "B is a language model's report" in outcome.err) == (2, True)
