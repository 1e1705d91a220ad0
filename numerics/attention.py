"""Scaled dot-product attention, a block of queries at a time, and rotary embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal, TypeAlias

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen

Stage: TypeAlias = Literal["scaled", "capped", "masked", "weights"]

# Scores of about this size stay in the host's cache, but BLAS needs this many rows.
_BLOCK_SCORES, _MIN_BLOCK_ROWS = 2**18, 64


@dataclass(frozen=True, slots=True)
class Attention:
    """Query i stands at key i + offset, and sees `left` keys before and `right` after, or all.

    Operands are [batch, heads, sequence, size] views, in the type that they are multiplied in.
    """

    scale: float
    softcap: float
    offset: int
    left: int | None
    right: int | None
    fill: float = -np.inf

    def visible(self, first: int, stop: int, keys: int) -> slice:
        """The keys that any query between these positions sees."""
        start = 0 if self.left is None else min(keys, max(0, first - self.left))
        return slice(
            start, keys if self.right is None else min(keys, max(start, stop + self.right))
        )

    def attend(
        self,
        q: Array,
        k: Array,
        v: Array,
        mask: Array | None,
        lengths: Array | None,
        out: Array,
        levels: int = 0,
    ) -> None:
        """With `levels`, the weights are rounded to that many steps for the second product."""
        for place, keys, scores in self._blocks(q, k, mask, lengths, "masked", skip=True):
            totals = _exponentiate(scores)
            if levels:
                scores = np.rint(scores * levels) / levels
            mixed = _by_kv_head(scores, len(v[keys])) @ v[keys]
            out[place] = mixed.reshape(out[place].shape) / totals

    def scores(
        self,
        q: Array,
        k: Array,
        mask: Array | None,
        lengths: Array | None,
        stage: Stage,
        out: Array,
    ) -> None:
        for place, _, scores in self._blocks(q, k, mask, lengths, stage, skip=False):
            out[place] = scores / _exponentiate(scores) if stage == "weights" else scores

    def _blocks(
        self,
        q: Array,
        k: Array,
        mask: Array | None,
        lengths: Array | None,
        stage: Stage,
        *,
        skip: bool,
    ) -> Iterator[tuple[tuple[int, slice, slice], tuple[int, slice, slice], Array]]:
        """Each block's place in q and in k, and its scores. `skip` leaves out unseen keys."""
        (batch, heads, queries, _), (kv_heads, keys) = q.shape, k.shape[1:3]
        group = heads // kv_heads
        rows = max(_BLOCK_SCORES // max(1, group * keys), -(-_MIN_BLOCK_ROWS // group))
        together = max(1, rows // queries)
        if mask is not None:
            mask = np.broadcast_to(mask, (batch, heads, queries, mask.shape[-1]))
        for item, head, row in product(
            range(batch), range(0, kv_heads, together), range(0, queries, rows)
        ):
            place = item, slice(head * group, (head + together) * group), slice(row, row + rows)
            block = q[place] * self.scale
            valid, first = keys, row + self.offset
            if lengths is not None:
                valid, first = min(keys, max(0, lengths[item])), row + lengths[item] - queries
            valid = valid if mask is None else min(valid, mask.shape[-1])
            seen = self.visible(first, first + block.shape[1], valid) if skip else slice(0, keys)
            source = item, slice(head, head + together), seen
            scores = _by_kv_head(block, len(k[source])) @ k[source].mT
            scores = scores.reshape(*block.shape[:2], seen.stop - seen.start)
            if self.softcap and stage != "scaled":
                scores = np.tanh(scores / self.softcap) * self.softcap
            if stage in ("masked", "weights"):
                part = (
                    None if mask is None else mask[place][..., seen.start : min(seen.stop, valid)]
                )
                self._hide(scores, part, first - seen.start, valid - seen.start)
            yield place, source, scores

    def _hide(self, scores: Array, mask: Array | None, first: int, valid: int) -> None:
        scores[..., valid:] = -np.inf
        if mask is not None and mask.dtype == bool:
            np.copyto(scores[..., :valid], self.fill, where=~mask)
        elif mask is not None:
            scores[..., :valid] += widen(mask)
        positions = np.arange(first, first + scores.shape[1])[:, None]
        keys = np.arange(scores.shape[2])
        if self.left is not None:
            np.copyto(scores, -np.inf, where=keys < positions - self.left)
        if self.right is not None:
            edge = slice(max(0, first + self.right), None)  # every query sees what lies before
            np.copyto(scores[..., edge], -np.inf, where=keys[edge] > positions + self.right)


def rotate(x: Array, cos: Array, sin: Array, interleaved: bool, out: Array) -> None:
    """Turn pairs of the last axis by the angles, which broadcast; the rest of it is copied."""
    half, wide, cos, sin = cos.shape[-1], widen(x), widen(cos), widen(sin)
    step, apart = (2, 1) if interleaved else (1, half)
    real, imaginary = np.s_[..., : step * half : step], np.s_[..., apart : 2 * half : step]
    out[real] = wide[real] * cos - wide[imaginary] * sin
    out[imaginary] = wide[real] * sin + wide[imaginary] * cos
    out[..., 2 * half :] = x[..., 2 * half :]


def _by_kv_head(x: Array, kv_heads: int) -> Array:
    """[heads, rows, n], with the rows of the heads that share their keys as one matrix."""
    return x.reshape(kv_heads, len(x) // kv_heads * x.shape[1], x.shape[2])


def _exponentiate(scores: Array) -> Array:
    """exp(score - its row's max) in place. Gives the rows' sums, or 1 where no key is seen."""
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    scores -= np.where(peak == -np.inf, 0, peak)
    np.exp(scores, out=scores)
    return np.asarray(np.maximum(scores.sum(-1, keepdims=True), 1))
