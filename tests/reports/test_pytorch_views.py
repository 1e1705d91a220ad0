"""The views of a PyTorch report. They need no torch, as they read a stored one.

Its script takes two steps of SGD with momentum on a 512x512 weight, and reads the loss at line 10.
"""

import json
from pathlib import Path

from sample_reports import pytorch_sample

from xpusim.reports.comparison import compare
from xpusim.reports.page.charts import distinct_launches


def test_holders_fit_80_columns_with_short_paths():
    report = pytorch_sample()
    own, installed, deep = report.pytorch.memory.holders[:3]
    own.location = str(Path.cwd() / "nets" / "gpt.py:88")
    installed.location = "/env/site-packages/transformers/models/llama/modeling_llama.py:471"
    deep.module = "LlamaForCausalLM.model.language_model.layers.*.self_attn.q_proj"
    lines = str(report).splitlines()
    assert max(map(len, lines)) <= 80
    starts = {line.split()[0] for line in lines if line}
    assert {"nets/gpt.py:88", "transformers/models/llama/modeling_llama.py:471"} <= starts
    assert "...language_model.layers.*.self_attn.q_proj" in starts


def test_a_modules_name_stays_text_in_the_terminal():
    report = pytorch_sample()
    report.pytorch.memory.holders[0].module = "[bold]x[/bold]\x1b"
    assert "[bold]x[/bold]\N{REPLACEMENT CHARACTER}" in str(report)


def test_the_trace_has_phases_and_modules():
    report = pytorch_sample()
    trace = json.loads(report.to_trace())
    slices = {
        kind: [each for each in trace["traceEvents"] if each.get("cat") == kind]
        for kind in ("phase", "module", "launch")
    }
    assert [each["name"] for each in slices["phase"]] == ["forward", "backward", "optimiser"] * 2
    assert [each["name"][-1] for each in slices["module"]] == list("0110" * 2)
    product = next(each for each in slices["launch"] if each["name"] == "aten::mm")
    assert [product["args"][key] for key in ("layer", "location", "step_phase")] == [
        "Sequential.0",
        "train.py:9",
        "forward",
    ]
    assert (product["ts"], product["dur"]) == (
        slices["module"][0]["ts"],
        slices["module"][0]["dur"],
    )
    assert trace["otherData"]["pytorch"]["steps"] == 2


def test_a_repeated_launch_is_drawn_once():
    report = pytorch_sample()
    distinct = distinct_launches(report)
    report.launches *= 3
    assert distinct_launches(report) == distinct


def test_a_slower_step_or_more_reserved_memory_is_a_regression():
    before, after = pytorch_sample(), pytorch_sample()
    assert compare(before, after, 0).caveat == ""
    after.pytorch.steady_step.latency_us *= 1.25
    after.pytorch.first_step.latency_us *= 2
    after.pytorch.memory.reserved_peak_bytes *= 2
    after.pytorch.steps = 7
    result = compare(before, after, 0.05)
    assert result.verdict == "Regression above 5%: steady step +25.0%, reserved peak +100.0%."
    assert "of 2 steps and B's of 7" in result.caveat
    totals = {each.name: each.before for each in result.totals}
    assert totals["of which weights"] == totals["of which optimiser state"] == 512 * 512 * 4
    before.pytorch.steady_step = None
    assert [each.name for each in compare(before, after, 0.05).regressions] == ["reserved peak"]
