"""A torch.nn.Module as the target of a job, a command and a sweep."""

import copy
import csv
import json
import pickle
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest

from xpusim import reports, runner
from xpusim.devices import InvalidArgument, ResourceExhausted
from xpusim.runner import Shaped

torch = pytest.importorskip("torch")
nn = torch.nn

MIB = 2**20
MODEL = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.linear = nn.Linear(64, width, bias=False)
        nn.init.ones_(self.linear.weight)

    def forward(self, x, scale=1.0):
        return self.linear(x) * scale

net = Net()

def build(width):
    return Net(width)

def nothing():
    return 3

def kernel(ctx, *, batch=1, train=False):
    return ctx.random((batch, 2 if train else 1), "float32")
"""


def linear(width=1024, **options):
    return nn.Linear(width, width, bias=False, **options)


def rows(count, width=1024):
    return {"x": Shaped((count, width))}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(512, 128), nn.Linear(128, 512, bias=False)
        self.head.weight = self.table.weight

    def forward(self, words, labels=None, temperature=1.0):
        logits = self.head(self.table(words)) / temperature
        if labels is None:
            return {"logits": logits}
        return logits, nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


@pytest.fixture
def images():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.5), nn.ReLU()
    return nn.Sequential(*layers), torch.randn(2, 3, 8, 8)


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)


@pytest.mark.parametrize("device", ["t4", "kunlun-r200"])
def test_a_run_gives_the_cpus_values_and_an_estimates_figures(images, device):
    module, x = images
    result = runner.run(module, device, inputs={"x": x.numpy().astype(np.float64)})
    np.testing.assert_allclose(result.outputs["out"], module.eval()(x).detach(), atol=1e-5)
    estimate = runner.estimate(module, device, inputs={"x": Shaped(x.shape)})
    assert (estimate.latency_us, estimate.memory) == (
        result.report.latency_us,
        result.report.memory,
    )
    assert (estimate.target, estimate.batch, estimate.findings) == ("Sequential", 2, [])


def test_a_pass_has_only_its_own_work():
    report = runner.estimate(linear(), "t4", inputs=rows(256))
    assert [each.name for each in report.launches] == ["aten::mm"]
    assert sum(report.operations.values()) == 2 * 256 * 1024 * 1024
    assert len(report.staging) == 2
    split = report.pytorch.memory.split_bytes
    assert (split["weights"], split["activations"], split["gradients"]) == (4 * MIB, 2 * MIB, 0)
    assert report.pytorch.largest_batch is None


def test_the_module_and_the_random_state_are_left_alone(images):
    module, x = images
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    options = {"train": "adamw", "precision": "bfloat16", "layouts": {"x": "NHWC"}}
    runner.run(module.eval(), inputs={"x": x.permute(0, 2, 3, 1)}, **options)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0, check_stride=True)
    assert not module.training
    assert [each.grad for each in module.parameters()] == [None] * 4
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_tied_weights_are_held_once(place):
    with torch.device(place):
        module = Tied()
    report = runner.estimate(module, inputs={"words": Shaped((4, 16))}, train="sgd")
    assert report.pytorch.memory.split_bytes["weights"] == 512 * 128 * 4
    assert "65,536 weights" in report.pytorch.step_ends_at


def test_an_estimate_copies_no_weights():
    module = nn.Linear(4096, 4096, device="meta").to_empty(device="cpu")
    runner.estimate(module, inputs=rows(1, 4096), precision="float16")
    tracemalloc.start()  # it sees the card's storage, and the profiler sees torch's own
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        runner.estimate(module, inputs=rows(1, 4096), precision="float16")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * MIB
    assert max(each.cpu_memory_usage for each in profile.function_events) < MIB


def test_indices_are_invented_and_attributes_passed():
    module, words = Tied(), torch.tensor([[3, 500, 7]])
    out = runner.run(module, inputs={"words": words}, attrs={"temperature": 4.0}).outputs
    np.testing.assert_allclose(out["logits"], module(words)["logits"].detach() / 4, atol=1e-4)
    shapes = {"words": Shaped((2, 9)), "labels": Shaped((2, 9))}
    first, again, other = (runner.run(module, inputs=shapes, seed=seed) for seed in (1, 1, 2))
    assert first.report.findings == []
    assert first.report.module.inputs["labels"].dtype == "int64"
    assert np.array_equal(first.outputs["out0"], again.outputs["out0"])
    assert not np.array_equal(first.outputs["out0"], other.outputs["out0"])


def test_invented_masks_hide_nothing():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x = torch.randn(2, 5, 16)
    inputs = {"src": x, "src_key_padding_mask": Shaped((2, 5))}
    out = runner.run(layer, inputs=inputs).outputs["out"]
    np.testing.assert_allclose(out, layer(x).detach(), atol=1e-5)


def test_findings_can_be_allowed_and_outputs_checked():
    inputs = {"words": np.array([[512]])}
    assert [e.kind for e in runner.run(Tied(), inputs=inputs).report.errors] == [
        "out-of-bounds-read"
    ]
    for options in ({"allow": ["out-of-bounds-read"]}, {"checks": False}):
        assert runner.run(Tied(), inputs=inputs, **options).report.findings == []
    x = np.array([[-1.0, 2.0]], np.float32)
    for reference, kinds in (([[0, 2]], []), ([[0, 3]], ["wrong-result"])):
        report = runner.run(nn.ReLU(), inputs={"x": x}, expected={"out": reference}).report
        assert [each.kind for each in report.findings] == kinds


def test_precision_and_layout(images):
    module, x = images
    last = x.permute(0, 2, 3, 1).contiguous()
    result = runner.run(module, inputs={"x": last}, layouts={"x": "NHWC"}, precision="bfloat16")
    assert result.outputs["out"].dtype.name == "bfloat16"
    assert result.report.outputs["out"].layout == "NHWC"
    expected = module.eval()(x).detach()
    np.testing.assert_allclose(result.outputs["out"].astype(np.float32), expected, atol=0.03)
    half = runner.estimate(linear(), inputs=rows(8), precision=torch.float16)
    assert half.pytorch.memory.split_bytes["weights"] == 2 * MIB


@pytest.mark.parametrize(("optimizer", "states"), [("sgd", 0), ("sgd-momentum", 1), ("adamw", 2)])
def test_training_reports_one_steady_step(optimizer, states):
    report = runner.estimate(linear(), "t4", inputs=rows(256), train=optimizer)
    pytorch = report.pytorch
    assert report.latency_us == pytorch.steady_step.latency_us
    # The input needs no gradient, so there is one product forward and one backward.
    products = [each.step_phase for each in report.launches if each.name == "aten::mm"]
    assert products == ["forward", "backward"]
    assert all(0 <= e.start_us <= e.end_us <= report.latency_us + 1e-3 for e in report.launches)
    split = pytorch.memory.split_bytes
    assert (split["gradients"], split["optimizer_state"]) == (4 * MIB, states * 4 * MIB)
    assert report.memory["gm"].peak_bytes == pytorch.memory.allocated_peak_bytes
    assert all(each.end_us > 0 for each in report.buffers)


def test_a_steady_step_is_that_of_a_longer_loop():
    with runner.VirtualCard("t4", values=False) as card:
        module, x = linear(2048).cuda(), torch.randn(512, 2048, device="cuda")
        optimizer = torch.optim.AdamW(module.parameters())
        for _ in range(8):
            optimizer.zero_grad()
            module(x).mean().backward()
            optimizer.step()
    report = runner.estimate(linear(2048), "t4", inputs=rows(512, 2048), train="adamw")
    assert report.latency_us == pytest.approx(card.report().pytorch.steady_step.latency_us, 0.01)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_autocast_keeps_float32_weights_and_trains_on_the_modules_loss(dtype):
    module, words = Tied(), torch.arange(32).view(2, 16)
    inputs = {"words": words, "labels": words + 1}
    result = runner.run(module, inputs=inputs, train="adam", autocast=dtype)
    assert result.outputs["out0"].dtype.name == dtype
    assert result.outputs["out1"] == pytest.approx(module(**inputs)[1].item(), rel=0.02)
    assert result.report.pytorch.memory.split_bytes["weights"] == 512 * 128 * 4
    assert result.report.pytorch.steps == 3
    assert "aten::mean" not in {each.name for each in result.report.launches}


def test_a_recording_is_costed_again():
    options = {"inputs": rows(4096), "train": "sgd"}
    trace = pickle.loads(pickle.dumps(runner.record(linear(), "t4", **options)))
    slower = {"gm.bandwidth": "100 GB/s"}
    direct = runner.estimate(linear(), "t4", overrides=slower, **options)
    assert reports.summarize(trace, overrides=slower).latency_us == direct.latency_us
    assert reports.summarize(trace).latency_us < direct.latency_us


def test_a_module_that_does_not_fit_names_the_largest_batch():
    # Of 1 GiB, the context takes half, and the weight and cuBLAS share a segment of 20 MiB. A row
    # of input and one of output take 4 KiB each.
    options, most = {"overrides": {"gm.size": "1 GiB"}}, (512 - 20) * MIB // 8192
    with pytest.raises(ResourceExhausted, match=f"on t4.* that fits is {most:,}") as caught:
        runner.estimate(linear(), "t4", inputs=rows(most + 1), **options)
    assert caught.value.report.pytorch.memory.out_of_memory_errors == 1
    assert "does not fit" in caught.value.report.stopped_by
    report = runner.estimate(linear(), "t4", inputs=rows(most), what_if=True, **options)
    assert report.pytorch.largest_batch == most
    with pytest.raises(ResourceExhausted, match="Not even a batch of 1"):
        runner.estimate(linear(2**15, device="meta"), "t4", inputs=rows(1, 2**15), **options)


def test_the_search_gets_past_a_batch_that_cannot_train():
    module, small = nn.Sequential(linear(), nn.BatchNorm1d(1024)), {"gm.size": "1 GiB"}
    options = {"inputs": rows(8), "train": "sgd", "overrides": small}
    most = runner.estimate(module, what_if=True, **options).pytorch.largest_batch
    assert runner.estimate(module, dims={"batch": most}, **options).batch == most
    with pytest.raises(ResourceExhausted):
        runner.estimate(module, dims={"batch": most + 1}, what_if=False, **options)


class Open(nn.Module):
    def forward(self, words=None, labels=None, **extras):
        return words + sum(extras.values())


def test_further_inputs_go_to_keywords_and_gradients_are_switched_on():
    inputs = {"words": np.array([1]), "extra": np.array([2])}
    assert runner.run(Open(), inputs=inputs).outputs["out"].tolist() == [3]
    module = linear(4)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert runner.estimate(module, inputs=rows(1, 4), train="sgd").pytorch.steps == 3


def locked():
    module = linear(4)
    module.lock = threading.Lock()
    return module


@pytest.mark.parametrize(
    ("make", "options", "said"),
    [
        (Tied, {"inputs": {}}, "lacks the input 'words'"),
        (Tied, {"inputs": rows(1) | {"label": Shaped((1,))}}, "has no input 'x'"),
        (Tied, {"inputs": torch.ones(2)}, "go by name"),
        (Open, {}, "has no input 'x'"),
        (Open, {"inputs": {"words": Shaped((1,)), "label": Shaped((1,))}}, "mean 'labels'"),
        (Tied, {"attrs": {"temperatur": 2}}, "Did you mean 'temperature'"),
        (linear, {}, r"fails.* on input as float32\[2, 4\]"),
        (linear, {"train": "adamx"}, "train must be sgd"),
        (linear, {"autocast": "int8"}, "autocast must be float16"),
        (linear, {"no_pass": ["all"]}, "does not go with"),
        (linear, {"dims": {"seq": 3}}, "only 'batch'"),
        (linear, {"layouts": {"x": "NHWC"}}, "only rank 4"),
        (linear, {"device": "xeon-8380"}, "needs a GPU"),
        (lambda: linear(4, device="meta"), {}, "meta device"),
        (lambda: nn.LazyLinear(4), {}, "call it once"),
        (locked, {}, "cannot be copied"),
        (nn.ReLU, {"train": "sgd"}, "no parameter"),
        (lambda: "relu", {"train": "sgd"}, "only with a torch.nn.Module"),
    ],
)
def test_bad_input_is_named(make, options, said):
    with pytest.raises(InvalidArgument, match=said):
        runner.run(make(), **{"inputs": rows(2, 4)} | options)
    assert not torch.empty(1).is_cuda
    assert runner.estimate(nn.ReLU(), inputs=rows(1)).launches  # the card was taken out again


@pytest.mark.usefixtures("model_file")
@pytest.mark.parametrize(("name", "width"), [("net", 64), ("Net", 32), ("build", 32)])
def test_a_file_names_a_module_or_a_factory(xpusim, name, width):
    np.save("x.npy", np.ones((2, 64), np.float32))
    options = ["--input", "x=x.npy", "--attr", "scale=0.5", "--output", "o.npz", "--json", "-"]
    done = xpusim("run", f"model.py:{name}", *options, *["--attr", "width=32"] * (name != "net"))
    assert done.status == 0, done.err
    np.testing.assert_array_equal(np.load("o.npz")["out"], np.full((2, width), 32))
    product = json.loads(done.out)["launches"][0]
    assert (product["layer"], product["location"]) == ("Net.linear", "model.py:12")


@pytest.mark.usefixtures("model_file")
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["model.py:nothing"], "It returned int"),
        (["model.py:nett"], "Did you mean 'net'"),
        (["model.py:net", "--shape", "x=2x3"], "fails at model.py:12"),
        (
            ["model.py:net", "--shape", "x=9000000000x64", "--set", "gm.size=1GiB"],
            "batch that fits",
        ),
        (["model.py:kernel", "-d", "t4", "--largest-batch"], "goes only with"),
    ],
)
def test_a_command_exits_2_without_a_traceback(xpusim, arguments, said):
    done = xpusim("estimate", *arguments)
    assert (done.status, said in done.err, "Traceback" in done.err) == (2, True, False), done.err


@pytest.mark.usefixtures("model_file")
def test_a_sweep_varies_the_batch_the_precision_and_the_spec(xpusim, tmp_path):
    (tmp_path / "sweep.toml").write_text(
        'target = "model.py:build"\ndevices = ["t4"]\ntrain = "sgd"\nshape.x = "1x64"\n'
        'attr.width = 4096\n[vary]\nbatch = [8, 40000]\nprecision = ["float32", "float16"]\n'
        '"gm.size" = ["1.5 GiB"]'
    )
    done = xpusim("sweep", "sweep.toml", "--workers", "1", "--out", "-")
    found = list(csv.DictReader(done.out.splitlines()))
    # At the large batch an output takes 625 MiB in float32, and two of its gradients are alive.
    assert [row["status"] for row in found] == ["ok", "ok", "does-not-fit", "ok"], done.err
    options = {"inputs": rows(8, 64), "attrs": {"width": 4096}, "precision": "float16"}
    alone = runner.estimate("model.py:build", "t4", train="sgd", **options)
    assert float(found[1]["latency_us"]) == alone.pytorch.steady_step.latency_us
    assert float(found[1]["throughput_per_s"]) == pytest.approx(8e6 / alone.latency_us)


@pytest.mark.usefixtures("model_file")
def test_a_function_keeps_its_attributes_called_batch_and_train(xpusim):
    varied = ["--vary", "batch=1024", "--vary", "train=false,true"]
    done = xpusim("sweep", "model.py:kernel", "-d", "t4", *varied, "--workers", "1", "--out", "-")
    peaks = [row["gm_peak_bytes"] for row in csv.DictReader(done.out.splitlines())]
    assert peaks == ["4096", "8192"], done.err


def test_other_targets_do_not_import_torch():
    code = (
        "import sys; from xpusim import runner;"
        "runner.estimate('relu', inputs={'x': runner.Shaped((4,))}).to_html();"
        "runner.estimate(lambda ctx: None, 't4'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0
