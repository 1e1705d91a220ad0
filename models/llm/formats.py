"""How a language model's weights are stored, and which of them are quantised."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from xpusim.memory.dtypes import (
    DType,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e8m0fnu,
    float16,
    float32,
    int4,
    int8,
)

Block: TypeAlias = Literal["attention", "mlp", "experts"]
EVERY_BLOCK: frozenset[Block] = frozenset(("attention", "mlp", "experts"))


class Format(NamedTuple):
    """Weights have a scale for each output channel, or for `block` inputs of `block_rows` such."""

    weights: DType
    activations: DType | None = None
    block: int = 0
    block_rows: int = 1
    scales: DType = float32


FORMATS = {
    "int8": Format(int8, int8),
    "fp8": Format(float8_e4m3fn, float8_e4m3fn),
    "fp8_block": Format(float8_e4m3fn, float8_e4m3fn, 128, 128),
    "nvfp4": Format(float4_e2m1fn, float4_e2m1fn, 16, scales=float8_e4m3fn),
    "mxfp4": Format(float4_e2m1fn, float8_e4m3fn, 32, scales=float8_e8m0fnu),
    "w8a16": Format(int8),
    "w4a16": Format(int4, block=128, scales=float16),
}


@dataclass(frozen=True)
class Quantisation:
    """Embeddings, routers and the output layer always stay floats."""

    name: str
    format: Format
    blocks: frozenset[Block] = EVERY_BLOCK


def quantisation_named(name: str, has_experts: bool) -> Quantisation:
    """Checkpoints in mxfp4 keep all but their experts in floats."""
    experts_only = name == "mxfp4" and has_experts
    return Quantisation(
        name, FORMATS[name], frozenset(["experts"]) if experts_only else EVERY_BLOCK
    )
