"""C++ programs on several cards: BKCL's values, and its findings instead of hangs."""

import re
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parent / "programs" / "collectives.cc"


def marked():
    """The (kind, line) of each mark, by the scenario that it is in."""
    found = {}
    for number, line in enumerate(PROGRAM.read_text().splitlines(), 1):
        if match := re.match(r"SCENARIO\((\w+)", line):
            marks = found[match[1]] = set()
        elif match := re.search(r"// finds ([\w-]+)", line):
            marks.add((match[1], number))
    return found


@pytest.mark.parametrize(("name", "expected"), marked().items())
def test_a_scenario_has_exactly_its_marked_findings(execute, name, expected):
    done = execute("-d", "kunlun-p800", "--cards", 4, PROGRAM, name)
    assert (done.findings, done.status) == (expected, bool(expected)), done.err
    assert ", in std::" not in done.err  # a thread's callers are the standard library's
    if name == "one_rank_has_another_count":
        ((_, line),) = expected
        message = done.report["findings"][0]["message"]
        assert re.search(
            rf"Ranks 0, 2, 3: .* 8 float32 .*:{line + 1}\.\nRank 1: .*:{line}\.", message
        )
