"""The Pareto fronts, and the page in Chromium."""

from pathlib import Path

import pytest
from browsers import STICKING_OUT
from hypothesis import given
from hypothesis import strategies as st

from xpusim.studies.sweep.fronts import trade_offs

MODEL = Path(__file__).parents[3] / "examples" / "tiny_resnet.onnx"


def unbeaten(points):
    """Of pairs in which less is better."""
    return [p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 6)), min_size=1, max_size=20))
def test_a_front_is_the_points_that_nothing_beats(points):
    points.append((13, 6))
    blank = {"status": "ok", "price": "", "watts": ""}
    rows = [
        blank | {"l3": f"{size} MiB", "latency_us": str(us), "throughput_per_s": str(1e6 / us)}
        for size, us in points
    ]
    (trade,) = trade_offs(rows, ["l3"])
    found = [(int(row["l3"].split()[0]), int(row["latency_us"])) for row in trade.front]
    assert found == sorted(unbeaten(points))


@pytest.fixture
def opened(visit, sweep):
    """A sweep's rows and its page, in a narrow window."""

    def load(*arguments):
        rows = sweep(*arguments, "--html", "sweep.html").rows
        page = visit(Path("sweep.html").read_text("utf-8"))
        page.set_viewport_size({"width": 800, "height": 600})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 800")
        page.wait_for_function(f"() => {STICKING_OUT.strip()}.length === 0")
        return rows, page

    return load


def test_the_drawn_front_is_the_brute_force_one_and_names_stay_text(opened):
    name = "</script><b>x</b>"
    Path("a.toml").write_text(f'extends = "kunlun-r200"\nname = "{name}"')
    rows, page = opened(MODEL, "-d", "a.toml", "-d", "t4", "--vary", "batch=1,4,64")
    points = {(float(r["latency_us"]), -float(r["throughput_per_s"])): r for r in rows}
    front = sorted(unbeaten(list(points)))
    plot = page.locator(".front").first
    line = plot.locator("div.plot").evaluate("plot => plot.data[0]")
    assert [(x, -y) for x, y in zip(line["x"], line["y"], strict=True)] == front
    assert 1 < len(front) < len(rows)
    names = [f"{points[each]['device']}, batch {points[each]['batch']}" for each in front]
    assert plot.locator("td:nth-child(2)").all_inner_texts() == names
    ticks = plot.locator(".xtick text").all_text_contents()
    assert {"100 us", "1 ms"} <= set(ticks)
    assert name in page.locator(".legendtext").all_text_contents()
    assert name in page.locator("#table td").all_inner_texts()
    assert not page.locator("main b").count()


def test_a_sweep_where_nothing_fits_says_so(opened):
    _, page = opened("softmax", "--shape", "x=4096x4096", "-d", "t4", "--set", "gm.size=1MiB")
    assert "1 does-not-fit. There is nothing to draw." in page.inner_text("header")
    assert "Out of memory" in page.inner_text("dl")


def test_the_table_sorts_filters_and_marks_the_best_and_a_zoom_can_be_reset(opened):
    rows, page = opened(MODEL, "-d", "t4", "-d", "kunlun-r200", "--vary", "batch=1,16,4")

    def shown(selector="tr:visible"):
        lines = page.locator(f"#table tbody {selector}").all()
        return [tuple(line.locator("td").all_text_contents()[:2]) for line in lines]

    def by(key):
        return [(r["device"], r["batch"]) for r in sorted(rows, key=lambda r: float(r[key]))]

    assert shown("tr.best") == by("throughput_per_s")[-1:]
    assert "Over best is how much longer" in page.inner_text("#meanings")
    page.get_by_role("button", name="Latency").press("Enter")
    assert shown() == by("latency_us")  # though some are in us, and some in ms
    page.keyboard.press("Space")
    assert shown() == by("latency_us")[::-1]
    page.get_by_role("button", name="Over best").click()
    assert shown() == by("throughput_per_s")[::-1]
    page.fill("#filter", "T4 batch=1")
    assert (shown(), page.inner_text("#shown")) == ([("t4", "1")], "1 of 6 shown")
    note = page.locator("#table tbody tr:visible a").get_attribute("href")
    assert "slower path" in page.inner_text(note)

    plot, reset = page.locator("div.plot").first, page.locator("button.reset").first
    plot.scroll_into_view_if_needed()
    span = "plot => [...plot._fullLayout.xaxis.range]"
    box = plot.bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 160, steps=3)
    whole = plot.evaluate(span)
    page.mouse.up()
    page.wait_for_selector('button.reset[aria-disabled="false"]')
    assert plot.evaluate(span) != pytest.approx(whole)
    reset.press("Enter")
    assert plot.evaluate(span) == pytest.approx(whole, rel=1e-3)
