"""The built-in devices against published figures."""

import csv

import pytest

from xpusim.configs import builtin_names, load_spec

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


def test_gpus_agree_with_their_datasheets(shared):
    rows = list(csv.DictReader((shared / "measurements/devices.csv").read_text().splitlines()))
    assert {row["device"] for row in rows} <= set(builtin_names())
    for row in (row for row in rows if row["kind"] == "gpu"):
        spec = load_spec(row["device"])
        figures = {
            "compute_capability": spec.compute_capability,
            "sm_count": spec.sm.count,
            "fp32_lanes_per_sm": spec.sm.macs_per_cycle.float32,
            "boost_clock_mhz": spec.clock / 1e6,
            "dram_gb": spec.gm.size / 2**30,
            "dram_gb_per_s": spec.gm.bandwidth / 1e9,
            "l2_mib": spec.l2.size / 2**20,
            "shared_mem_per_sm_kib": spec.sm.shared_memory / 2**10,
            "tdp_w": spec.power,
        }
        assert figures == pytest.approx({key: float(row[key]) for key in figures}), spec.name
        for column, (table, dtype) in PEAKS.items():
            peak = 2 * getattr(getattr(spec.sm, table), dtype) * spec.sm.count * spec.clock / 1e12
            assert peak == pytest.approx(float(row[column] or 0), rel=0.02), (spec.name, column)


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
