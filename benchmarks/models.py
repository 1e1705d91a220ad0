"""ResNet-50 at batch 1, run and estimated, against one ONNX Runtime inference."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import compare  # isort: split

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from recordings import GPU, XPU, afresh

from xpusim import runner
from xpusim.studies.architectures import build

# The child's own peak; getrusage would count this process's too.
PEAK = """import sys; from xpusim import runner
runner.estimate(sys.argv[1], "h100-sxm", precision="float16")
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])"""


def residual_chain(blocks: int) -> onnx.ModelProto:
    nodes, weights = [], []
    for i in range(blocks):
        weights.append(numpy_helper.from_array(np.ones((8, 8, 1, 1), np.float32), f"w{i}"))
        nodes += [
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"c{i}"]),
            helper.make_node("Add", [f"c{i}", f"x{i}"], [f"s{i}"]),
            helper.make_node("Relu", [f"s{i}"], [f"r{i}"]),
            helper.make_node("Tanh", [f"r{i}"], [f"x{i + 1}"]),
        ]
    ends = [
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, (1, 8, 128, 128))]
        for i in (0, blocks)
    ]
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def main(folder: Path) -> bool:
    resnet, decoder = folder / "resnet50.onnx", folder / "llama_7b.onnx"
    onnx.save(build("resnet50", 1, 224, seed=0), resnet)
    decoder.write_bytes(build("llama_7b", 1, 2048).SerializeToString())
    inputs = {"input": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    infer = partial(onnxruntime.InferenceSession(resnet, settings).run, None, inputs)
    (expected,) = infer()  # like that session, a Model is made once and then run
    met = []
    for device, precision, target in (
        (XPU, "float32", 2.5),
        (GPU, "float32", 2.5),
        (XPU, "native", 5),
    ):
        run = partial(runner.Model(resnet, device, precision=precision).run, inputs)
        (got,) = run().outputs.values()
        tolerance = 1e-4 if precision == "float32" else 1e-2
        np.testing.assert_allclose(got, expected, atol=tolerance * np.abs(expected).max())
        met.append(compare(f"run, {device} at {precision}", run, infer, target, runs=11))
        # ONNX Runtime's own loading and folding are not timed, so this one has no target.
        run = partial(afresh, runner.run, resnet, device, precision=precision, inputs=inputs)
        compare("  with reading, planning and folding", run, infer, None, runs=5)
    for device in (XPU, GPU):
        estimate = partial(afresh, runner.estimate, resnet, device)
        met.append(compare(f"estimate from the file, {device}", estimate, infer, 2, runs=11))
    for device, overrides in ((XPU, {"l3.size": "1 MiB"}), (GPU, {})):
        long, short = (
            partial(afresh, runner.estimate, residual_chain(blocks), device, overrides=overrides)
            for blocks in (2500, 250)
        )
        met.append(compare(f"10,000 nodes / 1,000, {device}", long, short, 12, runs=3))
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK, decoder])) * 1024 / 1e6
    print(f"Estimating a 7-billion-parameter decoder: {peak:.0f} MB (500 MB)")
    return all(met) and peak < 500


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
