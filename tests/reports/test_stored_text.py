"""Any text in a stored report stays text, in every field and view."""

import json

import pytest
from sample_reports import sample

from xpusim import reports, runner
from xpusim.devices import ResourceExhausted
from xpusim.reports import comparison, comparison_views, terminal
from xpusim.reports.console import make_console

MARK = "[/x]<q7>\x1b"
# Fields with a fixed set of values, and the levels that other fields refer to.
FIXED = {"basis", "latency_basis", "phase", "severity", "level", "gm", "l3", "l2", "waves"}
FIXED |= {"priced_by"}
TABLES = {"overrides", "staging_us", "operations", "unit_us", "plan", "outputs", "inputs"}


def marked(value, key=""):
    if key in ("accesses", "problems") and isinstance(value, dict):
        return value | {name: value[name] + MARK for name in {"array", "why", "remedy"} & {*value}}
    if isinstance(value, dict):
        return {
            name + MARK * (key in TABLES and name not in FIXED): marked(item, name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [marked(item, key) for item in value]
    return value + MARK if isinstance(value, str) and key not in FIXED else value


def out_of_memory():
    with pytest.raises(ResourceExhausted) as stop:
        runner.estimate(lambda ctx: [ctx.empty(8), ctx.empty(2**40)], "t4")
    return stop.value.report


@pytest.mark.parametrize("name", ["long", "resnet", "tiles", "race", "streams", "full"])
def test_markup_in_every_field(name, tmp_path):
    clean = out_of_memory() if name == "full" else sample(name)
    (tmp_path / "r.json").write_text(json.dumps(marked(json.loads(clean.to_json()))))
    report = reports.load(tmp_path / "r.json")
    changes = comparison.compare(clean, report, 0.05)
    console = make_console()
    console.begin_capture()
    console.print(terminal.render(report, explain=True), comparison_views.in_terminal(changes))
    for text in (str(report), console.end_capture()):
        assert "[/x]<q7>" in text
        assert "<q7>\x1b" not in text
    assert "<q7>" not in report.to_html() + comparison_views.as_html(changes)
