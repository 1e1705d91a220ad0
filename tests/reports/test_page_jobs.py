"""What a reader comes to a page to do, in Chromium and in Firefox."""

from functools import cache
from pathlib import Path

import onnx
import pytest
from sample_reports import ALEXNET, R200, fill, sample

from xpusim import devices, reports, runner
from xpusim.configs.units import format_size
from xpusim.reports.console import format_us
from xpusim.reports.page import sources

DENSENET = ALEXNET.with_name("light_densenet121.onnx")
EXAMPLES = Path(__file__).parents[2] / "examples"
TIMELINE, MAP = "#timeline canvas", "#memory canvas"
# The heights at which a model's layers and its launches are drawn.
LAYERS, LAUNCHES = 12, 43
# For the jobs that are slow, or in which the browser has little part.
in_chromium = pytest.mark.parametrize("browse", ["chromium"], indirect=True)


@cache
def resnet():
    return runner.estimate(ALEXNET.with_name("light_resnet50.onnx"), R200)


@cache
def densenet():
    return runner.estimate(DENSENET, "t4", precision="float16")


def two_cards():
    return runner.estimate(EXAMPLES / "systems/data_parallel.py", "h100-sxm", cards=2)


@cache
def page_of(job):
    return job().to_html()


def selected(tab):
    """The name of what is selected."""
    titles = tab.texts("#inspector:not([hidden]) h3")
    return titles[0].split(":")[0] if titles else None


def names(tab):
    return tab.texts("tr.row td:first-child")


def point_at(tab, canvas, report, time_us, y):
    box = tab.box(canvas)
    return box["x"] + box["width"] * time_us / report.latency_us, box["y"] + y


def middle_us(row):
    return (row.start_us + row.end_us) / 2


def opacity(tab, canvas, point):
    """Of the canvas, at a point in the window, from 0 to 255."""
    box = tab.box(canvas)
    x, y = (point[0] - box["x"]) / box["width"], (point[1] - box["y"]) / box["height"]
    # It is read from a copy, as Chromium warns of reading one canvas often.
    read = f"""{{
      const pen = new OffscreenCanvas(1, 1).getContext("2d");
      pen.drawImage(each, -Math.round({x} * each.width), -Math.round({y} * each.height));
      return pen.getImageData(0, 0, 1, 1).data[3];
    }}"""
    return tab.of_all(canvas, read)[0]


def test_one_layer_is_the_slowest_everywhere(browse):
    tab, report = browse(page_of(resnet)), resnet()
    slowest = max(report.model.layers, key=lambda layer: layer.duration_us)
    assert slowest.name != max(report.launches, key=lambda launch: launch.duration_us).layer
    assert tab.text("#summary [data-layer]") == names(tab)[0] == slowest.name
    assert tab.text("#summary [data-layer] + b") == format_us(slowest.duration_us)
    tab.move(*point_at(tab, TIMELINE, report, middle_us(slowest), LAYERS))
    assert tab.text("#tip").startswith(slowest.name)
    assert format_us(slowest.duration_us) in tab.text("#tip")


@in_chromium
def test_a_layer_says_why_it_takes_its_time(browse):
    tab = browse(page_of(resnet))
    tab.fill("#filter", "n143")
    tab.click("tr.row td")
    # Its 512 x 512 x 3 x 3 filter is 4.5 MiB in int16, beside a bias of 2 KiB.
    assert "It waits on 4.502 MiB of weights from main memory." in tab.text("tr.detail")


@in_chromium
def test_every_unit_on_a_page_is_a_term(browse):
    tab = browse(page_of(resnet), "#launch=1")
    assert {"gm", "l3", "sdnn", "cluster_port"} <= set(tab.texts("main [data-term]"))
    assert {"sdnn_port", "tile", "assumed"} <= set(tab.texts("#inspector [data-term]"))
    assert tab.texts("tr.row .key") == tab.texts("tr.row .key [data-term]")


def test_a_launch_chosen_in_any_view_is_marked_in_all(browse):
    tab, report = browse(page_of(resnet)), resnet()
    index, launch = next((i, e) for i, e in enumerate(report.launches) if e.name == "max_pool2d")
    layer = next(each for each in report.model.layers if each.name == launch.layer)
    source = next(each for each in report.buffers if index in each.read_by)
    tab.fill("#filter", layer.name)

    def lit():
        on_timeline = [
            opacity(tab, TIMELINE, point_at(tab, TIMELINE, report, middle_us(each), LAUNCHES - 6))
            for each in (launch, report.launches[-2])
        ]
        bottom = tab.box(MAP)["height"] - 30  # its source, and a later buffer, are at address 0
        in_map = [
            opacity(tab, MAP, point_at(tab, MAP, report, us, bottom))
            for us in (source.end_us / 3, 63)
        ]
        return [each == 255 for each in on_timeline + in_map]

    assert (source.level, source.offset) == ("l3", 0)
    for choose in (
        lambda: tab.click_at(*point_at(tab, TIMELINE, report, middle_us(launch), LAUNCHES)),
        lambda: tab.click(f'[data-dot="{index}"]'),
        lambda: tab.click("tr.row td"),
    ):
        assert lit() == [True] * 4
        choose()
        assert selected(tab) in (launch.name, layer.name)
        assert tab.of_all("circle.selected", "each.dataset.dot") == [str(index)]
        assert tab.texts("tr.selected td:first-child") == [layer.name]
        assert lit() == [True, False, True, False]
        tab.click("tr.row td" if selected(tab) == layer.name else "#inspector .bar > button")
        assert selected(tab) is None
        assert tab.texts("tr.detail") == []


def test_a_buffer_leads_to_the_layers_that_write_and_read_it(browse):
    tab, report = browse(page_of(resnet)), resnet()
    tab.click_at(*point_at(tab, MAP, report, 5, tab.box(MAP)["height"] - 30))
    # In the file, n0 to n2 are the first convolution, and the pool n3 reads their result.
    assert selected(tab) == "r2"
    assert tab.texts("#inspector [data-layer]") == ["n0 (xpu_conv2d)", "n3 (pool2d)"]
    assert sorted(tab.texts("tr.selected td:first-child")) == ["n0", "n3"]
    tab.click("#inspector .listed > :last-child [data-layer]")
    assert selected(tab) == "n3"
    assert tab.texts("#inspector [data-buffer]") == ["r2", "r3"]


def test_the_peak_is_marked_with_what_is_live_and_the_weights_open(browse):
    tab, report = browse(page_of(resnet)), resnet()
    for number, level in enumerate(("l3", "gm"), 1):
        peak = format_size(report.memory[level].peak_bytes)
        assert f"peak {peak}" in tab.evaluate("drawn")
        tab.click(f".map:nth-child({number}) .peak [data-group]")
        assert tab.text("#inspector h3").startswith(f"Live at the peak of {level}: {peak} in")
    weights = format_size(report.model.weight_bytes)
    assert f"weights {weights}" in tab.text(".map:nth-child(2) .peak")
    canvas = ".map:nth-child(2) canvas"
    tab.click_at(*point_at(tab, canvas, report, 100, tab.box(canvas)["height"] - 30))
    assert tab.text("#inspector h3").startswith(f"Lasting weights in gm: {weights} in")
    # The largest are the 512 x 512 x 3 x 3 filters, in int16.
    assert tab.texts("#inspector tbody tr:first-child td")[1:] == [
        "4.5 MiB",
        "weights",
        "n143 (xpu_conv2d)",
    ]


@in_chromium
def test_every_dot_of_a_crowded_roofline_can_be_reached(browse):
    tab = browse(densenet().show("roofline").html)
    tab.box("#roofline svg")
    # 252 real clicks would take too long, so the page is sent their events.
    missed = tab.evaluate("""(() => {
      const svg = document.querySelector("#roofline svg");
      svg.setPointerCapture = history.pushState = () => {};
      const centres = [...svg.querySelectorAll("circle")].map((dot) => {
        const { x, y, width, height } = dot.getBoundingClientRect();
        return [dot.dataset.dot, { clientX: x + width / 2, clientY: y + height / 2 }];
      });
      const reached = new Set();
      for (const [number, at] of centres) {
        if (reached.has(number)) continue;
        for (const type of ["pointerdown", "pointerup"]) {
          svg.dispatchEvent(new PointerEvent(type, at));
        }
        reached.add(svg.querySelector("circle.selected").dataset.dot);
        for (const link of document.querySelectorAll("#pile button")) {
          reached.add(link.dataset.launch);
        }
      }
      return [centres.length, centres.filter(([number]) => !reached.has(number)).length];
    })()""")
    assert missed[0] > 200
    assert missed[1] == 0


def test_the_roofline_tells_its_dots_and_its_roofs_apart(browse):
    tab, report = browse(page_of(densenet)), densenet()
    roofs = tab.of_all(".roof-name", "[...each.children].slice(1).map((t) => t.textContent).join()")
    assert len(set(roofs)) == len(roofs) > len({each.split(",")[0] for each in roofs})
    assert set(tab.of_all("circle", "getComputedStyle(each).fillOpacity")) == {"1"}

    place = "['{}', '{}'].map((key) => each.getAttribute(key)).join()".format
    dots = tab.of_all("circle", f"[{place('cx', 'cy')}, each.dataset.dot]")
    starts = tab.of_all(".dot-name line", place("x1", "y1"))
    assert len(starts) >= 3
    for start, label in zip(starts, tab.texts(".dot-name"), strict=True):
        assert label.split()[0] in {report.launches[int(n)].layer for at, n in dots if at == start}

    index = next(i for i, each in enumerate(report.launches) if each.layer == "n51")
    x, y = tab.middle(f'[data-dot="{index}"]')
    tab.drag((x - 15, y - 15), (x + 15, y + 15))
    assert 0 < len(tab.texts("circle")) < len(dots) / 5
    tab.click(f'[data-dot="{index}"]')
    if tab.texts("#pile:not([hidden])"):
        tab.click(f'#pile [data-launch="{index}"]')
    assert tab.texts("tr.selected td:first-child") == ["n51"]
    tab.click('[data-magnify="1e12"]')
    assert len(tab.texts("circle")) == len(dots)


@in_chromium
def test_no_dot_lies_above_the_slope_of_either_memory(browse):
    tab = browse(page_of(resnet))
    numbers = "{}.map((key) => Number(each.getAttribute(key)))".format
    for level in range(2):
        tab.click(f'[data-level="{level}"]')
        x1, y1, x2, y2 = tab.of_all(".roof", numbers(["x1", "y1", "x2", "y2"]))[0]
        dots = tab.of_all("circle", numbers(["cx", "cy"]))
        gaps = [y - (y1 + (y2 - y1) * (x - x1) / (x2 - x1)) for x, y in dots]
        assert len(gaps) > 50
        assert 0 < min(gaps) < 20


@in_chromium
def test_the_filter_isolates_an_operator_by_any_of_its_names(browse):
    tab, report = browse(page_of(densenet)), densenet()

    def found(word):
        tab.fill("#filter", word)
        return set(names(tab))

    def launching(*kernels):
        return {each.layer for each in report.launches if each.name in kernels}

    assert found("relu") == found("Relu") == launching("relu")
    assert found("conv2d_bias") == launching("conv2d_bias") != set()
    nodes = onnx.load(DENSENET).graph.node
    assert found("MaxPool") == {each.name for each in nodes if each.op_type == "MaxPool"}
    assert found("BatchNormalization") == launching("batch_norm")
    tab.click("#loosely")
    norms = sum(each.op_type == "BatchNormalization" for each in nodes)
    assert f"{norms} layers" in tab.text("#shown")
    # ResNet's are all folded into its convolutions.
    tab = browse(page_of(resnet))
    assert len(found("batchnormalization")) == 53
    assert found("n1") == {"n0"}


def test_the_launches_of_a_finding_are_marked_on_the_timeline(browse):
    report = sample("race")
    tab = browse(report.to_html())
    assert "scratch-race" in tab.evaluate("drawn")
    party = report.findings[0].parties[0]
    launch = report.launches[party.launch_index]
    tab.click("#finding1 [data-launch]")
    assert selected(tab) == launch.name
    assert tab.texts('#inspector a[href="#finding1"]') == ["scratch-race"]
    top = tab.of_all("#timeline .labels > :last-child", "each.offsetTop")[0]
    tab.move(*point_at(tab, TIMELINE, report, middle_us(launch), top + 10))
    assert tab.text("#tip").startswith(f"error: scratch-race\n{launch.name}")


@in_chromium
def test_the_fullest_card_is_shown(browse):
    first = devices.create("h100-sxm", cards=3, values=False)
    kept = [card.empty(n * 2**20) for card, n in zip(first.cards, (1, 5, 2), strict=True)]
    for card, out in zip(first.cards, kept, strict=True):
        fill(card, "fill", out)
    tab = browse(reports.summarize(first).to_html())
    assert "card 1, the fullest" in tab.text("#summary")
    assert "20 MiB of" in tab.text("#summary")
    assert [each.split(" of ")[0] for each in tab.texts(".map h3")] == ["card1_gm: peak 20 MiB"]


@in_chromium
def test_two_cards_fit_a_narrow_window(browse):
    tab = browse(page_of(two_cards))
    tab.resize(800)
    assert tab.sticking_out() == []


@in_chromium
@pytest.mark.parametrize(("job", "charts"), [(two_cards, [0, 1]), (resnet, [1, 2])])
def test_no_arrow_or_peak_line_crosses_a_label(browse, job, charts):
    tab = browse(page_of(job))
    # Each chart is drawn with its lines and without, to see which pixels they change.
    changed = tab.evaluate("""timeAxis.charts.map((chart) => {
      const { canvas } = chart;
      const pixels = (areas) => {
        const copy = new OffscreenCanvas(canvas.width, canvas.height);
        const pen = copy.getContext("2d", { willReadFrequently: true });
        pen.drawImage(canvas, 0, 0);
        const scaled = (area) => area.map((each) => (each * canvas.width) / chart.width);
        return areas.map((area) => pen.getImageData(...scaled(area)).data.join()).join();
      };
      timeAxis.draw([chart]);
      const labels = chart.labelAreas.map(([x, y, w, h]) => [x + 1, y + 1, w - 2, h - 2]);
      const [before, whole] = [pixels(labels), canvas.toDataURL()];
      chart.drawLines = () => {};
      timeAxis.draw([chart]);
      return [canvas.toDataURL() !== whole, labels.length > 0, pixels(labels) !== before];
    })""")
    assert [changed[each] for each in charts] == [[True, True, False]] * 2


@in_chromium
def test_findings_follow_the_first_screen(browse):
    tab = browse(sample("race").to_html())
    assert tab.of_all("#summary + section", "each.id") == ["findings"]


@in_chromium
def test_each_pass_is_explained_and_idle_ones_take_no_row(browse):
    tab, passes = browse(page_of(resnet)), resnet().model.passes
    assert {each.name for each in passes} <= set(tab.texts("#model [data-term]"))
    rows = tab.texts("#model > :first-child td:first-child")
    assert "conv-fusion" in rows
    assert "attention" not in rows


@in_chromium
def test_kernels_that_do_one_job_have_speed_ups_and_stages_of_a_job_have_none(browse):
    report = runner.estimate(EXAMPLES / "kernels/transpose.py", "a100-sxm4-80g")
    naive, tiled, _ = report.launches
    tab = browse(report.show("source").html)
    assert tab.texts(".rivals td:first-child") == ["naive", "tiled", "padded"]
    speed_up = naive.duration_us / tiled.duration_us
    assert tab.texts(".rivals td:last-child")[:2] == ["1.00x", f"{speed_up:.2f}x"]
    next(each for each in report.buffers if 1 in each.read_by).read_by.remove(1)
    next(each for each in report.buffers if 0 in each.written_by).read_by.append(1)
    assert sources.rivals(report) == []


def test_a_link_takes_the_focus_along(browse):
    tab = browse(page_of(resnet))
    tab.focus('nav [href="#memory"]')
    tab.press("Enter")
    tab.press("Tab")
    assert tab.evaluate("document.activeElement.closest('section').id") == "memory"
    tab.focus("#summary [data-layer]")
    tab.press("Enter")
    assert tab.evaluate("document.activeElement.id") == "inspector"
    tab.press("Escape")
    assert tab.evaluate("document.activeElement.matches('#summary [data-layer]')")


def test_the_table_works_from_the_keyboard(browse):
    tab = browse(page_of(densenet))
    tab.focus("#more")
    tab.press("Enter")
    assert tab.texts("#more:not([hidden])") == []
    assert tab.evaluate("document.activeElement.sectionRowIndex") == 100
    tab.press("ArrowUp")
    before = tab.box("tr.row:focus")["y"]
    tab.press("Space")
    assert selected(tab) == names(tab)[99]
    assert len(tab.texts("tr.detail")) == 1
    assert abs(tab.evaluate("document.activeElement.getBoundingClientRect().y") - before) < 2
    tab.press("Space")
    assert tab.texts("tr.detail") == []


def test_arrow_keys_reach_dots_launches_and_thin_buffers(browse):
    tab, report = browse(page_of(resnet)), resnet()

    def after(chart, *keys):
        tab.focus(chart)
        for key in keys:
            tab.press(key)
        return tab.text("#inspector h3")

    assert after(TIMELINE, "Home", "ArrowRight").startswith(report.launches[1].name)
    shortest = min(report.launches, key=lambda launch: launch.duration_us)
    assert format_us(shortest.duration_us) in after("#roofline svg", "End")
    assert after(MAP, "Home", "ArrowRight", "ArrowRight") == "r2.max: 64 B in l3"


def test_back_undoes_a_selection_and_an_address_restores_one(browse):
    tab = browse(page_of(resnet), "#layer=1")
    assert selected(tab) == "n3"
    tab.click("#summary [data-layer]")
    tab.click('#inspector [href="#table"]')
    assert tab.evaluate("location.hash") == "#table&layer=55"
    assert tab.evaluate("document.activeElement.cells[0].textContent") == "n174"
    tab.back()
    assert (selected(tab), tab.evaluate("location.hash")) == ("n174", "#layer=55")
    tab.back()
    assert selected(tab) == "n3"


@pytest.mark.parametrize("fragment", ["#launch=99999", "#constructor=1&launch=length", "#%"])
def test_an_address_that_names_nothing_selects_nothing(visit, fragment):
    assert not visit(page_of(resnet), fragment).is_visible("#inspector")


def test_a_drag_over_the_timelines_labels_does_not_zoom(browse):
    tab = browse(page_of(resnet))
    x, y = point_at(tab, TIMELINE, resnet(), 0, LAUNCHES)
    tab.evaluate("drawn.length = 0")
    tab.drag((x - 60, y), (x - 40, y))
    tab.drag((x + 2, y), (x - 40, y))
    tab.drag((x + 400, y), (x + 402, y))
    assert "300 us" in tab.evaluate("drawn")
    assert not any(label.endswith(" ns") for label in tab.evaluate("drawn"))
