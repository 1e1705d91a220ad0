"""Writes Paddle's inference files without Paddle."""

import json
import struct

import numpy as np

# A type's name in the program, and its code in the parameter file.
TYPES = {
    "float32": ("f32", 5),
    "float16": ("f16", 4),
    "int64": ("i64", 3),
    "int32": ("i32", 2),
    "bool": ("bool", 0),
    "int8": ("i8", 21),
}


def attribute(value):
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [attribute(each) for each in value]}
    if value in (np.inf, -np.inf):
        return {"#": "0.a_f64", "VD": "INF" if value > 0 else "-INF"}
    kinds = {bool: "bool", int: "i32", float: "f64", str: "str"}
    return {"#": f"0.a_{kinds[type(value)]}", "D": value}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def stored(array):
    description = bytes([8, TYPES[array.dtype.name][1]])
    description += b"".join(b"\x10" + varint(dim) for dim in array.shape)
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + array.tobytes()


class Program:
    """Writes what `paddle.jit.save` would. A value is its number."""

    def __init__(self, folder):
        self.path, self.weights_path = folder / "model.json", folder / "model.pdiparams"
        self.ops, self.weights, self.count = [], {}, 0

    def result(self, dims=(), dtype="float32"):
        self.count += 1
        element = {"#": f"0.t_{TYPES[dtype][0]}"}
        return {"%": self.count, "TT": {"#": "0.t_dtensor", "D": [element, dims, "NCHW", [], 0]}}

    def op(self, op, *inputs, results=None, **attrs):
        results = results or [self.result()]
        self.ops.append(
            {
                "#": op if "." in op else f"1.{op}",
                "A": [{"N": name, "AT": attribute(value)} for name, value in attrs.items()],
                "I": [{"%": number} for number in inputs],
                "O": results,
            }
        )
        return results[0]["%"]

    def data(self, dims, dtype="float32", name="x"):
        return self.op("data", results=[self.result(dims, dtype)], name=name)

    def weight(self, name, array):
        self.weights[name] = array
        result = self.result(array.shape, array.dtype.name)
        self.ops.append({"#": "p", "A": [0, 1, 1, name], "O": result})
        return result["%"]

    def ints(self, *values):
        return self.op("full_int_array", value=list(values), dtype="int64")

    def number(self, value, dtype="float32"):
        return self.op("full", shape=[1], value=float(value), dtype=dtype)

    def fetch(self, value, name="y", dtype="float32"):
        self.op("fetch", value, results=[self.result((), dtype)], name=name, col=0)
        return self

    def block(self, write, arguments=0):
        """A region for `nested`. `write` takes its arguments, and gives what it yields."""
        numbers = [-self.result()["%"] for _ in range(arguments)]
        outer, self.ops = self.ops, []
        yielded = [{"%": number} for number in write(*numbers)]
        ops, self.ops = [*self.ops, {"#": "2.yield", "A": [], "I": yielded, "O": []}], outer
        return {"blocks": [{"args": [{"#": number} for number in numbers], "ops": ops}]}

    def nested(self, op, inputs, *regions):
        result = self.op(op, *inputs)
        self.ops[-1]["regions"] = list(regions)
        return result

    def document(self):
        block = {"#": "block_0", "args": [], "ops": self.ops}
        program = {"regions": [{"#": "region_0", "blocks": [block]}]}
        return {"base_code": {"magic": "pir", "trainable": True, "version": 4}, "program": program}

    def save(self):
        self.path.write_text(json.dumps(self.document()))
        if self.weights:
            tensors = (stored(self.weights[name]) for name in sorted(self.weights))
            self.weights_path.write_bytes(b"".join(tensors))
        return self.path
