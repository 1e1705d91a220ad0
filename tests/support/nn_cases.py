"""Random valid ONNX nodes of the neural-network operators. Each function takes a generator."""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    op: str
    opset: int
    inputs: list
    attrs: dict
    outputs: int = 1


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def floats(rng, *shape):
    return np.asarray(rng.standard_normal(shape), np.float32)


def positive(rng, *shape):
    return np.asarray(rng.uniform(0.5, 1.5, shape), np.float32)


def levels(rng, dtype, *shape):
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True))


def window(rng, dilated=True):
    """An image's size, and the attributes of a window that fits it."""
    rank = pick(rng, 1, 2, 2, 3)
    kernel = ints(rng, 1, 3, rank)
    attrs = {"kernel_shape": kernel, "strides": ints(rng, 1, 3, rank)}
    attrs["auto_pad"] = pick(rng, "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if attrs["auto_pad"] == "NOTSET":
        attrs["pads"] = [int(rng.integers(size)) for size in kernel * 2]
    if attrs["auto_pad"].startswith("SAME"):
        # With a longer stride ONNX Runtime pads by a negative amount, and it ignores dilations.
        attrs["strides"] = np.minimum(attrs["strides"], kernel).tolist()
    elif dilated:
        attrs["dilations"] = ints(rng, 1, 2, rank)
    return ints(rng, 5, 8, rank), attrs


def convolution_shapes(rng):
    (image, attrs), (batch, groups, channels, filters) = window(rng), ints(rng, 1, 3, 4)
    weights = (groups * filters, channels, *attrs["kernel_shape"])
    return (batch, groups * channels, *image), weights, attrs | {"group": groups}


def conv(rng):
    x, w, attrs = convolution_shapes(rng)
    inputs = [floats(rng, *x), floats(rng, *w), pick(rng, None, floats(rng, w[0]))]
    return Case("Conv", pick(rng, 7, 11, 22), inputs, attrs)


def conv_transpose(rng):
    x, w, attrs = convolution_shapes(rng)
    attrs["output_padding"] = [int(rng.integers(stride)) for stride in attrs["strides"]]
    if attrs["auto_pad"] == "NOTSET" and rng.random() < 0.4:
        del attrs["pads"]
        attrs["output_shape"] = ((np.array(x[2:]) - 1) * attrs["strides"] + 1).tolist()
    bias = pick(rng, None, floats(rng, w[1] * attrs["group"]))
    inputs = [floats(rng, x[0], w[0], *x[2:]), floats(rng, *w), bias]
    return Case("ConvTranspose", pick(rng, 7, 11, 22), inputs, attrs)


def max_pool(rng):
    opset = pick(rng, 7, 8, 10, 12, 22)
    image, attrs = window(rng, dilated=opset >= 10)
    attrs |= {"storage_order": pick(rng, 0, 1)} if opset >= 8 else {}
    attrs |= {"ceil_mode": pick(rng, 0, 1)} if opset >= 10 else {}
    x = floats(rng, 2, 3, *image).round()  # ties show which pixel the index names
    return Case("MaxPool", opset, [x], attrs, 1 if opset < 8 else pick(rng, 1, 2))


def average_pool(rng):
    opset, counts_padding = pick(rng, 7, 10, 11, 19, 22), pick(rng, 0, 1)
    ceil = {"ceil_mode": pick(rng, 0, 1)} if opset >= 10 else {}
    image, attrs = window(rng, opset >= 19 and not (counts_padding and ceil["ceil_mode"]))
    attrs |= ceil | {"count_include_pad": counts_padding}
    return Case("AveragePool", opset, [floats(rng, 2, 3, *image)], attrs)


def global_pool(rng):
    x = floats(rng, *ints(rng, 1, 4, pick(rng, 3, 4, 5)))
    return Case(pick(rng, "GlobalMaxPool", "GlobalAveragePool"), pick(rng, 7, 22), [x], {})


def gemm(rng):
    (m, n, k), (trans_a, trans_b) = ints(rng, 1, 5, 3), ints(rng, 0, 1, 2)
    a, b = floats(rng, *[m, k][:: 1 - 2 * trans_a]), floats(rng, *[k, n][:: 1 - 2 * trans_b])
    opset, c = pick(rng, 7, 9, 11, 13), floats(rng, *pick(rng, (), (n,), (1, n), (m, 1), (m, n)))
    attrs = {"transA": trans_a, "transB": trans_b}
    attrs |= {"alpha": pick(rng, 1.0, 0.5), "beta": pick(rng, 1.0, 0.0, -2.0)}
    return Case("Gemm", opset, [a, b, c if opset < 11 else pick(rng, c, c, None)], attrs)


def matmul(rng):
    m, n, k = ints(rng, 1, 5, 3)
    shapes = pick(rng, (k,), (m, k), (2, 1, m, k)), pick(rng, (k,), (k, n), (3, k, n))
    dtype = pick(rng, None, None, np.int32, np.int64, np.uint32, np.uint64)
    shift = pick(rng, 0, 12, 20) * np.dtype(dtype).itemsize // 4  # some sums wrap
    inputs = [levels(rng, dtype, *s) >> shift if dtype else floats(rng, *s) for s in shapes]
    return Case("MatMul", 13, inputs, {})


def einsum(rng):
    sizes = dict(zip("abcd", ints(rng, 1, 4, 4), strict=True))
    terms = [
        "".join(rng.choice(list(sizes), rng.integers(1, 4))) for _ in range(pick(rng, 1, 2, 3))
    ]
    kept = "".join(label for label in rng.permutation(list(sizes)) if label in "".join(terms))
    dots = pick(rng, "", "", "...")
    batches = [pick(rng, (2, 1), (2, 3)) if dots else () for _ in terms]
    inputs = [floats(rng, *b, *map(sizes.get, t)) for b, t in zip(batches, terms, strict=True)]
    equation = ",".join(dots + term for term in terms)
    equation += pick(rng, "", f" -> {dots}{kept[: rng.integers(4)]}")
    return Case("Einsum", 12, inputs, {"equation": equation})


def softmax(rng):
    opset, x = pick(rng, 7, 11, 13), floats(rng, *ints(rng, 1, 4, pick(rng, 2, 3, 4)))
    attrs = pick(rng, {}, {"axis": int(rng.integers(-x.ndim * (opset >= 11), x.ndim))})
    return Case(pick(rng, "Softmax", "LogSoftmax"), opset, [x], attrs)


def batch_norm(rng):
    opset, x = pick(rng, 7, 9, 14, 15), floats(rng, *ints(rng, 2, 4, pick(rng, 2, 3, 4, 5)))
    attrs = {"epsilon": 0.1} | ({"spatial": pick(rng, 0, 1)} if opset == 7 else {})
    shape = x.shape[1:2] if attrs.get("spatial", 1) else x.shape[1:]
    inputs = [x, *(floats(rng, *shape) for _ in range(3)), positive(rng, *shape)]
    return Case("BatchNormalization", opset, inputs, attrs)


def group_norm(rng):
    groups, size = ints(rng, 1, 3, 2)
    x = floats(rng, 2, groups * size, *ints(rng, 2, 4, pick(rng, 1, 2, 3)))
    inputs = [x, floats(rng, x.shape[1]), floats(rng, x.shape[1])]
    instance = Case("InstanceNormalization", pick(rng, 7, 22), inputs, {"epsilon": 0.1})
    grouped = Case("GroupNormalization", 21, inputs, {"epsilon": 0.1, "num_groups": groups})
    return pick(rng, instance, grouped)


def layer_norm(rng):
    x = floats(rng, *ints(rng, 2, 4, pick(rng, 1, 2, 3, 4)))
    attrs = {"axis": int(rng.integers(-x.ndim, x.ndim)), "epsilon": 0.1}
    shape = pick(rng, x.shape[attrs["axis"] :], x.shape[-1:], x.shape)
    scale, bias = floats(rng, *shape), pick(rng, None, floats(rng, *shape))
    centred = Case("LayerNormalization", 17, [x, scale, bias], attrs, pick(rng, 1, 3))
    return pick(rng, centred, Case("RMSNormalization", 23, [x, scale], attrs))


def lrn(rng):
    attrs = {"size": pick(rng, 1, 3, 5), "alpha": 0.7, "beta": 0.6, "bias": 2.0}
    return Case("LRN", pick(rng, 7, 13), [floats(rng, 2, 6, 3, 4)], attrs)


def upsample(rng):
    x, attrs = floats(rng, 1, 2, *ints(rng, 1, 7, 2)), {"mode": pick(rng, "nearest", "linear")}
    opset = pick(rng, 7, 9, 10)
    scales = [1.0, 1.0, *rng.choice([1, 1.5, 2, 2.6, 3, 0.6 if opset == 10 else 1], 2).tolist()]
    if opset == 7:
        return Case("Upsample", 7, [x], attrs | {"scales": scales})
    return Case("Upsample" if opset == 9 else "Resize", opset, [x, np.float32(scales)], attrs)


def resize(rng):
    opset, x = pick(rng, 11, 13, 18, 19), floats(rng, 1, 2, *ints(rng, 3, 9, 2))
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    modes += {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(opset, [])
    attrs = {
        "mode": pick(rng, "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": pick(rng, *modes, "tf_crop_and_resize"),
        "nearest_mode": pick(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "extrapolation_value": 7.0,
    }
    if attrs["mode"] == "cubic":
        attrs |= {"cubic_coeff_a": pick(rng, -0.5, -0.75), "exclude_outside": pick(rng, 0, 1)}
    if opset >= 18 and attrs["mode"] != "nearest":
        attrs["antialias"] = pick(rng, 0, 1)
    if opset >= 18 and rng.random() < 0.5:
        attrs["axes"] = pick(rng, [2, 3], [3, 2], [-2, -1])
    whole = 0 if "axes" in attrs else 2
    roi = np.float32([*[0] * whole, 0.1, -0.2, *[1] * whole, 0.8, 1.1])
    scales = np.float32([*[1] * whole, *rng.choice([0.4, 0.5, 0.7, 1.5, 2, 2.6], 2)])
    if rng.random() < 0.5:
        return Case("Resize", opset, [x, roi, scales], attrs)
    if whole == 0 and min(attrs["axes"]) > 0:  # ONNX Runtime's policies skip negative axes
        attrs["keep_aspect_ratio_policy"] = pick(rng, "stretch", "not_larger", "not_smaller")
    # ONNX Runtime does not crop an axis that keeps its length.
    sizes = np.int64([*x.shape[:whole], *rng.choice([2, 10, 11, 12, 15], 2)])
    return Case("Resize", opset, [x, roi, scales[:0] if opset == 11 else None, sizes], attrs)


def grid_sample(rng):
    opset = pick(rng, 16, 20, 22)
    rank = 2 if opset == 16 else pick(rng, 2, 3)
    mode = pick(rng, "nearest", "linear", "cubic" if rank == 2 else "linear")
    attrs = {
        "mode": f"bi{mode}" if opset == 16 and mode != "nearest" else mode,
        "padding_mode": pick(rng, "zeros", "border", "reflection"),
        "align_corners": pick(rng, 0, 1),
    }
    x, grid = floats(rng, 2, 3, *ints(rng, 2, 5, rank)), floats(rng, 2, *[3] * rank, rank)
    return Case("GridSample", opset, [x, grid], attrs)


def attention(rng):
    batch, kv_heads, group, queries, keys, past, size, value_size = ints(rng, 1, 4, 8)
    heads, past = kv_heads * group, pick(rng, 0, past)
    shapes = [(heads, queries, size), (kv_heads, keys, size), (kv_heads, keys, value_size)]
    # ONNX Runtime lets a lone query see every key, causal or not.
    attrs = {"is_causal": pick(rng, 0, int(queries > 1)), "softcap": pick(rng, 0.0, 2.0)}
    attrs |= pick(rng, {}, {"scale": 0.3}) | {"qk_matmul_output_mode": pick(rng, 0, 1, 3)}
    if rng.random() < 0.5:
        shapes = [(length, count * width) for count, length, width in shapes]
        attrs |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    mask = floats(rng, *pick(rng, (), (batch, 1), (batch, heads)), queries, past + keys)
    mask[..., 0] = 1
    inputs = [*(floats(rng, batch, *shape) for shape in shapes), pick(rng, None, mask, mask > 0)]
    if past:
        inputs += [floats(rng, batch, kv_heads, past, width) for width in (size, value_size)]
    return Case("Attention", pick(rng, 23, 24), inputs, attrs, pick(rng, 3, 4) if past else 1)


def rotary_embedding(rng):
    batch, heads, length, half = ints(rng, 1, 3, 4)
    size, positions = 2 * half + pick(rng, 0, 2), rng.integers(0, 6, (batch, length))
    attrs = {"interleaved": pick(rng, 0, 1), "rotary_embedding_dim": 2 * half, "num_heads": heads}
    x = floats(rng, batch, *pick(rng, (heads, length, size), (length, heads * size)))
    tables = [floats(rng, 6, half) for _ in range(2)]
    angles = pick(rng, [*tables, positions], [table[positions] for table in tables])
    return Case("RotaryEmbedding", 23, [x, *angles], attrs)


def quantise(rng):
    opset, shape = pick(rng, 10, 13, 19, 21, 23), ints(rng, 2, 7, pick(rng, 2, 3, 4))
    axis, attrs, scales = int(rng.integers(-len(shape), len(shape))), {}, []
    if opset >= 21 and rng.random() < 0.5:
        attrs, scales = {"axis": axis, "block_size": 2}, list(shape)
        scales[axis] = -(-shape[axis] // 2)
    elif opset >= 13 and rng.random() < 0.7:
        attrs, scales = {"axis": axis}, [shape[axis]]
    dtype = pick(rng, np.int8, np.uint8, *[np.int16, np.uint16] * (opset >= 21))
    rest = [positive(rng, *scales) / 50, pick(rng, None, levels(rng, dtype, *scales))]
    there = Case("QuantizeLinear", opset, [floats(rng, *shape), *rest], attrs)
    back = Case("DequantizeLinear", opset, [levels(rng, dtype, *shape), *rest], attrs)
    sums = Case("DequantizeLinear", opset, [levels(rng, np.int32, *shape), rest[0]], attrs)
    dynamic = Case("DynamicQuantizeLinear", 11, [there.inputs[0] + pick(rng, -9, 0, 9)], {}, 3)
    return pick(rng, there, there, back, sums, dynamic)


def quantised_products(rng):
    # Without VNNI, ONNX Runtime's products of uint8 and int8 saturate, so the types are alike.
    dtype, (x, w, attrs) = np.uint8, convolution_shapes(rng)
    is_conv, zero = rng.random() < 0.5, levels(rng, dtype)
    if not is_conv:
        m, n, k = *ints(rng, 1, 5, 2), pick(rng, 3, 2000)
        x, w, attrs = pick(rng, (m, k), (2, m, k)), pick(rng, (k, n), (2, k, n)), {}
    columns = pick(rng, (), w[:1] if is_conv else w[1:] if len(w) == 2 else ())
    a, b = levels(rng, dtype, *x), levels(rng, dtype, *w)
    b_zero = levels(rng, dtype) if is_conv else levels(rng, dtype, *columns)
    if rng.random() < 0.5:
        return Case("ConvInteger" if is_conv else "MatMulInteger", 10, [a, b, zero, b_zero], attrs)
    inputs = [a, positive(rng), zero, b, positive(rng, *columns), b_zero, positive(rng) * 500, zero]
    inputs += [pick(rng, None, levels(rng, np.int32, w[0]) >> 18)] * is_conv
    return Case("QLinearConv" if is_conv else "QLinearMatMul", 10, inputs, attrs)


FAMILIES = [
    conv,
    conv_transpose,
    max_pool,
    average_pool,
    global_pool,
    gemm,
    matmul,
    einsum,
    softmax,
    batch_norm,
    group_norm,
    layer_norm,
    lrn,
    upsample,
    resize,
    grid_sample,
    attention,
    rotary_embedding,
    quantise,
    quantised_products,
]
