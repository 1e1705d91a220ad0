"""`xpusim llm`, and language models in sweeps and in validation."""

import csv
import json
from pathlib import Path

import pytest

from xpusim.reports.serving import ServingReport
from xpusim.runner import estimate_llm

CONFIG = {
    "model_type": "qwen2",
    "num_hidden_layers": 4,
    "hidden_size": 768,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "intermediate_size": 2048,
    "vocab_size": 4096,
    "max_position_embeddings": 2048,
}
SHORT = ("--input-len", 16, "--output-len", 4)


@pytest.fixture
def model(xpusim):
    folder = Path("<b>small")
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def rows_of(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_every_form_shows_the_same_report(xpusim, model):
    shown = xpusim("llm", model, "--cards", 2, *SHORT, "--json", "r.json", "--html", "r.html")
    report = estimate_llm(model, cards=2, input_len=16, output_len=4)
    assert ServingReport.model_validate_json(Path("r.json").read_text()) == report
    assert (shown.status, shown.out.strip()) == (0, str(report))
    assert "2,048 tokens, the model's limit" in shown.out
    assert "&lt;b&gt;small on 2 x h100-sxm" in Path("r.html").read_text()


def test_a_stored_report_is_shown_again(xpusim):
    shown = xpusim("report", Path(__file__).parent.parent / "formats" / "llm-1.json")
    assert shown.status == 0
    assert "llama-3.1-70b on 4 x h100-sxm" in shown.out


def test_a_model_that_does_not_fit_is_told_what_would(xpusim):
    outcome = xpusim("llm", "llama-3.1-70b", "--json", "-")
    assert (outcome.status, json.loads(outcome.out)["fits"]) == (1, False)
    assert "--cards 2, or with --precision" in " ".join(outcome.err.split())
    assert estimate_llm("llama-3.1-70b", cards=2, output_len=1).fits


def test_limits(xpusim, model):
    assert xpusim("llm", model, *SHORT, "--max-tpot", "1s").status == 0
    outcome = xpusim("llm", model, *SHORT, "--rate", 1, "--requests", 5, "--max-ttft", "1us")
    assert outcome.status == 1
    assert "p99 ttft is" in outcome.out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cards 8", "12 attention heads of <b>small do not divide among 8 cards. --cards 4, or"),
        ("--cards 6", "4 key-value heads"),
        ("--cards 6", "--cards 6 --pipeline-parallel 3"),
        ("--cards 3 --pipeline-parallel 2", "--cards 2 or 4, or --cards 3 --pipeline-parallel 3,"),
        ("--cards 10", "among 10 cards. --cards 4 would work"),
        ("--cards 12", "8 and 16"),
        ("--expert-parallel 2", "has no experts"),
        ("--cards 2 -d xeon-8380", "is a CPU"),
        ("--precision fp9", "Did you mean 'fp8'"),
        ("--software vlm", "Did you mean 'vllm'"),
        ("--batch 2 --rate 1", "keep one"),
        ("--batch 0", "from 1 to"),
        ("--rate nan", "give a number"),
        ("--input-len 1,024", "in digits"),
        ("--rate 1 --requests 200000 --input-len 100000", "raise --step-tokens"),
        ("--max-tpot 30", "without a unit"),
        ("--json <b>small/config.json", "config.json"),
    ],
)
def test_refusals(xpusim, model, options, words):
    outcome = xpusim("llm", model, *options.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err
    assert "Traceback" not in outcome.err


def test_a_sweep_names_the_cheapest_system_within_a_limit(xpusim):
    options = ["llama-3.1-8b", "-d", "l4", "-d", "h100-sxm", "--vary", "cards=1,2", "--workers", 1]
    options += ["--attr", "input_len=1", "--attr", "output_len=2", "--out", "s.csv"]
    options += ["--price", "l4=1", "--price", "h100-sxm=5"]
    # An L4 reads 15 GB of weights at 300 GB/s, in over 50 ms, and two take over 25 ms.
    for limit, status, words in [
        ("45ms", 0, "The cheapest, at 2, is l4, cards=2"),
        ("20ms", 0, "The cheapest, at 5, is h100-sxm, cards=1"),
        ("1ms", 1, "The nearest is h100-sxm, cards=2"),
    ]:
        outcome = xpusim("sweep", *options, "--max-tpot", limit)
        assert outcome.status == status
        assert words in " ".join(outcome.out.split())
    assert "Resuming with 4 of 4" in outcome.err
    alone = estimate_llm("llama-3.1-8b", "l4", cards=2, input_len=1, output_len=2)
    row = rows_of("s.csv")[1]
    assert (float(row["tpot_us"]), row["watts"]) == (alone.tpot_us, "144")


def test_a_sweep_gives_the_notes_of_the_point_that_it_names(xpusim):
    options = ["llama-2-7b", "-d", "h100-sxm", "--attr", "input_len=5000", "--workers", 1]
    shown = " ".join(xpusim("sweep", *options, "--max-tpot", "1s").out.split())
    assert shown.count("the model allows 4,096; a server would refuse it") == 1


def test_a_server_that_falls_behind_meets_no_limit(xpusim, model):
    """Its later tokens are quick enough, but its queue grows without end."""
    options = {"input_len": 2000, "output_len": 2, "requests": 60}
    flags = [each for k, v in options.items() for each in (f"--{k.replace('_', '-')}", v)]
    assert xpusim("llm", model, *flags, "--rate", 10**5, "--max-tpot", "1s").status == 1
    attrs = [each for k, v in options.items() for each in ("--attr", f"{k}={v}")]
    attrs += ["--vary", "rate=1,100000", "--vary", "cards=1,8", "--price", "h100-sxm=1"]
    outcome = xpusim("sweep", model, *attrs, "--max-tpot", "1s", "--workers", 1, "--out", "s.csv")
    assert "1 of 4 points meets" in outcome.out
    found = [(row["status"], row["price"]) for row in rows_of("s.csv")]
    assert found == [("ok", "1"), ("error", ""), ("overloaded", "1"), ("error", "")]


def test_a_card_that_is_slow_in_bfloat16_says_so(xpusim, model):
    assert "try --precision float16" in estimate_llm(model, "kunlun-p800", output_len=1).notes[0]
    assert estimate_llm(model, "kunlun-p800", output_len=1, precision="float16").notes == []


def test_validation_takes_unknown_models_and_software(xpusim):
    Path("llm_models.csv").write_text(
        "model,family,layers,hidden,heads,kv_heads,ffn,gated,vocab\n"
        "small,novel,4,768,12,4,2048,1,4096\n"
    )
    Path("config.json").write_text(json.dumps(CONFIG))
    Path("runs.csv").write_text(
        "source,device,dtype,software,model,mode,cards,concurrency,input_len,output_len,"
        "ttft_us,tpot_us,latency_us\n"
        "mine,l4,bfloat16,novel-2.0,small,server,1,2,16,4,9000,700,\n"
        "mine,l4,bfloat16,sglang-0.6,small,batch,2,2,16,4,,,9000\n"
        "mine,l4,bfloat16,vllm,absent,batch,1,2,16,4,,,9000\n"
    )
    outcome = xpusim("validate", "runs.csv", "--predictions", "out")
    assert outcome.status == 0
    assert "Not predicted: 1 row" in outcome.out + outcome.err
    server, batch, absent = rows_of("out/runs.csv")
    lengths = {"input_len": 16, "output_len": 4}
    served = estimate_llm("config.json", "l4", concurrency=2, **lengths)
    batched = estimate_llm("config.json", "l4", batch=2, cards=2, software="sglang", **lengths)
    assert float(server["predicted_tpot_us"]) == served.tpot_us
    assert float(server["predicted_ttft_us"]) == served.ttft_us
    assert (float(batch["predicted_us"]), absent["predicted_us"]) == (batched.latency_us, "")


def test_a_sample_of_the_measured_runs_is_within_its_targets(xpusim, shared):
    header, *lines = (shared / "measurements/more/llm_serving.csv").read_text().splitlines()
    Path("some.csv").write_text("\n".join([header, *[n for n in lines if ",16," in n][::25]]))
    assert xpusim("validate", "some.csv", "--predictions", "out").status == 0
    for measured, predicted in (("tpot_us", "predicted_tpot_us"), ("latency_us", "predicted_us")):
        rows = [row for row in rows_of("out/some.csv") if row[measured]]
        errors = sorted(abs(float(row[predicted]) / float(row[measured]) - 1) for row in rows)
        assert errors[len(errors) // 2] < 0.1
