"""The largest batch that fits, by trying some: memory does not grow in proportion to the batch."""

from collections.abc import Callable
from itertools import pairwise

from xpusim.memory.errors import InvalidArgument

MAX_BATCH = 2**24
# At small batches the peak may be the optimiser's, which says nothing of larger ones.
_GROWTH = 4


def largest_batch(needs: Callable[[int], int | None], capacity: int) -> int:
    """`needs` gives a batch's peak in bytes, or None if it does not fit. 0 if not even 1 does.

    Each try is aimed along the line through the last two that fitted. After a miss the steps down
    double, as the line is usually only a little too hopeful.
    """
    fitted: list[tuple[int, int]] = []
    low, high, batch, stride = 0, None, 1, 1
    while high is None or high - low > 1:
        if (peak := needs(batch)) is None:
            high, batch = batch, max(batch - stride, (low + batch) // 2)
            stride = max(2 * stride, high // 16)
            continue
        low = batch
        fitted.append((batch, peak))
        if low == MAX_BATCH:
            raise InvalidArgument(
                f"A batch of {MAX_BATCH:,} still fits, so memory does not seem to depend on it. "
                "Check that the batch reaches the model."
            )
        aim = _aim(fitted, capacity)
        batch = min(MAX_BATCH, aim) if high is None or aim < high else (low + high + 1) // 2
    return low


def _aim(fitted: list[tuple[int, int]], capacity: int) -> int:
    (before, less), (batch, peak) = fitted[-2:] if len(fitted) > 1 else fitted * 2
    if peak <= less:
        return _GROWTH * batch
    room = (capacity - peak) * (batch - before) // (peak - less)
    # Tries that creep up one by one are sent twice as far each time.
    creeping = sum(b[0] - a[0] < b[0] / 2 for a, b in pairwise(fitted))
    return min(_GROWTH * batch, batch + max(room, 2 ** max(0, creeping - 2)))
