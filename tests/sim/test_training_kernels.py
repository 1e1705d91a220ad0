"""The mechanisms that PyTorch's kernels add to the cost model."""

from dataclasses import replace

import pytest

from xpusim.configs import load_spec
from xpusim.configs.stacks import OwnKernel
from xpusim.memory import float16, float32
from xpusim.sim import Convolution, Gemm, Reduction, Streaming
from xpusim.sim.costs import estimate_cost, estimate_costs, forget_costs
from xpusim.sim.machine import describe
from xpusim.sim.work import OperandTraffic

CARD = describe(load_spec("a40", {"clock": "1 GHz", "sm.count": 10}))
FLOWS = (OperandTraffic("x", "gm", 4 * 10240, False),)


@pytest.mark.parametrize(
    ("work", "own", "cycles"),
    [
        (Streaming(10240, float32, ops=9), OwnKernel(operation_cycles=0.5), 1024 * 4.5),
        (Reduction(160, 64, float32), OwnKernel(row_cycles=100), 16 * 100),
        # Two channels keep two SMs busy, and of 16 channels some SMs get two.
        (Streaming(65536, float32, parts=2), OwnKernel(element_cycles=1), 32768),
        (Streaming(65536, float32, parts=16), OwnKernel(element_cycles=1), 2 * 4096),
    ],
)
def test_the_busiest_sms_instructions_by_hand(work, own, cycles):
    cost = estimate_cost(CARD, work, FLOWS, own)
    assert cost.unit_seconds["instructions"] == pytest.approx(cycles * 1e-9)


def test_passes_with_and_without_parts_cost_the_same_together_as_alone():
    own = OwnKernel(element_cycles=1)
    requests = [(CARD, Streaming(65536, float32, parts=parts), FLOWS, own) for parts in (0, 2)]
    together = estimate_costs(requests)
    forget_costs()
    assert together == [estimate_cost(*each) for each in requests]


def test_a_slower_main_loop():
    work = Gemm(4096, 4096, 4096, float16)
    best, own = (estimate_cost(CARD, work, (), OwnKernel(main_loop_excess=x)) for x in (0, 0.5))
    assert own.unit_seconds[own.engine] == pytest.approx(1.5 * best.unit_seconds[best.engine])


def test_a_filters_gradient_shares_its_sum_over_pixels_among_the_sms():
    card = describe(load_spec("a100-sxm4-80g"))
    forward = Convolution(256, 64, 64, 56, 56, 3, 3, float16, channels_last=True)
    cost = estimate_cost(card, replace(forward, weight_gradient=True), ())
    assert cost.operations == {"tensor_cores": 2 * 256 * 56 * 56 * 64 * 64 * 9}
    # Its 576 by 64 result alone has tiles for only a few of the 108 SMs.
    assert cost.plan["split_k"] >= 16
    assert cost.seconds < 2 * estimate_cost(card, forward, ()).seconds
