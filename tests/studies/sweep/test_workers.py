"""The pool of local processes."""

from concurrent.futures import process
from contextlib import closing
from types import SimpleNamespace

import pytest

from xpusim.studies.sweep import workers
from xpusim.studies.sweep.bundle import Bundle


@pytest.mark.parametrize(
    ("platform", "asked", "width"), [("win32", 128, 61), ("win32", 8, 8), ("linux", 128, 128)]
)
def test_a_pool_is_no_wider_than_python_allows(monkeypatch, platform, asked, width):
    """Python's own check of the width runs, as on that system. No process starts."""
    for module in (workers, process):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform=platform))
    with closing(workers.Local(asked, Bundle())) as local:
        assert local.width == width
