"""Host memory that dies while a copy is queued on it."""

import pytest

from xpusim import devices, kernels
from xpusim.devices import FindingError, eigen


@pytest.fixture(params=["kunlun-r200", "t4"])
def ctx(request):
    return devices.create(request.param, checks="collect", values=request.param == "t4")


def by_reference(ctx, use):
    use(ctx.host.empty(8))


def by_free(ctx, use):
    buffer = ctx.host.malloc(8, "float32")
    use(buffer)
    ctx.host.free(buffer)


def by_guard(ctx, use):
    with ctx.host.guard() as guard:
        use(guard.alloc(8, "float32"))


WAITS = {
    "none": (lambda ctx, card: None, True),
    "for another stream": (lambda ctx, card: ctx.synchronize(ctx.stream()), True),
    "by another stream": (lambda ctx, card: ctx.stream().wait(ctx.current_stream), True),
    "for everything": (lambda ctx, card: ctx.synchronize(), False),
    "for an event": (lambda ctx, card: ctx.synchronize(ctx.current_stream.record()), False),
    "for a result": (lambda ctx, card: ctx.download(kernels.relu(ctx, card)), False),
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("verb", ["reading", "writing"])
@pytest.mark.parametrize("death", [by_reference, by_free, by_guard])
def test_the_host_must_wait_before_its_memory_dies(ctx, death, verb, wait):
    card, (waiting, found) = ctx.random(8), WAITS[wait]

    def use(host):
        eigen.fill(ctx.host, host, 1)
        ctx.copy(*((card, host) if verb == "reading" else (host, card)))
        waiting(ctx, card)

    death(ctx, use)
    ctx.synchronize()
    findings = ctx.checks.findings
    assert [(f.kind, f.location.file) for f in findings] == [("missing-wait", __file__)] * found
    assert all(f"may still be {verb} it" in each.message for each in findings)


def test_blocking_copies_and_the_dispatchers_own_need_no_wait(ctx):
    ctx.download(ctx.random(8))
    ctx.host.copy(ctx.host.empty(8), ctx.host.random(8))
    kernels.relu(ctx, ctx.host.random(8))
    kernels.lrn(ctx, ctx.random((1, 4, 2, 2)))  # falls back to the host
    ctx.checks.finish()
    assert ctx.checks.findings == []


def test_a_lost_reference_is_raised_at_the_next_wait():
    ctx = devices.create("t4")
    ctx.copy(x := ctx.empty(8), ctx.host.random(8))
    with pytest.raises(FindingError, match="loses its last reference"):
        x.numpy()
