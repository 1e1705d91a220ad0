"""Whole jobs through the Python interface."""

import tracemalloc
from types import SimpleNamespace

import pytest

from xpusim.devices import InvalidArgument, ResourceExhausted
from xpusim.runner import Shaped, estimate, run

SMALL = {"x": Shaped((2, 3, 8, 8)), "out_grad": Shaped((2, 27, 36))}
HUGE = {
    "x": Shaped((3200, 224, 224, 64), "float16"),
    "filter": Shaped((64, 3, 3, 64)),
    "bias": Shaped((64,)),
}


def unfold_grad(how, **options):
    return how("unfold_grad", inputs=SMALL, attrs={"kernel_sizes": [3, 3]}, **options)


def test_the_seed_fixes_the_values_and_an_estimate_gives_the_same_report():
    first, again, other = (unfold_grad(run, seed=seed) for seed in (1, 1, 2))
    assert (first.outputs["x_grad"] == again.outputs["x_grad"]).all()
    assert (first.outputs["x_grad"] != other.outputs["x_grad"]).any()
    assert first.report == other.report == unfold_grad(estimate)


def test_estimating_twenty_gigabytes_allocates_little():
    tracemalloc.start()
    try:
        report = estimate("conv2d_fusion", "h100-sxm", inputs=HUGE, attrs={"paddings": [1, 1]})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10 * 2**20
    assert report.memory["gm"].written_bytes == 3200 * 224 * 224 * 64 * 2 > 20e9


def test_a_script_too_big_for_the_host_is_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**26))
    with pytest.raises(ResourceExhausted, match=r"'big' needs about 128 MiB.*xpusim estimate"):
        run(lambda ctx: ctx.random(2**25, name="big"), "t4")


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(InvalidArgument, match="Did you mean 'overrides'"):
        unfold_grad(estimate, override={"l3.size": 0})
