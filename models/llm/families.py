"""The families of decoders that are understood, by Hugging Face's `model_type`."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import NamedTuple

from xpusim.memory.errors import InvalidArgument
from xpusim.models.llm.decoder import Style


class Family(NamedTuple):
    """`defaults` are what transformers takes for keys that a config leaves out.

    With `full_every`, only each such layer sees past the window.
    """

    style: Style = Style()
    defaults: Mapping[str, object] = {}
    full_every: int = 0


_HEAD_NORMS = Style(head_norms=True)
_CENTRED = Style(centred=True)
_PLAIN = Style(gated=False, centred=True)
_UNROTATED = _PLAIN._replace(rotary=False)
_TIED: dict[str, object] = {"tie_word_embeddings": True}
_GEMMA = _TIED | {"head_dim": 256}
# Gemma 3's multimodal configs state only what differs from these.
_GEMMA_3 = _GEMMA | {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 262208,
    "sliding_window": 4096,
    "max_position_embeddings": 131072,
}
_HEAD_128: dict[str, object] = {"head_dim": 128}

FAMILIES = {
    **dict.fromkeys(("llama", "mixtral", "qwen2", "qwen2_moe", "phi3", "granite"), Family()),
    **dict.fromkeys(("granitemoe", "glm4_moe", "deepseek_v2", "deepseek_v3"), Family()),
    "glm4_moe_lite": Family(),
    **dict.fromkeys(("qwen3_moe", "olmo2", "olmoe", "hunyuan_v1_dense"), Family(_HEAD_NORMS)),
    **dict.fromkeys(("olmo3", "exaone4"), Family(_HEAD_NORMS, {"sliding_window": 4096}, 4)),
    **dict.fromkeys(("olmo", "stablelm", "phimoe"), Family(_CENTRED)),
    **dict.fromkeys(("mistral", "ministral"), Family(defaults={"sliding_window": 4096})),
    **dict.fromkeys(("gpt2", "gpt_bigcode", "opt", "bloom", "mpt"), Family(_UNROTATED, _TIED)),
    **dict.fromkeys(("gpt_neox", "gptj", "phi", "nemotron"), Family(_PLAIN)),
    **dict.fromkeys(("falcon", "starcoder2"), Family(_PLAIN, _TIED)),
    **dict.fromkeys(("qwen3", "minimax_m2"), Family(_HEAD_NORMS, _HEAD_128)),
    **dict.fromkeys(("seed_oss", "llama4_text", "ministral3", "glm"), Family(defaults=_HEAD_128)),
    **dict.fromkeys(("smollm3", "ernie4_5_moe"), Family(defaults=_TIED)),
    "cohere": Family(_CENTRED, _TIED),
    "cohere2": Family(_CENTRED, _TIED | {"sliding_window": 4096}, 4),
    "ernie4_5": Family(defaults=_TIED | _HEAD_128),
    "gemma": Family(defaults=_GEMMA),
    "gemma2": Family(Style(output_norms=True), _GEMMA | {"sliding_window": 4096}, 2),
    "gemma3_text": Family(Style(head_norms=True, output_norms=True), _GEMMA_3, 6),
    "glm4": Family(Style(output_norms=True), _HEAD_128),
    "gpt_oss": Family(defaults={"head_dim": 64, "sliding_window": 128}, full_every=2),
}
# Models that have another's layers, and the language halves of multimodal ones.
_SAME_AS = {
    "gemma3": "gemma3_text",
    **dict.fromkeys(("baichuan", "internlm2", "internlm3"), "llama"),
    "glm4v_text": "glm4",
    "glm4v_moe_text": "glm4_moe",
    **dict.fromkeys(("kimi_k2", "mistral4"), "deepseek_v3"),
    "llama4": "llama4_text",
    **dict.fromkeys(("qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"), "qwen2"),
    "qwen3_vl_text": "qwen3",
    "qwen3_vl_moe_text": "qwen3_moe",
}
# These are found inside a type's name, as in `xlm-roberta` and `mt5`.
_ENCODERS = ("bert", "vit", "t5", "bart", "whisper", "clip")


def family_name(model_type: str, likest: str = "llama", has_encoder: bool = False) -> str:
    """`likest` is offered for an unknown type, unless that looks like a known one misspelt."""
    name = model_type.strip().lower()
    if (name := _SAME_AS.get(name, name)) in FAMILIES:
        return name
    if has_encoder or any(part in name for part in _ENCODERS):
        raise InvalidArgument(
            f"{name!r:.40} has an encoder, and only decoders are served. Export it to ONNX for "
            "`xpusim estimate`."
        )
    nearest, *_ = *get_close_matches(name, FAMILIES, n=1, cutoff=0.85), likest
    raise InvalidArgument(
        f"The model_type {model_type!r:.40} is not understood. The nearest family is '{nearest}'. "
        "For an estimate with that family's layers, put its name in a copy of the config."
    )
