"""Writing small ONNX models, and running them in ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def graph(nodes, inputs=None, weights=None, outputs=("y",)):
    """`inputs` maps names to shapes, or to (shape, type). A weight is an array or a TensorProto."""
    declared = [
        helper.make_tensor_value_info(name, *(spec[::-1] if isinstance(spec, tuple) else (1, spec)))
        for name, spec in (inputs or {}).items()
    ]
    tensors = [
        each if isinstance(each, TensorProto) else numpy_helper.from_array(np.asarray(each), name)
        for name, each in (weights or {}).items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return helper.make_graph(nodes, "small", declared, results, tensors)


def model(nodes, inputs=None, weights=None, outputs=("y",), opset=17, functions=()):
    versions = {"": opset} | {function.domain: 1 for function in functions}
    return helper.make_model(
        graph(nodes, inputs, weights, outputs),
        opset_imports=[helper.make_opsetid(*each) for each in versions.items()],
        functions=functions,
        ir_version=9,
    )


def external(name, shape, location, **entries):
    """A float32 weight that is kept in another file."""
    tensor = TensorProto(name=name, dims=shape, data_type=1, data_location=TensorProto.EXTERNAL)
    for key, value in ({"location": location} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def dense(weight, rows=2):
    """y = x @ w."""
    depth = weight.dims[0] if isinstance(weight, TensorProto) else len(weight)
    return model([node("MatMul", ["x", "w"], ["y"], "fc")], {"x": [rows, depth]}, {"w": weight})


def convnet(batch=1, channels=3, **attrs):
    """A convolution, a pool and a product, whose weights are too large to be parsed in place."""
    nodes = [
        node("Conv", ["x", "filter", "bias"], ["a"], "conv", **{"pads": [1] * 4} | attrs),
        node("Relu", ["a"], ["b"], "relu"),
        node("MaxPool", ["b"], ["c"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", ["c"], ["d"], "flatten"),
        node("Gemm", ["d", "w"], ["y"], "fc"),
    ]
    weights = {"filter": normal(2, channels, 3, 3), "bias": normal(2), "w": normal(18, 15)}
    return model(nodes, {"x": [batch, 3, 6, 6]}, weights)


def reference(proto, **inputs):
    """The first output."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)[0]


def assert_close(got, wanted, tolerance=1e-5):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    got, wanted = got.astype(float), wanted.astype(float)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
