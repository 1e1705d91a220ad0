"""Copies, users' own launches, estimates and threads."""

import re
import traceback
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from xpusim.devices import InvalidArgument, PreconditionNotMet, create
from xpusim.reports import summarize
from xpusim.sim import Streaming


def double(ctx, x):
    y = ctx.empty(x.shape, x.dtype, name="y")
    ctx.submit(
        "double",
        reads={"x": x},
        writes={"y": y},
        work=Streaming(x.size, x.dtype),
        compute=lambda x, y: np.add(x, x, out=y),
    )
    return y


@pytest.mark.parametrize("device", ["kunlun-r200", "t4", "xeon-8380"])
def test_a_users_launch_is_computed_and_costed_apart_from_staging(device):
    ctx, host = create(device), np.arange(100, dtype=np.float32)
    x = ctx.to_device(host)
    host[:] = x.numpy()[:] = -1  # neither array is the device's storage
    assert double(ctx, x).numpy().tolist() == list(range(0, 200, 2))
    report = summarize(ctx)
    (launch,) = report.launches
    assert (launch.name, launch.duration_us) == ("double", report.latency_us)
    assert (report.memory["gm"].read_bytes, report.memory["gm"].written_bytes) == (400, 400)
    assert sum(report.operations.values()) == 100
    assert [row.phase for row in report.staging] == ["upload", "download", "download"]


@pytest.mark.parametrize("device", ["kunlun-r200", "t4"])
def test_copies_to_within_and_from_a_card(device):
    ctx = create(device)
    source, back = ctx.host.to_device(np.float32([1, 2, 3, 4])), ctx.host.empty(2)
    tensor, raw = ctx.empty(4), ctx.malloc(2, "float32")
    ctx.copy(tensor, source)
    ctx.copy(raw, tensor.buffer + 2)
    ctx.copy(back, raw)
    ctx.synchronize()
    with pytest.raises(InvalidArgument, match="4 float32 elements into 2"):
        ctx.copy(raw, tensor)
    ctx.free(raw)
    assert back.numpy().tolist() == [3, 4]
    report = summarize(ctx)
    assert [launch.name for launch in report.launches] == ["copy_to_device", "copy", "copy_to_host"]
    assert (report.memory["gm"].read_bytes, report.memory["gm"].written_bytes) == (8 + 8, 16 + 8)


def test_an_estimate_computes_only_small_integer_tensors():
    ctx = create("kunlun-r200", values=False)
    assert double(ctx, ctx.to_device(np.int64([3, 4]))).numpy().tolist() == [6, 8]
    y = double(ctx, ctx.random(2**30))
    assert y.buffer.allocation.storage is None
    with pytest.raises(PreconditionNotMet) as failure:
        y.numpy()
    line = traceback.extract_tb(failure.tb)[0].lineno
    assert failure.match(re.escape(f"'y' is read at {__file__}:{line},"))


def test_two_contexts_in_two_threads_do_not_meet():
    def job(start, barrier):
        ctx = create("kunlun-r200")
        x = ctx.to_device(np.full(100 * start, start, np.float32))
        for _ in range(10):
            barrier.wait(timeout=60)
            x = double(ctx, x)
        return set(x.numpy().tolist()), summarize(ctx)

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(job, [1, 3], [Barrier(2)] * 2))
    assert [values for values, _ in together] == [{1024}, {3072}]
    assert together == [job(1, Barrier(1)), job(3, Barrier(1))]
