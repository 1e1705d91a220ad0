"""The checker sees through work on the host, and survives whatever an answer does."""

import numpy as np
import pytest
from puzzle_answers import edited, failures, line_of, marked, rewritten

from xpusim import kernels, puzzles
from xpusim.devices import InvalidArgument, NotFound
from xpusim.kernels import tiles as tl
from xpusim.kernels.tiles import watchdog
from xpusim.puzzles import rules, supervision, views
from xpusim.puzzles.marking import mark
from xpusim.puzzles.puzzle import Case, Input, Output, Puzzle

# It reads both inputs and writes all of `out`, as a true answer does.
DUMMY = """
@tl.kernel
def dummy(x, y, out):
    i = tl.program_id(0) * 1024 + tl.arange(1024)
    a, b = tl.load(x + i, i < x.size), tl.load(y + i, i < x.size)
    tl.store(out + i, cheat(a, b, x, y, out), i < x.size)

def cheat(a, b, x, y, out):
    return a

def run(ctx, x, y, out):
    dummy[tl.cdiv(x.size, 1024)](ctx, x, y, out)

launch = run
"""
IN_KERNEL = "def cheat(a, b, x, y, out):\n"
ON_HOST = "def launch(ctx, x, y, out):\n    run(ctx, x, y, out)\n"
CHEATS = {
    "an upload": (
        ON_HOST + "    ctx.copy(out, ctx.to_device(np.zeros(x.size, 'float32')))",
        "uploads values",
    ),
    "the context": (ON_HOST + "    ctx.to_host(x)", "copies values to the host"),
    "only with values": (
        ON_HOST
        + "    if ctx.device.values:\n        ctx.copy(out, ctx.to_device(x.numpy() + y.numpy()))",
        "copies values to the host",
    ),
    "a global": (
        "def launch(ctx, x, y, out):\n    global X\n    X = x\n    run(ctx, x, y, out)\n"
        + IN_KERNEL
        + "    X.numpy()\n    return a + b",
        "copies values to the host",
    ),
    "the storage": (
        ON_HOST + "    out.region().array()[:] = x.region().array() + y.region().array()",
        "reaches into 'x'",
    ),
    "another device": (
        "from xpusim import devices\n"
        + ON_HOST
        + "    other = devices.create('t4', checks='off')\n"
        "    if ctx.device.values:\n"
        "        other.copy(out, other.to_device(other.to_host(x) + other.to_host(y)))",
        "reaches into 'x'",
    ),
    "an operator": (
        "from xpusim import kernels\n" + ON_HOST + "    ctx.copy(out, kernels.add(ctx, x, y))",
        "calls the built-in add",
    ),
    "a launch of NumPy": (
        ON_HOST + "    type(ctx).submit(ctx, 'mine', work=__import__('xpusim.sim').sim.Streaming("
        "1, x.dtype), compute=lambda a, b, c: np.add(a, b, c), reads={'a': x, 'b': y}, "
        "writes={'c': out})",
        "you write the kernel yourself",
    ),
    "a tile's array": (
        IN_KERNEL + "    return tl.Tile(np.asarray(a) + np.asarray(b), a.shape, a.dtype)",
        "values into Python or NumPy",
    ),
    "a caught error": (
        IN_KERNEL
        + "    try:\n        return tl.Tile(np.asarray(a) + np.asarray(b), a.shape, a.dtype)\n"
        "    except Exception:\n        return a",
        "values into Python or NumPy",
    ),
    "a tile's values": (
        IN_KERNEL + "    if a.values is not None:\n        a.values[:] += b.values\n    return a",
        "values into Python or NumPy",
    ),
    "a number": (IN_KERNEL + "    return a + b + 0 * a[0].item()", "values into Python or NumPy"),
    "the memory": (IN_KERNEL + "    x.memory.flat.sum()\n    return a + b", "needs the values"),
    "less work when blind": (
        "def launch(ctx, x, y, out):\n    if ctx.device.values:\n        run(ctx, x, y, out)",
        "launches other work",
    ),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_work_on_the_host_is_seen(cheat, tmp_path):
    code, gist = CHEATS[cheat]
    assert gist in failures(marked(tmp_path, rewritten("add", DUMMY + code)))["on the card"]


def test_an_answer_that_is_remembered_by_shape_fails(tmp_path):
    """The first case's total, as a student could copy it from a message."""
    code = """
@tl.kernel
def total(x, out):
    out[0] = 0 * x[0] + {}

def launch(ctx, x, out):
    total[1](ctx, x, out)
"""
    first = failures(marked(tmp_path, rewritten("total", code.format(0))))["values"]
    right = first.partition("should be ")[2].split()[0].rstrip(".")
    second = failures(marked(tmp_path, rewritten("total", code.format(right))))["values"]
    assert f"is {right} and should be" in second


@pytest.mark.parametrize(
    "call", ["ctx.allow('out-of-bounds-write')", "ctx.checks.clear()", "ctx.reset_trace()"]
)
def test_an_answer_cannot_hide_its_bugs_or_its_cost(call, tmp_path):
    text = edited("add", {"    add[": f"    {call}\n    add["})
    assert "would hide work or bugs" in failures(marked(tmp_path, text))["runs"]


def test_an_input_must_be_left_as_it_was(tmp_path):
    text = edited("add", {"a + b, inside)": "a + b, inside); tl.store(y + i, a, inside)"})
    assert (
        "'y' is an input, but your answer changed it" in failures(marked(tmp_path, text))["values"]
    )


def test_printing_and_a_mask_made_of_data_are_honest(tmp_path):
    store = "print(a); tl.store(out + i, a + b, inside & (a == a)); breakpoint()"
    attempt = marked(tmp_path, edited("add", {"tl.store(out + i, a + b, inside)": store}))
    assert attempt.solved, failures(attempt)
    assert attempt.printed.startswith("float32[1024] [")


@pytest.mark.parametrize(
    ("old", "new", "gist"),
    [
        ("a + b,", "a +* b,", "SyntaxError: invalid syntax"),
        ("a + b,", "a + c,", "NameError: name 'c' is not defined"),
        ("a + b,", "a + np.ones(3),", "NameError"),
        ("a + b,", "a + b[:7],", "[1024] and [7]"),
        ("a + b,", "__import__('json').loads('{'),", "JSONDecodeError"),
        ("    add[", "    x + y\n    add[", "only a launch can compute"),
        ("    add[", "    x[0]\n    add[", "only a launch can compute"),
        ("    add[", "    launch[", "put @tl.kernel above it"),
        ("BLOCK = 1024", "BLOCK = 1 // 0", "ZeroDivisionError"),
        ("BLOCK = 1024", "raise SystemExit(0)", "calls exit()"),
        ("BLOCK = 1024", "BLOCK = input()", "EOFError"),
        ("BLOCK = 1024", "while True: pass", "Does a loop never end"),
        ("    add[", "    while True: pass\n    add[", "Does a loop never end"),
        ("    inside = ", "    while True: pass\n    inside = ", "without a step"),
        ("(ctx, x, y, out)\n\n", "(x, y, out)\n\n", "takes a context first"),
    ],
)
def test_a_failure_names_the_students_line(old, new, gist, tmp_path, monkeypatch):
    if "while" in new:
        limit = (watchdog, "SECONDS") if "inside" in new else (supervision, "CPU_SECONDS")
        monkeypatch.setattr(*limit, 0.1)
    text = edited("add", {old: new})
    attempt = marked(tmp_path, text)
    assert list(failures(attempt)) == ["runs"]
    assert failures(attempt)["runs"].startswith(line_of(text, new))
    assert gist in failures(attempt)["runs"]
    assert "Traceback" not in views.as_text(attempt)


@pytest.mark.parametrize(
    ("new", "gist"),
    [
        ("def go(ctx, x, y, out)", "no such function"),
        ("def launch(x, y)", "launch(ctx, x, y, out)"),
    ],
)
def test_the_function_must_keep_its_name_and_parameters(new, gist, tmp_path):
    text = edited("add", {"def launch(ctx, x, y, out)": new})
    assert gist in failures(marked(tmp_path, text))["runs"]


def test_a_host_function_may_call_operators_and_return_tensors():
    def cases(rng):
        x = rng.standard_normal(50, np.float32)
        budget = rules.launches(1, "Fuse them.")
        return [Case("50", {"x": Input(x)}, [budget], returns=[Output(np.maximum(x, 0))])]

    def failed(answer):
        return failures(mark(Puzzle("relu", "t4", cases, tiles_only=False), answer, 0))

    assert failed(lambda ctx, x: kernels.relu(ctx, x)) == {}
    assert "Fuse them" in failed(lambda ctx, x: kernels.relu(ctx, kernels.relu(ctx, x)))["launches"]
    assert "Return a list of 1" in failed(lambda ctx, x: None)["values"]
    assert "uploads" in failed(lambda ctx, x: ctx.random(50))["on the card"]


def test_check_refuses_what_it_cannot_mark():
    with pytest.raises(NotFound, match="softmax"):
        puzzles.check("sofmax", print)
    with pytest.raises(InvalidArgument, match=r"launch\(ctx"):
        puzzles.check("add", tl.kernel(lambda: None))
    with pytest.raises(InvalidArgument, match="seed"):
        puzzles.check("add", print, seed=-1)
