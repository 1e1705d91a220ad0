"""Recognising a layer norm or an RMS norm that is spelt out in arithmetic."""

from xpusim.memory import bfloat16, float16, float32
from xpusim.models.builder import Builder
from xpusim.models.graph import Node, Value
from xpusim.models.passes.rewriting import (
    Rewriter,
    as_vector,
    is_along,
    is_built_in,
    merged,
    other_operand,
    scalar,
)


class _Chain:
    """Nodes that grow by the only reader of the last one."""

    def __init__(self, rewriter: Rewriter, b: Builder, *nodes: Node) -> None:
        self.rewriter, self.b, self.nodes = rewriter, b, list(nodes)

    @property
    def end(self) -> Value:
        return self.nodes[-1].output

    def next(self, op: str) -> Node | None:
        node = self.rewriter.only_reader(self.end)
        return node if node and node.op == op else None

    def take(self, op: str) -> Node | None:
        if node := self.next(op):
            self.nodes.append(node)
        return node

    def take_gain(self, op: str, x: Value) -> Value | None:
        """The constant, one for each column of x, that this operator applies next."""
        node = self.next(op)
        if not (node and is_along(gain := other_operand(node, self.end), x, -1)):
            return None
        self.nodes.append(node)
        return as_vector(self.b, gain, x.shape[-1])


def fuse_norm(rewriter: Rewriter, b: Builder, variance: Node) -> None:
    """x / sqrt(mean(x * x) + epsilon), where x may be centred, then a scale and a bias."""
    square = rewriter.producer(variance.inputs[0])
    if not (square and _is_square(b, square) and _is_row_mean(variance)):
        return
    x, chain = square.inputs[0], _Chain(rewriter, b, square, variance)
    shift = chain.take("add")
    epsilon = scalar(b, other_operand(shift, variance.output)) if shift else None
    if epsilon is None or not epsilon >= 0 or chain.end.ndim != x.ndim:
        return
    (numerator, inverse), mean = _take_root(chain), _centring(rewriter, x)
    args: list[Value | None]
    if mean and inverse and (gains := _take_folded_centring(chain, mean)):
        args = [mean.inputs[0], *gains]
    else:
        if inverse and (product := chain.take("multiply")):
            numerator = other_operand(product, inverse)
        if not (numerator is x or (mean and numerator and _centring(rewriter, numerator) is mean)):
            return
        x = _take_casts(chain, mean.inputs[0] if mean else x)
        args = [x, chain.take_gain("multiply", x), *([chain.take_gain("add", x)] if mean else [])]
    op, nodes = "rms_norm", chain.nodes
    if mean and (centre := rewriter.producer(square.inputs[0])):
        op, nodes = "layer_norm", [mean, centre, *nodes]
    if is_built_in(op):
        rewriter.replace(nodes, merged(nodes, op, args, {"epsilon": epsilon}))


def _take_root(chain: _Chain) -> tuple[Value | None, Value | None]:
    """What is divided by the square root, or else the root's reciprocal."""
    if power := chain.take("pow"):
        return None, chain.end if scalar(chain.b, power.inputs[1]) == -0.5 else None
    if not (root := chain.take("sqrt")):
        return None, None
    if chain.take("reciprocal"):
        return None, chain.end
    quotient = chain.take("divide")
    if not quotient or quotient.inputs[1] is not root.output:
        return None, None
    numerator = quotient.inputs[0]
    inverts = chain.end.shape == root.output.shape and scalar(chain.b, numerator) == 1
    return (None, chain.end) if inverts else (numerator, None)


def _take_folded_centring(chain: _Chain, mean: Node) -> list[Value] | None:
    """TensorFlow's x * factor + (bias - mean * factor): its gain and its bias."""
    x, rewriter = mean.inputs[0], chain.rewriter
    trial = _Chain(rewriter, chain.b, *chain.nodes)
    gain, factor = trial.take_gain("multiply", x), trial.end
    products = {
        other_operand(node, factor): node
        for node in rewriter.readers[factor]
        if node and node.op == "multiply" and rewriter.producer(node.output)
    }
    if not gain or products.keys() != {x, mean.output}:
        return None
    trial.nodes += [products[x], products[mean.output]]
    shift, total = trial.take("subtract"), trial.take("add")
    if not (shift and total and is_along(bias := shift.inputs[0], x, -1)):
        return None
    if other_operand(total, shift.output) is not products[x].output:
        return None
    chain.nodes = trial.nodes
    return [gain, as_vector(chain.b, bias, x.shape[-1])]


def _take_casts(chain: _Chain, x: Value) -> Value:
    """The half that x widens, if the result is narrowed again: the kernel works in float32 too."""
    widening, narrowing = chain.rewriter.producer(x), chain.next("cast")
    if not (widening and narrowing and widening.op == "cast" and x.dtype is float32):
        return x
    half = widening.inputs[0]
    if half.dtype not in (float16, bfloat16) or narrowing.output.dtype is not half.dtype:
        return x
    chain.nodes.append(narrowing)
    return half


def _centring(rewriter: Rewriter, x: Value) -> Node | None:
    """The node that finds the mean, if x is some rows less their means."""
    centre = rewriter.producer(x)
    mean = rewriter.producer(centre.inputs[1]) if centre and centre.op == "subtract" else None
    fits = centre and mean and _is_row_mean(mean) and mean.inputs[0] is centre.inputs[0]
    return mean if fits else None


def _is_square(b: Builder, node: Node) -> bool:
    if node.op == "pow":
        return node.output.shape == node.inputs[0].shape and scalar(b, node.inputs[1]) == 2
    return node.op == "square" or (node.op == "multiply" and node.inputs[0] is node.inputs[1])


def _is_row_mean(node: Node) -> bool:
    if node.op != "mean":
        return False
    x = node.inputs[0]
    last = tuple(node.attrs.get("axis", ())) in ((-1,), (x.ndim - 1,))
    return last and node.output.ndim == x.ndim > 0 and x.dtype.is_float
