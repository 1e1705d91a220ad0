"""A mask that overflows to minus infinity is ordinary. Any other overflow is still found."""

import numpy as np
import pytest
from graphs import A100, R200, XEON, Net

from xpusim import runner

DEVICES = [R200, A100, XEON]
SCORES = np.float16([[1, 2, -30, -40], [3, 1, 50, -20]])
MASK = np.float16([0, 0, -65504, -65504])

MASKED = {
    "added": lambda n, x: n.Add(x, MASK),
    "given": lambda n, x: n.Add(n.input(values=MASK), x),
    "twice": lambda n, x: n.Add(x, n.Add(n.input(values=MASK), MASK)),
    "subtracted": lambda n, x: n.Sub(x, -MASK),
    "then scaled": lambda n, x: n.Div(n.Add(x, MASK), np.float16(0.5)),
    "as a bias": lambda n, x: n.Add(n.MatMul(x, np.eye(4, dtype=np.float16)), MASK),
    "cast": lambda n, x: n.Add(x, n.Cast(n.input(values=np.float32([0, 0, -1e9, -3e38])), to=10)),
}


@pytest.mark.parametrize("case", MASKED)
@pytest.mark.parametrize("device", DEVICES)
def test_a_mask_is_no_finding(case, device):
    n = Net(dtype=np.float16)
    n.check(n.Softmax(MASKED[case](n, n.input(values=SCORES))), device, tolerance=5e-3)


@pytest.mark.parametrize(
    ("x", "y", "made"),
    [
        ([-6e4, -30], [-6e4, -65504], "-inf"),
        ([6e4, -30], [6e4, -65504], "inf"),
        ([30, 0], [65504, 0], "inf"),
    ],
)
def test_an_overflow_beside_a_mask_is_found(x, y, made):
    n = Net(dtype=np.float16)
    total = n.Add(n.input(values=np.float16(x)), np.float16(y))
    (finding,) = n.run(total, A100).report.findings
    assert finding.kind == "non-finite"
    assert f" {made} " in finding.message


def test_a_row_that_is_all_masked_is_found():
    n = Net(dtype=np.float16)
    y = n.Softmax(n.Add(n.input(values=SCORES[:1, 2:]), MASK[2:]))
    (finding,) = n.run(y, A100).report.findings
    assert "softmax turns finite input into NaN" in finding.message


@pytest.mark.parametrize("device", DEVICES)
def test_the_shared_model_is_clean(shared, device):
    path = shared / "known-faults/models/float16_padding_mask.onnx"
    arrays = np.load(path.with_suffix(".npz"))
    result = runner.run(path, device, inputs={"scores": arrays["in:scores"]})
    assert not result.report.findings
    np.testing.assert_allclose(result.outputs["y"], arrays["out:y"], atol=2e-3)
