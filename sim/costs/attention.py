"""What attention costs on any device: the scores under its mask, and its operands' bytes."""

from math import inf
from typing import NamedTuple

import numpy as np

from xpusim.sim.costs.accumulator import CostAccumulator
from xpusim.sim.costs.formulas import SUM_BYTES, Num
from xpusim.sim.work import Attention, Operands

# A head's tiles are counted one by one up to this many, and from an even sample beyond.
_SAMPLED_TILES = 64


class Steps(NamedTuple):
    """The steps over the keys that a head's tiles of queries take."""

    mean: Num
    most: Num


def _reach(work: Attention) -> tuple[Num, Num]:
    """How far a query sees to each side, with no limit as one that never binds."""
    far = work.keys + work.queries + abs(work.first)
    return np.where(work.left < 0, far, work.left), np.where(work.right < 0, far, work.right)


def visible_scores(work: Attention) -> Num:
    """The pairs of a query and a key that it sees, over all heads."""

    def ramp(stop: Num) -> Num:
        """The sum of min(j, keys) for j from 0 to before `stop`."""
        rising = np.clip(stop, 0, work.keys) * 1.0
        return rising * (rising - 1) / 2 + np.maximum(0.0, stop - work.keys) * work.keys

    def keys_before(edge: Num) -> Num:
        return ramp(edge + work.queries) - ramp(edge)

    left, right = _reach(work)
    pairs = keys_before(work.first + right + 1) - keys_before(work.first - left)
    return pairs * work.batch * work.heads


def operations(work: Attention) -> Num:
    return 2 * visible_scores(work) * (work.size + work.value_size)


def key_steps(
    work: Attention, packed: Num, rows: Num, keys: Num, skips_window: bool = True
) -> Steps:
    """For tiles of `rows` by `keys`, less those that are hidden. A query has `packed` rows."""
    sizes = work.queries, work.keys, work.first, *_reach(work), packed, rows, keys
    queries, length, first, left, right, packed, rows, keys = (
        np.asarray(size, float)[..., None] for size in sizes
    )
    tiles = np.ceil(queries * packed / rows)
    sampled, index = np.minimum(tiles, _SAMPLED_TILES), np.arange(_SAMPLED_TILES)
    tile = np.floor((index + 0.5) * tiles / sampled)
    start = first + np.floor(tile * rows / packed)
    stop = first + np.minimum(queries, np.ceil((tile + 1) * rows / packed))
    low = np.clip(start - left, 0, length) * skips_window
    high = np.clip(stop + right, 0, length)
    steps = (np.ceil(high / keys) - np.floor(low / keys)) * (high > low) * (index < sampled)
    return Steps(steps.sum(axis=-1) / sampled[..., 0], steps.max(axis=-1))


def _keys_seen(work: Attention) -> Num:
    """By any query, over all heads of the cache."""
    left, right = _reach(work)
    low = np.clip(work.first - left, 0, work.keys)
    high = np.clip(work.first + work.queries + right, 0, work.keys)
    return np.maximum(1.0, high - low) * work.batch * work.kv_heads


def _as_stored(work: Attention, operands: Operands) -> Operands:
    """Those in fp8 take a byte for each element, whatever their tensors' type."""
    if work.fp8 == "none":
        return operands
    narrow = {"k": _keys_seen(work) * work.size, "v": _keys_seen(work) * work.value_size}
    if work.fp8 == "all":
        narrow["q"] = work.batch * work.heads * work.queries * work.size
    saved = sum(each.nbytes - narrow.get(each.operand, each.nbytes) for each in operands)
    return [
        each._replace(
            nbytes=narrow.get(each.operand, each.nbytes),
            # The distance spans this launch's own bytes, which are now fewer.
            distance=inf if each.distance is inf else np.maximum(0, each.distance - saved),
        )
        for each in operands
    ]


def cache_itemsize(work: Attention) -> int:
    return work.dtype.itemsize if work.fp8 == "none" else 1


def move_operands(
    accumulator: CostAccumulator, work: Attention, operands: Operands, fetched: Num, evicted: Num
) -> None:
    """Tiles fetch `fetched` keys and as many values. `evicted` of the repeats miss any cache."""
    repeats = np.maximum(0, fetched / _keys_seen(work) - 1)
    for traffic in _as_stored(work, operands):
        if traffic.operand in ("k", "v"):
            again = traffic.nbytes * repeats
            accumulator.move(traffic, traffic.nbytes + again, again * evicted)
        else:
            accumulator.move(traffic)


def keys_fetched(work: Attention, steps: Steps, keys: Num) -> Num:
    """By one tile of queries. Its steps are padded, but nothing outside its window is read."""
    left, right = _reach(work)
    return np.minimum(steps.mean * keys, np.minimum(work.keys, left + right + work.queries))


def head_bytes(work: Attention) -> Num:
    """One head's keys and values."""
    return work.keys * (work.size + work.value_size) * cache_itemsize(work)


def partial_bytes(work: Attention, splits: Num) -> Num:
    """Each part of split keys leaves its sums, and the logarithm of its weights' total."""
    rows = work.batch * work.heads * work.queries
    return (splits > 1) * splits * rows * (work.value_size + 1) * SUM_BYTES


def new_elements(work: Attention) -> Num:
    """The keys and values of the queries' own tokens."""
    return work.batch * work.kv_heads * work.queries * (work.size + work.value_size)
