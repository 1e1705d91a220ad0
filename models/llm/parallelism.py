"""How a decoder is divided among cards."""

from collections.abc import Callable, Iterable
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


def checked_parallelism(
    decoder: Decoder, cards: int, pipeline: int, expert: int, can_build: Callable[[int], bool]
) -> Parallelism:
    """An error offers only those numbers of cards that a system `can_build`."""
    layers, name = len(decoder.layers), decoder.name
    if pipeline > layers:
        raise InvalidArgument(
            f"{name} has {layers} layers, so --pipeline-parallel is at most that."
        )
    tensor = cards // pipeline
    if cards % pipeline or not divides_heads(decoder, tensor):
        cause = f"{cards} card{'s' * (cards > 1)} cannot make {pipeline} equal pipeline stages."
        if cards % pipeline == 0:
            is_grouped = decoder.heads % tensor == 0
            heads = f"{decoder.kv_heads} key-value" if is_grouped else f"{decoder.heads} attention"
            cause = f"The {heads} heads of {name} do not divide among {tensor} cards."
        raise InvalidArgument(f"{cause} {_nearest(decoder, cards, pipeline, can_build)}")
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


def _nearest(decoder: Decoder, cards: int, pipeline: int, can_build: Callable[[int], bool]) -> str:
    """Other cards in as many stages, and as many cards in other stages."""
    widths = [n for n in range(1, min(decoder.heads, 4 * cards) + 1) if divides_heads(decoder, n)]
    counts = _around((n * pipeline for n in widths if can_build(n * pipeline)), cards)
    fixes = [f"--cards {counts}"] * bool(counts)
    stages = [cards // n for n in widths if cards % n == 0 and cards // n <= len(decoder.layers)]
    if stages and can_build(cards):
        nearest = min(stages, key=lambda each: (abs(each - pipeline), each))
        fixes.append(f"--cards {cards} --pipeline-parallel {nearest}")
    listed = ", or ".join(fixes) + "," * (len(fixes) > 1)
    return f"{listed or 'One card, with no pipeline,'} would work."


def _around(possible: Iterable[int], wanted: int) -> str:
    """The nearest on each side."""
    ordered = sorted(possible)
    nearest = [n for n in ordered if n < wanted][-1:] + [n for n in ordered if n > wanted][:1]
    return " or ".join(map(str, nearest))
