"""Jobs that end early: the report of one that runs out of memory, and what each error prints."""

import csv
import json
from pathlib import Path

import pytest

from xpusim import reports, runner
from xpusim.devices import ResourceExhausted
from xpusim.memory.space import AddressSpace

MIB = 2**20
MODEL = Path(__file__).parents[2] / "examples" / "tiny_resnet.onnx"
FORMS = ["--json", "r.json", "--html", "r.html", "--trace", "r.trace", "--csv", "r.csv"]
HOLES = """# device: t4
from xpusim import kernels
from xpusim.devices import enforce_not_null

def main(ctx):
    a, b, c = (ctx.random(2**18, name=name) for name in "abc")
    kernels.call(ctx, "relu", a)
    del b
    with ctx.guard() as guard:
        ASK
"""


@pytest.mark.parametrize("command", ["run", "estimate"])
@pytest.mark.parametrize(
    "ask",
    [
        "ctx.empty(2**19, name='big')",
        "enforce_not_null(guard.alloc(2**19, 'float32', 'big'))",
        "assert ctx.malloc(2**19, 'float32', 'big') is not None",
    ],
)
def test_the_map_is_that_of_the_moment_of_failure(xpusim, command, ask):
    Path("job.py").write_text(HOLES.replace("ASK", ask))
    outcome = xpusim(command, "job.py", "--set", "gm.size=4MiB", *FORMS)
    report = reports.load("r.json")
    assert (outcome.status, [each.name for each in report.launches]) == (2, ["relu"])
    assert (report.shortage.buffer, report.shortage.nbytes) == ("big", 2 * MIB)
    blocks = [(each.offset / MIB, each.nbytes / MIB, each.name) for each in report.shortage.blocks]
    assert blocks == [(0, 1, "a"), (1, 1, None), (2, 1, "c"), (3, 1, None)]
    assert "which is 1 MiB too small" in " ".join([report.stopped_by, *report.notes])
    assert "Memory map of gm when 'big' asked for 2 MiB" in outcome.out
    assert "job.py" in outcome.err


@pytest.mark.parametrize(
    "job",
    [
        "relu --shape x=1024x1024 --set gm.size=6MiB",
        f"{MODEL} --dim batch=2 --set gm.size=4MiB",
        f"{MODEL} --dim batch=2 --set gm.size=16KiB",
    ],
    ids=["operator", "activations", "weights"],
)
@pytest.mark.parametrize("command", ["run", "estimate"])
def test_every_form_says_that_it_stopped_and_no_gate_passes(xpusim, command, job):
    outcome = xpusim(command, *job.split(), "-d", "t4", "--max-latency", "1s", *FORMS)
    report = reports.load("r.json")
    assert (outcome.status, [each.met for each in report.budgets]) == (2, [False])
    assert sum(each.nbytes for each in report.shortage.blocks) == report.memory["gm"].capacity_bytes
    assert "The run stopped early" in outcome.out + outcome.err
    assert "Traceback" not in outcome.err
    page = Path("r.html").read_text()
    assert "stopped the run early, for lack of memory" in page
    assert 'id="shortage"' in page
    assert json.loads(Path("r.trace").read_text())["otherData"]["stopped_by"] == report.stopped_by
    assert next(csv.reader(Path("r.csv").read_text().splitlines()))[-1] == "stopped_by"
    assert xpusim("compare", "r.json", "r.json", "--fail-above", "5%").status == 1


def test_python_raises_with_the_layers_that_fit():
    options = {"dims": {"batch": 2}, "overrides": {"gm.size": "4MiB"}}
    for job in (
        lambda: runner.estimate(MODEL, "t4", **options),
        lambda: runner.Model(MODEL, "t4", **options).run({}),
    ):
        with pytest.raises(ResourceExhausted, match="does not fit") as refusal:
            job()
        assert refusal.value.report.launches[0].layer == "stem"


@pytest.mark.parametrize("host", ["host", "pinned_host"])
@pytest.mark.parametrize(
    "ask", ["ctx.HOST.empty(2**40, name='big')", "assert ctx.HOST.malloc(2**40, 'float32', 'big')"]
)
def test_a_full_host_has_a_report_too(xpusim, host, ask):
    Path("job.py").write_text(HOLES.replace("ASK", ask.replace("HOST", host)))
    assert xpusim("run", "job.py", *FORMS).status == 2
    shortage = reports.load("r.json").shortage
    assert (shortage.level, shortage.buffer, shortage.nbytes) == ("host_gm", "big", 2**42)


CAUGHT = "try: ctx.empty(2**40, name='big')\n        except MemoryError: "


def test_a_programs_own_word_for_a_shortage_has_a_report(xpusim):
    Path("job.py").write_text(HOLES.replace("ASK", CAUGHT + "raise RuntimeError('too large')"))
    assert xpusim("estimate", "job.py", "--json", "r.json").status == 2
    assert reports.load("r.json").shortage.buffer == "big"


@pytest.mark.parametrize(
    "ask",
    [
        "guard.alloc_l3(2**30, 'float32'); 1 / 0",
        "guard.alloc_l3(2**30, 'float32'); assert False",
        CAUGHT + "pass\n        {}['absent']",
        CAUGHT + "pass\n        assert False",
        CAUGHT + "{}['absent']",
        "ctx.malloc(2**40, 'float32'); {}['absent']",
        "ctx.malloc(2**40, 'float32'); kernels.call(ctx, 'relu', a); assert False",
    ],
)
def test_a_shortage_that_was_survived_is_not_blamed_for_a_later_bug(xpusim, ask):
    Path("job.py").write_text(HOLES.replace("ASK", ask))
    outcome = xpusim("estimate", "job.py", "-d", "kunlun-r200", "--json", "r.json")
    assert (outcome.status, Path("r.json").exists()) == (2, False)


def test_a_shortage_never_reads_as_if_it_fitted():
    space = AddressSpace("gm", 0, 2**31, 64)
    space.allocate(64, "small")
    message = space.explain_shortage(2**31, "big")
    assert "asked for 2,147,483,648 B" in message
    assert "hole is 2,147,483,584 B, which is 64 B too small" in message
    space = AddressSpace("gm", 0, 1536, 64, segment=1024)
    space.allocate(512, "small")
    assert space.allocate(1024, "big") is None
    assert "may not cross a multiple of 1 KiB" in space.explain_shortage(1024, "big")


FAILING = """# device: t4
from xpusim import kernels, testing

@kernels.register("mine", "gpu", dtypes=["float32"])
def mine(ctx, x):
    return kernels.call(ctx, "relu", x) if x.size > 1 else {}["absent"]

def main(ctx):
    LINE
"""


@pytest.mark.parametrize(
    ("line", "words", "has_traceback"),
    [
        (
            "testing.check_case(mine, lambda x: -x, shapes={'x': [8]}, device='t4')",
            "at job.py",
            False,
        ),
        ("mine(ctx, ctx.random(8)); testing.assert_budget(ctx, latency='1ns')", "budget", False),
        ("mine(ctx, ctx.random(1))", "KeyError", True),
        ("try: ctx.empty(-1)\n    except ValueError: raise KeyError(1)", "InvalidArgument", True),
        ("raise EOFError('no more')", "no more", True),
        ("raise BrokenPipeError(32, 'its own pipe')", "its own pipe", True),
    ],
)
def test_no_traceback_passes_through_the_product(xpusim, line, words, has_traceback):
    Path("job.py").write_text(FAILING.replace("LINE", line))
    outcome = xpusim("run", "job.py")
    assert (outcome.status, "Traceback" in outcome.err) == (2, has_traceback)
    assert words in outcome.err
    assert "job.py:9" in outcome.err or '"job.py", line 9' in outcome.err
    assert outcome.err.count('File "') == outcome.err.count('File "job.py"')
