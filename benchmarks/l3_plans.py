"""Each L3 plan on onnx's nine light models, beside an exact solver's bound on the optimum."""

import sys
from pathlib import Path

import onnx

from xpusim import runner
from xpusim.configs import load_spec
from xpusim.configs.units import parse_size
from xpusim.devices import InvalidArgument
from xpusim.runner.models import ModelJob

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
from exact_placement import optimum_seconds

MODELS = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
CASES = ((1, "1 MiB"), (1, "2 MiB"), (1, "4 MiB"), (8, "16 MiB"))


def measure(model: Path, batch: int, l3: str) -> tuple[float, float, float, float]:
    """The latency under none, paddle and best, and how far best is above the bound."""
    spec = load_spec("kunlun-r200", {"l3.size": l3})
    options = {"dims": {"batch": batch}, "what_if": False}
    none, paddle, best = (
        runner.estimate(model, spec, l3_plan=name, **options).latency_us
        for name in ("none", "paddle", "best")
    )
    plan = ModelJob(model, spec, options, values=False).plan
    bound = optimum_seconds(plan.problem, parse_size(l3))
    return none, paddle, best, plan.problem.seconds(plan.offsets) / bound - 1


if __name__ == "__main__":
    print(f"{'model':14}batch     L3   none us paddle us   best us   gain  above optimum")
    gains, gaps = [], []
    for model in MODELS:
        for batch, l3 in CASES:
            try:
                none, paddle, best, gap = measure(model, batch, l3)
            except InvalidArgument:
                if batch == 1:
                    raise
                continue  # its Reshape names a batch of 1
            gains.append(1 - best / paddle)
            gaps.append(gap)
            name = model.stem.removeprefix("light_")
            times = f"{none:10.1f}{paddle:10.1f}{best:10.1f}"
            print(f"{name:14}{batch:5}{l3:>7}{times}{gains[-1]:7.1%}{gap:15.2%}")
    print(
        f"Over paddle, best gains {min(gains):.1%} to {max(gains):.1%}, "
        f"{sum(gains) / len(gains):.1%} on average. It is within {max(gaps):.2%} of the optimum."
    )
    sys.exit(min(gains) < 0 or max(gaps) > 0.02)
