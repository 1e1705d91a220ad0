"""What follows from a kernel's IR before it runs: where values flow, and how each is held."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cached_property
from itertools import chain

from xpusim.frontends.triton.ir import INLINED, Operation, Region, Value, walk

LOADS = frozenset(("tt.load", "tt.atomic_load", "tt.atomic_poll"))
STORES = frozenset(("tt.store", "tt.atomic_store"))
ATOMICS = frozenset(("tt.atomic_rmw", "tt.atomic_cas"))
ACCESSES = LOADS | STORES | ATOMICS
CONTROL = frozenset(("scf.for", "scf.while", "scf.if", INLINED))
# Their regions are functions of elements, and not steps of the program.
COMBINING = frozenset(("tt.reduce", "tt.scan", "tt.map_elementwise"))
# A tile is spread lazily, so these give their operand.
SPREADING = frozenset(("tt.splat", "tt.broadcast"))
MOVING = frozenset(("tt.expand_dims", "tt.reshape", "tt.trans"))
# An overflow passes through these into an address. A hash is masked, shifted or taken modulo first.
_LINEAR = {
    *("arith.addi", "arith.subi", "arith.muli", "arith.shli", "arith.divsi", "arith.select"),
    *(
        "arith.extsi",
        "arith.trunci",
        "arith.maxsi",
        "arith.minsi",
        "tt.addptr",
        *SPREADING,
        *MOVING,
    ),
}
_OF_MASKS, _SIGNED_ORDERS = {"arith.andi", "arith.ori", *SPREADING, *MOVING}, range(2, 6)
_BRANCHES = ("scf.if", "scf.condition", "cf.cond_br")
_ALWAYS_ARRAYS = {"tt.join", "tt.split", "tt.cat", "tt.histogram", "tt.gather", "tt.dot"}
_ALWAYS_ARRAYS |= {"tt.dot_scaled", "tt.ptr_to_int", *COMBINING, *ACCESSES}


class Form(IntEnum):
    """How a value is held.

    A `SCALAR` is one number, which stands for every lane of a tile. An `INDEX` is a pattern and a
    base, whose arithmetic is remembered. An `ARRAY` need only broadcast to its tile's shape.
    A `POINTER` is a view, a pattern and a base.
    """

    SCALAR = 0
    INDEX = 1
    ARRAY = 2
    POINTER = 3


def mask_of(access: Operation) -> Value | None:
    position = 1 if access.name in LOADS else 2
    has_one = access.name not in ("tt.atomic_cas", "tt.atomic_poll")
    return access.operands[position] if has_one and position < len(access.operands) else None


def steps_of(region: Region) -> Iterator[Operation]:
    """Every operation but those inside a combining function."""
    for block in region:
        for operation in block.operations:
            yield operation
            if operation.name not in COMBINING:
                for inner in operation.regions:
                    yield from steps_of(inner)


def successors(region: Region, branch: Operation) -> Iterator[tuple[int, list[Value]]]:
    """Each block that it may go to, by position, and the values that it passes."""
    given = branch.operands[branch.name == "cf.cond_br" :]
    for label in branch.successors:
        index = next(at for at, block in enumerate(region) if block.label == label)
        count = len(region[index].arguments)
        yield index, given[:count]
        given = given[count:]


class Analysis:
    """Of a function: the kernel, or a combining one whose arguments are `on_arrays` or scalars."""

    def __init__(self, body: Region, on_arrays: bool = False) -> None:
        self.body, self.operations = body, list(steps_of(body))
        # What loops and branches pass on: for each value, those that it may be.
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._link(body, None)
        self.accesses = [each for each in self.operations if each.name in ACCESSES]
        self._masks = [mask for each in self.accesses if (mask := mask_of(each))]
        self._offsets = [each.operands[1] for each in self.operations if each.name == "tt.addptr"]
        self._bounds = [
            v for each in self.operations if each.name == "scf.for" for v in each.operands[:3]
        ]
        self._conditions = [each.operands[0] for each in self.operations if each.name in _BRANCHES]
        self.forms = self._find_forms(on_arrays)

    def behind(
        self, roots: Iterable[Value], passes: Callable[[Operation], bool] = lambda _: True
    ) -> set[Value]:
        """These values, and all that they are made from by operations that it `passes`."""
        found, pending = set[Value](), list(roots)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += self.inputs(value, passes)
        return found

    @cached_property
    def deciding(self) -> set[Value]:
        """All that decides an address, a mask or a branch."""
        pointers = (each.operands[0] for each in self.accesses)
        return self.behind([*pointers, *self._masks, *self._bounds, *self._conditions])

    @cached_property
    def used(self) -> set[Value]:
        """All that a run needs."""
        effects = {*STORES, *ATOMICS, "tt.print", "tt.assert", "tt.atomic_poll"}
        roots = [v for each in self.operations if each.name in effects for v in each.operands]
        ends = (block.operations[-1] for block in self.body)
        returned = [v for end in ends if not end.successors for v in end.operands]
        return self.deciding | self.behind(roots + returned)

    @cached_property
    def timed(self) -> set[Value]:
        """All that an estimate needs. A program that waits on memory also needs the flags."""
        writes = ATOMICS | (STORES if self.waits else set()) | {"tt.atomic_poll"}
        flags = [
            each
            for each in self.accesses
            if each.name in writes and each.operands[1].type.is_integer
        ]
        return self.deciding | self.behind(value for each in flags for value in each.operands)

    @cached_property
    def from_memory(self) -> set[Value]:
        users: dict[Value, list[Value]] = defaultdict(list)
        for value in self.forms:
            for source in self.inputs(value, lambda _: True):
                users[source].append(value)
        found, pending = set[Value](), [v for each in self.accesses for v in each.results]
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += users[value]
        return found

    @cached_property
    def waits(self) -> bool:
        """Whether a program may wait for another, in a loop on what it reads."""
        return any(
            each.name == "tt.atomic_poll"
            or (each.name == "scf.condition" and each.operands[0] in self.from_memory)
            for each in self.operations
        )

    @cached_property
    def must_fit(self) -> set[Value]:
        """The integers whose overflow would reach an address or a loop's bound."""
        return self.behind(self._offsets, self.is_linear) | self.must_fit_at_once

    @cached_property
    def must_fit_at_once(self) -> set[Value]:
        """The scalars among those, and in a mask's limit. No mask can hide their overflow."""
        ends = [each.operands[0] for each in self.operations if each.name == "scf.condition"]
        tests = self.behind([*ends, *self._masks], lambda each: each.name in _OF_MASKS)
        orders = [v.producer for v in tests if v.producer and v.producer.name == "arith.cmpi"]
        limits = [
            v
            for each in orders
            if each.number("predicate") in _SIGNED_ORDERS
            for v in each.operands
        ]
        found = self.behind([*self._offsets, *self._bounds, *limits], self.is_linear)
        return {each for each in found if not each.type.shape}

    @staticmethod
    def is_linear(operation: Operation) -> bool:
        is_cut = operation.name == "arith.trunci" and operation.type.element != "i32"
        return operation.name in _LINEAR and not is_cut

    @cached_property
    def follows_data(self) -> bool:
        """Whether data decides how long a loop runs, or which tiles it reads."""
        tiles = [each.operands[0] for each in self.accesses if each.operands[0].type.shape]
        return not self.from_memory.isdisjoint([*self._bounds, *tiles])

    def needed_by(self, accesses: list[Operation]) -> set[Value]:
        """All that these accesses depend on."""
        operands = [value for each in accesses for value in each.operands]
        return self.behind([*operands, *self._bounds, *self._conditions]) if operands else set()

    def inputs(self, value: Value, passes: Callable[[Operation], bool]) -> list[Value]:
        """The values that it is directly made from."""
        producer = value.producer
        if producer is None or producer.name in CONTROL:
            return self._sources.get(value, [])
        if not passes(producer):
            return []
        inner = [v for each in chain(*map(walk, producer.regions)) for v in each.operands]
        return producer.operands + [each for each in inner if each in self.forms]

    def _link(self, region: Region, results: list[Value] | None, *also: list[Value]) -> None:
        """What the region yields becomes its owner's `results`, and `also` these."""
        for block in region:
            for operation in block.operations:
                self._link_operation(operation)
            end = block.operations[-1]
            for index, given in successors(region, end):
                self._pass(given, region[index].arguments)
            if results is not None and not end.successors:
                for targets in (results, *also):
                    self._pass(end.operands[end.name == "scf.condition" :], targets)

    def _link_operation(self, operation: Operation) -> None:
        regions, results = operation.regions, operation.results
        if operation.name == "scf.for":
            counter, *carried = regions[0][0].arguments
            self._sources[counter] += operation.operands[:3]
            self._pass(operation.operands[3:], carried)
            self._pass(carried, results)
            self._link(regions[0], carried)
        elif operation.name == "scf.while":
            before, after = (region[0].arguments for region in regions)
            self._pass(operation.operands, before)
            self._link(regions[0], results, after)
            self._link(regions[1], before)
        elif operation.name in CONTROL:
            for region in regions:
                self._link(region, results)

    def _pass(self, sources: list[Value], targets: list[Value]) -> None:
        for source, target in zip(sources, targets, strict=True):
            self._sources[target].append(source)

    def _find_forms(self, on_arrays: bool) -> dict[Value, Form]:
        """Each value takes the most general form that flows into it."""
        regions = [
            self.body,
            *(r for each in self.operations if each.name in CONTROL for r in each.regions),
        ]
        values = [value for region in regions for block in region for value in block.arguments]
        values += [value for each in self.operations for value in each.results]
        values.sort(key=lambda value: value.number)
        self.forms = forms = {v: Form.POINTER if v.type.is_pointer else Form.SCALAR for v in values}
        if on_arrays:
            forms |= dict.fromkeys(self.body[0].arguments, Form.ARRAY)
        addressing = self.behind(
            [*self._offsets, *self._masks], lambda each: each.name not in _ALWAYS_ARRAYS
        )
        has_changed = True
        while has_changed:
            has_changed = False
            for value in values:
                if (form := self._form(value, addressing)) > forms[value]:
                    forms[value], has_changed = form, True
        return forms

    def _form(self, value: Value, addressing: set[Value]) -> Form:
        name = value.producer.name if value.producer else ""
        if name in _ALWAYS_ARRAYS or name == "tt.unsplat":
            return Form.ARRAY if value.type.shape else Form.SCALAR
        inputs = self.inputs(value, lambda _: True)
        # A combining function's view of the kernel's scalars is not among its own values.
        form = max((self.forms.get(each, Form.SCALAR) for each in inputs), default=Form.SCALAR)
        form = Form.INDEX if name == "tt.make_range" else min(form, Form.ARRAY)
        is_index = value in addressing and value.type.is_integer
        return Form.ARRAY if form is Form.INDEX and not is_index else form
