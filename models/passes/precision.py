"""Running a model at another precision than it was saved in. Its inputs and outputs keep theirs."""

from dataclasses import replace
from functools import partial
from math import copysign
from typing import Any, Literal, TypeAlias

import numpy as np

from xpusim.configs import GPUSpec
from xpusim.kernels.registry import REGISTRY
from xpusim.memory import DType, as_dtype, bfloat16, float16, float32
from xpusim.models.builder import Builder
from xpusim.models.files import at_node
from xpusim.models.graph import RESHAPE, Argument, Graph, Node, Value, map_args
from xpusim.models.passes.caches import cache_updates
from xpusim.models.passes.ranges import LARGEST, kept_wide, mask_inputs, mask_level, narrowed
from xpusim.models.passes.rewriting import derived

ModelPrecision: TypeAlias = Literal[
    "native", "float32", "float16", "bfloat16", "int8", "fp8", "w8a16", "w4a16"
]

_CONVERTED = (float32, float16, bfloat16)
# The positions of operands that may be of any float type, and are better left as they are.
_ANY_FLOAT = {
    "batch_norm": (1, 2, 3, 4),
    "quantize_linear": (1,),
    "dequantize_linear": (1, 2),
    "flash_attention": (3,),
    "attention_scores": (2,),
}
_FILLS = {"full": "value", "pad": "value", "resize": "extrapolation_value"}


def convert(graph: Graph, b: Builder, precision: ModelPrecision) -> Graph:
    if precision == "native":
        return _allow_tf32(graph, b)
    dtype = as_dtype(precision)
    used = {value.dtype for node in graph.nodes for value in (*node.inputs, *node.outputs)}
    if used.isdisjoint({*_CONVERTED} - {dtype}):
        return graph
    return _Retyper(graph, b, dtype).run()


def _allow_tf32(graph: Graph, b: Builder) -> Graph:
    """By default cuDNN convolves float32 in TF32, and cuBLAS does not multiply it so."""
    spec = b.recorder.spec
    if not (isinstance(spec, GPUSpec) and spec.sm.tensor_macs_per_cycle.tf32):
        return graph
    return graph.with_nodes(
        replace(node, attrs={**node.attrs, "tf32": True})
        if node.op in ("conv2d", "conv2d_transpose") and node.output.dtype is float32
        else node
        for node in graph.nodes
    )


class _Retyper:
    def __init__(self, graph: Graph, b: Builder, dtype: DType) -> None:
        self._graph = graph
        self._b = b
        self._dtype = dtype
        self._made: dict[Value, Value] = {}
        self._casts: dict[tuple[Value, DType], Value] = {}
        self._wide = set() if dtype is float32 else kept_wide(graph)
        self._wide.update(cache_updates(graph))  # a cache keeps its type, as an input and an output
        self._masks = mask_inputs(graph)

    def run(self) -> Graph:
        graph, b = self._graph, self._b
        for node in graph.nodes:
            b.layer = node.layer
            with at_node(node.layer, node.op):
                self._convert(node)
        outputs = {}
        for name, value in graph.outputs.items():
            source = self._made.get(value, value).source
            b.layer = source.layer if isinstance(source, Node) else name
            outputs[name] = made = self._as(value, value.dtype)
            if made is not value and not value.constant:
                made.origin = made.origin or value.origin or value
        return Graph(graph.inputs, [], outputs).with_nodes(b.nodes)

    def _convert(self, node: Node) -> None:
        b, lead = self._b, node.inputs[0] if node.inputs else None
        if lead and node.op == RESHAPE:
            results: tuple[Value, ...] = (b.reshape(self._made.get(lead, lead), node.output.shape),)
        elif node in self._wide or not self._has_kernel(node):
            args = map_args(node.args, lambda value: self._as(value, value.dtype))
            results = b.ops(node.op, *args, **node.attrs)
        elif lead and node.op == "cast" and node.output.dtype in _CONVERTED:
            results = (self._as(lead, self._dtype),)
        else:
            results = b.ops(node.op, *self._operands(node), **self._attributes(node))
        for old, new in zip(node.outputs, results, strict=True):
            self._made[old] = new
            if new.origin is None and isinstance(new.source, Node):
                new.name, new.origin, new.source.fused = old.name, old.origin or old, node.fused

    def _has_kernel(self, node: Node) -> bool:
        """A half is not worth a trip to the CPU if the device has the operator in another type."""
        if not node.inputs or node.inputs[0].dtype not in _CONVERTED:
            return node.op in ("where", "cast", "full", "dequantize_linear")
        keys = REGISTRY.kernels(node.op)
        own = [key for key in keys if key.backend.kind == self._b.recorder.spec.kind]
        reachable = own or [key for key in keys if key.backend.kind == "cpu"]
        return any(key.dtype is self._dtype for key in reachable)

    def _operands(self, node: Node) -> list[Argument]:
        def convert(value: Value) -> Value:
            return self._as(value, self._dtype if value.dtype in _CONVERTED else value.dtype)

        def keep(value: Value) -> Value:
            return self._made.get(value, value)

        kept = _ANY_FLOAT.get(node.op, ())
        return [
            map_args([arg], keep if position in kept else convert)[0]
            for position, arg in enumerate(node.args)
        ]

    def _attributes(self, node: Node) -> dict[str, Any]:
        attrs = dict(node.attrs)
        if node.output.dtype not in _CONVERTED:
            return attrs
        if node.op in ("full", "dequantize_linear"):
            attrs["dtype"] = self._dtype.name
        old, new = LARGEST[node.output.dtype], LARGEST[self._dtype]
        if node.op == "clip" and new < old:  # a bound at the type's own limit narrows with it
            attrs = {k: copysign(new, v) if abs(v) == old else v for k, v in attrs.items()}
        # A clip's bounds are compared in float32, but a tiny floor must survive as a result.
        name = "min" if node.op == "clip" and attrs.get("min", 0) > 0 else _FILLS.get(node.op)
        if name in attrs:
            attrs[name] = float(narrowed(np.array(attrs[name]), self._dtype))
        return attrs

    def _as(self, old: Value, dtype: DType) -> Value:
        b, value = self._b, self._made.get(old, old)
        if value.dtype is dtype:
            return value
        if (value, dtype) not in self._casts:
            if value is old and value.constant:
                narrow = partial(narrowed, dtype=dtype)
                cast = derived(b, value.name, value.shape, dtype, narrow, value)
            elif old.constant and isinstance(old.source, Node) and old.source.op == RESHAPE:
                cast = b.reshape(self._as(old.source.inputs[0], dtype), old.shape)
            else:
                is_mask = old in self._masks and value.dtype is not float16 and dtype is not float32
                cast = b.cast(
                    b.op("clip", value, min=-mask_level(dtype)) if is_mask else value, dtype
                )
                cast.name = value.name
            self._casts[value, dtype] = cast
        return self._casts[value, dtype]
