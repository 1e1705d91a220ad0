"""Costs follow the compiler's layouts and resources, and a sample stands for its whole grid."""

import pytest

from xpusim import runner
from xpusim.frontends.triton.layouts import Layout, pointer_layout

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


def estimate(function, *shapes, device="a100-sxm4-80g", dtype=torch.float16, **options):
    with runner.VirtualCard(device, values=False) as card:
        function(*(torch.empty(each, dtype=dtype, device="cuda") for each in shapes), **options)
    return card.report().launches[-1]


def test_a_blocked_layout_and_a_slice_of_it():
    module = "#blocked = #ttg.blocked<{sizePerThread = [1, 2], threadsPerWarp = [4, 8], "
    module += "warpsPerCTA = [2, 1], order = [1, 0]}>"
    whole = pointer_layout("tensor<16x16x!tt.ptr<f32>, #blocked>", module)
    assert whole == Layout(registers=[1, 128], lanes=[2, 4, 8, 16, 32], warps=[64])
    row = "tensor<16x!tt.ptr<f32>, #ttg.slice<{dim = 0, parent = #blocked}>>"
    assert pointer_layout(row, module) == Layout(registers=[1], lanes=[2, 4, 8, 0, 0], warps=[0])


def test_a_transposing_store_goes_through_shared_memory():
    @triton.jit
    def move(x, out, n, TRANSPOSES: tl.constexpr):
        i = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
        j = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
        tl.store(out + (j * n + i if TRANSPOSES else i * n + j), tl.load(x + i * n + j))

    def launch(x, out, transposes):
        move[64, 64](x, out, 2048, transposes)

    plain, turned = (
        estimate(launch, *[(2048, 2048)] * 2, dtype=torch.float32, transposes=t) for t in (0, 1)
    )
    line = turned.kernel.lines[-1]
    assert (line.sectors_per_request, line.coalescing) == (32 * 16 / 32, 1)
    assert (plain.plan["on_chip_bytes"], turned.plan["on_chip_bytes"]) == (0, 32 * 32 * 4)
    assert turned.duration_us == pytest.approx(plain.duration_us, rel=0.15)


def test_a_softmax_that_spills_is_slower(example):
    few, many = (
        estimate(example("softmax")["softmax"], (512, 32768), dtype=torch.float32, num_warps=warps)
        for warps in (4, 32)
    )
    assert few.plan["spill_bytes"] > many.plan["spill_bytes"] == 0
    assert few.duration_us > 1.2 * many.duration_us


def test_stages_take_shared_memory_and_hide_latency(example):
    made = example("matmul")
    tile = {"kernel": made["product"], "ROWS": 64, "COLUMNS": 64, "DEPTH": 32}
    one, four = (
        estimate(made["matmul"], (256, 2048), (2048, 256), **tile, num_stages=n) for n in (1, 4)
    )
    assert four.plan["on_chip_bytes"] == 3 * 2 * 64 * 32 * 2
    assert four.duration_us < 0.6 * one.duration_us


def test_a_dot_before_ampere_is_not_on_tensor_cores(example):
    made = example("matmul")
    tile = {"kernel": made["product"], "ROWS": 32, "COLUMNS": 32, "DEPTH": 16}
    assert estimate(made["matmul"], *[(512, 512)] * 2, device="t4", **tile).bound_by == "cuda_cores"


@triton.jit
def uneven(x, out, shape, BLOCK: tl.constexpr):
    p, i = tl.program_id(0), tl.arange(0, BLOCK)
    row = tl.program_id(1) * tl.num_programs(0) + p
    rounds = 1 + (row % 7 if shape == 2 else p // 8 if shape == 3 else row * row % 1009 // 200)
    total = tl.zeros((BLOCK,), tl.float32)
    for step in range(rounds if shape else 1):
        total += tl.load(x + (row + step * 4096) * BLOCK + i)
    tl.store(out + row * BLOCK + i, total)


@pytest.mark.parametrize("shape", [0, 2, 3, 4], ids=["even", "periodic", "growing", "irregular"])
def test_a_sampled_grid_costs_what_the_whole_one_does(shape, monkeypatch):
    def launch(x, out):
        uneven[50, 200](x, out, shape, 2048, num_warps=16)

    sampled = estimate(launch, (2**27,), (2**25,))
    monkeypatch.setattr("xpusim.frontends.triton.recording.is_worth_sampling", lambda *_: False)
    whole = estimate(launch, (2**27,), (2**25,))
    assert "sampled_programs" not in whole.plan
    assert sampled.plan["sampled_programs"] < (4000 if shape == 4 else 1500)
    assert sampled.duration_us == pytest.approx(whole.duration_us, rel=0.03)


def test_a_sample_has_the_last_program_and_says_so():
    @triton.jit
    def fill(out):
        tl.store(out + tl.program_id(1) * 1000 + tl.program_id(0), 1.0)

    with runner.VirtualCard("kunlun-p800", values=False, checks="collect") as card:
        fill[1000, 1000](torch.empty(999_999, device="cuda"))
    report = card.report()
    assert [(f.kind, tuple(f.program)) for f in report.findings] == [
        ("out-of-bounds-write", (999, 999))
    ]
    assert any("fill is sampled" in note for note in report.notes)


def test_an_estimate_follows_known_indices_and_says_when_it_has_none():
    @triton.jit
    def rows(table, ids, out):
        i, row = tl.arange(0, 1024), tl.load(ids + tl.program_id(0))
        if row >= 0:
            tl.store(out + tl.program_id(0) * 1024 + i, tl.load(table + row * 1024 + i))

    def report(values, is_known):
        with runner.VirtualCard("kunlun-p800", values=values) as card:
            table, out = torch.rand(8, 1024, device="cuda"), torch.empty(4, 1024, device="cuda")
            ids = torch.tensor([3, -1, 5, -1], device="cuda") if is_known else table[0, :4].long()
            rows[(4,)](table, ids, out)
        return card.report()

    run, known, unknown = report(True, True), report(False, True), report(False, False)
    assert known.launches[-1].kernel == run.launches[-1].kernel != unknown.launches[-1].kernel
    assert "read as 0" in unknown.model_dump_json()
    assert "read as 0" not in known.model_dump_json()


def test_one_long_row_among_known_lengths_is_not_missed():
    @triton.jit
    def kernel(lengths, x):
        for step in range(tl.load(lengths + tl.program_id(0))):
            tl.atomic_add(x + step * 64 + tl.arange(0, 64), 1.0)

    lengths = torch.zeros(3000, dtype=torch.int32)
    lengths[1234] = 500
    launch = estimate(lambda x: kernel[(3000,)](lengths.cuda(), x), (32_000,), device="kunlun-p800")
    assert launch.kernel.lines[-1].used_bytes == 500 * 64 * 2


def test_a_load_waits_for_the_one_that_gives_its_address():
    @triton.jit
    def chase(links, hops):
        at = 0
        for _ in range(hops):
            at = tl.load(links + at)
        tl.store(links, at)

    with runner.VirtualCard("a100-sxm4-80g") as card:
        chase[(1,)](torch.arange(64, 64 + 6400, dtype=torch.int32).cuda(), 100)
    assert card.report().launches[-1].duration_us > 100 * 0.15  # the latency of L2


def test_programs_on_one_lock_take_turns():
    @triton.jit
    def kernel(locks, count):
        lock = locks + tl.program_id(0) % count
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.atomic_xchg(lock, 0)

    def microseconds(count):
        with runner.VirtualCard("a100-sxm4-80g") as card:
            kernel[(400,)](torch.zeros(400, dtype=torch.int32, device="cuda"), count)
        return card.report().launches[-1].duration_us

    assert microseconds(2) > 200 * 2 * 0.15 > 10 * microseconds(399)
