"""The closed-form traffic to global memory, against a line-by-line LRU cache."""

import lru
import pytest

from xpusim import devices, kernels, reports
from xpusim.configs import load_spec
from xpusim.devices import create, eigen
from xpusim.memory import float16
from xpusim.reports import summarize
from xpusim.sim import Gemm
from xpusim.sim.costs import estimate_cost
from xpusim.sim.costs.kinds.gpu.gemm_tiled import GROUP_COLUMNS, GROUP_ROWS
from xpusim.sim.machine import describe
from xpusim.sim.work import OperandTraffic, TileShape

GPU = "a100-sxm4-80g"
KIB = 1024
# A real cache starts to lose an earlier launch's data before it is full; this one does not.
TRUE_LRU = {"l2.retention": 1, "l2.fade": 0.01}


@pytest.mark.parametrize(
    ("m", "n", "k", "l2_bytes"),
    [
        pytest.param(256, 512, 64, 1024 * KIB, id="everything fits"),
        pytest.param(256, 1024, 64, 160 * KIB, id="a's rows fit, but not b"),
        pytest.param(256, 512, 128, 48 * KIB, id="only a step of k fits"),
        pytest.param(256, 512, 64, 256, id="nothing fits"),
        pytest.param(200, 336, 144, 48 * KIB, id="ragged groups"),
        pytest.param(2048, 64, 128, 128 * KIB, id="tall, b fits"),
        pytest.param(1024, 64, 512, 32 * KIB, id="tall, b does not"),
        pytest.param(16, 4096, 256, 256 * KIB, id="wide, a fits"),
        pytest.param(64, 1024, 512, 32 * KIB, id="wide, a does not"),
    ],
)
def test_a_tiled_gemm(m, n, k, l2_bytes):
    sizes = {"a": m * k, "b": k * n, "c": m * n}
    flows = tuple(OperandTraffic(name, "gm", 2 * size, name == "c") for name, size in sizes.items())
    work = Gemm(m, n, k, float16, tiles=(TileShape(16, 16, 16, 16, 16, 16),))
    cost = estimate_cost(describe(load_spec(GPU, {"l2.size": l2_bytes})), work, flows)
    accesses = lru.gemm(m, n, k, 2, (16, 16, 16), (GROUP_ROWS, GROUP_COLUMNS))
    simulated = lru.Cache(l2_bytes).traffic(accesses)
    assert (cost.read_bytes["gm"], cost.written_bytes["gm"]) == pytest.approx(simulated, rel=0.1)


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize(
    "chain", ["stream", "transpose", "stream stream", "stream transpose", "transpose stream"]
)
@pytest.mark.parametrize(
    ("fits", "overrides"), [(True, {}), (False, {}), (True, TRUE_LRU), (False, TRUE_LRU)]
)
def test_passes_alone_and_as_producer_and_consumer(chain, cache, fits, overrides):
    shape, steps = (250, 264), chain.split()  # a transposed row is not a whole number of lines
    tensor, l2 = 4 * shape[0] * shape[1], load_spec(GPU, overrides).l2
    # At most two tensors pass for each launch; a consumer finds little in a tenth of one.
    l2_bytes = round(2.2 * len(steps) * tensor / l2.retention) if fits else tensor // 10
    ctx = create(GPU, overrides | {"l2.size": l2_bytes, "cache": cache}, values=False)
    held = [ctx.random(shape, "float32")]
    for step in steps:
        operator, attrs = ("relu", {}) if step == "stream" else (step, {"perm": [1, 0]})
        held.append(kernels.call(ctx, operator, x=held[-1], **attrs))

    simulation = lru.Cache(l2_bytes)
    for _ in range(2 if cache == "warm" else 1):
        simulated = [
            simulation.traffic(getattr(lru, step)(index, index + 1, held[index].shape, 4))
            for index, step in enumerate(steps)
        ]
    for launch, expected in zip(summarize(ctx).launches, simulated, strict=True):
        moved = launch.traffic["gm"]
        assert (moved.read_bytes, moved.written_bytes) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("written", "start", "hits"),
    [([(0, 4096)], 64, True), ([(0, 1024), (1024, 3072)], 64, True), ([(0, 2048)], 1024, False)],
)
def test_a_view_hits_where_all_its_bytes_were_just_written(written, start, hits):
    ctx = devices.create("a100-sxm4-80g", values=False)
    x = ctx.random(4096).buffer
    for first, count in written:
        eigen.fill(ctx, (x + first).view(count), 0)
    ctx.copy(ctx.empty(2048), (x + start).view(2048))
    copy = reports.summarize(ctx).launches[-1]
    assert copy.traffic["gm"].read_bytes == (0 if hits else 4 * 2048)
