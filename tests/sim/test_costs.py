"""Cost models against formulas, on devices with round figures."""

import pytest

from xpusim.configs import load_spec
from xpusim.memory import float16, float32, float64, int8
from xpusim.sim import Convolution, Gemm, Permutation, Streaming
from xpusim.sim.costs import accumulate, estimate_cost
from xpusim.sim.machine import describe
from xpusim.sim.work import OperandTraffic, TileShape, Transfer

ROUND = {
    "clock": "1 GHz",
    "launch.start": "2 us",
    "gm.latency": "500 ns",
    "gm.bandwidth": "100 GB/s",
    "gm.efficiency": 0.5,
    "launch.stall": 0,
}
# Loops that run at the peak from their first cycle, on a card that never throttles.
LOOP = {"efficiency": 1, "prologue": 0, "small_tile": 0, "step_cycles": 0}
IDEAL_GPU = dict.fromkeys(["fma_gemm", "fma_conv", "tensor_gemm", "tensor_conv"], LOOP) | {
    "sm": {"sustained_clock": 1, "low_occupancy": 0, "scalar_loads": 0, "tail": 1},
    "winograd": {"efficiency": 1, "prologue": 0},
    "power": None,
}
TILE = (TileShape(128, 128, 32, 64, 64, 32),)


def machine(name, overrides=None):
    return describe(load_spec(name, ROUND | (overrides or {})))


def gpu(name="a100-sxm4-80g", overrides=None):
    return describe(load_spec(load_spec(name, ROUND | IDEAL_GPU), overrides))


def copy_flows(nbytes):
    return OperandTraffic("x", "gm", nbytes, False), OperandTraffic("y", "gm", nbytes, True)


def gemm(device, m, n, k, dtype=float16, **options):
    sizes = {"a": m * k, "b": k * n, "c": m * n}
    flows = [
        OperandTraffic(name, "gm", size * dtype.itemsize, name == "c")
        for name, size in sizes.items()
    ]
    return estimate_cost(device, Gemm(m, n, k, dtype, **options), tuple(flows))


@pytest.mark.parametrize("name", ["kunlun-r200", "a100-sxm4-80g", "xeon-8380"])
@pytest.mark.parametrize(("elements", "bound_by"), [(1, "launch"), (10**8, "gm")])
def test_idle_latency_and_peak_bandwidth(name, elements, bound_by):
    cost = estimate_cost(machine(name), Streaming(elements, float32), copy_flows(4 * elements))
    start_read_and_write = 2e-6 + 2 * 500e-9
    assert cost.seconds == pytest.approx(start_read_and_write + 8 * elements / 50e9, abs=1e-9)
    assert cost.read_bytes["gm"] == cost.written_bytes["gm"] == 4 * elements
    assert cost.bound_by == bound_by


def test_a_transfer_takes_the_links_latency_and_bandwidth():
    card = machine("kunlun-r200", {"link.bandwidth": "10 GB/s", "link.latency": "5 us"})
    cost = estimate_cost(
        card, Transfer(10**6, "to_device"), (OperandTraffic("y", "gm", 10**6, True),)
    )
    assert (cost.seconds, cost.bound_by) == (pytest.approx(105e-6), "link")


@pytest.mark.parametrize(
    ("m", "k", "rounds", "steps"),
    [(1, 32, 1, 1), (128, 40, 1, 2), (108 * 128, 64, 1, 2), (108 * 128 + 1, 64, 2, 2)],
)
def test_a_gpu_pays_for_whole_tiles_and_whole_waves(m, k, rounds, steps):
    cost = gemm(gpu(), m, 128, k, tiles=TILE)
    cycles = rounds * steps * 128 * 128 * 32 / 1024  # each of 108 SMs does 1024 MACs a cycle
    assert cost.unit_seconds["tensor_cores"] == pytest.approx(cycles * 1e-9)
    assert cost.operations == {"tensor_cores": 2 * m * 128 * k}


@pytest.mark.parametrize(("m", "k", "blocks"), [(1, 1, 1), (96, 16, 1), (97, 16, 2), (97, 17, 4)])
def test_six_sdnn_engines_pay_for_whole_blocks(m, k, blocks):
    card = machine("kunlun-r200", {"sdnn.macs_per_cycle.float16": 1, "gemm": LOOP})
    assert gemm(card, m, 16, k).unit_seconds["sdnn"] == pytest.approx(blocks * 16**3 * 1e-9)


@pytest.mark.parametrize(
    ("name", "narrow", "wide"),
    [("kunlun-r200", float16, float32), ("t4", float16, float32), ("xeon-8380", float32, float64)],
)
def test_a_type_twice_as_wide_takes_about_twice_as_long_or_more(name, narrow, wide):
    device = gpu(name) if name == "t4" else describe(load_spec(name))
    fast, slow = (gemm(device, 4096, 4096, 4096, dtype).seconds for dtype in (narrow, wide))
    assert slow > 1.9 * fast


@pytest.mark.parametrize(("run", "lines"), [(16, 1), (1 + 16, 2), (2, 1)])
def test_a_permutation_writes_whole_lines(run, lines):
    work = Permutation((1000, 1000, run), (1, 0, 2), float32)
    cost = estimate_cost(machine("kunlun-r200"), work, copy_flows(4 * run * 10**6))
    assert cost.unit_seconds["gm"] == pytest.approx((4 * run + 64 * lines) * 10**6 / 50e9)


@pytest.mark.parametrize(("stall", "busy_us"), [(0, 800), (0.5, 900), (1, 1000)])
def test_compute_and_memory_overlap_between_perfectly_and_as_a_hypotenuse(stall, busy_us):
    # 4,096 lanes take 600 us over the operations, and 40 MB take 800 us.
    work = Streaming(4096 * 1000, float32, ops=600)
    cost = estimate_cost(
        machine("kunlun-r200", {"launch.stall": stall}), work, copy_flows(20 * 10**6)
    )
    assert cost.busy_seconds == pytest.approx(busy_us * 1e-6)


def test_split_k_fills_idle_sms_and_pays_for_its_partial_sums():
    card = gpu(overrides={"gm.bandwidth": "10 TB/s"})
    deep, wide = gemm(card, 32, 32, 2**20, float32), gemm(card, 8192, 8192, 512, float32)
    assert (deep.plan["split_k"], deep.plan["blocks"], wide.plan["split_k"]) == (32, 32, 1)
    assert deep.unit_seconds["cuda_cores"] == pytest.approx(32 * 32 * 2**20 / 32 / 64 * 1e-9)
    assert deep.written_bytes["l2"] == (1 + 32) * 32 * 32 * 4
    assert deep.fixed_seconds - wide.fixed_seconds == pytest.approx(2e-6)  # a second kernel


@pytest.mark.parametrize(
    ("name", "dtype", "k", "options", "engine", "rate"),
    [
        ("t4", float16, 4096, {}, "tensor_cores", 512),
        ("t4", float16, 4100, {}, "cuda_cores", 64),
        ("t4", float32, 4096, {"tf32": True}, "cuda_cores", 64),
        ("t4", int8, 4096, {"trans_b": True}, "tensor_cores", 1024),
        ("t4", int8, 4104, {"trans_b": True}, "cuda_cores", 256),
        ("t4", int8, 4096, {}, "cuda_cores", 256),
        ("p100", float16, 4096, {}, "cuda_cores", 64),
        ("a100-sxm4-80g", float16, 4100, {}, "tensor_cores", 0.4 * 1024),
        ("a100-sxm4-80g", float32, 4096, {}, "cuda_cores", 64),
        ("a100-sxm4-80g", float32, 4096, {"tf32": True}, "tensor_cores", 512),
    ],
)
def test_tensor_cores_need_the_type_and_the_alignment(name, dtype, k, options, engine, rate):
    cost = gemm(gpu(name, {"sm.count": 1}), 1024, 1024, k, dtype, **options)
    assert cost.operations == {engine: 2 * 1024 * 1024 * k}
    assert cost.unit_seconds[engine] == pytest.approx(1024 * 1024 * k / rate * 1e-9, rel=0.01)


@pytest.mark.parametrize(
    ("bandwidth", "kernel", "dense", "algorithm", "products"),
    [
        ("10 TB/s", 3, True, "winograd", 36 / 16),
        ("400 GB/s", 3, True, "fused_winograd", 16 / 4),
        ("10 TB/s", 3, False, "implicit_gemm", 9),
        ("10 TB/s", 5, True, "implicit_gemm", 25),
    ],
)
def test_winograd_trades_products_for_traffic(bandwidth, kernel, dense, algorithm, products):
    work = Convolution(32, 256, 256, 64, 64, kernel, kernel, float32, dense=dense)
    flows = (
        *copy_flows(32 * 256 * 64 * 64 * 4),
        OperandTraffic("filter", "gm", 4 * kernel**2 << 16, False),
    )
    cost = estimate_cost(gpu(overrides={"gm.bandwidth": bandwidth}), work, flows)
    assert cost.plan["algorithm"] == algorithm
    assert cost.operations == {"cuda_cores": 2 * products * 32 * 64 * 64 * 256 * 256}


@pytest.mark.parametrize(("blocks", "a_reads", "b_reads"), [(1, 8, 8), (2, 8, 4), (4, 4, 4)])
def test_a_cluster_of_blocks_shares_its_fetches_from_l2(blocks, a_reads, b_reads):
    card, size = gpu(overrides={"sm.multicast_blocks": blocks}), 8 * 128
    work, nbytes = Gemm(size, size, size, float16), 2 * size * size
    flows = (OperandTraffic("a", "gm", nbytes, False), OperandTraffic("b", "gm", nbytes, False))
    (accumulator,) = accumulate(card, work, flows)
    plans = accumulator.costs([0], range(len(accumulator.finalize())))
    square = next(
        p for p in plans if p.plan["tile"].startswith("128x128") and p.plan["split_k"] == 1
    )
    assert square.read_bytes["l2"] == (a_reads + b_reads) * nbytes
