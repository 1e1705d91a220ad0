"""Activations keep a convolution in int16, and each layer is blamed for its own error alone."""

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from xpusim import runner


def model(activation):
    proto = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        g (float[1, 4, 6, 6] x) => (float[1, 2, 6, 6] y, float[1, 2, 6, 6] z) {{
            [first] a = Conv(x, w)
            b = {activation}(a)
            [second] c = Conv(b, w)
            [split] y, z = Split <axis = 1, num_outputs = 2> (c)
        }}""")
    weights = np.random.default_rng(0).standard_normal((4, 4, 1, 1), np.float32)
    proto.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return proto


@pytest.mark.parametrize(
    "activation", ["HardSwish", "Sigmoid", "Gelu", "LeakyRelu <alpha = 0.3>", "HardSigmoid"]
)
def test_both_convolutions_round_and_the_copy_does_not(activation):
    proto, inputs = model(activation), {"x": np.random.default_rng(1).normal(size=(1, 4, 6, 6))}
    result = runner.run(proto, "kunlun-r200", inputs=inputs, layer_errors=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    expected = session.run(["y"], {"x": inputs["x"].astype(np.float32)})[0]
    np.testing.assert_allclose(result.outputs["y"], expected, atol=1e-3)
    names = [launch.name for launch in result.report.launches]
    assert names == ["findmax", "conv2d_int16", "conv2d_int16", "split"]
    first, second, split = result.report.model.layers
    assert 1e-6 < first.added_error == first.error < 1e-3
    assert 1e-6 < second.added_error < 1e-3
    assert split.added_error == 0 < split.error
