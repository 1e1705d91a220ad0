"""Reports that between them use every view, each made once. Copy one before changing it."""

from functools import cache
from pathlib import Path

import onnx
from onnx import helper

from xpusim import kernels, reports, runner
from xpusim.runner.inputs import Shaped
from xpusim.sim import Streaming
from xpusim.studies import architectures

EXAMPLES = Path(__file__).parents[2] / "examples"
ALEXNET = Path(onnx.__file__).parent / "backend/test/data/light/light_bvlc_alexnet.onnx"
R200, A100 = "kunlun-r200", "a100-sxm4-80g"
MARKUP = [
    "</script><b>x</b>",
    "<!--<script>",
    '"><img src=x>',
    "[bold]x[/bold]",
    "a|b",
    "=1+1",
    "{{x}}",
    "it's `a` *b* \\|",
    "卷积é",
]
CONTROLS = ["a\tb", "a\nb", "a\x1b[31mb\x9b\u202e"]


def fill(ctx, name, out):
    work = Streaming(out.size, out.dtype)
    ctx.submit(name, writes={"out": out}, work=work, compute=lambda out: out.fill(0))


def streams(ctx):
    """Three rounds in which two streams wait for a third, and it for them."""
    first, left, right = ctx.stream("layers"), ctx.stream("long " * 12), ctx.stream()
    x = ctx.random((1024, 1024))
    for _ in range(3):
        with ctx.on(first):
            y = kernels.call(ctx, "relu", x)
        for stream, call in ((left, ("matmul", y, x)), (right, ("softmax", y))):
            stream.wait(first)
            with ctx.on(stream):
                kernels.call(ctx, *call)
        first.wait(left)
        first.wait(right)


def chain(names, size=4096):
    """A model of one softmax after another, whose nodes and results have these names."""
    sources = ["x", *names[:-1]]
    nodes = [helper.make_node("Softmax", [a], [b], b) for a, b in zip(sources, names, strict=True)]
    x, y = ([helper.make_tensor_value_info(name, 1, [1, size])] for name in ("x", names[-1]))
    graph = helper.make_graph(nodes, "chain", x, y)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


_JOBS = {
    "kernel": lambda: runner.estimate(
        "unfold",
        R200,
        inputs={"x": Shaped((64, 64, 128, 128), None)},
        attrs={"kernel_sizes": [3, 3]},
    ),
    "resnet": lambda: runner.estimate(architectures.build("resnet50", 1, 224), R200),
    "tiles": lambda: runner.estimate(EXAMPLES / "kernels/vector_add.py", attrs={"n": 300_000}),
    "race": lambda: runner.run(EXAMPLES / "faults/scratch_race.py").report,
    "streams": lambda: runner.estimate(streams, A100),
    "fallback": lambda: runner.estimate(ALEXNET, A100),
    "long": lambda: runner.estimate(chain([f"{'/encoder' * 12}{'x' * 90}{n}" for n in range(9)])),
    "cpu": lambda: runner.estimate(EXAMPLES / "tiny_resnet.onnx", "xeon-8380", dims={"batch": 8}),
    "idle": lambda: runner.estimate(lambda ctx: None, R200),
}
SAMPLES = list(_JOBS)


@cache
def sample(name):
    return _JOBS[name]()


def named_everywhere(name):
    """The name is a device's, a stream's, a launch's, a spilt buffer's and a note."""

    def program(ctx):
        with ctx.on(ctx.stream(name)), ctx.guard() as guard:
            fill(ctx, name, guard.alloc_l3_or_gm(256, "float32", name))
            kernels.call(ctx, "softmax", ctx.random(64))
        ctx.note(name)
        ctx.malloc(4, "float32", name)  # a leak

    return runner.estimate(program, R200, overrides={"l3.size": 0, "name": name})


def pytorch_sample():
    """A new copy each time."""
    return reports.load(Path(__file__).parents[1] / "formats" / "report-1-pytorch.json")
