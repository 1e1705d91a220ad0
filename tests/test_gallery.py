"""Each fault of the gallery is found at its marked line, and each mended twin is clean."""

import json
from pathlib import Path

import pytest

from xpusim.devices import Finding, Kind

GALLERY = Path(__file__).parent.parent / "examples" / "faults"
FAULTS = sorted(GALLERY.glob("*.py"))
NEED_VALUES = {Kind.WRONG_RESULT, Kind.INT16_SATURATION, Kind.QUANTIZATION_LOSS, Kind.NON_FINITE}

every_fault = pytest.mark.parametrize("script", FAULTS, ids=lambda script: script.stem)


def device_of(script):
    first_line = script.read_text().splitlines()[0]
    assert first_line.startswith("# device: ")
    return first_line.removeprefix("# device: ")


def marks(script):
    """The (kind, line, program) of each comment `# fault: KIND, KIND in program X, Y`."""
    found = set()
    for number, line in enumerate(script.read_text().splitlines(), 1):
        if " fault: " in line:
            kinds, _, ids = line.partition(" fault: ")[2].partition(" in program ")
            program = tuple(int(each) for each in ids.split(", ") if each)
            found |= {
                (Kind(kind), f"{script.name}:{number}", program) for kind in kinds.split(", ")
            }
    return found


def has_errors(marked):
    return any(Finding(kind, "").severity == "error" for kind, *_ in marked)


def check(xpusim, command, script):
    """The exit status, and the (kind, line, program) of the findings."""
    outcome = xpusim(command, script, "-d", device_of(script), "--json", "-")
    assert outcome.out, outcome.err
    return outcome.status, {
        (Kind(f["kind"]), Path(f["location"]).name, tuple(f["program"] or ()))
        for f in json.loads(outcome.out)["findings"]
    }


@every_fault
def test_run_finds_the_marked_faults(script, xpusim):
    status, found = check(xpusim, "run", script)
    assert status == has_errors(marks(script))
    assert marks(script)
    assert marks(script) <= found
    if script.name.startswith("tile_"):  # one bug does not bury itself in other errors
        assert {each for each in found if each[0] is not Kind.NON_FINITE} == marks(script)


@every_fault
def test_estimate_finds_those_that_need_no_values(script, xpusim):
    expected = {mark for mark in marks(script) if mark[0] not in NEED_VALUES}
    status, found = check(xpusim, "estimate", script)
    assert status == has_errors(expected)
    assert expected <= found
    assert not {kind for kind, *_ in found} & NEED_VALUES


@every_fault
@pytest.mark.parametrize("command", ["run", "estimate"])
def test_the_twin_is_clean(command, script, xpusim):
    twin = GALLERY / "fixed" / script.name
    assert device_of(twin) == device_of(script)
    assert not marks(twin)
    assert check(xpusim, command, twin) == (0, set())


def test_every_twin_has_a_fault():
    assert {twin.name for twin in GALLERY.glob("fixed/*.py")} == {script.name for script in FAULTS}


def test_every_kind_is_shown():
    programs = [*FAULTS, *GALLERY.parent.glob("cpp/*.cc")]
    programs += GALLERY.parent.glob("triton/faults/*.py")
    assert {kind for script in programs for kind, *_ in marks(script)} == set(Kind)
