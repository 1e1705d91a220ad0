"""ResNet, VGG, DenseNet and MobileNet, laid out as in timm 1.0."""

from xpusim.studies.architectures.graph import OnnxWriter, Symbol
from xpusim.studies.architectures.layers import (
    BRANCH_SCALE,
    batch_norm,
    classify,
    conv,
    global_pool,
    pool,
)

# A block is its kernel, hidden channels, output channels, stride and squeeze-excite channels.
MobileBlock = tuple[int, int, int, int, int]
MOBILENET_V3: list[list[MobileBlock]] = [
    [(3, 64, 24, 2, 0), (3, 72, 24, 1, 0)],
    [(5, 72, 40, 2, 24), (5, 120, 40, 1, 32), (5, 120, 40, 1, 32)],
    [(3, 240, 80, 2, 0), (3, 200, 80, 1, 0), (3, 184, 80, 1, 0), (3, 184, 80, 1, 0)],
    [(3, 480, 112, 1, 120), (3, 672, 112, 1, 168)],
    [(5, 672, 160, 2, 168), (5, 960, 160, 1, 240), (5, 960, 160, 1, 240)],
]


def resnet(
    g: OnnxWriter, size: int, depths: tuple[int, ...], bottleneck: int = 0, groups: int = 1
) -> Symbol:
    """`bottleneck` is the first stage's inner width, or 0 for blocks of two 3x3 convolutions."""
    x = _norm_act(g, "bn1", conv(g, "conv1", g.image(size), 64, 7, 2, rectified=False))
    x = pool(g, "MaxPool", "maxpool", x, 3, pad=1)
    for stage, depth in enumerate(depths):
        inner, outer = bottleneck << stage, (256 if bottleneck else 64) << stage
        for index in range(depth):
            name = f"layer{stage + 1}.{index}"
            stride = 2 if stage and not index else 1
            convs = [(outer, 3, stride, 1), (outer, 3, 1, 1)]
            if bottleneck:
                convs = [(inner, 1, 1, 1), (inner, 3, stride, groups), (outer, 1, 1, 1)]
            y = x
            for n, (filters, kernel, step, parts) in enumerate(convs, 1):
                last = n == len(convs)
                y = conv(g, f"{name}.conv{n}", y, filters, kernel, step, groups=parts)
                y = batch_norm(g, f"{name}.bn{n}", y, BRANCH_SCALE if last else 1)
                y = y if last else g.op("Relu", f"{name}.act{n}", y)
            if y.dims != x.dims:
                x = conv(g, f"{name}.downsample.0", x, outer, 1, stride, rectified=False)
                x = batch_norm(g, f"{name}.downsample.1", x)
            x = g.op("Relu", f"{name}.act{len(convs)}", g.op("Add", f"{name}.add", y, x))
    return classify(g, "fc", global_pool(g, "global_pool", x))


def vgg(g: OnnxWriter, size: int, depths: tuple[int, ...]) -> Symbol:
    x, index = g.image(size), 0
    for filters, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        for _ in range(depth):
            x = conv(g, f"features.{index}", x, filters, 3, bias=True)
            x = g.op("Relu", f"features.{index + 1}", x)
            index += 2
        x = pool(g, "MaxPool", f"features.{index}", x, 2)
        index += 1
    # timm writes the two hidden fully connected layers as convolutions.
    for n, kernel in (1, 7), (2, 1):
        x = conv(g, f"pre_logits.fc{n}", x, 4096, kernel, padded=False, bias=True, rectified=False)
        x = g.op("Relu", f"pre_logits.act{n}", x)
    return classify(g, "head.fc", global_pool(g, "head.global_pool", x))


def densenet(g: OnnxWriter, size: int, depths: tuple[int, ...], growth: int = 32) -> Symbol:
    def concat(name: str, parts: list[Symbol]) -> Symbol:
        dims = (sum(part.dims[0] for part in parts), *parts[0].dims[1:])
        return g.op("Concat", f"{name}.cat", *parts, dims=dims, axis=1)

    x = conv(g, "features.conv0", g.image(size), 2 * growth, 7, 2, rectified=False)
    x = pool(g, "MaxPool", "features.pool0", _norm_act(g, "features.norm0", x), 3, pad=1)
    for stage, depth in enumerate(depths, 1):
        features = [x]
        for index in range(1, depth + 1):
            name = f"features.denseblock{stage}.denselayer{index}"
            x = _norm_act(g, f"{name}.norm1", concat(name, features))
            x = _norm_act(g, f"{name}.norm2", conv(g, f"{name}.conv1", x, 4 * growth))
            features.append(conv(g, f"{name}.conv2", x, growth, 3))
        x = concat(f"features.denseblock{stage}", features)
        if stage < len(depths):
            name = f"features.transition{stage}"
            x = conv(g, f"{name}.conv", _norm_act(g, f"{name}.norm", x), x.dims[0] // 2)
            x = pool(g, "AveragePool", f"{name}.pool", x, 2)
    x = _norm_act(g, "features.norm5", x)
    return classify(g, "classifier", global_pool(g, "global_pool", x))


def mobilenet_v1(g: OnnxWriter, size: int) -> Symbol:
    x = _norm_act(g, "bn1", conv(g, "conv_stem", g.image(size), 32, 3, 2), "Clip")
    for stage, depth in enumerate((1, 2, 2, 6, 2)):
        for index in range(depth):
            name = f"blocks.{stage}.{index}"
            x = _depthwise(g, name, 1, x, 3, 2 if stage and not index else 1, "Clip")
            x = _norm_act(g, f"{name}.bn2", conv(g, f"{name}.conv_pw", x, 64 << stage), "Clip")
    return classify(g, "classifier", global_pool(g, "global_pool", x))


def mobilenet_v2(g: OnnxWriter, size: int) -> Symbol:
    x = _norm_act(g, "bn1", conv(g, "conv_stem", g.image(size), 32, 3, 2), "Clip")
    x = _separable(g, "blocks.0.0", x, "Clip")
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for stage, (filters, depth, stride) in enumerate(stages, 1):
        for index in range(depth):
            block = (3, 6 * x.dims[0], filters, 1 if index else stride, 0)
            x = _inverted_residual(g, f"blocks.{stage}.{index}", x, block, "Clip")
    x = _norm_act(g, "bn2", conv(g, "conv_head", x, 1280), "Clip")
    return classify(g, "classifier", global_pool(g, "global_pool", x))


def mobilenet_v3(g: OnnxWriter, size: int) -> Symbol:
    x = _norm_act(g, "bn1", conv(g, "conv_stem", g.image(size), 16, 3, 2), "HardSwish")
    x = g.op("Add", "blocks.0.0.add", _separable(g, "blocks.0.0", x, "Relu"), x)
    for stage, blocks in enumerate(MOBILENET_V3, 1):
        for index, block in enumerate(blocks):
            act = "Relu" if stage < 3 else "HardSwish"
            x = _inverted_residual(g, f"blocks.{stage}.{index}", x, block, act)
    x = _norm_act(g, "blocks.6.0.bn1", conv(g, "blocks.6.0.conv", x, 960), "HardSwish")
    x = conv(g, "conv_head", global_pool(g, "global_pool", x), 1280, bias=True)
    return classify(g, "classifier", g.op("HardSwish", "act2", x))


def _separable(g: OnnxWriter, name: str, x: Symbol, act: str) -> Symbol:
    x = conv(g, f"{name}.conv_pw", _depthwise(g, name, 1, x, 3, 1, act), 16, rectified=False)
    return batch_norm(g, f"{name}.bn2", x)


def _inverted_residual(g: OnnxWriter, name: str, x: Symbol, block: MobileBlock, act: str) -> Symbol:
    kernel, hidden, filters, stride, squeezed = block
    y = _norm_act(g, f"{name}.bn1", conv(g, f"{name}.conv_pw", x, hidden), act)
    y = _depthwise(g, name, 2, y, kernel, stride, act)
    if squeezed:
        gate = global_pool(g, f"{name}.se.mean", y)
        gate = conv(g, f"{name}.se.conv_reduce", gate, squeezed, bias=True)
        gate = g.op("Relu", f"{name}.se.act1", gate)
        gate = conv(g, f"{name}.se.conv_expand", gate, hidden, bias=True)
        gate = g.op("HardSigmoid", f"{name}.se.gate", gate, alpha=1 / 6)
        y = g.op("Mul", f"{name}.se.mul", y, gate)
    y = conv(g, f"{name}.conv_pwl", y, filters, rectified=False)
    if filters != x.dims[0]:
        # A gate halves its input on average.
        return batch_norm(g, f"{name}.bn3", y, 2 if squeezed else 1)
    return g.op("Add", f"{name}.add", batch_norm(g, f"{name}.bn3", y, BRANCH_SCALE), x)


def _depthwise(
    g: OnnxWriter, name: str, n: int, x: Symbol, kernel: int, stride: int, act: str
) -> Symbol:
    x = conv(g, f"{name}.conv_dw", x, x.dims[0], kernel, stride, groups=x.dims[0])
    return _norm_act(g, f"{name}.bn{n}", x, act)


def _norm_act(g: OnnxWriter, name: str, x: Symbol, act: str = "Relu") -> Symbol:
    """The activation `Clip` is ReLU6."""
    bounds = (0.0, 6.0) if act == "Clip" else ()
    return g.op(act, f"{name}.act", batch_norm(g, name, x), *bounds)
