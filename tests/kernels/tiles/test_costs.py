"""The cost of tile kernels, against the textbook, hand calculations and the library's model."""

import runpy
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from xpusim import devices, kernels, reports
from xpusim.configs import load_spec
from xpusim.kernels import tiles as tl

A100, R200, XEON = "a100-sxm4-80g", "kunlun-r200", "xeon-8380"
EXAMPLES = Path(__file__).parents[3] / "examples" / "kernels"
MATMUL = runpy.run_path(EXAMPLES / "matmul.py")
ADD = runpy.run_path(EXAMPLES / "vector_add.py")["add"]
spec_of = cache(load_spec)


def estimating(device, overrides=None):
    return devices.create(
        load_spec(device, overrides) if overrides else spec_of(device), values=False
    )


def launch(function, device=A100, grid=1, shape=2**16, dtype="float32", overrides=None, **options):
    """The report of `function(x)` over a grid."""
    ctx = estimating(device, overrides)
    tl.kernel(function)[grid](ctx, ctx.random(shape, dtype), **options)
    return reports.summarize(ctx).launches[0]


def busy_us(report, device):
    return report.duration_us - spec_of(device).launch.start * 1e6


@pytest.mark.parametrize(
    ("dtype", "start", "stride", "sectors", "used"),
    [
        ("float32", 0, 1, 4, 1),
        ("float32", 1, 1, 5, 4 / 5),
        ("float32", 0, 2, 8, 1 / 2),
        ("float32", 0, 8, 32, 1 / 8),
        ("float32", 0, 100, 32, 1 / 8),
        ("float32", 31, -1, 4, 1),
        ("float32", 0, 0, 1, 1),
        ("float16", 0, 1, 2, 1),
        ("float16", 0, 8, 16, 1 / 8),
        ("float64", 0, 1, 8, 1),
        ("float64", 0, 4, 32, 1 / 4),
    ],
)
def test_sectors_of_a_warps_load(dtype, start, stride, sectors, used):
    def read(x):
        x[start + stride * tl.arange(32)]

    report = launch(read, dtype=dtype)
    (line,) = report.kernel.lines
    assert (line.requests, line.sectors_per_request, line.coalescing) == (1, sectors, used)
    assert report.traffic["gm"].read_bytes == 32 * sectors


@pytest.mark.parametrize(
    ("dtype", "width", "key", "ways"),
    [
        ("float32", 32, "row", 1),
        ("float32", 32, "column", 32),
        ("float32", 33, "column", 1),
        ("float32", 34, "column", 2),
        ("float32", 32, "one element", 1),
        ("float32", 32, "two of one bank", 2),
        ("float16", 32, "row", 1),
        ("float16", 32, "column", 16),
        ("float16", 34, "column", 1),
        ("float64", 32, "row", 1),
        ("float64", 32, "column", 16),  # 32 passes, where 2 are the fewest
        ("float64", 33, "column", 1),
    ],
)
def test_bank_conflicts(dtype, width, key, ways):
    def read(x):
        lane, tile = tl.arange(32), tl.shared((32, width), dtype)
        keys = {
            "row": (0, lane),
            "column": (lane, 0),
            "one element": (lane * 0, 0),
            "two of one bank": (lane % 2, 0),
        }
        tile[:] = 0
        tl.barrier()
        tile[keys[key]]

    assert launch(read).kernel.lines[-1].bank_conflicts == ways


def test_a_conflict_costs_a_cycle_for_each_pass():
    def read(x, width):
        tile = tl.shared((32, width))
        tile[:, :32] = 0
        tl.barrier()
        for _ in range(100):
            tile[tl.arange(32), 0]

    slow, fast = (launch(read, width=width).cycles for width in (32, 33))
    assert slow - fast == pytest.approx(100 * 31, abs=1)


@pytest.mark.parametrize(("columns", "cycles"), [(8, 64 * 4), (256, 64 * 1024 / 128)])
def test_a_dma_costs_its_start_or_its_bytes(columns, cycles):
    """Each of 64 cores fetches its own row: 4 cycles to start each, or 128 bytes a cycle."""
    report = launch(
        lambda x: tl.copy(tl.local(columns), x.at[:, :columns]).wait(), R200, shape=(64, 256)
    )
    (line,) = report.kernel.lines
    assert (line.transfers, line.transfer_bytes) == (64, 4 * columns)
    assert busy_us(report, R200) == pytest.approx(cycles / 1300 + 0.4, abs=1e-5)


def test_an_xpu_waits_for_each_load_and_store_but_a_gpu_for_its_loads_together():
    def move(x):
        x[:16] = x[64:80] + x[128:144]

    assert busy_us(launch(move, R200), R200) == pytest.approx(3 * 0.4, rel=0.15)
    assert busy_us(launch(move), A100) == pytest.approx(2 * 0.4, rel=0.15)


@pytest.mark.parametrize(("level", "bandwidth"), [("gm", 0.85 * 512e9), ("l3", 8 * 128 * 1.3e9)])
def test_l3_is_bound_by_the_clusters_ports_and_global_memory_by_its_bus(level, bandwidth):
    @tl.kernel
    def fill(out):
        part = tl.local(2048)
        part[:] = 0
        for step in range(out.shape[1]):
            tl.copy(out.at[tl.program_id(0), step], part)
        tl.fence()

    ctx = estimating(R200)
    out = ctx.empty((8, 8, 64, 2048), level=level)
    fill[8](ctx, out)
    (report,) = reports.summarize(ctx).launches
    assert report.traffic[level].written_bytes == 2**25
    assert busy_us(report, R200) == pytest.approx(2**25 / bandwidth * 1e6, rel=0.03)


@pytest.mark.parametrize(
    ("num_warps", "shared_kib", "elements", "resident", "occupancy"),
    [
        (1, 0, 1, 32, "50%"),  # programs
        (8, 0, 1, 8, "100%"),  # threads
        (8, 48, 1, 3, "38%"),  # 164 KiB of shared memory
        (8, 0, 128 * 128, 2, "25%"),  # 65,536 registers, 96 for each thread
    ],
)
def test_occupancy_and_waves(num_warps, shared_kib, elements, resident, occupancy):
    def hold(x):
        if shared_kib and tl.program_id(0) == 0:
            tl.shared(shared_kib * 256)
        if tl.program_id(0) == 0:
            tl.zeros(elements) + 1

    for programs, waves in ((108 * resident, 1), (108 * resident + 1, 2)):
        plan = launch(hold, grid=programs, num_warps=num_warps).plan
        assert (plan["programs_per_unit"], plan["occupancy"]) == (resident, occupancy)
        assert plan["waves"] == waves


def test_one_program_more_than_the_sms_doubles_the_time():
    def compute(x):
        tl.zeros(6400) + 1

    one, full, over = (busy_us(launch(compute, grid=n), A100) for n in (1, 108, 109))
    assert one == full == pytest.approx(6400 / 64 / 1410, abs=1e-5)
    assert over == pytest.approx(2 * full, abs=1e-5)


@pytest.mark.parametrize(("l2", "fetches"), [("2 MiB", 1), ("512 KiB", 4)])
def test_programs_reuse_what_the_cache_can_keep(l2, fetches):
    """Four waves of one program each sweep the same MiB."""

    def sweep(x):
        tl.shared(100 * 256)
        for row in range(64):
            x[row]

    report = launch(sweep, grid=4, shape=(64, 4096), overrides={"sm.count": 1, "l2.size": l2})
    assert report.traffic["l2"].read_bytes == 4 * 2**20
    assert report.traffic["gm"].read_bytes == fetches * 2**20
    assert report.kernel.lines[0].cache_hits == 1 - fetches / 4


def test_a_launch_finds_what_the_last_one_read():
    @tl.kernel
    def kernel(x):
        x[tl.program_id(0)]

    ctx = estimating(A100)
    x = ctx.random((64, 1024))
    kernel[64](ctx, x)
    kernel[64](ctx, x)
    assert [each.kernel.lines[0].cache_hits for each in reports.summarize(ctx).launches] == [0, 1]


@pytest.mark.parametrize(
    ("device", "lanes", "turn_us"), [(A100, 256, 256 / 1410), (R200, 1, 0.4), (XEON, 1, 0.025)]
)
def test_atomics_on_one_address_take_turns(device, lanes, turn_us):
    def count(x, apart):
        tl.atomic_add(x + tl.program_id(0) * apart + tl.arange(lanes) * 0, 1)

    together, spread = (launch(count, device, grid=640, apart=apart) for apart in (0, 64))
    assert together.bound_by == "atomics"
    assert busy_us(together, device) == pytest.approx(640 * turn_us, rel=0.15)
    assert busy_us(spread, device) < busy_us(together, device) / 5


@pytest.mark.parametrize(
    ("device", "block"), [(A100, 2048), ("t4", 2048), (R200, 2**16), (XEON, 2**14)]
)
def test_a_vector_add_is_close_to_the_librarys(device, block):
    n, ours, library = 2**21, estimating(device), estimating(device)
    ADD[n // block](ours, ours.random(n), ours.random(n), ours.empty(n), n, block)
    kernels.call(library, "add", library.random(n), library.random(n))
    (mine,), (theirs,) = reports.summarize(ours).launches, reports.summarize(library).launches
    assert mine.traffic["gm"] == theirs.traffic["gm"]
    assert mine.duration_us == pytest.approx(theirs.duration_us, rel=0.15)
    lines = sum(line.time_us for line in mine.kernel.lines)
    assert lines == pytest.approx(busy_us(mine, device), abs=1e-4)


@tl.kernel
def direct(a, b, c, m, n, depth):
    """As it is written for Triton, with no shared memory of its own."""
    rows, columns = MATMUL["corner"](m, n)
    total = tl.zeros((m, n))
    for k in range(0, a.shape[1], depth):
        total = tl.dot(a[rows, k : k + depth], b[k : k + depth, columns], total)
    c[rows, columns] = total


@pytest.mark.parametrize("kernel", [MATMUL["double_buffered"], direct], ids=lambda k: k.name)
@pytest.mark.parametrize(
    ("device", "dtype", "tiles"),
    [
        (A100, "float16", [(128, 128, 64)]),
        (A100, "float32", [(64, 64, 32)]),
        ("h100-sxm", "float32", [(64, 128, 128)]),
        (R200, "float16", [(256, 512, 64), (256, 512, 128)]),
        (XEON, "float32", [(64, 64, 256)]),
    ],
)
def test_a_well_tiled_matmul_is_within_30_percent_of_the_librarys(device, dtype, tiles, kernel):
    multiply = partial(MATMUL["multiply"], kernel=kernel, size=1024, dtype=dtype)
    _, best_us = tl.autotune(multiply, spec_of(device), {"tile": tiles}).timed[0]
    ctx = estimating(device)
    kernels.call(ctx, "matmul", *(ctx.random((1024, 1024), dtype) for _ in "ab"))
    assert best_us == pytest.approx(reports.summarize(ctx).latency_us, rel=0.3)


@pytest.mark.parametrize(("depth", "overlaps"), [(32, True), (128, False)])
def test_a_dots_loads_are_fetched_ahead_if_two_stages_fit(depth, overlaps):
    """Two stages of 2 x 64 x 128 floats are twice a T4's shared memory."""
    ctx = estimating("t4")
    MATMUL["multiply"](ctx, direct, size=256, tile=(64, 64, depth))
    assert (reports.summarize(ctx).launches[0].kernel.overlap_us > 0) == overlaps


def test_one_warp_has_a_quarter_of_the_tensor_cores():
    def multiply(x):
        tile = tl.zeros((64, 64), tl.float16)
        tl.dot(tile, tile)

    one, four, eight = (busy_us(launch(multiply, num_warps=n), A100) for n in (1, 4, 8))
    np.testing.assert_allclose([one / 4, eight], four, rtol=1e-4)


@pytest.mark.parametrize("function", [lambda x: None, lambda x: tl.store(x, 0, False)])
def test_a_kernel_that_does_nothing_costs_its_launch(function):
    ctx = estimating(A100)
    tl.kernel(function)[3](ctx, ctx.random(4))
    report = reports.summarize(ctx)
    assert busy_us(report.launches[0], A100) == pytest.approx(0, abs=1e-5)
    assert "3 programs in 1 wave" in str(report)
