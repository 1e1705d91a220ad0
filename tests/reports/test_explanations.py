"""What an estimate says of itself: the host's share, advice, and how far to trust it."""

import pytest

from xpusim.configs import load_spec
from xpusim.configs.stacks import load_stack
from xpusim.runner import Shaped, estimate

A100 = "a100-sxm4-80g"


def matmul(device, m=2048, n=2048, k=2048, dtype="float16", overrides=None, **attrs):
    inputs = {"x": Shaped((m, k), dtype), "y": Shaped((k, n), dtype)}
    return estimate("matmul", device, inputs=inputs, attrs=attrs, overrides=overrides)


def conv2d(device, channels=64, filters=64, data_format="NHWC"):
    shapes = {"x": (8, 56, 56, channels), "filter": (filters, 3, 3, channels)}
    order = ["NHWC".index(axis) for axis in data_format]
    inputs = {key: Shaped(tuple(s[i] for i in order), "float16") for key, s in shapes.items()}
    return estimate("conv2d", device, inputs=inputs, attrs={"data_format": data_format})


@pytest.mark.parametrize("stack", ["library", "graph", "eager", "synchronous", "serving"])
@pytest.mark.parametrize("size", [8, 4096])
def test_a_stack_delays_the_kernel_and_then_runs_beside_it(stack, size):
    costs, kernel = load_stack(stack).costs("matmul"), matmul(A100, size, size, size).latency_us
    report = matmul(A100, size, size, size, overrides={"host.stack": stack, "host.slowdown": 2})
    before, after = 2e6 * costs.before, 2e6 * costs.after
    assert report.latency_us == pytest.approx(before + max(after, kernel))
    assert (report.host, report.host_us) == (stack, pytest.approx(before + after))


@pytest.mark.parametrize(
    ("job", "device", "given", "changed", "text"),
    [
        (matmul, "t4", {"k": 2047, "n": 1001}, {"k": 2048, "n": 1008}, "to multiples of 8"),
        (matmul, A100, {"dtype": "float32"}, {"dtype": "float32", "tf32": True}, "Allow TF32"),
        (conv2d, "t4", {"channels": 61, "filters": 60}, {}, "Pad the channels"),
        (conv2d, A100, {"data_format": "NCHW"}, {}, "in NHWC"),
    ],
)
def test_advice_saves_what_estimating_the_change_does(job, device, given, changed, text):
    before, after = job(device, **given), job(device, **changed)
    (advice,) = before.launches[0].advice
    assert text in advice.text
    assert advice.saves_us == pytest.approx(before.latency_us - after.latency_us)
    assert "not measured" in " ".join(str(before).split())
    assert after.launches[0].advice == []


@pytest.mark.parametrize(("device", "dtype"), [("p100", "float16"), ("t4", "float32")])
def test_no_padding_is_advised_where_there_are_no_tensor_cores_to_reach(device, dtype):
    assert matmul(device, k=2047, dtype=dtype).launches[0].advice == []


@pytest.mark.parametrize(
    ("device", "overrides", "basis"),
    [
        (A100, {}, "validated"),
        (A100, {"host.stack": "serving", "cache": "warm"}, "validated"),
        (A100, {"gm.bandwidth": "1 TB/s"}, "extrapolated"),
        ("rtx4090", {}, "extrapolated"),
    ],
)
def test_a_gpus_range_comes_from_the_residuals_of_its_basis(device, overrides, basis):
    report = matmul(device, overrides=overrides)
    assert (report.latency_basis, report.launches[0].basis) == (basis, basis)
    accuracy = load_spec(device).accuracy
    low, high = (end / report.latency_us for end in report.latency_range_us)
    if basis == "validated":
        (scored,) = (s for s in accuracy.scored if (s.kind, s.dtype) == ("gemm", "float16"))
        assert (low, high) == pytest.approx(scored.interval, rel=0.01)
    else:
        assert low < accuracy.extrapolated["gemm"][0] < accuracy.extrapolated["gemm"][1] < high
    assert f"(90% likely; {basis}" in str(report)


def test_unmeasured_work_on_a_measured_device_is_marked():
    report = matmul(A100, dtype="float32", tf32=True)
    assert report.launches[0].basis == "extrapolated"
    assert "was not measured on matmul" in str(report)


@pytest.mark.parametrize("device", ["kunlun-k200", "kunlun-r200", "kunlun-p800", "xeon-8380"])
def test_without_residuals_the_range_is_assumed_and_never_called_90_percent(device):
    report = matmul(device, dtype="float32")
    low, high = report.latency_range_us
    assert {report.latency_basis, *(launch.basis for launch in report.launches)} == {"assumed"}
    assert low < report.latency_us < high
    assert "(assumed" in str(report)
    assert "90%" not in str(report)


@pytest.mark.parametrize("device", [A100, "kunlun-k200", "xeon-8380"])
def test_explain_fits_80_columns(xpusim, device):
    job = ["estimate", "conv2d", "-d", device, "--host", "eager"]
    job += ["--shape", "x=8x61x56x56:float32", "--shape", "filter=64x61x3x3"]
    text = xpusim(*job, "--explain").out
    assert max(map(len, text.splitlines())) <= 80
    for word in ("  plan", "algorithm", "  busy", "  roofline", "  basis"):
        assert word in text
        assert word not in xpusim(*job).out
