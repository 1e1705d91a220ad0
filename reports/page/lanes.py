"""Rows for things that overlap in time."""

from collections.abc import Sequence

_MAX_LANES = 6


def lanes_of(times: Sequence[tuple[float, float]]) -> list[int]:
    """A row for each, so that those that overlap are one above the other."""
    lanes, ends = [0] * len(times), list[float]()
    for index in sorted(range(len(times)), key=times.__getitem__):
        start, end = times[index]
        lane = next((i for i, last in enumerate(ends) if last <= start + 1e-5), len(ends))
        lanes[index] = lane = min(lane, _MAX_LANES - 1)
        ends[lane : lane + 1] = [end]
    return lanes
