"""What a software stack's own kernels add, and on which devices that shows."""

import pytest

from xpusim.configs import load_spec
from xpusim.configs.stacks import OwnKernel
from xpusim.memory import float32
from xpusim.runner import Shaped, estimate
from xpusim.sim import Gemm, Streaming
from xpusim.sim.costs import estimate_cost
from xpusim.sim.machine import describe
from xpusim.sim.work import OperandTraffic


def test_a_gpu_kernel_spends_its_cycles_on_each_element_of_each_sm():
    card = describe(load_spec("a40", {"clock": "1 GHz", "sm.count": 10}))
    flows = (OperandTraffic("x", "gm", 4 * 10240, False),)
    cost = estimate_cost(card, Streaming(10240, float32), flows, OwnKernel(element_cycles=2))
    assert cost.unit_seconds["instructions"] == pytest.approx(2 * 1024e-9)


@pytest.mark.parametrize(("device", "least", "most"), [("a100-sxm4-80g", 1.5, 3), ("a40", 1, 1.2)])
def test_a_slow_norm_hides_behind_slow_memory(device, least, most):
    own, library = (
        estimate(
            "rms_norm",
            device,
            inputs={"x": Shaped((4096, 4096), "float16")},
            overrides={"host.stack": stack},
        ).latency_us
        for stack in ("serving", "native")
    )
    assert least <= own / library <= most


@pytest.mark.parametrize(("mebibytes", "faulting"), [(16, 0), (64, 64)])
def test_a_cpu_stack_repacks_weights_and_maps_new_pages_for_large_ones(mebibytes, faulting):
    cpu, n = describe(load_spec("xeon-8380", {"clock": "1 GHz"})), mebibytes * 256
    work, flows = Gemm(1, n, 1024, float32), (OperandTraffic("b", "gm", mebibytes * 2**20, False),)
    own = OwnKernel(repack_cycles=0.25, page_fault_cycles=0.5)
    added = estimate_cost(cpu, work, flows, own).seconds - estimate_cost(cpu, work, flows).seconds
    assert added == pytest.approx((0.25 * mebibytes + 0.5 * faulting) * 2**20 * 1e-9)
