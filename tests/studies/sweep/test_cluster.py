"""A real Dask scheduler and two workers, on the loopback address."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from graphs import Net
from onnx import save_model

from xpusim.studies.sweep import cluster as remote_workers
from xpusim.studies.sweep import files
from xpusim.studies.sweep.bundle import Bundle
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.driver import Study
from xpusim.studies.sweep.evaluation import evaluate

pytest.importorskip("distributed")
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    """Its processes run in a folder of their own."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        folder.mkdir()

    def start(self):
        file = ("--scheduler-file", "scheduler.json")
        self.scheduler = self._dask("scheduler", "--port", "0", *file)
        self.workers = [self._dask("worker", "--nthreads", "1", "--no-nanny", *file) for _ in "ab"]
        deadline = time.monotonic() + 120
        while True:
            try:
                self.address = json.loads((self.folder / file[1]).read_text())["address"]
                return
            except (OSError, ValueError):
                assert time.monotonic() < deadline, (self.folder / "log").read_text()
                time.sleep(0.05)

    def _dask(self, *arguments):
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dask", *arguments, *LOOPBACK],
                cwd=self.folder,
                env=os.environ | {"TMPDIR": str(self.folder)},
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path / "cluster")
    try:
        made.start()
        yield made
    finally:
        for process in made.processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_rows_whatever_is_killed(gated, cluster, xpusim):
    """One cluster goes through it all, since starting one takes seconds."""
    remote = ("--scheduler", cluster.address)

    def beside(action):
        """The sweep in this process, while `action` interferes."""
        thread = threading.Thread(target=action)
        thread.start()
        outcome = xpusim("sweep", *gated.arguments, "--out", "out.csv", *remote)
        thread.join()
        return outcome

    def begin_again():
        gated.out.unlink()
        (gated.folder / "open").unlink()
        gated.forget()
        gated.write()

    # The sweep is killed, and resumed.
    process = gated.start(*remote)
    gated.until(lambda: len(gated.waiting()) == 2 and gated.saved())
    # Not in the workers themselves, where Dask's profiler would delay the freeing of buffers.
    assert {psutil.Process(pid).ppid() for pid in gated.waiting()} == {
        w.pid for w in cluster.workers
    }
    process.kill()
    process.wait()
    saved = gated.saved()
    gated.open()
    assert beside(gated.forget).status == 0
    assert gated.out.read_bytes() == gated.whole
    assert not set(saved) & {n for n, _, _ in gated.begun()}

    # The files go once they are sent, and then a worker is killed.
    def remove_files_and_a_worker():
        gated.until(lambda: len(gated.waiting()) == 2)
        for name in ("gated.py", "sizes.py"):
            (gated.folder / name).unlink()
        cluster.workers[0].kill()
        gated.open()

    begin_again()
    assert beside(remove_files_and_a_worker).status == 0
    assert gated.out.read_bytes() == gated.whole
    assert all(Path(file).is_relative_to(cluster.folder) for _, _, file in gated.begun())

    # The scheduler is killed.
    begin_again()
    process = gated.start(*remote)  # in a process of its own, so that Dask's logs would show
    gated.until(lambda: gated.waiting() and gated.saved())
    cluster.scheduler.kill()
    assert process.wait(120) == 2
    (message,) = [line for line in gated.said().splitlines() if " points after " not in line]
    assert "has gone; the same command resumes" in message
    assert gated.saved()
    assert set(gated.out.read_bytes().splitlines()) < set(gated.whole.splitlines())


@pytest.mark.parametrize("scheme", ["tcp", "http"])
def test_no_scheduler(xpusim, monkeypatch, scheme):
    monkeypatch.setattr(remote_workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{closed.getsockname()[1]}"
        job = ("softmax", "--shape", "x=8", "--out", "out.csv")
        outcome = xpusim("sweep", *job, "--scheduler", address)
    assert outcome.status == 2
    assert f"no Dask scheduler at {address}" in outcome.err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("weights_sent", [True, False])
def test_a_bundle_needs_none_of_the_files(tmp_path, monkeypatch, weights_sent):
    folder = tmp_path / "job"
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "MAX_WEIGHTS_BYTES", 2**20 if weights_sent else 0)
    net = Net()
    model = net.model(net.Softmax(net.dense(net.input(4, 64), 64)))
    save_model(model, folder / "m.onnx", save_as_external_data=True, location="weights")
    (folder / "base.toml").write_text('extends = "xeon-8380"\nclock = "1 GHz"')
    (folder / "cpu.toml").write_text('extends = "base"')
    (folder / "card.toml").write_text('extends = "t4"\nhost.cpu = "cpu.toml"')
    study = Study(Sweep("job/m.onnx", ["job/card.toml"], on_cpu=["softmax"]))
    job = study.space.at(study.points[0])
    local = evaluate(Bundle(), *job)
    contents = study.files.take_copies()
    assert any(name.endswith("weights") for name in contents) == weights_sent
    shutil.rmtree(folder)
    assert local.status == "ok"
    assert evaluate(Bundle().unpacked(contents, tmp_path / "copy"), *job) == local
