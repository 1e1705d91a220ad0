"""Extents and range maps against plain arrays."""

import tracemalloc
from itertools import groupby, product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from xpusim import devices
from xpusim.devices import eigen
from xpusim.memory.ranges import MAX_RUNS, Extent, RangeMap

REPEATS = st.lists(st.tuples(st.integers(1, 4), st.integers(1, 20)), max_size=3)
PATTERNS = st.tuples(st.integers(0, 40), st.integers(1, 12), REPEATS)


def bytes_of(start, run, repeats):
    axes = [range(run), *(range(0, count * stride, stride) for count, stride in repeats)]
    return sorted({start + sum(steps) for steps in product(*axes)})


def listed(extent):
    runs = zip(*extent.runs, strict=True) if extent.runs else [(extent.start, extent.end)]
    return [byte for start, end in runs for byte in range(start, end)]


@given(PATTERNS, st.integers(-50, 50), st.integers(-20, 80), st.integers(0, 100))
def test_an_extent_is_its_bytes(pattern, shift, low, length):
    extent = Extent.strided(*pattern).shifted(shift)
    expected = [byte + shift for byte in bytes_of(*pattern)]
    assert listed(extent) == expected
    assert (extent.start, extent.end - 1) == (expected[0], expected[-1])
    assert extent.nbytes == len(expected)
    part = extent.within(low, low + length)
    assert (listed(part) if part else []) == [b for b in expected if low <= b < low + length]


@given(st.lists(st.tuples(PATTERNS, st.sampled_from("abc"), PATTERNS), min_size=1, max_size=10))
def test_a_range_map_is_an_array(steps):
    ranges, plain = RangeMap(), np.full(300, None)
    for written, value, read in steps:
        ranges.assign(Extent.strided(*written), value)
        plain[bytes_of(*written)] = value
        expected = {}
        for byte in bytes_of(*read):
            first, count = expected.get(plain[byte], (byte, 0))
            expected[plain[byte]] = (first, count + 1)
        assert list(ranges.query(Extent.strided(*read)).items()) == list(expected.items())
        assert len(ranges) == len(list(groupby(plain)))


def test_too_many_runs_are_kept_as_a_span():
    assert Extent.strided(8, 4, [(MAX_RUNS + 1, 8)]) == (8, 8 * MAX_RUNS + 12, None, False)


def test_shadow_state_does_not_grow_with_capacity():
    gpu, count = devices.create("a100-sxm4-80g", values=False, checks="collect"), 5 * 10**9
    tracemalloc.start()
    try:
        x, y = gpu.empty(count, name="x"), gpu.empty(count)
        eigen.fill(gpu, x.buffer.view(count - 1), 0)
        gpu.copy(y, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    [finding] = gpu.checks.findings
    assert "element 4,999,999,999 was never written" in finding.message
    assert len(x.buffer.allocation.shadow.contents) == 2
    assert peak < 2**20
