"""The public surface is what was recorded, and what earlier releases stored still opens."""

import csv
import json
import runpy
from pathlib import Path

import pytest

from xpusim import configs, reports
from xpusim.studies.sweep.definition import read_sweep

ROOT = Path(__file__).parent.parent
FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(scope="module")
def surface():
    return runpy.run_path(str(ROOT / "scripts" / "surface.py"))


@pytest.mark.parametrize("name", ["api.md", "surface.txt"])
def test_the_surface_is_as_recorded(surface, name):
    path, render = next(each for each in surface["FILES"].items() if each[0].name == name)
    hint = "If the change only adds to the surface, run `python scripts/surface.py`."
    assert render().splitlines() == path.read_text(encoding="utf-8").splitlines(), hint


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
