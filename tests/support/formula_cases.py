"""Calls of XDNN's mathematical primitives with their right results, and the checks on each."""

from dataclasses import dataclass

import numpy as np

from xpusim import devices, reports
from xpusim.devices import enforce_success, xdnn
from xpusim.devices.vendor.xdnn.table import declarations
from xpusim.memory.dtypes import as_dtype

GENERATIONS = ("kunlun-k200", "kunlun-r200", "kunlun-p800")
TOLERANCES = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


@dataclass
class Want:
    """An output. It may lie `over` an input, or be updated from what it held `before`."""

    values: object
    over: object = None
    before: object = None


@dataclass
class Max:
    """A max buffer, whose length depends on the device."""

    value: float
    is_output: bool = False


class Case:
    """A float64 array stands for the type T, and any other array for its own type."""

    def __init__(self, name, *arguments):
        self.name, self.arguments = name, arguments

    def __repr__(self):
        return self.name

    def bind(self, ctx, element="float32", in_place=False):
        """The arguments on a device, and each output with what it should come to hold."""
        uploaded, outputs = {}, []

        def typed(array):
            array = np.atleast_1d(array)
            return array.astype(as_dtype(element).numpy) if array.dtype == float else array

        def place(each):
            if isinstance(each, Max):
                full = np.full(ctx.spec.max_buffer_floats, each.value, np.float32)
                return place(Want(full) if each.is_output else full)
            if isinstance(each, list):
                return [place(item) for item in each]
            if isinstance(each, np.ndarray):
                if id(each) not in uploaded:
                    uploaded[id(each)] = each, ctx.to_device(typed(each))
                return uploaded[id(each)][1]
            if not isinstance(each, Want):
                return each
            want = np.atleast_1d(each.values)
            if each.before is not None:
                tensor = place(each.before)
            elif in_place and each.over is not None:
                tensor = place(each.over)
            else:
                tensor = ctx.empty(want.shape, typed(want).dtype)
            outputs.append((tensor, want))
            return tensor

        return [place(each) for each in self.arguments], outputs

    def call(self, ctx, arguments):
        return getattr(xdnn, self.name)(ctx, *arguments)

    def run(self, device, element="float32", in_place=False):
        with devices.create(device) as ctx:
            arguments, outputs = self.bind(ctx, element, in_place)
            enforce_success(self.call(ctx, arguments))
            assert outputs
            for tensor, want in outputs:
                got = tensor.numpy().reshape(want.shape)
                if want.dtype.kind != "f":
                    np.testing.assert_array_equal(got, want)
                    continue
                tolerance = TOLERANCES[element]
                floor = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0) / 2
                np.testing.assert_allclose(got.astype(float), want, tolerance, floor)
        assert not ctx.checks.findings

    def check(self):
        """It is right and clean on each generation, in each type and in place, and is estimated."""
        for device in GENERATIONS:
            self.run(device)
        self.run("kunlun-r200", "float16")
        self.run("kunlun-p800", "bfloat16")
        self.run("kunlun-r200", in_place=True)
        with devices.create("kunlun-r200", values=False) as ctx:
            enforce_success(self.call(ctx, self.bind(ctx)[0]))
            assert reports.summarize(ctx).latency_us > 0

    def refusal(self):
        ctx = devices.create("kunlun-r200")
        status = self.call(ctx, self.bind(ctx)[0])
        assert status != 0
        return status.reason

    def check_bad_arguments(self):
        """Each argument in turn is null, empty or negative, which raises no Python exception."""
        for position, each in enumerate(self.arguments):
            if isinstance(each, bool | float | None):
                continue
            for bad in [0, -1] if isinstance(each, int) else [[]] if _is_list(each) else [None]:
                ctx = devices.create("kunlun-r200", checks="collect")
                arguments = self.bind(ctx)[0]
                arguments[position] = bad
                status = self.call(ctx, arguments)
                assert status == 0 or status.reason


def _is_list(argument):
    return isinstance(argument, list | tuple) and not isinstance(argument[0], xdnn.Activation)


def declared_in(*modules):
    """The primitives of these modules of xdnn."""
    return {
        name
        for name, each in declarations().items()
        if each.function.__module__.rpartition(".")[2] in modules
    }


def sample(seed, shape, low=-4, high=4):
    """Odd multiples of 1/32, which every type of float holds exactly and which miss the kinks."""
    return (2 * np.random.default_rng(seed).integers(low * 16, high * 16, shape) + 1) / 32


def each(function, *arrays):
    """A function of Python numbers, on every element."""
    return np.vectorize(function)(*(array.astype(object) for array in arrays))


def gradient(function, x, dy=1.0):
    """Of sum(dy * function(x)), by central differences."""
    found = np.empty(x.shape)
    for at in np.ndindex(x.shape):
        step = np.zeros(x.shape)
        step[at] = 1e-6
        found[at] = np.sum(dy * (function(x + step) - function(x - step))) / 2e-6
    return found
