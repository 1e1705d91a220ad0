"""A kernel is plain Python: it prints, pauses in pdb, raises, and can be stopped."""

import gc
import json
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from xpusim import devices, reports
from xpusim.kernels import tiles as tl
from xpusim.kernels.tiles import watchdog

SCRIPT = """\
# device: t4
import numpy as np
from xpusim.kernels import tiles as tl

@tl.kernel
def faulty(x):
    i = tl.program_id(0) * 2 + tl.arange(0, 2)
    tile = x[i]
    if tl.program_id(0) == 1:
        {}
    x[i] = tile * 2

def main(ctx):
    x = ctx.to_device(np.arange(6, dtype=np.int32))
    faulty[3](ctx, x, max_steps=300)
    print("result", x.numpy())
"""


def script(folder, statement):
    path = Path(folder, "faulty.py")
    path.write_text(SCRIPT.format(statement))
    return path


@pytest.mark.parametrize(
    ("values", "shown"), [(True, "[0.5 1.5]"), (False, "(no values in an estimate)")]
)
def test_print_shows_ids_tiles_and_pointers(capsys, values, shown):
    @tl.kernel
    def run(x):
        print(tl.program_id(0), x, x + tl.arange(2), x[:], f"{tl.full((), 0.25):.1%}", sep="|")

    ctx = devices.create("t4", values=values)
    run[1](ctx, ctx.to_device(np.float32([0.5, 1.5]), name="x"))
    assert (
        capsys.readouterr().out == f"0|Ref('x', float32[2])|'x' + [0 1]|float32[2] {shown}|25.0%\n"
    )


def test_pdb_stops_in_a_program_and_can_look_around(tmp_path):
    path = script(tmp_path, "breakpoint()")
    # Work that is done at the prompt is no endless loop.
    path.write_text(f"{path.read_text()}import pdb\ntl.watchdog.SECONDS = 0.1\n")
    commands = ["p tl.program_id(0), i", "p tl.sum(tile)", "p sum(1 for _ in range(10**7))"]
    done = subprocess.run(
        [sys.executable, "-P", "-m", "xpusim.cli", "run", path],
        input="\n".join([*commands, "!tile = tile + 10", "next", "continue"]),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    assert "faulty.py(11)faulty()" in done.stdout or "faulty.py(10)faulty()" in done.stdout
    for shown in ("(1, int32[2] [2 3])", "int32[] 5", "10000000", "result [ 0  2 24 26  8 10]"):
        assert shown in done.stdout


def test_an_exception_keeps_its_traceback_and_gains_the_program():
    @tl.kernel
    def run():
        i = tl.arange(4) + tl.program_id(1)
        assert tl.sum(i) + tl.program_id(0) < 11, "mine"

    ctx = devices.create("t4")
    with pytest.raises(AssertionError, match="mine") as caught:
        run[2, 3](ctx)
    assert caught.value.__notes__ == ["In program (1, 1) of run."]
    assert "assert tl.sum(i)" in traceback.extract_tb(caught.tb)[-1].line
    # A post-mortem can still look into tiles, and the context still works.
    assert np.asarray(caught.traceback[-1].locals["i"][1:, None]).tolist() == [[2], [3], [4]]
    run[1](ctx)


@pytest.mark.parametrize(
    ("statement", "shown"),
    [("1 // 0", ['faulty.py", line 10', "ZeroDivisionError"]), ("np.exp(tile)", ["faulty.py:10"])],
)
def test_the_command_line_names_the_line_and_the_program(xpusim, tmp_path, statement, shown):
    outcome = xpusim("run", script(tmp_path, statement))
    assert outcome.status == 2
    for part in [*shown, "In program 1 of faulty"]:
        assert part in outcome.err


@pytest.fixture
def no_collections():
    """An error that the timer raises inside hypothesis's collector callback is only a warning."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collections")
@pytest.mark.parametrize(
    "loop",
    [
        "while True: tile = tile ^ 1",
        "while tl.atomic_add(x + 5, 0) != 9: pass",
        "while True: tl.copy(tl.shared(2, tl.int32), x.at[0:2])",
        "while True: i = (i * 5 + 1) % 1000003",
        "while True: pass",
        "while True: np.isin([1], [2])",
    ],
)
def test_an_endless_loop_is_stopped_at_its_line(xpusim, tmp_path, monkeypatch, loop):
    is_stepless = "tl." not in loop and "tile" not in loop
    if is_stepless and not hasattr(signal, "setitimer"):
        pytest.skip("this system has no timer of processor time")
    monkeypatch.setattr(watchdog, "SECONDS", 0.1 if is_stepless else 60)
    outcome = xpusim("run", script(tmp_path, loop), "--json", "-")
    (finding,) = [f for f in json.loads(outcome.out)["findings"] if f["kind"] == "step-limit"]
    assert outcome.status == 1
    assert finding["location"].endswith("faulty.py:10")
    assert finding["message"].startswith("Program 1 of faulty")


def test_the_step_limit_holds_with_checks_off():
    @tl.kernel
    def run(count):
        for _ in range(count):
            tl.barrier()

    ctx = devices.create("t4", checks="off")
    run[2](ctx, 50, max_steps=50)
    with pytest.raises(devices.ExecutionTimeout, match=r"50 steps.*test_debugging.py"):
        run[2](ctx, 51, max_steps=50)


def test_two_threads_do_not_meet():
    @tl.kernel
    def run(x, number, meet):
        p = tl.program_id(0)
        tile = tl.arange(4) + number
        meet()
        x[p] = tile + tl.program_id(0)

    def job(number, meet):
        ctx = devices.create(["t4", "kunlun-r200"][number], checks="collect")
        x = ctx.empty((5 - number, 4), "int32")
        run[5](ctx, x, number, meet)
        found = [finding.kind for finding in ctx.checks.findings]
        ctx.checks.clear()
        return x.numpy().tolist(), found, reports.summarize(ctx).latency_us

    meeting = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(job, [0, 1], [meeting.wait] * 2))
    assert together == [job(number, bool) for number in (0, 1)]
    assert [found for _, found, _ in together] == [[], ["out-of-bounds-write"]]
