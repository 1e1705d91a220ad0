"""Seeded hypothesis settings, and fixtures for the command line and the outside test data."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from browsers import _visit_in_firefox, browse, chromium_page, firefox_driver, visit  # noqa: F401
from hypothesis import HealthCheck, settings

from xpusim.cli import main
from xpusim.kernels.registry import REGISTRY

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
FRAMEWORKS = "triton|paddle|torch|transformers|accelerate|timm|safetensors"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def xpusim(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, inside the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the outside test data is not in a folder called shared beside the checkout")
    return folder


@pytest.fixture(autouse=True)
def _own_registry():
    with REGISTRY.temporary():
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_build_cache(tmp_path_factory):
    """The workers of one run share it."""
    folder = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
        patch.setenv("XPUSIM_CACHE", os.environ.get("XPUSIM_CACHE") or str(shared / "builds"))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With XPUSIM_NO_SKIPS, a missing compiler or framework is a failure."""
    report = yield
    if report.skipped and os.environ.get("XPUSIM_NO_SKIPS"):
        reason = str(report.longrepr)
        if re.search(rf"C\+\+ compiler|cmake|[Pp]addle is not|import '({FRAMEWORKS})", reason):
            report.outcome, report.longrepr = "failed", reason
    return report


@pytest.fixture
def compiler():
    if not (shutil.which("c++") and shutil.which("addr2line")):
        pytest.skip("there is no C++ compiler, or no addr2line, on the PATH")
