"""Fixtures that the operators' tests share."""

from functools import cache

import numpy as np
import pytest
from hypothesis import strategies as st

from xpusim import runner
from xpusim.configs import load_spec

_spec = cache(load_spec)


@pytest.fixture
def run():
    """Runs an operator; arrays among the keywords are its inputs and the rest its attributes."""

    def run(op, device, overrides=None, layouts=None, **operands):
        inputs = {k: v for k, v in operands.items() if isinstance(v, np.ndarray)}
        attrs = {k: v for k, v in operands.items() if k not in inputs and v is not None}
        spec = load_spec(device, overrides) if overrides else _spec(device)
        return runner.run(op, spec, inputs=inputs, attrs=attrs, layouts=layouts or {})

    return run


@pytest.fixture
def noise():
    """Values in [-1, 1) that depend only on their shape and a seed."""

    def noise(shape, dtype=np.float32, seed=0):
        return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(dtype)

    return noise


@pytest.fixture
def windows():
    """A strategy for an image size, a kernel size that fits it, and the window's attributes."""

    @st.composite
    def windows(draw):
        pair = st.tuples(st.integers(1, 3), st.integers(1, 3))
        kernel, strides, dilations = draw(pair), draw(pair), draw(pair)
        pad = st.integers(0, 3)
        paddings = draw(st.permutations(range(4)) | st.tuples(*[pad] * 4) | st.tuples(pad, pad))
        spans = (d * (k - 1) + 1 for k, d in zip(kernel, dilations, strict=True))
        image = [max(1, span - 2 * min(paddings)) + draw(st.integers(0, 3)) for span in spans]
        return image, kernel, {"strides": strides, "paddings": paddings, "dilations": dilations}

    return windows()
