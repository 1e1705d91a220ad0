"""The neural-network operators against ONNX Runtime, on seeded random attributes."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from nn_cases import FAMILIES, Case, floats, levels, positive
from onnx import helper, numpy_helper

from xpusim import runner
from xpusim.configs import load_spec
from xpusim.devices import InvalidArgument

DEVICES = [load_spec(n) for n in ("kunlun-r200", "kunlun-k200", "a100-sxm4-80g", "xeon-8380")]
SEEDS = range(20)


def model_of(case, weights=False):
    """The one-node model and its inputs. With `weights`, all inputs but the first are constants."""
    names = ["" if array is None else f"in{i}" for i, array in enumerate(case.inputs)]
    given = {name: np.asarray(a) for name, a in zip(names, case.inputs, strict=True) if name}
    fed = {"in0": given["in0"]} if weights else given
    while not names[-1]:  # ONNX Runtime can crash on a last input with no name
        names.pop()
    outputs = [f"out{i}" for i in range(case.outputs)]
    graph = helper.make_graph(
        [helper.make_node(case.op, names, outputs, **case.attrs)],
        case.op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(a, name) for name, a in given.items() if name not in fed],
    )
    opsets = [helper.make_opsetid("", case.opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), fed


def expected(case):
    model, inputs = model_of(case)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def simulated(case, device=DEVICES[0], weights=False, precision="float32"):
    model, inputs = model_of(case, weights)
    result = runner.run(model, device, inputs=inputs, precision=precision)
    assert not result.report.findings
    return list(result.outputs.values())


def assert_close(outputs, wanted, case, tolerance=2e-5):
    shapes = [None if array is None else np.shape(array) for array in case.inputs]
    about = f"{case.op}-{case.opset} {shapes} {case.attrs}"
    for got, want in zip(outputs, wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), about
        if want.dtype.kind in "iu":
            np.testing.assert_array_equal(got, want, about)
        else:
            peak = max(1, np.abs(want.astype(float)).max(initial=0))
            np.testing.assert_allclose(
                got.astype(float), want.astype(float), 0, tolerance * peak, err_msg=about
            )


@pytest.mark.parametrize("family", FAMILIES)
def test_matches_onnx_runtime(family):
    for seed in SEEDS:
        case = family(np.random.default_rng(seed))
        outputs = simulated(case, DEVICES[seed % 4], weights=seed % 3 > 0)
        assert_close(outputs, expected(case), case)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("family", FAMILIES[:-2])
def test_16_bit_floats_match_onnx_runtime_in_float32(family, dtype):
    for seed, device in enumerate(DEVICES):
        case = family(np.random.default_rng(seed))
        data = 1 if case.op in ("Resize", "Upsample") else len(case.inputs)
        is_data = [a is not None and a.dtype == np.float32 for a in case.inputs[:data]]
        narrow, wide = list(case.inputs), list(case.inputs)
        for i in np.flatnonzero(is_data):
            narrow[i] = case.inputs[i].astype(dtype)
            wide[i] = narrow[i].astype(np.float32)
        outputs = simulated(case._replace(inputs=narrow), device, seed % 2, "native")
        assert outputs[0].dtype == narrow[0].dtype
        wanted = expected(case._replace(inputs=wide))
        wanted = [want.astype(got.dtype) for got, want in zip(outputs, wanted, strict=True)]
        assert_close(outputs, wanted, case, 4 * float(ml_dtypes.finfo(dtype).eps))


RNG = np.random.default_rng(0)
IMAGE, NO_IMAGES, GAIN = floats(RNG, 2, 4, 5, 6), floats(RNG, 0, 4, 5, 6), positive(RNG, 4)
FILTER, BYTES = floats(RNG, 4, 4, 2, 2), levels(RNG, np.uint8, 4, 4)


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (Case("Conv", 22, [NO_IMAGES, FILTER], {}), (0, 4, 4, 5)),
        (Case("ConvTranspose", 22, [NO_IMAGES, FILTER], {}), (0, 4, 6, 7)),
        (Case("MaxPool", 22, [NO_IMAGES], {"kernel_shape": [2, 2]}, 2), (0, 4, 4, 5)),
        (Case("GlobalAveragePool", 22, [NO_IMAGES], {}), (0, 4, 1, 1)),
        (Case("BatchNormalization", 15, [NO_IMAGES, *[GAIN] * 4], {}), NO_IMAGES.shape),
        (Case("InstanceNormalization", 22, [NO_IMAGES, GAIN, GAIN], {}), NO_IMAGES.shape),
        (Case("LogSoftmax", 11, [NO_IMAGES], {}), NO_IMAGES.shape),
        (Case("Resize", 19, [NO_IMAGES, None, np.float32([1, 1, 2, 2])], {}), (0, 4, 10, 12)),
        (Case("GridSample", 22, [IMAGE, floats(RNG, 2, 0, 3, 2)], {}), (2, 4, 0, 3)),
        (Case("Attention", 23, [NO_IMAGES] * 3, {}), NO_IMAGES.shape),
        (Case("Attention", 23, [IMAGE, *[IMAGE[:, :, :0]] * 2], {}), IMAGE.shape),
        (Case("DynamicQuantizeLinear", 11, [NO_IMAGES], {}, 3), NO_IMAGES.shape),
        (Case("MatMulInteger", 10, [BYTES[:, :0], BYTES[:0]], {}), (4, 4)),
        (Case("Einsum", 12, [FILTER[0, :, 0, :0]] * 2, {"equation": "ik,jk"}), (4, 4)),
    ],
    ids=lambda each: getattr(each, "op", ""),
)
def test_empty_operands_give_nothing_or_zeros(case, shape):
    for device in DEVICES:
        out = simulated(case, device, precision="native")[0]
        assert out.shape == shape
        assert not out.any()


@pytest.mark.parametrize(
    "case",
    [
        Case("QuantizeLinear", 21, [np.float32(2.5), np.float32(1), np.int8(-3)], {}),
        Case("QuantizeLinear", 21, [np.float32([np.inf, -np.inf, 1e30]), np.float32(1)], {}),
        Case("DequantizeLinear", 21, [np.int8(-128), np.float32(0.5), np.int8(127)], {}),
        Case("DynamicQuantizeLinear", 11, [np.float32(-3)], {}, 3),
        Case("Einsum", 12, [np.float32(2), GAIN], {"equation": ",i->i"}),
        Case("BatchNormalization", 15, [GAIN, *[GAIN[:1]] * 4], {}),
        Case("BatchNormalization", 15, [IMAGE, *[GAIN] * 4], {"training_mode": 1}, 3),
        Case("MaxPool", 12, [levels(RNG, np.int8, 1, 2, 5, 5)], {"kernel_shape": [2, 2]}, 2),
        Case("Resize", 19, [BYTES, None, np.float32([2, 1.5])], {}),
        Case("Resize", 19, [IMAGE, None, None, np.int64([2, 4, 1, 1])], {"mode": "linear"}),
        Case("ConvTranspose", 22, [floats(RNG, 2, 4, 300, 200), FILTER], {"pads": [1, 0, 0, 1]}),
    ],
    ids=lambda case: case.op,
)
def test_edges_match_onnx_runtime(case):
    assert_close(simulated(case), expected(case), case)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_lrn_of_any_size_and_rank(size):
    x = floats(np.random.default_rng(0), 2, 5, 3)
    case = Case("LRN", 13, [x], {"size": size, "alpha": 0.7, "beta": 0.6, "bias": 2.0})
    bands = (x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] for c in range(5))
    squares = np.stack([np.square(band).sum(1) for band in bands], 1)
    assert_close(simulated(case), [x / (2 + 0.7 / size * squares) ** 0.6], case)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("Conv", 22, [IMAGE[..., :1], FILTER], {"strides": [2, 2]}), "larger than the padded"),
        (Case("Conv", 22, [IMAGE, FILTER], {"pads": [1, 1]}), "pads must be 4 integers"),
        (Case("Conv", 22, [IMAGE, FILTER], {"auto_pad": "SAME"}), "auto_pad must be"),
        (Case("MaxPool", 22, [IMAGE], {"kernel_shape": [2]}), "one dimension for each axis"),
        (Case("BatchNormalization", 15, [IMAGE, *[GAIN[:3]] * 4], {}), "each of the 4 channels"),
        (Case("Gemm", 13, [GAIN[None], FILTER[..., 0, 0], FILTER[..., 0, 0]], {}), "broadcast"),
        (Case("Einsum", 12, [IMAGE], {"equation": "ij->i"}), "does not fit the operands"),
        (Case("Resize", 19, [IMAGE], {}), "either scales or sizes"),
        (Case("Resize", 19, [IMAGE, None, GAIN], {"mode": "area"}), "'linear' or 'cubic'"),
        (Case("QuantizeLinear", 21, [IMAGE, GAIN], {"axis": 2}), r"scale must have shape \[5\]"),
        (Case("Attention", 23, [IMAGE, *[IMAGE[:, :3]] * 2], {}), "heads of k must divide"),
        (
            Case("RotaryEmbedding", 23, [IMAGE, *[IMAGE[0, 0, :, :3]] * 2, np.full((2, 5), 9)], {}),
            "have 5 rows",
        ),
    ],
    ids=lambda each: getattr(each, "op", ""),
)
def test_a_misfit_is_named(case, cause):
    with pytest.raises(InvalidArgument, match=f"Node .*{cause}"):
        simulated(case)
