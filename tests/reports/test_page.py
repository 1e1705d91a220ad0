"""The page in a real browser."""

import pytest
from browsers import STICKING_OUT
from sample_reports import (
    CONTROLS,
    MARKUP,
    SAMPLES,
    chain,
    named_everywhere,
    pytorch_sample,
    sample,
)

from xpusim import runner
from xpusim.configs.units import format_size
from xpusim.devices import InvalidArgument
from xpusim.reports.comparison import compare
from xpusim.reports.comparison_views import as_html
from xpusim.reports.console import format_us


def column(page, number):
    return page.locator(f"tr.row td:nth-child({number})").all_text_contents()


def assert_fits(page):
    for width in (1280, 800):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate(STICKING_OUT) == []


def on_timeline(page, share):
    """A point on the first track, that share of the way along."""
    canvas = page.locator("#timeline canvas")
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    return box["x"] + share * box["width"], box["y"] + 10


@pytest.mark.parametrize("name", SAMPLES)
def test_a_page_fits_the_window_and_has_the_reports_totals(visit, name):
    report = sample(name)
    page = visit(report.to_html())
    assert page.text_content("#latency") == format_us(report.latency_us)
    assert f"{format_size(report.memory['gm'].peak_bytes)} of" in page.text_content("#summary")
    wires = page.text_content("#hierarchy")
    for level in report.memory.values():
        assert f"{format_size(level.read_bytes)} read" in wires
        assert f"{format_size(level.written_bytes)} written" in wires
    summary = page.locator("#summary").bounding_box()
    assert summary["y"] + summary["height"] < 720
    if report.launches:
        total = format_us(sum(launch.duration_us for launch in report.launches))
        assert f"taking {total} in all" in page.text_content("#shown")
        page.locator("tr.row").first.dispatch_event("click")
        assert "bound by" in page.text_content("tr.detail")
    assert_fits(page)


def test_the_table_sorts_filters_and_opens_a_row(visit):
    report = sample("resnet")
    page, layers = visit(report.to_html()), report.model.layers
    times = sorted((layer.duration_us for layer in layers), reverse=True)
    assert column(page, 4) == list(map(format_us, times))
    page.click('[data-key="time"]')
    assert column(page, 4) == list(map(format_us, reversed(times)))
    page.click('[data-key="name"]')
    assert column(page, 1) == sorted(layer.name for layer in layers)
    page.fill("#filter", ".CONV2 layer4")
    assert column(page, 1) == [f"layer4.{block}.conv2" for block in range(3)]
    page.click('[data-rows="launches"]')
    launch = next(each for each in report.launches if each.layer == "layer4.0.conv2")
    page.locator("tr.row").first.click()
    assert f"tile {launch.plan['tile']}" in page.text_content("tr.detail")
    page.locator("tr.row").first.press("Enter")
    assert page.locator("tr.detail").count() == 0


def test_the_timeline_zooms(visit):
    report = sample("kernel")
    page = visit(report.to_html())
    assert [launch.name for launch in report.launches] == ["im2col", "transpose"]
    assert 0.3 < report.launches[0].duration_us / report.latency_us < 0.45

    def launch_at(share):
        page.mouse.move(*on_timeline(page, share))
        return page.text_content("#tip").split()[0]

    assert (launch_at(0.2), launch_at(0.9)) == ("im2col", "transpose")
    page.mouse.move(*on_timeline(page, 0.05))
    page.mouse.down()
    page.mouse.move(*on_timeline(page, 0.25))
    page.mouse.up()
    assert launch_at(0.9) == "im2col"
    page.click("#timeline button:text('All')")
    assert (launch_at(0.25), launch_at(0.9)) == ("im2col", "transpose")
    page.click('#timeline [data-zoom="0.5"]')
    assert launch_at(0.41) == "transpose"
    page.click('#timeline [data-pan="-0.4"]')
    assert launch_at(0.55) == "im2col"


def test_source_is_shown_for_tile_kernels_and_findings(visit):
    page = visit(sample("tiles").to_html())
    assert "%" in page.text_content("#source tr:has-text('tl.load(x + i') .share")
    page = visit(sample("race").to_html())
    assert "# fault: scratch-race" in page.text_content("#finding1 .faulty")


def test_a_notebook_shows_the_page_and_single_views_in_frames(visit):
    report = sample("resnet")
    page = visit(report._repr_html_() + report.show("timeline", "roofline")._repr_html_())
    whole, part = page.frames[1:]
    whole.click("nav a[href='#table']")
    whole.locator("#summary [data-layer]").first.click()
    assert whole.locator("#summary + #inspector").is_visible()
    assert whole.locator("tr.detail").count() == 1
    part.click("#timeline canvas")
    assert part.locator("h2").all_text_contents() == ["Timeline", "Roofline"]
    for frame in (whole, part):
        frame.wait_for_function("() => Math.abs(innerHeight - document.body.scrollHeight) < 5")
    with pytest.raises(InvalidArgument, match="roofline"):
        report.show("rooflin")


def test_a_comparison_fits_the_window(visit):
    page = visit(as_html(compare(sample("long"), sample("resnet"), 0.05)))
    assert page.inner_text("#verdict").startswith("Regression above 5%: latency +")
    assert page.locator("#table td:text-is('removed')").count() == 9
    assert page.locator("#table td:text-is('added')").count() == len(sample("resnet").model.layers)
    assert_fits(page)


def test_names_stay_text(visit):
    def assert_no_markup(page):
        assert page.locator("img, b:text-is('x')").count() == 0

    name = "".join(MARKUP + CONTROLS)
    page = visit(named_everywhere(name).to_html())
    for place in ("h1", "#findings", "#remarks", "#hierarchy", "#table"):
        assert name in page.text_content(place)
    page.mouse.move(*on_timeline(page, 0.1))
    assert page.text_content("#tip").startswith(name)
    assert_no_markup(page)

    names = MARKUP + CONTROLS
    report = runner.estimate(chain(names))
    page = visit(report.to_html())
    assert sorted(column(page, 1)) == sorted(names)
    assert {"a|b", "=1+1", "{{x}}"} <= set(page.evaluate("drawn"))
    page.locator("circle").last.click()
    assert {"=1+1", '"><img src=x>'} < set(page.locator("#pile button").all_text_contents())
    page.click(".peak [data-group]")
    assert set(names) & set(page.locator("#inspector td").all_text_contents())
    assert_no_markup(page)
    page.keyboard.press("Escape")
    page.click('[data-rows="launches"]')
    page.locator("tr.row", has_text=MARKUP[0]).first.click()
    assert page.text_content("tr.detail [data-layer]") == f"{MARKUP[0]} (softmax)"
    assert_no_markup(page)

    page = visit(as_html(compare(named_everywhere(name), report)))
    assert {name, *names} <= set(page.locator("#table td").all_text_contents())
    assert_no_markup(page)


def test_a_pytorch_page_has_its_steps_its_memory_and_its_assumptions(visit):
    report = pytorch_sample()
    page = visit(report.to_html())
    assert ".item() at train.py:10" in page.inner_text("#steps")
    assert format_us(report.pytorch.steady_step.latency_us) in page.inner_text("#summary")
    assert "optimiser state\t1 MiB" in page.inner_text("#split")
    assert "train.py:12" in page.inner_text("#holders")
    assert all(each in page.inner_text("#remarks") for each in ("is read as 1", "aten::linalg_qr"))
    assert {"forward", "backward"} <= set(page.evaluate("drawn"))
    assert_fits(page)
    # The second of its two steps is the last 252 us of 531.
    page.evaluate("drawn.length = 0")
    page.click("#timeline [data-step]")
    assert {"0 us", "400 us"} & set(page.evaluate("drawn")) == {"400 us"}
    page.fill("#filter", "backward aten::mm")
    assert [column(page, n) for n in (2, 3, 4)] == [
        [text] * 2 for text in ("Sequential.0", "train.py:9", "backward")
    ]


def test_a_pytorch_scripts_names_stay_text(visit):
    report, name = pytorch_sample(), "".join(MARKUP[:3])
    pytorch, launch = report.pytorch, report.launches[0]
    holder, wait = pytorch.memory.holders[0], pytorch.steady_step.hidden_waits[0]
    holder.location = holder.module = wait.location = launch.layer = launch.location = name
    pytorch.step_ends_at = pytorch.assumptions[0].text = pytorch.unknown_operators[0].name = name
    page = visit(report.to_html())
    assert page.locator("img").count() == 0
    for part, count in (("#steps", 2), ("#holders", 2), ("#remarks", 2), ("#table", 1)):
        assert page.text_content(part).count(name) == count
