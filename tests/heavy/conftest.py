"""Real models against the frameworks that made them. Run with `pytest -m heavy`.

Downloads and exports are kept in pytest's cache; `--cache-clear` makes them again.
"""

import hashlib
import inspect
import shutil
import sys
import warnings
from importlib import metadata
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from xpusim import runner

PACKAGES = {"paddle": "paddlepaddle"}


@pytest.fixture(params=["kunlun-r200", "a100-sxm4-80g", "xeon-8380"])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def cached(pytestconfig):
    """The folder that `make(folder)` fills, kept until its file or a package it needs changes."""

    def folder_of(name, make, *needs):
        source = Path(inspect.getfile(make)).read_text(encoding="utf-8")
        key = hashlib.sha256(" ".join([source, *map(_version, needs)]).encode()).hexdigest()
        folder = pytestconfig.cache.mkdir("heavy") / name
        stamp = folder / "stamp"
        if not (stamp.is_file() and stamp.read_text() == key):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            # `python -m pytest` puts the root on the path, where kernels/ hides a package of that
            # name that transformers imports. The warnings are the frameworks' own.
            path = [each for each in sys.path if Path(each).resolve() != pytestconfig.rootpath]
            with mock.patch("sys.path", path), warnings.catch_warnings(action="ignore"):
                make(folder)
            stamp.write_text(key)
        return folder

    return folder_of


def _version(module):
    package = PACKAGES.get(module, module)
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        pytest.skip(f"{package} is not installed; install xpusim[references]")


@pytest.fixture(scope="session")
def onnx_runtime():
    """A model's outputs by name, with the graph run as it is written."""
    ort = pytest.importorskip("onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3

    def run(path, inputs):
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))

    return run


@pytest.fixture
def simulate():
    """A model's outputs by name, from a run that has no findings."""

    def run(path, device, inputs, precision="float32"):
        result = runner.run(path, device, inputs=inputs, precision=precision)
        assert not result.report.findings
        return result.outputs

    return run


@pytest.fixture
def assert_close(record_property):
    """Errors are relative to each output's peak. `--junitxml` records the worst."""

    def check(outputs, expected, tolerance=1e-4):
        assert list(outputs) == list(expected)
        errors = {}
        for name, wanted in expected.items():
            assert (outputs[name].shape, outputs[name].dtype) == (wanted.shape, wanted.dtype), name
            wanted = wanted.astype(np.float64)
            errors[name] = np.abs(outputs[name] - wanted).max() / (np.abs(wanted).max() or 1)
        record_property("error", f"{max(errors.values()):.1e}")
        assert not {name: error for name, error in errors.items() if not error <= tolerance}

    return check
