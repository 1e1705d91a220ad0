"""PyTorch's layers as the kernels they launch. Weights are named as in a state dict."""

from xpusim.studies.architectures.graph import Dims, OnnxWriter, Symbol

CLASSES = 1000
# The scale of seeded weights at the end of a residual branch, so that a deep sum stays near 1.
BRANCH_SCALE = 0.2


def conv(
    g: OnnxWriter,
    name: str,
    x: Symbol,
    filters: int,
    kernel: int = 1,
    stride: int = 1,
    *,
    groups: int = 1,
    padded: bool = True,
    bias: bool = False,
    rectified: bool = True,
) -> Symbol:
    """Seeded weights make up for a following ReLU if `rectified`."""
    depth = x.dims[0] // groups
    std = ((2 if rectified else 1) / (depth * kernel**2)) ** 0.5
    weight = g.weight(f"{name}.weight", filters, depth, kernel, kernel, std=std)
    sides, window = _window(x, kernel, stride, kernel // 2 if padded else 0)
    x = g.op("Conv", name, x, weight, dims=(filters, *sides), group=groups, **window)
    if not bias:
        return x
    # PyTorch adds the bias of a cuDNN convolution in a second kernel.
    return g.op("Add", f"{name}.add", x, g.weight(f"{name}.bias", filters, 1, 1))


def pool(g: OnnxWriter, op_type: str, name: str, x: Symbol, kernel: int, pad: int = 0) -> Symbol:
    sides, window = _window(x, kernel, 2, pad)
    return g.op(op_type, name, x, dims=(x.dims[0], *sides), **window)


def global_pool(g: OnnxWriter, name: str, x: Symbol) -> Symbol:
    return g.op("GlobalAveragePool", name, x, dims=(x.dims[0], 1, 1))


def batch_norm(g: OnnxWriter, name: str, x: Symbol, scale: float = 1) -> Symbol:
    channels = x.dims[0]
    return g.op(
        "BatchNormalization",
        name,
        x,
        g.weight(f"{name}.weight", channels, mean=scale, std=scale / 20),
        g.weight(f"{name}.bias", channels, std=scale / 20),
        g.weight(f"{name}.running_mean", channels),
        g.weight(f"{name}.running_var", channels, mean=1),
    )


def layer_norm(g: OnnxWriter, name: str, x: Symbol, epsilon: float = 1e-5) -> Symbol:
    scale = g.weight(f"{name}.weight", x.dims[-1], mean=1)
    bias = g.weight(f"{name}.bias", x.dims[-1])
    return g.op("LayerNormalization", name, x, scale, bias, epsilon=epsilon)


def linear(
    g: OnnxWriter,
    name: str,
    x: Symbol,
    features: int,
    scale: float = 1,
    *,
    bias: bool = True,
    transposed: bool = True,
) -> Symbol:
    """`transposed` weights are [out, in], as nn.Linear's are and GPT-2's are not."""
    width = x.dims[-1]
    shape = (features, width) if transposed else (width, features)
    weights = [g.weight(f"{name}.weight", *shape, std=scale / width**0.5)]
    if bias:
        weights.append(g.weight(f"{name}.bias", features))
    return gemm(g, name, x, weights, features, transposed)


def gemm(
    g: OnnxWriter,
    name: str,
    x: Symbol,
    weights: list[Symbol],
    features: int,
    transposed: bool = True,
) -> Symbol:
    *outer, width = x.dims
    rows = g.reshape(f"{name}.rows", x, width) if outer else x
    y = g.op("Gemm", name, rows, *weights, dims=(features,), transB=int(transposed))
    return g.reshape(f"{name}.out", y, *outer, features) if outer else y


def classify(g: OnnxWriter, name: str, pooled: Symbol) -> Symbol:
    return linear(g, name, g.reshape(f"{name}.flatten", pooled, pooled.dims[0]), CLASSES)


def embed(g: OnnxWriter, name: str, table: Symbol, ids: Symbol) -> Symbol:
    return g.op("Gather", name, table, ids, dims=(*ids.dims, *table.dims))


def split_heads(
    g: OnnxWriter,
    name: str,
    x: Symbol,
    heads: int,
    *,
    tokens_last: bool = False,
) -> Symbol:
    """[N, tokens, width] to [N, heads, tokens, depth], or [N, heads, depth, tokens]."""
    tokens, width = x.dims
    x = g.reshape(f"{name}.heads", x, tokens, heads, width // heads)
    axes = (2, 3, 1) if tokens_last else (2, 1, 3)
    return g.transpose(f"{name}.transpose", x, *axes)


def merge_heads(g: OnnxWriter, name: str, x: Symbol) -> Symbol:
    heads, tokens, depth = x.dims
    x = g.transpose(f"{name}.transpose", x, 2, 1, 3)
    return g.reshape(f"{name}.merge", x, tokens, heads * depth)


def attention_scores(g: OnnxWriter, name: str, query: Symbol, key: Symbol, heads: int) -> Symbol:
    """A batched product needs one batch stride, so both operands are copied first."""
    tokens = query.dims[0]
    query = split_heads(g, f"{name}.q", query, heads)
    key = split_heads(g, f"{name}.k", key, heads, tokens_last=True)
    return g.op("MatMul", f"{name}.scores", query, key, dims=(heads, tokens, tokens))


def attend(g: OnnxWriter, name: str, scores: Symbol, value: Symbol) -> Symbol:
    weights = g.op("Softmax", f"{name}.softmax", scores)
    value = split_heads(g, f"{name}.v", value, scores.dims[0])
    return merge_heads(g, name, g.op("MatMul", f"{name}.context", weights, value, dims=value.dims))


def _window(x: Symbol, kernel: int, stride: int, pad: int) -> tuple[Dims, dict[str, Dims]]:
    """The output's height and width, and the attributes of a square window."""
    sides = tuple((side + 2 * pad - kernel) // stride + 1 for side in x.dims[1:])
    return sides, {"kernel_shape": (kernel,) * 2, "strides": (stride,) * 2, "pads": (pad,) * 4}
