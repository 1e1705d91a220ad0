"""`roi_align`: regions of images, each pooled to one size from bilinear samples."""

from collections.abc import Sequence
from math import prod
from typing import Literal

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like, enforce_rank, image_layout
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS
from xpusim.memory import Region, Tensor, int64
from xpusim.numerics import boxes
from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.sim import Streaming

# Along each axis of a bin. A box from a diverged network may be of any size.
_MOST_SAMPLES = 2**10
# A count that follows the regions' sizes is data, and is costed as this.
_USUAL_SAMPLES = 2


@register("roi_align", EVERYWHERE, dtypes=FLOATS)
def roi_align(
    ctx: Context,
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    output_size: Sequence[int] = (1, 1),
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    mode: Literal["avg", "max"] = "avg",
) -> Tensor:
    """Pool `regions`, rows of (left, top, right, bottom), each from the image that `images` names.

    A bin takes `sampling_ratio` samples each way, or with 0 one for each pixel. `aligned` moves the
    regions back by half a pixel. As in ONNX, "max" is that of the samples' weighted corners.
    """
    layout = image_layout(x, "NCHW")
    enforce_rank("regions", regions, "count, 4")
    count, (batch, channels, *image) = regions.shape[0], x.shape
    enforce_like("regions", regions, x.dtype, (count, 4), "left, top, right, bottom")
    enforce_like("images", images, int64, (count,), "one for each region")
    enforce(
        len(output_size) == 2 and min(output_size) > 0,
        f"output_size must be two positive integers, [height, width], not {list(output_size)}.",
    )
    enforce(
        0 <= sampling_ratio <= _MOST_SAMPLES,
        f"sampling_ratio must be from 0 to {_MOST_SAMPLES:,}, not {sampling_ratio:,}.",
    )
    enforce(min(image) > 0, f"An empty {image} image has nothing to pool.")
    out = ctx.empty((count, channels, *output_size), x.dtype, layout, name="out")
    pool = boxes.mean_of_samples if mode == "avg" else boxes.max_of_samples

    def along(start: float, end: float, axis: int) -> boxes.Sampling:
        extent, bins = end - start if aligned else max(end - start, 1.0), output_size[axis]
        samples = sampling_ratio or np.nan_to_num(np.ceil(extent / bins)).clip(0, _MOST_SAMPLES)
        return float(start), float(extent), bins, int(samples), image[axis]

    def compute(x: Array, regions: Array, images: Array, out: Array) -> None:
        enforce(
            images.min() >= 0 and images.max() < batch,
            f"images run from {images.min()} to {images.max()}; give ones from 0 to {batch - 1}.",
        )
        wide, corners = widen(x), widen(regions) * spatial_scale - aligned / 2
        for index, (left, top, right, bottom) in enumerate(corners):
            out[index] = pool(wide[images[index]], along(top, bottom, 0), along(left, right, 1))

    if out.size:
        taps = 4 * (sampling_ratio or _USUAL_SAMPLES) ** 2
        coverage = min(1, out.size * taps / max(1, batch * channels * prod(image)))
        source = Region(x.buffer, x.shape, None, layout, coverage)
        reads = {"x": source, "regions": regions.region(), "images": images.region()}
        work = Streaming(out.size, x.dtype, taps)
        ctx.submit("roi_align", reads=reads, writes={"out": out}, work=work, compute=compute)
    return out
