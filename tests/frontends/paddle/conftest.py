"""Running a few lines of Paddle with loaded kernels. All the tests share the sources' builds."""

import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

KERNELS = Path(__file__).parent / "kernels"
OPENING = """\
import numpy as np
import paddle
from numpy.testing import assert_allclose
a = np.linspace(-2, 3, 12, dtype="float32").reshape(3, 4)
x = paddle.to_tensor(a)
"""


@pytest.fixture
def kernels(compiler):
    """The folder of the tests' own kernels."""
    if find_spec("paddle") is None:
        pytest.skip("Paddle is not installed")
    return KERNELS


@pytest.fixture
def run_paddle(kernels, execute):
    def run(sources, code, *options):
        Path("script.py").write_text(OPENING + textwrap.dedent(code))
        loads = [f"--load={kernels / each}" for each in sources.split()]
        return execute(*loads, *options, "script.py")

    return run


@pytest.fixture
def marked(kernels):
    """The number of the line of a file that ends with a comment."""

    def find(file, comment):
        lines = (kernels / file).read_text().splitlines()
        return next(n for n, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))

    return find
