"""The usage of any step, from its operators' recordings at sizes on a grid.

A server's steps hardly ever repeat, so those between two sizes of the grid are interpolated.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, lru_cache
from math import ceil
from typing import cast

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.configs.groups import Group
from xpusim.models.graph import flatten
from xpusim.models.llm import usage
from xpusim.models.llm.decoder import Decoder
from xpusim.models.llm.operators import Call, Part, Shard
from xpusim.models.llm.parallelism import Parallelism
from xpusim.models.recording import Recorder
from xpusim.numerics.arrays import Array
from xpusim.sim.batching import Chunk, Step
from xpusim.sim.costs import CostRequest, estimate_costs
from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.energy import work_joules
from xpusim.sim.machine import Machine, describe
from xpusim.sim.work import Collective, CollectiveOp, OperandTraffic

# Blocks of calls, each with the number of times that a step makes it.
_Blocks = Iterable[tuple[int, Sequence[Call]]]
_REMEMBERED_GRIDS, _REMEMBERED_SIZES = 16, 4096
_SHORTEST_PAST = 4**5


def neighbours(size: float, ratio: int = 2) -> list[tuple[int, float]]:
    """The powers of `ratio` on each side of a size, with their weights in a line through both."""
    low = 1
    while low * ratio <= size:
        low *= ratio
    share = max(0, size - low) / (low * (ratio - 1))
    return [(low, 1 - share), (low * ratio, share)] if share else [(low, 1)]


class StepUsage:
    """`stage` is the group of a stage's cards, and `handover` a card with the next stage's."""

    def __init__(
        self,
        decoder: Decoder,
        parallelism: Parallelism,
        spec: DeviceSpec,
        stage: Group | None,
        handover: Group | None,
        library: str,
    ) -> None:
        self._shard, self._parallelism = Shard(decoder, parallelism), parallelism
        self._machine, self._recorder = describe(spec), Recorder(spec)
        self._stage, self._handover, self._library = stage, handover, library
        self._has_graphs = spec.kind != "cpu"
        self._layers, self._window = len(decoder.layers), decoder.window
        self._sparse = sum(layer.has_experts for layer in decoder.layers)
        self._windowed = sum(layer.is_windowed for layer in decoder.layers)
        self._layers_at, self._output_at = self._on_grid(self._body), self._on_grid(self._output)
        self._decode_at = self._measured(self._decode_attention)
        self._prefill_at = self._measured(self._prefill_attention)

    def of(self, step: Step) -> Array:
        """A pipeline runs a step as micro-batches, which all wait for the largest."""
        stages = self._parallelism.pipeline
        if stages == 1:
            return self._through_every_layer(step)
        lanes = min(stages, step.decodes + len(step.chunks))
        chunks = sorted(step.chunks, reverse=True)[:: min(stages, len(step.chunks)) or 1]
        largest = Step(ceil(step.decodes / stages), step.context, tuple(chunks))
        used = self._through_every_layer(largest)
        fullest = ceil(self._layers / stages) / self._layers
        used[: usage.TIMED] *= max(1, lanes * fullest)
        used[usage.JOULES] *= (step.tokens / largest.tokens if chunks else lanes) / stages
        return used

    def _through_every_layer(self, step: Step) -> Array:
        decodes, context, chunks = step
        sequences = decodes + len(chunks)
        used = self._layers_at(step.tokens) + self._output_at(sequences)
        if decodes:
            self._add_decoding(used, decodes, context, self._layers - self._windowed)
            self._add_decoding(used, decodes, min(context, self._window), self._windowed)
        if chunks:
            self._add_prefill(used, chunks)
        used[usage.EAGER] = used[usage.LAUNCHES] * (bool(chunks) or not self._has_graphs)
        used[usage.STEPS :] = 1, self._parallelism.cards > 1, sequences, len(chunks)
        return used

    def _add_decoding(self, used: Array, sequences: int, context: float, layers: int) -> None:
        for batch, weight in neighbours(sequences) if layers else ():
            for keys, share in neighbours(context, 4):
                used += (layers * weight * share) * self._decode_at(batch, keys)

    def _add_prefill(self, used: Array, chunks: Sequence[Chunk]) -> None:
        """Unequal chunks are taken as equal ones with as many tokens, and as many scores."""
        total = sum(chunk.tokens for chunk in chunks)
        tokens = sum(chunk.tokens**2 for chunk in chunks) / total
        past = sum(chunk.tokens * chunk.past for chunk in chunks) / total
        lengths = neighbours(tokens)
        if len(lengths) == 2:  # a chunk's scores grow with the square of its length
            (low, _), (high, linear) = lengths
            square = (tokens**2 - low**2) / (high**2 - low**2)
            share = (square * tokens / 2 + linear * past) / (tokens / 2 + past)
            lengths = [(low, 1 - share), (high, share)]
        short = past / _SHORTEST_PAST
        pasts = [(0, 1 - short), (_SHORTEST_PAST, short)] if short < 1 else neighbours(past, 4)
        for prompts, weight in neighbours(total / tokens, 4):
            for length, share in lengths:
                for before, part in pasts:
                    if part:
                        used += (weight * share * part) * self._prefill_at(prompts, length, before)

    def _body(self, tokens: int) -> _Blocks:
        shard = self._shard
        yield 1, shard.embedding(tokens)
        yield self._layers, shard.projections(tokens)
        yield self._layers - self._sparse, shard.mlp(tokens)
        yield self._sparse, shard.mixture(tokens)
        yield self._parallelism.pipeline - 1, shard.handover(tokens)

    def _output(self, sequences: int) -> _Blocks:
        yield 1, self._shard.output(sequences)

    def _decode_attention(self, sequences: int, keys: int) -> _Blocks:
        yield 1, self._shard.decode_attention(sequences, keys)

    def _prefill_attention(self, prompts: int, tokens: int, past: int) -> _Blocks:
        for windowed, layers in enumerate((self._layers - self._windowed, self._windowed)):
            yield layers, self._shard.prefill_attention(prompts, tokens, past, bool(windowed))

    def _on_grid(self, blocks: Callable[[int], _Blocks]) -> Callable[[int], Array]:
        at = self._measured(blocks)

        @lru_cache(maxsize=_REMEMBERED_SIZES)
        def between(size: int) -> Array:
            return sum(
                (weight * at(point) for point, weight in neighbours(size)), np.zeros(usage.SIZE)
            )

        return between

    def _measured(self, blocks: Callable[..., _Blocks]) -> Callable[..., Array]:
        @cache
        def at(*sizes: int) -> Array:
            launches = Counter[tuple[Part, CostRequest]]()
            for times, calls in blocks(*sizes):
                for call in calls if times else ():
                    for request in self._requests(call):
                        launches[call.part, request] += times
            used = np.zeros(usage.SIZE)
            costs = estimate_costs([request for _, request in launches])
            for ((part, request), times), cost in zip(launches.items(), costs, strict=True):
                bound = "link" if part == "collectives" else _bound(request[0], cost)
                used[usage.slot(part, bound)] += times * cost.busy_seconds
                used[usage.slot(part, "launch")] += times * cost.fixed_seconds
                used[usage.JOULES] += times * work_joules(request[0], cost)
                used[usage.LAUNCHES] += times
            return used

        return at

    def _requests(self, call: Call) -> list[CostRequest]:
        if call.part != "collectives":
            return self._recorder.recording(call.op, call.args, call.attrs).cost_requests
        group = self._handover if call.op == "send_recv" else self._stage
        assert group
        nbytes, main = flatten(call.args)[0].nbytes, self._machine.main
        read = nbytes // group.size if call.op == "all_gather" else nbytes
        operands = OperandTraffic("x", main, read, False), OperandTraffic("out", main, nbytes, True)
        work = Collective(cast(CollectiveOp, call.op), nbytes, group, self._library)
        return [(self._machine, work, operands, None)]


_remembered: OrderedDict[Hashable, StepUsage] = OrderedDict()


def step_usage(
    decoder: Decoder,
    parallelism: Parallelism,
    spec: DeviceSpec,
    stage: Group | None,
    handover: Group | None,
    library: str,
) -> StepUsage:
    """One that keeps its grid from earlier workloads, as those of a sweep."""
    key = decoder, parallelism, Recorder(spec).key, stage, handover, library
    if key not in _remembered:
        _remembered[key] = StepUsage(decoder, parallelism, spec, stage, handover, library)
        if len(_remembered) > _REMEMBERED_GRIDS:
            _remembered.popitem(last=False)
    return _remembered[key]


def forget_steps() -> None:
    _remembered.clear()


def _bound(machine: Machine, cost: Cost) -> usage.Bound:
    """By its busiest unit. Waits for memory, and extra passes through it, count as memory."""
    busiest = max(cost.unit_seconds, key=cost.unit_seconds.__getitem__)
    engines = (machine.vector.name, machine.matrix and machine.matrix.name, "softmax")
    return "compute" if busiest in engines else "memory"
