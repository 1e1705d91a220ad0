"""What one block and one grid may have on a GPU, against CUDA's published limits."""

import pytest

from xpusim import devices, reports
from xpusim.configs import load_spec
from xpusim.devices import ResourceExhausted
from xpusim.kernels import tiles as tl
from xpusim.sim.costs.kinds.gpu.tiles import resident_blocks
from xpusim.sim.work import TileShape

KIB = 2**10


@tl.kernel
def hold(nbytes):
    tl.shared(nbytes, tl.int8)


def findings(device, kernel, *args):
    ctx = devices.create(device, checks="collect")
    kernel[1](ctx, *args)
    return [finding.kind for finding in reports.summarize(ctx).findings]


def assert_limit(device, kib):
    assert findings(device, hold, kib * KIB) == []
    assert findings(device, hold, kib * KIB + 1) == ["on-chip-overflow"]


@pytest.mark.parametrize(
    ("device", "kib"),
    {
        "m40": 48,
        "p100": 48,
        "gtx1080ti": 48,
        "v100-pcie": 96,
        "t4": 64,
        "a100-sxm4-80g": 163,
        "a10": 99,
        "rtx4090": 99,
        "h100-sxm": 227,
        "b200-sxm": 227,
        "rtx5090": 99,
    }.items(),
)
def test_a_program_has_one_blocks_shared_memory(device, kib):
    assert_limit(device, kib)


@pytest.mark.parametrize(("capability", "kib"), [(6.1, 48), (7.0, 96), (8.6, 95)])
def test_a_spec_with_no_block_limits_takes_its_compute_capabilitys(tmp_path, capability, kib):
    path = tmp_path / "bare.toml"
    path.write_text(
        f'kind = "gpu"\ncompute_capability = {capability}\nclock = "1 GHz"\nl2.size = "4 MiB"\n'
        'gm = { size = "8 GiB", bandwidth = "300 GB/s" }\n'
        'sm = { count = 8, shared_memory = "96 KiB", macs_per_cycle.float32 = 64 }'
    )
    assert_limit(path, kib)


def test_the_limit_follows_the_sms_shared_memory_unless_it_is_set():
    a100 = load_spec("a100-sxm4-80g")
    assert_limit(load_spec(a100, {"sm.shared_memory": "256 KiB"}), 255)
    assert_limit(load_spec(a100, {"sm.block_shared_memory": "48 KiB"}), 48)
    assert_limit(load_spec("p100", {"sm.shared_memory": "32 KiB"}), 32)


def test_a_dots_operands_must_fit_one_block():
    @tl.kernel
    def multiply():
        tl.dot(tl.zeros((128, 64)), tl.zeros((64, 128)))  # 64 KiB

    assert findings("t4", multiply) == []
    assert findings("gtx1080ti", multiply) == ["on-chip-overflow"]


@pytest.mark.parametrize(
    ("device", "nbytes", "resident"),
    [
        ("a100-sxm4-80g", 40 * KIB, 4),  # with the driver's KiB, a quarter of 164
        ("a100-sxm4-80g", 41 * KIB, 3),
        ("t4", 21760, 3),  # 85 granules of 256 bytes, and the SM has 256 of them
        ("t4", 21776, 2),
    ],
)
def test_occupancy_counts_the_drivers_bytes_and_whole_granules(device, nbytes, resident):
    ctx = devices.create(device)
    hold[8 * ctx.spec.sm.count](ctx, nbytes)
    assert reports.summarize(ctx).launches[0].plan["programs_per_unit"] == resident


def test_a_library_tile_must_fit_one_block_too():
    tile = TileShape(128, 128, 32, 64, 32, 32, stages=2)  # 64 KiB of float32
    assert resident_blocks(load_spec("v100-pcie").sm, tile, 4) == 1
    assert resident_blocks(load_spec("gtx1080ti").sm, tile, 4) == 0


@pytest.mark.parametrize(("grid", "key"), [((1, 65536), "grid.y"), ((1, 1, 70000), "grid.z")])
def test_a_grid_past_the_cards_is_not_launched(grid, key):
    ctx = devices.create("t4")
    with pytest.raises(ResourceExhausted, match=rf"at most 65,535 programs .*\({key}\)"):
        hold[grid](ctx, 1)
    assert not reports.summarize(ctx).launches


def test_the_specs_limits_on_a_grid_and_on_threads_are_inclusive():
    ctx = devices.create("t4", {"grid.x": 4, "grid.y": 3, "grid.z": 2, "sm.block_threads": 256})
    hold[4, 3, 2](ctx, 1, num_warps=8)
    with pytest.raises(ResourceExhausted, match="at most 4 programs along axis 0"):
        hold[5](ctx, 1)
    with pytest.raises(ResourceExhausted, match="at most 8 warps"):
        hold[1](ctx, 1, num_warps=16)
