"""What a card holds: weights, the tensors of a step, and in what is left the cache."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from xpusim.configs.serving import Software
from xpusim.models.graph import flatten
from xpusim.models.llm.decoder import Decoder, Layer
from xpusim.models.llm.operators import Call, Shard
from xpusim.models.llm.parallelism import Parallelism
from xpusim.sim.batching import PagedCache

MAX_TOKENS = 2**24
# The sequences of a step whose logits there is room for.
_SAMPLED = 256


class CardMemory(NamedTuple):
    """Bytes on one card. `usable` is the software's share of its memory."""

    usable: int
    runtime: int
    weights: int
    activations: int
    page_bytes: int
    cache: PagedCache

    @property
    def spare(self) -> int:
        """What the cache can have; negative if the rest does not fit."""
        return self.usable - self.runtime - self.weights - self.activations

    def sequences(self, tokens: int) -> int:
        return self.cache.pages // self.cache.pages_for(tokens)

    def longest_context(self, sequences: int) -> int:
        def pages(tokens: int) -> int:
            return sequences * self.cache.pages_for(tokens)

        return bisect_right(range(1, MAX_TOKENS + 1), self.cache.pages, key=pages)


def stage_memories(
    decoder: Decoder, parallelism: Parallelism, software: Software, capacity: int, step_tokens: int
) -> list[CardMemory]:
    """That of a card in each stage of the pipeline."""
    shard = Shard(decoder, parallelism)
    attention, dense, sparse = (
        block(step_tokens) for block in (shard.projections, shard.mlp, shard.mixture)
    )
    if all(layer.has_experts for layer in decoder.layers):
        dense = []
    output = shard.output(min(_SAMPLED, step_tokens))
    # A block's widest operand, the tensor that is made from it, the state and the residual.
    operands = (x for call in attention + dense + sparse + output for x in flatten(call.args))
    state = step_tokens * decoder.hidden * decoder.dtype.itemsize
    activations = 3 * max(x.nbytes for x in operands if not x.constant) + 2 * state
    usable, page_bytes = (
        int(capacity * software.memory_share),
        shard.cached_bytes * software.page_tokens,
    )
    table = _weights(shard.embedding(1)) * (not decoder.tied or parallelism.pipeline > 1)
    each_layer = [_weights(attention + block) for block in (dense, sparse)]

    def stage(index: int, layers: Sequence[Layer]) -> CardMemory:
        weights = sum(each_layer[layer.has_experts] for layer in layers)
        weights += table * (index == 0) + _weights(output) * (index == parallelism.pipeline - 1)
        windowed = sum(layer.is_windowed for layer in layers)
        pages = max(0, usable - software.runtime - weights - activations) // page_bytes
        cache = PagedCache(
            pages, software.page_tokens, len(layers) - windowed, windowed, decoder.window
        )
        return CardMemory(usable, software.runtime, weights, activations, page_bytes, cache)

    return [stage(*each) for each in enumerate(parallelism.stages(decoder))]


def _weights(calls: Sequence[Call]) -> int:
    return sum(call.weight_bytes for call in calls)
