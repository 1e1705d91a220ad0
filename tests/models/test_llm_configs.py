"""Configs as their publishers write them. tests/heavy compares every family with transformers."""

import csv
import json

import pytest

from xpusim.memory.errors import InvalidArgument
from xpusim.models.llm.catalogue import load_decoder
from xpusim.models.llm.config import decoder_from

SMALL = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 512,
    "vocab_size": 1000,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}


def read(**changes):
    return decoder_from(SMALL | changes, "small")


def test_built_in_models_have_their_published_parameters(shared):
    with (shared / "measurements" / "more" / "llm_models.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["family"] != "bert"]
    found = [load_decoder(row["model"]).parameters() for row in rows]
    assert found == [int(row["parameters"]) for row in rows]


@pytest.mark.parametrize(
    ("name", "billions", "context"),
    [
        ("meta-llama/Llama-3.3-70B-Instruct", 70, 131072),
        ("llama-3.1-405b", 405, 131072),
        ("Qwen/Qwen2.5-7B", 7, 131072),
        ("Qwen/Qwen2.5-7B-Instruct", 7, 32768),
        ("Qwen/Qwen3-30B-A3B", 30, 40960),
        ("gpt-oss-20b", 20, 131072),
        ("llama-2-7b", 6, 4096),
    ],
)
def test_a_built_in_model_has_its_size_and_its_context(name, billions, context):
    decoder = load_decoder(name)
    assert (decoder.parameters() // 10**9, decoder.max_context) == (billions, context)


def test_modelopt_states_its_quantisation_beside_the_config(tmp_path):
    folder = tmp_path / "models--nvidia--small" / "snapshots" / "0a1b"
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(SMALL))
    stated = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (folder / "hf_quant_config.json").write_text(json.dumps(stated))
    decoder = load_decoder(folder)
    assert (decoder.name, decoder.precision, decoder.has_fp8_cache) == ("small", "fp8", True)


def test_deepseek_v3_has_671_billion_parameters_of_which_37_are_active():
    decoder = load_decoder("deepseek-ai/DeepSeek-V3")
    assert [decoder.parameters(active) // 10**9 for active in (False, True)] == [670, 37]


@pytest.mark.parametrize(
    ("changes", "windowed"),
    [
        ({"model_type": "mistral", "sliding_window": None}, "0000"),
        ({"model_type": "mistral"}, "1111"),
        ({"model_type": "gemma2"}, "1010"),
        ({"model_type": "gemma3_text", "sliding_window_pattern": 3}, "1101"),
        ({"model_type": "exaone4", "sliding_window_pattern": "LLG"}, "1101"),
        ({"model_type": "qwen2", "use_sliding_window": False}, "0000"),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 3}, "0001"),
        ({"layer_types": ["full_attention", "sliding_attention"] * 2}, "0101"),
    ],
)
def test_windows(changes, windowed):
    layers = read(**{"sliding_window": 64} | changes).layers
    assert "".join(str(int(layer.is_windowed)) for layer in layers) == windowed


def grouped(weights, inputs=None):
    group = {"weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 64}, ("w4a16", 64, False)),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, ("w8a16", 0, False)),
        ({"quant_method": "fp8", "activation_scheme": "dynamic"}, ("fp8", 0, True)),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, ("fp8_block", 128, True)),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, ("w4a16", 64, False)),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, ("nvfp4", 16, True)),
        (grouped({"num_bits": 8, "type": "int"}, {"num_bits": 8}), ("int8", 0, True)),
        (grouped({"num_bits": 4, "type": "int", "group_size": 128}), ("w4a16", 128, False)),
        (grouped({"num_bits": 8, "type": "float"}), ("fp8", 0, False)),
    ],
)
def test_quantisation(stated, expected):
    found = read(quantization_config=stated).quantisation
    assert (found.name, found.format.block, bool(found.format.activations)) == expected


def test_what_a_checkpoint_leaves_in_floats():
    assert read(quantization_config={"quant_method": "mxfp4"}, **EXPERTS).quantisation.blocks == {
        "experts"
    }
    for pattern, is_quantised in [("re:.*self_attn.*", False), ("*.self_attn.q_norm", True)]:
        stated = {"quant_method": "fp8", "ignore": [pattern], "kv_cache_scheme": {"num_bits": 8}}
        decoder = read(quantization_config=stated)
        assert ("attention" in decoder.quantisation.blocks) == is_quantised
        assert decoder.has_fp8_cache


def test_a_multimodal_config_gives_its_language_model():
    decoder = decoder_from({"model_type": "llava", "text_config": SMALL}, "small")
    assert decoder.parameters() == read().parameters()
    assert "Only the language model" in decoder.notes[0]


def test_yarn_lengthens_the_context():
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    assert read(max_position_embeddings=40960, rope_scaling=scaling).max_context == 131072


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "mistrall"}, "nearest family is 'mistral'"),
        ({"model_type": "novel"}, "nearest family is 'llama'"),
        ({"model_type": "novel"} | EXPERTS, "nearest family is 'mixtral'"),
        ({"model_type": "novel", "kv_lora_rank": 64}, "nearest family is 'deepseek_v3'"),
        ({"model_type": "bert"}, "only decoders"),
        ({"model_type": "jamba", "mamba_d_state": 16}, "state-space"),
        ({"hidden_size": None}, "'hidden_size' is missing"),
        ({"hidden_size": "256"}, "write a whole number from 1 to 16,777,216, without quotes"),
        ({"model_type": "xlm-roberta"}, "has an encoder"),
        ({"model_type": "electra", "architectures": ["ElectraForMaskedLM"]}, "has an encoder"),
        ({"model_type": "marian", "is_encoder_decoder": True}, "has an encoder"),
        ({"model_type": "rwkv"}, "state-space or linear-attention"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1,024"),
        ({"num_key_value_heads": 3}, "do not divide its 8 attention heads; 2 would"),
        ({"layer_types": ["conv"] * 4}, "'conv' are not modelled"),
        (EXPERTS | {"num_experts_per_tok": 5}, "from 1 to 4"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "Give --precision"),
        ({"quantization_config": "fp8"}, "write an object"),
    ],
)
def test_refusals(changes, words):
    with pytest.raises(InvalidArgument, match=words):
        read(**changes)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_folder_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "small").mkdir()
    text = json.dumps(SMALL, indent=2).replace("\n", "\r\n")
    (tmp_path / "small" / "config.json").write_text(text, encoding)
    assert load_decoder(tmp_path / "small") == read()
