"""No point is lost, doubled, estimated twice or taken from other files."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

from xpusim.studies.sweep import files

MODEL = Path(__file__).parents[3] / "examples" / "tiny_resnet.onnx"
JOB = ("softmax", "--shape", "x={m}x4096", "-d", "t4")
THREE = (*JOB, "--vary", "m=1,2,3")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_stopped_sweep_resumes(gated, sweep, name):
    process = gated.start("--workers", "1")
    gated.until(lambda: gated.waiting() and len(gated.saved()) == 3)
    children = process.children(recursive=True)
    if name == "SIGINT":
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait(60) == 130
        assert "3 points are saved" in gated.said()
        assert "Traceback" not in gated.said()
    else:
        process.kill()
    gated.until(lambda: all(map(has_ended, children)))
    gated.open()
    assert [job.attr["n"] for job in sweep(*gated.arguments).estimated] == ["4", "5", "6"]
    assert gated.out.read_bytes() == gated.whole


def test_a_killed_local_worker_loses_no_point(gated):
    process = gated.start("--workers", "2")
    gated.until(lambda: len(gated.waiting()) == 2)
    psutil.Process(min(gated.waiting())).kill()
    gated.open()
    assert process.wait(120) == 0, gated.said()
    assert gated.out.read_bytes() == gated.whole


def test_only_the_point_that_kills_its_worker_is_blamed(xpusim):
    Path("job.py").write_text(
        "import os\ndef main(ctx, *, n: int):\n    os.write(1, b'chatter')\n"
        "    return os._exit(9) if n == 2 else ctx.random(8)"
    )
    outcome = xpusim("sweep", "job.py", "-d", "t4", "--vary", "n=1,2", "--workers", 1, "--out", "-")
    assert [line.split(",")[2] for line in outcome.out.splitlines()] == ["status", "ok", "error"]
    assert "worker died" in outcome.out


def test_a_cut_anywhere_in_the_last_row_costs_only_that_row(sweep):
    Path("a.toml").write_text('extends = "t4"\nname = "昆仑, 2"', encoding="utf-8")
    job = (*THREE, "-d", "a.toml")
    sweep(*job)
    whole = Path("out.csv").read_bytes()
    start = whole.rindex(b"\n", 0, -1) + 1
    for end in (start, start + 2, start + 8, start + 40, len(whole) - 6, len(whole) - 2):
        Path("out.csv").write_bytes(whole[:end])
        assert len(sweep(*job).estimated) <= 1
        assert Path("out.csv").read_bytes() == whole
    assert not Path("out.old.csv").exists()


def test_more_values_and_devices_add_only_their_own_points(sweep):
    Path("cpu.toml").write_text('extends = "xeon-8380"')
    Path("mine.toml").write_text('extends = "t4"\nhost.cpu = "cpu.toml"')
    sweep(*JOB, "--vary", "m=3,1")
    assert len(sweep(*THREE, "-d", "mine.toml").estimated) == 4
    sweep(*THREE, "-d", "mine.toml", out="whole.csv")
    assert Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()
    assert not Path("out.old.csv").exists()


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("m.onnx", b"\x32\x01a"),  # a doc_string
        ("mine.toml", b'clock = "1 GHz"'),
        ("base.toml", b'clock = "1 GHz"'),
        ("cpu.toml", b'clock = "1 GHz"'),
        ("own.py", b"b = 2"),
        ("own_near.py", b"b = 2"),
        ("x.npy", b"\0"),
    ],
)
def test_rows_from_a_changed_file_are_set_aside(sweep, name, added):
    shutil.copy(MODEL, "m.onnx")
    Path("mine.toml").write_text('extends = "base.toml"\n')
    Path("base.toml").write_text('extends = "t4"\nhost.cpu = "cpu.toml"\n')
    Path("cpu.toml").write_text('extends = "xeon-8380"\n')
    Path("own.py").write_text("import own_near\n")
    Path("own_near.py").write_text("a = 1\n")
    np.save("x.npy", np.zeros(8, np.float32))
    target = (
        ("m.onnx", "--dim", "batch=1") if name == "m.onnx" else ("softmax", "--input", "x=x.npy")
    )
    job = (*target, "-d", "mine.toml", "--load", "own.py")
    assert sweep(*job).status == 0
    before = Path("out.csv").read_bytes()
    assert not sweep(*job).estimated
    Path(name).write_bytes(Path(name).read_bytes() + added)
    outcome = sweep(*job)
    assert len(outcome.estimated) == len(outcome.rows) == 1
    assert Path("out.old.csv").read_bytes() == before
    assert "out.old.csv" in outcome.err


@pytest.mark.parametrize("name", ["card.toml", "scored.json"])
def test_rows_depend_on_all_built_in_figures(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "BUILTIN", tmp_path)
    fingerprints = set()
    for text in ("before a refit", "after it"):
        (tmp_path / name).write_text(text)
        fingerprints.add(files.product_fingerprint.__wrapped__())
    assert len(fingerprints) == 2


def test_a_worker_that_lives_on_sees_a_changed_module(sweep):
    Path("job.py").write_text("import own_size\ndef main(ctx):\n    return ctx.random(own_size.N)")
    for count in (1024, 65536):
        Path("own_size.py").write_text(f"N = {count}")
        assert sweep("job.py", "-d", "t4").rows[0]["gm_peak_bytes"] == str(4 * count)


@pytest.mark.parametrize("name", ["job.py", "mine.toml"])
def test_a_file_that_changes_midway_stops_the_sweep(sweep, name):
    Path("mine.toml").write_text('extends = "t4"')
    Path("job.py").write_text(f"def main(ctx):\n    with open({name!r}, 'a') as f: f.write('\\n')")
    outcome = sweep("job.py", "-d", "mine.toml")
    assert outcome.status == 2
    assert f"{name} changed" in outcome.err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("change", "estimated", "backup"),
    [
        (lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"), 0, False),
        (lambda text: text.replace(",", " ;").replace("device", "Device"), 0, False),
        (lambda text: text + text.splitlines()[1] + "\n", 0, False),
        (lambda text: text.replace("t4,2,ok,", "t4,2,ok,1"), 1, True),
        (lambda text: text.replace("\n", ",note\n"), 0, True),
        (lambda text: text.replace(",1\n", ",1,mine\n", 1), 0, True),
        (lambda text: text + "my total,12\n", 0, True),
        (lambda text: "somebody's notes", 3, True),
        (lambda text: "", 3, False),
    ],
    ids=[
        "windows",
        "semicolons",
        "doubled",
        "edited",
        "annotated",
        "margin-note",
        "footer",
        "foreign",
        "empty",
    ],
)
def test_a_file_that_was_saved_again(sweep, change, estimated, backup):
    sweep(*THREE)
    whole = Path("out.csv").read_text()
    Path("out.csv").write_bytes(change(whole).encode())
    assert len(sweep(*THREE).estimated) == estimated
    assert Path("out.csv").read_text() == whole
    assert Path("out.old.csv").exists() == backup


def test_a_newer_file_is_left_alone(sweep):
    sweep(*THREE)
    newer = Path("out.csv").read_text().replace(",1\n", ",2\n")
    Path("out.csv").write_text(newer)
    assert "newer xpusim" in sweep(*THREE).err
    assert Path("out.csv").read_text() == newer
