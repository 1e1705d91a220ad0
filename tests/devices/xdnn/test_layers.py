"""XDNN's layers against independent references, and what they refuse and report."""

from dataclasses import replace

import layer_images
import layer_norms
import layer_products
import layer_sequences
import ml_dtypes
import numpy as np
import pytest
from layer_cases import CARDS, cases

from xpusim import devices, reports
from xpusim.devices import FindingError, FindingWarning, XDNNError, enforce_success, xdnn
from xpusim.devices.vendor.xdnn.table import declarations

FAMILIES = [
    family
    for module in (layer_products, layer_images, layer_norms, layer_sequences)
    for family in module.FAMILIES
]
MODULES = """
    batch_norms batches convolution_gradients convolutions deformables excitations grids grus
    image_norms int16 interpolations inverses lstms matrices maxima pooling_gradients poolings
    rotations row_norms softmaxes transposed_convolutions
"""
LINEAR = xdnn.Activation.LINEAR
INVALID, UNMODELLED = XDNNError.INVALID_PARAM, XDNNError.NOT_IMPLEMENT


@pytest.fixture
def xpu():
    with devices.create("kunlun-r200") as ctx:
        yield ctx


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_estimates(family, card):
    for index, case in enumerate(cases(family)):
        try:
            latency = case.run(card)
            if card == "kunlun-r200":
                assert case.run(card, values=False) == latency > 0
        except Exception as error:
            error.add_note(f"in case {index}, of {case.name}")
            raise


def test_every_layer_has_a_case():
    declared = {
        name
        for name, each in declarations().items()
        if each.function.__module__.rpartition(".")[2] in MODULES.split()
    }
    assert declared == {case.name for family in FAMILIES for case in cases(family)}


def keeping(bits):
    return lambda x: np.ldexp(np.round(np.ldexp(np.frexp(x)[0], bits)), np.frexp(x)[1] - bits)


@pytest.mark.parametrize(
    ("multiply", "cards", "rounded", "launches"),
    [
        ("int8", CARDS, lambda x: np.round(x / abs(x).max() * 127) * abs(x).max() / 127, 3),
        ("int32", CARDS, np.asarray, 3),
        ("int_with_ll", CARDS, np.asarray, 3),
        ("float16", CARDS, keeping(11), 1),
        ("float32", CARDS[1:], np.asarray, 1),
        ("tfloat32", CARDS[2:], keeping(11), 1),
        ("bfloat16", CARDS[2:], keeping(8), 1),
    ],
)
def test_a_multiply_type_rounds_or_is_refused(multiply, cards, rounded, launches):
    x, w = np.random.default_rng(0).normal(size=(2, 8, 8)).astype("f").astype(float)
    x, w = x[:4], w[:, :4].copy()
    for card in CARDS:
        with devices.create(card) as ctx:
            y, factors = ctx.empty((4, 4)), [ctx.to_device(each.astype("f")) for each in (x, w)]
            status = xdnn.fc(ctx, *factors, y, 4, 4, 8, multiply=multiply)
            assert status.code == (0 if card in cards else UNMODELLED)
            if card in cards:
                np.testing.assert_allclose(y.numpy(), rounded(x) @ rounded(w), atol=2e-6)
                assert [each.name for each in reports.summarize(ctx).launches] == ["findmax"] * (
                    launches - 1
                ) + [f"fc_{multiply}"]


def test_a_multiply_type_sets_the_rate():
    def latency(multiply):
        with devices.create("kunlun-r200", values=False) as ctx:
            x, y = ctx.empty((4096, 4096)), ctx.empty((4096, 4096))
            enforce_success(xdnn.constant(ctx, x, x.size, 1))
            enforce_success(xdnn.fc(ctx, x, x, y, 4096, 4096, 4096, multiply=multiply))
            return reports.summarize(ctx).launches[-1].duration_us

    assert latency("int8") < latency("int16") < latency("float32") / 2


def test_softmax_and_norms_work_in_place_on_bfloat16(xpu):
    x = xpu.to_device(np.array([[0, 0], [0, np.log(3)]], ml_dtypes.bfloat16))
    enforce_success(xdnn.softmax(xpu, x, x, [2, 2], 1))
    enforce_success(xdnn.layer_norm(xpu, x, x, 2, 2, 1e-9, None, None, None, None))
    np.testing.assert_allclose(x.numpy().astype("f"), [[0, 0], [-1, 1]], atol=0.01)


def test_a_trained_lstm_keeps_what_its_gradient_needs(xpu):
    train, grad = cases(layer_sequences.lstms)[2:4]
    arguments, _ = train.placed(xpu)
    enforce_success(xdnn.bilstm_train(xpu, *arguments))
    grad = replace(
        grad,
        arguments=[
            *grad.arguments[:-4],
            *(each.numpy() for each in arguments[-4:-2]),
            *grad.arguments[-2:],
        ],
    )
    grad.run("kunlun-r200")


def test_an_index_outside_its_plane_is_reported(xpu):
    x, places = xpu.to_device(np.ones(2, "f")), xpu.to_device(np.array([0, 4], "i4"))
    with pytest.raises(FindingError, match="index 4 into a plane"):
        xdnn.max_unpool2d(xpu, x, places, xpu.empty(8), 1, 2, 1, 1, [2], [2], [0], True)


def test_pooling_in_place_is_reported(xpu):
    x = xpu.to_device(np.ones(9, "f"))
    with pytest.raises(FindingError, match="overlap"):
        xdnn.avg_pool2d(xpu, x, x, 1, 1, 3, 3, [3], [1], [1], True, True)


def test_a_singular_matrix_is_flagged(xpu):
    x, info = xpu.to_device(np.array([np.ones((2, 2)), np.eye(2)], "f")), xpu.empty(2, "int32")
    with pytest.warns(FindingWarning, match="NaN"):
        enforce_success(xdnn.inverse(xpu, x, xpu.empty(8), info, 2, 2))
    assert info.numpy().tolist() == [1, 0]


NO_MAX = [None] * 3
WINDOW = [[1], [1], [0], [1]]


@pytest.mark.parametrize(
    ("name", "arguments", "code", "reason"),
    [
        ("softmax", ["x", "y", [4], 1], INVALID, "no axis 1"),
        ("softmax_with_mask", ["x", "x", "y", [2, 2], [3]], INVALID, "does not broadcast"),
        (
            "fc_fusion",
            ["x", "x", "y", 2, 2, 2, False, False, *NO_MAX, 1, 2, 2, 1, 0, None, LINEAR],
            INVALID,
            "ldx is 1",
        ),
        (
            "fc_batched",
            [2, False, False, 1, 2, 1, 1, "x", 1, "x", 2, 0, "y", 1, None, None],
            INVALID,
            "overlap",
        ),
        (
            "conv2d",
            ["x", "x", "y", 1, 3, 1, 1, 2, *WINDOW, 2, *NO_MAX, True],
            INVALID,
            "must divide",
        ),
        (
            "conv2d",
            ["x", "x", "y", 1, 1, 1, 1, 1, [3], *WINDOW[1:], 1, *NO_MAX, True],
            INVALID,
            "<= 0",
        ),
        (
            "conv2d",
            ["x", "x", "y", 1, 1, 1, 1, 1, [1], [0], [0], [1], 1, *NO_MAX, True],
            INVALID,
            "stride must",
        ),
        (
            "deformable_conv",
            [*"xxxxy", 1, 1, 1, 1, 1, *WINDOW, 1, 1, *NO_MAX, False],
            UNMODELLED,
            "NCHW",
        ),
        ("group_norm", ["x", "y", 1, 4, 1, 1, 0, 1e-5, None, *NO_MAX, True], INVALID, "0 groups"),
        ("interpolate2d", ["x", "y", 1, 1, 2, 2, 2, 2, True, 3, True], INVALID, "trans_mode"),
        ("grid_sample", [*"xxy", 1, 1, 1, 1, 1, 1, True, True, -1, True], INVALID, "padding_mode"),
        (
            "gru_core_lod",
            ["x", None, "x", "y", [0, 2, 1], 1, None, None, *NO_MAX],
            INVALID,
            "rise from 0",
        ),
        ("rope", [*"xyxx", 1, 1, 3, 3, [0, 1]], INVALID, "odd"),
    ],
)
def test_refusals(xpu, name, arguments, code, reason):
    buffers = {"x": xpu.to_device(np.ones(16, "f")), "y": xpu.empty(16)}
    status = getattr(xdnn, name)(
        xpu, *(buffers[each] if isinstance(each, str) else each for each in arguments)
    )
    assert status.code == code
    assert reason in status.reason


@pytest.mark.parametrize("family", FAMILIES)
def test_no_size_of_zero_or_less_raises(family):
    """Each integer argument in turn is made 0 and -1. The answer must be a status."""
    for case in {each.name: each for each in cases(family)}.values():
        for index, each in enumerate(case.arguments):
            for bad in (0, -1) if type(each) is int else ():
                arguments = [*case.arguments[:index], bad, *case.arguments[index + 1 :]]
                with devices.create("kunlun-r200", checks="off") as ctx:
                    placed, _ = replace(case, arguments=arguments).placed(ctx)
                    assert getattr(xdnn, case.name)(ctx, *placed, **case.keywords).code in XDNNError
