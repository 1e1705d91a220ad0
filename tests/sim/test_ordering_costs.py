"""Sorts, scans and reductions along a strided axis, against counts made by hand."""

from math import log2

import pytest

from xpusim.runner import Shaped, estimate


def launch(operator, device, shape, dtype="float32", **attrs):
    name, overrides = device if isinstance(device, tuple) else (device, {})
    inputs = {"x": Shaped(shape, dtype)}
    (only,) = estimate(operator, name, inputs=inputs, attrs=attrs, overrides=overrides).launches
    return only


@pytest.mark.parametrize(("dtype", "digits"), [("float16", 2), ("float32", 4), ("float64", 8)])
def test_a_radix_sort_moves_each_key_and_index_once_for_each_byte_of_the_key(dtype, digits):
    n = 2**26
    sort = launch("topk", "a100-sxm4-80g", (1, n), dtype, k=n)
    pair = digits + 8
    assert sort.plan["algorithm"] == "radix_sort"
    assert sort.traffic["gm"].written_bytes == digits * pair * n
    # The input is read to count its digits, and again by the first pass.
    assert sort.traffic["gm"].read_bytes == (2 * digits + (digits - 1) * pair) * n


def test_short_rows_are_sorted_on_chip():
    sort = launch("topk", "a100-sxm4-80g", (2**16, 1024), k=1024)
    assert sort.traffic["gm"].traffic_bytes == (4 + 4 + 8) * 2**26
    assert sort.bound_by == "cuda_cores"


@pytest.mark.parametrize("device", ["a100-sxm4-80g", "kunlun-r200", "xeon-8380"])
def test_a_few_largest_cost_far_less_than_a_whole_sort(device):
    few, every = (launch("topk", device, (64, 2**20), k=k) for k in (8, 2**20))
    assert few.plan["algorithm"].endswith("select")
    assert every.duration_us > 3 * few.duration_us


def test_a_cpu_sorts_one_row_on_one_core_in_n_log_n():
    short, long = (launch("topk", "xeon-8380", (1, n), k=n) for n in (2**12, 2**22))
    assert long.operations["cores"] == pytest.approx(2**22 * log2(2**22), rel=1e-3)
    assert long.unit_us["cores"] / short.unit_us["cores"] == pytest.approx(1024 * 22 / 12, rel=1e-3)
    forty = launch("topk", "xeon-8380", (40, 2**12), k=2**12)
    assert forty.unit_us["cores"] == pytest.approx(short.unit_us["cores"])


def test_a_cpu_scan_waits_for_each_sum():
    scan = launch("cumsum", ("xeon-8380", {"clock": "2 GHz"}), (10**6,))
    assert scan.unit_us["cores"] == pytest.approx(4 * 10**6 / 2000)


def test_a_gpu_scan_shares_out_a_long_row_but_walks_columns_from_end_to_end():
    card = ("a100-sxm4-80g", {"gm.latency": "400 ns"})
    along = launch("cumsum", card, (64, 2**20), axis=1)
    down = launch("cumsum", card, (2**20, 64), axis=0)
    assert (along.plan["algorithm"], along.bound_by) == ("split_rows", "gm")
    assert down.bound_by == "row_latency"
    assert down.unit_us["row_latency"] == pytest.approx(2**20 / 4 * 0.4)  # four loads at a time


@pytest.mark.parametrize("operator", ["sum", "max", "argmax"])
def test_a_reduction_of_few_columns_is_split_and_pays_for_its_partial_results(operator):
    axis = 0 if operator == "argmax" else [0]
    down = launch(operator, "a100-sxm4-80g", (2**22, 32), axis=axis)
    result = 32 * (8 if operator == "argmax" else 4)
    assert down.plan["splits"] > 108
    assert down.traffic["l2"].written_bytes == down.plan["splits"] * 32 * 4 + result


@pytest.mark.parametrize("device", ["a100-sxm4-80g", "kunlun-r200"])
def test_a_softmax_down_long_columns_reads_them_three_times(device):
    down, across = (launch("softmax", device, (2**15, 4096), axis=axis) for axis in (0, 1))
    assert down.traffic["gm"].read_bytes == 3 * 4 * 2**27
    assert across.traffic["gm"].read_bytes == 4 * 2**27


@pytest.mark.parametrize("operator", ["softmax", "cumsum", "argmax"])
def test_axes_of_one_element_after_the_axis_change_nothing(operator):
    plain, padded = (launch(operator, "t4", (512, 999, *ones), axis=1) for ones in ((), (1, 1)))
    assert plain.duration_us == padded.duration_us
