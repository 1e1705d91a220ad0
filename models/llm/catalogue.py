"""A language model by its built-in name, its config.json or its folder."""

import csv
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from xpusim.configs.errors import suggest
from xpusim.configs.files import BUILTIN, expand_home
from xpusim.memory.errors import InvalidArgument
from xpusim.models.llm.config import MAX_LAYERS, decoder_from
from xpusim.models.llm.decoder import Decoder, Experts, Layer
from xpusim.models.llm.families import FAMILIES, family_name
from xpusim.models.llm.formats import quantisation_named

CONFIG_NAME = "config.json"
# NVIDIA's ModelOpt leaves the config as it was, and says in this file how it quantised the model.
_QUANTISATION_NAME = "hf_quant_config.json"
MAX_CONFIG_BYTES = 2**24
# The `configs` of models that the table lacks, `aliases`, and for those in the table their
# `contexts`, `instruct_contexts` where the tuned model's differs, and `quantisations`.
_CONFIGS = BUILTIN / "models" / "llm_configs.json"


@cache
def _table() -> dict[str, dict[str, str]]:
    with (BUILTIN / "models" / "llm_models.csv").open(encoding="utf-8", newline="") as file:
        return {row["model"]: row for row in csv.DictReader(file)}


@cache
def _listed(part: str) -> dict[str, Any]:
    listed: dict[str, Any] = json.loads(_CONFIGS.read_bytes())[part]
    return listed


def builtin_models() -> list[str]:
    decoders = (name for name, row in _table().items() if row["family"] in FAMILIES)
    return sorted([*decoders, *_listed("configs"), *_listed("aliases")])


def config_path(model: str | Path) -> Path | None:
    """The file that this names, unless it is to be taken for a built-in's name."""
    path = expand_home(str(model))
    try:
        if path.is_dir() and ((path / CONFIG_NAME).exists() or not builtin_name(model)):
            return path / CONFIG_NAME
        return path if path.suffix.lower() == ".json" or path.is_file() else None
    except (OSError, ValueError):
        return None


def config_files(config: Path) -> list[Path]:
    """A config, and then the file beside it that gives its quantisation, if there is one."""
    beside = config.with_name(_QUANTISATION_NAME)
    return [config, beside] if config.name == CONFIG_NAME and beside.is_file() else [config]


def builtin_name(model: str | Path) -> str | None:
    """A name on the Hugging Face hub will do, as in `meta-llama/Llama-3.1-8B-Instruct`."""
    name = str(model).strip().lower().rpartition("/")[2].removeprefix("meta-")
    for ending in ("-hf", "-v0.1", "-instruct", "-chat"):
        name = name.removesuffix(ending)
    return name if name in _table() or name in builtin_models() else None


def load_decoder(model: str | Path, reads_quantisation: bool = True) -> Decoder:
    if path := config_path(model):
        config, *beside = map(_read, config_files(path))
        if beside and not config.get("quantization_config"):
            config["quantization_config"] = beside[0].get("quantization", beside[0])
        try:
            return decoder_from(config, _name_of(path), reads_quantisation)
        except InvalidArgument as error:
            raise InvalidArgument(f"{path}: {error.args[0]}") from None
    if not (name := builtin_name(model) or ""):
        raise InvalidArgument(
            f"'{model}' is not a config.json, a folder or a built-in model. "
            + suggest(str(model).rpartition("/")[2], builtin_models())
            + " For any other model, download its config.json and give that."
        )
    shape = _listed("aliases").get(name, name)
    if shape in _listed("configs"):
        return decoder_from(_listed("configs")[shape], name)
    row = _table()[shape]
    sizes = {key: int(text) for key, text in row.items() if text.isdecimal()}
    decoder = tabled_decoder(name, row["family"], sizes)
    if published := _listed("quantisations").get(shape):
        decoder = replace(
            decoder, quantisation=quantisation_named(published, bool(decoder.experts))
        )
    is_tuned = "-instruct" in str(model).lower()
    contexts = _listed("contexts") | (_listed("instruct_contexts") if is_tuned else {})
    return replace(decoder, max_context=contexts.get(shape))


def _name_of(path: Path) -> str:
    """Hugging Face's cache keeps a config in `models--OWNER--NAME/snapshots/COMMIT`."""
    if path.name != CONFIG_NAME:
        return path.stem
    folder = path.parent.resolve()
    if folder.parent.name == "snapshots" and folder.parents[1].name.startswith("models--"):
        return folder.parents[1].name.rpartition("--")[2]
    return folder.name


def tabled_decoder(name: str, model_type: str, sizes: Mapping[str, int]) -> Decoder:
    """From the columns of an llm_models.csv."""
    family = family_name(model_type)
    style, _, every = FAMILIES[family]
    is_sparse, window = sizes["experts"] > 1, sizes["window"]
    if sizes["layers"] > MAX_LAYERS or sizes["heads"] % sizes["kv_heads"]:
        raise InvalidArgument(
            f"{name} must have at most {MAX_LAYERS:,} layers, and kv_heads that divide its heads."
        )
    layers = tuple(
        Layer(window > 0 and (not every or (index + 1) % every > 0), is_sparse)
        for index in range(sizes["layers"])
    )
    hidden, heads, kv_heads, head_dim, ffn, vocab = (
        sizes[key] for key in ("hidden", "heads", "kv_heads", "head_dim", "ffn", "vocab")
    )
    decoder = Decoder(
        *(name, family, layers, hidden, heads, kv_heads, head_dim, ffn, vocab),
        tied=bool(sizes["tied"]),
        style=style._replace(gated=bool(sizes.get("gated", style.gated))),
        window=window,
        experts=Experts(sizes["experts"], sizes["top_k"], ffn) if is_sparse else None,
    )
    if family == "gpt_oss":  # it is published in no other form
        return replace(decoder, quantisation=quantisation_named("mxfp4", is_sparse))
    return decoder


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InvalidArgument(
            f"Cannot read {path}: {error.strerror}. Give a model's {CONFIG_NAME}, or its folder."
        ) from None
    if len(content) > MAX_CONFIG_BYTES:
        raise InvalidArgument(f"{path} is over 16 MiB; give the model's {CONFIG_NAME} instead.")
    try:
        config = json.loads(content)
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, json.JSONDecodeError) else "it cannot be decoded"
        raise InvalidArgument(
            f"{path} is not JSON ({cause}); give the model's {CONFIG_NAME}."
        ) from None
    if not isinstance(config, dict):
        raise InvalidArgument(f"{path} holds no JSON object; give the model's {CONFIG_NAME}.")
    return config
