"""Attention's costs, against counts made by hand or key by key."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from xpusim import devices, kernels, runner
from xpusim.configs import SpecError, builtin_names, load_spec
from xpusim.configs.attention import library_names
from xpusim.devices import InvalidArgument
from xpusim.memory import float16
from xpusim.sim.costs import attention, estimate_cost, estimate_costs, forget_costs
from xpusim.sim.machine import describe
from xpusim.sim.work import Attention, OperandTraffic

A100, H100, R200, XEON = "a100-sxm4-80g", "h100-sxm", "kunlun-r200", "xeon-8380"
DECODE = {"batch": 64, "queries": 1, "keys": 4096}


def report(device, batch=1, heads=32, kv_heads=8, queries=2048, keys=2048, size=128, **attrs):
    dtype = attrs.pop("dtype", "float32" if device == XEON else "bfloat16")
    dtype = "float16" if device == R200 else dtype
    cache = runner.Shaped((batch, kv_heads, keys, size), dtype)
    return runner.estimate(
        "flash_attention",
        device,
        inputs={"q": runner.Shaped((batch, heads, queries, size), dtype), "k": cache, "v": cache},
        overrides=attrs.pop("overrides", {}),
        attrs={"causal": True, "offset": keys - queries} | attrs,
    )


def launch(device, **options):
    return report(device, **options).launches[-1]


@pytest.mark.parametrize(("left", "right"), [(-1, -1), (-1, 0), (5, 0), (0, 0), (3, 9), (4, -1)])
def test_scores_and_steps_are_those_of_the_mask(left, right):
    for queries, keys, first, packed in product((1, 13, 40), (7, 50), (-9, 0, 10, 60), (1, 3)):
        work = Attention(2, 3, 1, queries, keys, 8, 8, float16, first, left, right)
        ahead = np.arange(keys) - np.arange(first, first + queries)[:, None]
        seen = ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
        assert attention.visible_scores(work) == 6 * seen.sum()
        rows = seen.repeat(packed, axis=0)
        steps = [
            sum(rows[i : i + 8, j : j + 16].any() for j in range(0, keys, 16))
            for i in range(0, len(rows), 8)
        ]
        assert attention.key_steps(work, packed, 8, 16) == (np.mean(steps), max(steps))


def test_a_long_prompt_is_counted_from_a_sample_of_its_tiles():
    work = Attention(1, 1, 1, 128 * 1000, 128 * 1000, 8, 8, float16, right=0)
    assert attention.key_steps(work, 1, 128, 128) == pytest.approx((500.5, 1000), rel=0.01)


@pytest.mark.parametrize("device", [H100, R200, XEON])
def test_masks_save_the_work_that_they_hide(device):
    full, causal, windowed = (
        launch(device, queries=8192, keys=8192, **mask).duration_us
        for mask in ({"causal": False}, {}, {"left_window": 1023})
    )
    assert 0.48 < causal / full < 0.6
    assert 1 / 9 < windowed / full < 1 / 5


@pytest.mark.parametrize("device", [H100, R200, XEON])
@pytest.mark.parametrize("fp8", ["none", "cache"])
def test_a_decoding_step_reads_its_cache_once_for_all_grouped_heads(device, fp8):
    step, width = launch(device, **DECODE, fp8=fp8), 4 if device == XEON else 2
    nbytes = 2 * 64 * 8 * 4096 * 128 * (1 if fp8 == "cache" else width)
    assert step.traffic["gm"].read_bytes == pytest.approx(nbytes, rel=0.01)
    assert step.duration_us > nbytes / load_spec(device).gm.bandwidth * 1e6
    assert fp8 == "cache" or step.bound_by == "gm"


@pytest.mark.parametrize("device", [H100, R200, XEON])
def test_keys_are_split_only_where_units_would_idle(device):
    alone = launch(device, heads=8, kv_heads=1, queries=1, keys=65536)
    assert alone.plan["split_keys"] >= 4
    assert launch(device, **DECODE | {"batch": 240}).plan["split_keys"] == 1


@pytest.mark.parametrize("device", ["b200-sxm", R200, XEON])
def test_the_softmax_makes_narrow_heads_dearer_for_each_product(device):
    narrow, wide = (launch(device, queries=8192, keys=8192, size=size) for size in (16, 128))
    assert narrow.duration_us > 1.5 * wide.duration_us / 8


@pytest.mark.parametrize("device", [H100, XEON])
def test_a_cap_on_the_scores_takes_time(device):
    assert launch(device, softcap=30.0).duration_us > launch(device).duration_us


def test_fp8_products_need_a_card_that_has_them():
    assert launch(H100, fp8="all").peak_ops_per_s == pytest.approx(1978.9e12, rel=0.01)
    without = report(A100, fp8="all")
    assert without.launches[0].peak_ops_per_s == pytest.approx(312e12, rel=0.01)
    assert any("widening its fp8 operands to bfloat16" in note for note in without.notes)


@pytest.mark.parametrize(
    ("device", "library"),
    [(A100, "flash_attention"), ("b200-sxm", "trtllm_mha"), ("rtx-pro-6000", "flashinfer")],
)
def test_each_card_has_a_usual_library(device, library):
    assert launch(device).plan["algorithm"] == f"{library} prefill"


def test_a_call_or_a_spec_names_the_library():
    chosen = {"attention_library": "triton"}
    assert launch(H100, overrides=chosen, **DECODE).plan["algorithm"] == "triton decode"
    assert launch(H100, overrides=chosen, library="fa3").plan["algorithm"] == "fa3 prefill"
    with pytest.raises(InvalidArgument, match="Did you mean 'flashinfer'"):
        launch(H100, library="flashinfr")
    with pytest.raises(SpecError, match=r"attention_library: .* Did you mean 'triton'"):
        load_spec(H100, {"attention_library": "tritn"})


def test_choices_of_cost_change_no_value():
    ctx = devices.create(H100)
    x = ctx.random((1, 2, 8, 16), "float16")
    plain, chosen = (
        kernels.call(ctx, "flash_attention", x, x, x, **attrs).numpy()
        for attrs in ({}, {"library": "triton", "fp8": "all", "paged": True})
    )
    np.testing.assert_array_equal(plain, chosen)


@pytest.mark.parametrize(
    ("device", "options", "basis"),
    [
        (H100, {}, "validated"),
        (H100, {"fp8": "all", **DECODE}, "validated"),
        (H100, {"paged": False}, "extrapolated"),
        (H100, {"causal": False}, "extrapolated"),
        (H100, {"left_window": 127}, "extrapolated"),
        (H100, {"queries": 512}, "extrapolated"),
        (H100, {"softcap": 30.0}, "extrapolated"),
        (H100, {"size": 64}, "extrapolated"),
        (H100, {"dtype": "float32"}, "extrapolated"),
        (H100, {"library": "flashinfer"}, "extrapolated"),
        (A100, {"fp8": "all"}, "extrapolated"),
        ("h200-sxm", {}, "extrapolated"),
        (R200, {}, "assumed"),
        (XEON, {}, "assumed"),
    ],
)
def test_only_what_was_scored_is_validated(device, options, basis):
    assert launch(device, **{"paged": True} | options).basis == basis


@pytest.mark.parametrize("device", builtin_names())
def test_batches_cost_as_single_launches_do_and_never_beat_the_roofline(device):
    machine, requests = describe(load_spec(device)), []
    for queries, keys, left in [(1, 900, -1), (1, 70, 9), (200, 200, -1), (33, 90, 20)]:
        work = Attention(2, 4, 2, queries, keys, 64, 64, float16, keys - queries, left, 0)
        seen = keys if left < 0 else queries + left
        sizes = {"q": 4 * queries, "k": 2 * seen, "v": 2 * seen, "out": 4 * queries}
        operands = tuple(OperandTraffic(x, "gm", 256 * n, x == "out") for x, n in sizes.items())
        served = [replace(work, fp8="cache", paged=True, library=each) for each in library_names()]
        requests += [(machine, each, operands, None) for each in (work, *served)]
    together = estimate_costs(requests)
    forget_costs()
    assert together == [estimate_cost(*each) for each in requests]
    assert all(each.seconds > each.roofline_seconds > 0 for each in together)
