"""The Python for one operation that computes a value, by the forms of its operands and result."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from xpusim.frontends.triton import indexing, tiles
from xpusim.frontends.triton.analysis import ACCESSES, COMBINING, MOVING, SPREADING, Analysis, Form
from xpusim.frontends.triton.formulas import Function, formula_of
from xpusim.frontends.triton.ir import ELEMENTS, Operation, Value, walk
from xpusim.frontends.triton.numbers import wrapped
from xpusim.frontends.triton.storages import Anywhere
from xpusim.memory.errors import Unimplemented

_ARITHMETIC = {"arith.addi": "+", "arith.subi": "-", "arith.muli": "*"}
_LOGIC = {"arith.andi": "&", "arith.ori": "|", "arith.xori": "^"}
_TESTS = ("==", "!=", "<", "<=", ">", ">=")
# Python's own agree with a card's where neither operand is negative.
_DIVISIONS = {"arith.divsi": "//", "arith.remsi": "%"}
_EXTREMES = {"arith.maxsi": "max", "arith.minsi": "min"}


def unsupported(operation: Operation, what: str | None = None) -> Unimplemented:
    if operation.name == "tt.extern_elementwise":
        what = what or f"The external function {operation.text('symbol')}"
    if operation.name == "tt.elementwise_inline_asm":
        text = " ".join(operation.text("asm_string").split())
        what = what or f"The inline assembly `{text[:60]}{'...' * (len(text) > 60)}`"
    return Unimplemented(
        f"{what or f'The Triton operation {operation.name}'} at {operation.site} is not simulated. "
        "Write that step with Triton's other operations."
    )


class Names:
    """The objects that a translation refers to."""

    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def of(self, thing: object) -> str:
        name = self._names.setdefault(id(thing), f"o{len(self._names)}")
        self.objects[name] = thing
        return name


class Expressions:
    uses_tensor_cores = True

    def __init__(self, analysis: Analysis, names: Names) -> None:
        self._analysis, self._name = analysis, names.of

    def form(self, value: Value) -> Form:
        """What a combining function takes from its kernel is a scalar."""
        return self._analysis.forms.get(value, Form.SCALAR)

    def use(self, value: Value, form: Form) -> str:
        """The value in this form."""
        own, name = self.form(value), f"v{value.number}"
        if own is form or own is Form.POINTER or value.type.is_float:
            return name
        dtype = value.type.dtype
        if form is Form.ARRAY:
            if own is Form.SCALAR:
                return f"{self._name(dtype.type)}({name})"
            return f"{self._name(indexing.to_array)}({name}, {self._name(dtype)})"
        if own is Form.SCALAR:
            return f"run.truths[{name}]" if dtype.kind == "b" else f"(run.single, {name})"
        return f"{self._name(indexing.from_array)}(run, {name})"

    def arrays(self, values: Iterable[Value]) -> list[str]:
        return [self.use(each, Form.ARRAY) for each in values]

    def assignment(self, results: list[Value], arrays: str) -> str:
        """Of an expression that gives an array or a NumPy scalar for one result."""
        (result,) = results
        if self.form(result) is Form.SCALAR:
            arrays = f"({arrays}){'[()]' if result.type.is_float else '.item()'}"
        return f"v{result.number} = {arrays}"

    def require(self, operation: Operation) -> None:
        """Refuse what is not simulated, whether or not this launch would come to it."""
        for value in (*operation.operands, *operation.results):
            if value.type.element not in ELEMENTS:
                raise unsupported(operation, f"The type {value.type.element} in {operation.name}")
        if operation.name in COMBINING:
            for inner in walk(operation.regions[0]):
                if inner.results and not inner.regions:
                    self.require(inner)
        elif operation.name not in ACCESSES:
            self.statements(operation)

    def statements(self, operation: Operation) -> list[str]:
        name, results = operation.name, operation.results
        if name == "tt.split":
            split = self._call(tiles.rearrangement(operation), self.arrays(operation.operands))
            return self._unpacked(results, split)
        if len(results) > 1:
            raise unsupported(operation)
        if text := self._without_arrays(operation):
            return [f"v{results[0].number} = {text}"]
        if self.form(results[0]) is Form.SCALAR and (lines := self._on_integers(operation)):
            return lines
        function, takes_run = self._function(operation)
        if self.form(results[0]) is Form.INDEX:
            on_arrays = function if takes_run else lambda _, *operands: function(*operands)
            operands = [self.use(each, Form.INDEX) for each in operation.operands]
            call = self._call(indexing.index_function(operation, on_arrays), ["run", *operands])
            return [f"v{results[0].number} = {call}"]
        operands = ["run"] * takes_run + self.arrays(operation.operands)
        return [self.assignment(results, self._call(function, operands))]

    def combination(self, operation: Operation, combine: str, on_arrays: bool) -> list[str]:
        """A reduction, a scan or a map, whose function has been defined under this name."""
        if operation.number("pack") > 1:
            raise unsupported(operation, "tl.map_elementwise with pack")
        if not on_arrays:
            combine = self._call(tiles.lane_by_lane(operation), [combine])
        operands = self.arrays(operation.operands)
        if operation.name == "tt.map_elementwise":
            return self._unpacked(operation.results, f"{combine}({', '.join(operands)})")
        call = self._call(tiles.general_reduction(operation), [combine, *operands])
        return self._unpacked(operation.results, call)

    def _call(self, function: object, arguments: Iterable[str]) -> str:
        return f"{self._name(function)}({', '.join(arguments)})"

    def _unpacked(self, results: list[Value], call: str) -> list[str]:
        parts = (self.assignment([each], f"parts[{at}]") for at, each in enumerate(results))
        return [f"parts = {call}", *parts]

    def _function(self, operation: Operation) -> tuple[Function, bool]:
        """On arrays, and whether it takes the run first."""
        name, function = operation.name, tiles.rearrangement(operation)
        if name == "tt.dot":
            return tiles.dot(operation, self.uses_tensor_cores), True
        if name == "tt.dot_scaled" and (scaled := tiles.scaled_dot(operation)):
            return scaled, True
        if name in COMBINING and (ufunc := tiles.plain_combiner(operation)):
            function = tiles.plain_reduction(operation, ufunc)
        elif name in ("tt.gather", "tt.histogram"):
            function = (tiles.gather if name == "tt.gather" else tiles.histogram)(operation)
        elif formula := formula_of(operation):
            function = formula.function
            if operation.results[0] in self._analysis.must_fit and (
                watching := indexing.watching_overflow(operation, function)
            ):
                return watching, True
        if function is None:
            raise unsupported(operation)
        return function, False

    def _without_arrays(self, operation: Operation) -> str | None:
        name, operands, (result,) = operation.name, operation.operands, operation.results
        form, first = self.form(result), f"v{operands[0].number}" if operands else ""
        if name in ("tt.get_program_id", "tt.get_num_programs"):
            axis = operation.number("axis")
            return "xyz"[axis] if name == "tt.get_program_id" else f"(*run.grid, 1, 1)[{axis}]"
        if name in ("arith.constant", "ub.poison"):
            return self._constant(operation)
        if name == "tt.make_range":
            values = np.arange(operation.number("start"), operation.number("end"), dtype=np.int32)
            held = self._name(values)
            return self._call(indexing.from_array, ["run", held]) if form is Form.INDEX else held
        if name in SPREADING or (name in MOVING and form is Form.SCALAR):
            return self.use(operands[0], form)
        if name == "arith.select" and self.form(operands[0]) is Form.SCALAR:
            return f"{self.use(operands[1], form)} if {first} else {self.use(operands[2], form)}"
        if name == "tt.ptr_to_int":
            return f"memories.addresses({first}){'.item()' * (form is Form.SCALAR)}"
        if form is Form.POINTER:
            return self._pointer(operation, first)
        if name in MOVING and form is Form.INDEX:
            move = tiles.rearrangement(operation)
            assert move
            return self._call(indexing.moved(move), ["run", first])
        return None

    def _pointer(self, operation: Operation, first: str) -> str:
        name, operands, dtype = operation.name, operation.operands, operation.type.dtype
        if name == "tt.addptr":
            if self.form(operands[1]) is Form.SCALAR:
                return f"{first}[0], {first}[1], {first}[2] + v{operands[1].number}"
            return self._call(_advanced, ["run", first, self.use(operands[1], Form.INDEX)])
        if name in (*MOVING, "tt.unsplat") and (move := tiles.rearrangement(operation)):
            return f"{first}[0], *{self._call(indexing.moved(move), ['run', f'{first}[1:]'])}"
        if name == "tt.bitcast" and operands[0].type.dtype.itemsize == dtype.itemsize:
            return first
        methods = {"tt.bitcast": "retyped", "tt.int_to_ptr": "at", "arith.select": "selected"}
        if name not in methods:
            raise unsupported(operation, f"{name} on pointers")
        arguments = ", ".join([*self.arrays(operands), self._name(dtype)])
        return f"memories.{methods[name]}({arguments})"

    def _constant(self, operation: Operation) -> str:
        kind, text = operation.type, operation.attribute("value") or ""
        if kind.is_pointer:
            return f"{self._name(Anywhere(kind.dtype))}, run.single, 0"
        text = "0" if operation.name == "ub.poison" else text.removeprefix("dense<").rstrip(">")
        if text[0] in '["':
            raise unsupported(operation, "A constant tile whose elements differ")
        if kind.element == "i1":
            return str(text == "true")
        if kind.is_integer:
            return str(wrapped(int(text, 0), 8 * kind.dtype.itemsize))
        if text.startswith("0x"):
            return self._name(
                np.array(int(text, 16), f"u{kind.dtype.itemsize}").view(kind.dtype)[()]
            )
        return self._name(kind.dtype.type(float(text)))

    def _on_integers(self, operation: Operation) -> list[str] | None:
        """The commonest operations on scalars, as Python's own."""
        name, operands, (result,) = operation.name, operation.operands, operation.results
        if not (result.type.is_integer and operands and operands[0].type.is_integer):
            return None
        v, a, b = (f"v{each.number}" for each in (result, operands[0], operands[-1]))
        if name in _LOGIC:
            return [f"{v} = {a} {_LOGIC[name]} {b}"]
        if operands[0].type.element == "i1":
            return None
        if name == "arith.cmpi" and operation.number("predicate") < len(_TESTS):
            return [f"{v} = {a} {_TESTS[operation.number('predicate')]} {b}"]
        if name == "arith.extsi":
            return [f"{v} = {a}"]
        if name in _EXTREMES:
            return [f"{v} = {_EXTREMES[name]}({a}, {b})"]
        if name in _DIVISIONS:
            general = self._call(self._function(operation)[0], self.arrays(operands))
            return [f"{v} = {a} {_DIVISIONS[name]} {b} if {a} >= 0 < {b} else {general}.item()"]
        if name in _ARITHMETIC:
            half = 2 ** (8 * result.type.dtype.itemsize - 1)
            wrap = self._name(indexing.wrapping(operation, result in self._analysis.must_fit))
            return [
                f"{v} = {a} {_ARITHMETIC[name]} {b}",
                f"if not {-half} <= {v} < {half}: {v} = {wrap}(run, {v})",
            ]
        return None


def _advanced(run: Any, pointer: Any, offsets: indexing.Index) -> Any:
    return pointer[0], indexing.summed(run, pointer[1], offsets[0]), pointer[2] + offsets[1]
