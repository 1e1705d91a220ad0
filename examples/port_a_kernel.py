# device: kunlun-r200
"""A kernel of your own: Paddle's `pixel_unshuffle`, ported to XDNN primitives.

xpusim run examples/port_a_kernel.py
xpusim run pixel_unshuffle --load examples/port_a_kernel.py --shape x=1x3x64x64
"""

from xpusim import kernels
from xpusim.devices import InvalidArgument, XPUContext, enforce_success, xdnn
from xpusim.memory import Tensor, float16, float32


@kernels.register("pixel_unshuffle", kernels.Backend.XPU, dtypes=[float32, float16])
def pixel_unshuffle(ctx: XPUContext, x: Tensor, *, downscale_factor: int = 2) -> Tensor:
    (n, c, h, w), r = x.shape, downscale_factor
    if r < 1 or h % r or w % r:
        raise InvalidArgument(f"downscale_factor {r} must divide the image's {h}x{w}.")
    out = ctx.empty((n, c * r * r, h // r, w // r), x.dtype, name="out")
    if out.size:
        blocks = (n, c, h // r, r, w // r, r)
        enforce_success(xdnn.transpose(ctx, x, out, blocks, (0, 1, 3, 5, 2, 4)))
    return out


def main(ctx: XPUContext) -> Tensor:
    return pixel_unshuffle(ctx, ctx.random((8, 3, 224, 224)), downscale_factor=4)
