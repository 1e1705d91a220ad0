"""Products, embeddings, norms and softmax."""

from math import prod

from xpusim.devices import Unimplemented
from xpusim.memory import int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.ops.products import product, scaled
from xpusim.models.paddle.lowering import PaddleNode, as_onnx, literal, lowers, stands_in_for
from xpusim.models.paddle.ops.constants import counted
from xpusim.models.paddle.ops.images import channels_first


@lowers("matmul", "bmm")
@stands_in_for("mv")
def matmul(b: Builder, node: PaddleNode) -> Value:
    transposed = (bool(node.attrs.get(name)) for name in ("transpose_x", "transpose_y"))
    return product(b, node[0], node[1], *transposed)


@stands_in_for("dot")
def dot(b: Builder, node: PaddleNode) -> Value:
    return b.cast(b.op("sum", b.op("multiply", node[0], node[1]), axis=[-1]), node[0].dtype)


@stands_in_for("addmm", "baddbmm")
def addmm(b: Builder, node: PaddleNode) -> Value:
    out = scaled(b, product(b, node[1], node[2]), node.attrs["alpha"])
    return b.op("add", out, scaled(b, node[0], node.attrs["beta"]))


@stands_in_for("fc")
def fc(b: Builder, node: PaddleNode) -> Value:
    x, weight, bias = node[0], node[1], node.optional(2)
    if node.attrs.get("padding_weights"):
        raise Unimplemented(
            "Its weights are padded for MKL; export the model before optimising it."
        )
    x = b.reshape(x, (*x.shape[: node.attrs["in_num_col_dims"]], weight.shape[0]))
    activation = node.attrs.get("activation_type") or "identity"
    return b.op("linear", x, weight, bias and b.reshape(bias, [bias.size]), activation=activation)


@stands_in_for("einsum")
def einsum(b: Builder, node: PaddleNode) -> Value:
    return as_onnx(b, "Einsum", node.tensors(0), {"equation": str(node.attrs["equation"])})


@lowers("embedding")
def embedding(b: Builder, node: PaddleNode) -> Value:
    ids, table, padding = node[0], node[1], node.attrs["padding_idx"]
    if padding >= 0:  # it gives zeros whatever its row holds
        rows = b.reshape(counted(b, table.shape[0], int64), (table.shape[0], 1))
        is_padding = b.op("equal", rows, literal(b, padding, int64))
        table = b.op("where", is_padding, literal(b, 0, table.dtype), table)
    return b.op("gather", table, ids, axis=0)


@lowers("softmax", "log_softmax")
def softmax(b: Builder, node: PaddleNode) -> Value:
    return b.op(node.op, node[0], axis=node.attrs["axis"])


@lowers("batch_norm", "batch_norm_")
@stands_in_for("sync_batch_norm_")
def batch_norm(b: Builder, node: PaddleNode) -> Value:
    testing = node.attrs["is_test"] and not node.attrs["trainable_statistics"]
    if not (testing or node.attrs["use_global_stats"]):
        raise Unimplemented("It is in training mode; export the model after model.eval().")
    mean, epsilon = node[1], node.attrs["epsilon"]
    scale, bias = (
        node.optional(position) or b.op("full", shape=mean.shape, value=n, dtype=mean.dtype.name)
        for position, n in [(3, 1), (4, 0)]
    )
    parameters = (mean, node[2], scale, bias)
    return channels_first(b, node, lambda x: b.op("batch_norm", x, *parameters, epsilon=epsilon))


@lowers("layer_norm")
def layer_norm(b: Builder, node: PaddleNode) -> Value:
    attrs = {name: node.attrs[name] for name in ("epsilon", "begin_norm_axis")}
    return b.op("layer_norm", node[0], node.optional(1), node.optional(2), **attrs)


@lowers("rms_norm")
def rms_norm(b: Builder, node: PaddleNode) -> Value:
    if len(node.inputs) > 2:  # before Paddle 3.3 the name was that of a fused, quantising operator
        raise Unimplemented("It is the fused form; export it as paddle.nn.functional.rms_norm.")
    x, scale = node[0], node.optional(1)
    axes = max(1, len(node.attrs.get("normalized_shape", ())))
    rows = b.reshape(x, (*x.shape[:-axes], prod(x.shape[-axes:])))
    scale = scale and b.reshape(scale, [scale.size])
    return b.reshape(b.op("rms_norm", rows, scale, epsilon=node.attrs["epsilon"]), x.shape)


@lowers("group_norm", "instance_norm")
def group_norm(b: Builder, node: PaddleNode) -> Value:
    def normalise(x: Value) -> Value:
        attrs = {"groups": node.attrs.get("groups", x.shape[1]), "epsilon": node.attrs["epsilon"]}
        return b.op("group_norm", x, node.optional(1), node.optional(2), **attrs)

    return channels_first(b, node, normalise)
