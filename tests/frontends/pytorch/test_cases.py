"""Other people's programs: outside scripts, Hugging Face's Trainer, and twelve architectures."""

import json
import runpy

import pytest

from xpusim import runner

torch = pytest.importorskip("torch")
SCRIPTS = ["autocast_accumulate", "cnn_channels_last", "gpt_sdpa", "mlp_sgd", "moe_topk"]
# These libraries warn of their own and of torch's deprecations.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def run(path, checks="collect"):
    with runner.VirtualCard(checks=checks) as card:
        runpy.run_path(str(path), run_name="__main__")
    return card.report()


@pytest.mark.parametrize("name", [*SCRIPTS, "hf_llama_generate"])
def test_a_script_prints_what_it_does_on_the_cpu(name, shared, capsys, request, monkeypatch):
    if name.startswith("hf_"):
        request.getfixturevalue("transformers")
    for setting in ("allow_tf32", "benchmark"):  # a script sets them
        monkeypatch.setattr(torch.backends.cudnn, setting, getattr(torch.backends.cudnn, setting))
    report = run(shared / "torch-cases" / f"{name}.py")
    expected = json.loads((shared / "torch-cases" / "expected.json").read_text())[name]
    printed = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert printed == pytest.approx(expected, rel=2e-2 if "autocast" in name else 1e-4)
    assert (report.findings, report.pytorch.unknown_operators) == ([], [])


@pytest.mark.parametrize("name", ["embedding_out_of_range", "read_empty", "side_stream_no_wait"])
def test_a_fault_is_found_at_its_mark(name, shared):
    fault = shared / "torch-cases" / "faults" / f"{name}.py"
    (line,) = (n for n, text in enumerate(fault.read_text().splitlines(), 1) if "# BUG" in text)
    with runner.VirtualCard(checks="collect") as card:
        try:
            runpy.run_path(str(fault))
        except torch.AcceleratorError:
            assert name == "embedding_out_of_range"
    assert [each.location for each in card.report().findings] == [f"{fault}:{line}"]
    assert run(fault.parent / "fixed" / fault.name).findings == []


TRAINER = """
    import sys, torch
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
    from accelerate.state import AcceleratorState
    def train(**options):
        AcceleratorState._reset_state(True)
        torch.manual_seed(0)
        sizes = dict(hidden_size=32, intermediate_size=64, num_attention_heads=2)
        model = LlamaForCausalLM(LlamaConfig(vocab_size=64, num_hidden_layers=1, **sizes))
        data = [{"input_ids": x, "labels": x} for x in torch.randint(64, (16, 12))]
        arguments = TrainingArguments("out", max_steps=3, learning_rate=0.01, **options)
        loss = Trainer(model, arguments, train_dataset=data).train().training_loss
        print("result", model.device, loss)
    train()
    train(use_cpu=True)
"""


def test_a_trainer_finds_the_card_and_learns_as_on_the_cpu(script, transformers):
    pytest.importorskip("accelerate")
    done = script(TRAINER)
    card, cpu = (line.split()[1:] for line in done.out.splitlines() if line.startswith("result"))
    assert (done.status, done.findings, card[0], cpu[0]) == (0, set(), "cuda:0", "cpu")
    assert float(card[1]) == pytest.approx(float(cpu[1]), rel=1e-5)
    assert done.report["pytorch"]["steps"] == 3
    lines = {
        (e["location"], e["library_line"] or "")
        for e in done.report["pytorch"]["memory"]["holders"]
    }
    assert any(own == "script.py:11" and "modeling_llama.py:" in inner for own, inner in lines)


DECODER = {
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
}
ARCHITECTURES = {
    "LlamaForCausalLM": DECODER,
    "GPT2LMHeadModel": {"n_layer": 2},
    "BertForMaskedLM": {"num_hidden_layers": 2},
    "T5ForConditionalGeneration": {"num_layers": 2, "decoder_start_token_id": 0},
    "Gemma2ForCausalLM": DECODER,
    "MambaForCausalLM": {"num_hidden_layers": 1},
    "MixtralForCausalLM": DECODER,
    "WhisperForConditionalGeneration": {"encoder_layers": 1, "decoder_layers": 1},
    "ViTForImageClassification": {"num_hidden_layers": 2},
    "ResNetForImageClassification": {"depths": [1, 1, 1, 1]},
    "ConvNextForImageClassification": {"depths": [1, 1, 1, 1], "drop_path_rate": 0.1},
    "SwinForImageClassification": {"depths": [2, 1, 1, 1]},
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_training_step_runs_from_shapes(name, transformers):
    kind = getattr(transformers, name)
    with runner.VirtualCard("h100-sxm", values=False) as card:
        model = kind(kind.config_class(**ARCHITECTURES[name])).cuda().train()
        optimizer = torch.optim.AdamW(model.parameters())
        labels = torch.randint(2, (2,) if "Image" in name else (2, 16), device="cuda")
        shapes = {"pixel_values": (2, 3, 224, 224), "input_features": (2, 80, 3000)}
        shape = shapes.get(model.main_input_name)
        given = torch.randn(shape, device="cuda") if shape else labels
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**{model.main_input_name: given}, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        learnt = [each for each in model.parameters() if each.grad is not None]
        held = torch.cuda.memory_allocated()
    report = card.report()
    assert (report.pytorch.steps, report.findings, report.pytorch.unknown_operators) == (1, [], [])
    assert set(report.pytorch.first_step.phase_us) == {"forward", "backward", "optimizer"}
    # The weights, their gradients and two moments; the rest is workspaces and rounding.
    assert 0 < held - 4 * sum(each.nbytes for each in learnt) < 100 * 2**20
