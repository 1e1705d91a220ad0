"""Random small models give ONNX Runtime's values, with no findings, however they are run."""

import random
from math import prod

import numpy as np
from graphs import (
    A100,
    K200,
    NORMS,
    R200,
    SPELLINGS,
    T4,
    TO_FIRST,
    TO_LAST,
    TOLERANCE,
    XEON,
    Net,
    moves,
)
from hypothesis import given
from hypothesis import strategies as st

from xpusim.models.passes import PASSES

ACTIVATIONS = ["Relu"] * 3 + [
    "LeakyRelu",
    "Sigmoid",
    "Tanh",
    "HardSwish",
    "HardSigmoid",
    "Gelu",
    "Elu",
]
STEP = 1 / 64


class RandomNet:
    """Each `add_` method extends a tensor, or gives None if its shape does not suit."""

    def __init__(self, seed):
        self.n, self.random = Net(seed), random.Random(seed)
        self.pick, self.quantised, self.filters = self.random.choice, False, {}
        shapes = [(self.pick([1, 2]), self.pick([1, 3, 4, 8, 8]), self.pick([1, 4, 8]), 4)] * 4
        shapes += [(2, 8, 6), (1, 4, 8), (3, 8)]
        self.pool = [self.n.input(*self.pick(shapes)) for _ in range(self.pick([1, 1, 2]))]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        steps += [self.add_conv] * 5 + [self.add_residual, self.add_affine, self.add_activation] * 2
        # Only between convolutions do the other operators work in NHWC.
        ends = [self.add_conv] * self.chance(0.6)
        for step in [*ends, *self.random.choices(steps, k=self.random.randint(2, 10)), *ends]:
            x = self.pool[-1] if self.chance(0.8) else self.pick(self.pool)
            self.keep(step(x, self.n.shape(x)))
        outputs = [self.pool[-1], *(x for x in self.pool if self.chance(0.1))]
        if self.chance(0.1):
            outputs.append(self.n.Identity(self.pick(outputs)))
        if self.chance(0.1):
            constant = self.n.weight(self.n.noise(1, 2, 3, 2))
            outputs.append(self.n.Neg(constant) if self.chance(0.5) else constant)
        self.outputs = list(dict.fromkeys(outputs))

    def chance(self, probability):
        return self.random.random() < probability

    def keep(self, x):
        if x and prod(self.n.shape(x)) <= 4096:
            self.pool.append(x)
        return x

    def maybe(self, x, *steps):
        for step in steps:
            if self.chance(0.5):
                x = step(self.keep(x), self.n.shape(x)) or x
        return x

    def constant(self, *shape, **limits):
        """A weight, which may take a node to make."""
        values = self.n.noise(*shape, **limits)
        return self.n.Neg(-values) if self.chance(0.15) else self.n.weight(values)

    def binary(self, op, x, y):
        return self.n.node(op, *self.pick([(x, y), (y, x)]))

    def add_conv(self, x, shape):
        if len(shape) not in (3, 4):
            return None
        channels, rank = shape[1], len(shape) - 2
        group = self.pick([1, 1, 1, 1, channels, 2 - channels % 2])
        filters = self.pick([channels, group * 8 if group < 3 else group, group * 3])
        kernel = self.pick([1, 3])
        dims = (filters, channels // group, *[kernel] * rank)
        if dims not in self.filters or self.chance(0.5):
            limit = (2 / prod(dims[1:])) ** 0.5
            self.filters[dims] = self.constant(*dims, low=-limit, high=limit)
        bias = self.constant(filters) if self.chance(0.6) else None
        attrs = {"pads": [kernel // 2] * 2 * rank, "strides": [self.pick([1, 1, 1, 2])] * rank}
        y = self.n.Conv(x, self.filters[dims], bias, group=group, **attrs)
        then = self.add_batch_norm, self.add_affine, self.add_residual, self.add_activation
        return self.maybe(y, *then)

    def add_conv_transpose(self, x, shape):
        if len(shape) == 4:
            group = self.pick([1, 2 - shape[1] % 2])
            weights = self.n.noise(shape[1], 2, 2, 2) / shape[1] ** 0.5
            y = self.n.ConvTranspose(x, weights, strides=[2, 2], group=group)
            return self.maybe(y, self.add_affine, self.add_batch_norm, self.add_activation)

    def add_dense(self, x, shape):
        if not shape:
            return None
        if len(shape) == 2 and self.chance(0.5):
            weights = self.n.noise(8, shape[1]) / shape[1] ** 0.5
            y = self.n.Gemm(x, weights, self.constant(8), transB=1)
        else:
            y = self.n.dense(x, self.pick([1, 5, 8]))
        then = self.add_reshape, self.add_bias, self.add_batch_norm, self.add_activation
        return self.maybe(y, *then)

    def add_attention(self, x, shape):
        if len(shape) > 2:
            keys = self.n.Transpose(
                x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            )
            scores = self.n.Div(self.n.MatMul(self.n.Tanh(x), keys), float(shape[-1]))
            return self.n.MatMul(self.n.Softmax(scores), x)

    def add_batch_norm(self, x, shape):
        return self.n.batch_norm(x) if len(shape) > 1 else None

    def add_bias(self, x, shape):
        return self.binary("Add", x, self.constant(*shape[-1:]))

    def add_affine(self, x, shape):
        by_channel = (*shape[1:2], *[1] * (len(shape) - 2))
        any_axes = [self.pick([1, dim]) for dim in shape[self.random.randint(0, len(shape)) :]]
        dims = self.pick([(), (1,), by_channel, by_channel, (1, *by_channel), any_axes])
        y = self.constant(*dims, low=0.5, high=1.5)
        op = self.pick(["Mul", "Mul", "Add", "Add", "Sub", "Max", "Div"])
        return self.n.Div(x, y) if op == "Div" else self.binary(op, x, y)

    def add_residual(self, x, shape):
        alike = [y for y in self.pool if self.n.shape(y) == shape]
        return self.binary("Add", x, self.pick([x, *alike, *alike]))

    def add_gate(self, x, shape):
        """A factor of lower rank, or of one pixel, that depends on the input."""
        if len(shape) == 4:
            axes, keep = self.pick([([2, 3], 1), ([0], 0), ([0, 1], 0), ([1], 1), ([0, 1, 2], 0)])
            gate = self.n.Sigmoid(self.n.ReduceMean(x, axes, keepdims=keep))
            return self.binary("Mul", x, gate)

    def add_activation(self, x, shape):
        if self.chance(0.3):
            return self.pick(list(SPELLINGS.values()))(
                self.n, self.keep(self.n.Clip(x, -4.0, 4.0)) if self.chance(0.2) else x
            )
        return self.n.node(self.pick(ACTIVATIONS), x)

    def add_choice(self, x, shape):
        if self.chance(0.5):
            return self.n.PRelu(x, self.constant(*shape[1:2], *[1] * (len(shape) - 2)))
        return self.n.Where(self.n.Greater(x, 0.0), x, self.n.Mul(x, 0.25))

    def add_norm(self, x, shape):
        if len(shape) == 4 and self.chance(0.3):
            return self.n.InstanceNormalization(x, *self.n.noise(2, shape[1]), epsilon=0.5)
        if shape:
            return self.pick(list(NORMS.values()))(self.n, x, *self.n.noise(2, shape[-1]), 0.5)

    def add_softmax(self, x, shape):
        if shape:
            axis = self.random.randrange(-len(shape), len(shape))
            return self.n.node(self.pick(["Softmax", "LogSoftmax"]), x, axis=axis)

    def add_pool(self, x, shape):
        if len(shape) not in (3, 4):
            return None
        if self.chance(0.2):
            return self.n.GlobalAveragePool(x)
        rank, op = len(shape) - 2, self.pick(["MaxPool", "AveragePool"])
        strides = [self.pick([1, 2]) for _ in range(rank)]
        return self.n.node(op, x, kernel_shape=[3] * rank, pads=[1] * 2 * rank, strides=strides)

    def add_lrn(self, x, shape):
        return self.n.LRN(x, size=3, alpha=0.1) if len(shape) == 4 and self.chance(0.3) else None

    def add_concat(self, x, shape):
        if shape:
            other = self.pick([y for y in (x, *self.pool) if self.n.shape(y) == shape])
            other = self.constant(*shape) if self.chance(0.2) else other
            return self.n.Concat(x, other, axis=self.random.randrange(-len(shape), len(shape)))

    def add_cut(self, x, shape):
        if not (long := [axis for axis, dim in enumerate(shape) if dim > 1]):
            return None
        axis = self.pick(long)
        if self.chance(0.5):
            start, end, step = self.pick([(1, 99, 1), (0, 99, 2), (-1, -99, -1)])
            return self.n.Slice(x, [start], [end], [axis], [step])
        first, second = self.n.Split(x, axis=axis, num_outputs=2, outputs=2)
        self.keep(first)
        return second

    def add_pad(self, x, shape):
        if shape:
            pads = [self.pick([0, 0, 1]) for _ in shape * 2]
            return self.n.Pad(x, pads, 0.5, mode=self.pick(["constant", "edge"]))

    def add_resize(self, x, shape):
        if len(shape) == 4:
            if self.chance(0.3):
                return self.n.Tile(x, [self.pick([1, 2]) for _ in shape])
            scales = [1.0, 1.0, self.pick([1.0, 2.0]), 2.0]
            return self.n.Resize(x, None, scales, mode=self.pick(["nearest", "linear"]))

    def add_reduction(self, x, shape):
        if axes := [axis for axis in range(len(shape)) if self.chance(0.4)]:
            op = self.pick(["ReduceMean", "ReduceMax", "ReduceMin"])
            return self.n.node(op, x, axes, keepdims=self.pick([0, 1, 1]))

    def add_transpose(self, x, shape):
        if len(shape) == 4 and self.chance(0.8):
            x = self.keep(self.n.Transpose(x, perm=self.pick([TO_LAST, TO_FIRST])))
            x = self.maybe(x, self.add_activation)
            return (
                self.n.Transpose(x, perm=self.pick([TO_LAST, TO_FIRST])) if self.chance(0.5) else x
            )
        if shape:
            return self.n.Transpose(x, perm=self.random.sample(range(len(shape)), len(shape)))

    def add_reshape(self, x, shape):
        flat = [(prod(shape[:i]), prod(shape[i:])) for i in range(len(shape))]
        others = [(*shape[:2], -1), (1, *shape)[-4:] if len(shape) < 4 else shape[::-1], (-1,)]
        dims = self.pick([*flat, *others, (*shape[:2], 1, -1), *[()] * (prod(shape) == 1)])
        return self.n.Reshape(x, np.array(dims, np.int64))

    def add_qdq(self, x, shape):
        if not self.chance(0.5):
            return None
        self.quantised, dims = True, shape[1:2] if self.chance(0.5) else ()
        levels = np.full(dims, STEP), np.full(dims, 3, np.int8)
        return self.n.DequantizeLinear(self.n.QuantizeLinear(x, *levels), *levels)

    def settings(self):
        device = self.pick([R200, R200, K200, A100, A100, T4, XEON])
        off = self.pick([0, 0, 0.2, 0.5])
        options = {
            "precision": self.pick(["native", *TOLERANCE]),
            "no_pass": [name for name in PASSES if self.chance(off)],
            "what_if": self.chance(0.2),
        }
        if device in (R200, K200):
            options["l3_plan"] = self.pick(["none", "paddle", "best"])
            if self.chance(0.6):
                options["overrides"] = {"l3.size": self.pick(["1KiB", "4KiB", "16KiB"])}
        if self.chance(0.1):
            options["on_cpu"] = [self.pick(["conv2d", "add", "relu", "linear", "pool2d"])]
        return device, options


def check_seed(seed):
    made = RandomNet(seed)
    net, (device, options) = made.n, made.settings()
    # A value on the edge between two levels may fall either way.
    tolerance = TOLERANCE[options["precision"]] + 4 * STEP * made.quantised
    run = net.check(made.outputs, device, tolerance, layer_errors=made.chance(0.3), **options)
    estimate = net.estimate(made.outputs, device, **options)
    assert not estimate.findings
    assert estimate.launches == run.launches
    assert estimate.latency_us == run.latency_us
    if options["precision"] == "float32" and not made.quantised:
        assert all((layer.error or 0) < 1e-4 for layer in run.model.layers)
    if "layout" not in options["no_pass"]:
        options["no_pass"].append("views")  # which hides some moves, after the layouts are chosen
        chosen = net.estimate(made.outputs, device, **options)
        options["no_pass"].append("layout")
        assert moves(chosen) <= moves(net.estimate(made.outputs, device, **options))


@given(st.integers(0, 2**32 - 1))
def test_a_random_model_runs_cleanly_and_as_estimated(seed):
    check_seed(seed)
