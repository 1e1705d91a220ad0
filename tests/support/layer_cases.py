"""Calls of XDNN's layers with the results that they must give, and a way to run them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from xpusim import devices, reports
from xpusim.devices import enforce_success, xdnn

CARDS = ["kunlun-k200", "kunlun-r200", "kunlun-p800"]
_rng = np.random.default_rng(0)


@cache
def cases(family):
    """A family's cases, with the same numbers whichever tests run."""
    _rng.bit_generator.state = np.random.PCG64(0).state
    return list(family())


def normal(*shape):
    """float64 for the references, but exact in the float32 that the device is given."""
    return _rng.normal(size=shape).astype(np.float32).astype(float)


@dataclass
class Result:
    """An output, which starts as `before` if that is given."""

    want: np.ndarray
    before: np.ndarray | None = None
    dtype: str = "float32"


@dataclass
class Max:
    """Max buffers that hold these values, or with `written` must be filled with one."""

    value: float | list[float]
    written: bool = False


@dataclass
class Case:
    name: str
    arguments: list
    tolerance: float = 2e-5
    keywords: dict = field(default_factory=dict)

    def placed(self, ctx):
        """The arguments on a device, and each output with what it must come to hold."""
        checked = []

        def place(each):
            if isinstance(each, Max):
                held = np.repeat(each.value, ctx.spec.max_buffer_floats).astype(float)
                return place(Result(held) if each.written else held)
            if isinstance(each, Result):
                fresh = each.before is None
                tensor = ctx.empty(each.want.size, each.dtype) if fresh else place(each.before)
                checked.append((tensor, each.want))
                return tensor
            if isinstance(each, np.ndarray):
                return ctx.to_device(each.astype("f") if each.dtype == float else each)
            return list(map(place, each)) if isinstance(each, list) else each

        return list(map(place, self.arguments)), checked

    def run(self, card, values=True):
        with devices.create(card, values=values) as ctx:
            arguments, checked = self.placed(ctx)
            enforce_success(getattr(xdnn, self.name)(ctx, *arguments, **self.keywords))
            assert checked
            for index, (tensor, want) in enumerate(checked if values else []):
                got, atol = tensor.numpy().astype(float), self.tolerance * np.abs(want).max()
                np.testing.assert_allclose(
                    got.ravel(), want.ravel(), 0, atol, err_msg=f"result {index}"
                )
            report = reports.summarize(ctx)
            assert not report.findings
            return report.latency_us


def gradients(function: Callable, dy, *inputs):
    """Central differences of the sum of dy * function(*inputs), as a Result for each input."""
    found = []
    for array in inputs:
        slopes = np.empty(array.shape)
        for index in np.ndindex(array.shape):
            kept, sums = array[index], []
            for step in (1e-6, -1e-6):
                array[index] = kept + step
                sums.append(np.sum(dy * function(*inputs)))
            array[index], slopes[index] = kept, (sums[0] - sums[1]) / 2e-6
        found.append(Result(slopes))
    return found


def levels(x, dtype="int16"):
    """x as integers, their max buffer, and the floats that they stand for."""
    top, peak = np.iinfo(dtype).max, np.abs(x).max()
    whole = np.round(x / peak * top)
    return whole.astype(dtype), Max(peak), whole * peak / top


def last(each):
    """An image or a filter with its channels last."""
    if isinstance(each, Result):
        return Result(last(each.want), dtype=each.dtype)
    return np.ascontiguousarray(np.moveaxis(each, 1, -1))


def both_layouts():
    """The flag for channels first, and what stores an image so."""
    return [(True, lambda each: each), (False, last)]
