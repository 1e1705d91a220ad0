"""Computing a value ahead of the run: a folded weight, or a shape that a node asks for."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from xpusim.devices import Context
from xpusim.devices.copies import holding
from xpusim.kernels.dispatch import call
from xpusim.kernels.transforms import tensors_in
from xpusim.models.graph import RESHAPE, Node, Value, map_args
from xpusim.numerics.arrays import Array

# Shapes, scales and the like are kept once they are known; weights are read again if need be.
SMALL_BYTES = 2**16
# Each element of their results is an element of their one operand.
_PICKING = (RESHAPE, "expand", "tile", "transpose", "slice", "split", "max", "min")


def evaluate(ctx: Context, wanted: Value) -> Array:
    """Its values, from its definition. The caller must not change them."""
    return (
        wanted.cached if wanted.cached is not None else dict(evaluate_each(ctx, [wanted]))[wanted]
    )


def evaluate_each(ctx: Context, wanted: Iterable[Value]) -> Iterator[tuple[Value, Array]]:
    """What they share is computed once, and is let go after its last use."""
    wanted = dict.fromkeys(wanted)
    order = list(steps_to(wanted))
    uses = Counter(value for step in order if isinstance(step, Node) for value in step.inputs)
    known: dict[Value, Array] = {}
    for step in order:
        if isinstance(step, Node):
            made = dict(zip(step.outputs, compute_node(ctx, step, known), strict=True))
            for value in step.inputs:
                uses[value] -= 1
                if not uses[value]:
                    del known[value]
        elif step.cached is not None:
            made = {step: step.cached}
        else:
            assert callable(step.source)
            made = {step: step.source()}
        for value, array in made.items():
            if array.nbytes <= SMALL_BYTES:
                value.cached = array
            if uses[value]:
                known[value] = array
            if value in wanted:
                yield value, array


def pick_from_fills(ctx: Context, wanted: Value) -> None:
    """Cache the small values behind it that are picked from a fill, without making the fill.

    A fill is a tensor with one number throughout.
    """
    fills: dict[Value, Array] = {}
    for step in list(steps_to([wanted])):
        if isinstance(step, Value):
            if step.size == 1 and step.constant:
                fills[step] = evaluate(ctx, step)
            continue
        if step.op == "full":
            (element,) = compute_node(ctx, replace(step, attrs={**step.attrs, "shape": (1,)}), {})
        elif step.op in _PICKING and len(step.inputs) == 1 and step.inputs[0] in fills:
            element = fills[step.inputs[0]]
        else:
            continue
        for value in step.outputs:
            fills[value] = element
            if value.nbytes <= SMALL_BYTES:
                value.cached = np.full(value.shape, element.reshape(()), value.dtype.numpy)


def steps_to(wanted: Iterable[Value]) -> Iterator[Node | Value]:
    """The nodes to compute and the values to read for them, each after those that it needs."""
    seen: set[Node | Value] = set()
    # A loop, since chains of constants can be deeper than Python's stack.
    pending = [(_step(value), False) for value in reversed(list(wanted))]
    while pending:
        step, is_ready = pending.pop()
        if is_ready:
            yield step
        elif step not in seen:
            seen.add(step)
            pending.append((step, True))
            if isinstance(step, Node):
                pending += [(_step(value), False) for value in reversed(step.inputs)]


def _step(value: Value) -> Node | Value:
    return value.source if isinstance(value.source, Node) and value.cached is None else value


def compute_node(ctx: Context, node: Node, known: dict[Value, Array]) -> list[Array]:
    if node.op == RESHAPE:
        return [known[node.inputs[0]].reshape(node.output.shape)]
    operands = map_args(
        node.args, lambda v: holding(ctx.empty(v.shape, v.dtype, name=v.name), known[v])
    )
    results = tensors_in(call(ctx, node.op, *operands, **node.attrs))
    ctx.device.log.reset()
    return [tensor.unpack(tensor.region().array()) for tensor in results]
