"""The snapshot of reports: `python tests/support/snapshot.py [FOLDER]`.

It rewrites tests/snapshot.json. With FOLDER it writes each whole report there instead, so that
`diff -r` can show what a change does.
"""

import contextlib
import hashlib
import io
import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from xpusim import runner
from xpusim.runner import Shaped
from xpusim.studies.experiments import Rigs, experiment_for
from xpusim.studies.measurements import read_tables
from xpusim.studies.schemas import SERVING_TABLES
from xpusim.studies.validation import predict

ROOT = Path(__file__).resolve().parents[2]
FILE = ROOT / "tests" / "snapshot.json"
MEASUREMENTS = ROOT.parent / "shared" / "measurements"
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
XPU, GPU, CPU = "kunlun-r200", "a100-sxm4-80g", "xeon-8380"
# Every table that has work which xpusim predicts, and how many of its rows are taken.
TABLES = {
    "gemm.csv": 40,
    "conv2d.csv": 30,
    "memory_bound.csv": 30,
    "models.csv": 8,
    "more/kunlun.csv": 20,
    "more/quantised_gemm.csv": 10,
}
OPERATORS = {
    "unfold_grad": ({"x": (8, 64, 56, 56), "out_grad": (8, 576, 2916)}, {"kernel_sizes": [3, 3]}),
    "xpu_conv2d": ({"input": (1, 64, 56, 56), "filter": (64, 64, 3, 3)}, {}),
    "conv2d_fusion": ({"x": (8, 56, 56, 64), "filter": (64, 3, 3, 64), "bias": (64,)}, {}),
    "lrn": ({"x": (8, 96, 55, 55)}, {}),
    "transfer_layout": ({"x": (8, 64, 56, 56)}, {"dst_layout": "NHWC"}),
    "matmul": ({"x": (4, 512, 768), "y": (768, 3072)}, {}),
    "softmax": ({"x": (96, 512, 512)}, {}),
    "flash_attention": (dict.fromkeys("qkv", (2, 8, 256, 64)), {}),
}


def operators():
    for name, device, dtype in (
        ("unfold_grad", "kunlun-k200", "float32"),
        ("unfold_grad", XPU, "float16"),
        ("xpu_conv2d", XPU, "float32"),
        ("conv2d_fusion", "t4", "float16"),
        ("conv2d_fusion", GPU, "float16"),
        ("conv2d_fusion", GPU, "float32"),
        ("lrn", CPU, "float32"),
        ("lrn", XPU, "float32"),
        ("transfer_layout", "h100-sxm", "float32"),
        *((name, each, "float32") for name in list(OPERATORS)[5:] for each in (XPU, GPU, CPU)),
    ):
        shapes, attrs = OPERATORS[name]
        inputs = {key: Shaped(shape, dtype) for key, shape in shapes.items()}
        job = partial(runner.estimate, name, device, inputs=inputs, attrs=attrs)
        yield f"{name} {device} {dtype}", job


def light_models():
    for path in sorted(LIGHT.glob("light_*.onnx")):
        for device in (XPU, GPU, CPU):
            yield f"{path.stem} {device}", partial(runner.estimate, path, device)
    for name, model, device, options in (
        ("small L3", "resnet50", XPU, {"overrides": {"l3.size": "2 MiB"}}),
        ("no L3", "squeezenet", XPU, {"overrides": {"l3.size": 0}}),
        ("Paddle's plan", "inception_v1", XPU, {"l3_plan": "paddle"}),
        ("busy host", "squeezenet", XPU, {"overrides": {"host.stack": "lite", "l3.size": "1MiB"}}),
        ("no passes", "shufflenet", "kunlun-k200", {"no_pass": ["all"]}),
        ("fallback", "squeezenet", XPU, {"on_cpu": ["pool2d"]}),
        ("halves", "resnet50", "t4", {"precision": "float16"}),
    ):
        path = LIGHT / f"light_{model}.onnx"
        yield f"{path.stem} {name}", partial(runner.estimate, path, device, **options)


def _run(script, device=None):
    with contextlib.redirect_stdout(io.StringIO()):
        return runner.run(script, device).report


def tile_examples():
    for script in sorted((ROOT / "examples" / "kernels").glob("*.py")):
        yield f"kernels/{script.name}", partial(_run, script)


def gallery():
    folder = ROOT / "examples"
    for script in sorted((folder / "faults").rglob("*.py")):
        yield str(script.relative_to(folder)), partial(_run, script)


def measurements():
    rigs = Rigs()
    for name, count in TABLES.items():
        (table,) = read_tables([MEASUREMENTS / name])
        rows = [(number, row) for number, row in enumerate(table.rows) if not row.obstacle]
        for number, row in rows[:: max(1, len(rows) // count)]:
            yield f"{name} row {number}", partial(_predicted, table, row, rigs)


def _predicted(table, row, rigs):
    if row.family in ("model", "host_copy", "collective", *SERVING_TABLES):
        (found,) = predict(replace(table, rows=[row]), rigs)
        return {"latency_us": found.predicted_us, "latency_range_us": [found.low_us, found.high_us]}
    return experiment_for(row).estimate(rigs.spec(row, table.path.parent))


GROUPS = (operators, light_models, tile_examples, gallery, measurements)


def as_data(report):
    """The report as JSON holds it, without this machine's folders."""
    if isinstance(report, dict):
        return report
    return json.loads(report.to_json().replace(str(LIGHT), "light").replace(str(ROOT), "."))


def summary(data):
    """One line: the headline figures, and a digest of all the rest."""
    memory = data.get("memory", {}).get("gm", {})
    for finding in data.get("findings", ()):
        finding["message"] = ""  # it may quote values, whose last digits depend on the BLAS
    text = json.dumps(json.loads(json.dumps(data), parse_float=lambda x: f"{float(x):.6g}"))
    figures = [f"{data['latency_us']:.6g} us"]
    if memory:
        figures += [f"{len(data['launches'])} launches", f"peak {memory['peak_bytes']}"]
    return ", ".join([*figures, hashlib.sha256(text.encode()).hexdigest()[:10]])


def summaries(group):
    return {name: summary(as_data(job())) for name, job in group()}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
        for name, job in (case for group in GROUPS for case in group()):
            path = Path(sys.argv[1], f"{name.replace('/', ' ')}.json")
            path.write_text(json.dumps(as_data(job()), indent=1))
    else:
        lines = {group.__name__: summaries(group) for group in GROUPS}
        FILE.write_text(json.dumps(lines, indent=1) + "\n")
