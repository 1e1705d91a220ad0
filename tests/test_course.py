"""The course as a student gets it: every command, exercise, solution, link and picture."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from xpusim import reports

ROOT = Path(__file__).parent.parent
COURSE = ROOT / "docs" / "course"
LESSONS = sorted(page.stem for page in COURSE.glob("[0-9]*.md"))
NUMBERS = range(1, 9)
CONSOLE = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def course(xpusim, tmp_path, monkeypatch):
    """The command line, inside a fresh copy of the course."""
    assert xpusim("examples", "my-work").status == 0
    monkeypatch.chdir(tmp_path / "my-work" / "course")
    return xpusim


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def edit(path, old, new):
    text = Path(path).read_text()
    assert text.count(old) == 1
    Path(path).write_text(text.replace(old, new))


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
def test_commands_print_what_the_lesson_shows(lesson, course):
    """Shown lines come in order, with `...` for any text and `# exits N` for a failure."""
    statuses = {}
    for example in "".join(CONSOLE.findall(Path(f"{lesson}.md").read_text())).split("$ ")[1:]:
        line, *shown = example.splitlines()
        command, _, status = line.partition("  # exits ")
        outcome = course(*shlex.split(command)[1:])
        output = outcome.out + outcome.err
        assert outcome.status == int(status or 0), f"{command}\n{output}"
        assert outcome.status == 0 or "Solved" not in output
        remaining = (" ".join(each.split()) for each in output.splitlines())
        for wanted in shown:
            pattern = ".*".join(re.escape(" ".join(part.split())) for part in wanted.split("..."))
            assert any(re.fullmatch(pattern, each) for each in remaining), f"{wanted}\n{output}"
        statuses[command] = outcome.status
    assert statuses[f"xpusim run {lesson}.py"] == 0
    assert statuses[f"xpusim run {lesson[0]}_exercise.py"] != 0


@pytest.mark.parametrize("number", NUMBERS)
def test_the_solution_passes_the_exercises_own_check(number, course):
    exercise, solution = f"{number}_exercise.py", f"solutions/{number}_exercise.py"
    given, solved = (Path(each).read_text().split("# The check.") for each in (exercise, solution))
    assert given[1] == solved[1]
    outcome = course("run", solution)
    assert outcome.status == 0, outcome.out + outcome.err
    assert re.search(r"^Note +Solved", outcome.out, re.MULTILINE)


@pytest.mark.parametrize("number", NUMBERS)
def test_deleting_the_work_solves_nothing(number, course):
    path = Path(f"{number}_exercise.py")
    work, check = path.read_text().split("# The check.")
    module = ast.parse(work)
    module.body[-1].body = [ast.Pass()]
    path.write_text(f"{work.splitlines()[0]}\n{ast.unparse(module)}\n#{check}")
    outcome = course("run", path)
    assert outcome.status != 0
    assert "Solved" not in outcome.out


@pytest.mark.parametrize(
    ("number", "old", "new", "complaint"),
    [
        (1, "    ctx.free(saved)\n", "", "leak"),
        (2, "alloc_l3_or_gm", "alloc", "written to global memory"),
        (5, "consumed[i - 2]", "compute", "The overlap is gone"),
        (5, "buffers[i % 2]", "ctx.empty(batch.shape)", "'even'"),
        (6, "TILE + 1", "TILE", "32-way bank conflict"),
        (6, "    tl.barrier()\n", "", "missing-barrier"),
        (7, "kernels.matmul(ctx, x, weights).numpy()", "x.numpy() @ weights.numpy()", "the card"),
        (8, "alloc_l3_or_gm", "alloc", "Over budget"),
    ],
)
def test_half_an_answer_is_refused(number, old, new, complaint, course):
    edit(path := f"solutions/{number}_exercise.py", old, new)
    outcome = course("run", path)
    assert outcome.status != 0
    assert complaint in outcome.out + outcome.err
    assert "Solved" not in outcome.out


def test_the_roofline_lesson_gives_the_true_ridges(course):
    for script, quoted in [
        ("7_roofline.py", "about {:.0f} "),
        ("solutions/7_exercise.py", "{:.1f}"),
    ]:
        report = report_of(course, script)
        ridge = report.launches[-1].peak_ops_per_s / report.memory["gm"].bytes_per_s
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
    for target in re.findall(r"\]\(([^)]+)\)", (COURSE / f"{page}.md").read_text()):
        assert ".." not in target
        assert (COURSE / target).exists()


def test_each_lesson_is_listed_and_has_a_small_picture():
    assert [int(lesson[0]) for lesson in LESSONS] == list(NUMBERS)
    for lesson in LESSONS:
        assert f"]({lesson}.md)" in (COURSE / "README.md").read_text()
        assert f"](pictures/{lesson}.png)" in (COURSE / f"{lesson}.md").read_text()
        picture = (COURSE / "pictures" / f"{lesson}.png").read_bytes()
        assert picture.startswith(b"\x89PNG")
        assert len(picture) < 60_000
