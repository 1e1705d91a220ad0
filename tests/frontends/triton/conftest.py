"""Fixtures for Triton on a virtual card. A Kunlun card needs only the compiler's first stage."""

import runpy
from pathlib import Path
from textwrap import dedent

import pytest

from xpusim import runner

HEAD = "import torch, triton, triton.language as tl\n"
EXAMPLES = Path(__file__).parents[3] / "examples" / "triton"


@pytest.fixture(autouse=True)
def compiler():
    """In place of the C++ tests' fixture."""
    pytest.importorskip("torch")
    pytest.importorskip("triton")


@pytest.fixture
def gpu():
    with runner.VirtualCard("a100-sxm4-80g", checks="collect") as card:
        yield card


@pytest.fixture
def kunlun():
    """It raises on any finding."""
    with runner.VirtualCard("kunlun-p800") as card:
        yield card


@pytest.fixture
def example():
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.fixture
def script(execute):
    """Runs this source under `xpusim exec`, after one line of imports."""

    def run(source, *options):
        Path("script.py").write_text(HEAD + dedent(source).lstrip("\n"))
        return execute(*options, "script.py")

    return run
