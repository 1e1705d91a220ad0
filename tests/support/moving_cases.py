"""Tables of calls to the XDNN primitives that move data, and the tests that each call must pass."""

from dataclasses import dataclass

import numpy as np
import pytest

from xpusim import devices
from xpusim.devices import enforce_success, xdnn
from xpusim.devices.vendor.xdnn.table import declarations
from xpusim.memory.dtypes import as_dtype
from xpusim.memory.findings import Kind

GENERATIONS = ("kunlun-k200", "kunlun-r200", "kunlun-p800")


@dataclass
class Y:
    """An output that must come to hold `want`. With a `start`, it is uploaded first."""

    want: object
    dtype: object = np.float32
    start: object = None


@dataclass
class Same:
    """The same pointer as an earlier argument."""

    position: int


@dataclass
class Host:
    """A list that must come to hold `want`."""

    want: object


def sample(*shape, seed=0):
    """Distinct multiples of 1/8 about 0, which 16-bit floats hold exactly if there are few."""
    size = int(np.prod(shape))
    order = np.random.default_rng(seed + size).permutation(size)
    return np.float32((order - size // 2) / 8).reshape(shape)


def built(shape, element):
    """An array from a function of each position."""
    return np.array([element(*at) for at in np.ndindex(*shape)]).reshape(shape)


def gradient(forward, shape, dy):
    """Of a function that is linear but for a constant, so that differences are exact."""
    base = forward(np.zeros(shape))

    def slope(*at):
        x = np.zeros(shape)
        x[at] = 1
        return ((forward(x) - base) * dy).sum()

    return built(shape, slope)


def bind(ctx, arguments, floats="float32"):
    """The arguments on a device, and each result with what it should hold."""
    results = []

    def retyped(dtype):
        return as_dtype(floats).numpy if dtype == np.float32 else dtype

    def one(each):
        if isinstance(each, np.ndarray):
            return ctx.to_device(each.astype(retyped(each.dtype)))
        if isinstance(each, list):
            return list(map(one, each))
        if isinstance(each, Host):
            results.append(([], each.want))
        elif isinstance(each, Y) and each.start is None:
            results.append((ctx.empty(np.size(each.want), retyped(each.dtype)), each.want))
        elif isinstance(each, Y):
            results.append((one(each.start), each.want))
        else:
            return each
        return results[-1][0]

    bound = list(map(one, arguments))
    return [bound[a.position] if isinstance(a, Same) else a for a in bound], results


def check(device, name, arguments, floats="float32", tolerance=2e-5):
    with devices.create(device) as ctx:
        bound, results = bind(ctx, arguments, floats)
        enforce_success(getattr(xdnn, name)(ctx, *bound))
        assert results
        for result, want in results:
            got = np.ravel(result if isinstance(result, list) else result.numpy())
            np.testing.assert_allclose(got.astype(float), np.ravel(want), tolerance, tolerance)
    assert not list(ctx.checks.findings)


def _spoilt(argument):
    if isinstance(argument, bool | str):
        return []
    if isinstance(argument, int | float):
        return [0, -1, argument + 1]
    if isinstance(argument, list):
        changed = [[*argument[:-1], each] for last in argument[-1:] for each in _spoilt(last)]
        return [[], argument[1:], *changed]
    return [None]


def suite(cases, modules):
    """A class of tests for rows of a name and its arguments, which must cover some modules."""
    each_case = pytest.mark.parametrize("case", cases, ids=lambda case: case[0])

    class Suite:
        @each_case
        def test_values_on_each_generation(self, case):
            for device in GENERATIONS:
                check(device, case[0], case[1:])

        @each_case
        def test_16_bit_floats(self, case):
            check("kunlun-p800", case[0], case[1:], "float16", 4e-3)
            check("kunlun-p800", case[0], case[1:], "bfloat16", 3e-2)

        @each_case
        def test_estimate(self, case):
            with devices.create("kunlun-r200", values=False) as ctx:
                bound, _ = bind(ctx, case[1:])
                before = ctx.device.log.next_number
                enforce_success(getattr(xdnn, case[0])(ctx, *bound))
                assert ctx.device.log.next_number > before

        @each_case
        def test_a_bad_argument_gives_a_status_and_no_exception(self, case):
            ctx, codes = devices.create("kunlun-r200"), set()
            bound, _ = bind(ctx, case[1:])
            with ctx.allow(*Kind):
                for i, argument in enumerate(bound):
                    for bad in _spoilt(argument):
                        status = getattr(xdnn, case[0])(ctx, *bound[:i], bad, *bound[i + 1 :])
                        codes.add(status.code.name)
            assert "INVALID_PARAM" in codes

        def test_every_primitive_has_a_case(self):
            declared = {
                name
                for name, each in declarations().items()
                if each.function.__module__.rpartition(".")[2] in modules and each.arguments
            }
            assert declared
            assert not declared - {case[0] for case in cases}

    return Suite
