"""The cases recorded with PaddlePaddle, through the command line."""

import json

import numpy as np
import pytest

XPU, GPU, CPU = "kunlun-r200", "t4", "xeon-8380"
DEVICES_AND_COUNTS = {
    "unfold": (XPU, 7),
    "unfold_grad": (XPU, 7),
    "xpu_conv2d": (XPU, 7),
    "conv2d_fusion": (GPU, 8),
    "lrn": (CPU, 7),
    "lrn_grad": (CPU, 7),
    "transfer_layout": (CPU, 6),
}
CASES = [(op, index) for op, (_, count) in DEVICES_AND_COUNTS.items() for index in range(count)]


@pytest.fixture(scope="module")
def cases(shared):
    listing = shared / "golden" / "cases.json"
    if not listing.is_file():
        pytest.skip("the outside test data has no golden cases")
    return json.loads(listing.read_text())["cases"]


def test_every_recorded_case_is_covered(cases):
    assert len(CASES) == 49
    assert sorted(case["op"] for case in cases) == sorted(op for op, _ in CASES)


@pytest.mark.parametrize(("op", "index"), CASES)
def test_run_matches_paddle_and_estimate_matches_run(xpusim, shared, cases, op, index):
    case = [case for case in cases if case["op"] == op][index]
    file = shared / "golden" / case["file"]
    job = [op, "--device", DEVICES_AND_COUNTS[op][0], "--inputs", file, "--json", "-"]
    for name, value in case["attrs"].items():
        job += ["--attr", f"{name}={value}"]

    ran, estimated = xpusim("run", *job, "--output", "got.npz"), xpusim("estimate", *job)

    assert (ran.status, estimated.status) == (0, 0), ran.err + estimated.err
    with np.load(file) as want, np.load("got.npz") as got:
        for name in case["outputs"]:
            assert got[name].shape == want[name].shape
            assert got[name].dtype == want[case["inputs"][0]].dtype
            np.testing.assert_allclose(
                got[name].astype(want[name].dtype), want[name], case["rtol"], case["atol"]
            )
    assert json.loads(ran.out)["latency_us"] > 0
    assert estimated.out == ran.out
