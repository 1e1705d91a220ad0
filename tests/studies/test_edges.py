"""Work and measurements at the edges of what was fitted."""

from pathlib import Path

import pytest

from xpusim import runner
from xpusim.configs import load_spec
from xpusim.devices import XDNNError, create, xdnn
from xpusim.runner import Shaped

HEADER = "source,device,dtype,batch,m,n,k,trans_a,trans_b,latency_us\n"


def matmul(device, x, y, dtype="float32", **options):
    return runner.estimate(
        "matmul", device, inputs={"x": Shaped(x, dtype), "y": Shaped(y)}, **options
    )


def write_rows(device, base, scale):
    sizes = range(512, 4096, 512)
    times = (scale * matmul(base, (n, n), (n, n)).latency_us for n in sizes)
    rows = (
        f"native,{device},float32,1,{n},{n},{n},0,0,{us}\n"
        for n, us in zip(sizes, times, strict=True)
    )
    Path("rows.csv").write_text(HEADER + "".join(rows))


def test_a_matrix_vector_product_is_bound_by_its_matrix():
    (launch,) = matmul("a100-sxm4-80g", (1, 8192), (8192, 8192)).launches
    floor_us = 8192 * 8192 * 4 / 2039e3
    assert (launch.bound_by, floor_us < launch.duration_us < 1.3 * floor_us) == ("gm", True)


def test_float64_runs_on_two_lanes_of_a_turing_sm():
    report = matmul("t4", (4096, 4096), (4096, 4096), "float64")
    assert report.latency_us > 4096**3 / (40 * 2 * 1590)
    assert "measured only on other work" in " ".join(str(report).split())


def test_int8_is_advised_to_store_along_k():
    (launch,) = matmul("a100-sxm4-80g", (4096, 4096), (4096, 4096), "int8").launches
    assert [advice.text for advice in launch.advice] == [
        "Store both operands along k, for the tensor cores"
    ]


def test_a_cuda_stacks_kernels_do_not_slow_an_xpu():
    inputs = {"x": Shaped((4096, 4096))}
    native, serving = (
        runner.estimate("rms_norm", "kunlun-r200", inputs=inputs, overrides={"host.stack": stack})
        for stack in ("native", "serving")
    )
    assert native.latency_us == serving.latency_us


@pytest.mark.parametrize("value", [300, float("nan")])
def test_a_constant_that_does_not_fit_is_refused(value):
    ctx = create("kunlun-r200")
    assert xdnn.constant(ctx, ctx.empty(2, "int8"), 2, value) == XDNNError.INVALID_PARAM


def test_milliseconds_are_not_calibrated_to(xpusim):
    write_rows("t4", "t4", 1e-3)
    outcome = xpusim("calibrate", "rows.csv", "-o", "out.toml")
    assert (outcome.status, "microseconds" in outcome.err, Path("out.toml").exists()) == (
        2,
        True,
        False,
    )


def test_calibration_starts_from_a_spec_beside_the_rows(xpusim):
    Path("mine.toml").write_text('extends = "t4"\nsm.count = 20\n')
    write_rows("mine", "mine.toml", 1.1)
    assert xpusim("calibrate", "rows.csv", "-o", "out.toml").status == 0
    assert load_spec("out.toml").sm.count == 20


def test_calibration_starts_from_a_row_of_datasheet_figures(xpusim):
    Path("devices.csv").write_text(
        "device,kind,architecture,compute_capability,sm_count,boost_clock_mhz,fp32_tflops,dram_gb,"
        "dram_gb_per_s,l2_mib,shared_mem_per_sm_kib\nnew,gpu,turing,7.5,36,1590,7.3,16,320,4,64\n"
    )
    write_rows("new", "t4", 1)
    assert xpusim("calibrate", "rows.csv", "-o", "out.toml").status == 0
    assert load_spec("out.toml").sm.count == 36
