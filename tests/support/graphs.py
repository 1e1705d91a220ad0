"""Writing small ONNX models, and running them here and in ONNX Runtime."""

from functools import cache
from math import prod

import numpy as np
import onnxruntime
from onnx import defs, helper, numpy_helper, shape_inference

from xpusim import runner
from xpusim.configs import load_spec

R200, K200, A100, T4, XEON = "kunlun-r200", "kunlun-k200", "a100-sxm4-80g", "t4", "xeon-8380"
TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
# Errors as shares of an output's peak. Native arithmetic is int16 or TF32.
TOLERANCE = {"float32": 2e-5, "native": 3e-3, "float16": 1e-2, "bfloat16": 6e-2}

spec_of = cache(load_spec)


def moves(report):
    """A model's own transposes count too, since the layout pass trades them for transfers."""
    return sum(launch.operator in ("transfer_layout", "transpose") for launch in report.launches)


class Net:
    """`net.Relu(x)` adds a node and gives its result's name, which is the node's too.

    An operand is a name, None, or the values of a weight: floats take the net's type.
    """

    def __init__(self, seed=0, opset=20, dtype=np.float32):
        self.rng = np.random.default_rng(seed)
        self.dtype, self.inputs = dtype, {}
        self._opset, self._nodes, self._weights, self._types = opset, [], {}, {}

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attrs: self.node(op, *operands, **attrs)

    def noise(self, *shape, low=-1, high=1):
        return self.rng.uniform(low, high, shape).astype(self.dtype)

    def input(self, *shape, values=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.noise(*shape) if values is None else values
        self._declare(name, self.inputs[name])
        return name

    def weight(self, values):
        array, name = np.asarray(values), f"w{len(self._weights)}"
        array = array.astype(self.dtype) if array.dtype == np.float64 else array
        self._weights[name] = numpy_helper.from_array(array, name)
        self._declare(name, array)
        return name

    def node(self, op, *operands, outputs=1, name=None, domain="", **attrs):
        """The results of a node of another domain are like its first operand."""
        given = [
            "" if each is None else each if isinstance(each, str) else self.weight(each)
            for each in operands
        ]
        name = name or f"{op}{len(self._nodes)}"
        results = [name, *(f"{name}:{i}" for i in range(1, outputs))]
        node = helper.make_node(op, given, results, name, domain=domain, **attrs)
        self._nodes.append(node)
        if domain:
            self._types |= dict.fromkeys(results, self._types[given[0]])
        else:
            types = {each: self._types[each] for each in given if each}
            data = {each: self._weights[each] for each in given if each in self._weights}
            self._types |= shape_inference.infer_node_outputs(
                defs.get_schema(op, self._opset), node, types | {"": helper.TypeProto()}, data
            )
        return name if outputs == 1 else results

    def shape(self, x):
        return tuple(dim.dim_value for dim in self._types[x].tensor_type.shape.dim)

    def conv(self, x, filters=8, kernel=3, group=1, bias=True, **attrs):
        """A padded convolution that keeps its values of order one."""
        _, channels, *image = self.shape(x)
        shape = (channels // group, *[kernel] * len(image))
        weights = self.noise(filters, *shape) * (2 / prod(shape)) ** 0.5
        attrs["pads"] = [kernel // 2] * 2 * len(image)
        return self.Conv(x, weights, self.noise(filters) if bias else None, group=group, **attrs)

    def batch_norm(self, x):
        n = self.shape(x)[1]
        gain, variance = self.noise(2, n, low=0.5, high=1.5)
        return self.BatchNormalization(x, gain, self.noise(n), self.noise(n), variance)

    def dense(self, x, features=8):
        depth = self.shape(x)[-1]
        return self.MatMul(x, self.noise(depth, features) * (2 / depth) ** 0.5)

    def model(self, *outputs):
        inputs = [helper.make_value_info(name, self._types[name]) for name in self.inputs]
        results = [helper.make_value_info(name, self._types[name]) for name in outputs]
        graph = helper.make_graph(self._nodes, "net", inputs, results, self._weights.values())
        opsets = [helper.make_opsetid("", self._opset), helper.make_opsetid("own", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def reference(self, *outputs):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        session = onnxruntime.InferenceSession(self.model(*outputs).SerializeToString(), options)
        return dict(zip(outputs, session.run(None, self.inputs), strict=True))

    def run(self, outputs, device, job=runner.run, **options):
        outputs = [outputs] if isinstance(outputs, str) else outputs
        options = {"inputs": self.inputs, "what_if": False} | options
        device = device if "overrides" in options else spec_of(device)
        return job(self.model(*outputs), device, **options)

    def estimate(self, outputs, device, **options):
        return self.run(outputs, device, runner.estimate, **options)

    def check(self, outputs, device, tolerance=None, **options):
        """The report of a run that has no findings and agrees with ONNX Runtime."""
        outputs = [outputs] if isinstance(outputs, str) else outputs
        result = self.run(outputs, device, **options)
        assert not result.report.findings, result.report.findings
        tolerance = tolerance or TOLERANCE[options.get("precision", "native")]
        assert list(result.outputs) == list(outputs)
        for name, want in self.reference(*outputs).items():
            limit = tolerance * max(1, float(np.abs(want).max(initial=0)))
            np.testing.assert_allclose(
                result.outputs[name], want, 0, limit, False, name, strict=True
            )
        return result.report

    def launches(self, outputs, device, **options):
        """The names of the launches of a checked run, as one string."""
        return " ".join(each.name for each in self.check(outputs, device, **options).launches)

    def _declare(self, name, array):
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self._types[name] = helper.make_tensor_type_proto(element, array.shape)


def _gelu_tanh(n, x, cube):
    inner = n.Mul(n.Add(x, n.Mul(cube, 0.044715)), 0.7978845608028654)
    return n.Mul(n.Mul(x, 0.5), n.Add(n.Tanh(inner), 1.0))


def _gelu_fast(n, x):
    inner = n.Mul(n.Mul(x, 0.7978845608), n.Add(1.0, n.Mul(n.Mul(0.044715, x), x)))
    return n.Mul(n.Mul(0.5, x), n.Add(1.0, n.Tanh(inner)))


def _gelu_sum(n, x):
    half = n.Mul(x, 0.5)
    return n.Add(half, n.Mul(half, n.Erf(n.Mul(x, 0.5**0.5))))


# Activations as exporters spell them, under the launch that each is and a label.
SPELLINGS = {
    "gelu torch": lambda n, x: n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.5),
    "gelu dynamo": lambda n, x: n.Mul(x, n.Mul(0.5, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0))),
    "gelu keras": lambda n, x: n.Mul(n.Mul(0.5, x), n.Add(1.0, n.Erf(n.Mul(x, 0.5**0.5)))),
    "gelu erfc": lambda n, x: n.Mul(n.Mul(x, 0.5), n.Sub(1.0, n.Erf(n.Mul(n.Neg(x), 0.5**0.5)))),
    "gelu paddle": lambda n, x: n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, [2**0.5])), [1.0])), [0.5]),
    "gelu sum": _gelu_sum,
    "gelu_tanh gpt2": lambda n, x: _gelu_tanh(n, x, n.Pow(x, 3.0)),
    "gelu_tanh torch": lambda n, x: _gelu_tanh(n, x, n.Mul(x, n.Mul(x, x))),
    "gelu_tanh fast": _gelu_fast,
    "silu torch": lambda n, x: n.Mul(x, n.Sigmoid(x)),
    "silu paddle": lambda n, x: n.Mul(n.Sigmoid(n.Mul(x, [1.0])), x),
    "silu quotient": lambda n, x: n.Div(x, n.Add(n.Exp(n.Neg(x)), 1.0)),
    "hardswish torch": lambda n, x: n.Mul(x, n.HardSigmoid(x, alpha=1 / 6)),
    "hardswish paddle": lambda n, x: n.Div(n.Mul(x, n.Clip(n.Add(x, 3.0), 0.0, 6.0)), 6.0),
    "hardswish keras": lambda n, x: n.Mul(n.Mul(n.Clip(n.Add(x, 3.0), 0.0, 6.0), 1 / 6), x),
    "hardsigmoid keras": lambda n, x: n.Mul(n.Clip(n.Add(x, 3.0), 0.0, 6.0), 1 / 6),
    "mish torch": lambda n, x: n.Mul(x, n.Tanh(n.Softplus(x))),
}


def _moments(n, x, epsilon, square=lambda n, x: n.Pow(x, 2.0)):
    mean = n.ReduceMean(x, [-1])
    centred = n.Sub(x, mean)
    return mean, centred, n.Add(n.ReduceMean(square(n, centred), [-1]), epsilon)


def _layer_norm_torch(n, x, gain, bias, epsilon):
    _, centred, variance = _moments(n, x, epsilon)
    return n.Add(n.Mul(n.Div(centred, n.Sqrt(variance)), gain), bias)


def _layer_norm_centred_twice(n, x, gain, bias, epsilon):
    mean, _, variance = _moments(n, x, epsilon)
    return n.Add(n.Mul(gain, n.Div(n.Sub(x, mean), n.Sqrt(variance))), bias)


def _layer_norm_keras(n, x, gain, bias, epsilon):
    mean, _, variance = _moments(n, x, epsilon, lambda n, x: n.Mul(x, x))
    factor = n.Mul(n.Reciprocal(n.Sqrt(variance)), gain)
    return n.Add(n.Mul(x, factor), n.Sub(bias, n.Mul(mean, factor)))


def _rms_norm(inverse_root):
    def spell(n, x, gain, _, epsilon):
        power = n.Add(n.ReduceMean(n.Pow(x, 2.0), [-1]), epsilon)
        return n.Mul(gain, n.Mul(x, inverse_root(n, power)))

    return spell


NORMS = {
    "layer_norm torch": _layer_norm_torch,
    "layer_norm centred twice": _layer_norm_centred_twice,
    "layer_norm keras": _layer_norm_keras,
    "rms_norm dynamo": _rms_norm(lambda n, x: n.Reciprocal(n.Sqrt(x))),
    "rms_norm torchscript": _rms_norm(lambda n, x: n.Div(1.0, n.Sqrt(x))),
    "rms_norm paddle": _rms_norm(lambda n, x: n.Pow(x, -0.5)),
}
