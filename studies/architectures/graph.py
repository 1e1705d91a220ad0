"""Writing an ONNX graph a node at a time."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from xpusim.memory.errors import InvalidArgument

MAX_PROTOBUF_BYTES = 2**31

Dims = tuple[int, ...]


@dataclass(frozen=True)
class Symbol:
    """A tensor. `dims` leaves out the first axis, which alone depends on the batch."""

    name: str
    dims: Dims = ()


@dataclass(frozen=True)
class _Weight:
    name: str
    shape: Dims
    mean: float
    std: float

    @property
    def nbytes(self) -> int:
        return 4 * prod(self.shape)

    def draw(self, rng: np.random.Generator) -> TensorProto:
        # Uniform values are bounded, so a variance drawn about 1 stays positive.
        unit = (rng.random(self.shape, np.float32) - 0.5) * 12**0.5
        return numpy_helper.from_array(self.mean + self.std * unit, self.name)

    def refer(self, location: str, offset: int) -> TensorProto:
        tensor = TensorProto(name=self.name, dims=self.shape, data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in ("location", location), ("offset", offset), ("length", self.nbytes):
            tensor.external_data.add(key=key, value=str(value))
        return tensor


class OnnxWriter:
    """A graph of one input and one output. Each node's output is called after the node."""

    def __init__(self, batch: int | str) -> None:
        self.opset = 20
        self._batch = batch
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[_Weight] = []
        self._constants: dict[tuple[str, Dims, bytes], TensorProto] = {}

    def image(self, size: int) -> Symbol:
        return self._input("input", TensorProto.FLOAT, (3, size, size))

    def token_ids(self, length: int) -> Symbol:
        return self._input("input_ids", TensorProto.INT64, (length,))

    def weight(self, name: str, *shape: int, mean: float = 0, std: float = 0.05) -> Symbol:
        self._weights.append(_Weight(name, shape, mean, std))
        return Symbol(name, shape[1:])

    def constant(self, values: ArrayLike) -> Symbol:
        """Floats become float32 and whole numbers int64. Equal constants are stored once."""
        array = np.asarray(values)
        array = array.astype({"f": "float32", "i": "int64", "b": "bool"}[array.dtype.kind])
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"const{len(self._constants)}")
        return Symbol(self._constants[key].name, array.shape[1:])

    def op(
        self,
        op_type: str,
        name: str,
        *inputs: Symbol | ArrayLike,
        dims: Dims | None = None,
        **attributes: Any,
    ) -> Symbol:
        """One node. Its output has the `dims` of its first input unless they are given."""
        values = [each if isinstance(each, Symbol) else self.constant(each) for each in inputs]
        self._node(op_type, name, values, [name], attributes)
        return Symbol(name, values[0].dims if dims is None else dims)

    def reshape(self, name: str, x: Symbol, *dims: int) -> Symbol:
        return self.op("Reshape", name, x, [-1, *dims], dims=dims)

    def transpose(self, name: str, x: Symbol, *axes: int) -> Symbol:
        """The first axis stays in place, and `axes` orders the others."""
        dims = tuple(x.dims[axis - 1] for axis in axes)
        return self.op("Transpose", name, x, dims=dims, perm=(0, *axes))

    def split(self, name: str, x: Symbol, parts: int) -> list[Symbol]:
        """Equal parts of the last axis."""
        outputs = [f"{name}.{part}" for part in range(parts)]
        self._node("Split", name, [x], outputs, {"axis": -1, "num_outputs": parts})
        return [Symbol(output, (*x.dims[:-1], x.dims[-1] // parts)) for output in outputs]

    def expand(self, name: str, x: Symbol, *dims: int) -> Symbol:
        """`x` broadcast to the batch and `dims`."""
        if isinstance(self._batch, int):
            shape = self.constant([self._batch, *dims])
        else:
            batch = self.op("Shape", f"{name}.batch", Symbol(self._inputs[0].name), end=1)
            shape = self.op("Concat", f"{name}.shape", batch, dims, axis=0)
        return self.op("Expand", name, x, shape, dims=dims)

    def model(self, name: str, logits: Symbol, seed: int | None) -> onnx.ModelProto:
        """The finished model, whose last node must be the one that gave `logits`."""
        nbytes = sum(weight.nbytes for weight in self._weights)
        if seed is not None and nbytes >= MAX_PROTOBUF_BYTES:
            raise InvalidArgument(
                f"{name} has {nbytes / 2**30:.1f} GiB of weights, and an ONNX model holds 2 GiB; "
                "build it without a seed."
            )
        self._nodes[-1].output[0] = "logits"
        shape = (self._batch, *logits.dims)
        output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, shape)
        model = helper.make_model(
            helper.make_graph(
                self._nodes, name, self._inputs, [output], list(self._constants.values())
            ),
            opset_imports=[helper.make_opsetid("", self.opset)],
            ir_version=10,
            producer_name="xpusim",
        )
        rng = None if seed is None else np.random.default_rng(seed)
        offset = 0
        for weight in self._weights:
            tensor = weight.draw(rng) if rng else weight.refer(f"{name}.onnx.data", offset)
            model.graph.initializer.add().CopyFrom(tensor)
            offset += weight.nbytes
        return model

    def _input(self, name: str, element_type: int, dims: Dims) -> Symbol:
        self._inputs.append(helper.make_tensor_value_info(name, element_type, (self._batch, *dims)))
        return Symbol(name, dims)

    def _node(
        self,
        op_type: str,
        name: str,
        inputs: list[Symbol],
        outputs: list[str],
        attributes: dict[str, Any],
    ) -> None:
        names = [x.name for x in inputs]
        self._nodes.append(helper.make_node(op_type, names, outputs, name, **attributes))
