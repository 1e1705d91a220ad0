import re
import textwrap

import pytest

from xpusim import kernels, sim, testing


@pytest.fixture
def kernel_of():
    """Registers a NumPy function of `x` as an operator."""

    def register(function, dtypes=("float32",), name="unary", backend="xpu"):
        @kernels.register(name, backend, dtypes=dtypes)
        def unary(ctx, x):
            out = ctx.empty(x.shape, x.dtype)

            def compute(x, out):
                out[...] = function(x)

            work = sim.Streaming(x.size, x.dtype)
            ctx.submit(name, reads={"x": x}, writes={"out": out}, work=work, compute=compute)
            return out

        return unary

    return register


@pytest.fixture
def check():
    def quickly(*args, **options):
        return testing.check_kernel(*args, **{"devices": ["kunlun-r200"], "examples": 6} | options)

    return quickly


@pytest.fixture
def failure(check):
    """The message and the code of a check that fails, once the code has failed in the same way."""

    def run(*args, **options):
        with pytest.raises(testing.KernelMismatch) as caught:
            check(*args, **options)
        problem, code = str(caught.value).split("\n\nTo reproduce it:\n\n")
        with pytest.raises(testing.KernelMismatch) as again:
            exec(code := textwrap.dedent(code), {})
        first, second = problem.partition("\n")[2], str(again.value)
        assert re.sub(r"at \S+:\d+", "", first) == re.sub(r"at \S+:\d+", "", second)
        return problem, code

    return run
