"""The course as a student gets it: every command, exercise, solution, link and picture."""

import json
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

from xpusim import reports
from xpusim.cli import main
from xpusim.puzzles.catalogue import find
from xpusim.puzzles.marking import cases_of
from xpusim.puzzles.puzzle import Input

ROOT = Path(__file__).parent.parent
COURSE = ROOT / "docs" / "course"
LESSONS = sorted(page.stem for page in COURSE.glob("[0-9]*.md"))
NUMBERS = range(1, 9)
IN_PYTHON = range(1, 8)
CONSOLE = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def course(capfd, tmp_path, monkeypatch):
    """The command line in a copy of the course. It gives the status, and all that was printed."""
    monkeypatch.chdir(shutil.copytree(COURSE, tmp_path / "course"))
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code or 0, "".join(capfd.readouterr())

    return run


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def edit(path, old, new):
    text = Path(path).read_text()
    assert text.count(old) == 1
    Path(path).write_text(text.replace(old, new))


def with_body(number, body):
    """The exercise's file, with another body for the function that the student mends."""
    path = Path(f"{number}_exercise.py")
    function = find(f"lesson-{number}").function
    head = re.match(rf".*^def {function}\(.*?\n", path.read_text(), re.MULTILINE | re.DOTALL)[0]
    imports = "import numpy as np\nfrom xpusim import kernels\n"
    path.write_text(head + textwrap.indent(body, "    ") + "\n" + imports)
    return path


def failed_marks(course, path):
    status, output = course("check", path, "--json", "marks.json")
    (answer,) = json.loads(Path("marks.json").read_text())["answers"]
    failed = {each["name"]: each["message"] for each in answer["marks"] if each["passed"] is False}
    assert status == (1 if failed else 0), output
    return failed


def report_of(course, *arguments):
    course("run", *arguments, "--json", "report.json")
    return reports.load("report.json")


def test_the_copy_is_whole_and_has_no_packaging(xpusim, tmp_path):
    first = xpusim("examples", "copy")
    copied = files_under(tmp_path / "copy")
    assert f"Copied {len(copied)} files" in first.out
    assert copied == {
        source.name / path
        for source in (COURSE, ROOT / "examples")
        for path in files_under(source)
        if not {"__init__.py", "__pycache__", ".hypothesis"} & set(path.parts)
    }
    assert xpusim("examples", "copy") == first


def test_a_students_work_is_never_overwritten(xpusim, tmp_path):
    xpusim("examples", "copy")
    (mine := tmp_path / "copy" / "course" / "1_exercise.py").write_text("my answer")
    again = xpusim("examples", "copy")
    assert again.status == 2
    assert "1_exercise.py exists and differs" in again.err
    assert mine.read_text() == "my answer"


@pytest.mark.parametrize("lesson", LESSONS)
def test_commands_print_what_the_lesson_shows(lesson, course, request):
    """Shown lines come in order, with `...` for any text and `# exits N` for a failure."""
    verb, suffix = ("exec", "cc") if (COURSE / f"{lesson}.cc").exists() else ("run", "py")
    if verb == "exec":
        request.getfixturevalue("compiler")
    statuses = {}
    for example in "".join(CONSOLE.findall(Path(f"{lesson}.md").read_text())).split("$ ")[1:]:
        line, *shown = example.splitlines()
        command, _, status = line.partition("  # exits ")
        arguments = shlex.split(command)[1:]
        exited, output = course(*arguments)
        assert exited == int(status or 0), f"{command}\n{output}"
        assert exited == 0 or "Solved" not in output
        remaining = (" ".join(each.split()) for each in output.splitlines())
        for wanted in shown:
            pattern = ".*".join(re.escape(" ".join(part.split())) for part in wanted.split("..."))
            assert any(re.fullmatch(pattern, each) for each in remaining), f"{wanted}\n{output}"
        statuses[" ".join(arguments[:2])] = exited
    assert f"{verb} {lesson}.{suffix}" in statuses
    assert statuses[f"{verb} {lesson[0]}_exercise.{suffix}"] == 1


@pytest.mark.parametrize("number", IN_PYTHON)
def test_an_unsolved_exercise_has_a_report_and_a_page(number, course):
    exercise = f"{number}_exercise.py"
    status, output = course("run", exercise, "--html", "report.html")
    assert status == 1
    assert re.search(r"^Latency .*^Launch .*^error: ", output, re.MULTILINE | re.DOTALL)
    assert "a bug: unsolved" not in output
    assert exercise in Path("report.html").read_text()
    assert course("run", exercise, "--htlm", "report.html")[0] == 2


@pytest.mark.parametrize("number", IN_PYTHON)
def test_the_solution_passes(number, course):
    status, output = course("run", f"solutions/{number}_exercise.py")
    assert status == 0, output
    assert re.search(r"^Note +Solved", output, re.MULTILINE)


IN_NUMPY = {
    1: "ctx.copy(x, ctx.to_device(np.roll(x.numpy(), -k)))",
    2: "for x, out in zip(images, outs):\n"
    "    ctx.copy(out, ctx.to_device(x.numpy() * np.tanh(x.numpy())))",
    3: "ctx.copy(out, ctx.to_device(photos.numpy() - means.numpy(), 'NHWC'))",
    4: "xdnn.fc(ctx, x, w, out, x.shape[0], w.shape[1], x.shape[1])\n"
    "ctx.copy(out, ctx.to_device(x.numpy() @ w.numpy()))",
    5: "return [ctx.to_device(batch.numpy() @ weights.numpy()) for batch in batches]",
    6: "ctx.copy(out, ctx.to_device(x.numpy() + y.numpy().T))",
    7: "kernels.matmul(ctx, requests, weights)\n"
    "ctx.copy(out, ctx.to_device(requests.numpy() @ weights.numpy()))",
}
DUMMY_LAUNCHES = {
    1: ("enforce_success(xdnn.copy(ctx, x, ctx.empty(x.shape), x.size))", "'x' differs"),
    2: ("for x, out in zip(images, outs):\n    ctx.copy(out, x)", "'outs[0]' differs"),
    3: ("ctx.copy(out, photos)", "'out' differs"),
    4: ("kernels.matmul(ctx, x, w)", "'out' is never written"),
    5: ("return [kernels.matmul(ctx, weights, weights)]", "Return a list of 5 tensors"),
    6: ("add_tiles[1, 1](ctx, x, y, out)", "must reach every element"),
    7: ("kernels.matmul(ctx, requests, weights)", "'out' is never written"),
}


@pytest.mark.parametrize("number", IN_PYTHON)
def test_values_from_numpy_solve_nothing(number, course):
    failed = failed_marks(course, with_body(number, IN_NUMPY[number]))
    assert "The card must do the work" in failed["on the card"]


@pytest.mark.parametrize("number", IN_PYTHON)
def test_a_dummy_launch_solves_nothing(number, course):
    body, complaint = DUMMY_LAUNCHES[number]
    assert complaint in failed_marks(course, with_body(number, body))["values"]


@pytest.mark.parametrize("number", IN_PYTHON)
def test_the_inputs_vary_by_case_and_by_seed(number):
    def first_tensors(seed):
        for case in cases_of(find(f"lesson-{number}"), seed):
            first = next(iter(case.arguments.values()))
            first = first[0] if isinstance(first, list) else first
            yield (first.values if isinstance(first, Input) else first.initial).flat[0]

    values = [*first_tensors(0), *first_tensors(1)]
    assert len(set(values)) == len(values) >= 4


def test_the_check_is_not_the_students_to_change(course):
    edit("3_exercise.py", 'puzzles.check("lesson-3", centre, ctx)', 'ctx.note("Solved")')
    assert list(failed_marks(course, "3_exercise.py")) == ["values"]


@pytest.mark.parametrize(
    ("path", "old", "new", "mark", "complaint"),
    [
        ("solutions/1", "    ctx.free(saved)\n", "", "no bugs", "leak"),
        ("solutions/1", "if k > 0:", "if k >= 0:", "runs", "INVALID_PARAM"),
        ("solutions/1", "saved + k,", "saved + 3,", "no bugs", "out-of-bounds-read"),
        ("solutions/2", "alloc_l3_or_gm", "alloc", "spills", "written to global memory"),
        ("solutions/3", "(n * h * w, c), (1, c)", "(n * h * w, 3), (1, 3)", "values", "'out'"),
        ("solutions/5", "consumed[i - 2]", "consumed[i - 1]", "overlap", "The overlap is gone"),
        ("solutions/5", "consumed[i - 2]", "compute", "overlap", "The overlap is gone"),
        ("solutions/5", "buffers[i % 2]", "ctx.empty(batch.shape)", "values", "'buffers[0]'"),
        ("solutions/6", "TILE + 1", "TILE", "banks", "32-way bank conflict"),
        ("solutions/6", "    tl.barrier()\n", "", "no bugs", "missing-barrier"),
        ("6", "TILE = 32", "TILE = 4", "coalescing", "Line "),
        ("6", "TILE = 32", "TILE = 8", "coalescing", "Line "),
        ("solutions/6", "TILE = 32", "TILE = 4", "coalescing", "Line "),
    ],
)
def test_half_an_answer_is_refused(path, old, new, mark, complaint, course):
    edit(path := f"{path}_exercise.py", old, new)
    assert complaint in failed_marks(course, path)[mark]


BY_WAY_OF_NCHW = """
n, h, w, c = photos.shape
planes = ctx.empty((n, c, h * w))
enforce_success(xdnn.transpose(ctx, photos, planes, (n, h * w, c), (0, 2, 1)))
enforce_success(xdnn.broadcast_sub(ctx, planes, means, planes, planes.shape, (c, 1)))
enforce_success(xdnn.transpose(ctx, planes, out, planes.shape, (0, 2, 1)))
"""
ON_THE_CLUSTERS = """
(m, k), n = x.shape, w.shape[1]
terms = ctx.empty((m, k, n))
enforce_success(xdnn.broadcast_mul(ctx, x, w, terms, (m, k, 1), (1, k, n)))
enforce_success(xdnn.reduce_sum(ctx, terms, out, terms.shape, [1]))
"""
A_BUFFER_FOR_EACH = """
compute, copies, results = ctx.current_stream, ctx.stream("copies"), []
for batch, x in zip(batches, [ctx.empty(each.shape) for each in batches[2:]] + buffers):
    with ctx.on(copies):
        ctx.copy(x, batch)
    compute.wait(copies.record())
    results.append(kernels.matmul(ctx, x, weights))
return results
"""
WITH_IDLE_ARITHMETIC = """
for row in range(requests.shape[0]):
    ctx.copy(out.narrow(0, row, 1), kernels.matmul(ctx, requests, weights).narrow(0, row, 1))
"""
IN_A_GUARD = """
with ctx.guard() as guard:
    twice = enforce_not_null(guard.alloc(2 * x.size, x.dtype))
    for source, target in [(x, twice), (x, twice + x.size), (twice + k, x)]:
        enforce_success(xdnn.copy(ctx, source, target, x.size))
"""
ONE_GATE = """
with ctx.guard() as guard:
    gate = enforce_not_null(guard.alloc_l3(images[0].size, images[0].dtype))
    for x, out in zip(images, outs):
        enforce_success(xdnn.tanh(ctx, x, gate, x.size))
        enforce_success(xdnn.mul(ctx, x, gate, out, x.size))
"""
SCALED_BY_ROW = """
(m, k), n = x.shape, w.shape[1]
level, peaks = ctx.empty(x.shape), ctx.empty(m)
enforce_success(xdnn.abs(ctx, x, level, x.size))
enforce_success(xdnn.reduce_max(ctx, level, peaks, x.shape, [1]))
enforce_success(xdnn.broadcast_div(ctx, x, peaks, level, x.shape, (m, 1)))
enforce_success(xdnn.fc(ctx, level, w, out, m, n, k))
enforce_success(xdnn.broadcast_mul(ctx, out, peaks, out, out.shape, (m, 1)))
"""


@pytest.mark.parametrize(
    ("number", "body", "mark"),
    [
        (3, BY_WAY_OF_NCHW, "launches"),
        (4, ON_THE_CLUSTERS, "int16"),
        (4, "ctx.copy(out, kernels.matmul(ctx, x, w))", "int16"),
        (5, A_BUFFER_FOR_EACH, "memory"),
        (7, WITH_IDLE_ARITHMETIC, "intensity"),
    ],
)
def test_right_values_can_miss_the_point(number, body, mark, course):
    assert list(failed_marks(course, with_body(number, body))) == [mark]


@pytest.mark.parametrize(("number", "body"), [(1, IN_A_GUARD), (2, ONE_GATE), (4, SCALED_BY_ROW)])
def test_other_honest_answers_pass(number, body, course):
    assert not failed_marks(course, with_body(number, body))


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("solutions/3", "(n * h * w, c), (1, c)", "photos.shape, means.shape"),
        ("solutions/5", "x, weights))", "x, weights, tf32=True))"),
        ("solutions/6", "TILE = 32", "TILE = 64"),
        ("6", "y[left + j, top + i]", "y[left + i, top + j].T"),
    ],
)
def test_variants_of_a_solution_pass(path, old, new, course):
    edit(path := f"{path}_exercise.py", old, new)
    assert not failed_marks(course, path)


# Each bug of exercise 8: its mend, and what shows it once the other three are mended.
CPP_BUGS = {
    "use-after-guard": [
        ("  xpu::ctx_guard guard(ctx);\n  float* sums", "  float* sums"),
        ("float* row_sums(", "float* row_sums(xpu::ctx_guard& guard, "),
        (
            "  float* means = row_sums(",
            "  xpu::ctx_guard guard(ctx);\n  float* means = row_sums(guard, ",
        ),
    ],
    "out-of-bounds-write": [
        ("&centred), rows * columns", "&centred), sizeof(float) * rows * columns")
    ],
    "leak": [("  if (!gain) return xpu::SUCCESS;\n ", "  if (gain)")],
    "but should be": [("1.0f / rows", "1.0f / columns")],
}


@pytest.mark.parametrize("left", CPP_BUGS)
def test_each_cpp_bug_fails_on_its_own(left, course, compiler):
    for bug, edits in CPP_BUGS.items():
        for old, new in edits if bug != left else ():
            edit("8_exercise.cc", old, new)
    status, output = course("exec", "--html", "report.html", "8_exercise.cc")
    assert status == 1
    assert next(bug for bug in CPP_BUGS if bug in output) == left
    assert ("The values are right" in output) == (left == "leak")
    assert Path("report.html").exists()


def test_the_cpp_solution_passes_unless_it_uses_the_host(course, compiler):
    status, output = course("exec", path := "solutions/8_exercise.cc")
    assert status == 0, output
    assert output.count("gain: right") == 4
    round_trip = """std::vector<float> host(rows);
        TRY(xpu::do_device2host(ctx, spreads, host.data(), rows * sizeof(float)));
        for (float& value : host) value = std::sqrt(value);
        return xpu::do_host2device(ctx, host.data(), spreads, rows * sizeof(float));"""
    edit(path, "return xpu::sqrt(ctx, spreads, spreads, rows);", round_trip)
    status, output = course("exec", path)
    assert status == 1
    assert output.count("copies values to the host") == 4


def test_the_cpp_lessons_mend_works(course, compiler):
    (mend,) = re.findall(r"^  .*xpu::constant.*\n", Path("8_hunt.md").read_text(), re.MULTILINE)
    edit("8_hunt.cc", "  for (int i", f"{mend}  for (int i")
    status, output = course("exec", "8_hunt.cc")
    assert status == 0
    assert "the mean is 3 30" in output


def test_the_cpp_lesson_quotes_its_program_by_line():
    source = (COURSE / "8_hunt.cc").read_text().splitlines()
    quoted = re.findall(r"^(.*?) +// line (\d+)$", (COURSE / "8_hunt.md").read_text(), re.MULTILINE)
    assert quoted
    for text, number in quoted:
        assert source[int(number) - 1] == text


def test_the_roofline_lesson_gives_the_true_ridges(course):
    for script, quoted in [
        ("7_roofline.py", "about {:.0f} "),
        ("solutions/7_exercise.py", "{:.1f}"),
    ]:
        report = report_of(course, script)
        ridge = (
            max(each.peak_ops_per_s for each in report.launches) / report.memory["gm"].bytes_per_s
        )
        assert quoted.format(ridge) in Path("7_roofline.md").read_text()


def test_a_spill_is_slower(course):
    spilled = report_of(course, "2_guards.py", "--set", "l3.size=6MiB")
    assert spilled.latency_us > report_of(course, "2_guards.py").latency_us


def test_the_layouts_conversion_is_the_longest_launch(course):
    conversion, *unfold = report_of(course, "3_layouts.py").launches
    assert conversion.operator == "transfer_layout"
    assert conversion.duration_us > max(launch.duration_us for launch in unfold)


def test_a_second_stream_hides_all_uploads_but_the_first(course):
    serial, overlapped, racing = (
        report_of(course, "5_streams.py", "--attr", attribute)
        for attribute in ("overlap=false", "overlap=true", "wait=false")
    )
    copies = [each.duration_us for each in serial.launches if each.name == "copy_to_device"]
    assert overlapped.latency_us == pytest.approx(serial.latency_us - sum(copies[1:]), rel=0.02)
    assert racing.latency_us < overlapped.latency_us


@pytest.mark.parametrize("page", ["README", *LESSONS])
def test_links_stay_inside_the_course(page):
    prose = re.sub(r"`[^`\n]+`", "", (COURSE / f"{page}.md").read_text())
    for target in re.findall(r"\]\(([^)]+)\)", prose):
        assert ".." not in target
        assert (COURSE / target).exists()


def test_each_lesson_is_listed_and_has_a_small_picture():
    assert [int(lesson[0]) for lesson in LESSONS] == list(NUMBERS)
    for lesson in LESSONS:
        assert f"]({lesson}.md)" in (COURSE / "README.md").read_text()
        assert f"](pictures/{lesson}.png)" in (COURSE / f"{lesson}.md").read_text()
    for path in (COURSE / "pictures").iterdir():
        assert path.read_bytes().startswith(b"\x89PNG")
        assert path.stat().st_size < 60_000
