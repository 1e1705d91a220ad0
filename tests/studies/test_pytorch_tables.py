"""`validate` on training steps, peak memory, and models that only timm or Hugging Face knows."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from xpusim.frontends.pytorch import support
from xpusim.studies.pytorch import shapes

STEPS = "source,device,dtype,model,batch,image_size_or_seq,cards,optimizer,latency_us"
PEAKS = "source,device,dtype,model,passes,batch,seq,hidden,vocab,optimizer,lora_rank,peak_bytes"
PRODUCTS = "device,dtype,batch,m,n,k,trans_a,trans_b\nt4,float16,1,64,64,64,0,0"
SHAPES = "model,family,layers,hidden,heads,ffn,vocab\nmine,llama,2,512,4,1024,2048"
# Two embeddings; in each layer four projections, a gated MLP and two norms; a last norm.
MY_WEIGHTS = 2 * 2048 * 512 + 2 * (4 * 512**2 + 3 * 512 * 1024 + 2 * 512) + 512
# cuBLAS takes one for the forward thread and one for the backward.
WORKSPACES = 2 * (8 * 2**20 + 128 * 2**10)


@pytest.fixture
def validate(xpusim):
    """Predicts these lines as a table in a folder, and gives its rows and what was printed."""

    def run(*lines):
        Path("rows.csv").write_text("\n".join(lines))
        outcome = xpusim("validate", ".", "--predictions", "out", "--html", "plot.html")
        assert outcome.status == 0, outcome.err
        rows = list(csv.DictReader(Path("out/rows.csv").read_text().splitlines()))
        return rows, " ".join(outcome.out.split())

    return run


@pytest.fixture
def published(shared, validate):
    """Predicts the rows of a published table that contain any of these texts."""

    def run(table, *texts):
        header, *lines = (shared / "measurements" / table).read_text().splitlines()
        return validate(header, *(line for line in lines if any(t in line for t in texts)))[0]

    return run


def needs(*names):
    for name in names:
        if name == "timm":  # it cannot be imported plainly where torchvision is absent
            from xpusim.studies.pytorch.libraries import is_installed

            if not is_installed(name):
                pytest.skip("could not import 'timm'")
        else:
            pytest.importorskip(name)


def errors(rows, measured="latency_us", predicted="predicted_us"):
    return [abs(float(row[predicted]) / float(row[measured]) - 1) for row in rows]


def test_a_layers_peak_by_hand(validate):
    needs("torch")
    (row,), out = validate(PEAKS, "liger,t4,float32,cross_entropy,forward_backward,4,256,,1024,,,")
    # The logits, their old gradient, their log-softmax, and a gradient on each side of that.
    assert int(row["predicted_peak_bytes"]) == pytest.approx(5 * 4 * 1024**2, rel=1e-3)
    assert int(row["predicted_resident_bytes"]) == pytest.approx(2 * 4 * 1024**2, rel=2e-3)
    assert "predicted_us" not in row
    assert "peak_bytes is blank or absent: 1 row" in out


def test_every_published_layer_is_within_a_percent(published):
    needs("torch")
    rows = published("more/peak_memory.csv", "liger")
    assert len(rows) == 25
    assert max(errors(rows, "peak_bytes", "predicted_peak_bytes")) < 0.01


def test_what_stays_after_a_step_by_hand(validate):
    needs("torch", "transformers")
    Path("llm_models.csv").write_text(SHAPES)
    line = "fms-acceleration,a100-sxm4-80g,bfloat16,mine,step,1,64,,,adamw,{},"
    (whole, adapted), _ = validate(PEAKS, line.format(0), line.format(8))
    adapters = 2 * 4 * 2 * 8 * 512
    # Each trained weight has two moments beside it, and adapters are float32.
    for row, nbytes in ((whole, 6 * MY_WEIGHTS), (adapted, 2 * MY_WEIGHTS + 12 * adapters)):
        assert int(row["predicted_resident_bytes"]) == pytest.approx(nbytes + WORKSPACES, rel=1e-3)


def test_a_published_fine_tuning_run(published):
    needs("torch", "transformers")
    (peak,) = published("more/peak_memory.csv", "santacoder,step,8,")
    (step,) = published("more/training.csv", "santacoder,8,")
    assert errors([peak], "peak_bytes", "predicted_peak_bytes")[0] < 0.03
    assert errors([step])[0] < 0.12


def test_published_steps_and_their_forward_passes(published):
    needs("torch", "transformers", "timm")
    texts = "h100-sxm,float32,opt_1.3b,2", "vgg16_bn,", "mobilenetv3_small_100"
    rows = published("more/training.csv", *texts)
    assert len(rows) == 8
    assert max(errors(rows)) < 0.15
    assert errors(rows[:1], "forward_us", "predicted_forward_us")[0] < 0.12
    for row in rows:
        assert float(row["low_us"]) < float(row["latency_us"]) < float(row["high_us"])


def test_measurements_are_only_scored(validate):
    needs("torch", "timm")
    line = "timm,t4,float32,resnet10t,8,64,1,sgd,"
    rows, out = validate(STEPS, line + "5", line + "50000", line)
    assert len({row["predicted_us"] for row in rows}) == 1
    assert 0 < float(rows[0]["predicted_forward_us"]) < float(rows[0]["predicted_us"]) / 2
    assert "training all 2 " in out
    again, _ = validate(*Path("out/rows.csv").read_text().splitlines())
    assert again == rows


def test_accumulated_passes_add_up(validate):
    needs("torch", "timm")
    line = "mine,t4,float32,vgg11,32,224,1,none,,"
    (one, three), out = validate(f"{STEPS},global_batch", line + "32", line + "96")
    assert "plain loop of today's PyTorch: mine." in out
    assert float(three["predicted_us"]) == pytest.approx(3 * float(one["predicted_us"]), rel=0.05)


def test_inference_of_models_that_have_no_graph(validate):
    needs("torch", "transformers", "timm")
    config = {"model_type": "gpt2", "n_layer": 1, "n_embd": 1024, "n_head": 8, "vocab_size": 51200}
    Path("Mine").mkdir()
    Path("Mine/config.json").write_text(json.dumps(config))
    rows, _ = validate(
        "source,device,dtype,model,batch,image_size_or_seq",
        "neusight,v100-pcie,float32,Mine,8,512",
        # The tag names a set of weights, so each of these is the same network as the next row's.
        "timm,rtx3090,float16,resnet18.a1_in1k,1024,224",
        "timm,rtx3090,float16,resnet18,1024,224",
        "timm,i9-10940x,float32,resnet18.a1_in1k,1,224",
        "timm,i9-10940x,float32,resnet18,1,224",
    )
    mine, *resnets = (float(row["predicted_us"]) for row in rows)
    at_peak_us = 2 * 8 * 512 * (12 * 1024**2 + 1024 * 51200) / 14.1e6
    assert at_peak_us < mine < 1.4 * at_peak_us
    assert resnets[0::2] == pytest.approx(resnets[1::2], rel=0.15)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("timm,t4,float32,resnet18,8,64,0,sgd,9", "cards"),
        ("timm,t4,float32,resnet5o,8,64,1,sgd,9", "Did you mean 'resnet50'?"),
        ("timm,t4,amp_fp8,resnet18,8,64,1,sgd,9", "dtype is 'amp_fp8'. Choose from"),
        ("timm,t4,float32,resnet18,8,64,1,lion,9", "optimizer is 'lion'"),
        ("timm,t4,float32,vgg11,8,2,1,sgd,9", "vgg11 does not run with this row's size"),
        ("timm,xeon-8380,float32,resnet18,8,64,1,sgd,9", "needs a GPU or a Kunlun card"),
    ],
)
def test_a_step_that_cannot_be_predicted_is_blank_and_counted(validate, row, reason):
    needs("torch", "transformers", "timm")
    Path("gemm.csv").write_text(PRODUCTS)
    (found,), out = validate(STEPS, row)
    assert found["predicted_us"] == found["predicted_forward_us"] == ""
    assert "Not predicted: 1 row." in out
    assert reason in out


INFERENCES = "source,device,dtype,model,batch,image_size_or_seq,layout"


@pytest.mark.parametrize(
    ("family", "mlps"), [("t5", 4), ("bart", 4), ("distilbert", 2), ("falcon", 2), ("xlnet", 2)]
)
def test_ffn_sets_the_width_of_every_mlp(family, mlps):
    needs("torch", "transformers")
    import torch
    import transformers

    from xpusim.studies.pytorch.hugging_face import config_of_shape

    def matrix_weights(ffn):
        shape = shapes.TransformerShape(family, 2, 64, 4, 1, 16, ffn, 100, 1, 1, 0, True)
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(config_of_shape(shape, 8))
        return sum(each.numel() for each in model.parameters() if each.ndim == 2)

    assert matrix_weights(512) - matrix_weights(128) == mlps * 2 * 64 * (512 - 128)


def test_a_config_is_built_with_the_head_that_it_names(validate):
    needs("torch", "transformers", "timm")
    sizes = {"num_hidden_layers": 1, "hidden_size": 1024, "vocab_size": 65536}
    for head in ("CausalLM", "SequenceClassification"):
        config = {"model_type": "llama", "architectures": [f"LlamaFor{head}"], **sizes}
        Path(head).mkdir()
        Path(head, "config.json").write_text(json.dumps(config))
    line = "neusight,v100-pcie,float32,{},8,512,"
    rows, _ = validate(INFERENCES, line.format("CausalLM"), line.format("SequenceClassification"))
    with_logits, without = (float(row["predicted_us"]) for row in rows)
    assert with_logits - without == pytest.approx(2 * 8 * 512 * 1024 * 65536 / 14.1e6, rel=0.25)


@pytest.mark.parametrize(
    "line",
    [
        "timm,t4,amp_float16,resnet18,8,64,",
        "neusight,t4,float32,ViT,1,384,",
        "neusight,t4,float32,vit_mae,1,224,",
        "timm,i9-10940x,float32,eva02_tiny_patch14_224,1,224,",
    ],
)
def test_an_unusual_inference_is_predicted(validate, line):
    needs("torch", "transformers", "timm")
    (row,), _ = validate(INFERENCES, line)
    assert float(row["predicted_us"]) > 100


@pytest.mark.parametrize(
    ("model", "layout", "reason"),
    [
        ("resnet18", "channels_last", "Choose from: nchw, nhwc"),
        ("wav2vec2", "", "takes input_values"),
        ("packed", "", "is quantised"),
        ("wide", "", "cannot be set from ffn"),
        ("zzzz-qqqq-zzzz", "", "None has a name like it"),
    ],
)
def test_an_inference_that_would_be_of_something_else_is_refused(validate, model, layout, reason):
    needs("torch", "transformers", "timm")
    Path("gemm.csv").write_text(PRODUCTS)
    Path("llm_models.csv").write_text(f"{SHAPES}\nwide,bloom,2,512,4,8192,2048")
    Path("packed").mkdir()
    config = {"model_type": "llama", "quantization_config": {"quant_method": "gptq", "bits": 4}}
    Path("packed/config.json").write_text(json.dumps(config))
    (row,), out = validate(INFERENCES, f"timm,t4,float32,{model},1,64,{layout}")
    assert (row["predicted_us"], reason in out) == ("", True)


def test_without_torch_the_other_tables_are_scored(validate, monkeypatch):
    def missing(name):
        raise support.PackageNotFoundError(name)

    monkeypatch.setattr(support, "version", missing)
    Path("gemm.csv").write_text(PRODUCTS)
    (row,), out = validate(STEPS, "timm,t4,float32,resnet18,8,64,1,sgd,9")
    assert (row["predicted_us"], "pip install torch" in out) == ("", True)


@pytest.mark.parametrize(("model", "library"), [("dla34", "timm"), ("opt_1.3b", "transformers")])
def test_a_missing_library_is_named(validate, monkeypatch, model, library):
    needs("torch")
    monkeypatch.setitem(sys.modules, library, None)
    Path("gemm.csv").write_text(PRODUCTS)
    _, out = validate(STEPS, f"timm,t4,float32,{model},8,64,1,sgd,9")
    assert "pip install" in out.partition(library)[2]


def test_timm_works_beside_a_broken_torchvision(tmp_path):
    needs("torch", "timm")
    (tmp_path / "torchvision.py").write_text("raise RuntimeError('operator nms does not exist')")
    code = (
        "from xpusim.studies.pytorch.libraries import is_installed, library\n"
        "assert library('timm').is_model('dla34') and not is_installed('torchvision')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_built_in_shapes_are_the_published_ones(shared, tmp_path):
    built_in, published = (
        {name: shapes.shape_in(row) for name, row in shapes.listed_models(folder).items()}
        for folder in (tmp_path, shared / "measurements" / "more")
    )
    assert built_in == published


def test_calibrate_passes_over_steps_in_a_folder_and_refuses_them_by_name(xpusim):
    Path("steps.csv").write_text("\n".join([STEPS, *["timm,t4,float32,dla34,8,64,1,sgd,9"] * 30]))
    assert "No kernel measurements" in xpusim("calibrate", ".").err
    assert "whole models" in " ".join(xpusim("calibrate", "steps.csv").err.split())


def test_each_of_several_cards_keeps_its_shard(validate):
    needs("torch", "transformers")
    Path("llm_models.csv").write_text(SHAPES)
    (row,), _ = validate(
        f"{PEAKS},cards", "fms-acceleration,a100-sxm4-80g,bfloat16,mine,step,1,64,,,adamw,0,,4"
    )
    # A quarter of the weights, their two moments and the gradients, which FSDP keeps, in blocks
    # that may be larger than was asked for.
    expected = (3 + 1) * 2 * MY_WEIGHTS / 4 + WORKSPACES
    assert int(row["predicted_resident_bytes"]) == pytest.approx(expected, rel=0.02)


def test_a_step_on_several_cards_is_extended_from_two_shallow_ones(validate, monkeypatch):
    needs("torch", "transformers")
    from xpusim.studies.pytorch import prediction

    Path("llm_models.csv").write_text(SHAPES.replace("llama,2", "llama,6"))
    lines = f"{STEPS},sharding", ",a100-sxm4-80g,bfloat16,mine,16,2048,16,adamw,,full_shard"
    (extended,), _ = validate(*lines)
    monkeypatch.setattr(prediction, "_depths", lambda run: [(None, 1.0)])
    (whole,), _ = validate(*lines)
    assert float(extended["predicted_us"]) == pytest.approx(float(whole["predicted_us"]), rel=0.03)
