"""Transformers, built by Hugging Face's library from a table of shapes or from a config.json."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from xpusim.memory.errors import InvalidArgument
from xpusim.studies.pytorch.libraries import library
from xpusim.studies.pytorch.network import Network
from xpusim.studies.pytorch.runs import ModelRun
from xpusim.studies.pytorch.shapes import TransformerShape

_NO_DROPOUT = dict.fromkeys(("attn_pdrop", "resid_pdrop", "embd_pdrop"), 0.0)
# LLM Foundry's MPT is laid out as GPT-2 is. Hugging Face's own has no fused attention.
_STAND_INS: dict[str, tuple[str, dict[str, object]]] = {
    "mpt": ("gpt2", {"activation_function": "gelu", **_NO_DROPOUT})
}
_FFN_WIDTHS = (
    *("intermediate_size", "moe_intermediate_size", "n_inner", "d_inner", "d_ff", "hidden_dim"),
    *("ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim", "ffn_hidden_size"),
)


def config_of_shape(shape: TransformerShape, seq: int) -> Any:
    transformers = library("transformers")
    family, settings = _STAND_INS.get(shape.family, (shape.family, {}))
    if family not in transformers.CONFIG_MAPPING:
        raise InvalidArgument(
            f"transformers {transformers.__version__} has no family called '{family}'; "
            "write the model_type of the model's config.json."
        )
    usual = transformers.AutoConfig.for_model(family)
    # Families spell these in several ways, and each takes the spellings that it has.
    spellings: dict[tuple[str, ...], object] = {
        ("num_hidden_layers", "decoder_layers", "num_decoder_layers"): shape.layers,
        ("hidden_size", "word_embed_proj_dim"): shape.hidden,
        ("num_attention_heads", "decoder_attention_heads"): shape.heads,
        ("num_key_value_heads", "num_kv_heads"): shape.kv_heads,
        ("multi_query",): shape.kv_heads == 1,
        ("head_dim", "d_kv", "d_head"): shape.head_dim,
        _FFN_WIDTHS: shape.ffn,
        ("vocab_size",): shape.vocab,
        ("bos_token_id", "eos_token_id", "decoder_start_token_id"): 0,
        ("num_local_experts", "num_experts"): shape.experts,
        ("num_experts_per_tok",): shape.top_k,
        ("max_position_embeddings",): max(seq, getattr(usual, "max_position_embeddings", 0)),
    }
    fields = {
        usual.attribute_map.get(name, name): value
        for names, value in spellings.items()
        for name in names
        if hasattr(usual, name) and not isinstance(getattr(type(usual), name, None), property)
    }
    if shape.ffn != 4 * shape.hidden and not any(hasattr(usual, name) for name in _FFN_WIDTHS):
        raise InvalidArgument(
            f"The width of a {family} model's MLP cannot be set from ffn; make it 4 times hidden, "
            "or name a folder with the model's config.json."
        )
    if (getattr(usual, "pad_token_id", None) or 0) >= shape.vocab:
        fields["pad_token_id"] = 0
    if hasattr(usual, "sliding_window"):
        fields["sliding_window"] = shape.window if 0 < shape.window < seq else None
        if "sliding_attention" in (getattr(usual, "layer_types", None) or ()):
            fields["sliding_window"] = shape.window or seq
    return type(usual)(**fields, **settings, tie_word_embeddings=shape.tied)


def config_named(name: str, folder: Path) -> Any | None:
    """Of a folder, a family at its default size, or OWNER/NAME on the Hub. No model's code runs."""
    transformers = library("transformers")
    local = (each for each in (folder / name, Path(name)) if (each / "config.json").is_file())
    source = next(map(str, local), name if "/" in name else None)
    if source is None:
        is_family = name.lower() in transformers.CONFIG_MAPPING
        return transformers.AutoConfig.for_model(name.lower()) if is_family else None
    try:
        return transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InvalidArgument(
            f"The config of '{name}' cannot be read ({str(error).partition(chr(10))[0]}) "
            "Put its config.json in a folder beside the table, and name that folder."
        ) from None


def build(run: ModelRun, config: Any) -> Network:
    if getattr(config, "quantization_config", None):
        raise InvalidArgument(
            f"{run.model} is quantised, and its kernels are not simulated; name the float model."
        )
    config.use_cache = False
    if isinstance(getattr(config, "image_size", None), int):
        config.image_size = run.size
    if config.architectures and getattr(config, "pad_token_id", 0) is None:
        config.pad_token_id = 0  # a classifier refuses a batch without one
    attention = {} if run.practice.fuses_attention else {"attn_implementation": "eager"}
    with torch.device("meta"):
        model = _builder(config, run.trains)(config, **attention)
    if model.main_input_name not in ("input_ids", "pixel_values"):
        raise InvalidArgument(
            f"{run.model} takes {model.main_input_name}, and a row describes only tokens or "
            "images; run a script of it under `xpusim exec`."
        )
    if run.checkpointing:
        with warnings.catch_warnings(action="ignore"):  # its successor is only in late releases
            is_reentrant = run.practice.uses_trainer or run.practice.uses_composer
            model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})

    def logits(batch: Tensor) -> Tensor:
        decoded = {"decoder_input_ids": batch} if config.is_encoder_decoder else {}
        first: Tensor = model(batch, **decoded)[0]
        return first

    if model.main_input_name == "pixel_values":
        return Network(model, logits, channels=getattr(config, "num_channels", 3))
    if not run.practice.times_loss:
        return Network(model, logits)
    if run.practice.uses_trainer:
        return Network(model, logits, loss=partial(_loss_of_2024, config.model_type))
    return Network(model, logits, loss=_loss)


def _builder(config: Any, trains: bool) -> Any:
    """Of the class that the config names, or else of its family's usual head, or else of none.

    An encoder is trained on masked tokens, and classifies when it infers.
    """
    transformers, kind = library("transformers"), type(config)
    for name in config.architectures or ():
        named: Any = getattr(transformers, name, None)
        if getattr(named, "config_class", None) is kind:
            return named._from_config
    heads = ["Seq2SeqLM"] * config.is_encoder_decoder + ["ImageClassification"]
    if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        heads.append("MaskedLM" if trains else "SequenceClassification")
    classes = (getattr(transformers, f"AutoModelFor{each}") for each in (*heads, "CausalLM"))
    found = next((each for each in classes if kind in each._model_mapping), transformers.AutoModel)
    return partial(found.from_config, trust_remote_code=False)


def _loss(logits: list[Tensor], tokens: Tensor) -> Tensor:
    """Today the labels are shifted instead of the logits, which changes no shape."""
    narrow = logits.pop()
    return functional.cross_entropy(narrow.float().flatten(0, 1), tokens.flatten())


def _loss_of_2024(family: str, logits: list[Tensor], tokens: Tensor) -> Tensor:
    """The copies of the logits that are alive at once are most of a fine-tuning run's peak.

    Granite had replaced its logits with wide ones, and GPT-BigCode never widened them.
    """
    if family == "granite":
        logits.append(logits.pop().float())
    scores = logits[0] if family == "gpt_bigcode" else logits[0].float()
    shifted = scores[:, :-1].contiguous()
    loss = functional.cross_entropy(shifted.flatten(0, 1), tokens[:, 1:].flatten())
    if family != "gpt_bigcode":
        logits.clear()
    return loss
