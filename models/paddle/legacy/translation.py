"""Operators on named variables, which may be overwritten, as operations on numbered values."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.memory.dtypes import as_dtype
from xpusim.models.paddle.legacy.messages import Named, Operator, StoredBlock, read_blocks
from xpusim.models.paddle.legacy.rules import RULES, Rule
from xpusim.models.paddle.lowering import NO_DTYPE, is_lowered
from xpusim.models.paddle.parameters import TYPE_NAMES
from xpusim.models.paddle.program import (
    ABSENT,
    LIST,
    PARAMETER,
    Block,
    Operation,
    TensorType,
    require_depth,
)

_BOOL = 0


def read_legacy_program(data: memoryview, path: Path) -> list[Operation]:
    blocks = read_blocks(data, path)
    translator = _Translator(blocks)
    ends: dict[str, list[Operator]] = {"feed": [], "fetch": []}
    steps: list[Operator] = []
    for operator in blocks[0].operators:
        ends.get(operator.type, steps).append(operator)
    for name, variable in translator.variables.items():
        if variable.persistable:
            translator.declare(PARAMETER, name)
    for name in _in_order(ends["feed"], path):
        translator.declare("feed", name)
    translator.translate(blocks[0]._replace(operators=steps))
    for name in _in_order(ends["fetch"], path):
        translator.fetch(name)
    return translator.operations


def _in_order(ends: list[Operator], path: Path) -> list[str]:
    """The variables of the model's inputs or outputs, which are not stored in their order."""
    columns = []
    for end in ends:
        match end.attrs.get("col", 0), end.outputs.get("Out"), end.inputs.get("X"):
            case int(column), [name], _ if end.type == "feed":
                columns.append((column, name))
            case int(column), _, [name] if end.type == "fetch":
                columns.append((column, name))
            case _:
                raise InvalidArgument(
                    f"A {end.type} of {path} lacks its column or its variable; export it again."
                )
    return [name for _, name in sorted(columns)]


class _Translator:
    def __init__(self, blocks: list[StoredBlock]) -> None:
        self.operations: list[Operation] = []
        self.variables = {k: v for block in reversed(blocks) for k, v in block.variables.items()}
        self._unused_blocks, self._depth = dict(enumerate(blocks[1:], 1)), 0
        # For a copy or a negation of a condition: the first of them, and whether it is negated.
        self._origins: dict[int, tuple[int, bool]] = {}
        # For such a first one: the value that holds its decision, and whether that is negated.
        self._decisions: dict[int, tuple[int, bool]] = {}
        self._values: dict[str, int] = {}
        self._numbers = count(ABSENT + 1)
        self._layers: Counter[str] = Counter()
        self._layer = self._type = ""

    def declare(self, op: str, name: str) -> None:
        self._layer, self._type = name, op
        if name not in self.variables:
            raise InvalidArgument(
                f"The input '{name}' is not declared as a dense tensor; export the model again, "
                "with tensors as its inputs."
            )
        dims, element, _ = self.variables[name]
        stated = TensorType(dims, as_dtype(_type_name(element, f"'{name}'")))
        (self._values[name],) = self._emit(op, [], {"name": name}, types=[stated])

    def fetch(self, name: str) -> None:
        self._layer, self._type = name, "fetch"
        self._emit("fetch", [self._read([name])], {"name": name}, outputs=0)

    def translate(self, block: StoredBlock) -> None:
        for name in block.arrays:
            if name not in self._values:  # no operator makes an empty one
                self._layer, self._type = name, "create_array"
                (self._values[name],) = self._emit("create_array", [], {})
        for operator in block.operators:
            self._translate(operator)

    def _translate(self, operator: Operator) -> None:
        rule = RULES.get(operator.type)
        rule = rule if rule and is_lowered(rule.op, operator.type) else None
        slots = [slot.rstrip("*") for slot in rule.outputs] if rule else sorted(operator.outputs)
        made = [name for slot in slots for name in operator.outputs.get(slot, ())]
        name = made[0] if made else operator.type
        self._layers[name] += 1
        self._layer = name if self._layers[name] == 1 else f"{name}#{self._layers[name]}"
        self._type = operator.type
        if rule:
            self._apply(rule, operator)
        elif operator.type == "conditional_block":
            self._branch(operator)
        elif operator.type == "while":
            self._loop(operator)
        elif operator.type == "select_input":
            self._select(operator)
        else:
            self._call_unknown(operator, made)

    def _call_unknown(self, operator: Operator, made: list[str]) -> None:
        # It may be the user's. If it is not, it is refused with the others, whatever it reads.
        reads = [names for _, names in sorted(operator.inputs.items())]
        inputs = [
            self._read(names) if self._values.keys() >= {*names} else ABSENT for names in reads
        ]
        numbers = self._emit(f"unknown.{operator.type}", inputs, operator.attrs, len(made))
        self._values.update(zip(made, numbers, strict=True))

    def _branch(self, operator: Operator) -> None:
        if not operator.attrs.get("is_scalar_condition"):
            raise Unimplemented(
                f"Node '{self._layer}' (conditional_block) has no scalar condition; export the "
                "model with paddle.static.nn.cond."
            )
        condition, names = self._decision(self._slot(operator, "Cond")), self._changed(operator)
        skipped = Block([], [], [self._values.get(name, ABSENT) for name in names])
        blocks = [self._block(operator, [], names), skipped]
        numbers = self._emit("if", [condition], {}, len(names), blocks=blocks)
        self._values.update(zip(names, numbers, strict=True))

    def _loop(self, operator: Operator) -> None:
        condition, names = self._slot(operator, "Condition"), self._changed(operator)
        inputs = [self._read(condition), *(self._values.get(name, ABSENT) for name in names)]
        body = self._block(operator, names, [condition[0], *names])
        numbers = self._emit("while", inputs, {}, len(names), blocks=[body])
        self._values.update(zip(names, numbers, strict=True))

    def _select(self, operator: Operator) -> None:
        """The branch that did not run has made nothing."""
        mask, choices = self._slot(operator, "Mask"), self._slot(operator, "X")
        index = self._decision(mask) if len(choices) == 2 else self._read(mask)
        (number,) = self._emit("legacy.select", [index, *(self._read([x]) for x in choices)], {})
        self._values |= dict.fromkeys(operator.outputs.get("Out", ()), number)

    def _decision(self, names: list[str]) -> int:
        """An `if` is two blocks and a selection, and one assumption must decide all three."""
        number = self._read(names)
        first, is_negated = self._origins.get(number, (number, False))
        if first not in self._decisions:
            self._decisions[first] = self._emit("legacy.decide", [number], {})[0], is_negated
        decision, was_negated = self._decisions[first]
        return (
            decision if is_negated == was_negated else self._emit("logical_not", [decision], {})[0]
        )

    def _changed(self, operator: Operator) -> list[str]:
        """The variables that its block writes, and that outlive the block."""
        lasting = set(operator.outputs.get("Out", ()))
        written = dict.fromkeys(self._written(operator, dict(self._unused_blocks), self._depth))
        return [name for name in written if name in lasting or name in self._values]

    def _written(
        self, owner: Operator, unused: dict[int, StoredBlock], depth: int
    ) -> Iterator[str]:
        require_depth(depth + 1)
        for operator in self._take_block(owner, unused).operators:
            for names in operator.outputs.values():
                yield from names
            if "sub_block" in operator.attrs:
                yield from self._written(operator, unused, depth + 1)

    def _take_block(self, owner: Operator, unused: dict[int, StoredBlock]) -> StoredBlock:
        index = owner.attrs.get("sub_block")
        if not isinstance(index, int) or index not in unused:
            raise InvalidArgument(
                f"Node '{self._layer}' ({owner.type}) has no block of its own; export the model "
                "again."
            )
        return unused.pop(index)

    def _block(self, owner: Operator, arguments: list[str], results: list[str]) -> Block:
        outer = self.operations, self._values, self._decisions, self._layer, self._type
        numbers = [next(self._numbers) for _ in arguments]
        self.operations, self._decisions = [], dict(self._decisions)
        self._values = self._values | dict(zip(arguments, numbers, strict=True))
        self._depth += 1
        self.translate(self._take_block(owner, self._unused_blocks))
        self._depth -= 1
        block = Block(numbers, self.operations, [self._values.get(x, ABSENT) for x in results])
        self.operations, self._values, self._decisions, self._layer, self._type = outer
        return block

    def _slot(self, operator: Operator, slot: str) -> list[str]:
        if slot not in operator.inputs:
            raise InvalidArgument(
                f"Node '{self._layer}' ({operator.type}) has no {slot}; export the model again."
            )
        return operator.inputs[slot]

    def _apply(self, rule: Rule, operator: Operator) -> None:
        attrs = {**rule.defaults, **operator.attrs}
        known = {source for sources in rule.inputs for source in sources}.union(rule.unused)
        computed = [f"@{name}" for name, value in attrs.items() if isinstance(value, Named)]
        if extra := sorted({*operator.inputs, *computed} - known):
            raise Unimplemented(
                f"Node '{self._layer}' ({operator.type}) takes a tensor as '{extra[0].lstrip('@')}'"
                ", which is not supported; export the model without it, and before any optimiser."
            )
        inputs = [self._operand(sources, operator, attrs) for sources in rule.inputs]
        attrs |= {new: attrs[old] for old, new in rule.renamed.items() if old in attrs}
        if "dtype" in attrs:
            code = attrs["dtype"]
            attrs["dtype"] = NO_DTYPE if code == -1 else _type_name(code, f"Node '{self._layer}'")
        # The other outputs, such as statistics, are never made. Some overwrite an input.
        others = [slot for slot in operator.outputs if {slot, f"{slot}*"}.isdisjoint(rule.outputs)]
        slots = [*rule.outputs, *others]
        for slot, number in zip(slots, self._emit(rule.op, inputs, attrs, len(slots)), strict=True):
            names = operator.outputs.get(slot.rstrip("*"), [])
            if slot in others:
                self._values |= {name: number for name in names if name not in self._values}
            elif slot.endswith("*"):
                parts = self._emit("builtin.split", [number], {}, len(names))
                self._values.update(zip(names, map(self._ranked, names, parts), strict=True))
            elif names:
                self._values[names[0]] = self._ranked(names[0], number)
                if rule.op == "logical_not" or (
                    rule.op == "cast" and attrs.get("in_dtype") == _BOOL
                ):
                    first, is_negated = self._origins.get(inputs[0], (inputs[0], False))
                    self._origins[self._values[names[0]]] = first, is_negated ^ (rule.op != "cast")

    def _ranked(self, name: str, number: int) -> int:
        """Before Paddle 2.5 no tensor had rank 0, and the program relies on that."""
        if name in self.variables and self.variables[name].dims == (1,):
            return self._emit("legacy.at_least_1d", [number], {})[0]
        return number

    def _operand(self, sources: list[str], operator: Operator, attrs: dict[str, Any]) -> int:
        for source in sources:
            if source in operator.inputs:
                return self._read(operator.inputs[source])
            if source.startswith("=") and source[1:] in operator.outputs:
                return self._read(operator.outputs[source[1:]])
            if source.startswith("@") and (value := attrs.get(source[1:])) is not None:
                if isinstance(value, Named):
                    return self._read(value.variables)
                return self._emit("legacy.attribute", [], {"value": value})[0]
        return ABSENT

    def _read(self, names: list[str]) -> int:
        for name in names:
            if name not in self._values:
                raise InvalidArgument(
                    f"Node '{self._layer}' reads '{name}', which is no input or parameter, and "
                    "which no operator before it makes. Export the model with paddle.jit.save or "
                    "paddle.static.save_inference_model."
                )
        numbers = [self._values[name] for name in names]
        return numbers[0] if len(numbers) == 1 else self._emit(LIST, numbers, {})[0]

    def _emit(
        self,
        op: str,
        inputs: list[int],
        attrs: dict[str, Any],
        outputs: int = 1,
        types: list[TensorType] | None = None,
        blocks: list[Block] | None = None,
    ) -> list[int]:
        numbers = [next(self._numbers) for _ in range(outputs)]
        step = Operation(
            op, self._layer, inputs, numbers, types or [], attrs, self._type, blocks or []
        )
        self.operations.append(step)
        return numbers


def _type_name(code: Any, owner: str) -> str:
    if not isinstance(code, int) or code not in TYPE_NAMES:
        raise Unimplemented(
            f"{owner} has Paddle's type number {code}, which no device has; export the model "
            "with real floats of 16 bits or more."
        )
    return TYPE_NAMES[code]
