"""Work that the data decides, in any format of model: a branch, a loop's rounds, a length.

A graph has fixed shapes and no cycles. So it holds the branch that is taken, and a loop's body once
for each round.
"""

from collections.abc import Callable, Sequence
from itertools import count

from xpusim.devices import InvalidArgument, ResourceExhausted
from xpusim.models.builder import Builder
from xpusim.models.graph import Value

MAX_ROUNDS, MAX_NODES = 10_000, 100_000
_ROUNDS = "its number of rounds"


def holds(b: Builder, condition: Value) -> bool:
    return bool(b.decided(condition, 1, "its condition", follows_invented=True))


def repeat(
    b: Builder,
    advance: Callable[[int, Value], Value],
    live: Callable[[], Sequence[Value]],
    goes_on: Value | None,
    limit: Value | None = None,
) -> None:
    """Write a loop's rounds, for as long as it `goes_on` and up to its `limit`.

    `advance` takes a round's number and the condition, and gives the next condition. `live` gives
    the tensors that the next round may read.
    """
    layer, rounds = b.layer, b.assumption(_ROUNDS)
    is_counted = rounds is not None or goes_on is None
    if rounds is None and limit is not None:
        rounds = b.decided(limit, 1, _ROUNDS)
    condition = goes_on or b.constant(True)
    with b.keeping() as keep:
        for number in count():
            b.layer = layer
            if not (is_counted or condition.constant or b.has_data(condition)):
                is_counted = True
                rounds = rounds if rounds is not None and rounds <= MAX_ROUNDS else 1
                b.assume(_ROUNDS, max(number, rounds))
            if rounds is not None and number >= rounds:
                break
            if not is_counted:
                keep([condition, *live()] if not condition.constant else [])
                if not b.known(condition).item():
                    break
            require_room(b, number if not is_counted else max(number, (rounds or 0) - 1))
            condition = advance(number, condition)


def require_room(b: Builder, last_round: int) -> None:
    if last_round >= MAX_ROUNDS or len(b.nodes) > MAX_NODES:
        raise ResourceExhausted(
            f"It does not end within the limit of {MAX_ROUNDS:,} rounds, and of {MAX_NODES:,} "
            "nodes in the whole model. Check its condition, or estimate fewer rounds with --assume."
        )


def decided_length(b: Builder, counted: Value, most: int, what: str) -> int:
    """With no data, it is the most that it could be."""
    if (length := b.decided(counted, most, what)) > most:
        raise InvalidArgument(f"--assume gives {length:,} for {what}, which is at most {most:,}.")
    return length


def leading(b: Builder, x: Value, length: int) -> Value:
    return x if length == x.shape[0] else b.op("slice", x, axes=[0], starts=[0], ends=[length])


def nonzero_positions(b: Builder, x: Value) -> Value:
    """As [rank, count]."""
    length = decided_length(b, b.op("count_nonzero", x), x.size, "the number that it selects")
    return b.op("nonzero", x, count=length)
