"""Triton's intermediate representation (TTIR), from MLIR's generic text, with calls inlined."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from math import prod
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from xpusim.memory.origins import TritonSite
from xpusim.numerics.arrays import Shape

# Integers have no sign in the IR. They are held as signed, and an operation says how to read them.
ELEMENTS: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(bool),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
}
# A multi-block function, in the place of its call.
INLINED = "inlined"

_STRING = r'"(?:[^"\\]|\\.)*"'
_TYPE = re.compile(r"(?:tensor<((?:\d+x)*))?(!tt\.ptr<)?([!\w.]+)[^,]*(?:, \d+>+)?")
_HEAD = re.compile(r'(?:(%[^=]+) = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_TAIL = re.compile(r"(.*) : \((.*)\) -> (.*) loc\((#loc\d*|unknown)\)")
_LOCATION = re.compile(rf"({_STRING}):(\d+):(\d+)|{_STRING}|(#loc\d*)")
_OWN_FILE = re.compile(r"/triton/(language|tools)/")


class Position(NamedTuple):
    file: str
    line: int
    column: int


# Where an operation was written, and then each call that leads there.
Chain: TypeAlias = tuple[Position, ...]


class Type(NamedTuple):
    """A scalar, or a tile of `shape`. A pointer's `element` is what it points to."""

    shape: Shape
    element: str
    is_pointer: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return ELEMENTS[self.element]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_integer(self) -> bool:
        return self.element[0] == "i" and not self.is_pointer

    @property
    def is_float(self) -> bool:
        return self.element[0] != "i" and not self.is_pointer


@dataclass(eq=False)
class Value:
    number: int
    type: Type
    producer: "Operation | None" = None


@dataclass(eq=False)
class Block:
    label: str = ""
    arguments: list[Value] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)


# Its blocks, each of which comes after all that branch to it.
Region: TypeAlias = list[Block]


@dataclass(eq=False)
class Operation:
    name: str
    operands: list[Value]
    attributes: str = ""
    results: list[Value] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    successors: list[str] = field(default_factory=list)
    chain: Chain = ()

    @property
    def type(self) -> Type:
        return self.results[0].type

    @property
    def site(self) -> TritonSite:
        return site_of(self.chain)

    def attribute(self, name: str) -> str | None:
        pattern = rf"[{{ ]{re.escape(name)} = @?({_STRING}|array<[^>]*>|dense<[^>]*>|[^\s,}}]+)"
        return found[1] if (found := re.search(pattern, self.attributes)) else None

    def number(self, name: str) -> int:
        return int(self.attribute(name) or 0)

    def numbers(self, name: str) -> list[int]:
        return [int(each) for each in re.findall(r" (\d+)", self.attribute(name) or "")]

    def text(self, name: str) -> str:
        found = self.attribute(name) or ""
        return _unquoted(found) if found.startswith('"') else found


def walk(region: Region) -> Iterator[Operation]:
    """Every operation, each before those inside it."""
    for block in region:
        for operation in block.operations:
            yield operation
            for inner in operation.regions:
                yield from walk(inner)


@cache
def site_of(chain: Chain) -> TritonSite:
    """The innermost line that is not Triton's own."""
    own = [each for each in chain if not _OWN_FILE.search(each.file)] or [
        Position("a kernel", 0, 0)
    ]
    return TritonSite(*own[0][:2], (f"{file}:{line}" for file, line, _ in own[1:]))


class Locations:
    """The aliases, such as `#loc7`, that a module's text defines."""

    def __init__(self, text: str) -> None:
        self._texts = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
        self._chains: dict[str, Chain] = {}

    def chain(self, alias: str) -> Chain:
        """Of operations that were fused into one, it is the first's."""
        if alias not in self._chains:
            text, parts = self._texts.get(alias, ""), list[Chain]()
            for file, line, column, other in _LOCATION.findall(text):
                if file:
                    parts.append((Position(_unquoted(file), int(line), int(column)),))
                elif other and (inner := self.chain(other)):
                    parts.append(inner)
            self._chains[alias] = sum(parts[:1] if text.startswith("fused") else parts, ())
        return self._chains[alias]


def parse(text: str) -> Operation:
    """The module's kernel, as a `tt.func`."""
    return _Reader(text).kernel()


class _Reader:
    def __init__(self, text: str) -> None:
        self._lines = [line.strip() for line in text.split("\n")]
        self._locations, self._numbers = Locations(text), count()
        self._functions = {
            Operation("", [], line).text("sym_name"): at
            for at, line in enumerate(self._lines)
            if line.startswith('"tt.func"')
        }

    def kernel(self) -> Operation:
        starts = self._functions.values()
        kernel = self._function(next(at for at in starts if '"private"' not in self._lines[at]))
        _inherit_chains(kernel)
        return kernel

    def _function(self, start: int) -> Operation:
        lines = (self._lines[at] for at in range(start, len(self._lines)))
        return self._operation(next(lines), lines, {})

    def _operation(self, line: str, lines: Iterator[str], names: dict[str, Value]) -> Operation:
        head = _HEAD.fullmatch(line)
        assert head, line
        results, name, operands, successors, rest = head.groups("")
        name = "ttg.barrier" if name == "gpu.barrier" else name  # as it was before Triton 3.7
        operation = Operation(name, [names[each] for each in operands.split(", ") if each])
        operation.successors = re.findall(r"\^\w+", successors)
        if rest.endswith("({"):
            end = ""
            while not end.startswith("})"):
                region, end = self._region(lines, names)
                operation.regions.append(region)
            rest += end
        tail = _TAIL.fullmatch(rest)
        assert tail, rest
        operation.attributes, operation.chain = tail[1], self._locations.chain(tail[4])
        types = _TYPE.finditer(tail[3].strip("()"))
        operation.results = [self._value(each, operation) for each in types]
        if name == "tt.call":
            operation = self._inlined(operation)
        names.update(zip(_result_names(results), operation.results, strict=True))
        return operation

    def _region(self, lines: Iterator[str], names: dict[str, Value]) -> tuple[Region, str]:
        """And the line that closes it."""
        blocks: Region = []
        for line in lines:
            if line.startswith("}"):
                break
            if line.startswith("^"):
                blocks.append(Block(re.split(r"[(:]", line)[0]))
                for name, kind in re.findall(r"(%[^\s:]+): (.*?) loc\(", re.sub(_STRING, "", line)):
                    names[name] = self._value(next(_TYPE.finditer(kind)), None)
                    blocks[-1].arguments.append(names[name])
                continue
            blocks = blocks or [Block()]
            operation = self._operation(line, lines, names)
            if operation.name == INLINED and len(operation.regions[0]) == 1:
                blocks[-1].operations += operation.regions[0][0].operations[:-1]
            else:
                blocks[-1].operations.append(operation)
        return _in_order(blocks), line

    def _inlined(self, call: Operation) -> Operation:
        (body,) = self._function(self._functions[call.text("callee")]).regions
        given = dict(zip(body[0].arguments, call.operands, strict=True))
        for operation in walk(body):
            operation.operands = [given.get(each, each) for each in operation.operands]
            operation.chain += call.chain
        body[0].arguments = []
        inlined = replace(call, name=INLINED, operands=[], regions=[body])
        if len(body) == 1:
            inlined.results = body[0].operations[-1].operands
        else:
            for result in inlined.results:
                result.producer = inlined
        return inlined

    def _value(self, kind: re.Match[str], producer: Operation | None) -> Value:
        shape = tuple(int(size) for size in (kind[1] or "").split("x") if size)
        return Value(next(self._numbers), Type(shape, kind[3], bool(kind[2])), producer)


def _result_names(text: str) -> Iterator[str]:
    for part in filter(None, text.split(", ")):
        name, _, many = part.partition(":")
        yield from (f"{name}#{index}" for index in range(int(many))) if many else (name,)


def _in_order(blocks: Region) -> Region:
    """Those that can be reached. Triton's branches never go back: its loops are regions."""
    by_label, order = {block.label: block for block in blocks}, dict[Block, None]()

    def visit(block: Block) -> None:
        if block not in order:
            for label in reversed(block.operations[-1].successors):
                visit(by_label[label])
            order[block] = None

    for first in blocks[:1]:
        visit(first)
    return list(reversed(order))


def _inherit_chains(outer: Operation) -> None:
    """An operation that a pass has left with no line takes that of the one around it."""
    for region in outer.regions:
        for block in region:
            for operation in block.operations:
                operation.chain = operation.chain or outer.chain
                _inherit_chains(operation)


def _unquoted(text: str) -> str:
    """MLIR escapes a byte as a backslash and two hexadecimal digits."""

    def byte(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1].decode()) if len(found[1]) == 2 else found[1]

    return re.sub(rb"\\([0-9A-F]{2}|.)", byte, text[1:-1].encode()).decode(errors="replace")
