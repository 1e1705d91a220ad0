"""A report of 20,000 launches: its files' sizes, and how quickly Chromium shows its page."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from xpusim import runner, sim
from xpusim.examples.kernels.vector_add import add
from xpusim.memory import float32

LAUNCHES = 20_000
MAX_PAGE_BYTES, MAX_LOAD_MS, MAX_ACTION_MS = 15e6, 2000, 300
# The milliseconds from a click until the frame that shows its effect has been drawn.
TIMED_CLICK = """async (selector) => {
  const start = performance.now();
  document.querySelector(selector).click();
  await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  return performance.now() - start;
}"""
ACTIONS = {
    "sort": ['[data-key="name"]', '[data-key="bytes"]'],
    "zoom": ['[data-zoom="0.5"]', '[data-zoom="2"]'],
    "select": ["[data-launch]", "#inspector .bar > button"],
    "peak": [".peak [data-group]", "#inspector .bar > button"],
}


def fill(ctx, index, out):
    work = sim.Streaming(out.size, float32)
    ctx.submit(f"fill{index}", writes={"out": out}, work=work, compute=lambda out: out.fill(0))


def buffers(ctx):
    """Each launch has a name, a size and a buffer of its own, which lasts to the end."""
    kept = [None] * LAUNCHES
    for index in range(LAUNCHES):
        kept[index] = ctx.empty(1000 + 7 * index, name=f"out{index}")
        fill(ctx, index, kept[index])


def guards(ctx):
    for index in range(LAUNCHES):
        with ctx.guard() as guard:
            fill(ctx, index, guard.alloc_l3_or_gm(1000 + 7 * index, float32, f"scratch{index}"))


def tiles(ctx):
    x, out = ctx.random(1024), ctx.empty(1024)
    for index in range(LAUNCHES):
        add[2](ctx, x, x, out, 513 + index % 512, 512)


def measure(program, browser: Browser, folder: Path) -> bool:
    report = runner.estimate(program, "kunlun-r200")
    sizes = {}
    for form in ("html", "json", "trace"):
        start = time.perf_counter()
        sizes[form] = (folder / f"report.{form}").write_text(getattr(report, f"to_{form}")())
        seconds = time.perf_counter() - start
        print(f"{program.__name__}: {form} is {sizes[form] / 1e6:.1f} MB, in {seconds:.1f} s")
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    start = time.perf_counter()
    page.goto((folder / "report.html").as_uri())
    page.evaluate(TIMED_CLICK, "h1")
    load = (time.perf_counter() - start) * 1e3
    times = {}  # the worst of each, as the first sort by a column is the slowest
    for name, selectors in ACTIONS.items():
        page.locator(selectors[0]).first.scroll_into_view_if_needed()
        rounds = [[page.evaluate(TIMED_CLICK, each) for each in selectors] for _ in range(3)]
        times[name] = max(map(max, rounds))
    page.close()
    shown = ", ".join(f"{name} {ms:.0f} ms" for name, ms in {"load": load, **times}.items())
    print(f"{program.__name__}: {shown}")
    quick = load <= MAX_LOAD_MS and max(times.values()) <= MAX_ACTION_MS
    return quick and sizes["html"] <= MAX_PAGE_BYTES


if __name__ == "__main__":
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        met = [measure(each, chromium, Path(scratch)) for each in (buffers, guards, tiles)]
    sys.exit(not all(met))
