"""Placement as Paddle Inference does it: memory reuse, then XPUL3Planner's knapsack."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from xpusim.memory.placement.lifetimes import Item, Lifetimes
from xpusim.numerics.arrays import Array

# Paddle's merge keeps every undominated entry, which takes minutes when thousands of sizes
# differ. Longer lists than these are thinned, and each thinning loses at most 1/limit of the value.
MAX_OPTIONS = 256
MAX_COMBINATIONS = 4096
# The list also grows with each buffer merged. Beyond this many, the clearest cases go by a greedy
# choice, which loses at most one buffer's value.
MAX_MERGED = 128


def paddle_plan(items: Sequence[Item], lifetimes: Lifetimes, capacity: int) -> dict[int, int]:
    sizes = lifetimes.sizes
    tensors = [index for index, item in enumerate(items) if not item.scratch]
    # memory_optimize_pass fills one buffer at a time, largest tensor first. That gives each
    # tensor the first buffer that is free throughout its life.
    buffers: dict[int, list[int]] = {}
    for tensor, lane in lifetimes.lanes(lifetimes.largest_first(tensors)).items():
        buffers.setdefault(lane, []).append(tensor)
    reused = [members for members in buffers.values() if len(members) > 1]
    slots = _slot_sizes([[sizes[i] for i in members] for members in reused], capacity)
    offsets, used = {}, 0
    for members, slot in zip(reused, slots, strict=True):
        offsets.update({tensor: used for tensor in members if sizes[tensor] <= slot})
        used += slot
    return offsets | scratch_plan(items, used, capacity)


def scratch_plan(items: Sequence[Item], start: int, capacity: int) -> dict[int, int]:
    """Each scratch item that fits in the bytes from `start` on."""
    room = capacity - start
    return {i: start for i, item in enumerate(items) if item.scratch and item.nbytes <= room}


def _slot_sizes(requests: Sequence[Sequence[int]], capacity: int) -> list[int]:
    """A slot for each buffer, such that the requests that fit their slots have the most bytes."""
    options = [_options(sizes, capacity) for sizes in requests]
    if len(options) <= MAX_MERGED:
        return _merged(options, capacity)
    slots, marginal = _greedy(options, capacity)
    room = capacity - sum(slots) + sum(slots[buffer] for buffer in marginal)
    for buffer, slot in zip(marginal, _merged([options[i] for i in marginal], room), strict=True):
        slots[buffer] = slot
    return slots


def _greedy(options: Sequence[tuple[Array, Array]], capacity: int) -> tuple[list[int], list[int]]:
    """Slots grown in order of the bytes served for each byte taken, and the closest calls."""
    steps = [
        ((more - less) / (large - small), buffer, small, large)
        for buffer, each in enumerate(options)
        for (small, less), (large, more) in pairwise(_upper_hull(*each))
    ]
    steps.sort(key=lambda step: -step[0])
    slots, first_refused = [0] * len(options), len(steps)
    for index, (_, buffer, small, large) in enumerate(steps):
        if slots[buffer] == small and large - small <= capacity:
            slots[buffer], capacity = large, capacity - (large - small)
        else:
            first_refused = min(first_refused, index)
    start = max(0, first_refused - MAX_MERGED // 2)
    return slots, sorted({step[1] for step in steps[start : start + MAX_MERGED]})


def _upper_hull(slots: Array, served: Array) -> list[tuple[int, int]]:
    """The options along which each further byte serves fewer than the last did."""
    hull: list[tuple[int, int]] = []
    for x, y in zip(slots.tolist(), served.tolist(), strict=True):
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x1) > (y - y1) * (x1 - x0):
                break
            hull.pop()
        hull.append((x, y))
    return hull


def _merged(options: Sequence[tuple[Array, Array]], capacity: int) -> list[int]:
    """Paddle's knapsack, which merges in one buffer's options at a time."""
    largest = [int(slots[-1]) for slots, _ in options]
    still_wanted = sum(largest)
    if still_wanted <= capacity:
        return largest
    weights = values = np.zeros(1, np.int64)
    merges = []
    for slots, served in options:
        # Of the combinations that leave room for everything to come, only the best matters.
        roomy = max(int(weights.searchsorted(capacity - still_wanted, "right")) - 1, 0)
        still_wanted -= int(slots[-1])
        count = len(weights) - roomy
        weights = np.add.outer(slots, weights[roomy:]).ravel()
        values = np.add.outer(served, values[roomy:]).ravel()
        kept = _undominated(weights, values, capacity)
        kept = kept[_thinned(values[kept], MAX_COMBINATIONS)]
        weights, values = weights[kept], values[kept]
        merges.append((slots, kept.astype(np.int32), count, roomy))
    chosen, entry = [], len(weights) - 1
    for slots, kept, count, roomy in reversed(merges):
        option, entry = divmod(int(kept[entry]), count)
        entry += roomy
        chosen.append(int(slots[option]))
    return chosen[::-1]


def _options(sizes: Sequence[int], capacity: int) -> tuple[Array, Array]:
    """The slot sizes worth giving a buffer, rising, and the bytes that each would serve."""
    counts = Counter(sizes)
    slots = [0, *sorted(size for size in counts if size <= capacity)]
    served = np.array(list(accumulate(size * counts[size] for size in slots)))
    kept = _thinned(served, MAX_OPTIONS)
    return np.array(slots)[kept], served[kept]


def _undominated(weights: Array, values: Array, capacity: int) -> Array:
    """The entries that fit and are worth more than every lighter one, by rising weight."""
    order = (weights <= capacity).nonzero()[0]
    order = order[weights[order].argsort(kind="stable")]
    record = np.maximum.accumulate(values[order])
    order = order[np.concatenate(([True], record[1:] > record[:-1]))]
    rising = weights[order]
    kept: Array = order[np.concatenate((rising[:-1] < rising[1:], [True]))]
    return kept


def _thinned(values: Array, limit: int) -> Array | slice:
    """About `limit` of the rising values, evenly spaced, with the first and the last."""
    if len(values) <= limit:
        return slice(None)
    return np.unique(values.searchsorted(np.linspace(values[0], values[-1], limit + 1)))
