"""The costs of quantised products, against datasheets' limits and counts made by hand."""

import pytest

from xpusim import runner
from xpusim.configs import SpecError, builtin_names, load_spec
from xpusim.configs.quantised import library_names
from xpusim.memory.dtypes import float4_e2m1fn, float8_e4m3fn, float16, float32, int4, int8
from xpusim.runner import Shaped
from xpusim.sim.costs import estimate_cost, estimate_costs, forget_costs
from xpusim.sim.machine import describe
from xpusim.sim.work import Gemm, OperandTraffic

A100, H100, B200 = "a100-sxm4-80g", "h100-sxm", "b200-sxm"


def layer(device, m, n, k, weights, x="float16", block=0, result="float16", **overrides):
    scale = (k // block,) if block else ()
    inputs = {
        "x": Shaped((m, k), x),
        "weight": Shaped((n, k), weights),
        "weight_scale": Shaped((n, *scale), "float16"),
    }
    attrs = {"block_size": block}
    if x == weights:
        inputs["x_scale"], attrs["dtype"] = Shaped((m, *scale), "float16"), result
    overrides["cache"] = "cold"
    return runner.estimate(
        "quantised_linear", device, inputs=inputs, attrs=attrs, overrides=overrides
    )


def request(device, m, n, k, dtype, stored=None, block=None, **overrides):
    scaled = dtype.itemsize == 1
    work = Gemm(m, n, k, dtype, trans_b=True, b_dtype=stored, scaled=scaled, scale_block=block)
    sizes = {"a": dtype.nbytes(m * k), "b": work.stored_b.nbytes(n * k), "c": 2 * m * n}
    operands = tuple(OperandTraffic(name, "gm", size, name == "c") for name, size in sizes.items())
    return describe(load_spec(device, overrides)), work, operands, None


def cost(*args, **options):
    return estimate_cost(*request(*args, **options))


@pytest.mark.parametrize(("weights", "bits"), [("int8", 8), ("int4", 4)])
def test_one_row_streams_the_packed_weights_once(weights, bits):
    at_peak_us = 28672 * 8192 * bits / 8 / 2039e3
    assert at_peak_us < layer(A100, 1, 28672, 8192, weights).latency_us < 1.7 * at_peak_us


@pytest.mark.parametrize(
    ("device", "weights", "x", "block", "tflops"),
    [
        (A100, "int4", "float16", 0, 312),
        (A100, "int8", "int8", 0, 624),
        (A100, "fp8", "fp8", 0, 312),
        (H100, "fp8", "fp8", 0, 1979),
        (H100, "fp4", "fp4", 16, 1979),
        (B200, "fp4", "fp4", 16, 9000),
    ],
)
def test_a_large_product_runs_near_its_multipliers_peak(device, weights, x, block, tflops):
    at_peak_us = 2 * 4096**3 / (tflops * 1e6)
    latency = layer(device, 4096, 4096, 4096, weights, x, block).latency_us
    assert at_peak_us < latency < 2.5 * at_peak_us


def test_a_long_fp4_product_sustains_less_than_a_short_one():
    # Measured on a B200, with the quantiser: 5,035 and 3,543 TOP/s.
    def rate(m, n, k):
        return m * n * k / layer(B200, m, n, k, "fp4", "fp4", 16).latency_us

    assert 1.25 < rate(4353, 51200, 7168) / rate(32768, 51200, 51200) < 1.7


def test_small_blocks_of_scales_cost_lanes_unless_tensor_cores_apply_them():
    def slowdown(device):
        fine, coarse = (cost(device, 4096, 4096, 4096, float8_e4m3fn, block=b) for b in (16, 128))
        return fine.seconds / coarse.seconds

    assert slowdown(H100) > 1.2
    assert slowdown(B200) == 1


def test_walking_whole_columns_rereads_activations_that_outgrow_the_cache():
    size, reads = 16384, {}
    for library in ("sglang", "trtllm"):
        found = cost("l40s", size, size, size, float8_e4m3fn, quantised_library=library)
        reads[library] = found.read_bytes["gm"] / size**2
    # A wave of 142 blocks covers 142 / 128 of the 128 columns of tiles, and the weights pass once.
    assert reads["sglang"] == pytest.approx(128 / (142 / 128) + 1)
    assert reads["trtllm"] < 25


@pytest.mark.parametrize("device", ["t4", "p100", "xeon-8380"])
def test_widening_slows_a_product_that_is_bound_by_its_arithmetic(device):
    plain, narrow = (cost(device, 512, 2048, 2048, float32, stored) for stored in (None, int4))
    assert narrow.unit_seconds[narrow.engine] > plain.unit_seconds[plain.engine]


def test_an_xpu_widens_on_its_clusters_and_holds_more_narrow_weights():
    shape = ("kunlun-r200", 65536, 4096, 4096, float16)
    plain, narrow = cost(*shape), cost(*shape, int4)
    assert narrow.plan["weight_passes"] < plain.plan["weight_passes"]
    assert narrow.unit_seconds.keys() - plain.unit_seconds.keys() == {"widen_weights"}


def test_packed_operands_take_half_the_traffic_on_an_earlier_card():
    whole, half = (cost("t4", 32, 32, 2**20, dtype).read_bytes["gm"] for dtype in (int8, int4))
    assert half == pytest.approx(whole / 2, rel=0.01)


@pytest.mark.parametrize("library", library_names())
def test_a_batch_costs_what_its_launches_do_alone_and_none_beats_the_roofline(library):
    kinds = [(float16, int4), (int8,), (float8_e4m3fn, None, 128), (float4_e2m1fn, None, 16)]
    kinds.append((float8_e4m3fn,))
    shapes = [(1, 64, 64), (3, 4096, 512), (40, 128, 65536), (300, 512, 512), (9000, 8192, 32768)]
    requests = [
        request(device, *shape, *kind, quantised_library=library)
        for device in ("l40s", H100, B200, "rtx5090")
        for kind in kinds
        for shape in shapes
    ]
    alone = [estimate_cost(*each) for each in requests]
    forget_costs()
    assert [each.seconds for each in estimate_costs(requests)] == [each.seconds for each in alone]
    assert all(each.seconds > each.roofline_seconds for each in alone)


def test_every_device_gains_from_narrow_weights_when_decoding():
    for device in builtin_names():
        plain, narrow = (cost(device, 1, 8192, 8192, float32, stored) for stored in (None, int8))
        assert narrow.seconds < 0.8 * plain.seconds, device


def test_only_scored_work_is_validated():
    shape = (512, 4096, 4096)
    scored = [
        layer(A100, *shape, "int4"),
        layer(A100, *shape, "int8", "int8"),
        layer(H100, *shape, "fp8", "fp8", quantised_library="sglang"),
    ]
    assert [each.latency_basis for each in scored] == ["validated"] * 3
    others = {
        "card": layer("a40", *shape, "int4"),
        "library": layer(H100, *shape, "fp8", "fp8"),
        "groups": layer(A100, *shape, "int4", block=128),
        "activations": layer(A100, *shape, "int4", "bfloat16"),
        "result": layer(A100, *shape, "int8", "int8", result="float32"),
        "block": layer(B200, *shape, "fp4", "fp4", block=32),
        "shorter than the profiler": layer(A100, 64, 128, 128, "int8"),
        "longer than one run's power": layer("l40s", 8192, 16384, 16384, "int4"),
    }
    for name, report in others.items():
        assert report.latency_basis == "extrapolated", name
        assert 1.3 < report.latency_range_us[1] / report.latency_us < 2, name


def test_an_unknown_library_is_refused():
    with pytest.raises(SpecError, match=r"quantised_library: .* Did you mean 'sglang'"):
        load_spec(H100, {"quantised_library": "sglan"})
