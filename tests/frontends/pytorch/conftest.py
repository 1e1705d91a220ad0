"""Fixtures for PyTorch on a virtual card."""

from pathlib import Path
from textwrap import dedent

import pytest

from xpusim import runner


@pytest.fixture
def compiler():
    """In place of the C++ tests' fixture: a script needs torch instead."""
    pytest.importorskip("torch")


@pytest.fixture
def card():
    """An A100 that is plugged in for the whole test, and that raises on any error finding."""
    pytest.importorskip("torch")
    with runner.VirtualCard("a100-sxm4-80g") as plugged:
        yield plugged


@pytest.fixture
def script(execute):
    """Runs this source under `xpusim exec`, with the options that follow it."""

    def run(source, *options, arguments=()):
        Path("script.py").write_text(dedent(source).lstrip("\n"))
        return execute(*options, "script.py", *arguments)

    return run
