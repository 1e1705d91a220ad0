"""Running a model at another precision than it was saved in. Its inputs and outputs keep theirs."""

from dataclasses import replace
from functools import partial
from math import isfinite
from typing import Any, Literal, TypeAlias

import numpy as np

from xpusim.configs import GPUSpec
from xpusim.kernels.registry import REGISTRY
from xpusim.memory import DType, as_dtype, bfloat16, float16, float32, int32
from xpusim.memory.dtypes import Array
from xpusim.models.builder import Builder
from xpusim.models.files import at_node
from xpusim.models.graph import RESHAPE, Graph, Node, Value, map_args
from xpusim.models.passes.rewriting import derived

ModelPrecision: TypeAlias = Literal["native", "float32", "float16", "bfloat16"]

_LARGEST = {float32: (2 - 2**-23) * 2**127, float16: 65504.0, bfloat16: (2 - 2**-7) * 2**127}
_CONVERTED = tuple(_LARGEST)


def convert(graph: Graph, b: Builder, precision: ModelPrecision) -> Graph:
    if precision == "native":
        return _allow_tf32(graph, b)
    dtype = as_dtype(precision)
    used = {value.dtype for node in graph.nodes for value in (*node.inputs, *node.outputs)}
    if used.isdisjoint({*_CONVERTED} - {dtype}):
        return graph
    return _Retyper(b, dtype).run(graph)


def _allow_tf32(graph: Graph, b: Builder) -> Graph:
    """By default cuDNN convolves float32 in TF32, and cuBLAS does not multiply it so."""
    spec = b.prober.spec
    if not (isinstance(spec, GPUSpec) and spec.sm.tensor_macs_per_cycle.tf32):
        return graph
    return graph.with_nodes(
        replace(node, attrs={**node.attrs, "tf32": True})
        if node.op == "conv2d" and node.output.dtype is float32
        else node
        for node in graph.nodes
    )


class _Retyper:
    def __init__(self, b: Builder, dtype: DType) -> None:
        self._b = b
        self._dtype = dtype
        self._limit = _LARGEST[dtype]
        self._made: dict[Value, Value] = {}
        self._casts: dict[tuple[Value, DType], Value] = {}
        # Integer sums and their scales, which lie outside a half's range until they meet.
        self._wide: set[Value] = set()

    def run(self, graph: Graph) -> Graph:
        b = self._b
        for node in graph.nodes:
            b.layer = node.layer
            with at_node(node.layer, node.op):
                self._convert(node)
        outputs = {}
        for name, value in graph.outputs.items():
            source = self._made.get(value, value).source
            b.layer = source.layer if isinstance(source, Node) else name
            outputs[name] = self._as(value, value.dtype)
        return Graph(graph.inputs, [], outputs).with_nodes(b.nodes)

    def _convert(self, node: Node) -> None:
        b, lead = self._b, node.inputs[0] if node.inputs else None
        if lead and node.op == RESHAPE:
            results: tuple[Value, ...] = (b.reshape(self._made.get(lead, lead), node.output.shape),)
        elif self._keeps_its_types(node):
            args = map_args(node.args, lambda value: self._as(value, value.dtype))
            results = b.ops(node.op, *args, **node.attrs)
        elif lead and node.op == "cast" and node.output.dtype in _CONVERTED:
            results = (self._as(lead, self._dtype),)
        else:
            args = map_args(node.args, partial(self._operand, node))
            results = b.ops(node.op, *args, **self._attributes(node))
        for old, new in zip(node.outputs, results, strict=True):
            self._made[old] = new
            if new.origin is None and isinstance(new.source, Node):
                new.name, new.origin, new.source.fused = old.name, old.origin or old, node.fused

    def _keeps_its_types(self, node: Node) -> bool:
        if self._dtype is float32:
            return not self._has_kernel(node)
        sums = node.op == "cast" and node.inputs[0].dtype is int32
        rescales = node.op == "multiply" and not self._wide.isdisjoint(node.inputs)
        if sums or rescales or node.op == "dynamic_quantize_linear":
            self._wide.update(node.outputs)
            return True
        return node.op.endswith("quantize_linear") or not self._has_kernel(node)

    def _has_kernel(self, node: Node) -> bool:
        if not node.inputs or node.inputs[0].dtype not in _CONVERTED:
            return node.op in ("where", "cast", "full")
        backends = (self._b.prober.spec.kind, "cpu")
        keys = REGISTRY.kernels(node.op)
        return any(key.dtype is self._dtype and key.backend.kind in backends for key in keys)

    def _operand(self, node: Node, value: Value) -> Value:
        statistic = node.op == "batch_norm" and value is not node.inputs[0]
        converts = value.dtype in _CONVERTED and not statistic
        return self._as(value, self._dtype if converts else value.dtype)

    def _attributes(self, node: Node) -> dict[str, Any]:
        attrs = dict(node.attrs)
        if node.op == "full" and node.output.dtype in _CONVERTED:
            attrs["dtype"] = self._dtype.name
            if isfinite(attrs["value"]):
                attrs["value"] = min(max(attrs["value"], -self._limit), self._limit)
        return attrs

    def _as(self, old: Value, dtype: DType) -> Value:
        value = self._made.get(old, old)
        if value.dtype is dtype:
            return value
        if (value, dtype) not in self._casts:
            if value is old and value.constant:
                narrow = partial(_saturated, limit=self._limit)
                cast = derived(self._b, value.name, value.shape, dtype, narrow, value)
            else:
                cast = self._b.cast(value, dtype)
                cast.name = value.name
            self._casts[value, dtype] = cast
        return self._casts[value, dtype]


def _saturated(values: Array, limit: float) -> Array:
    """A mask's huge negative number must stay finite, or zero times it is NaN."""
    wide = values.astype(np.float32, copy=False)
    return np.where(np.isinf(wide), wide, np.clip(wide, -limit, limit))
