"""A finding shows each party's source and call chain, and which launches they are."""

import json
from pathlib import Path

import pytest

from xpusim import devices, kernels, reports, runner
from xpusim.memory.origins import Site

FAULTS = Path(__file__).parents[2] / "examples" / "faults"


def first_finding(name):
    report = runner.run(FAULTS / name).report
    return report, report.findings[0]


def lines_of(party):
    """Its role, its line's number and those of its callers."""
    places = [party.location, *party.call_chain]
    return party.role, *(int(each.partition(".py:")[2].split(",")[0]) for each in places)


def test_a_race_names_both_calls_and_the_release_between_them():
    report, finding = first_finding("scratch_race.py")
    assert list(map(lines_of, finding.parties)) == [
        ("at", 12, 22),
        ("races with", 12, 20),
        ("released", 10, 20),
        ("allocated", 11, 22),
    ]
    later, earlier = (report.launches[each.launch_index] for each in finding.parties[:2])
    assert [(each.name, each.stream) for each in (earlier, later)] == [
        ("findmax", "stream0"),
        ("findmax", "side"),
    ]
    for view in (str(report), report.to_html()):
        assert "with ctx.guard() as guard:" in view
    assert "keys = quantise(ctx, keys)" in report.to_html()


def test_the_rival_is_the_launch_that_used_that_buffer():
    ctx = devices.create("t4", checks="collect")
    tensors = [kernels.call(ctx, "relu", ctx.random(64, seed=seed)) for seed in range(3)]
    with ctx.on(ctx.stream("side")):
        kernels.call(ctx, "relu", tensors[1])
    parties = reports.summarize(ctx).findings[0].parties
    assert [each.launch_index for each in parties[:2]] == [3, 1]


@pytest.mark.parametrize(
    ("name", "line", "is_inner"),
    [("use_after_guard.py", 11, False), ("outer_guard_inside_inner.py", 12, True)],
)
def test_a_release_is_the_end_of_its_block_and_the_hint_fits(name, line, is_inner):
    _, finding = first_finding(name)
    release = finding.parties[-1]
    assert lines_of(release) == ("released", line)
    assert "`with` block that starts here" in release.what
    assert ("inner" in finding.hint) == ("inner" in release.what) == is_inner


def test_a_kernels_race_has_the_other_line_and_the_launch():
    _, finding = first_finding("tile_transpose_barrier.py")
    assert list(map(lines_of, finding.parties)) == [("at", 13, 18), ("races with", 12)]


def test_each_rank_of_a_collective_has_its_line():
    _, finding = first_finding("collective_order.py")
    assert [(each.what, lines_of(each)[1]) for each in finding.parties] == [
        ("broadcast on rank 0", 11),
        ("all_reduce on ranks 1-3", 12),
    ]


def test_one_line_of_python_is_one_finding_whoever_calls_it():
    ctx = devices.create("t4", checks="collect")

    def read_unwritten():
        kernels.call(ctx, "relu", ctx.empty(8))

    read_unwritten()
    read_unwritten()
    (finding,) = ctx.checks.findings
    assert finding.count == 2
    assert finding.location == Site(__file__, read_unwritten.__code__.co_firstlineno + 1)


def test_a_report_without_parties_still_shows_its_lines(tmp_path):
    stored = json.loads(first_finding("use_after_guard.py")[0].to_json())
    del stored["findings"][0]["parties"]
    (tmp_path / "old.json").write_text(json.dumps(stored))
    parties = reports.load(tmp_path / "old.json").findings[0].all_parties()
    assert list(map(lines_of, parties)) == [("at", 14), ("allocated", 12), ("released", 11)]
