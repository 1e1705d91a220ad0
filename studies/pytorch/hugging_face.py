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
        ("num_hidden_layers",): shape.layers,
        ("hidden_size", "word_embed_proj_dim"): shape.hidden,
        ("num_attention_heads",): shape.heads,
        ("num_key_value_heads",): shape.kv_heads,
        ("multi_query",): shape.kv_heads == 1,
        ("head_dim",): shape.head_dim,
        ("intermediate_size", "moe_intermediate_size", "n_inner", "ffn_dim"): shape.ffn,
        ("vocab_size",): shape.vocab,
        ("bos_token_id", "eos_token_id"): 0,
        ("num_local_experts", "num_experts"): shape.experts,
        ("num_experts_per_tok",): shape.top_k,
        ("max_position_embeddings",): max(seq, getattr(usual, "max_position_embeddings", 0)),
    }
    fields = {
        usual.attribute_map.get(name, name): value
        for names, value in spellings.items()
        for name in names
        if hasattr(usual, name)
    }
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
        is_family = name in transformers.CONFIG_MAPPING
        return transformers.AutoConfig.for_model(name) if is_family else None
    try:
        return transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InvalidArgument(
            f"The config of '{name}' cannot be read ({str(error).partition(chr(10))[0]}) "
            "Put its config.json in a folder beside the table, and name that folder."
        ) from None


def build(run: ModelRun, config: Any) -> Network:
    config.use_cache = False
    attention = {} if run.practice.fuses_attention else {"attn_implementation": "eager"}
    with torch.device("meta"):
        model = _head(config, run.trains).from_config(config, trust_remote_code=False, **attention)
    if run.checkpointing:
        with warnings.catch_warnings(action="ignore"):  # its successor is only in late releases
            model.gradient_checkpointing_enable({"use_reentrant": run.practice.uses_trainer})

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


def _head(config: Any, trains: bool) -> Any:
    """An encoder is trained on masked tokens, and classifies when it infers."""
    transformers, kind = library("transformers"), type(config)
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if kind in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        return transformers.AutoModelForImageClassification
    if kind not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    if trains:
        return transformers.AutoModelForMaskedLM
    return transformers.AutoModelForSequenceClassification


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
