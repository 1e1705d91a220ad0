"""A Hugging Face config as a decoder's shape."""

from collections.abc import Mapping
from typing import Any

from xpusim.memory.dtypes import bfloat16, float16
from xpusim.memory.errors import InvalidArgument
from xpusim.models.llm.config_keys import Keys
from xpusim.models.llm.config_quantisation import has_fp8_cache, quantisation_in
from xpusim.models.llm.decoder import Decoder, Experts, Latent, Layer
from xpusim.models.llm.families import FAMILIES, family_name

MAX_LAYERS = 1024
_WINDOWED = ("sliding_attention", "chunked_attention")
_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_RECURRENT = ("mamba", "ssm", "linear_", "state_size", "rwkv", "recurrent_", "xlstm")


def decoder_from(config: Mapping[str, Any], name: str, reads_quantisation: bool = True) -> Decoder:
    outer = Keys(config)
    inner = outer.table("text_config", "llm_config", "language_config")
    stated = Keys({**config, **inner.values})
    names = stated.text("model_type"), *(key for key, value in stated.values.items() if value)
    if any(name.startswith(_RECURRENT) for name in names):
        raise InvalidArgument(
            "It has state-space or linear-attention layers, which are not modelled. The nearest is "
            "a model of the same size with attention in every layer."
        )
    if not (model_type := stated.text("model_type")):
        raise InvalidArgument("The key 'model_type' is missing; add it, as in \"llama\".")
    is_masked = "formaskedlm" in stated.text("architectures")
    has_encoder = is_masked or bool(stated.get("is_encoder_decoder"))
    family = family_name(model_type, _likest_family(stated), has_encoder)
    keys = Keys({**FAMILIES[family].defaults, **stated.values})
    count = keys.count("num_hidden_layers", "n_layer", "n_layers", most=MAX_LAYERS)
    hidden = keys.count("hidden_size", "n_embd", "n_embed", "d_model")
    heads = keys.count("num_attention_heads", "n_head", "n_heads")
    latent, experts = _latent(keys), _experts(keys, family)
    window, windowed = _windows(keys, family, count)
    sparse = _sparse_layers(keys, count) if experts else [False] * count
    quantised = keys.table("quantization_config") if reads_quantisation else Keys({})
    head_dim = keys.count("head_dim", default=max(1, hidden // heads))
    notes = ["Only the language model is counted, and no encoder of images or sound."]
    return Decoder(
        name,
        family,
        tuple(map(Layer, windowed, sparse)),
        hidden,
        heads,
        heads if latent else _kv_heads(keys, family, heads),
        keys.count("qk_nope_head_dim") + latent.rotary if latent else head_dim,
        _ffn(keys, family, hidden),
        keys.count("vocab_size"),
        keys.flag("tie_word_embeddings"),
        FAMILIES[family].style._replace(**{"head_norms": True} if keys.flag("use_qk_norm") else {}),
        window,
        experts if any(sparse) else None,
        latent,
        _max_context(keys),
        # Servers load a float32 checkpoint as halves.
        float16 if keys.text("dtype", "torch_dtype") == "float16" else bfloat16,
        quantisation_in(quantised, any(sparse)) if quantised.values else None,
        has_fp8_cache(quantised),
        tuple(notes * bool(inner.values or outer.get("vision_config"))),
    )


def _likest_family(keys: Keys) -> str:
    if keys.get("kv_lora_rank"):
        return "deepseek_v3"
    if keys.get(*_EXPERT_COUNTS):
        return "qwen3_moe" if keys.get("moe_intermediate_size") else "mixtral"
    is_ungated = keys.text("hidden_act", "activation_function").startswith(("relu", "gelu"))
    return "gpt_neox" if is_ungated else "llama"


def _kv_heads(keys: Keys, family: str, heads: int) -> int:
    if family in ("falcon", "gpt_bigcode") and not keys.flag("new_decoder_architecture"):
        return 1 if keys.flag("multi_query", True) else heads
    usual = keys.table("attn_config").count("kv_n_heads", default=heads)
    kv_heads = keys.count("num_key_value_heads", "num_kv_heads", default=usual)
    if heads % kv_heads:
        nearest = max(n for n in range(1, min(heads, kv_heads) + 1) if heads % n == 0)
        raise InvalidArgument(
            f"Its {kv_heads} key-value heads do not divide its {heads} attention heads; "
            f"{nearest} would."
        )
    return kv_heads


def _ffn(keys: Keys, family: str, hidden: int) -> int:
    names = ("intermediate_size", "ffn_dim", "n_inner", "ffn_hidden_size")
    if family == "llama4_text":
        return keys.count("intermediate_size_mlp")
    if FAMILIES[family].style.gated:
        return keys.count(*names)
    return keys.count(*names, default=keys.count("expansion_ratio", default=4) * hidden)


def _latent(keys: Keys) -> Latent | None:
    if not keys.get("kv_lora_rank"):
        return None
    return Latent(
        keys.count("kv_lora_rank"),
        keys.count("q_lora_rank", default=0, least=0),
        keys.count("qk_rope_head_dim"),
        keys.count("v_head_dim"),
    )


def _experts(keys: Keys, family: str) -> Experts | None:
    count = keys.count(*_EXPERT_COUNTS, default=0, least=0, most=2**16)
    if count < 2:
        return None
    top_k = keys.count("num_experts_per_tok", "experts_per_token", "moe_k", most=count)
    width = keys.count("moe_intermediate_size", "intermediate_size")
    always = int(family == "llama4_text")
    shared = keys.count("n_shared_experts", "moe_num_shared_experts", default=always, least=0)
    shared_width = keys.count("shared_expert_intermediate_size", default=shared * width, least=0)
    return Experts(count, top_k, width, shared_width)


def _sparse_layers(keys: Keys, count: int) -> list[bool]:
    if listed := keys.items("moe_layers"):
        return [index in listed for index in range(count)]
    if len(kinds := keys.items("mlp_layer_types")) == count:
        return [kind == "sparse" for kind in kinds]
    first = keys.count("first_k_dense_replace", "moe_layer_start_index", default=0, least=0)
    last = keys.count("moe_layer_end_index", default=-1, least=-1) % count
    step = keys.count(
        "decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval", default=1
    )
    dense = keys.items("mlp_only_layers")
    return [first <= i <= last and (i + 1) % step == 0 and i not in dense for i in range(count)]


def _windows(keys: Keys, family: str, count: int) -> tuple[int, list[bool]]:
    """Attention in chunks is taken as a window of the chunk's size."""
    window = keys.count("sliding_window", "attention_chunk_size", default=0, least=0)
    is_optional = family.startswith(("qwen", "smollm"))
    if types := keys.items("layer_types"):
        for kind in types:
            if kind not in (*_WINDOWED, "full_attention"):
                raise InvalidArgument(
                    f"Layers of the type {kind!r:.40} are not modelled; 'full_attention' and "
                    "'sliding_attention' are. Put the nearer of them in a copy of the config."
                )
        if len(types) != count:
            raise InvalidArgument(f"'layer_types' has {len(types)} entries; give all {count}.")
        windowed = [kind in _WINDOWED for kind in types]
    elif is_optional:
        first = keys.count("max_window_layers", default=0, least=0) * (family != "qwen3_moe")
        windowed = [keys.flag("use_sliding_window") and index >= first for index in range(count)]
    else:
        usual = 4 if family == "llama4_text" else FAMILIES[family].full_every
        pattern = keys.get("sliding_window_pattern")
        if isinstance(pattern, str):  # a letter for each layer of a period, as in "LLLG"
            every = len(pattern)
        else:
            every = keys.count("sliding_window_pattern", "_sliding_window_pattern", default=usual)
        windowed = [not every or (index + 1) % every > 0 for index in range(count)]
    return (window, windowed) if window and any(windowed) else (0, [False] * count)


def _max_context(keys: Keys) -> int | None:
    names = ("max_position_embeddings", "n_positions", "max_seq_len", "model_max_length")
    longest = keys.count(*names, default=0, most=2**31)
    scaling = keys.table("rope_scaling", "rope_parameters")
    factor = scaling.get("factor")
    if (
        scaling.text("rope_type", "type") == "yarn"
        and type(factor) in (int, float)
        and factor < 1e4
    ):
        trained = scaling.count("original_max_position_embeddings", default=longest)
        longest = max(longest, int(trained * max(1, factor)))
    return longest or None
