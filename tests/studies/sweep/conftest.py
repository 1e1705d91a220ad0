"""Sweeps inside the test's process, and real ones whose points wait at a gate."""

import csv
import io
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from xpusim.studies.sweep import workers
from xpusim.studies.sweep.evaluation import evaluate

GATED = """
import os, pathlib, time
import sizes

def main(ctx, *, n: int):
    folder = pathlib.Path({folder!r})
    line = f"{{n}} {{os.getpid()}} {{sizes.__file__}}"
    with (folder / "log").open("a") as log:
        log.write(line + "\\n")
    print("chatter")
    is_early = line in (folder / "log").read_text().splitlines()[:3]
    while not (is_early or (folder / "open").exists()):
        time.sleep(0.01)
    out = ctx.empty(n * sizes.UNIT)
    ctx.copy(out.buffer, ctx.random(n * sizes.UNIT).buffer)
    return out
"""


@pytest.fixture
def sweep(xpusim, monkeypatch):
    """Runs a sweep in this process. Its outcome also has `rows`, and the jobs `estimated`."""

    def run(*arguments, out="out.csv"):
        estimated = []

        class Inline:
            def __init__(self, width, bundle):
                self.width, self.bundle = width, bundle

            def submit(self, *job):
                estimated.append(job[0])
                future = Future()
                future.set_result(evaluate(*pickle.loads(pickle.dumps((self.bundle, *job)))))
                return future

            outcome = staticmethod(Future.result)

            def close(self):
                pass

        with monkeypatch.context() as patch:
            patch.setattr(workers, "Local", Inline)
            patch.setattr(sys, "dont_write_bytecode", True)
            outcome = xpusim("sweep", *arguments, *(("--out", out) if out else ()))
        text = outcome.out if out == "-" else ""
        if out and outcome.status < 2 and Path(out).is_file():
            text = Path(out).read_text(encoding="utf-8")
        outcome.rows, outcome.estimated = list(csv.DictReader(io.StringIO(text))), estimated
        return outcome

    return run


class Gated:
    """A sweep of six points, of which the last three to start wait until `open` is called."""

    arguments = ("gated.py", "-d", "kunlun-r200", "--vary", "n=1,2,3,4,5,6")

    def __init__(self, folder, sweep):
        self.folder, self.out, self._started = folder, folder / "out.csv", []
        self.write()
        self.open()
        assert sweep(*self.arguments, out="whole.csv").status == 0
        self.whole = (folder / "whole.csv").read_bytes()
        (folder / "open").unlink()
        self.forget()

    def write(self):
        (self.folder / "gated.py").write_text(GATED.format(folder=str(self.folder)))
        (self.folder / "sizes.py").write_text("UNIT = 4096\n")

    def open(self):
        (self.folder / "open").touch()

    def forget(self):
        (self.folder / "log").write_text("")

    def begun(self):
        """Each point's n, its process and where that found the script's module."""
        lines = (self.folder / "log").read_text().split("\n")[:-1]
        return [(int(n), int(pid), file) for n, pid, file in (s.split(" ", 2) for s in lines)]

    def waiting(self):
        return {pid for _, pid, _ in self.begun()[3:]}

    def saved(self):
        lines = self.out.read_text().split("\n")[1:-1] if self.out.exists() else []
        return [int(line.split(",")[1]) for line in lines]

    def start(self, *more):
        command = [sys.executable, "-P", "-m", "xpusim.cli", "sweep", *self.arguments]
        with (self.folder / "stderr").open("w") as stderr:
            process = psutil.Popen(
                [*command, "--out", "out.csv", *more],
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
            )
        self._started.append(process)
        return process

    def said(self):
        return (self.folder / "stderr").read_text()

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, (self.begun(), self.saved())
            time.sleep(0.02)

    def stop(self):
        self.open()
        for process in self._started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.communicate()


@pytest.fixture
def gated(tmp_path, sweep):
    if os.name != "posix":
        pytest.skip("needs POSIX signals")
    made = Gated(tmp_path, sweep)
    yield made
    made.stop()
