"""How a decoder is divided among cards."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from xpusim.memory.errors import InvalidArgument
from xpusim.models.llm.decoder import Decoder, Layer


class Parallelism(NamedTuple):
    """Each of `pipeline` stages has `tensor` cards, in `expert` groups that share out experts."""

    tensor: int = 1
    pipeline: int = 1
    expert: int = 1

    @property
    def cards(self) -> int:
        return self.tensor * self.pipeline

    def stages(self, decoder: Decoder) -> list[tuple[Layer, ...]]:
        """The last has the fewest layers, as it also has the output layer."""
        count = len(decoder.layers)
        bounds = (-(-stage * count // self.pipeline) for stage in range(self.pipeline + 1))
        return [decoder.layers[start:stop] for start, stop in pairwise(bounds)]


def divides_heads(decoder: Decoder, tensor: int) -> bool:
    """Cards that outnumber the key-value heads hold copies of them."""
    kv_heads = decoder.kv_heads
    return decoder.heads % tensor == 0 and not (kv_heads % tensor and tensor % kv_heads)


def checked_parallelism(decoder: Decoder, cards: int, pipeline: int, expert: int) -> Parallelism:
    layers, name = len(decoder.layers), decoder.name
    if pipeline > layers:
        raise InvalidArgument(
            f"{name} has {layers} layers, so --pipeline-parallel is at most that."
        )
    if cards % pipeline:
        raise InvalidArgument(
            f"{cards} card{'s' * (cards > 1)} cannot make {pipeline} equal pipeline stages; "
            f"--cards {-(-cards // pipeline) * pipeline} would work."
        )
    tensor = cards // pipeline
    if not divides_heads(decoder, tensor):
        raise InvalidArgument(_undivided_heads(decoder, tensor, pipeline))
    if expert > 1 and not decoder.experts:
        raise InvalidArgument(f"{name} has no experts; leave out --expert-parallel.")
    if decoder.experts and (tensor % expert or decoder.experts.count % expert):
        count = decoder.experts.count
        possible = (n for n in range(1, tensor + 1) if not (tensor % n or count % n))
        raise InvalidArgument(
            f"--expert-parallel {expert} must divide both a stage's {tensor} "
            f"card{'s' * (tensor > 1)} and the {count} experts; {_around(possible, expert)} "
            "would work."
        )
    return Parallelism(tensor, pipeline, expert)


def _undivided_heads(decoder: Decoder, tensor: int, pipeline: int) -> str:
    cards, heads = tensor * pipeline, f"{decoder.heads} attention"
    if decoder.heads % tensor == 0:
        heads = f"{decoder.kv_heads} key-value"
    possible = [
        n for n in range(1, min(decoder.heads, 4 * tensor) + 1) if divides_heads(decoder, n)
    ]
    fixes = f"--cards {_around((n * pipeline for n in possible), cards)}"
    stages = [cards // n for n in possible if cards % n == 0 and cards // n <= len(decoder.layers)]
    if stages:
        fixes += f", or --cards {cards} --pipeline-parallel {min(stages)},"
    return (
        f"The {heads} heads of {decoder.name} do not divide among {tensor} cards. "
        f"{fixes} would work."
    )


def _around(possible: Iterable[int], wanted: int) -> str:
    """The nearest on each side."""
    ordered = sorted(possible)
    nearest = [n for n in ordered if n < wanted][-1:] + [n for n in ordered if n > wanted][:1]
    return " or ".join(map(str, nearest))
