"""The access that a line keeps, against hand calculations and against the line's own figures."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xpusim import devices, reports
from xpusim.kernels import tiles as tl
from xpusim.reports import access_pictures as pictures

GPU, XPU = "a100-sxm4-80g", "kunlun-r200"


def lines(function, shape=4096, grid=1, device=GPU, dtype="float32", **options):
    ctx = devices.create(device)
    tl.kernel(function)[grid](ctx, ctx.random(shape, dtype), **options)
    return [each for each in reports.summarize(ctx).launches[0].kernel.lines if each.accesses]


def test_a_strided_load_with_masked_lanes():
    def read(x):
        i = tl.arange(32)
        tl.load(x + 1 + 4 * i, mask=i < 20)

    ((access,),) = [each.accesses for each in lines(read)]
    assert access.pieces == [(lane, 4 + 16 * lane, 4) for lane in range(20)]
    assert access.masked == list(range(20, 32))
    # Two lanes fall in each sector, and 80 bytes would fit in three.
    assert (access.measure, access.cost, access.least) == ("sectors", 10, 3)
    assert pictures.sectors(access, 32)[32] == [(2, 4, 4), (3, 20, 4)]
    assert pictures.caption(access).endswith("where 3 would do. Lanes 20 to 31: masked.")


def test_the_worst_request_is_kept_from_whichever_program_and_warp():
    def read(x):
        i = tl.arange(128)
        tl.load(x + tl.where((i >= 64) & (i < 96) & (tl.program_id(0) == 6), 8 * i, i))

    ((access,),) = [each.accesses for each in lines(read, grid=9)]
    assert (access.program, access.warp, access.cost) == ([6], 2, 32)
    assert access.pieces[1] == (1, 65 * 8 * 4, 4)


@pytest.mark.parametrize(("pitch", "passes"), [(32, 32), (33, 1), (2, 2), (0, 1)])
def test_the_banks_of_a_column(pitch, passes):
    def column(x):
        staged = tl.shared(2048)
        staged[:] = x[:2048]
        tl.barrier()
        staged[tl.arange(32) * pitch]

    line = lines(column)[-1]
    (access,) = line.accesses
    turns = pictures.banks(access)
    assert access.cost == max(map(len, turns)) == line.bank_conflicts == passes
    for lane in range(32):
        assert any(lane in each for each in turns[lane * pitch % 32])


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 200), min_size=1, max_size=32),
    st.sampled_from(["float16", "float32", "float64"]),
)
def test_the_picture_of_one_request_has_its_lines_figures(indices, dtype):
    def gather(x, at):
        i = at[:]
        x[i]
        tl.atomic_add(x + i, 1)
        staged = tl.shared(256, x.dtype)
        staged[i]
        tl.atomic_add(staged + i, 1)

    ctx, size = devices.create(GPU, checks="off"), np.dtype(dtype).itemsize
    tl.kernel(gather)[1](ctx, ctx.random(256, dtype), ctx.to_device(np.array(indices, np.int32)))
    kept = [each for each in reports.summarize(ctx).launches[0].kernel.lines if each.accesses]
    _, load, atomic, *shared = kept
    (access,) = load.accesses
    assert access.pieces == [(lane, index * size, size) for lane, index in enumerate(indices)]
    by_hand = len({index * size // 32 for index in indices})
    assert len(pictures.sectors(access, 32)) == access.cost == load.sectors == by_hand
    assert atomic.accesses[0].cost == atomic.sectors
    for line in shared:
        (access,) = line.accesses
        assert max(map(len, pictures.banks(access))) == access.cost
        assert access.cost / access.least == pytest.approx(line.bank_conflicts, abs=1e-3)


def test_the_pieces_of_a_dma():
    (line,) = lines(lambda x: (x[:64, 8:10], None)[1], (64, 16), device=XPU)
    (access,) = line.accesses
    assert access.pieces == [(core, 64 * core + 32, 8) for core in range(32)]
    assert (access.measure, access.cost) == ("transfers", line.transfers) == ("transfers", 64)
    assert line.transfer_bytes == 8


def test_the_tiling_of_the_first_programs_and_their_next_accesses():
    def walk(x):
        rows = tl.ds(2 * tl.program_id(1), 2)
        for step in range(2):
            x[rows, tl.ds(4 * step + 2 * (tl.program_id(0) // 2), 4)]

    tiling = lines(walk, (6, 12), grid=(3, 3))[0].accesses[0].tiling
    assert tiling.programs == [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert (tiling.shape, tiling.corner, tiling.cell) == ((6, 12), (0, 0), (1, 1))
    assert tiling.first == [f"{digit * 4:0<12}" for digit in "33cc00"]
    assert tiling.later == [f"0000{digit * 4}0000" for digit in "33cc00"]


def test_the_map_of_large_tiles_has_no_holes():
    def read(x):
        x[tl.ds(256 * tl.program_id(1), 256), tl.ds(256 * tl.program_id(0), 256)]

    tiling = lines(read, (512, 512), grid=(2, 2))[0].accesses[0].tiling
    assert tiling.first == ["1" * 16 + "2" * 16] * 4 + ["4" * 16 + "8" * 16] * 4


def test_arguments_in_one_buffer_are_drawn_apart():
    @tl.kernel
    def move(x, out):
        out[:] = x[:]

    ctx = devices.create(GPU)
    both = ctx.random(64)
    move[1](ctx, both.narrow(0, 0, 32), both.narrow(0, 32, 32))
    (line,) = reports.summarize(ctx).launches[0].kernel.lines
    assert [(each.array, each.pieces[0]) for each in line.accesses] == [
        ("x", (0, 0, 4)),
        ("out", (0, 0, 4)),
    ]


def test_only_one_launch_of_each_variant_keeps_its_accesses():
    @tl.kernel
    def read(x, n):
        x[:n]

    ctx = devices.create(GPU)
    x = ctx.random(256)
    for n in (*[256] * 110, 1):
        read[1](ctx, x, n)
    kernels = [each.kernel for each in reports.summarize(ctx).launches]
    assert [k.arguments["n"] for k in kernels if k.lines[0].accesses] == ["256", "1"]
