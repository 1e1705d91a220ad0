"""A Paddle program's JSON, as checked operations in running order."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from xpusim.devices import EnforceNotMet, InvalidArgument, Unimplemented
from xpusim.memory.dtypes import ALL_DTYPES, DType

T = TypeVar("T")

PARAMETER = "parameter"
LIST = "builtin.combine"
ABSENT = 0
NEWEST_VERSION = 4
MAX_DEPTH = 64
# It is in the name of the state of an RNN's dropout, which paddle.jit.save declares but leaves out.
_UNSAVED = "__non_persistable"
# A name starts with its dialect's number: 0 is builtin, 1 Paddle's, 2 control flow and 3 custom.
_DIALECT = re.compile(r"^\d+\.")
# Builtin's split takes a list of tensors apart, and Paddle's takes a tensor apart.
_RENAMED = {"p": PARAMETER, "0.split": "builtin.split", "0.combine": LIST}
_SHORT = {"bfloat": "bf", "float": "f", "uint": "ui", "int": "i"}
_DTYPES = {
    "0.t_" + re.sub("|".join(_SHORT), lambda word: _SHORT[word[0]], dtype.name): dtype
    for dtype in ALL_DTYPES
}


class TensorType(NamedTuple):
    """A dynamic dimension is negative, though not always -1."""

    dims: tuple[int, ...]
    dtype: DType


class Block(NamedTuple):
    """A branch or the body of a loop. It may also read the values made before its operation."""

    arguments: list[int]
    operations: list["Operation"]
    results: list[int]

    def captured(self) -> list[int]:
        """The values that it reads and does not make."""
        reads, made = set(self.results), set(self.arguments)
        for each in self.operations:
            reads.update(each.inputs, *(inner.captured() for inner in each.blocks))
            made.update(each.outputs)
        return sorted(reads - made)


@dataclass(slots=True)
class Operation:
    """Values go by number. `attrs` holds Python values, and `types` the results' stored types.

    `op` names its lowering, and `written` is what the file calls it.
    """

    op: str
    layer: str
    inputs: list[int]
    outputs: list[int]
    types: list[Any]
    attrs: dict[str, Any]
    written: str
    blocks: list[Block] = field(default_factory=list)

    @property
    def name(self) -> str:
        """That of an input, an output or a parameter."""
        name = self.attrs.get("name")
        if not (name and isinstance(name, str)):
            raise InvalidArgument(f"Node '{self.layer}' has no name; export the model again.")
        return name

    def tensor_type(self) -> TensorType:
        """That of its one result."""
        match self.types:
            case [TensorType() as stated]:
                return stated
            case [{"#": "0.t_dtensor", "D": [{"#": str(element)}, list(dims), *_]}] if all(
                type(dim) is int for dim in dims
            ):
                if element not in _DTYPES:
                    raise Unimplemented(
                        f"'{self.name}' has the type {element.removeprefix('0.t_')}, which no "
                        "device has; export the model with real floats of 16 bits or more."
                    )
                return TensorType(tuple(dims), _DTYPES[element])
        raise InvalidArgument(
            f"'{self.name}' is not declared as one dense tensor with a valid shape; export the "
            "model again, with tensors as its inputs and outputs."
        )


def walk(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Each, and then those in its blocks."""
    for each in operations:
        yield each
        for block in each.blocks:
            yield from walk(block.operations)


def require_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Unimplemented(
            f"Branches and loops are nested over {MAX_DEPTH} deep, which is the limit; export a "
            "simpler model."
        )


def read_program(data: memoryview, path: Path) -> list[Operation]:
    document = _parse(data, path)
    match document:
        case {"base_code": {"magic": "pir", "version": int(version)}}:
            if version > NEWEST_VERSION:
                raise Unimplemented(
                    f"{path} has version {version} of Paddle's format, and up to {NEWEST_VERSION} "
                    "can be read; export it with Paddle 3.3 or older."
                )
        case _:
            raise InvalidArgument(
                f"{path} is JSON, but no Paddle program: it has no base_code with the magic 'pir' "
                "and a version. Give the .json file that paddle.jit.save wrote."
            )
    match document.get("program"):
        case {"regions": [{"blocks": [{"ops": list(entries)}]}]}:
            operations = [_operation(entry, index, path) for index, entry in enumerate(entries)]
        case _:
            raise InvalidArgument(f"{path} has no single block of operations; export it again.")
    _name_layers(list(walk(operations)))
    _check_order(Block([], operations, []), {ABSENT})
    return operations


def _parse(data: memoryview, path: Path) -> Any:
    try:
        return json.loads(bytes(data))  # from bytes, it detects the encoding and a byte-order mark
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        cause = str(error) if data else "it is empty"
    if bytes(data[:23]) == b"version https://git-lfs":
        raise InvalidArgument(f"{path} is a Git LFS pointer; fetch it with `git lfs pull`.")
    raise InvalidArgument(
        f"{path} is truncated, damaged or not JSON ({cause}); download or export it again."
    )


def _operation(entry: Any, index: int, path: Path, depth: int = 0) -> Operation:
    require_depth(depth)
    try:
        kind = _typed(entry["#"], str)
        if kind == "p":
            operands, results, attrs = [], [entry["O"]], {"name": _typed(entry["A"][3], str)}
        else:
            operands, results = _typed(entry["I"], list), _typed(entry["O"], list)
            attrs = {_typed(each["N"], str): _attribute(each["AT"]) for each in entry["A"]}
        op = _RENAMED.get(kind) or _DIALECT.sub("", kind)
        if kind == "p" and _UNSAVED in attrs["name"] and not entry["OA"][0]:
            op = "builtin.absent"
        return Operation(
            op=op,
            layer="",
            inputs=[_typed(each["%"], int) for each in operands],
            outputs=[_typed(each["%"], int) for each in results],
            types=[each.get("TT") for each in results],
            attrs=attrs,
            written=op,
            blocks=[_block(region, index, path, depth) for region in entry.get("regions", ())],
        )
    except EnforceNotMet:
        raise
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InvalidArgument(
            f"Operation {index} of {path} is malformed ({cause}); export the model again."
        ) from None


def _block(region: Any, index: int, path: Path, depth: int) -> Block:
    (block,) = region["blocks"] or [{"args": [], "ops": []}]
    operations = [_operation(entry, index, path, depth + 1) for entry in block["ops"]]
    results = operations.pop().inputs if operations and operations[-1].op == "yield" else []
    return Block([_typed(each["#"], int) for each in block["args"]], operations, results)


def _typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"{type(value).__name__} where {kind.__name__} belongs")
    return value


def _attribute(stored: Any) -> Any:
    if "VD" in _typed(stored, dict):  # JSON has no number for INF, -INF or NaN
        return float(stored["VD"])
    if stored["#"] == "0.a_array":
        return [_attribute(each) for each in stored["D"]]
    return stored.get("D")


def _name_layers(operations: list[Operation]) -> None:
    """By the path of the module that made it, else by its parameter, else by a count."""
    owners = {
        each.outputs[0]: each.attrs["name"].partition(".")[0]
        for each in operations
        if each.op == PARAMETER and each.outputs and isinstance(each.attrs.get("name"), str)
    }
    counts: Counter[str] = Counter()
    uses: Counter[str] = Counter()
    for each in operations:
        op = each.op.rstrip("_")
        scope = str(each.attrs.pop("struct_name", "")).strip("/") or next(
            (owners[number] for number in each.inputs if number in owners), ""
        )
        name = f"{scope}/{op}" if scope else f"{op}_{counts[op]}"
        counts[op] += 1
        uses[name] += 1
        each.layer = name if uses[name] == 1 else f"{name}#{uses[name]}"


def _check_order(block: Block, made: set[int], owner: str = "") -> None:
    """Paddle runs a block from top to bottom, so each value is made once, before it is read."""

    def read(numbers: list[int], layer: str) -> None:
        for number in numbers:
            if number not in made:
                later = any(number in other.outputs for other in block.operations)
                why = "before it is made: the program has a cycle or is out of order"
                raise InvalidArgument(
                    f"Node '{layer}' reads value {number} "
                    f"{why if later else 'but no operation makes it'}. Export the model again."
                )

    def define(numbers: list[int], layer: str) -> None:
        for number in numbers:
            if number in made:
                raise InvalidArgument(
                    f"Value {number} is defined twice, the second time by node '{layer}'; "
                    "export the model again."
                )
            made.add(number)

    define(block.arguments, owner)
    for each in block.operations:
        read(each.inputs, each.layer)
        for inner in each.blocks:
            _check_order(inner, made, each.layer)
        define(each.outputs, each.layer)
    read(block.results, owner)
    made.difference_update(block.arguments, *(each.outputs for each in block.operations))
