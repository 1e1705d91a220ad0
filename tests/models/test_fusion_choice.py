"""`conv2d_fusion` stands in for `conv2d` only where it is no slower, and where CUTLASS takes it."""

from pathlib import Path

import numpy as np
import pytest
from graphs import A100, Net
from small_models import model, node, normal

from xpusim import runner
from xpusim.models.passes import vendor
from xpusim.models.recording import Recording

RESNET = Path(__file__).parents[2] / "examples" / "tiny_resnet.onnx"


def latency(device, precision):
    options = {"dims": {"batch": 32}, "precision": precision, "what_if": False}
    return runner.estimate(RESNET, device, **options).latency_us


@pytest.mark.parametrize("device", ["rtx4090", A100, "h100-sxm", "t4"])
def test_float16_is_no_slower_than_the_types_that_cutlass_refuses(device):
    half = latency(device, "float16")
    assert half <= 1.01 * latency(device, "bfloat16")
    # With so few filters, Winograd in float32 rivals a GeForce card's capped tensor cores.
    assert half <= (1.05 if device == "rtx4090" else 1.01) * latency(device, "float32")


@pytest.mark.parametrize("device", [A100, "t4"])
@pytest.mark.parametrize("precision", ["native", "float16"])
def test_it_makes_no_model_slower(monkeypatch, device, precision):
    chosen = latency(device, precision)
    monkeypatch.setattr(vendor, "use_conv2d_fusion", lambda *_: None)
    assert chosen <= 1.01 * latency(device, precision)


def priced(monkeypatch, fused, plain):
    def seconds(profile):
        is_plain = any(each.task.name == "conv2d" for each in profile.launches)
        return plain if is_plain else fused

    monkeypatch.setattr(Recording, "seconds", property(seconds))


@pytest.mark.parametrize(("fused", "expected"), [(1, "conv2d_fusion"), (3, "conv2d")])
def test_the_price_decides(monkeypatch, fused, expected):
    priced(monkeypatch, fused, plain=2)
    n = Net()
    report = n.check(n.Relu(n.conv(n.input(1, 8, 4, 4))), A100, precision="float16")
    assert {each.operator for each in report.launches} == {"cast", "transfer_layout", expected}


@pytest.mark.parametrize(("channels", "filters"), [(64, 8), (8, 64)])
@pytest.mark.parametrize(("batch", "expected"), [(255, "conv2d_fusion"), (256, "conv2d")])
def test_a_tensor_of_2_gib_is_left_to_conv2d(monkeypatch, channels, filters, batch, expected):
    priced(monkeypatch, fused=1, plain=2)
    weights = {"w": normal(filters, channels, 1, 1).astype(np.float16)}
    proto = model(
        [node("Conv", ["x", "w"], ["y"])], {"x": ([batch, channels, 256, 256], 10)}, weights
    )
    report = runner.estimate(proto, A100, what_if=False)
    assert {each.operator for each in report.launches} == {"transfer_layout", expected}
    assert not report.notes
