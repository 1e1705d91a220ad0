"""Whatever else writes to a results file, no row is lost."""

from pathlib import Path

JOB = ("softmax", "--shape", "x={m}x4096", "-d", "t4")


def test_a_second_sweep_is_refused_by_any_name_of_the_file(gated, sweep):
    process = gated.start("--workers", "1")
    gated.until(lambda: gated.waiting() and len(gated.saved()) == 3)
    Path("link.csv").symlink_to("out.csv")
    Path("here").symlink_to(".")
    for name in ("out.csv", "link.csv", "here/out.csv", gated.out):
        outcome = sweep(*JOB, "--vary", "m=1,2", out=name)
        assert (outcome.status, outcome.estimated) == (2, [])
        assert f"Another sweep is writing {name};" in outcome.err
    assert sweep(*JOB, "--vary", "m=1,2", out="other.csv").status == 0
    gated.open()
    assert process.wait(120) == 0, gated.said()
    assert gated.out.read_bytes() == gated.whole
    assert not [*Path().glob("*.lock"), *Path().glob("*.old*")]


def test_a_killed_sweep_holds_no_lock_even_before_its_workers_end(gated, sweep):
    process = gated.start("--workers", "1")
    gated.until(gated.waiting)
    children = process.children(recursive=True)
    try:
        for child in children:
            child.suspend()
        process.kill()
        process.wait()
        gated.open()
        assert sweep(*gated.arguments).status == 0
    finally:
        for child in children:
            child.kill()
    assert gated.out.read_bytes() == gated.whole
    assert not list(Path().glob("*.lock"))


def test_what_another_program_writes_meanwhile_is_set_aside(sweep):
    Path("job.py").write_text(
        "def main(ctx, *, n: int):\n"
        "    with open('out.csv', 'a') as file: file.write('theirs\\n' * (n == 3))\n"
        "    return ctx.random(n)"
    )
    outcome = sweep("job.py", "-d", "t4", "--vary", "n=1,2,3,4", "--workers", 1)
    assert [row["n"] for row in outcome.rows] == ["1", "2", "3", "4"]
    assert "theirs\n" in Path("out.old.csv").read_text()
    assert "kept as out.old.csv" in outcome.err


def test_each_narrower_sweep_has_its_own_backup(sweep):
    earlier = []
    for values in ("m=1,2,3", "m=1,2", "m=1", "m=9"):
        sweep(*JOB, "--vary", values)
        earlier.append(Path("out.csv").read_bytes())
    names = ("out.old.csv", "out.old1.csv", "out.old2.csv", "out.csv")
    assert [Path(name).read_bytes() for name in names] == earlier
    assert len(set(earlier)) == 4
