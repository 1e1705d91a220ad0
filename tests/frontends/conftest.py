"""Running programs under `xpusim exec`, with what they print at the level of descriptors."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from xpusim.cli import main


@dataclass
class Executed:
    status: int
    out: str
    err: str
    report: dict | None

    @property
    def findings(self):
        """The kind and the line of each."""
        return {(f["kind"], int(f["location"].rpartition(":")[2])) for f in self.report["findings"]}


@pytest.fixture
def execute(compiler, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        saved = Path("report.json")
        saved.unlink(missing_ok=True)
        with pytest.raises(SystemExit) as stop:
            main(["exec", "--json", str(saved), *map(str, arguments)])
        report = json.loads(saved.read_text()) if saved.exists() else None
        return Executed(stop.value.code or 0, *capfd.readouterr(), report)

    return run
