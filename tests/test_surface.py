"""The public surface is as recorded and keeps each release's, and what they stored still opens."""

import csv
import json
import runpy
from pathlib import Path

import pytest

from xpusim import configs, reports
from xpusim.studies.sweep.definition import read_sweep

ROOT = Path(__file__).parent.parent
FORMATS = Path(__file__).parent / "formats"
RELEASED = sorted((Path(__file__).parent / "released").glob("surface-*.txt"))


@pytest.fixture(scope="module")
def surface():
    return runpy.run_path(str(ROOT / "scripts" / "surface.py"))


@pytest.mark.parametrize("name", ["api.md", "glossary.md", "primitives.md", "surface.txt"])
def test_the_surface_is_as_recorded(surface, name):
    path, render = next(each for each in surface["FILES"].items() if each[0].name == name)
    hint = "If the change only adds to the surface, run `python scripts/surface.py`."
    assert render().splitlines() == path.read_text(encoding="utf-8").splitlines(), hint


@pytest.fixture(scope="module")
def breaks():
    return runpy.run_path(str(ROOT / "scripts" / "compatibility.py"))["breaks"]


def test_no_release_is_broken(surface, breaks):
    assert RELEASED
    present = surface["snapshot"]()
    for path in RELEASED:
        assert breaks(path.read_text(encoding="utf-8"), present) == [], f"Since {path.name}"


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.name)
def test_the_loss_of_any_released_line_would_show(breaks, path):
    lines = path.read_text(encoding="utf-8").splitlines()
    assert [line for line in lines if not breaks(line, "")] == []
    # No line stands in for another.
    assert len(breaks("\n".join(lines), "")) == sum(len(breaks(line, "")) for line in lines)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("xpusim.a: f(x)", "xpusim.a: g()\nxpusim.a: f(x, y=1, *more, z=2, **options)"),
        ("xpusim.a: f(x, y)", "xpusim.a: f(x, y=1)"),
        ("xpusim.a: f(x, *, y, z=(1, 1))", "xpusim.a: f(x, y, z=(1, 1))"),
        ("xpusim.a: f(*, y=1, z=2)", "xpusim.a: f(*, z=2, w=0, y=1)"),
        ("xpusim.a: f(x, **options)", "xpusim.a: f(x, *, seed=0, **options)"),
        ("xpusim.a: C", "xpusim.a: C(x)"),
        ("xpusim.a: A`, `C", "xpusim.a: A`, `B`, `C"),
        ("xpusim run -d", "xpusim run -d --device"),
        ("operator a(ctx, x) -> out", "operator b/a(ctx, x, *, k=-inf) -> out"),
        ("report R: a b", "report R: b c a"),
        ("values of xpusim.a.E: A=1", "values of xpusim.a.E: A=1 B=2"),
        ("sweep columns: a b", "sweep columns: a c b"),
    ],
)
def test_an_addition_is_compatible(breaks, old, new):
    assert breaks(old, new) == []


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("xpusim.a: f(x)", "xpusim.b: f(x)", "xpusim.a: f is gone"),
        ("xpusim.a: C.f(x)", "xpusim.a: C(x)", "C.f is gone"),
        ("xpusim.a: f(x)", "xpusim.a: f", "no longer be called"),
        ("xpusim.a: f(x)", "xpusim.a: f(y)", "x is gone"),
        ("xpusim.a: f(*, y=1)", "xpusim.a: f(**options)", "y is gone"),
        ("xpusim.a: f(x, y)", "xpusim.a: f(y, x)", "by position"),
        ("xpusim.a: f(x, y=1)", "xpusim.a: f(x, z=1, y=1)", "by position"),
        ("xpusim.a: f(x, y=1)", "xpusim.a: f(x, *, y=1)", "by position"),
        ("xpusim.a: f(x, *rest)", "xpusim.a: f(x, y=1, *rest)", "by position"),
        ("xpusim.a: f(x=None)", "xpusim.a: f(x)", "had the default None, and has none"),
        ("xpusim.a: f(*, x=(1, 1))", "xpusim.a: f(*, x=(1, 2))", "had the default (1, 1)"),
        ("xpusim.a: f(x=0)", "xpusim.a: f(x=False)", "had the default 0"),
        ("xpusim.a: f(x)", "xpusim.a: f(x, y)", "y is new, and required"),
        ("xpusim.a: f(x)", "xpusim.a: f(x, *, y)", "y is new, and required"),
        ("xpusim.a: f(**options)", "xpusim.a: f()", "any number"),
        ("xpusim.a: f(*views)", "xpusim.a: f()", "any number"),
        ("xpusim.a: int8`, `uint8", "xpusim.a: uint8", "xpusim.a: int8 is gone"),
        ("xpusim run -d --device", "xpusim run --device\nxpusim sweep -d", "run -d is gone"),
        ("command compare(before, after)", "command compare(after, before)", "by position"),
        ("operator a/b(x) -> out", "operator a(x) -> out", "operator b is gone"),
        ("operator a(x) -> out", "operator a(x) -> out index", "outputs"),
        ("operator a(x) -> out index", "operator a(x) -> index out", "outputs"),
        ("report R: a b", "report R: a\nreport S: b", "report R: b is gone"),
        ("spec gpu: sm.tail", "spec xpu: sm.tail", "sm.tail is gone"),
        ("devices: l4 l40s", "devices: l40s", "l4 is gone"),
        ("values of xpusim.a.E: A=1", "values of xpusim.a.E: A=10", "A=1 is gone"),
        ("sweep columns: a b", "sweep columns: b a", "another order"),
    ],
)
def test_a_break_is_found(breaks, old, new, said):
    assert said in "\n".join(breaks(old, new))


def test_the_reference_has_every_option(surface):
    options = surface["Options"].__optional_keys__
    assert [name for name in options if f"`{name}" not in surface["INTRODUCTION"]] == []


def holds(loaded, stored):
    """Whether all that was stored is there; later releases may add keys."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


@pytest.mark.parametrize("path", sorted(FORMATS.glob("report-*.json")), ids=lambda path: path.name)
def test_a_stored_report_opens_whole(path, xpusim):
    assert holds(json.loads(reports.load(path).to_json()), json.loads(path.read_text()))
    forms = ("--html", "r.html", "--trace", "r.json", "--csv", "r.csv", "--explain")
    assert xpusim("report", path, *forms).status == 0
    assert xpusim("compare", path, path, "--fail-above", "0%").status == 0


def test_a_stored_spec_opens():
    spec = configs.load_spec(FORMATS / "spec-1.toml")
    assert (spec.name, spec.l3.size, spec.gm.bandwidth) == ("spec-1", 16 * 2**20, 800e9)
    assert spec.origin("gm.bandwidth").basis == "sourced"


def test_stored_measurements_open(xpusim, tmp_path):
    assert xpusim("validate", FORMATS / "measurements.csv", "--predictions", "out").status == 0
    rows = list(csv.DictReader((tmp_path / "out" / "measurements.csv").read_text().splitlines()))
    assert [(row["m"], float(row["predicted_us"]) > 0) for row in rows] == [
        ("4096", True),
        ("16", True),
    ]


def test_a_stored_sweep_runs_and_its_stored_results_are_not_lost(xpusim, tmp_path):
    sweep = read_sweep(FORMATS / "sweep-1.toml")
    assert (sweep.target, sweep.vary["m"]) == ("matmul", ["64", "512"])
    stored = (FORMATS / "sweep-results-1.csv").read_bytes()
    (tmp_path / "out.csv").write_bytes(stored)
    assert xpusim("sweep", FORMATS / "sweep-1.toml", "--out", "out.csv").status == 0
    # They are resumed from, or if the model has since changed, set aside whole.
    assert stored in [path.read_bytes() for path in tmp_path.glob("out*.csv")]
    old, new = (
        list(csv.DictReader(text.decode().splitlines()))
        for text in (stored, (tmp_path / "out.csv").read_bytes())
    )
    assert old[0].keys() <= new[0].keys()
    assert [(row["device"], row["m"]) for row in old] == [(row["device"], row["m"]) for row in new]
