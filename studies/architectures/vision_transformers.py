"""ViT, Swin, and ConvNeXt, which is built of the same parts, laid out as in timm 1.0."""

import numpy as np

from xpusim.studies.architectures.graph import OnnxWriter, Symbol
from xpusim.studies.architectures.layers import (
    BRANCH_SCALE,
    CLASSES,
    attend,
    attention_scores,
    conv,
    global_pool,
    layer_norm,
    linear,
    merge_heads,
    split_heads,
)

EPSILON = 1e-6  # ViT's and ConvNeXt's; Swin keeps PyTorch's default
WINDOW = 7
SHIFT = WINDOW // 2
SWIN_HEAD_DEPTH = 32


def vit(g: OnnxWriter, size: int, layers: int, width: int, heads: int) -> Symbol:
    g.opset = 23  # the first with Attention
    patches = (size // 16) ** 2
    x = _patches(g, "patch_embed.proj", g.image(size), width, 16)
    x = g.reshape("patch_embed.flatten", x, width, patches)
    x = g.transpose("patch_embed.transpose", x, 2, 1)
    first = g.expand("cls_token.expand", g.weight("cls_token", 1, 1, width), 1, width)
    x = g.op("Concat", "cls_token.cat", first, x, dims=(patches + 1, width), axis=1)
    x = g.op("Add", "pos_embed.add", x, g.weight("pos_embed", 1, *x.dims))
    for index in range(layers):
        name = f"blocks.{index}"
        y = linear(g, f"{name}.attn.qkv", layer_norm(g, f"{name}.norm1", x, EPSILON), 3 * width)
        # The fused kernel reads the packed projection in place, and writes its heads merged.
        parts = g.split(f"{name}.attn.split", y, 3)
        parts = [split_heads(g, part.name, part, heads) for part in parts]
        y = merge_heads(g, f"{name}.attn", g.op("Attention", f"{name}.attn", *parts))
        x = g.op("Add", f"{name}.add1", x, linear(g, f"{name}.attn.proj", y, width, BRANCH_SCALE))
        y = _mlp(g, name, layer_norm(g, f"{name}.norm2", x, EPSILON))
        x = g.op("Add", f"{name}.add2", x, y)
    x = g.op("Gather", "pool", layer_norm(g, "norm", x, EPSILON), 0, dims=(width,), axis=1)
    return linear(g, "head", x, CLASSES)


def convnext(g: OnnxWriter, size: int, depths: tuple[int, ...], width: int) -> Symbol:
    """The stem's norm copies to channels-last, and all that follows stays so in memory."""

    def norm(name: str, x: Symbol) -> Symbol:
        return layer_norm(g, name, g.transpose(f"{name}.nhwc", x, 2, 3, 1), EPSILON)

    def nchw(x: Symbol) -> Symbol:
        return g.transpose(f"{x.name}.nchw", x, 3, 1, 2)

    x = nchw(norm("stem.1", _patches(g, "stem.0", g.image(size), width, 4)))
    for stage, depth in enumerate(depths):
        channels = width << stage
        if stage:
            x = nchw(norm(f"stages.{stage}.downsample.0", x))
            x = _patches(g, f"stages.{stage}.downsample.1", x, channels, 2)
        for index in range(depth):
            name = f"stages.{stage}.blocks.{index}"
            y = conv(g, f"{name}.conv_dw", x, channels, 7, groups=channels, bias=True)
            y = nchw(_mlp(g, name, norm(f"{name}.norm", y)))
            y = g.op("Mul", f"{name}.scale", y, g.weight(f"{name}.gamma", channels, 1, 1, mean=1))
            x = g.op("Add", f"{name}.add", y, x)
    x = g.reshape("head.flatten", global_pool(g, "head.global_pool", x), x.dims[0])
    return linear(g, "head.fc", layer_norm(g, "head.norm", x, EPSILON), CLASSES)


def swin(g: OnnxWriter, size: int, depths: tuple[int, ...], width: int) -> Symbol:
    x = _patches(g, "patch_embed.proj", g.image(size), width, 4)
    x = layer_norm(g, "patch_embed.norm", g.transpose("patch_embed.nhwc", x, 2, 3, 1))
    for stage, depth in enumerate(depths):
        if stage:
            x = _merge_patches(g, f"layers.{stage}.downsample", x)
        for index in range(depth):
            name = f"layers.{stage}.blocks.{index}"
            shifted = index % 2 == 1 and x.dims[0] > WINDOW
            y = _window_attention(g, f"{name}.attn", layer_norm(g, f"{name}.norm1", x), shifted)
            x = g.op("Add", f"{name}.add1", x, y)
            x = g.op("Add", f"{name}.add2", x, _mlp(g, name, layer_norm(g, f"{name}.norm2", x)))
    x = layer_norm(g, "norm", x)
    x = g.op("ReduceMean", "head.global_pool", x, [1, 2], dims=x.dims[2:], keepdims=0)
    return linear(g, "head.fc", x, CLASSES)


def _window_attention(g: OnnxWriter, name: str, x: Symbol, shifted: bool) -> Symbol:
    """timm leaves Swin's attention unfused by default."""
    side, _, width = x.dims
    across, heads, tokens = side // WINDOW, width // SWIN_HEAD_DEPTH, WINDOW**2
    if shifted:
        x = _roll(g, f"{name}.shift", x, -SHIFT)
    x = g.reshape(f"{name}.grid", _pad(g, name, x), across, WINDOW, across, WINDOW, width)
    x = g.transpose(f"{name}.partition", x, 1, 3, 2, 4, 5)
    x = linear(g, f"{name}.qkv", g.reshape(f"{name}.windows", x, tokens, width), 3 * width)
    query, key, value = g.split(f"{name}.split", x, 3)
    query = g.op("Mul", f"{name}.scale", query, SWIN_HEAD_DEPTH**-0.5)
    scores = attention_scores(g, name, query, key, heads)
    scores = g.op("Add", f"{name}.add_bias", scores, _position_bias(g, name, heads))
    if shifted:
        scores = g.reshape(f"{name}.by_image", scores, across**2, *scores.dims)
        scores = g.op("Add", f"{name}.add_mask", scores, _shift_mask(g, side))
        scores = g.reshape(f"{name}.by_window", scores, *scores.dims[1:])
    x = linear(g, f"{name}.proj", attend(g, name, scores, value), width, BRANCH_SCALE)
    x = g.reshape(f"{name}.tiles", x, across, across, WINDOW, WINDOW, width)
    x = g.transpose(f"{name}.reverse", x, 1, 3, 2, 4, 5)
    x = g.reshape(f"{name}.image", x, side, side, width)
    return _roll(g, f"{name}.unshift", x, SHIFT) if shifted else x


def _position_bias(g: OnnxWriter, name: str, heads: int) -> Symbol:
    """A learnt bias for each offset between two tokens of a window, looked up on every pass."""
    span = 2 * WINDOW - 1
    row, column = np.divmod(np.arange(WINDOW**2), WINDOW)
    place = row * span + column
    table = g.weight(f"{name}.relative_position_bias_table", span**2, heads)
    bias = g.op("Gather", f"{name}.bias", table, place[:, None] - place + span**2 // 2)
    return g.op("Transpose", f"{name}.bias.transpose", bias, perm=(2, 0, 1))


def _shift_mask(g: OnnxWriter, side: int) -> Symbol:
    """Keeps apart the tokens that share a window only because the shift wrapped round."""
    wrapped = np.arange(side).reshape(-1, WINDOW) >= side - SHIFT
    region = (2 * wrapped[:, None, :, None] + wrapped[None, :, None, :]).reshape(-1, 1, WINDOW**2)
    return g.constant(np.where(region[..., None] == region[..., None, :], 0.0, -100.0))


def _roll(g: OnnxWriter, name: str, x: Symbol, shift: int) -> Symbol:
    """torch.roll launches a kernel for each axis."""
    order = np.roll(np.arange(x.dims[0]), shift)
    for axis in 1, 2:
        x = g.op("Gather", f"{name}{axis}", x, order, axis=axis)
    return x


def _pad(g: OnnxWriter, name: str, x: Symbol) -> Symbol:
    """timm pads even when nothing is missing, and PyTorch then copies."""
    return g.op("Pad", f"{name}.pad", x, [0] * 8)


def _merge_patches(g: OnnxWriter, name: str, x: Symbol) -> Symbol:
    half, width = x.dims[0] // 2, x.dims[2]
    x = g.reshape(f"{name}.grid", _pad(g, name, x), half, 2, half, 2, width)
    x = g.transpose(f"{name}.transpose", x, 1, 3, 4, 2, 5)
    x = layer_norm(g, f"{name}.norm", g.reshape(f"{name}.merge", x, half, half, 4 * width))
    return linear(g, f"{name}.reduction", x, 2 * width, bias=False)


def _patches(g: OnnxWriter, name: str, x: Symbol, width: int, side: int) -> Symbol:
    return conv(g, name, x, width, side, side, padded=False, bias=True, rectified=False)


def _mlp(g: OnnxWriter, block: str, x: Symbol) -> Symbol:
    width = x.dims[-1]
    x = g.op("Gelu", f"{block}.mlp.act", linear(g, f"{block}.mlp.fc1", x, 4 * width))
    return linear(g, f"{block}.mlp.fc2", x, width, BRANCH_SCALE)
