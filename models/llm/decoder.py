"""The shape of a decoder-only transformer."""

from dataclasses import dataclass
from typing import NamedTuple

from xpusim.memory.dtypes import DType, bfloat16
from xpusim.models.llm.formats import Quantisation


class Style(NamedTuple):
    """What a family's layers do besides their products."""

    gated: bool = True
    # Whether its norms subtract the mean, as a layer norm does.
    centred: bool = False
    rotary: bool = True
    head_norms: bool = False
    # Whether each block's result is normalised too, as well as its input.
    output_norms: bool = False


@dataclass(frozen=True)
class Experts:
    """Each token takes `top_k` of `count` experts, and the shared one if it has a width."""

    count: int
    top_k: int
    width: int
    shared_width: int = 0


class Latent(NamedTuple):
    """Multi-head latent attention. The cache holds `rank` + `rotary` numbers for each token."""

    rank: int
    query_rank: int
    rotary: int
    value_dim: int


class Layer(NamedTuple):
    is_windowed: bool = False
    has_experts: bool = False


@dataclass(frozen=True)
class Decoder:
    """`ffn` is the width of a layer without experts, and `head_dim` the size of a key."""

    name: str
    family: str
    layers: tuple[Layer, ...]
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    vocab: int
    tied: bool
    style: Style
    window: int = 0
    experts: Experts | None = None
    latent: Latent | None = None
    max_context: int | None = None
    dtype: DType = bfloat16
    quantisation: Quantisation | None = None
    has_fp8_cache: bool = False
    notes: tuple[str, ...] = ()

    @property
    def precision(self) -> str:
        return self.quantisation.name if self.quantisation else self.dtype.name

    def parameters(self, active: bool = False) -> int:
        """Without norms, biases, routers or position tables; if `active`, those of one token."""
        matrices, sparse = (2 + self.style.gated) * self.hidden, 0
        if experts := self.experts:
            used = experts.top_k if active else experts.count
            sparse = used * experts.width + experts.shared_width
        widths = sum(sparse if layer.has_experts else self.ffn for layer in self.layers)
        tables = (2 - self.tied) * self.vocab * self.hidden
        return len(self.layers) * self._attention_parameters() + matrices * widths + tables

    def _attention_parameters(self) -> int:
        queries = self.heads * self.head_dim
        if not self.latent:
            return 2 * self.hidden * (queries + self.kv_heads * self.head_dim)
        rank, query_rank, rotary, value_dim = self.latent
        to_queries = query_rank * (self.hidden + queries) or self.hidden * queries
        from_cache = rank * self.heads * (self.head_dim - rotary + value_dim)
        return to_queries + from_cache + self.hidden * (rank + rotary + self.heads * value_dim)
