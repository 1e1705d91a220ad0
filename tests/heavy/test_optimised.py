"""MiniLM as ONNX Runtime's optimisers and quantisers leave it, against ONNX Runtime."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

pytestmark = pytest.mark.heavy

FLOAT_ACTIVATIONS = ["session", "transformer", "nbits", "bnb4"]
QUANTISED = [
    "dynamic",
    "dynamic_session",
    "transformer_dynamic",
    "transformer_dynamic_session",
    "static",
]


def convert_minilm(folder):
    import onnxruntime as ort
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.optimizer import optimize_model

    def optimise(source, name):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(folder / f"{name}.onnx")
        ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])

    original = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=folder)
    optimise(original, "session")
    fused = optimize_model(original, "bert", num_heads=12, hidden_size=384, opt_level=0)
    fused.save_model_to_file(str(folder / "transformer.onnx"))
    for source, name in (
        (original, "dynamic"),
        (folder / "transformer.onnx", "transformer_dynamic"),
    ):
        # Seven bits, since ONNX Runtime's sums of pairs saturate on a processor without VNNI.
        types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(source, folder / f"{name}.onnx", reduce_range=True, extra_options=types)
        optimise(folder / f"{name}.onnx", f"{name}_session")
    batches, byte = map(sentences, range(2)), QuantType.QUInt8
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    form = {"quant_format": QuantFormat.QOperator, "activation_type": byte, "weight_type": byte}
    quantize_static(original, folder / "static.onnx", reader, **form)
    batches = map(sentences, range(2))
    quantize_static(original, folder / "qdq.onnx", reader, activation_type=byte, weight_type=byte)
    coder = MatMulBnb4Quantizer(onnx.load(original), MatMulBnb4Quantizer.NF4, 64)
    coder.process()
    onnx.save(coder.model.model, folder / "bnb4.onnx")
    packer = MatMulNBitsQuantizer(onnx.load(original), block_size=32)
    packer.process()
    onnx.save(packer.model.model, folder / "nbits.onnx")


@pytest.fixture
def folder(cached):
    return cached("minilm-forms", convert_minilm, "huggingface_hub", "onnxruntime", "onnx_ir")


def sentences(seed):
    return {
        "input_ids": np.random.default_rng(seed).integers(1000, 20000, (2, 16)),
        "attention_mask": (np.arange(16) < [[16], [9]]).astype(np.int64),
        "token_type_ids": np.zeros((2, 16), np.int64),
    }


@pytest.mark.parametrize("form", FLOAT_ACTIVATIONS)
def test_minilm(folder, form, device, simulate, onnx_runtime, assert_close):
    path, inputs = folder / f"{form}.onnx", sentences(0)
    assert_close(simulate(path, device, inputs), onnx_runtime(path, inputs))


@pytest.mark.parametrize("form", QUANTISED)
def test_quantised_minilm(folder, form, device, simulate, onnx_runtime, record_property):
    """A last bit may round an activation to the next level, which later layers magnify.

    That happens between ONNX Runtime's own settings too. Without it the match is close.
    """
    path, errors = folder / f"{form}.onnx", []
    for inputs in map(sentences, range(5)):
        (got,), (wanted,) = (
            simulate(path, device, inputs).values(),
            onnx_runtime(path, inputs).values(),
        )
        errors.append(np.abs(got - wanted).max() / np.abs(wanted).max())
    record_property("error", " ".join(f"{each:.1e}" for each in errors))
    assert min(errors) < 1e-5
    assert max(errors) < 0.2


def test_qdq_minilm(folder, device, simulate, onnx_runtime, record_property):
    """It is as near to ONNX Runtime as that is to itself with its optimiser on."""
    import onnxruntime as ort

    path, ours, its = folder / "qdq.onnx", [], []
    optimised = ort.InferenceSession(path)
    for inputs in map(sentences, range(5)):
        (wanted,), (got,) = (
            onnx_runtime(path, inputs).values(),
            simulate(path, device, inputs).values(),
        )
        for errors, each in ((ours, got), (its, optimised.run(None, inputs)[0])):
            errors.append(np.abs(each - wanted).mean() / np.abs(wanted).max())
    record_property("error", f"{np.mean(ours):.1e}, against its own {np.mean(its):.1e}")
    assert np.mean(ours) < 1.25 * np.mean(its)
