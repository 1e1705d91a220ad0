"""The operators that one card calls for a step of a decoder, as a server's kernels fuse them."""

from collections.abc import Mapping
from math import ceil, sqrt
from statistics import NormalDist
from typing import Any, Literal, NamedTuple, TypeAlias

from xpusim.kernels.ops.fused import DEQUANTISE, Chain, Step
from xpusim.memory.dtypes import DType, int64
from xpusim.models.graph import Argument, Value, flatten
from xpusim.models.llm.decoder import Decoder, Experts, Latent
from xpusim.models.llm.formats import Block, Format
from xpusim.models.llm.parallelism import Parallelism

Part: TypeAlias = Literal[
    "products", "experts", "prefill_attention", "decode_attention", "passes", "collectives"
]
_GATE = Chain((Step("silu", (0,)), Step("multiply", (2, 1))))


class Call(NamedTuple):
    """A registry operator, or a collective of its one argument. Weights are `constant`."""

    part: Part
    op: str
    args: tuple[Argument, ...]
    attrs: Mapping[str, Any] = {}

    @property
    def weight_bytes(self) -> int:
        return sum(each.nbytes for each in flatten(self.args) if each.constant)


class Shard:
    """A card's part of a decoder. Each method gives the calls of one block for some tokens."""

    def __init__(self, decoder: Decoder, parallelism: Parallelism) -> None:
        self.decoder, self._tensor, self._groups = decoder, parallelism.tensor, parallelism.expert
        self.heads = decoder.heads // self._tensor
        self.kv_heads = max(1, decoder.kv_heads // self._tensor)
        self._vocab = self._slice(decoder.vocab)

    @property
    def cached_bytes(self) -> int:
        """For one token in one layer. Every card holds all of a latent cache."""
        decoder, latent = self.decoder, self.decoder.latent
        numbers = latent.rank + latent.rotary if latent else 2 * self.kv_heads * decoder.head_dim
        return numbers * (1 if decoder.has_fp8_cache else decoder.dtype.itemsize)

    def embedding(self, tokens: int) -> list[Call]:
        table = self._weight(self._vocab, self.decoder.hidden)
        lookup = Call("passes", "gather", (table, self._tensor_of(tokens, dtype=int64)))
        return [lookup, *self._all_reduce(tokens)]

    def projections(self, tokens: int) -> list[Call]:
        """The attention block, without attention itself."""
        decoder, heads = self.decoder, self.heads
        size, latent = decoder.head_dim, decoder.latent
        calls = [self._skip_norm(tokens)]
        if latent:
            calls += self._latent_projections(tokens, latent)
        else:
            calls += self._linear(
                "attention", tokens, decoder.hidden, (heads + 2 * self.kv_heads) * size
            )
        turned = (heads + 1, latent.rotary) if latent else (heads + self.kv_heads, size)
        if decoder.style.head_norms:
            calls.append(self._norm(tokens * turned[0], size))
        if decoder.style.rotary:
            angles = self._tensor_of(1, tokens, turned[1] // 2)
            args = self._tensor_of(1, tokens, *turned), angles, angles
            calls.append(Call("passes", "rotary_embedding", args, {"heads_first": False}))
        values = heads * (latent.value_dim if latent else size)
        return [
            *calls,
            *self._linear("attention", tokens, values, decoder.hidden),
            *self._end(tokens),
        ]

    def mlp(self, tokens: int) -> list[Call]:
        return [self._skip_norm(tokens), *self._dense(tokens, self.decoder.ffn), *self._end(tokens)]

    def mixture(self, tokens: int) -> list[Call]:
        """That of the card whose experts are chosen most often. Every card has every token."""
        experts, hidden = self.decoder.experts, self.decoder.hidden
        if experts is None:
            return []
        choices, scores = (
            self._busiest_choices(tokens, experts),
            self._tensor_of(tokens, experts.count),
        )
        width = -(-experts.width * self._groups // self._tensor)
        held, gated = experts.count // self._groups, self.decoder.style.gated
        router = self._tensor_of(tokens, hidden), self._weight(experts.count, hidden)
        return [
            self._skip_norm(tokens),
            Call("products", "linear", router, {"transpose_weight": True}),
            Call("passes", "topk", (scores,), {"k": experts.top_k}),
            # The places of the choices, once they are sorted by expert.
            Call("passes", "cumsum", (self._tensor_of(experts.count, dtype=int64),)),
            *self._grouped(choices, held, hidden, width * (1 + gated)),
            self._activation(choices, width),
            *self._grouped(choices, held, width, hidden),
            self._sum(tokens, max(2, -(-choices // tokens))),
            *(self._dense(tokens, experts.shared_width) if experts.shared_width else ()),
            *self._end(tokens),
        ]

    def output(self, sequences: int) -> list[Call]:
        """The logits of each sequence's last token, and the choice among them."""
        hidden, logits = self.decoder.hidden, self._tensor_of(sequences, self._vocab * self._tensor)
        args = self._tensor_of(sequences, hidden), self._weight(self._vocab, hidden)
        return [
            self._skip_norm(sequences),
            Call("products", "linear", args, {"transpose_weight": True}),
            *[Call("collectives", "all_gather", (logits,))] * (self._tensor > 1),
            Call("passes", "argmax", (logits,), {"axis": 1}),
        ]

    def handover(self, tokens: int) -> list[Call]:
        """To the next stage go this card's slice of the hidden state, and of the residual."""
        state = 2 * tokens, self.decoder.hidden
        sent = Call("collectives", "send_recv", (self._tensor_of(state[0], self._slice(state[1])),))
        joined = Call("collectives", "all_gather", (self._tensor_of(*state),))
        return [sent, *[joined] * (self._tensor > 1)]

    def prefill_attention(self, prompts: int, tokens: int, past: int, windowed: bool) -> list[Call]:
        decoder, latent, keys = self.decoder, self.decoder.latent, past + tokens
        sizes = decoder.head_dim, latent.value_dim if latent else decoder.head_dim
        call = self._attention(
            "prefill_attention", prompts, self.heads, self.kv_heads, tokens, keys, *sizes
        )
        if windowed and decoder.window < keys:
            call = call._replace(attrs={**call.attrs, "left_window": decoder.window - 1})
        # Earlier tokens' keys and values are made again from the latent cache.
        return [*(self._expansion(prompts * past, latent) if latent and past else ()), call]

    def decode_attention(self, sequences: int, keys: int) -> list[Call]:
        part: Part = "decode_attention"
        if not (latent := self.decoder.latent):
            size = self.decoder.head_dim
            return [
                self._attention(part, sequences, self.heads, self.kv_heads, 1, keys, size, size)
            ]
        # The values are part of the keys, and are read once. Halves of an entry as key and value
        # have its bytes, and more heads make up its arithmetic.
        entry = latent.rank + latent.rotary
        heads, half = ceil(self.heads * (entry + latent.rank) / entry), -(-entry // 2)
        return [self._attention(part, sequences, heads, 1, 1, keys, half, half)]

    def _attention(
        self,
        part: Part,
        batch: int,
        heads: int,
        kv_heads: int,
        queries: int,
        keys: int,
        size: int,
        value_size: int,
    ) -> Call:
        k, v = (self._tensor_of(batch, kv_heads, keys, each) for each in (size, value_size))
        narrow = "all" if part == "prefill_attention" else "cache"
        attrs = {"causal": True, "offset": keys - queries, "paged": True}
        fp8 = {"fp8": narrow if self.decoder.has_fp8_cache else "none"}
        q = self._tensor_of(batch, heads, queries, size)
        return Call(part, "flash_attention", (q, k, v), attrs | fp8)

    def _latent_projections(self, tokens: int, latent: Latent) -> list[Call]:
        """Decoding folds the expansion into the queries and the results, at the same cost."""
        hidden, queries = self.decoder.hidden, self.heads * self.decoder.head_dim
        first = (latent.query_rank or queries) + latent.rank + latent.rotary
        calls = [*self._linear("attention", tokens, hidden, first), self._norm(tokens, latent.rank)]
        if latent.query_rank:
            calls.append(self._norm(tokens, latent.query_rank))
            calls += self._linear("attention", tokens, latent.query_rank, queries)
        return calls + self._expansion(tokens, latent)

    def _expansion(self, tokens: int, latent: Latent) -> list[Call]:
        size = self.decoder.head_dim - latent.rotary + latent.value_dim
        return self._linear("attention", tokens, latent.rank, self.heads * size)

    def _busiest_choices(self, tokens: int, experts: Experts) -> int:
        """The expected largest of the groups' binomial shares, by Blom's formula."""
        total, groups = tokens * experts.top_k, self._groups
        deviation = sqrt(total * (groups - 1)) / groups
        largest = NormalDist().inv_cdf((groups - 0.375) / (groups + 0.25))
        return min(total, max(1, round(total / groups + largest * deviation)))

    def _dense(self, tokens: int, whole_width: int) -> list[Call]:
        hidden, width = self.decoder.hidden, self._slice(whole_width)
        return [
            *self._linear("mlp", tokens, hidden, width * (1 + self.decoder.style.gated)),
            self._activation(tokens, width),
            *self._linear("mlp", tokens, width, hidden),
        ]

    def _sum(self, tokens: int, terms: int) -> Call:
        """Of each token's experts, whose last products have applied the router's weights."""
        steps = [Step("add", (terms + at - 2 if at > 1 else 0, at)) for at in range(1, terms)]
        operands = (self._tensor_of(tokens, self.decoder.hidden),) * terms
        return Call("passes", "fused_pass", (operands,), {"chain": Chain(tuple(steps))})

    def _activation(self, rows: int, width: int) -> Call:
        x = self._tensor_of(rows, width)
        if self.decoder.style.gated:
            return Call("passes", "fused_pass", ((x, x),), {"chain": _GATE})
        return Call("passes", "gelu", (x,))

    def _linear(self, block: Block, rows: int, inputs: int, outputs: int) -> list[Call]:
        x = self._tensor_of(rows, inputs)
        if not (form := self._format(block)):
            args = x, self._weight(outputs, inputs)
            return [Call("products", "linear", args, {"transpose_weight": True})]
        calls, (x, *x_scale) = self._quantised_input(x, form)
        attrs = {"block_size": form.block, "dtype": self.decoder.dtype.name}
        operands = x, *self._quantised_weight(form, outputs, inputs), *x_scale
        return [*calls, Call("products", "quantised_linear", operands, attrs)]

    def _grouped(self, choices: int, experts: int, inputs: int, outputs: int) -> list[Call]:
        x, index = self._tensor_of(choices, 1, inputs), self._tensor_of(choices, dtype=int64)
        product = {"transpose_weight": True}
        if not (form := self._format("experts")):
            args = x, self._weight(experts, outputs, inputs), index
            return [Call("experts", "grouped_matmul", args, product)]
        calls, rows = self._quantised_input(x, form)
        operands = (index, *self._quantised_weight(form, experts, outputs, inputs), *rows)
        attrs = (
            ("axis", 2),
            ("block_size", form.block or inputs),
            ("dtype", self.decoder.dtype.name),
        )
        steps = [Step(DEQUANTISE, (at, at + 1), attrs) for at in (1, 3)[: len(rows)]]
        first = len(operands)
        slots = first + 1 if form.activations else 3, first, 0
        chain = Chain((*steps, Step("grouped_matmul", slots, tuple(product.items()))))
        return [*calls, Call("experts", "fused_product", (operands,), {"chain": chain})]

    def _quantised_input(self, x: Value, form: Format) -> tuple[list[Call], tuple[Value, ...]]:
        """The call that quantises it, if any, and then its levels and their scales."""
        if not form.activations:
            return [], (x,)
        attrs: dict[str, object] = {"dtype": form.activations.name, "per": "tensor"}
        shape: tuple[int, ...] = ()
        if form.block:
            attrs |= {"per": "block", "block_size": form.block}
            shape = *x.shape[:-1], -(-x.shape[-1] // form.block)
        levels = self._tensor_of(*x.shape, dtype=form.activations)
        scales = self._tensor_of(*shape, dtype=form.scales)
        return [Call("passes", "quantise_symmetric", (x,), attrs)], (levels, scales)

    def _quantised_weight(self, form: Format, *shape: int) -> tuple[Value, Value]:
        *experts, outputs, inputs = shape
        scales = [*experts, outputs, 1] if experts else [outputs]
        if form.block:
            scales = [*experts, -(-outputs // form.block_rows), -(-inputs // form.block)]
        return self._weight(*shape, dtype=form.weights), self._weight(*scales, dtype=form.scales)

    def _format(self, block: Block) -> Format | None:
        quantisation = self.decoder.quantisation
        return quantisation.format if quantisation and block in quantisation.blocks else None

    def _skip_norm(self, tokens: int) -> Call:
        x, scale = self._tensor_of(tokens, self.decoder.hidden), self._weight(self.decoder.hidden)
        attrs = {"centre": self.decoder.style.centred, "keep_sum": True}
        return Call("passes", "skip_layer_norm", (x, x, scale), attrs)

    def _norm(self, rows: int, size: int) -> Call:
        return Call("passes", "rms_norm", (self._tensor_of(rows, size), self._weight(size)))

    def _end(self, tokens: int) -> list[Call]:
        norm = [self._norm(tokens, self.decoder.hidden)] * self.decoder.style.output_norms
        return self._all_reduce(tokens) + norm

    def _all_reduce(self, tokens: int) -> list[Call]:
        state = self._tensor_of(tokens, self.decoder.hidden)
        return [Call("collectives", "all_reduce", (state,))] * (self._tensor > 1)

    def _slice(self, size: int) -> int:
        return -(-size // self._tensor)

    def _tensor_of(self, *shape: int, dtype: DType | None = None) -> Value:
        return Value("x", shape, dtype or self.decoder.dtype)

    def _weight(self, *shape: int, dtype: DType | None = None) -> Value:
        return Value("weight", shape, dtype or self.decoder.dtype, constant=True)
