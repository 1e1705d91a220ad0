"""The sentences that open a report are true, and each saving agrees with making the change."""

import gc
import json
import re
import weakref
from pathlib import Path

import onnx
import pytest

from xpusim import devices, kernels, reports, runner
from xpusim.devices import ResourceExhausted
from xpusim.reports import overview_changes
from xpusim.reports.overview import overview_of
from xpusim.reports.overview_wording import change_sentence
from xpusim.reports.stored import load_any
from xpusim.runner import Shaped

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
TINY = EXAMPLES / "tiny_resnet.onnx"
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
RESNET = LIGHT / "light_resnet50.onnx"
A100, R200 = "a100-sxm4-80g", "kunlun-r200"
STORED = [*sorted(ROOT.glob("tests/formats/report-*.json")), ROOT / "tests/formats/llm-1.json"]


def change_of(report, kind):
    (change,) = (each for each in report.overview.changes if each.kind == kind)
    return change


def kinds(report):
    return [each.kind for each in report.overview.changes]


def opening(report):
    overview = report.overview or overview_of(report)
    return " ".join([*overview.sentences, *map(change_sentence, overview.changes)])


def matmul(device, size=4096, dtype="float32", **options):
    inputs = dict.fromkeys("xy", Shaped((size, size), dtype))
    return runner.estimate("matmul", device, inputs=inputs, **options)


def script(body, device=A100, **settings):
    ctx = devices.create(device, settings, values=False)
    body(ctx)
    return reports.summarize(ctx)


def agrees(change, before_us, after_us, points=0.03):
    """An estimate is exact, a bound is not passed, and an approximation is within some points."""
    real = 1 - after_us / before_us
    if change.priced_by == "bound":
        return change.share / 3 < real <= change.share + 1e-5
    return abs(real - change.share) < (1e-5 if change.priced_by == "estimate" else points)


def test_a_model_opens_with_its_slowest_layer_and_its_weights():
    report = runner.estimate(RESNET, R200)
    # The last layer has 2,048 x 1,000 weights of two bytes, and is two launches.
    assert re.search(
        r"slowest layer is n174 .*: it waits on 3\.9\d* MiB of weights", opening(report)
    )
    assert sum(report.overview.waits_us.values()) == pytest.approx(report.latency_us, rel=1e-3)
    assert report.overview.waits_us["launches"] == pytest.approx(
        sum(each.unit_us["launch"] for each in report.launches)
    )
    text = str(report)
    assert text.index("Of the") < text.index("Latency")
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search(r"\b(gm|sdnn|cluster|\w+_port)\b", opening(report))
    assert re.search(r"gemm-epilogues +adds 1 ", text)
    assert "gm is main memory" in " ".join(text.split())


def test_a_launch_that_waits_on_weights_says_what_quantising_it_saves():
    before, after = (
        next(
            each
            for each in runner.estimate(RESNET, R200, precision=p).launches
            if each.layer == "n143"
        )
        for p in ("native", "int8")
    )
    (advice,) = before.advice
    assert "4.5" in advice.text  # 512 x 512 x 3 x 3 weights of two bytes
    assert advice.saves_us == pytest.approx(before.duration_us - after.duration_us, rel=0.02)
    assert not after.advice


@pytest.mark.parametrize(
    ("model", "device", "precision", "advised"),
    [
        (RESNET, "t4", "native", "float16"),
        (RESNET, "t4", "float16", "int8"),
        (RESNET, R200, "native", "int8"),
        (LIGHT / "light_vgg19.onnx", A100, "native", "float16"),
        (LIGHT / "light_vgg19.onnx", "xeon-8380", "native", "int8"),
    ],
)
def test_a_models_precision(model, device, precision, advised):
    before = runner.estimate(model, device, precision=precision)
    after = runner.estimate(model, device, precision=advised)
    change = change_of(before, "precision")
    assert change.option == f"--precision {advised}"
    assert agrees(change, before.latency_us, after.latency_us)
    assert change.option not in opening(after)


@pytest.mark.parametrize("device", [R200, "h100-sxm"])
def test_a_larger_batch_is_priced_for_each_item(device):
    before, after = (runner.estimate(TINY, device, dims={"batch": n}) for n in (2, 16))
    change = change_of(before, "batch")
    assert change.option == "--dim batch=16"
    assert agrees(change, before.latency_us / 2, after.latency_us / 16)
    assert change.saves_us == pytest.approx(change.share * before.latency_us / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "device", "given", "mended"),
    [
        ("passes", "t4", {"no_pass": ["all"]}, {}),
        ("l3_plan", R200, {"l3_plan": "none"}, {}),
        ("l3", R200, {"overrides": {"l3.size": "1MiB"}}, {"overrides": {"l3.size": "32MiB"}}),
        ("on_card", "t4", {"on_cpu": ["pool2d"]}, {}),
        (
            "graph",
            A100,
            {"overrides": {"host.stack": "eager"}},
            {"overrides": {"host.stack": "graph"}},
        ),
    ],
)
def test_a_models_options(kind, device, given, mended):
    before, after = (runner.estimate(TINY, device, dims={"batch": 8}, **o) for o in (given, mended))
    assert agrees(change_of(before, kind), before.latency_us, after.latency_us)
    assert kind not in kinds(after)


def test_the_l3_table_has_each_size_once_and_agrees_with_a_run():
    report = runner.estimate(TINY, R200, dims={"batch": 32})
    without = runner.estimate(TINY, R200, dims={"batch": 32}, overrides={"l3.size": 0})
    assert report.model.l3_curve[0].latency_us == pytest.approx(without.latency_us)
    page = report.to_html()
    table = page[page.index('<section id="l3">') :].partition("</table>")[0]
    assert table.count(">64 MiB<") == 1
    assert f"{without.latency_us / report.latency_us - 1:+.1%}" in table
    assert page.index('id="overview"') < page.index('href="#l3"') < page.index('id="summary"')


@pytest.mark.parametrize("device", [A100, R200])
def test_an_operators_narrower_inputs(device):
    inputs = {"x": Shaped((4096, 4096), "float32")}, {"x": Shaped((4096, 4096), "float16")}
    before, after = (runner.estimate("softmax", device, inputs=each) for each in inputs)
    assert agrees(change_of(before, "precision"), before.latency_us, after.latency_us)
    assert not after.overview.changes
    assert "None of the changes" in opening(after)


def test_a_launchs_advice_and_nothing_that_the_device_cannot_do():
    before, after = matmul(A100), matmul(A100, attrs={"tf32": True})
    assert agrees(change_of(before, "launch"), before.latency_us, after.latency_us, points=1e-5)
    assert "TF32" not in opening(after)
    assert not matmul("m40").overview.changes


def test_only_a_lowered_power_limit_is_raised():
    low, usual = (
        matmul("h100-sxm", 8192, "float16", overrides=each) for each in ({"power": "300 W"}, {})
    )
    assert agrees(change_of(low, "power"), low.latency_us, usual.latency_us)
    assert "power" not in kinds(usual)


def test_fusing_is_advised_only_between_calls():
    def passes(*names):
        def body(ctx):
            x = ctx.random((4096, 4096), "float16")
            for name in names:
                x = kernels.call(ctx, name, x)

        return script(body)

    before, after = passes("relu", "sigmoid"), passes("sigmoid")
    assert agrees(change_of(before, "fusion"), before.latency_us, after.latency_us)
    assert "fusion" not in kinds(passes("relu", "softmax"))


def test_room_in_l3_for_scratch_that_spilled():
    inputs = {"x": Shaped((8, 64, 56, 56)), "out_grad": Shaped((8, 576, 2916))}

    def estimate(size):
        options = {"attrs": {"kernel_sizes": [3, 3]}, "overrides": {"l3.size": size}}
        return runner.estimate("unfold_grad", R200, inputs=inputs, **options)

    change = change_of(before := estimate("8MiB"), "l3")
    after = estimate(change.option.partition("=")[2])
    assert agrees(change, before.latency_us, after.latency_us)
    assert kinds(before).count("launch") == 0
    assert not after.spills


def test_overlapping_communication():
    before, after = (
        runner.estimate(EXAMPLES / "systems/data_parallel.py", attrs={"overlap": each})
        for each in (False, True)
    )
    assert agrees(change_of(before, "overlap_links"), before.latency_us, after.latency_us)
    assert after.overview.waits_us["links"] == pytest.approx(after.system.exposed_us, rel=1e-3)
    assert "on another stream" in opening(before)
    assert "on another stream" not in opening(after)


def test_a_kernels_lines():
    report = runner.run(EXAMPLES / "kernels/transpose.py").report
    naive, tiled, padded = (each.duration_us for each in report.launches)
    assert re.search(r"costliest line is transpose.py:15, in naive.*not coalesced", opening(report))
    first, second = report.overview.changes
    assert first.saves_us == pytest.approx(naive - padded, rel=0.05)
    assert second.saves_us == pytest.approx(tiled - padded, rel=0.05)
    assert "DMA" not in opening(runner.run(EXAMPLES / "kernels/vector_add.py").report)


def test_a_bug_comes_first_and_nothing_is_advised():
    report = runner.run(EXAMPLES / "faults/out_of_bounds_read.py").report
    assert re.match(r"This run has a bug: out-of-bounds-read at \w+\.py:\d+\.", opening(report))
    assert not report.overview.changes


def test_a_run_that_is_empty_or_out_of_memory():
    assert opening(script(lambda ctx: None)).startswith("Nothing was launched")
    with pytest.raises(ResourceExhausted) as stop:
        runner.estimate(TINY, R200, dims={"batch": 100_000})
    assert re.search(
        "^The run stopped for lack of memory.*batch that fits", opening(stop.value.report)
    )


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_a_stored_report_opens_with_what_its_figures_tell(path):
    report = load_any(path)
    for text in (" ".join(str(report).split()), report.to_html()):
        assert re.search("goes to", text)


def test_it_is_stored_and_worked_out_only_when_read(monkeypatch):
    calls, real = [], overview_changes.overview_of_trace
    monkeypatch.setattr(
        overview_changes, "overview_of_trace", lambda *a: calls.append(1) or real(*a)
    )
    report = matmul(A100)
    assert report.launches[0].advice
    assert not calls
    assert json.loads(report.to_json())["overview"]["sentences"][0] in " ".join(str(report).split())
    assert calls == [1]


def test_an_unread_report_is_freed_without_the_collector():
    gc.disable()
    try:
        held = weakref.ref(script(lambda ctx: kernels.call(ctx, "relu", ctx.random(8))))
        assert held() is None
    finally:
        gc.enable()


def test_a_language_models_changes():
    before = runner.estimate_llm("llama-3.1-8b", "h100-sxm")
    assert "(mostly weights)" in opening(before)
    assert [each.option for each in before.overview.changes] == ["--batch 8", "--precision fp8"]
    batched, narrow = (
        runner.estimate_llm("llama-3.1-8b", "h100-sxm", **each)
        for each in ({"batch": 8}, {"precision": "fp8"})
    )
    assert agrees(change_of(before, "batch"), 1 / before.tokens_per_s, 1 / batched.tokens_per_s)
    assert agrees(change_of(before, "precision"), before.latency_us, narrow.latency_us)
    assert "--precision fp8" not in opening(narrow)


def test_a_language_model_that_reads_its_cache_or_does_not_fit():
    load = {"batch": 32, "input_len": 4000, "output_len": 8000}
    before, after = (runner.estimate_llm("llama-3.1-8b", kv_cache=k, **load) for k in (None, "fp8"))
    change = change_of(before, "precision")
    assert change.option == "--kv-cache fp8"
    assert agrees(change, before.latency_us, after.latency_us)
    assert re.search(
        "^The model does not fit.*--cards 2", opening(runner.estimate_llm("llama-3.1-70b"))
    )


class TestPyTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch", reason="needs PyTorch")

    @pytest.fixture
    def estimate(self, torch):
        def mlp():
            layers = (torch.nn.Linear(2048, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 2048))
            return torch.nn.Sequential(*layers)

        return lambda rows, **options: runner.estimate(
            mlp(), A100, inputs={"input": Shaped((rows, 2048))}, **options
        )

    def test_inference(self, estimate):
        before, after = estimate(4096), estimate(4096, precision="bfloat16")
        assert agrees(change_of(before, "precision"), before.latency_us, after.latency_us)
        assert "set_float32_matmul_precision" in opening(before)
        assert "precision" not in kinds(after)

    def test_a_larger_batch_and_a_graph(self, estimate):
        before, after = estimate(1), estimate(1, dims={"batch": 8})
        assert agrees(change_of(before, "batch"), before.latency_us, after.latency_us / 8)
        replayed = estimate(1, overrides={"host.stack": "graph"})
        assert agrees(change_of(before, "graph"), before.latency_us, replayed.latency_us, 0.08)
        assert "graph" not in kinds(replayed)

    def test_training(self, estimate):
        before, after = (
            estimate(4096, train="adamw", autocast=each) for each in (None, "bfloat16")
        )
        assert "a steady step's" in opening(before)
        assert agrees(change_of(before, "precision"), before.latency_us, after.latency_us)
        assert "precision" not in kinds(after)

    def test_a_scripts_hidden_waits(self, torch):
        def train(waits):
            with runner.VirtualCard(A100, values=False) as card:
                model = torch.nn.Linear(2048, 2048, device="cuda", dtype=torch.bfloat16)
                optimizer = torch.optim.SGD(model.parameters(), 0.1)
                x = torch.zeros(4096, 2048, device="cuda", dtype=torch.bfloat16)
                for _ in range(5):
                    loss = model(x).sum()
                    if waits:
                        loss.item()
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
            return card.report()

        before, after = train(True), train(False)
        steps = (each.pytorch.steady_step.latency_us for each in (before, after))
        assert agrees(change_of(before, "waits"), *steps)
        assert "waits" not in kinds(after)


def test_a_stored_overview_is_shown_as_it_was_stored():
    text = " ".join(str(reports.load(ROOT / "tests/formats/report-1-overview.json")).split())
    assert "- In matmul, allow TF32 (tf32=True)" in text
    assert "earlier release" not in text
