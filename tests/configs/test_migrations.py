"""A spec that the first release's `calibrate` wrote keeps its speed and its range."""

from pathlib import Path

import pytest

from xpusim.configs import load_spec
from xpusim.runner import Shaped, estimate

CALIBRATED = Path(__file__).parents[1] / "formats" / "spec-1-calibrated.toml"


def square(operator, dtype):
    return estimate(operator, CALIBRATED, inputs=dict.fromkeys("xy", Shaped((4096, 4096), dtype)))


@pytest.mark.parametrize(("dtype", "calibrated_to_us"), [("float32", 7003.6), ("float16", 1622.9)])
def test_it_still_predicts_the_rows_that_it_was_fitted_to(dtype, calibrated_to_us):
    report = square("matmul", dtype)
    assert report.latency_us == pytest.approx(calibrated_to_us, rel=0.05)
    assert report.latency_basis == "validated"


def test_it_vouches_for_no_work_that_calibrate_could_not_take(tmp_path):
    text = CALIBRATED.read_text().replace("validated.gemm", "validated.memory_bound")
    (tmp_path / "mine.toml").write_text(text)
    x = {"x": Shaped((4096, 4096), "float32")}
    relu, scan = (estimate(op, tmp_path / "mine.toml", inputs=x) for op in ("relu", "cumsum"))
    assert (relu.latency_basis, scan.latency_basis) == ("validated", "extrapolated")


def test_an_efficiency_that_the_user_sets_is_taken_as_written():
    assert load_spec(CALIBRATED, {"fma_gemm.efficiency": 0.5}).fma_gemm.efficiency == 0.5


def test_a_cards_correction_is_near_one():
    for name in ("a100-sxm4-80g", "h100-sxm", "t4", "l4"):
        assert 0.8 < load_spec(name).sm.sustained_clock < 1.2


def test_a_spec_calibrated_from_a_datasheet_loads_with_its_internal_coefficient():
    path = CALIBRATED.with_name("spec-1-calibrated-datasheet.toml")
    assert "sm.multicast_blocks" in path.read_text()
    assert load_spec(path).launch.start == pytest.approx(3.563e-6)
