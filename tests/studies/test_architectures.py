"""The architectures against counts taken from timm 1.0.9 and transformers 4.38.1."""

import csv
import runpy
from collections import Counter
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from xpusim import runner
from xpusim.memory.errors import InvalidArgument
from xpusim.studies.architectures import NAMES, build
from xpusim.studies.architectures.graph import OnnxWriter
from xpusim.studies.architectures.language_models import bert, gpt2, opt
from xpusim.studies.architectures.llama import llama

DECODER = Path(__file__).parents[2] / "examples" / "kv_cache" / "decoder.py"
PARAMETERS = {
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "resnext50_32x4d": 25_028_904,
    "wide_resnet50_2": 68_883_240,
    "vgg16": 138_357_544,
    "vgg19": 143_667_240,
    "densenet121": 7_978_856,
    "mobilenetv1_100": 4_231_976,
    "mobilenetv2_100": 3_504_872,
    "mobilenetv3_large_100": 5_483_032,
    "convnext_tiny": 28_589_128,
    "vit_small_patch16_224": 22_050_664,
    "vit_base_patch16_224": 86_567_656,
    "vit_large_patch16_224": 304_326_632,
    "swin_tiny_patch4_window7_224": 28_288_354,
    "bert_large": 335_143_938,
    "gpt3_xl": 2_879_554_560,
    "gpt3_2.7b": 2_651_553_280,
    "opt_1.3b": 1_315_758_080,
    "llama_7b": 6_738_415_616,
}
LOGITS = {
    "bert_large": [2],
    "gpt3_xl": [224, 50257],
    "gpt3_2.7b": [224, 50257],
    "opt_1.3b": [224, 50272],
    "llama_7b": [224, 32000],
}


def kernels(model):
    """Its launches in eager mode, which folds no constants and fuses nothing."""
    eager = ["constants", "patterns", "attention", "batch-norm", "conv-fusion", "gemm-epilogues"]
    options = {"no_pass": eager, "precision": "float32", "what_if": False, "checks": False}
    return [launch.name for launch in runner.estimate(model, "t4", **options).launches]


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_shapes(name):
    model = build(name, 3, 224)
    assert model.ByteSize() < 2**21
    weights = [tensor for tensor in model.graph.initializer if tensor.external_data]
    assert sum(prod(w.dims) for w in weights if ".running_" not in w.name) == PARAMETERS[name]

    expected = [3, *LOGITS.get(name, [1000])]
    declared = model.graph.output[0].type.tensor_type
    assert [dim.dim_value for dim in declared.shape.dim] == expected
    declared.ClearField("shape")
    model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    assert [dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim] == expected

    for weight in model.graph.initializer:
        if weight.external_data:
            weight.external_data[0].value = "#"  # tells the checker not to look for a file
    onnx.checker.check_model(model)


@pytest.mark.parametrize(
    ("name", "dispatched", "hidden", "spared"),
    [
        # What PyTorch's dispatcher sees besides views, and the kernels hidden inside those calls:
        # convolutions' biases, a norm's copy of its input, and the second axis of a roll.
        # xpusim is spared copies that change nothing: a concatenation of one tensor, padding by 0,
        # and a `contiguous()` whose reader takes the view.
        ("resnet50", 174, 0, 0),
        ("densenet121", 430, 0, 4),
        ("mobilenetv1_100", 83, 0, 0),
        ("mobilenetv2_100", 151, 0, 0),
        ("mobilenetv3_large_100", 185, 17, 0),
        ("convnext_tiny", 137, 22 + 1, 0),
        ("vit_small_patch16_224", 125, 1, 0),
        ("swin_tiny_patch4_window7_224", 304, 1 + 1 + 10, 15 + 12),
    ],
)
def test_there_is_a_launch_for_each_kernel(name, dispatched, hidden, spared):
    assert len(kernels(build(name, 2, 224))) == dispatched + hidden - spared


def test_a_gpt_layer_is_unfused():
    def count(layers):
        graph = OnnxWriter(2)
        return Counter(kernels(graph.model("gpt", gpt2(graph, 8, layers, 32, 4), None)))

    products = {"linear": 4, "matmul": 2, "transpose": 4}
    scores = {"full": 2, "divide": 1, "where": 1, "softmax": 1}
    others = {"layer_norm": 2, "pow": 1, "tanh": 1, "multiply": 4, "add": 4}
    assert count(2) - count(1) == products | scores | others


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("resnet50", 64),
        ("densenet121", 64),
        ("mobilenetv3_large_100", 96),
        ("convnext_tiny", 32),
        ("vit_small_patch16_224", 32),
        ("swin_tiny_patch4_window7_224", 224),
    ],
)
def test_seeded_image_models_give_logits_of_order_one(name, size):
    images = np.random.default_rng(0).normal(size=(2, 3, size, size)).astype(np.float32)
    (logits,) = session(build(name, "N", size, seed=0)).run(None, {"input": images})
    assert logits.shape == (2, 1000)
    assert 0.1 < logits.std() < 10
    assert abs(logits[0] - logits[1]).max() > 1e-3


@pytest.mark.parametrize("write", [bert, gpt2, opt, partial(llama, hidden=48)])
def test_the_last_token_reaches_back_only_in_bert(write):
    graph = OnnxWriter("N")
    model = graph.model("small", write(graph, 4, layers=2, width=32, heads=4), seed=0)
    (logits,) = session(model).run(None, {"input_ids": np.array([[5, 6, 7, 8], [5, 6, 7, 9]])})
    assert 0.01 < abs(logits).max() < 10
    assert abs(logits[0, -1] - logits[1, -1]).max() > 1e-4
    if write is not bert:
        np.testing.assert_allclose(logits[0, :-1], logits[1, :-1], atol=1e-5)


def test_the_seed_decides_the_weights():
    first, again, other = (build("mobilenetv2_100", 1, 32, seed=seed) for seed in (0, 0, 1))
    assert [first == again, first == other] == [True, False]


@pytest.mark.parametrize(
    ("name", "batch", "size", "message"),
    [
        ("resnet5", 1, 224, "Did you mean 'resnet50'"),
        ("resnet18", 0, 224, "batch is 0"),
        ("vit_base_patch16_224", 1, 100, "in steps of 16, not 100"),
        ("bert_large", 1, 513, "from 1 to 512"),
        ("llama_7b", 1, 8, "without a seed"),
    ],
)
def test_bad_requests_are_explained(name, batch, size, message):
    with pytest.raises(InvalidArgument, match=message):
        build(name, batch, size, seed=0)


def test_every_measured_model_is_covered(shared):
    with (shared / "measurements" / "models.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["model"] for row in rows} == set(NAMES) - {"llama_7b"}


def test_decoding_with_the_cache_equals_one_long_prefill(tmp_path):
    runpy.run_path(DECODER)["write"](tmp_path / "decoder.onnx")
    model = onnx.load(tmp_path / "decoder.onnx")
    onnx.checker.check_model(model, full_check=True)
    decoder = session(model)
    pasts = [f"past_{kind}_{layer}" for layer in (0, 1) for kind in ("key", "value")]
    outputs = ["logits", *(name.replace("past", "present") for name in pasts)]

    def step(ids, cache):
        return decoder.run(outputs, {"input_ids": ids, **dict(zip(pasts, cache, strict=True))})

    ids = np.random.default_rng(0).integers(256, size=(2, 9))
    cache = [np.zeros((2, 4, 0, 16), np.float32)] * 4
    whole, *whole_cache = step(ids, cache)
    assert whole.shape == (2, 9, 256)
    assert 0.1 < whole.std() < 10
    for start, stop in (0, 4), (4, 5), (5, 8), (8, 9):
        logits, *cache = step(ids[:, start:stop], cache)
        np.testing.assert_allclose(logits, whole[:, start:stop], atol=1e-4)
    np.testing.assert_allclose(cache, whole_cache, atol=1e-4)
