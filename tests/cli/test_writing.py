"""Outputs are written whole or not at all, and never over what the job read."""

import os
import py_compile
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from xpusim.configs.files import BUILTIN
from xpusim.devices import InvalidArgument
from xpusim.runner import outputs

resource = pytest.importorskip("resource")
RELU = ("estimate", "relu", "--shape", "x=4")


def command(*arguments, unbuffered="", **options):
    return subprocess.run(
        [sys.executable, "-m", "xpusim.cli", *arguments],
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [((*RELU, "--json", "-"), "1"), (RELU, "1"), (RELU, ""), (("--help",), "")],
)
def test_a_short_write_exits_2(tmp_path, arguments, unbuffered):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    with (tmp_path / "out").open("wb") as out:
        done = command(*arguments, unbuffered=unbuffered, stdout=out, preexec_fn=limit)
    assert done.returncode == 2
    assert done.stderr == "error: Cannot write to standard output: File too large.\n"


@pytest.mark.parametrize("arguments", [(*RELU, "--csv", "saved.csv"), ("devices",), ("--version",)])
def test_a_closed_pipe_is_quiet_and_is_no_finding(tmp_path, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = command(*arguments, stdout=writer, cwd=tmp_path)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")
    assert (tmp_path / "saved.csv").exists() == ("--csv" in arguments)


@pytest.mark.parametrize(
    ("reading", "victim"),
    [
        ("import near_a", "near_a.py"),
        ("__import__('near_' + 'b')", "near_b.py"),
        ("import runpy; runpy.run_path('near_c.py')", "near_c.py"),
        (
            "from importlib.machinery import SourceFileLoader as L\n"
            "    L('d', 'near_d.py').get_code('d')",
            "near_d.py",
        ),
        ("open('table.txt').close()", "table.txt"),
        ("from xpusim import configs; configs.load_spec('other.toml')", "other.toml"),
    ],
)
@pytest.mark.parametrize("name", ["itself", "link"])
def test_what_a_script_reads_is_not_overwritten(xpusim, monkeypatch, reading, victim, name):
    monkeypatch.delitem(sys.modules, Path(victim).stem, raising=False)
    content = 'extends = "t4"\n'
    Path(victim).write_text(content)
    if victim.endswith(".py"):
        py_compile.compile(victim)
    Path("link").symlink_to(victim)
    Path("job.py").write_text(f"def main(ctx):\n    {reading}\n")
    outcome = xpusim("run", "job.py", "-d", "t4", "--json", victim if name == "itself" else name)
    assert (outcome.status, Path(victim).read_text()) == (2, content)
    assert "would overwrite an input" in outcome.err


def test_a_file_that_a_script_does_not_read_is_replaced(xpusim):
    Path("job.py").write_text("def main(ctx):\n    open('out.json', 'w').close()\n")
    Path("out.json").write_text("old")
    assert xpusim("run", "job.py", "-d", "t4", "--json", "out.json").status == 0
    assert "schema_version" in Path("out.json").read_text()


@pytest.mark.parametrize("form", ["--json", "--csv", "--html", "--trace"])
def test_a_script_may_read_the_report_that_it_replaces(xpusim, form):
    Path("job.py").write_text("def main(ctx):\n    open('last').close()\n")
    assert xpusim(*RELU, form, "last").status == 0
    before = Path("last").read_text()
    other = "--csv" if form == "--json" else "--json"
    assert xpusim("run", "job.py", "-d", "t4", other, "last").status == 2
    assert Path("last").read_text() == before
    assert xpusim("run", "job.py", "-d", "t4", form, "last").status == 0
    assert "relu" not in Path("last").read_text()


@pytest.mark.parametrize(
    ("form", "content"),
    [
        ("--json", '{"schema_version": 1, "n": 4}'),
        ("--csv", "name,operator\na,relu\n"),
        ("--html", '<!DOCTYPE html>\n<html lang="en">\n<head>\n'),
        ("--trace", '{"displayTimeUnit":"ns","traceEvents":[]}'),
    ],
)
def test_a_users_own_file_of_the_same_form_is_no_report(xpusim, form, content):
    Path("job.py").write_text("def main(ctx):\n    open('mine').close()\n")
    Path("mine").write_text(content)
    assert xpusim("run", "job.py", "-d", "t4", form, "mine").status == 2
    assert Path("mine").read_text() == content


@pytest.mark.parametrize("path", [BUILTIN / "families" / "cuda.toml", Path(outputs.__file__)])
def test_the_products_own_files_are_inputs(path):
    with pytest.raises(InvalidArgument, match="would overwrite an input"):
        outputs.check_destinations({"--json": path}, [])


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
@pytest.mark.parametrize("name", ["page.html", "link.html"])
def test_permissions_and_links_stay(xpusim, mode, name):
    page = Path("page.html")
    page.touch()
    page.chmod(mode)
    Path("link.html").symlink_to(page)
    assert xpusim(*RELU, "--html", name).status == 0
    assert stat.S_IMODE(page.stat().st_mode) == mode
    assert Path("link.html").is_symlink()
    assert "<h1>relu" in page.read_text()


def test_what_is_no_file_is_not_replaced(xpusim):
    Path("loop").symlink_to("loop")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    assert [xpusim(*RELU, "--json", name).status for name in ("loop", "socket")] == [2, 2]
    assert (Path("loop").is_symlink(), Path("socket").is_socket()) == (True, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(tmp_path, number):
    script = (
        "import signal\nfrom pathlib import Path\nfrom xpusim.runner import outputs\n"
        f"signal.signal({number:d}, signal.SIG_DFL)\n"
        "with outputs.folder_made(Path('new')):\n"
        "    outputs.write_all([(Path('old'), outputs.text_writer('new')),\n"
        f"        (Path('new/b'), lambda file: signal.raise_signal({number:d}))])"
    )
    (tmp_path / "old").write_text("old")
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (128 + number, b"")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "old"}
