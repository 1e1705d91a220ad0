"""ONNX's own node tests: every one whose operators xpusim claims, on three devices in turn."""

import re
import warnings
import zlib
from contextlib import suppress
from functools import cache

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_exclusions import EXCLUSIONS, RANDOM_CASES, WITHOUT_CASES

from xpusim import runner
from xpusim.configs import XpusimError, load_spec
from xpusim.devices import Unimplemented
from xpusim.models.onnx.ops import LOWERINGS

CLAIMED = set(LOWERINGS)
DEVICES = [load_spec(name) for name in ("kunlun-r200", "a100-sxm4-80g", "xeon-8380")]


def operators(graph):
    inner = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    own = {f"{node.domain}.{node.op_type}".lstrip(".") for node in graph.node}
    return own.union(*map(operators, inner))


@cache
def cases():
    """Each case and its operators, by name. Making them takes seconds, so it waits for a test."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = [(case, operators(case.model.graph)) for case in load_model_tests(kind="node")]
    return {case.name: (case, used) for case, used in every if used <= CLAIMED}


def is_excluded(name):
    return any(re.search(pattern, name) for pattern in (*EXCLUSIONS, RANDOM_CASES))


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def run(case):
    names = [each.name for each in case.model.graph.input]
    inputs = dict(zip(names, map(as_array, case.data_sets[0][0]), strict=True))
    model = case.model
    if case.name.startswith("test_not_"):  # stamped with opset 1, since when Not has not changed
        model = onnx.helper.make_model(model.graph)
    # By name, so that a case stays on its device as others come and go.
    device = DEVICES[zlib.crc32(case.name.encode()) % len(DEVICES)]
    return runner.run(model, device, inputs=inputs, precision="float32")


def assert_matches(got, want, case):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.itemsize == 1:
        np.testing.assert_array_equal(got.astype(float), want.astype(float))
        return
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
        return
    rtol, atol, unit = case.rtol, case.atol, float(ml_dtypes.finfo(want.dtype).eps)
    # ONNX's own runner allows bfloat16 two units in the last place. A function's expansion needs
    # them too, since it rounds after each node, and its expected values are rounded once.
    if want.dtype.name == "bfloat16" or "_expanded" in case.name:
        rtol = max(rtol, 2 * unit)
    # This expansion takes the logarithm of a sum that rounds to 1, whoever runs it.
    if re.search("logsoftmax_small_log_probability.*_expanded", case.name):
        atol = unit
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)


@cache
def failure(name):
    """What is wrong with a case, if anything. One with many operators is still run only once."""
    case, _ = cases()[name]
    try:
        result = run(case)
        assert not [each for each in result.report.findings if each.severity == "error"]
        for output, want in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
            assert_matches(result.outputs[output.name], np.asarray(as_array(want)), case)
    except (AssertionError, XpusimError) as error:
        return f"{name}: {error}"
    return None


@pytest.mark.parametrize("op", sorted(op for op in CLAIMED - WITHOUT_CASES if "." not in op))
def test_every_case_passes(op):
    names = [name for name, (_, used) in cases().items() if op in used and not is_excluded(name)]
    assert names, f"{op} is claimed, but no case shows that it works"
    if failures := list(filter(None, map(failure, names))):
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize("pattern", EXCLUSIONS)
def test_excluded_cases_are_refused(pattern):
    excluded = [case for name, (case, _) in cases().items() if re.search(pattern, name)]
    assert excluded, "the pattern matches no case"
    for case in excluded:
        with suppress(Unimplemented):
            run(case)
            pytest.fail(f"{case.name} runs, so it should not be excluded")
