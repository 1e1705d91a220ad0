"""onnx's light ResNet-50, estimated and run, against one ONNX Runtime inference."""

import sys
from functools import partial
from itertools import count
from pathlib import Path

from harness import compare  # isort: split

import numpy as np
import onnx
import onnxruntime

from xpusim import runner
from xpusim.runner.models import forget_models
from xpusim.sim.costs import forget_costs

XPU, GPU = "kunlun-r200", "a100-sxm4-80g"
MODEL = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
L3_KIB = count(4096, 64)


def afresh(job, *arguments, **options):
    """With no file, recording or cost remembered from an earlier run."""
    forget_models()
    forget_costs()
    return job(*arguments, **options)


def latency(device: str, **options: object) -> float:
    return runner.estimate(MODEL, device, **options).latency_us


def with_another_l3() -> float:
    return latency(XPU, overrides={"l3.size": f"{next(L3_KIB)} KiB"})


def main() -> bool:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(MODEL, settings)
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    inputs = {session.get_inputs()[0].name: image}
    infer = partial(session.run, None, inputs)
    met = [compare("estimate with another l3.size", with_another_l3, infer, 0.5)]
    for device in (XPU, GPU):
        first = partial(afresh, latency, device)
        met.append(compare(f"first estimate, {device}", first, infer, 2, runs=15))
        run = partial(runner.run, MODEL, device, precision="float32", inputs=inputs)
        met.append(compare(f"runner.run, {device}", run, infer, 3, runs=15))
        compare("  with nothing remembered", partial(afresh, run), infer, None, runs=7)
        run = partial(runner.Model(MODEL, device, precision="float32").run, inputs)
        met.append(compare(f"Model.run, {device}", run, infer, 2, runs=15))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
