"""The pictures of a training step, of several cards and of serving, and what they answer."""

import json
from pathlib import Path

import pytest
from sample_reports import MARKUP

from xpusim import devices, kernels, reports, runner
from xpusim.configs.units import format_size
from xpusim.reports.console import format_us
from xpusim.reports.page import system
from xpusim.reports.serving import ServingReport
from xpusim.runner import Shaped, serving_curves

MIB = 2**20
HOSTILE = MARKUP[0]
SMALL = {"input_len": 64, "output_len": 8}


def widths(tab, track):
    """Each part's share of a bar, as it is drawn, by its name."""
    share = "each.getBoundingClientRect().width / each.parentNode.getBoundingClientRect().width"
    return dict(tab.of_all(f"{track} i", f"[each.title.split(':')[0], {share}]"))


def assert_fits_and_stays_text(tab):
    for width in (1280, 800):
        tab.resize(width)
        assert tab.sticking_out() == []
    assert "x" not in tab.texts("main b")


@pytest.fixture(scope="module")
def training():
    """Of its two layers, the first has 16 MiB of weights, and the second 1 MiB."""
    nn = pytest.importorskip("torch.nn")
    net = nn.Sequential()
    net.add_module(HOSTILE, nn.Linear(1024, 4096, bias=False))
    net.add_module("head", nn.Linear(4096, 64, bias=False))
    return runner.estimate(net, "t4", inputs={"x": Shaped((2048, 1024))}, train="adamw")


def test_memory_rises_to_the_peak_and_the_weights_stay(training):
    memory, samples = training.pytorch.memory, training.pytorch.memory_curve.samples
    fullest = max(samples, key=lambda each: sum(each.split_bytes.values()))
    assert fullest.split_bytes == {
        k: n for k, n in memory.split_bytes.items() if n and k != "holes"
    }
    assert {each.split_bytes["weights"] for each in samples} == {17 * MIB}
    assert "gradients" not in samples[0].split_bytes
    assert samples[-1].split_bytes["gradients"] == 17 * MIB
    assert [each.time_us for each in samples] == sorted(each.time_us for each in samples)
    assert list(dict.fromkeys(each.phase for each in samples)) == [
        "forward",
        "backward",
        "optimizer",
    ]


def test_a_steps_page_says_where_time_and_memory_go(browse, training):
    tab, step = browse(training.to_html()), training.pytorch.steady_step
    drawn = widths(tab, "#step-time .whole")
    assert sum(drawn.values()) == pytest.approx(1, abs=0.005)
    assert drawn["backward"] == pytest.approx(
        step.phase_us["backward"] / step.latency_us, abs=0.005
    )
    name, launch = tab.of_all("#step-time button", "[each.textContent, each.dataset.launch]")[0]
    own = [each for each in training.launches if each.layer == f"Sequential.{HOSTILE}"]
    assert name == own[0].layer
    assert training.launches[int(launch)] is max(own, key=lambda each: each.duration_us)
    assert tab.text("#step-time .number") == format_us(sum(each.duration_us for each in own))
    tab.focus("#step-time button")
    tab.press("Enter")
    assert tab.texts("tr.selected td:first-child") == [training.launches[int(launch)].name]
    tab.focus("#split .dot")
    (note,) = tab.of_all("#split .note", "each.checkVisibility() && each.textContent")
    assert note.startswith(f"peak {format_size(training.pytorch.memory.allocated_peak_bytes)}")
    assert "weights 17 MiB" in note
    assert_fits_and_stays_text(tab)


def test_what_memory_holds_has_one_colour_and_the_peaks_label_is_clear(visit, training):
    page = visit(training.to_html())
    colours = """keys => keys.map(
      (key) => [key.textContent, getComputedStyle(key, "::before").backgroundColor])"""
    in_plot, in_map = (
        dict(page.locator(f"{view} .key").evaluate_all(colours)) for view in ("#split", "#kinds")
    )
    assert len(both := in_plot.keys() & in_map.keys()) >= 3
    assert {name: in_plot[name] for name in both} == {name: in_map[name] for name in both}
    assert len(set(in_map.values())) == len(in_map)
    area, peak, reserved = (
        page.locator(f"#split {each}").bounding_box() for each in (".area", ".dot", ".ruled")
    )
    middle = area["x"] + area["width"] / 2
    assert (peak["x"] < middle) != (reserved["x"] < middle)


def two_cards(elements, lag=0):
    """Each card sums a tensor, and the second first does `lag` products."""

    def rank(comm):
        x = comm.ctx.random((4096, 4096), "float16")
        for _ in range(lag * comm.rank):
            kernels.call(comm.ctx, "matmul", x, x)
        for size in (elements, 8, elements):
            comm.all_reduce(comm.ctx.random(size, "float16"))

    first = devices.create("h100-sxm", cards=2, values=False)
    devices.on_each_card(first.cards, rank)
    return reports.summarize(first)


@pytest.mark.parametrize(
    ("elements", "lag", "words"),
    [
        (2**27, 0, "The bottleneck is the bandwidth of nvlink"),
        (16, 0, "The bottleneck is latency"),
        (16, 4, "waiting for other cards"),
    ],
)
def test_the_bottleneck_of_communication(elements, lag, words):
    report = two_cards(elements, lag)
    assert words in system.links(report, report.system).sentence


def test_the_cards_page_shows_who_waits_and_the_costliest_collective(browse):
    report = two_cards(2**26, lag=4)
    tab, (early, late) = browse(report.show("system").html), report.system.simulated
    assert tab.texts("#system .ranked > :nth-child(3n + 1)") == [
        "card 0",
        "card 0, waiting",
        "card 1",
    ]
    assert f"Card 0 spends {format_us(early.waiting_us)}" in tab.text("#system .says")
    drawn = widths(tab, "#system .track:nth-child(8)")
    assert drawn["compute alone"] == pytest.approx(late.compute_us / report.latency_us, abs=0.005)
    label, launch = tab.of_all("#collectives button", "[each.textContent, each.dataset.launch]")[0]
    assert label == "2 x all_reduce sending 128 MiB"  # each of two cards sends half, twice
    assert report.launches[int(launch)].duration_us > early.waiting_us
    assert_fits_and_stays_text(tab)


def served(**options):
    return runner.estimate_llm("qwen3-8b", "l40s", **(SMALL | options))


def test_curves_are_worked_out_only_for_a_page_or_json(monkeypatch):
    asked = []
    monkeypatch.setattr(serving_curves, "batch_curve", lambda *_: asked.append(1) or [])
    report = served(batch=4)
    assert (str(report).count("qwen3-8b"), asked) == (1, [])
    report.to_json()
    assert asked == [1]


def test_the_curves_agree_with_the_runs_that_they_stand_for():
    report = served(batch=4, input_len=2000)
    point = next(each for each in report.batch_curve if each.batch == 4)
    for key in ("tokens_per_s", "ttft_us", "tpot_us", "latency_us"):
        assert getattr(point, key) == pytest.approx(getattr(report, key))
    assert report.batch_curve[-1].batch == report.memory.largest_batch
    assert max(each.requests for each in report.history) == 4
    assert max(each.running for each in report.history) == report.queue.peak_running
    assert max(each.cache_bytes for each in report.history) == report.memory.peak_cache_bytes
    assert report.spreads_us["latency"][-1] == report.latency_us


def test_a_server_is_empty_between_rare_requests():
    history = served(rate=0.01, requests=3).history
    assert 3 <= sum(each.requests for each in history) <= 6


def test_the_serving_page_holds_times_against_limits(browse):
    # Each prompt fills a step, so the first tokens come one after another.
    options = {"batch": 4, "input_len": 2048, "step_tokens": 2048}
    limit = f"{1.01 * served(**options).spreads_us['ttft'][25]:.0f}us"
    report = served(**options, max_ttft=limit, overrides={"name": HOSTILE})
    tab, memory = browse(report.to_html()), report.memory
    assert "About 25% are within the limit" in tab.text("#ttft .says")
    assert "largest of these batches that meets the limits is 1." in tab.text("#trade .says")
    assert "bound by arithmetic" in tab.text("#prefill .says")
    assert "bound by reading and writing memory" in tab.text("#decode .says")
    drawn = widths(tab, "#memory")
    assert sum(drawn.values()) == pytest.approx(1, abs=0.005)
    assert drawn["weights"] == pytest.approx(memory.weight_bytes / memory.capacity_bytes, abs=0.005)
    tab.focus("#trade .dot")
    tab.press("Tab")
    (note,) = filter(None, tab.of_all(".note", "each.checkVisibility() && each.textContent"))
    assert note.startswith("Batch of 2\n")
    assert_fits_and_stays_text(tab)


def test_pages_with_little_to_draw():
    stored = json.loads((Path(__file__).parents[1] / "formats" / "llm-1.json").read_text())
    assert 'id="trade"' not in ServingReport.model_validate(stored).to_html()
    assert 'id="tpot"' not in served(batch=2, output_len=1).to_html()
    assert "With one request, the card is" in runner.estimate_llm("llama-3.1-70b", "l4").to_html()
