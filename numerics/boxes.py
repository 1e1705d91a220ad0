"""Boxes as rows of left, top, right and bottom. `extra` is 1 if the last pixel counts, else 0."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.ordering import ranking

# The arguments of `sampling_weights`, for one axis.
Sampling: TypeAlias = tuple[float, float, int, int, int]


def sizes(boxes: Array, extra: float) -> Array:
    """Their widths and heights."""
    result: Array = boxes[..., 2:] - boxes[..., :2] + extra
    return result


def areas(boxes: Array, extra: float) -> Array:
    """A box that is inside out has none."""
    return np.where((sizes(boxes, 0) < 0).any(-1), 0, sizes(boxes, extra).prod(-1))


def around(centres: Array, extents: Array, extra: float = 0) -> Array:
    return np.concatenate([centres - extents / 2, centres + extents / 2 - extra], -1)


def clipped(boxes: Array, height: float, width: float, extra: float) -> Array:
    within: Array = np.minimum(boxes, np.array([width, height] * 2) - extra)
    return within.clip(0)


def encode(priors: Array, targets: Array, extra: float) -> Array:
    """How far each target's centre is from its prior's, and the log of their ratio in size."""
    extents = sizes(priors, extra)
    shifts = (targets[..., :2] + targets[..., 2:]) / 2 - (priors[..., :2] + extents / 2)
    return np.concatenate([shifts / extents, np.log(np.abs(sizes(targets, extra) / extents))], -1)


def decode(priors: Array, codes: Array, extra: float, largest_log: float = np.inf) -> Array:
    extents = sizes(priors, extra)
    centres = priors[..., :2] + extents / 2 + codes[..., :2] * extents
    return around(centres, np.exp(np.minimum(codes[..., 2:], largest_log)) * extents, extra)


def common(a: Array, b: Array) -> Array:
    """The box that two share, which is inside out if they are apart."""
    starts, ends = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate([starts, ends], -1)


def suppress(boxes: Array, threshold: float, extra: float, decay: float = 1) -> list[int]:
    """Keep each box in turn whose intersection over union with those kept is within a threshold.

    While that is above a half, it is multiplied by `decay` for each box that is kept.
    """
    own, worst = areas(boxes, extra), np.zeros(len(boxes), boxes.dtype)
    kept: list[int] = []
    start = 0
    while (clear := np.flatnonzero(worst[start:] <= threshold)).size:
        kept.append(last := start + int(clear[0]))
        start = last + 1
        shared = areas(common(boxes[last], boxes[start:]), extra)
        ratios = np.nan_to_num(shared / (own[last] + own[start:] - shared))
        np.maximum(worst[start:], ratios, out=worst[start:])
        if decay < 1 and threshold > 0.5:
            threshold *= decay
    return kept


def best(scores: Array, most: int) -> Array:
    """The indices of the highest scores, falling. A negative limit is none."""
    return ranking(scores, 0, True)[: None if most < 0 else most]


def on_grid(xs: Array, ys: Array, shapes: Sequence[Sequence[float]]) -> Array:
    """[ys, xs, shapes, 4]. A shape is a shift from the point, across and down, then a size."""
    points = np.stack(np.meshgrid(xs, ys), -1)[:, :, None]
    table = np.array(shapes, np.float64)
    return around(points + table[:, :2], table[:, 2:])


def sampling_weights(start: float, extent: float, bins: int, samples: int, length: int) -> Array:
    """[bins, length]: each bin's mean of linear samples along one axis of a region of an image.

    A sample within a pixel of the image takes its edge, and one further out is 0.
    """
    weights = np.zeros((bins, length))
    if samples > 0:
        pixels, shares = _taps(start, extent, bins, samples, length)
        np.add.at(weights, (np.arange(bins)[:, None], pixels), shares / samples)
    return weights


def mean_of_samples(image: Array, rows: Sampling, columns: Sampling) -> Array:
    """[C, bins, bins] of an image [C, H, W]. A NaN that is not sampled does not spread."""
    down, across = sampling_weights(*rows), sampling_weights(*columns)
    ys, xs = np.flatnonzero(down.any(0)), np.flatnonzero(across.any(0))
    return np.asarray(down[:, ys] @ image[:, ys[:, None], xs] @ across[:, xs].T)


def max_of_samples(image: Array, rows: Sampling, columns: Sampling) -> Array:
    """The largest weighted corner of each bin's samples. No weight is negative, so it separates."""
    for sampling in (columns, rows):
        pixels, shares = _taps(*sampling)
        terms = image[..., pixels] * shares
        image = (terms.max(-1) if pixels.size else terms.sum(-1)).swapaxes(1, 2)
    return image


def _taps(start: float, extent: float, bins: int, samples: int, length: int) -> tuple[Array, Array]:
    """[bins, 2 * samples]: the pixels on both sides of each sample, and their weights."""
    places = start + (np.arange(bins * samples) + 0.5) * extent / max(1, bins * samples)
    near = (places >= -1) & (places <= length)
    low, share = np.divmod(np.where(near, places, 0).clip(0, length - 1), 1)
    pixels = np.stack([low, np.minimum(low + 1, length - 1)], 1).astype(np.intp)
    shares = np.stack([1 - share, share], 1) * near[:, None]
    return pixels.reshape(bins, 2 * samples), shares.reshape(bins, 2 * samples)
