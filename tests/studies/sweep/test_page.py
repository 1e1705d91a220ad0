"""The Pareto fronts, and the page in Chromium."""

import shutil
from pathlib import Path

import pytest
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


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        flags = ["--disable-background-networking"]
        with playwright.chromium.launch(executable_path=program, args=flags) as launched:
            yield launched


@pytest.fixture
def opened(browser, sweep, tmp_path):
    """A sweep's rows and its page, which must log nothing and fetch nothing."""
    page, noise = browser.new_page(viewport={"width": 800, "height": 600}), []
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", lambda error: noise.append(error))
    page.on("request", lambda request: noise.append(request.url))
    address = (tmp_path / "page.html").as_uri()

    def load(*arguments):
        rows = sweep(*arguments, "--html", "page.html").rows
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 800
        return rows, page

    yield load
    page.close()
    assert noise == [address]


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
    assert not page.locator("b").count()


def test_a_sweep_where_nothing_fits_says_so(opened):
    _, page = opened("softmax", "--shape", "x=4096x4096", "-d", "t4", "--set", "gm.size=1MiB")
    assert "1 does-not-fit. There is nothing to draw." in page.inner_text("header")
    assert "Out of memory" in page.inner_text("dl")
