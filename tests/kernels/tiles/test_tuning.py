"""The autotuner ranks by simulated time, and says what it leaves out."""

import numpy as np
import pytest

from xpusim import devices, reports
from xpusim.devices import InvalidArgument, ResourceExhausted
from xpusim.kernels import tiles as tl

SIZE = 2**16


@tl.kernel
def staged_copy(x, out, block):
    part, staged = tl.ds(tl.program_id(0) * block, block), tl.shared(block)
    tl.copy(staged, x.at[part]).wait()
    out[part] = staged[:]


def launch(ctx, block, num_warps=4):
    x, out = ctx.random(SIZE), ctx.empty(SIZE)
    staged_copy[tl.cdiv(SIZE, block)](ctx, x, out, block, num_warps=num_warps)


def test_the_ranking_has_the_latencies_of_real_runs_in_order():
    ranking = tl.autotune(launch, "t4", {"block": [8192, 1024], "num_warps": [1, 8]})
    latencies = []
    for config, _ in ranking.timed:
        ctx = devices.create("t4")
        launch(ctx, **config)
        latencies.append(reports.summarize(ctx).latency_us)
    assert [us for _, us in ranking.timed] == pytest.approx(latencies, rel=1e-3)
    assert len(latencies) == 4
    assert latencies == sorted(latencies)
    assert latencies[0] < latencies[-1]
    assert ranking.best == ranking.timed[0][0]


def test_what_does_not_fit_or_is_faulty_is_left_out_with_its_reason():
    configs = [{"block": n} for n in (2**15, 2**23, 6000, 4096)] + [{"block": 8, "num_warps": 33}]
    ranking = tl.autotune(launch, "t4", configs)
    assert [config for config, _ in ranking.timed] == [{"block": 4096}]
    reasons = ["128 KiB of shared memory", "32 MiB of shared memory", "at index 65,536", "32 warps"]
    for (_, why), reason in zip(ranking.left_out, reasons, strict=True):
        assert reason in why
    assert str(ranking).count("left out") == 4
    with pytest.raises(ResourceExhausted, match=r"No configuration can run.*shared memory"):
        _ = tl.autotune(launch, "t4", configs[:1]).best


def test_a_kernel_that_depends_on_its_data_is_run():
    @tl.kernel
    def gather(x, indices):
        indices[:] = x[indices[:]]

    def gathering(ctx, stride):
        x = ctx.to_device(np.zeros(SIZE, np.int32))
        gather[1](ctx, x, ctx.to_device(np.arange(2048, dtype=np.int32) * stride))

    assert tl.autotune(gathering, "t4", {"stride": [32, 1]}).best == {"stride": 1}


@pytest.mark.parametrize(
    ("configs", "message"),
    [({"block": 64}, "a list of choices"), ({"block": range(9999)}, "4,096")],
)
def test_bad_configurations_are_refused(configs, message):
    with pytest.raises(InvalidArgument, match=message):
        tl.autotune(launch, "t4", configs)
