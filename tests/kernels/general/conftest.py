"""Each general operator runs on every kind of device, and must leave no finding."""

from functools import cache

import numpy as np
import pytest

from xpusim import devices, kernels
from xpusim.configs import load_spec

_spec = cache(load_spec)


@pytest.fixture(params=["a100-sxm4-80g", "kunlun-r200", "xeon-8380"])
def device(request):
    return request.param


@pytest.fixture
def compute():
    """An operator's result for arrays. An estimate must make the same launches."""

    def launch(name, device, arrays, attrs, **options):
        with devices.create(_spec(device), **options) as ctx:
            inputs = [None if array is None else ctx.to_device(array) for array in arrays]
            out = kernels.call(ctx, name, *inputs, **attrs)
            return out, (out.shape, out.dtype, ctx.device.log.next_number)

    def compute(name, device, *arrays, precision="native", **attrs):
        out, outline = launch(name, device, arrays, attrs, precision=precision)
        assert launch(name, device, arrays, attrs, values=False)[1] == outline
        return out.numpy()

    return compute


@pytest.fixture
def close():
    """Asserts a result's type, and its shape and values to within one rounding to that type."""
    tolerances = {"float64": 1e-12, "float32": 3e-6, "float16": 1e-3, "bfloat16": 8e-3}

    def close(got, want, dtype):
        assert got.dtype == dtype
        tolerance = tolerances.get(got.dtype.name, 0)
        want = np.asarray(want, np.float64)
        np.testing.assert_allclose(got.astype(np.float64), want, tolerance, tolerance, strict=True)

    return close
