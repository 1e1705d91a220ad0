"""`xpusim report`, on files as they are saved and as they are damaged."""

import json
import os
import pty
import subprocess
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from sample_reports import EXAMPLES, sample

from xpusim import reports
from xpusim.devices import InvalidArgument

FORMS = ("json", "csv", "html", "trace")
GONE = object()


def saving(stem):
    return [part for form in FORMS for part in (f"--{form}", f"{stem}.{form}")]


def changed(name, path, value):
    stored = json.loads(sample(name).to_json())
    *outer, last = (int(key) if key.isdigit() else key for key in path.split("."))
    if value is GONE:
        del reduce(getitem, outer, stored)[last]
    else:
        reduce(getitem, outer, stored)[last] = value
    return json.dumps(stored)


@pytest.mark.parametrize(
    "name", ["<b>x.py", "[bold]a|b =1 {{x}} é\x1b[31m.py", os.fsdecode(b"caf\xe9.py")]
)
def test_report_repeats_what_the_run_wrote_whatever_its_file_is_called(xpusim, name):
    Path(name).write_text((EXAMPLES / "faults/use_after_guard.py").read_text())
    run = xpusim("run", name, "--explain", "--max-latency", "1s", *saving("run"))
    again = xpusim("report", "run.json", "--explain", *saving("again"))
    assert (run.status, again.status, again.out) == (1, 0, run.out)
    assert "\x1b" not in run.out
    for form in FORMS:
        assert Path(f"again.{form}").read_bytes() == Path(f"run.{form}").read_bytes()
        printed = xpusim("report", "run.json", f"--{form}", "-").out
        assert printed.encode() == Path(f"run.{form}").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_saved_on_windows_reads_the_same(xpusim, encoding):
    text = sample("race").to_json()
    Path("a.json").write_text(text, encoding, newline="\r\n")
    assert xpusim("report", "a.json", "--json", "-").out == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: sample("kernel").to_json()[:900], "truncated"),
        (lambda: "", "truncated"),
        (lambda: "[" * 100_000, "nested too deeply"),
        (lambda: "[1]", "not a report"),
        (lambda: sample("kernel").to_trace(), "not a report"),
        (lambda: '{"schema_version": 2}', "upgrade"),
        (lambda: changed("kernel", "schema_version", "one"), "schema_version"),
        (lambda: changed("kernel", "latency_us", GONE), "latency_us: Field required"),
        (lambda: changed("kernel", "latency_us", -1), "latency_us: Input should be greater"),
        (lambda: changed("kernel", "latency_us", float("nan")), "latency_us"),
        (lambda: changed("kernel", "cycles", 10**400), "cycles: not a possible figure"),
        (lambda: changed("kernel", "memory.gm", GONE), "no gm"),
        (lambda: changed("kernel", "launches.0.traffic.hbm", {}), "no level 'hbm'"),
        (lambda: changed("kernel", "launches.0.waits_for", [2]), "no such launch"),
        (lambda: changed("kernel", "buffers.0.level", "l9"), "no level 'l9'"),
        (lambda: changed("kernel", "buffers.0.guard", 7), "no such guard"),
        (lambda: changed("tiles", "launches.0.plan.waves", GONE), "waves"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(xpusim, content, cause):
    Path("bad.json").write_text(content())
    for command in (["report", "bad.json"], ["compare", "bad.json", "bad.json"]):
        result = xpusim(*command, "--html", "out.html")
        assert (result.status, result.out, Path("out.html").exists()) == (2, "", False)
        assert result.err.startswith("error: (InvalidArgument) bad.json")
        assert cause in result.err


@pytest.mark.parametrize("value", [0, 1e-320, 1e40, None])
@pytest.mark.parametrize(
    "path",
    [
        "latency_us",
        "memory.gm.bytes_per_s",
        "launches.1.duration_us",
        "launches.1.peak_ops_per_s",
        "model.largest_batch",
        "model.layers.0.error",
    ],
)
def test_an_odd_number_is_shown_or_refused(tmp_path, path, value):
    (file := tmp_path / "odd.json").write_text(changed("cpu", path, value))
    try:
        report = reports.load(file)
    except InvalidArgument as error:
        shown, wanted = str(error), path
    else:
        assert "Infinity" not in report.to_trace()
        shown, wanted = str(report) + report.to_html(), report.device
    assert wanted in shown


@pytest.mark.parametrize(
    ("terminal", "no_color", "coloured"), [(True, "", True), (True, "1", False), (False, "", False)]
)
def test_colour_is_for_a_terminal_that_wants_it(tmp_path, terminal, no_color, coloured):
    (file := tmp_path / "a.json").write_text(sample("race").to_json())
    forcing = ("FORCE_COLOR", "TTY_COMPATIBLE")
    environment = {key: value for key, value in os.environ.items() if key not in forcing}
    environment |= {"TERM": "xterm", "NO_COLOR": no_color}
    reader, writer = pty.openpty() if terminal else os.pipe()
    command = [sys.executable, "-P", "-m", "xpusim.cli", "report", file]
    with subprocess.Popen(command, stdout=writer, env=environment):
        os.close(writer)
        out = b""
        while b"hint" not in out and (more := os.read(reader, 65536)):
            out += more
    os.close(reader)
    assert (b"\x1b[1;31merror" in out, b"\x1b" in out) == (coloured, coloured)
