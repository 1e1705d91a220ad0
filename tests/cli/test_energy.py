"""Energy in each form of a report, and in budgets, comparisons, sweeps and scores."""

import csv
import json
from itertools import pairwise
from pathlib import Path

import pytest

JOB = ("matmul", "-d", "t4", "--shape", "x=2048x2048:float16", "--shape", "y=2048x2048")
RELEASED = Path(__file__).parent.parent / "formats" / "report-1-kernel.json"


def rows_of(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_every_form_has_the_same_joules(xpusim):
    forms = ("--json", "r.json", "--csv", "r.csv", "--trace", "t.json", "--html", "r.html")
    outcome = xpusim("estimate", *JOB, "--power-limit", "40W", *forms)
    assert "of 40 W" in outcome.out
    assert "the power limit adds" in outcome.out
    report = json.loads(Path("r.json").read_text())
    joules = report["energy"]["joules"]
    assert joules == pytest.approx(40 * report["latency_us"] * 1e-6, rel=0.01)
    assert float(rows_of("r.csv")[0]["joules"]) == pytest.approx(joules)
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    steps = pairwise(each for each in events if each["name"] == "power")
    area = sum(a["args"]["W"] * (b["ts"] - a["ts"]) * 1e-6 for a, b in steps)
    assert area == pytest.approx(joules, rel=1e-3)
    assert 'id="energy"' in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("budget", "status"), [("1MJ", 0), ("1mJ", 1), ("0.1 Wh", 0), ("5", 2), ("5W", 2), ("-1J", 2)]
)
def test_a_budget_for_energy(xpusim, budget, status):
    assert xpusim("estimate", *JOB, f"--max-energy={budget}").status == status


def test_a_comparison_has_energy_only_if_both_reports_do(xpusim):
    xpusim("estimate", *JOB, "--json", "a.json")
    xpusim("estimate", *JOB, "--set", "energy.idle=5W", "--set", "power=20W", "--json", "b.json")
    assert "mean power" in xpusim("compare", "a.json", "b.json").out
    old = xpusim("compare", RELEASED, "a.json")
    assert old.status == 0
    assert "mean power" not in old.out


def test_a_sweep_of_the_limit(xpusim):
    assert xpusim("sweep", *JOB, "--vary", "power=30W,70W", "--out", "s.csv").status == 0
    low, high = rows_of("s.csv")
    assert float(low["latency_us"]) > float(high["latency_us"])
    assert float(low["mean_watts"]) == pytest.approx(30, rel=0.01)
    assert float(low["joules"]) == pytest.approx(30e-6 * float(low["latency_us"]), rel=0.01)


def test_watts_are_predicted_without_the_measurements(xpusim):
    header = "source,device,dtype,op,m,n,k,power_limit_w,latency_us,watts\n"
    row = "mine,h100-sxm,bfloat16,{},8192,8192,8192,{},{},{}\n"
    cells = [("gemm", 400, 1, 200), ("gemm", 400, "", ""), ("fft", 400, 1, 1), ("gemm", "x", 1, 1)]
    Path("p.csv").write_text(header + "".join(row.format(*each) for each in cells))
    outcome = xpusim("validate", "p.csv", "--predictions", "out")
    first, second, *unknown = (each["predicted_watts"] for each in rows_of("out/p.csv"))
    assert first == second
    assert float(first) == pytest.approx(400, rel=0.01)
    assert unknown == ["", ""]
    assert "Not predicted: 2 rows" in outcome.out + outcome.err


def test_an_epoch_is_scored_by_its_watts_and_its_slowdown(xpusim):
    pytest.importorskip("torch")
    header = "source,device,dtype,task,model,dataset,optimizer,batch,power_limit_w,latency_us,watts"
    row = "\nzeus,v100-pcie,unknown,train_epoch,shufflenetv2,{},adadelta,2048,{},1e7,100"
    jobs = [("cifar100", 100), ("cifar100", 250), ("librispeech", 100)]
    Path("e.csv").write_text(header + "".join(row.format(*each) for each in jobs))
    assert "limit" in xpusim("validate", "e.csv", "--predictions", "out").out
    low, high, unknown = rows_of("out/e.csv")
    assert 90 < float(low["predicted_watts"]) <= 100 < float(high["predicted_watts"])
    assert float(low["predicted_us"]) > 1.2 * float(high["predicted_us"])
    assert unknown["predicted_watts"] == ""


def test_energy_says_when_it_leaves_cards_out(xpusim):
    script = Path(__file__).parents[2] / "examples" / "systems" / "data_parallel.py"
    whole = xpusim("estimate", script, "-d", "h100-sxm", "--cards", "4", "--json", "r.json")
    assert "over 4 devices" in whole.out
    assert "of the 4 cards" not in whole.out
    report = json.loads(Path("r.json").read_text())
    report["system"]["cards"] = 64
    Path("r.json").write_text(json.dumps(report))
    assert "J on 4 of the 64 cards" in xpusim("report", "r.json", "--html", "r.html").out
    assert "on 4 of the 64 cards" in Path("r.html").read_text()
