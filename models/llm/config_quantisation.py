"""A config's `quantization_config`, as each tool writes it."""

from dataclasses import replace

from xpusim.memory.dtypes import float16, int4, int8
from xpusim.memory.errors import InvalidArgument
from xpusim.models.llm.config_keys import Keys
from xpusim.models.llm.formats import FORMATS, Block, Format, Quantisation, quantisation_named

_ADVICE = f"Give --precision in its place: one of {', '.join(FORMATS)}, or bfloat16."
_ALGORITHMS = {
    "fp8": "fp8",
    "fp8_per_channel_per_token": "fp8",
    "fp8_pb_wo": "fp8_block",
    "nvfp4": "nvfp4",
    "w4a16_awq": "w4a16",
    "w8a8_sq_per_channel": "int8",
}


def quantisation_in(keys: Keys, has_experts: bool) -> Quantisation:
    found = _by_method(keys, has_experts)
    skipped = keys.items("modules_to_not_convert", "ignore", "exclude_modules", "ignored_layers")
    blocks: frozenset[Block] = found.blocks
    # Only a pattern that takes in every layer's attention, and not just a norm inside it.
    endings = (str(name).rstrip(".*$") for name in skipped if "*" in str(name))
    if any(ending.endswith("self_attn") for ending in endings):
        blocks -= {"attention"}
    return replace(found, blocks=blocks)


def has_fp8_cache(keys: Keys) -> bool:
    scheme = keys.get("kv_cache_scheme", "kv_cache_quant_algo")
    return scheme.get("num_bits") == 8 if isinstance(scheme, dict) else str(scheme).lower() == "fp8"


def _by_method(keys: Keys, has_experts: bool) -> Quantisation:
    method = keys.text("quant_method")
    if method in ("fp8", "fbgemm_fp8"):
        return quantisation_named("fp8_block" if keys.get("weight_block_size") else "fp8", False)
    if method == "mxfp4":
        return quantisation_named(method, has_experts)
    if method in ("awq", "gptq", "auto-round"):
        group = keys.count("group_size", "q_group_size", default=128, least=-1)
        return _weights_only(keys.count("bits", "w_bit", default=4), max(0, group))
    if method == "bitsandbytes":
        return _weights_only(4, 64) if keys.flag("load_in_4bit") else _weights_only(8, 0)
    if name := _ALGORITHMS.get(keys.text("quant_algo")):
        return quantisation_named(name, has_experts)
    if groups := keys.table("config_groups").values:
        return _compressed(Keys(groups).table(next(iter(groups))), has_experts)
    stated = keys.text("quant_algo") or method
    raise InvalidArgument(f"The quantisation method '{stated}' is not understood. {_ADVICE}")


def _weights_only(bits: int, group: int) -> Quantisation:
    if bits not in (4, 8):
        raise InvalidArgument(f"Weights of {bits} bits are not understood. {_ADVICE}")
    levels = int4 if bits == 4 else int8
    return Quantisation(f"w{bits}a16", Format(levels, block=group, scales=float16))


def _compressed(group: Keys, has_experts: bool) -> Quantisation:
    """A group of compressed-tensors."""
    weights, inputs = group.table("weights"), group.table("input_activations")
    bits, size = weights.count("num_bits"), weights.count("group_size", default=0, least=-1)
    if weights.text("type") == "float" and bits in (4, 8):
        wide = "fp8_block" if weights.get("block_structure") else "fp8"
        name = wide if bits == 8 else "mxfp4" if size == 32 else "nvfp4"
        form = FORMATS[name] if inputs.values else FORMATS[name]._replace(activations=None)
        return Quantisation(name, form)
    if bits == 8 and inputs.values:
        return quantisation_named("int8", has_experts)
    return _weights_only(bits, max(0, size))
