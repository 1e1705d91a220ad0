"""Computing a value ahead of the run: a folded weight, or a shape that a node asks for."""

from xpusim.devices import Context
from xpusim.devices.planned import holding
from xpusim.kernels.dispatch import call
from xpusim.kernels.transforms import tensors_in
from xpusim.memory.dtypes import Array
from xpusim.models.graph import RESHAPE, Node, Value, map_args

# Shapes, scales and the like are kept once they are known; weights are read again if need be.
SMALL_BYTES = 2**16


def evaluate(ctx: Context, wanted: Value) -> Array:
    """Its values, from its definition. The caller must not change them."""
    known: dict[Value, Array] = {}
    pending = [wanted]  # a loop, since chains of constants can be deeper than Python's stack
    while pending:
        value = pending[-1]
        source = value.source
        if value.cached is not None:
            known[value] = value.cached
        elif value in known:
            pass
        elif not isinstance(source, Node):
            assert source is not None
            _keep(known, value, source())
        elif missing := [each for each in source.inputs if each not in known]:
            pending += missing
            continue
        else:
            for output, array in zip(source.outputs, compute_node(ctx, source, known), strict=True):
                _keep(known, output, array)
        pending.pop()
    return known[wanted]


def _keep(known: dict[Value, Array], value: Value, array: Array) -> None:
    known[value] = array
    if array.nbytes <= SMALL_BYTES:
        value.cached = array


def compute_node(ctx: Context, node: Node, known: dict[Value, Array]) -> list[Array]:
    if node.op == RESHAPE:
        return [known[node.inputs[0]].reshape(node.output.shape)]
    operands = map_args(node.args, lambda v: holding(ctx, v.name, v.shape, v.dtype, known[v]))
    results = tensors_in(call(ctx, node.op, *operands, **node.attrs))
    ctx.device.trace.reset()
    return [tensor.region().array() for tensor in results]
