"""`xpusim calibrate`, and the batched predictions that it fits with."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

from xpusim.configs import load_spec
from xpusim.configs.loader import spec_from_values
from xpusim.runner import Shaped, estimate
from xpusim.studies import holdout, this_machine, validation
from xpusim.studies.experiments import Rigs
from xpusim.studies.fitting import FitProblem, Parameter, fit, stack_values
from xpusim.studies.measurements import read_tables
from xpusim.studies.parameters import shared_problem
from xpusim.studies.regularisation import fit_for_new_devices
from xpusim.studies.samples import batches_of

GEMM = "dtype,batch,m,n,k,trans_a,trans_b"
TABLES = {
    GEMM: [
        f"{dtype},{shape},0,{trans_b}"
        for dtype, trans_b in (("float32", 0), ("float16", 1), ("int8", 1))
        for shape in ("1,7,64,4096", "1,2048,1024,512", "1,900,301,77", "8,64,96,32", "3,500,8,640")
    ],
    "dtype,n,c,h,w,k,r,s,pad_h,pad_w,stride_h,stride_w": [
        f"{dtype},{shape},{r},{r},1,1,{stride},{stride}"
        for dtype, shape in product(
            ("float32", "float16"), ("1,3,99,99,8", "8,64,28,28,128", "2,256,7,7,64")
        )
        for r, stride in ((3, 1), (3, 2), (1, 1))
    ],
    "dtype,op,rows,cols": [
        f"float32,{op},{shape}"
        for op in ("add", "gelu", "softmax", "layer_norm", "transpose", "permute_0213")
        for shape in ("2,70001", "512,512", "8192,4096")
    ],
}


def write(header, rows):
    Path("rows.csv").write_text("\n".join([f"{header},latency_us", *rows]))
    return read_tables([Path("rows.csv")])


def matmul(device, m, n, k):
    inputs = {"x": Shaped((m, k), "float32"), "y": Shaped((k, n), "float32")}
    return estimate("matmul", device, inputs=inputs)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("header", TABLES, ids=["gemm", "convolution", "memory_bound"])
@pytest.mark.parametrize(
    ("device", "source"),
    [
        ("t4", "deepbench"),
        ("a100-sxm4-80g", "llmcompass"),
        ("h100-sxm", "aiconfigurator"),
        ("a40", "native"),
        ("a40", "vidur"),
        ("i9-10940x", "timm"),
        ("kunlun-r200", "native"),
        ("kunlun-k200", "eager"),
        ("xeon-8380", "neusight"),
    ],
)
def test_batched_predictions_equal_the_estimates(device, source, header):
    (table,) = write(f"source,{header}", [f"{source},{row},1" for row in TABLES[header]])
    rigs, batched = Rigs(device), {}
    for batch in batches_of([table], rigs):
        microseconds = 1e6 * FitProblem(batch, [], stack_values(batch)).predict({})
        batched |= zip((row.where for row in batch.rows), microseconds, strict=True)
    one_by_one = {each.row.where: each.predicted_us for each in validation.predict(table, rigs)}
    assert batched == pytest.approx(one_by_one)


@pytest.mark.parametrize(
    ("device", "loop"), [("a40", "fma_gemm"), ("kunlun-r200", "gemm"), ("xeon-8380", "gemm")]
)
def test_a_planted_efficiency_is_recovered_in_a_spec_that_loads(xpusim, device, loop):
    planted = load_spec(device, {f"{loop}.efficiency": 0.4})
    shapes = product((768, 2000, 4096), repeat=3)
    rows = [
        f"{device},float32,1,{m},{n},{k},0,0,{matmul(planted, m, n, k).latency_us}"
        for m, n, k in shapes
    ]
    write(f"device,{GEMM}", rows)
    assert xpusim("calibrate", "rows.csv").status == 0
    assert xpusim("calibrate", "rows.csv").status == 2  # the file is there now, and is kept

    spec = load_spec("calibrated.toml")
    assert getattr(spec, loop).efficiency == pytest.approx(0.4, rel=0.03)
    assert spec.origin(f"{loop}.efficiency").basis == "fitted"
    fitted, true = (matmul(each, 3000, 1500, 1024) for each in (spec, planted))
    assert fitted.latency_us == pytest.approx(true.latency_us, rel=0.02)
    assert fitted.latency_basis == "validated"
    assert matmul(spec, 3000, 1500, 8192).latency_basis != "validated"  # deeper than any row


@pytest.mark.parametrize("weight", [0.3, 30])
def test_a_fit_finds_the_least_of_its_objective_despite_an_outlier(weight):
    factors = {512: 1.5, 1024: 1.6, 1536: 1.55, 2048: 1.7, 3072: 0.2}
    rows = [
        f"a40,float32,1,{n},{n},{n},0,0,{factor * matmul('a40', n, n, n).latency_us}"
        for n, factor in factors.items()
    ]
    (batch,) = batches_of(write(f"device,{GEMM}", rows), Rigs())
    efficiency = Parameter("fma_gemm.efficiency", 0.6, {"own": weight})
    problem = FitProblem(batch, [efficiency], stack_values(batch))

    def objective(offset):
        ratios = problem.predict({(efficiency.key, "own"): offset}) / batch.measured
        return np.hypot((ratios**0.8 - 1) / 0.8, 0.03).sum() + weight * offset**2 / 2

    (found,) = fit([problem]).values()
    assert objective(found) < 1.001 * min(map(objective, np.linspace(-1, 0.5, 301)))


def test_a_held_out_fit_knows_nothing_of_its_rows():
    def ratios(wrong_by):
        rows = [
            f"{device},float32,1,{n},{n},{n},0,0,{factor * matmul(device, n, n, n).latency_us}"
            for device, factor in (("t4", 1), ("p4", 1.1), ("v100-pcie", 0.9), ("a40", wrong_by))
            for n in (512, 1024, 2048, 4096)
        ]
        problems = list(map(shared_problem, batches_of(write(f"device,{GEMM}", rows), Rigs())))
        held_out = holdout.residuals_without(problems, fit_for_new_devices, "a40")
        return [each.ratio / wrong_by for each in held_out]

    assert len(ratios(1)) == 4
    assert ratios(7) == pytest.approx(ratios(1), rel=1e-9)


def test_rows_of_several_devices_need_a_choice(xpusim):
    write(f"device,{GEMM}", [f"{name},float32,1,64,64,64,0,0,9" for name in ("t4", "a40")])
    refused = xpusim("calibrate", "rows.csv")
    assert (refused.status, "a40, t4" in refused.err) == (2, True)
    assert xpusim("calibrate", "rows.csv", "-d", "t4").status == 0
    # One row is too few to draw a range from.
    assert matmul("calibrated.toml", 64, 64, 64).latency_basis == "extrapolated"


def test_this_machines_peak_is_a_little_above_its_fastest_float32_product():
    times = {"float32": (40_000, 20_000), "float16": (1,)}
    rows = [f"{dtype},1,1000,1000,1000,0,0,{us}" for dtype in times for us in times[dtype]]
    values = this_machine.datasheet(*write(GEMM, rows))
    del values["source"]
    spec = spec_from_values(values | {"name": "here"}, "this machine")
    peak = spec.core.count * spec.core.macs_per_cycle.float32 * spec.clock
    assert 1 < peak / (1000**3 / 20e-3) < 1.2
    assert (spec.kind, spec.cache, spec.core.streaming_threads) == ("cpu", "warm", 1)


def test_a_loop_that_starts_at_the_peak_rate_can_still_be_slowed(xpusim):
    def half_product(device, n):
        inputs = dict.fromkeys("xy", Shaped((n, n), "float16"))
        return estimate("matmul", device, inputs=inputs).latency_us

    Path("fast.toml").write_text(
        'extends = "a40"\nsm.sustained_clock = 1.2\ntensor_gemm.efficiency = 0.95'
    )
    planted = load_spec("fast.toml", {"tensor_gemm.efficiency": 0.6})
    sizes = range(2048, 8193, 512)
    write(GEMM, [f"float16,1,{n},{n},{n},0,0,{half_product(planted, n)}" for n in sizes])
    assert xpusim("calibrate", "rows.csv", "-d", "fast.toml").status == 0
    assert load_spec("calibrated.toml").tensor_gemm.efficiency == pytest.approx(0.6, rel=0.03)


@pytest.mark.parametrize("latency", [1e-300, 1e-60, 1e-3, 1e300])
def test_absurd_latencies_are_refused(xpusim, latency):
    write(GEMM, [f"float32,1,{n},{n},{n},0,0,{latency}" for n in (64, 512, 2048)])
    refused = xpusim("calibrate", "rows.csv", "-d", "t4")
    assert (refused.status, "No plausible t4" in refused.err) == (2, True)
