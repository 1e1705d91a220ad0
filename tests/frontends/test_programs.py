"""C++ programs under `xpusim exec`: their values, their findings and their ends."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from xpusim import reports
from xpusim.frontends.cpp.kit import build_program, installed_kit
from xpusim.runner import programs

ROOT = Path(__file__).parents[2]
SCENARIOS = Path(__file__).parent / "programs" / "scenarios.cc"
EXEC = [sys.executable, "-m", "xpusim.cli", "exec"]
EXAMPLES = sorted((ROOT / "examples" / "cpp").glob("*.cc"))
CASES = "guard_ended_early host_reads_device_pointer leak_per_request max_buffer_too_short "
CASES += "missing_wait_across_streams unchecked_status"


def marked(path, mark):
    """The (kind, line) of each mark, by the scenario that it is in."""
    found, name = {}, None
    for number, line in enumerate(path.read_text().splitlines(), 1):
        name = match[1] if (match := re.match(r"SCENARIO\((\w+)", line)) else name
        marks = {(kind, number) for kind in re.findall(rf"// {mark} ?([\w-]*)", line)}
        found[name] = found.get(name, set()) | marks
    return found


EXPECTED = {name: marks for name, marks in marked(SCENARIOS, "finds").items() if name}


def line_with(text):
    lines = SCENARIOS.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.mark.parametrize("flags", ["", "-O2"])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_scenario_has_exactly_its_marked_findings(execute, monkeypatch, name, flags):
    monkeypatch.setenv("CXXFLAGS", flags)
    done = execute("--cards", 1 + ("two_cards" in name), SCENARIOS, name)
    assert done.findings == EXPECTED[name], done.err
    assert done.status == bool(EXPECTED[name]), done.err


@pytest.mark.parametrize("source", EXAMPLES, ids=lambda source: source.stem)
def test_an_example_has_its_fault_and_its_twin_is_clean(execute, source):
    assert marked(source, "fault:")[None] <= execute(source).findings
    twin = execute(source.parent / "fixed" / source.name)
    assert (twin.status, twin.findings, twin.report["notes"]) == (0, set(), [])


@pytest.mark.parametrize("name", CASES.split())
def test_an_outside_program_has_its_bug_and_its_twin_is_clean(execute, shared, name):
    source = shared / "cpp-cases" / f"{name}.cc"
    ((_, line),) = marked(source, "BUG")[None]
    done = execute(source)
    assert (done.status, [each[1] for each in done.findings]) == (1, [line])
    twin = execute(source.parent / "fixed" / source.name)
    assert (twin.status, twin.findings) == (0, set())


def test_a_finding_has_the_chains_of_its_use_its_allocation_and_its_release(execute):
    done = execute("--html", "page.html", SCENARIOS, "use_after_free")
    (finding,) = done.report["findings"]
    made = f"{SCENARIOS}:{line_with('float* stale')}, in use_after_free"
    main = f"{SCENARIOS}:{line_with('scenarios[name]()')}, in main"
    assert finding["call_chain"] == [main]
    assert finding["allocated_at"] == f"{SCENARIOS}:{line_with('CHECK(xpu_malloc')}"
    assert finding["released_at"] == f"{SCENARIOS}:{line_with('~OnCard')}"
    assert finding["allocation_chain"][-2:] == finding["release_chain"] == [made, main]
    assert made in done.err
    assert made in Path("page.html").read_text()


def test_the_program_keeps_its_arguments_its_streams_and_its_status(compiler):
    command = [*EXEC, SCENARIOS, "echo", "--json", "-d"]
    done = subprocess.run(command, input="typed", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "--json\n-d\ntyped")
    assert "Latency" in done.stderr
    done = subprocess.run([*EXEC, "--json", "-", *command[4:]], input=b"", capture_output=True)
    assert json.loads(done.stdout)["device"] == "kunlun-r200"
    assert b"--json" in done.stderr


@pytest.mark.parametrize(
    ("ending", "status", "stopped_by"),
    [
        ("abort", 134, f"SIGABRT at {SCENARIOS}:{line_with('std::abort')}"),
        ("throw", 134, f"SIGABRT at {SCENARIOS}:{line_with('.at(1)')}"),
        ("crash", 139, f"SIGSEGV at {SCENARIOS}:{line_with('volatile int')}"),
        ("kill", 137, "Killed"),
    ],
    ids=lambda value: str(value)[:7],
)
def test_a_crash_still_gives_the_report_so_far(execute, ending, status, stopped_by):
    done = execute(SCENARIOS, ending)
    assert (done.status, done.report["stopped_by"], done.findings) == (status, stopped_by, set())
    assert [each["name"] for each in done.report["launches"]] == ["constant"]


def test_exit_gives_the_report_and_its_leaks(execute):
    done = execute(SCENARIOS, "exit")
    assert (done.report["stopped_by"], [kind for kind, _ in done.findings]) == (None, ["leak"])
    assert execute("--allow", "leak", SCENARIOS, "exit").status == 0
    assert execute("--no-checks", SCENARIOS, "exit").status == 0
    assert execute("--no-checks", "--max-latency", "1ns", SCENARIOS, "exit").status == 1


@pytest.mark.parametrize(
    ("ending", "number"),
    [("hang", signal.SIGINT), ("hang", signal.SIGTERM), ("stubborn", signal.SIGINT)],
)
def test_an_interrupt_gives_the_report_and_leaves_no_process(compiler, tmp_path, ending, number):
    with subprocess.Popen(
        [*EXEC, "--json", tmp_path / "r.json", SCENARIOS, ending],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as xpusim:
        processes = [psutil.Process(int(xpusim.stdout.readline())) for _ in range(2)]
        processes += psutil.Process(xpusim.pid).children(recursive=True)
        os.kill(xpusim.pid, number)
        assert xpusim.wait(30) == 128 + number
    report = reports.load(tmp_path / "r.json")
    assert (len(report.launches), report.stopped_by) == (1, signal.strsignal(number))
    assert not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_a_script_may_run_programs_in_turn_but_not_at_once(execute):
    built = build_program(installed_kit(), [SCENARIOS])
    done = execute("sh", "-c", f"{built} halves && {built} never_written")
    assert done.findings == EXPECTED["never_written"]
    done = execute(SCENARIOS, "nested")
    assert (done.status, "one after the other" in done.err) == (2, True)


def test_an_estimate_has_the_runs_cost_and_says_what_it_lacks(execute):
    source = ROOT / "examples/cpp/fixed/row_sums.cc"
    run, estimate = execute(source), execute("--estimate", source)
    assert (run.out, estimate.out) == ("30\n", "0\n")
    assert estimate.report["launches"] == run.report["launches"] != []
    assert "An estimate has no values" in estimate.err


@pytest.mark.parametrize("device", ["kunlun-k200", "kunlun-p800"])
def test_other_generations_run_the_same_executable(execute, device):
    done = execute("-d", device, ROOT / "examples/cpp/fixed/row_sums.cc")
    assert (done.status, done.out, done.report["device"]) == (0, "30\n", device)


def test_a_k200_is_two_devices(execute):
    done = execute("-d", "kunlun-k200", SCENARIOS, "a_copy_between_two_cards")
    assert (done.status, done.report["memory"]["card1_gm"]["written_bytes"]) == (0, 8)


def test_a_lent_workspace_is_counted_once_and_is_placed_again(compiler):
    outcome = programs.execute(str(SCENARIOS), ["a_lent_workspace_bounds_the_guards"], None, {})
    assert outcome.report.memory["l3"].peak_bytes == 4096
    assert [each.nbytes for each in outcome.report.spills] == [4]
    again = reports.summarize(pickle.loads(pickle.dumps(outcome.trace)), "kunlun-r200")
    assert again == outcome.report
