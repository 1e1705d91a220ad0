"""`xpusim puzzles` and `xpusim check`, as a student and a lecturer use them."""

import html
import json
from pathlib import Path

import pytest
from puzzle_answers import edited, source

from xpusim import reports
from xpusim.puzzles import answers
from xpusim.puzzles.ladder import LADDER
from xpusim.puzzles.marks import MarkSheet

SAMPLE = Path(__file__).parents[1] / "formats" / "marks-1.json"
CONFLICTED = edited("banks", {"TILE + 1": "TILE"})


def write(name, text):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def words(text):
    return " ".join(text.split())


def test_a_handout_has_no_solutions_unless_asked(xpusim):
    assert xpusim("puzzles", "class").status == 0
    names = sorted(path.name for path in Path("class").rglob("*"))
    assert len(names) == len(LADDER) + 1
    assert all(f"]({name})" in Path("class/README.md").read_text() for name in names[:-1])
    assert Path("class/01_add.py").read_text() == source("add", "starters")


def test_handing_out_again_keeps_a_students_work(xpusim):
    xpusim("puzzles", "class")
    mine = write("class/01_add.py", "my answer")
    again = xpusim("puzzles", "class", "--solutions")
    assert f"Wrote {len(LADDER)} files, and left alone {len(LADDER) + 1}" in again.out
    assert mine.read_text() == "my answer"
    assert xpusim("check", "class/solutions/01_add.py").status == 0


def test_an_unsolved_attempt_prints_its_marks_and_writes_its_files(xpusim):
    outcome = xpusim("check", write("a.py", CONFLICTED), "--html", "a.html", "--json", "a.json")
    assert (outcome.status, outcome.err) == (1, "")
    assert "FAIL banks With" in words(outcome.out)
    assert outcome.out.endswith("Not solved yet: banks passes 7 of its 8 marks.\n")
    assert "in 32 passes over the banks" in words(outcome.out)  # the picture's caption
    page = Path("a.html").read_text()
    assert "in 32 passes over the banks" in page
    assert page.index("32-way bank conflict") < page.index("Cost by line")
    (marks,) = json.loads(Path("a.json").read_text())["answers"]
    assert [each["name"] for each in marks["marks"] if not each["passed"]] == ["banks"]


def test_a_file_that_does_not_load_still_gets_a_page_of_plain_text(xpusim):
    path = write("a.py", "# puzzle: add\nprint('<i>')\nraise ValueError('<script>\\x1b[2J')")
    outcome = xpusim("check", path, "--html", "a.html")
    assert outcome.status == 1
    assert "\x1b" not in outcome.out
    page = Path("a.html").read_text()
    assert "Line 3 of a.py: ValueError: &lt;script&gt;" in page
    assert "&lt;i&gt;" in page


def test_a_file_as_windows_saves_it_is_marked_alike(xpusim):
    text = source("add").replace("# puzzle: add", "#Puzzle:  ADD ")
    assert xpusim("check", write("MY WORK.PY", "\ufeff" + text.replace("\n", "\r\n"))).status == 0


@pytest.mark.parametrize(
    ("arguments", "gist"),
    [
        (["a.py", "--htlm", "x"], "No such option"),
        (["a.py", "--seed", "-1"], "--seed"),
        (["a.py", "--json", "a.py"], "would overwrite an input"),
        (["a.py", "--html", "missing/a.html"], "folder does not exist"),
        (["missing.py"], "Cannot read missing.py"),
        (["plain.py"], "has no line `# puzzle: NAME`"),
        (["typo.py"], "softmax"),
        (["a.py", "missing.py"], "Cannot read missing.py"),
        (["11_banks.py"], "named for the puzzle banks, but has the line `# puzzle: transpose`"),
        (["broken.ipynb"], "not a Jupyter notebook"),
        (["notes.txt"], "neither a script"),
        (["empty"], "hands the puzzles out"),
    ],
)
def test_bad_input_exits_2(arguments, gist, xpusim):
    write("a.py", source("add"))
    write("11_banks.py", source("transpose"))
    write("typo.py", "# puzzle: sofmax")
    for name in ("plain.py", "broken.ipynb", "notes.txt", "empty/notes.txt"):
        write(name, "[1]")
    outcome = xpusim("check", *arguments)
    assert outcome.status == 2
    assert gist in words(outcome.err)


def test_a_class_is_marked_with_its_students_kept_apart(xpusim):
    using_helper = edited("add", {"BLOCK = 1024": "from sizes import BLOCK"})
    for student, block in (("a", 1024), ("b", 2**17)):
        write(f"class/{student}/add.py", using_helper)
        write(f"class/{student}/sizes.py", f"BLOCK = {block}")
    write("class/c/add.py", "# puzzle: add\nimport os\nos._exit(0)")
    write("class/c/.ipynb_checkpoints/add.py", source("add"))
    outcome = xpusim("check", "class", "--seed", 3, "--json", "marks.json", "--html", "marks.html")
    assert outcome.status == 1
    assert "class/b/add.py add fails: time" in words(outcome.out)
    assert "Skipped: class/a/sizes.py" in outcome.err
    sheet = MarkSheet.model_validate_json(Path("marks.json").read_text())
    assert (sheet.seed, [each.solved for each in sheet.answers]) == (3, [True, False, False])
    assert "ended the Python process" in sheet.answers[2].marks[0].message
    assert "Solved: 1 of 3." in Path("marks.html").read_text()


@pytest.mark.parametrize("as_folder", [True, False])
def test_a_file_that_cannot_be_read_counts_against_the_class(as_folder, xpusim):
    files = [
        write("class/a_01_add (1).py", source("add").replace("# puzzle: add", "")),
        write("class/b_12_matmul.py", source("add")),
        write("class/c.ipynb", "{"),
        write("class/d.py", "# puzzle: sofmax"),
    ]
    given = ["class"] if as_folder else files
    outcome = xpusim("check", *given, "--json", "marks.json", "--html", "marks.html")
    assert outcome.status == 1
    assert "class/c.ipynb is not a Jupyter notebook" in words(outcome.out)
    assert outcome.out.endswith("Solved: 1 of 4.\n")
    sheet = MarkSheet.model_validate_json(Path("marks.json").read_text())
    assert [each.puzzle for each in sheet.answers] == ["add", None, None, None]
    assert "named for the puzzle matmul" in sheet.answers[1].marks[0].message
    assert "class/d.py (?) cannot be marked" in Path("marks.html").read_text()


def test_an_answer_that_will_not_stop_does_not_hold_up_the_class(tmp_path, monkeypatch):
    monkeypatch.setattr(answers, "MOST_SECONDS", 0.1)
    path = write(tmp_path / "a.py", "import time\ntime.sleep(100)")
    attempt = answers.mark_apart(answers.AnswerFile(path, "add"), 0)
    assert "would not stop" in attempt.marks.marks[0].message


def test_the_stored_sample_has_todays_keys(xpusim):
    stored = json.loads(SAMPLE.read_text())
    assert MarkSheet.model_validate(stored).model_dump() == stored
    printed = json.loads(xpusim("check", write("a.py", CONFLICTED), "--json", "-").out)
    assert printed["marks_version"] == stored["marks_version"] == 1
    assert printed["answers"][0].keys() == stored["answers"][0].keys()


def test_run_gives_the_whole_report_solved_or_not(xpusim):
    unsolved = xpusim("run", write("a.py", CONFLICTED), "--json", "report.json")
    report = reports.load("report.json")
    assert (unsolved.status, len(report.launches)) == (1, 1)
    assert [each.kind for each in report.findings] == ["unsolved"]
    assert "32-way bank conflict" in report.findings[0].message
    solved = xpusim("run", write("b.py", source("banks")))
    assert solved.status == 0
    assert "Solved: every mark passes" in solved.out


def test_a_notebooks_last_cell_shows_its_marks(xpusim):
    xpusim("puzzles", "class", "--notebooks", "--solutions")
    assert not list(Path("class").rglob("*.py"))
    for path, verdict in (("01_add", "Not solved yet"), ("solutions/01_add", "Solved")):
        statement, code, check = (
            "".join(cell["source"])
            for cell in json.loads(Path(f"class/{path}.ipynb").read_text())["cells"]
        )
        assert statement.startswith("# A")
        exec(code, namespace := {"__name__": "__main__"})
        assert f"<h2>{verdict}: add" in html.unescape(eval(check, namespace)._repr_html_())


def test_a_notebook_is_marked_from_its_file(xpusim):
    xpusim("puzzles", "class", "--notebooks", "--solutions")
    notebook = json.loads(Path("class/solutions/01_add.ipynb").read_text())
    notebook["cells"][2]["source"] = "%time 1\n!ls\nprint(puzzles.check('add', launch).solved)"
    solved = xpusim("check", write("a.ipynb", json.dumps(notebook)))
    assert solved.status == 0, solved.out
    assert "tl.store(out + i, a + b" in solved.out
    broken = xpusim("check", write("b.ipynb", json.dumps(notebook).replace("a + b", "a + c")))
    assert "Line 15 of b.ipynb, cell 2: NameError" in words(broken.out)


def test_a_solved_answers_page_opens_every_picture(xpusim, visit):
    xpusim("check", write("a.py", source("add")), "--html", "a.html")
    page = visit(Path("a.html").read_text())
    assert page.inner_text("#marks h2") == "Solved: add passes 5 of its 5 marks."
    assert page.locator("#source tr.touches:visible").count() == 3  # two loads and a store
