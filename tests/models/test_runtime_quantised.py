"""The operators of ONNX Runtime's quantisers, against ONNX Runtime."""

import numpy as np
import pytest
from graphs import A100, XEON
from runtime_graphs import BACKENDS, RuntimeNet

from xpusim.devices import InvalidArgument
from xpusim.memory import as_dtype

BYTES = ["uint8", "int8"]


@pytest.fixture
def n():
    return RuntimeNet()


def levels(n, dtype, *shape):
    """Of seven bits, since ONNX Runtime's sums of pairs saturate on a processor without VNNI."""
    return n.integers(dtype, *((0, 128) if dtype == "uint8" else (-64, 64)), *shape)


def grid(dtype, scale, zero=3):
    return np.float32(scale), np.array(zero + 60 * (dtype == "uint8"), dtype)


def assert_within_a_step(n, outputs):
    wanted = n.reference(*outputs)
    for device in BACKENDS:
        result = n.run(outputs, device)
        assert not result.report.findings
        for name, want in wanted.items():
            got = result.outputs[name]
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert want.min() < want.max()
            assert np.abs(got.astype(int) - want).max() <= 1, name
    return result.report


@pytest.mark.parametrize("dtype", BYTES)
def test_elementwise_operators_take_one_launch(n, dtype):
    x = n.given(levels(n, dtype, 2, 3, 8)), *grid(dtype, 0.05)
    y, out = (n.given(levels(n, dtype, 8)), *grid(dtype, 0.03, -2)), grid(dtype, 0.04, 5)
    shares = np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)
    outputs = [
        n.ms.QLinearAdd(*x, *y, *out),
        n.ms.QLinearMul(*x, *y, *out),
        n.ms.QLinearSigmoid(*x, *shares),
        n.ms.QLinearLeakyRelu(*x, *out, alpha=0.3),
        *(n.ms.QLinearSoftmax(*x, *shares, axis=1, opset=opset) for opset in (11, 13)),
    ]
    assert len(assert_within_a_step(n, outputs).launches) == len(outputs)


@pytest.mark.parametrize("dtype", BYTES)
def test_only_operands_on_another_grid_are_requantised(n, dtype):
    x, y = ((n.given(levels(n, dtype, 2, 8)), *grid(dtype, scale)) for scale in (0.05, 0.03))
    outputs = [
        n.ms.QLinearConcat(*grid(dtype, 0.05), *x, *y, axis=-1),
        n.ms.QLinearWhere(n.given(n.noise(2, 8) > 0), *x, *y, *grid(dtype, 0.05)),
    ]
    assert len(assert_within_a_step(n, outputs).launches) == 4


@pytest.mark.parametrize("zero", [0, 1])
def test_ties_in_a_sum_round_as_in_onnx_runtime(n, zero):
    """These are the scales that calibration gives to erf(x) + 1."""
    x, step = n.given(np.arange(256, dtype=np.uint8)), np.float32(1 / 255)
    one = np.uint8([255]), step, np.uint8(0)
    n.matches(n.ms.QLinearAdd(x, 2 * step, np.uint8(128), *one, 2 * step, np.uint8(zero)))


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools(n, rank, last):
    dtype = BYTES[last]
    x = n.given(levels(n, dtype, 2, *[6] * rank, 5)), *grid(dtype, 0.05), *grid(dtype, 0.02)
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "channels_last": last}
    outputs = [
        n.ms.QLinearGlobalAveragePool(*x, channels_last=last),
        n.ms.QLinearAveragePool(*x, **window, ceil_mode=1),
        n.ms.QLinearAveragePool(*x, **window, pads=[1] * 2 * rank, count_include_pad=1),
    ]
    assert_within_a_step(n, outputs)


def test_convolution_and_max_pool_with_channels_last(n):
    x = n.given(levels(n, "uint8", 2, 7, 6, 5)), *grid("uint8", 0.05)
    weights = levels(n, "int8", 4, 5, 3, 3), *grid("int8", 0.01, 0)
    out = n.ms.QLinearConv(*x, *weights, *grid("uint8", 0.2), channels_last=1, pads=[1, 0, 1, 0])
    assert_within_a_step(n, [out, n.ms.NhwcMaxPool(out, kernel_shape=[2, 2], strides=[2, 1])])


def test_qgemm(n):
    x = n.given(levels(n, "uint8", 8, 8)), *grid("uint8", 0.05)
    by_column = (
        levels(n, "int8", 5, 8),
        n.noise(5, low=0.01, high=0.03),
        n.integers("int8", -3, 3, 5),
    )
    operands = *x, *by_column, n.integers("int32", -999, 999, 5)
    y = n.ms.QGemm(*operands, *grid("uint8", 0.1), transB=1, alpha=0.5)
    assert len(assert_within_a_step(n, [y]).launches) == 1
    n.matches(n.ms.QGemm(*operands, transA=1, transB=1))


@pytest.mark.parametrize("columns", [(), (24,)])
def test_products_that_give_floats(n, columns):
    x, (x_scale, x_zero) = n.given(levels(n, "uint8", 2, 3, 8)), grid("uint8", 0.02)
    w, bias = levels(n, "int8", 8, 24), n.noise(24)
    scale, zero = n.noise(*columns, low=0.01, high=0.02), n.integers("int8", -3, 3, *columns)
    mask = n.given(np.int32([3, 2]))
    outputs = [
        n.ms.MatMulIntegerToFloat(x, w, x_scale, scale, x_zero, zero, bias),
        n.ms.DynamicQuantizeMatMul(n.input(2, 3, 8), w, scale, zero, bias),
        n.ms.QAttention(x, w, bias, x_scale, scale, mask, x_zero, zero, num_heads=2),
    ]
    n.matches(outputs)
    n.check(outputs, A100, 0.03, precision="float16")


def test_embeddings(n):
    tokens, segments = (n.given(n.integers("int32", 0, top, 2, 4)) for top in (9, 2))
    tables = [levels(n, "uint8", *shape) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))]
    scales, zeros = zip(*(grid("uint8", i / 100, i) for i in range(1, 6)), strict=True)
    mask = n.given(np.int32([[1, 1, 1, 0], [1, 0, 0, 0]]))
    n.matches(
        n.ms.QEmbedLayerNormalization(tokens, segments, *tables, mask, *scales, *zeros, outputs=2)
    )


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_quantise_and_dequantise(n, dtype):
    parameters = n.noise(3, low=0.01, high=0.02), n.integers(dtype, 60, 90, 3)
    q = n.ms.QuantizeLinear(n.input(2, 3), *parameters, axis=1)
    n.matches(n.ms.DequantizeLinear(q, *parameters, axis=1))


def nbits(n, k, columns, bits, zeros=None, bias=None, **attrs):
    blocks = -(-k // 16)
    if zeros == "packed":
        zeros = n.integers("uint8", 0, 256, columns * -(-blocks * bits // 8))
    elif zeros == "float":
        zeros = n.noise(columns, blocks, low=2, high=9)
    weight = n.integers("uint8", 0, 256, columns, blocks, 2 * bits)
    operands = n.input(1, 2, k), weight, n.noise(columns * blocks) / 2**bits, zeros, None, bias
    return n.ms.MatMulNBits(
        *operands, **{"K": k, "N": columns, "bits": bits, "block_size": 16} | attrs
    )


@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, "packed"), (2, "packed")]
)
def test_matmul_nbits(n, bits, zeros):
    y = nbits(n, 40, 6, bits, zeros, n.noise(6))
    n.matches(y)
    n.check(y, A100, precision="float16")


@pytest.mark.parametrize("device", BACKENDS)
def test_packed_weights_stay_packed(n, device):
    report = n.estimate(nbits(n, 1024, 1024, 4), device)
    stored = 2**20 // 2 + 2**20 // 16 * 4
    assert report.model.weight_bytes == stored
    assert stored <= report.memory["gm"].read_bytes < 1.5 * stored


@pytest.mark.parametrize(("k", "quant_type"), [(32, 0), (32, 1), (21, 1)])
def test_matmul_bnb4(n, k, quant_type):
    codes, scales = n.integers("uint8", 0, 256, -(-5 * k // 2)), n.noise(-(-5 * k // 16))
    attrs = {"K": k, "N": 5, "block_size": 16, "quant_type": quant_type}
    n.matches(n.ms.MatMulBnb4(n.input(3, k), codes, scales, **attrs))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("uint4", 4), ("uint8", 4), ("uint8", 8)])
def test_gather_block_quantized(n, dtype, bits, has_zeros):
    per_byte, top = (8 // bits, 256) if dtype == "uint8" else (1, 8)
    table, zeros = (n.integers(as_dtype(dtype).numpy, 0, top, 300, c // per_byte) for c in (64, 2))
    operands = (
        table,
        n.given(np.int64([[299, 0, -2]])),
        n.noise(300, 2),
        zeros if has_zeros else None,
    )
    report = n.matches(n.ms.GatherBlockQuantized(*operands, block_size=32, bits=bits))
    assert report.memory["gm"].peak_bytes < 300 * 64 * bits / 8 + 8000


def test_bad_operands_are_refused(n):
    with pytest.raises(InvalidArgument, match="K is 48"):
        n.run(nbits(n, 40, 6, 4, K=48), XEON)
    n = RuntimeNet()
    operands = n.given(levels(n, "int8", 4)), n.noise(4), None, np.float32(1)
    with pytest.raises(InvalidArgument, match="x_scale must be one value"):
        n.run(n.ms.QLinearSigmoid(*operands), XEON)
