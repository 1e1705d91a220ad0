"""Signal, region, random and simple operators, in the forms that ONNX's node tests leave out."""

import numpy as np
import pytest
from graphs import XEON
from onnx import TensorProto
from runtime_graphs import BACKENDS, RuntimeNet
from small_models import assert_close

from xpusim import runner
from xpusim.devices import InvalidArgument
from xpusim.numerics.fourier import fft_ops

RECORDED = [
    "dft_real",
    "float8_e4m3_qdq",
    "group_query_decode",
    "gru_linear_before_reset",
    "int4_blocked",
    "loop_fixed_count",
    "lp_normalization",
    "lstm_forward",
    "matmul_nbits_symmetric",
    "nms_corners",
    "nonzero_masked_select",
    "one_hot",
    "packed_attention_lengths",
    "qgemm",
    "qlinear_add_pool",
    "roi_align",
    "skip_layer_norm_gelu",
    "stft_hann",
]


@pytest.fixture
def n():
    return RuntimeNet()


@pytest.mark.parametrize("device", BACKENDS)
@pytest.mark.parametrize("case", RECORDED)
def test_recorded_outputs_match(shared, case, device):
    path = shared / "onnx-more" / f"{case}.onnx"
    arrays = runner.load_arrays(path.with_suffix(".npz"))
    options = {"inputs": arrays, "precision": "float32", "what_if": False}
    result = runner.run(path, device, **options)
    assert result.report.findings == []
    for name, got in result.outputs.items():
        assert_close(got, arrays[f"out:{name}"], 1e-4)
    assert runner.estimate(path, device, **options).cycles == result.report.cycles


def test_fourier_transforms(n):
    real, pairs = n.input(2, 17, 3, 1), n.input(2, 12, 2)
    outputs = [
        n.DFT(real, np.int64(20), np.int64(1), onesided=1),
        n.DFT(real, np.int64(9), np.int64(-3)),
        n.DFT(pairs, None, np.int64(1), inverse=1),
        n.STFT(n.input(2, 40), np.int64(3), n.HammingWindow(np.int64(7)), np.int64(7)),
        n.STFT(n.input(1, 12, 2), np.int64(2), None, np.int64(4), onesided=0),
    ]
    n.matches(outputs)


def test_a_large_prime_length_takes_more_work():
    assert fft_ops(1024, real=False) == 2 * fft_ops(1024, real=True) == 5 * 10
    assert fft_ops(1021, real=False) > 4 * fft_ops(1024, real=False)


def test_mel_filters(n):
    sizes = map(np.int64, (20, 400, 16000))
    n.matches(n.MelWeightMatrix(*sizes, np.float32(60), np.float32(7600)))


@pytest.mark.parametrize("origin", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(("mode", "samples"), [("avg", 0), ("avg", 3), ("max", 0), ("max", 1)])
def test_regions_that_are_tiny_or_overhang(n, origin, mode, samples):
    regions = np.float32([[0, 0, 11, 9], [3, 2, 3.4, 2.5], [-9, -6, 25, 8], [4, 4, 4, 4]])
    operands = n.input(2, 3, 6, 7), n.given(regions), n.given(np.int64([0, 1, 1, 0]))
    attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    n.matches(
        n.RoiAlign(
            *operands, **attrs, sampling_ratio=samples, coordinate_transformation_mode=origin
        )
    )


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pools(n, p):
    x, window = n.input(2, 3, 6, 7), {"kernel_shape": [3, 2], "strides": [2, 3], "p": p}
    outputs = [n.LpPool(x, **window, ceil_mode=1), n.LpPool(x, **window, pads=[1, 0, 1, 1])]
    n.matches([*outputs, n.GlobalLpPool(x, p=p)])


def test_forms_of_opset_10():
    n = RuntimeNet(opset=10)
    x, rows = n.input(3, 4, 2), n.given(np.float32([[0, 0], [3, -4]]))
    outputs = [
        n.Hardmax(x),
        n.ReverseSequence(x, n.given(np.int64([0, 4, 2])), batch_axis=0, time_axis=1),
        n.LpNormalization(rows, p=1),
        n.ReduceLogSumExp(n.given(1000 * n.noise(3, 4)), axes=[0]),
        n.Scatter(rows, np.int64([[1, 0]]), n.input(1, 2)),
    ]
    n.matches(outputs)


def test_draws_have_their_distributions(n):
    like, chances = n.given(np.full((100, 200), 0.3, np.float32)), np.float32([0.1, 0, 0.6, 0.3])
    logits = n.given(np.log(chances + 1e-30)[None] + 5)
    outputs = [
        n.RandomNormal(shape=[100, 200], mean=3.0, scale=2.0),
        n.RandomNormalLike(like, dtype=TensorProto.DOUBLE),
        n.RandomUniform(shape=[100, 200], low=-1.0, high=5.0),
        n.RandomUniformLike(like, dtype=TensorProto.FLOAT16),
        n.Bernoulli(like),
        n.Multinomial(logits, sample_size=20000),
    ]
    result = n.run(outputs, XEON)
    *draws, classes = result.outputs.values()
    assert [each.dtype.name for each in draws] == [f"float{bits}" for bits in (32, 64, 32, 16, 32)]
    assert {each.shape for each in draws} == {(100, 200)}
    moments = [(each.mean(dtype=float), each.std(dtype=float)) for each in draws]
    wanted = [(3, 2), (0, 1), (2, 6 / 12**0.5), (0.5, 12**-0.5), (0.3, 0.21**0.5)]
    np.testing.assert_allclose(moments, wanted, 0.02, 0.02)
    assert draws[3].max() < 1
    assert classes.dtype == np.int32
    np.testing.assert_allclose(np.bincount(classes[0]) / 20000, chances, 0.06)
    assert sum(each.name.startswith("random") for each in result.report.launches) == 5


def test_draws_follow_the_seed_or_else_the_node(n):
    outputs = [n.RandomNormal(shape=[8], **each) for each in [{"seed": 1.0}] * 2 + [{}] * 2]
    first, *others = (list(n.run(outputs, device).outputs.values()) for device in BACKENDS)
    np.testing.assert_array_equal(others, [first] * 2)
    assert len({each.tobytes() for each in first}) == 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda n: n.DFT(n.input(1, 8, 3)), "must end in an axis of 1"),
        (lambda n: n.DFT(n.input(1, 8, 2), onesided=1), "switch onesided off"),
        (lambda n: n.STFT(n.input(1, 8, 1), np.int64(1), n.noise(9)), "from 1 to the 8 samples"),
        (lambda n: n.RoiAlign(n.input(1, 1, 4, 4), n.input(1, 4), np.int64([1])), "from 0 to 0"),
        (lambda n: n.OneHot(n.given(np.int64([1])), np.int64(0), n.noise(2)), "must be positive"),
        (lambda n: n.LpNormalization(n.input(2), p=3), "p must be 1 or 2"),
        (lambda n: n.RandomUniform(shape=[2], low=2.0), "must not be over high"),
    ],
)
def test_bad_nodes_are_refused(n, make, message):
    with pytest.raises(InvalidArgument, match=message):
        n.run(make(n), XEON)
