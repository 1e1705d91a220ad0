"""What the vendors' libraries do with an activation's parameter, huge tensors and absent types."""

import math

import numpy as np
import pytest

from xpusim import devices, kernels, reports
from xpusim.devices import CutlassStatus, cuda, cutlass, enforce_success, xdnn


@pytest.mark.parametrize(
    ("act", "expected"),
    [("ELU", 0.1 * (math.exp(-1) - 1)), ("LEAKY_RELU", -0.1), ("HARD_SIGMOID", 0.4), ("RELU", 0)],
)
def test_xdnn_gives_an_activation_its_parameter(act, expected):
    ctx, code = devices.create("kunlun-r200"), xdnn.Activation[act]
    x, w = (ctx.to_device(np.full((1, 1, 1, 1), value, "f4")) for value in (-1, 1))
    y = ctx.empty(1)
    enforce_success(xdnn.fc(ctx, x, w, y, 1, 1, 1, act=code, act_param=0.1))
    z, _ = kernels.xpu_conv2d(ctx, x, w, act_type=str(code.value), act_param=0.1)
    assert [y.numpy().item(), z.numpy().item()] == pytest.approx([expected] * 2, rel=1e-5)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [("elu", 0.1 * (math.exp(-1) - 1)), ("selu", 1.7580993 * (math.exp(-1) - 1)), ("clip", -1)],
)
def test_alpha_goes_only_to_the_activations_that_have_one(activation, expected):
    ctx = devices.create("t4")
    x, w, bias = (ctx.to_device(np.float32([value])) for value in (-1, 1, 0))
    y, sizes = ctx.empty(1), dict.fromkeys(("batch", "ic", "ih", "iw", "oc", "kh", "kw"), 1)
    params = cuda.ConvParams(input=x, weight=w, bias=bias, output=y, alpha=0.1, **sizes)
    enforce_success(cuda.conv2d_general(ctx, params, activation))
    assert y.numpy().item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("batch", "ic", "oc", "refused"),
    [
        (2**20, 2**10, 8, "input"),
        (1, 2**15, 2**15, "weight"),
        (2**20, 8, 2**10, "output"),
        (2**20 - 1, 2**10, 2**10, None),
    ],
)
def test_cutlass_refuses_a_tensor_of_two_gibibytes(batch, ic, oc, refused):
    ctx = devices.create("a100-sxm4-80g", values=False)
    x, w, bias = (ctx.random(s, "float16") for s in ((batch, 1, 1, ic), (oc, 1, 1, ic), oc))
    sizes = {"batch": batch, "ic": ic, "oc": oc, "ih": 1, "iw": 1, "kh": 1, "kw": 1}
    y = ctx.empty((batch, 1, 1, oc), "float16")
    status = cutlass.conv2d_bias(
        ctx, cutlass.ConvParams(input=x, weight=w, bias=bias, output=y, **sizes)
    )
    assert status == (CutlassStatus.INVALID_PROBLEM if refused else 0)
    kernels.conv2d_fusion(ctx, x, w, bias)
    report = reports.summarize(ctx)
    assert report.launches[-1].name == ("conv2d_general" if refused else "conv2d_bias_relu")
    assert any(f"the {refused} has 2,147,483,648" in note for note in report.notes) == bool(refused)


@pytest.mark.parametrize(
    ("card", "dtype", "remark"),
    [
        ("kunlun-k200", "bfloat16", "NOT_IMPLEMENT"),
        ("kunlun-r200", "float64", "NOT_IMPLEMENT"),
        ("t4", "bfloat16", "rate of float32"),
        ("kunlun-k200", "float32", None),
        ("kunlun-p800", "bfloat16", None),
        ("t4", "float64", None),
        ("a100-sxm4-80g", "bfloat16", None),
    ],
)
@pytest.mark.parametrize("op", ["matmul", "conv2d"])
def test_a_product_in_a_type_that_the_card_lacks_is_noted(op, card, dtype, remark):
    ctx = devices.create(card, values=False)
    x = ctx.random((8, 8, 8, 8), dtype)
    kernels.call(ctx, op, x, x)
    notes = reports.summarize(ctx).notes
    assert [remark in note for note in notes] == [True] * bool(remark)
