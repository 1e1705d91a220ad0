"""The largest batch that fits, by trying some: memory does not grow in proportion to the batch."""

from collections.abc import Callable

from xpusim.memory.errors import InvalidArgument

MAX_BATCH = 2**24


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
        batch = min(MAX_BATCH, _aim(fitted, capacity)) if high is None else (low + high + 1) // 2
    return low


def _aim(fitted: list[tuple[int, int]], capacity: int) -> int:
    (before, less), (batch, peak) = fitted[-2:] if len(fitted) > 1 else fitted * 2
    if peak <= less:
        return 8 * batch
    room = (capacity - peak) * (batch - before) // (peak - less)
    return batch + max(room, 2 ** max(0, len(fitted) - 3))
