"""Cost models against formulas, on devices with round figures."""

import pytest

from xpusim.configs import load_spec
from xpusim.memory import float16, float32, float64
from xpusim.sim import Gemm, Permutation, Streaming, Tile
from xpusim.sim.costs import price
from xpusim.sim.machine import describe
from xpusim.sim.work import Flow, Transfer

ROUND = {
    "clock": "1 GHz",
    "launch.start": "2 us",
    "gm.latency": "500 ns",
    "gm.bandwidth": "100 GB/s",
    "gm.efficiency": 0.5,
}


def machine(name, overrides=None):
    return describe(load_spec(name, ROUND | (overrides or {})))


def copy_flows(nbytes):
    return [Flow("x", "gm", nbytes, False), Flow("y", "gm", nbytes, True)]


def gemm(device, m, n, k, dtype=float16, **options):
    sizes = {"a": m * k, "b": k * n, "c": m * n}
    flows = [Flow(name, "gm", size * dtype.itemsize, name == "c") for name, size in sizes.items()]
    return price(device, Gemm(m, n, k, dtype, **options), flows)


@pytest.mark.parametrize("name", ["kunlun-r200", "a100-sxm4-80g", "xeon-8380"])
@pytest.mark.parametrize(("elements", "bound_by"), [(1, "launch"), (10**8, "gm")])
def test_idle_latency_and_peak_bandwidth(name, elements, bound_by):
    cost = price(machine(name), Streaming(elements, float32), copy_flows(4 * elements))
    start_read_and_write = 2e-6 + 2 * 500e-9
    assert cost.seconds == pytest.approx(start_read_and_write + 8 * elements / 50e9, abs=1e-9)
    assert cost.read_bytes["gm"] == cost.written_bytes["gm"] == 4 * elements
    assert cost.bound_by == bound_by


def test_a_transfer_takes_the_links_latency_and_bandwidth():
    card = machine("kunlun-r200", {"link.bandwidth": "10 GB/s", "link.latency": "5 us"})
    cost = price(card, Transfer(10**6, "to_device"), [Flow("y", "gm", 10**6, True)])
    assert (cost.seconds, cost.bound_by) == (pytest.approx(105e-6), "link")


@pytest.mark.parametrize(
    ("m", "k", "rounds", "steps"),
    [(1, 32, 1, 1), (128, 33, 1, 2), (108 * 128, 64, 1, 2), (108 * 128 + 1, 64, 2, 2)],
)
def test_a_gpu_pays_for_whole_tiles_and_whole_waves(m, k, rounds, steps):
    cost = gemm(machine("a100-sxm4-80g"), m, 128, k, tiles=(Tile(128, 128, 32, 64, 64, 32),))
    cycles = rounds * steps * 128 * 128 * 32 / 1024  # each of 108 SMs does 1024 MACs a cycle
    assert cost.unit_seconds["tensor_cores"] == pytest.approx(cycles * 1e-9)
    assert cost.operations == {"tensor_cores": 2 * m * 128 * k}


@pytest.mark.parametrize(("m", "k", "blocks"), [(1, 1, 1), (96, 16, 1), (97, 16, 2), (97, 17, 4)])
def test_six_sdnn_engines_pay_for_whole_blocks(m, k, blocks):
    card = machine("kunlun-r200", {"sdnn.macs_per_cycle.float16": 1})
    assert gemm(card, m, 16, k).unit_seconds["sdnn"] == pytest.approx(blocks * 16**3 * 1e-9)


@pytest.mark.parametrize(
    ("name", "narrow", "wide"),
    [("kunlun-r200", float16, float32), ("t4", float16, float32), ("xeon-8380", float32, float64)],
)
def test_a_type_twice_as_wide_takes_about_twice_as_long_or_more(name, narrow, wide):
    device = describe(load_spec(name))
    fast, slow = (gemm(device, 4096, 4096, 4096, dtype).seconds for dtype in (narrow, wide))
    assert slow > 1.9 * fast


@pytest.mark.parametrize(("run", "lines"), [(16, 1), (1 + 16, 2), (2, 1)])
def test_a_permutation_writes_whole_lines(run, lines):
    work = Permutation((1000, 1000, run), (1, 0, 2), float32)
    cost = price(machine("kunlun-r200"), work, copy_flows(4 * run * 10**6))
    assert cost.unit_seconds["gm"] == pytest.approx((4 * run + 64 * lines) * 10**6 / 50e9)
