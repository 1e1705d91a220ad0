"""Writes Paddle 2's inference files, byte by byte and without Paddle."""

import struct
from typing import NamedTuple

import numpy as np
from paddle_programs import TYPES, stored, varint

DENSE_TENSOR, FEED_MINIBATCH, FETCH_LIST, TENSOR_ARRAY = 7, 9, 10, 13
# For each type, an attribute's kind and field: for one value, and then for a list.
KINDS = {int: (0, 3, 3, 6), float: (1, 4, 4, 7), str: (2, 5, 5, 8), bool: (6, 10, 7, 11)}


class Held(NamedTuple):
    """An attribute whose value is in this variable."""

    variable: str


def field(number, value):
    if isinstance(value, list):
        return b"".join(field(number, each) for each in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value % 2**64)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def attribute(name, value):
    if isinstance(value, Held):
        return field(1, name) + field(2, 13) + field(17, value.variable)
    if isinstance(value, list):
        kind, number = KINDS[type(value[0]) if value else int][2:]
    else:
        kind, number = KINDS[type(value)][:2]
    return field(1, name) + field(2, kind) + field(number, value)


class LegacyProgram:
    """A value is its variable's name."""

    def __init__(self, folder):
        self.path, self.weights_path = folder / "model.pdmodel", folder / "model.pdiparams"
        self.ops, self.weights, self.fetches, self.feeds = [], {}, 0, 0
        self.blocks = []
        self.variables = [
            field(1, name) + field(2, field(1, kind)) + field(3, True)
            for name, kind in [("feed", FEED_MINIBATCH), ("fetch", FETCH_LIST)]
        ]

    def declare(self, name, dims, dtype="float32", persistable=False):
        tensor = field(1, TYPES[dtype][1] if dtype in TYPES else dtype) + field(2, list(dims))
        stated = field(1, DENSE_TENSOR) + field(3, field(1, tensor))
        self.variables.append(field(1, name) + field(2, stated) + field(3, persistable))
        return name

    def op(self, op, inputs, outputs="Out", **attrs):
        """`inputs` is X or a dict of slots, and `outputs` a slot or a dict. Gives the first."""
        inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
        outputs = outputs if isinstance(outputs, dict) else {outputs: f"{op}_{len(self.ops)}.tmp_0"}
        slots = [[field(1, k) + field(2, v) for k, v in each.items()] for each in (inputs, outputs)]
        attrs = [attribute(*each) for each in (attrs | {"op_role": 0}).items()]
        self.ops.append(field(1, slots[0]) + field(2, slots[1]) + field(3, op) + field(4, attrs))
        return next(iter(outputs.values()))

    def data(self, dims, dtype="float32", name="x"):
        self.feeds += 1
        return self.op("feed", "feed", {"Out": self.declare(name, dims, dtype)}, col=self.feeds - 1)

    def weight(self, name, array):
        self.weights[name] = array = np.asarray(array)
        return self.declare(name, array.shape, array.dtype.name, persistable=True)

    def fetch(self, name, col=None):
        self.op("fetch", name, {"Out": "fetch"}, col=self.fetches if col is None else col)
        self.fetches += 1
        return self

    def array(self, name):
        self.variables.append(field(1, name) + field(2, field(1, TENSOR_ARRAY)))
        return name

    def block(self, write):
        """The number of a block that holds the operators which `write` adds."""
        outer, self.ops = self.ops, []
        write()
        self.blocks.append(field(4, self.ops))
        self.ops = outer
        return len(self.blocks)

    def encoded(self):
        block = field(1, 0) + field(2, -1) + field(3, self.variables) + field(4, self.ops)
        return field(1, [block, *self.blocks]) + field(4, field(1, 2006002))

    def save(self):
        self.path.write_bytes(self.encoded())
        if self.weights:
            tensors = (stored(self.weights[name]) for name in sorted(self.weights))
            self.weights_path.write_bytes(b"".join(tensors))
        return self.path
