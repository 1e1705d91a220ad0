"""The losses of classifiers."""

from xpusim.kernels.enforce import enforce
from xpusim.memory import int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.numerics.arrays import resized


@lowers("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def likelihood_loss(b: Builder, node: OnnxNode) -> tuple[Value, Value]:
    x, labels, by_class = node[0], b.cast(node[1], int64), node.optional(2)
    reduction, ignored = node.attrs.get("reduction", "mean"), node.attrs.get("ignore_index")
    enforce(reduction in ("none", "sum", "mean"), "reduction must be none, sum or mean.")
    enforce(
        x.ndim >= 2 and labels.shape == x.shape[:1] + x.shape[2:],
        "The labels must have the shape of the scores, less the classes on axis 1.",
    )
    if node.op_type == "SoftmaxCrossEntropyLoss":
        x = b.op("log_softmax", x, axis=1)
    zero, skipped = b.constant(0, x.dtype), None
    if ignored is not None:
        skipped = b.op("equal", labels, b.constant(ignored, int64))
        labels = b.op("where", skipped, b.constant(0, int64), labels)
    picked = b.op("take_along_axis", x, b.reshape(labels, resized(x.shape, 1, 1)), axis=1)
    losses, weights = b.op("neg", b.reshape(picked, labels.shape)), None
    if by_class:
        weights = b.op("gather", by_class, labels)
        losses = b.op("multiply", losses, weights)
    if skipped:
        losses = b.op("where", skipped, zero, losses)
        weights = b.op("where", skipped, zero, weights or b.constant(1, x.dtype))
    if reduction == "mean" and weights:
        return b.op("divide", b.op("sum", losses), b.op("sum", weights)), x
    return losses if reduction == "none" else b.op(reduction, losses), x
