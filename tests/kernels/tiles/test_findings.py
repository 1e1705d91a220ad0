"""Findings that random kernels do not reach: real locks and flags, capacities, dot and values."""

import inspect
import linecache

import numpy as np
import pytest

from xpusim import devices
from xpusim.kernels import tiles as tl

GPU, XPU = "a100-sxm4-80g", "kunlun-r200"
RACES = {"read-write-race", "write-write-race"}


def launch(function, grid, *arguments, device=GPU):
    """The findings, and the arrays afterwards."""
    ctx = devices.create(device, checks="collect")
    given = [ctx.to_device(a) if isinstance(a, np.ndarray) else a for a in arguments]
    tl.kernel(function)[grid](ctx, *given)
    findings = ctx.checks.findings
    ctx.checks.clear()
    return findings, [each.numpy() for each in given if hasattr(each, "numpy")]


def kinds(findings):
    return {finding.kind for finding in findings}


def text(finding):
    return linecache.getline(*finding.location).strip()


def zeros(count):
    return np.zeros(count, np.int32)


def locked(lock, total, fault):
    if fault == "never waits":
        tl.atomic_cas(lock, 0, 1)
    else:
        mine = lock + tl.program_id(0) % 2 * (fault == "two locks")
        while tl.atomic_cas(mine, 0, 1) == 1:
            pass
        lock = mine
    if fault == "unlocks early":
        tl.atomic_xchg(lock, 0)
    total[:] += 1
    if fault == "unlocks by a store":
        tl.store(lock, 0)
    elif fault != "unlocks early":
        tl.atomic_xchg(lock, 0)


def test_a_spin_lock_orders_programs():
    findings, (_, total) = launch(locked, 6, zeros(2), zeros(8), None)
    assert (findings, total.tolist()) == ([], [6] * 8)


@pytest.mark.parametrize(
    "fault", ["never waits", "two locks", "unlocks early", "unlocks by a store"]
)
def test_a_faulty_lock_does_not(fault):
    findings, _ = launch(locked, 6, zeros(2), zeros(8), fault)
    assert {(f.kind, f.program) for f in findings if "total" in text(f)} == {
        (k, (1,)) for k in RACES
    }


def last_block_done(x, partial, count, late):
    """The last to finish sums the parts, and clears the input that all have read."""
    p = tl.program_id(0)
    partial[p] = tl.sum(x[:]) + p
    is_last = tl.atomic_add(count, 1) == tl.num_programs(0) - 1
    if p == late:
        x[0]
    if is_last:
        count[1], count[0] = tl.sum(partial[:]), 0
        x[:] = 0


def test_the_last_program_comes_after_all_that_the_others_did_before_counting():
    findings, (_, _, count) = launch(last_block_done, 5, zeros(4) + 1, zeros(5), zeros(2), None)
    assert (findings, count.tolist()) == ([], [0, 30])
    (finding,), _ = launch(last_block_done, 5, zeros(4), zeros(5), zeros(2), 2)
    assert (finding.kind, finding.program, text(finding)) == ("read-write-race", (4,), "x[:] = 0")
    assert "which program 2 read" in finding.message


def chained_scan(x, flags):
    p = tl.program_id(0)
    sums = tl.cumsum(x[p])
    if p > 0:
        while tl.atomic_add(flags + p - 1, 0) == 0:
            pass
        sums += x[p - 1, 3] + 0 * x[0, 0]
    x[p] = sums
    tl.atomic_xchg(flags + p, 1)


def test_order_passes_along_a_chain():
    x = np.arange(40, dtype=np.int32)
    findings, (sums, _) = launch(chained_scan, 10, x.reshape(10, 4), zeros(10))
    assert (findings, sums.ravel().tolist()) == ([], x.cumsum().tolist())


@pytest.mark.parametrize("waits_first", [True, False])
def test_a_flag_publishes_only_the_copies_that_have_ended(waits_first):
    def run(x, flag):
        if tl.program_id(0) == 0:
            staged = tl.shared(8, tl.int32)
            staged[:] = 1
            copy = tl.copy(x, staged)
            if waits_first:
                copy.wait()
            tl.atomic_xchg(flag, 1)
            copy.wait()
        elif tl.atomic_add(flag, 0):
            x[:]

    findings, _ = launch(run, 2, zeros(8), zeros(1))
    assert kinds(findings) == (set() if waits_first else {"read-write-race"})


@pytest.mark.parametrize("barriers", [(), (0,), (1,), (0, 1)])
def test_every_thread_of_a_dot_reads_all_of_its_operands(barriers):
    def run():
        a = tl.shared((16, 16))
        a[:] = 1
        if 0 in barriers:
            tl.barrier()
        tl.dot(a[:], a[:].T.to(tl.float32))
        if 1 in barriers:
            tl.barrier()
        a[:] = 2

    findings, _ = launch(run, 1)
    assert kinds(findings) <= {"missing-barrier"}
    verbs = [finding.message.split()[4] for finding in findings]
    assert verbs == [verb for n, verb in enumerate(["multiplies", "writes"]) if n not in barriers]


def test_a_missing_barrier_blames_the_other_threads_line():
    def run():
        counts, i = tl.shared(8, tl.int32), tl.arange(8)
        counts[i] = 0
        tl.atomic_add(counts + i, 1)
        tl.atomic_add(counts + 7 - i, 1)

    (finding,), _ = launch(run, 1)
    first = inspect.getsourcelines(run)[1]
    assert (finding.kind, finding.location.line) == ("missing-barrier", first + 4)
    assert f"another thread wrote at {__file__}:{first + 2}," in finding.message


@pytest.mark.parametrize(
    ("device", "allocate", "capacity"),
    [
        (GPU, tl.shared, lambda spec: 163 * 2**10),
        (XPU, tl.shared, lambda spec: spec.cluster.shared_memory),
        (XPU, tl.local, lambda spec: spec.cluster.local_memory),
    ],
)
def test_each_program_has_exactly_the_specs_capacity(device, allocate, capacity):
    half = capacity(devices.create(device).spec) // 2

    def run():
        allocate(half, tl.int8)
        allocate(half + (tl.program_id(0) == 2), tl.int8)

    (finding,), _ = launch(run, 4, device=device)
    assert (finding.kind, finding.program, finding.count) == ("on-chip-overflow", (2,), 1)


@pytest.mark.parametrize("fences", [True, False])
def test_a_copy_into_local_memory_lands_at_the_fence(fences):
    def run(x, out):
        rows = tl.local(8, tl.int32)
        tl.copy(rows, x)
        if fences:
            tl.fence()
        out[:] = rows[:, 7 - tl.arange(8)]

    x = np.arange(512, dtype=np.int32).reshape(64, 8)
    findings, (_, out) = launch(run, 1, x, x, device=XPU)
    assert kinds(findings) == (set() if fences else {"copy-not-awaited"})
    assert (out == (x[:, ::-1] if fences else -1)).all()


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        (lambda p, x: p * 2**30, 2**31),
        (lambda p, x: -p * 2**30 - 1, -(2**31) - 1),
        (lambda p, x: (p & 3) << 30, 2**31),
        (lambda p, x: tl.arange(0, 2) * 2**30 * p, 2**31),
        (lambda p, x: x[0] * p, 2**31),
        (lambda p, x: tl.sum(tl.load(x + tl.arange(2), tl.arange(2) < p)), 2**31),
        (lambda p, x: [row * 2**30 for row in tl.range(p + 1)], 2**31),
        (lambda p, x: (p.to(tl.int64) * 2**30).to(tl.int32), 2**31),
        (lambda p, x: (p.to(tl.int64) * 2**30 + tl.arange(1)).to(tl.int32), 2**31),
    ],
)
def test_an_int32_overflows_once(formula, value):
    def run(x):
        formula(tl.program_id(0), x)

    (finding,), _ = launch(run, 3, zeros(2) + 2**30)
    assert (finding.kind, finding.program, finding.count) == ("int32-overflow", (2,), 1)
    assert finding.location.line == formula.__code__.co_firstlineno
    assert f"{value:,}" in finding.message


def test_wild_indices_are_out_of_bounds_and_no_more():
    def run(x, indices, out):
        out[0] = x[indices[:]]
        out[1] = tl.load(x + indices[:] + 2**63)

    for indices in ([2**63 - 1, 1, -(2**63), 7], [-(2**63) + 9, 1, 2**63 - 5, 7]):
        x, out = np.arange(4, dtype=np.int32), zeros((2, 4))
        findings, arrays = launch(run, 1, x, np.array(indices), out)
        assert kinds(findings) == {"out-of-bounds-read"}
        assert arrays[2][0].tolist() == [-1, 1, -1, -1]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("given", "is_reported"), [(-1, True), (np.nan, False), (0, False)])
def test_a_new_nan_is_reported_even_in_a_partly_written_buffer(dtype, given, is_reported):
    @tl.kernel
    def run(x):
        x[2:] = tl.log(x[:2])

    ctx = devices.create(GPU, checks="collect")
    x = ctx.empty(4, dtype)
    ctx.copy(x.buffer.view(2), ctx.to_device(np.array([1, given], dtype)))
    run[1](ctx, x)
    assert kinds(ctx.checks.findings) == ({"non-finite"} if is_reported else set())


def test_checks_can_be_allowed_or_off():
    @tl.kernel
    def run(x):
        x[:] = tl.program_id(0)

    for ctx in (devices.create(GPU), devices.create(GPU, checks="off")):
        x = ctx.empty(4)
        with ctx.allow(*["write-write-race"] * ctx.checks.enabled):
            run[3](ctx, x)
        assert (x.numpy().tolist(), ctx.checks.findings) == ([2] * 4, [])
