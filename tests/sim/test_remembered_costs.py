"""Which specs share a machine, and which requests share a cost."""

import pytest

from xpusim.configs import load_spec
from xpusim.configs.stacks import OwnKernel
from xpusim.memory import float32
from xpusim.sim import costs
from xpusim.sim.machine import describe
from xpusim.sim.work import Gemm, OperandTraffic

XPU = "kunlun-r200"


def product(size, levels=("gm",) * 3):
    operands = zip("abc", levels, strict=True)
    flows = tuple(OperandTraffic(name, at, 4 * size**2, name == "c") for name, at in operands)
    return describe(load_spec(XPU)), Gemm(size, size, size, float32), flows


@pytest.mark.parametrize(
    "change",
    [{}, {"l3.size": "1 MiB"}, {"gm.size": "1 GiB"}, {"cache": "warm"}, {"host.stack": "eager"}],
)
def test_specs_that_cost_alike_share_a_machine(change):
    assert describe(load_spec(XPU, change)) is describe(load_spec(XPU))


@pytest.mark.parametrize(
    ("name", "change"),
    [(XPU, {"l3.size": 0}), (XPU, {"l3.bandwidth": "1 GB/s"}), ("t4", {"l2.size": "1 MiB"})],
)
def test_specs_that_cost_differently_do_not(name, change):
    assert describe(load_spec(name, change)) is not describe(load_spec(name))


def test_costs_are_shared_until_they_are_forgotten():
    first, _ = costs.estimate_costs([(*product(size), OwnKernel()) for size in (64, 96)])
    assert costs.estimate_cost(*product(64)) is first
    costs.forget_costs()
    assert costs.estimate_cost(*product(64)) is not first


def test_placements_in_a_batch_cost_what_the_placed_launches_do():
    sizes, places = (64, 300, 1000), ("gm", "l3")
    found = costs.estimate_placements_batch([(*product(size), (0, None, 1)) for size in sizes])
    for size, seconds in zip(sizes, found, strict=True):
        placed = (product(size, (a, "gm", c)) for c in places for a in places)
        assert seconds == pytest.approx([costs.estimate_cost(*each).seconds for each in placed])
