"""Each fault is found at the line marked for it, and what only looks like one is left alone."""

import inspect
import re
import runpy
from contextlib import suppress
from pathlib import Path

import pytest

from xpusim import runner
from xpusim.devices import FindingError
from xpusim.memory.errors import Unimplemented

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

FAULTS = sorted((Path(__file__).parents[3] / "examples/triton/faults").glob("*.py"))
CASES = {
    "autotune_repeats_update": "tuned-in-place",
    "grid_axis_limit": "launch-limit",
    "masked_lanes_in_sum": "undefined-lanes",
    "row_offset_overflow": "int32-overflow",
    "sliced_rows": "outside-view",
    "too_many_stages": "on-chip-overflow",
    "unlock_before_barrier": "early-release",
    "where_guards_no_load": "out-of-bounds-read",
}


def found(card):
    return [(str(each.kind), each.location.line) for each in card.trace().findings]


def marked(lines, first=1):
    return [
        (mark[1], number)
        for number, line in enumerate(lines, first)
        if (mark := re.search(r"# fault: ([\w-]+)", line))
    ]


def marks(kernel):
    return marked(*inspect.getsourcelines(kernel.fn))


def findings_of(script, device, allowed=()):
    card = runner.VirtualCard(device, checks="collect")
    with suppress(*allowed), card:
        runpy.run_path(str(script))
    return found(card)


def cuda(*shape, fill=1.0, dtype=torch.float32):
    return torch.full(shape, fill, dtype=dtype, device="cuda")


@pytest.fixture
def quick():
    with runner.VirtualCard("kunlun-p800", checks="collect") as card:
        yield card


@pytest.mark.parametrize("script", FAULTS, ids=lambda script: script.stem)
def test_the_gallery(script):
    wanted = marked(script.read_text().splitlines())
    assert findings_of(script, "a100-sxm4-80g", [RuntimeError]) == wanted != []
    assert findings_of(script.parent / "fixed" / script.name, "a100-sxm4-80g") == []


@pytest.mark.parametrize(("name", "kind"), CASES.items())
def test_the_outside_cases(name, kind, shared):
    script, device = shared / "triton-cases" / f"{name}.py", "rtx4090"
    line = next(n for n, text in enumerate(script.read_text().splitlines(), 1) if "# BUG" in text)
    assert findings_of(script, device, [Exception])[0] == (kind, line)
    assert findings_of(script.parent / "fixed" / script.name, device) == []


@triton.jit
def through_memory(x, scratch, out, BETWEEN: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    values = tl.load(x + i)
    tl.store(scratch + i, values)
    if BETWEEN == "barrier":
        tl.debug_barrier()
    if BETWEEN == "sum":
        tl.store(out + N, tl.sum(values))
    tl.store(out + i, tl.load(scratch + (N - 1 - i)))  # fault: missing-barrier


@pytest.mark.parametrize(
    ("between", "warps", "races"),
    [("", 4, True), ("", 1, False), ("barrier", 4, False), ("sum", 4, False)],
)
def test_warps_that_meet_in_global_memory(between, warps, races, gpu):
    """A sum across warps has a barrier of the compiler's."""
    x = torch.arange(256.0, device="cuda")
    through_memory[(1,)](x, cuda(256), cuda(257), between, 256, num_warps=warps)
    assert found(gpu) == marks(through_memory) * races


def test_one_element_that_another_warp_stored(gpu):
    @triton.jit
    def kernel(x, at):
        i = tl.arange(0, 1024)
        tl.store(x + i, tl.load(x + i) * 2)
        tl.store(x + at, tl.load(x + at) - 1)  # fault: missing-barrier

    kernel[(1,)](cuda(1024), 3)
    assert found(gpu) == []
    kernel[(1,)](cuda(1024), 300)
    assert found(gpu) == marks(kernel)


def test_a_small_tile_that_every_warp_holds_may_change_in_place(gpu):
    @triton.jit
    def kernel(x):
        values = tl.load(x + tl.arange(0, 8))
        tl.store(x + tl.arange(0, 8), values / tl.sum(values))

    kernel[(1,)](cuda(8), num_warps=8)
    assert found(gpu) == []


def test_a_counter_that_nothing_waits_on_needs_no_barrier(gpu):
    @triton.jit
    def kernel(out, count):
        tl.store(out + tl.program_id(0) * 512 + tl.arange(0, 512), 1.0)
        tl.atomic_add(count, 1)

    kernel[(3,)](cuda(3, 512), cuda(1, dtype=torch.int32))
    assert found(gpu) == []


def test_the_last_program_reads_what_the_others_have_not_finished(gpu):
    @triton.jit
    def kernel(parts, count, out):
        i = tl.arange(0, 512)
        tl.store(parts + tl.program_id(0) * 512 + i, 2.0)
        if tl.atomic_add(count, 1) == 1:  # fault: early-release
            tl.store(out + i, tl.load(parts + i))

    kernel[(2,)](cuda(2, 512), cuda(1, fill=0, dtype=torch.int32), cuda(512))
    assert found(gpu) == marks(kernel)


def test_programs_race_unless_they_store_the_same(quick):
    @triton.jit
    def kernel(out, step):
        tl.store(out, 5 + step * tl.program_id(0))  # fault: write-write-race

    kernel[(2,)](cuda(1), 0)
    assert found(quick) == []
    kernel[(2,)](cuda(1), 2)
    assert found(quick) == marks(kernel)


def test_overflow_from_a_loops_counter(quick):
    @triton.jit
    def product(out, pitch):
        for row in range(3):
            at = row * pitch  # fault: int32-overflow
            tl.store(out + at, 1.0, at == 0)

    @triton.jit
    def counter(out, end):
        for _ in range(0, end, 2**30):  # fault: int32-overflow
            tl.store(out, 1.0)

    @triton.jit
    def loaded(ids, out):
        at = tl.load(ids + tl.arange(0, 2)) * 2**20  # fault: int32-overflow
        tl.store(out + at.to(tl.int64), 1.0)

    product[(1,)](cuda(1), 2**30)
    counter[(1,)](cuda(1), 2**31 - 1)
    loaded[(1,)](cuda(2, fill=4096, dtype=torch.int32), cuda(1))
    assert found(quick) == marks(product) + marks(counter) + marks(loaded)


def test_a_hash_may_wrap_even_on_its_way_to_an_address(quick):
    @triton.jit
    def kernel(table, out):
        i = tl.arange(0, 4)
        mixed = (i + 7) * 1103515245
        tl.store(out + i, tl.load(table + (mixed & 15)) + mixed)

    out = cuda(4, dtype=torch.int32)
    kernel[(1,)](cuda(16, fill=0, dtype=torch.int32), out)
    assert out.tolist() == [((i + 7) * 1103515245 + 2**31) % 2**32 - 2**31 for i in range(4)]
    assert found(quick) == []


@pytest.mark.parametrize("rows", [3, 600])
def test_an_overflow_in_lanes_that_are_masked_out_is_harmless(rows, quick):
    @triton.jit
    def kernel(x, rows):
        i = tl.arange(0, 1024)
        at = i * 2**22  # fault: int32-overflow
        tl.store(x + at[:, None] + tl.arange(0, 2)[None, :], 1, (i < rows)[:, None])

    kernel[(1,)](torch.empty(3 * 2**22, dtype=torch.int8, device="cuda"), rows)
    assert found(quick) == marks(kernel) * (rows > 512)


def test_a_masks_limit_overflows(quick):
    @triton.jit
    def kernel(x, side):
        tl.store(x + tl.arange(0, 4), 1.0, tl.arange(0, 4) < side * side)  # fault: int32-overflow

    kernel[(1,)](cuda(4), 50_000)
    assert found(quick) == marks(kernel)


def test_an_estimate_checks_what_does_not_depend_on_its_guesses():
    @triton.jit
    def kernel(x, out):
        i = tl.arange(0, 8)
        tl.store(out, tl.load(x + tl.load(x).to(tl.int32) - 1))
        tl.store(out + i, 1.0)  # fault: out-of-bounds-write

    with runner.VirtualCard("kunlun-p800", values=False, checks="collect") as card:
        kernel[(1,)](cuda(10_000), cuda(4))
    assert found(card) == marks(kernel)


def test_a_lock_that_is_never_freed_is_a_finding(quick, monkeypatch):
    monkeypatch.setattr("xpusim.frontends.triton.translation.MAX_ROUNDS", 100)

    @triton.jit
    def kernel(lock):
        while tl.atomic_cas(lock, 0, 1) == 1:  # fault: step-limit
            pass

    with pytest.raises(FindingError):
        kernel[(3,)](cuda(1, fill=0, dtype=torch.int32))
    assert found(quick) == marks(kernel)


def test_bytes_that_were_written_may_be_read_as_words(quick):
    @triton.jit
    def kernel(x, out):
        tl.store(x + tl.arange(0, 4), 1)
        tl.store(out, tl.load(x.to(tl.pointer_type(tl.int32))))

    kernel[(1,)](torch.empty(4, dtype=torch.int8, device="cuda"), out := cuda(1, dtype=torch.int32))
    assert (out.item(), found(quick)) == (0x01010101, [])


@triton.jit
def undefined(x, out, USE: tl.constexpr, MASKS: tl.constexpr):
    i = tl.arange(0, 16)
    values = tl.load(x + i, (i < 10) if MASKS else None)  # fault: undefined-lanes
    if USE == "masked":
        tl.store(out + i, values + 1, i < 10)
    if USE == "chosen":
        tl.store(out, tl.sum(tl.where(i < 10, values, 0.0)))
    if USE == "scanned":
        tl.store(out + i, tl.cumsum(values), i < 10)
    if USE == "stored":
        tl.store(out + i, values)
    if USE == "scanned back":
        tl.store(out + i, tl.cumsum(values, reverse=True), i < 10)
    if USE == "carried":
        total = tl.zeros((16,), tl.float32)
        for _ in range(tl.num_programs(0)):
            total += values
        tl.store(out, tl.max(total))
    if USE == "filling":
        tl.store(out + i, tl.load(x + i, i < 5, values))
    if USE == "hashed":
        tl.store(out + i, values.to(tl.int32) ^ (values.to(tl.int32) >> 3))
    if USE == "safe pointer":
        tl.store(out + i, tl.load(tl.where(i < 10, x + values.to(tl.int32), x)))
    if USE == "address":
        tl.store(out + i, tl.load(x + values.to(tl.int32)))


@pytest.mark.parametrize("masks", [True, False])
@pytest.mark.parametrize(
    "use",
    [
        "masked",
        "chosen",
        "scanned",
        "stored",
        "scanned back",
        "carried",
        "address",
        "filling",
        "hashed",
        "safe pointer",
    ],
)
def test_undefined_lanes_matter_only_where_they_are_used(use, masks, quick):
    x = torch.empty(16, device="cuda")
    x[:10] = 1
    undefined[(1,)](x, cuda(16), use, masks)
    ((kind, line),) = marks(undefined)
    is_used = use not in ("masked", "chosen", "scanned", "safe pointer")
    assert found(quick) == [(kind if masks else "uninitialized-read", line)] * is_used


def test_what_a_kernel_leaves_unwritten_is_found_by_the_next_operator(quick):
    out = torch.empty(16, device="cuda")
    undefined[(1,)](cuda(16), out, "masked", True)
    assert out[:10].sum().item() == 20
    assert found(quick) == []
    out.sum()
    assert [kind for kind, _ in found(quick)] == ["uninitialized-read"]


def test_a_nan_is_reported_where_it_is_made(quick):
    @triton.jit
    def kernel(x, out, n):
        i = tl.arange(0, 4)
        values = tl.load(x + i, i < n, 0.0)
        roots = tl.sqrt(values - 1)  # fault: non-finite
        chosen = tl.where(values > 9, tl.sqrt(values - 9), 1.0)
        tl.store(out + i, roots * chosen + values / values, i < n)

    kernel[(1,)](cuda(4, fill=2.0), cuda(8), 3)
    kernel[(1,)](cuda(4, fill=float("nan")), cuda(8), 3)
    assert found(quick) == []
    kernel[(1,)](cuda(4, fill=0.5), cuda(8), 3)
    assert found(quick) == marks(kernel)


@triton.jit
def shifted(x, i):
    return tl.load(x + i + 1)  # fault: out-of-bounds-read


def test_a_finding_in_a_called_function_names_both_lines():
    @triton.jit
    def kernel(x, out):
        tl.store(out + tl.arange(0, 4), shifted(x, tl.arange(0, 4)))

    with runner.VirtualCard("kunlun-p800"), pytest.raises(FindingError) as raised:
        kernel[(1,)](cuda(4), cuda(4))
    finding = raised.value.finding
    assert [(finding.kind, finding.location.line)] == marks(shifted)
    assert finding.location.callers == (f"{__file__}:{kernel.fn.__code__.co_firstlineno + 2}",)
    assert "reads element 4 of 'x', which holds 4" in finding.message


def test_a_wild_pointer(quick):
    @triton.jit
    def kernel(table):
        tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)  # fault: out-of-bounds-write

    kernel[(1,)](cuda(1, fill=8, dtype=torch.int64))
    assert found(quick) == marks(kernel)


def test_a_race_with_another_stream(quick):
    out = cuda(16)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        undefined[(1,)](cuda(16), out, "masked", True)
    out.sum()
    assert [kind for kind, _ in found(quick)] == ["read-write-race"]


@pytest.mark.parametrize("programs", [1, 2])
def test_a_wait_that_never_ends(programs, quick, monkeypatch):
    monkeypatch.setattr("xpusim.frontends.triton.translation.MAX_ROUNDS", 100)

    @triton.jit
    def kernel(count):
        tl.atomic_add(count, 1)
        while tl.atomic_add(count, 0) < 2:  # fault: step-limit
            pass

    with pytest.raises(FindingError if programs == 1 else Unimplemented, match=r"loop|barrier"):
        kernel[(programs,)](cuda(1, fill=0, dtype=torch.int32))
    assert found(quick) == marks(kernel) * (programs == 1)
