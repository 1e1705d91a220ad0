"""The built-in devices against published figures."""

import csv

import pytest

from xpusim import runner
from xpusim.configs import builtin_names, load_spec
from xpusim.devices import ResourceExhausted, create

PEAKS = {
    "fp32_tflops": ("macs_per_cycle", "float32"),
    "fp16_tflops": ("macs_per_cycle", "float16"),
    "bf16_tflops": ("macs_per_cycle", "bfloat16"),
    "int8_tops": ("macs_per_cycle", "int8"),
    "tf32_tensor_tflops": ("tensor_macs_per_cycle", "tf32"),
    "fp16_tensor_tflops": ("tensor_macs_per_cycle", "float16"),
    "bf16_tensor_tflops": ("tensor_macs_per_cycle", "bfloat16"),
    "int8_tensor_tops": ("tensor_macs_per_cycle", "int8"),
}

# Where a driver, or the listing of the very edition, says otherwise than the tables.
CORRECTED = {
    "p4": {"boost_clock_mhz": 1114},
    "h200-sxm": {"l2_mib": 60},
    "b200-sxm": {"l2_mib": 126.5},
    "rtx-pro-6000": {"dram_gb_per_s": 1597},
}


@pytest.mark.parametrize("table", ["devices.csv", "more/devices.csv"])
def test_gpus_agree_with_their_datasheets(shared, table):
    rows = list(csv.DictReader((shared / "measurements" / table).read_text().splitlines()))
    assert {row["device"] for row in rows} <= set(builtin_names())
    for row in rows:
        spec = load_spec(row["device"])
        if spec.kind != "gpu":
            continue
        figures = {
            "compute_capability": spec.compute_capability,
            "sm_count": spec.sm.count,
            "fp32_lanes_per_sm": spec.sm.macs_per_cycle.float32,
            "boost_clock_mhz": spec.clock / 1e6,
            "dram_gb_per_s": spec.gm.bandwidth / 1e9,
            "l2_mib": spec.l2.size / 2**20,
            "shared_mem_per_sm_kib": spec.sm.shared_memory / 2**10,
            "tdp_w": spec.power,
        }
        listed = {key: float(row[key]) for key in figures if key in row}
        listed |= CORRECTED.get(spec.name, {})
        assert {key: figures[key] for key in listed} == pytest.approx(listed), spec.name
        assert spec.architecture == row["architecture"]
        assert 0.9 < spec.gm.size / 2**30 / float(row["dram_gb"]) < 1, spec.name
        hertz = float(row.get("boost_clock_mhz", 0)) * 1e6 or spec.clock
        for column, (rates, dtype) in PEAKS.items():
            peak = 2 * getattr(getattr(spec.sm, rates), dtype) * spec.sm.count * hertz / 1e12
            if row.get(column) or table == "devices.csv":  # where a blank means none
                assert peak == pytest.approx(float(row[column] or 0), rel=0.02), (spec.name, column)


@pytest.mark.parametrize(
    ("name", "dtype", "tflops"),
    [
        ("a10", "float16", 125),
        ("a30", "float16", 165),
        ("rtx5090", "bfloat16", 209.5),
        ("a30", "float64", 10.3),
        ("a100-pcie-40g", "float64", 19.5),
        ("a100-pcie-80g", "float64", 19.5),
        ("a100-sxm4-40g", "float64", 19.5),
        ("a100-sxm4-80g", "float64", 19.5),
        ("h100-pcie", "float64", 51.2),
        ("h100-sxm", "float64", 66.9),
        ("h200-sxm", "float64", 66.9),
        ("b200-sxm", "float64", 37.2),
    ],
)
def test_a_large_product_runs_on_tensor_cores_with_the_published_peak(name, dtype, tflops):
    launch = product(name, dtype)
    assert launch.engine == "tensor_cores"
    assert launch.peak_ops_per_s == pytest.approx(tflops * 1e12, rel=0.01)


@pytest.mark.parametrize("name", ["xeon-8380", "i9-10940x"])
def test_vnni_multiplies_int8_up_to_four_times_as_fast(name):
    assert 3 < product(name, "float32").duration_us / product(name, "int8").duration_us < 4.2


def product(device, dtype):
    inputs = dict.fromkeys("xy", runner.Shaped((4096, 4096), dtype))
    launches = runner.estimate("matmul", device, inputs=inputs).launches
    return max(launches, key=lambda launch: sum(launch.operations.values()))


@pytest.mark.parametrize(
    ("name", "mib"), [("l4", 22518), ("t4", 14918), ("a40", 45416), ("h100-sxm", 81008)]
)
def test_a_program_gets_the_memory_that_the_driver_reports(name, mib):
    create(name, values=False).empty((mib - 1, 2**20), "int8")
    with pytest.raises(ResourceExhausted):
        create(name, values=False).empty((mib + 1, 2**20), "int8")


@pytest.mark.parametrize(
    ("name", "clusters", "cores", "engines"),
    [("kunlun-k200", 4, 16, 4), ("kunlun-r200", 8, 64, 6), ("kunlun-p800", 12, 64, 12)],
)
def test_kunlun_generations(name, clusters, cores, engines):
    spec = load_spec(name)
    assert (spec.cluster.count, spec.cluster.cores) == (clusters, cores)
    assert spec.sdnn.count == spec.max_buffer_floats == engines


@pytest.mark.parametrize("name", builtin_names())
def test_an_override_leaves_the_other_figures_alone(name):
    spec = load_spec(name)
    changed = load_spec(spec, {"clock": "7 GHz"})
    # At another clock it is no longer the device that was measured.
    accuracy = {"validated": {}, "extrapolated": spec.accuracy.extrapolated}
    assert changed.model_dump() == spec.model_dump() | {"clock": "7 GHz", "accuracy": accuracy}
