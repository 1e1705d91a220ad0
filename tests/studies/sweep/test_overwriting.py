"""A sweep's outputs never replace a file that one of its points reads."""

from pathlib import Path

import pytest

SCRIPT = """
def main(ctx, *, n: int):
    if n == 2:
        open("table").close()
    return ctx.random(n)
"""
JOB = ("job.py", "-d", "t4", "--vary", "n=1,2", "--workers", "1")


@pytest.fixture(autouse=True)
def _files(xpusim):
    Path("job.py").write_text(SCRIPT)
    Path("table").write_text("mine")


def assert_refused(outcome):
    assert (outcome.status, Path("table").read_text()) == (2, "mine")
    assert "table would overwrite an input" in outcome.err


@pytest.mark.parametrize("option", ["--out", "--html"])
def test_a_file_that_only_the_last_point_reads_is_kept(xpusim, option):
    assert_refused(xpusim("sweep", *JOB, option, "table"))
    assert sorted(path.name for path in Path().glob("table*")) == ["table"]


def test_it_is_kept_when_every_point_has_its_row(sweep):
    assert sweep(*JOB).status == 0
    assert_refused(sweep(*JOB, "--html", "table"))


def test_files_that_no_point_reads_are_replaced(sweep):
    for name in ("out.csv", "page.html"):
        Path(name).write_text("old")
    assert len(sweep(*JOB, "--html", "page.html").rows) == 2
    assert Path("out.old.csv").read_text() == "old"
    again = sweep(*JOB, "--html", "page.html")
    assert (again.status, len(again.rows), again.estimated) == (0, 2, [])
    Path("page.html").write_text("old")
    assert sweep(*JOB, "--html", "page.html").rows == again.rows


@pytest.mark.parametrize("option", ["--out", "--html"])
def test_a_point_may_read_the_result_that_is_replaced(sweep, option):
    Path("table").unlink()
    assert sweep("relu", "--shape", "x=4", option, "table", out=None).status == 0
    assert sweep(*JOB, option, "table", out=None).status == 0
    assert "t4" in Path("table").read_text()
