"""A kernel's IR as a Python function, with its loops and branches as Python's own.

The value numbered n is the variable `vn`, and the marks of its undefined lanes are `un`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import NamedTuple

from xpusim.frontends.triton import undefined
from xpusim.frontends.triton.accesses import Access
from xpusim.frontends.triton.analysis import (
    ACCESSES,
    COMBINING,
    CONTROL,
    LOADS,
    STORES,
    Analysis,
    Form,
    mask_of,
    successors,
)
from xpusim.frontends.triton.compiler import Answers
from xpusim.frontends.triton.costs import Costs
from xpusim.frontends.triton.expressions import Expressions, Names, unsupported
from xpusim.frontends.triton.indexing import MAY_OVERFLOW
from xpusim.frontends.triton.ir import INLINED, Block, Operation, Region, Value
from xpusim.frontends.triton.running import MAX_ROUNDS, TRANSLATION
from xpusim.frontends.triton.threads import thread_maps
from xpusim.frontends.triton.tiles import plain_combiner
from xpusim.sim.programs import Action, Arithmetic, Barrier, Instruction, Product

# Hints, and orders between launches, which never overlap on one stream here.
_IGNORED = ("llvm.intr.assume", "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
_SPEAKING = ("tt.assert", "tt.print")
_PROGRAM_QUERIES = ("tt.get_program_id", "tt.int_to_ptr")


class Translation(NamedTuple):
    """`start(run, memories, *arguments)` gives the function of a program's three ids."""

    start: Callable[..., Callable[[int, int, int], None]]
    lines: dict[int, Operation]


def translate(analysis: Analysis, answers: Answers, costs: Costs, computes: bool) -> Translation:
    """Unless it `computes`, it leaves out all that decides no address, mask or branch."""
    names, source = Names(), _Source()
    writer = _ProgramWriter(analysis, names, source, answers, costs, computes)
    with source.indented(), source.indented():
        source.add("trace = run.instruction_trace")
        writer.region(analysis.body, [])
    arguments = "".join(f", v{each.number}" for each in analysis.body[0].arguments)
    head = [f"def start(run, memories{arguments}):", *(f"    {each}" for each in source.once)]
    head += ["    run.patterns.keep_all()", "    def program(x, y, z):"]
    text = "\n".join([*head, *source.lines, "    return program"])
    # Only numbers and the names of objects are written into the text, and nothing of the user's.
    exec(compile(text, TRANSLATION, "exec"), names.objects)
    lines = {len(head) + 1 + at: each for at, each in source.operations.items()}
    return Translation(names.objects["start"], lines)


class _Source:
    """The lines of a program, and those that run `once` for the whole launch."""

    def __init__(self) -> None:
        self.once: list[str] = []
        self.lines: list[str] = []
        self.operations: dict[int, Operation] = {}
        self.numbers, self._depth = count(), 0

    def add(self, line: str, operation: Operation | None = None) -> None:
        if operation:
            self.operations[len(self.lines)] = operation
        self.lines.append("    " * self._depth + line)

    @contextmanager
    def indented(self, head: str | None = None) -> Iterator[None]:
        if head:
            self.add(head)
        self._depth, length = self._depth + 1, len(self.lines)
        yield
        if len(self.lines) == length:
            self.add("pass")
        self._depth -= 1


class _Writer:
    """Writes a function's values and control flow. Only `live` values are computed."""

    def __init__(self, analysis: Analysis, names: Names, source: _Source, live: set[Value]) -> None:
        self.analysis, self.names, self.source, self.live = analysis, names, source, live
        self.expressions = Expressions(analysis, names)
        self.marked: set[Value] = set()

    def region(self, region: Region, results: list[Value]) -> None:
        if len(region) <= 1:
            for block in region:
                self._block(block, region, results, "")
            return
        place = f"b{next(self.source.numbers)}"
        self._block(region[0], region, results, place)
        for index, block in enumerate(region[1:], 1):
            with self.source.indented(f"if {place} == {index}:"):
                self._block(block, region, results, place)

    def operation(self, operation: Operation) -> None:
        if operation.name in CONTROL:
            self._control(operation)
        elif operation.name in _SPEAKING:
            call = "run.print" if operation.name == "tt.print" else "run.check_assertion"
            values = [self.names.of(operation)] + [
                f"memories.addresses({text})" if each.type.is_pointer else text
                for each, text in zip(
                    operation.operands, self.expressions.arrays(operation.operands), strict=True
                )
            ]
            self.source.add(f"if run.computes: {call}({', '.join(values)})")
        elif operation.name in _IGNORED:
            return
        elif not operation.results or operation.name in ACCESSES:
            raise unsupported(operation)
        elif any(each in self.live for each in operation.results):
            for line in self.computation(operation):
                self.source.add(line, operation)

    def computation(self, operation: Operation) -> list[str]:
        if operation.name in COMBINING and not plain_combiner(operation):
            return self.expressions.combination(operation, *self._combiner(operation))
        return self.expressions.statements(operation)

    def pause(self) -> None:
        """Straight-line code ends here."""

    def decide(self, value: Value, operation: Operation) -> str:
        return f"v{value.number}"

    def _combiner(self, operation: Operation) -> tuple[str, bool]:
        """Define its function, and say whether that takes arrays."""
        (body,) = operation.regions
        on_arrays = len(body) == 1 and not any(each.regions for each in body[0].operations)
        inner, name = Analysis(body, on_arrays), f"combine{next(self.source.numbers)}"
        writer = _Writer(inner, self.names, self.source, inner.used)
        ends = [block.operations[-1] for block in body if not block.operations[-1].successors]
        results = [Value(10**9 + at, each.type) for at, each in enumerate(ends[0].operands)]
        inner.forms |= dict.fromkeys(results, Form.ARRAY if on_arrays else Form.SCALAR)
        writer.live = inner.used | set(results)
        with self.source.indented(f"def {name}({_listed(body[0].arguments)}):"):
            writer.region(body, results)
            self.source.add(f"return {_listed(results)},")
        return name, on_arrays

    def _block(self, block: Block, region: Region, results: list[Value], place: str) -> None:
        *operations, end = block.operations
        for operation in operations:
            self.operation(operation)
        self.pause()
        if not end.successors:
            self._assign(results, end.operands)
            if place:
                self.source.add(f"{place} = 0")
            return
        heads: list[str | None] = ["if True:"]
        if end.name == "cf.cond_br":
            heads = [f"if {self.decide(end.operands[0], end)}:", "else:"]
        elif end.name != "cf.br":
            raise unsupported(end)
        for head, (index, given) in zip(heads, successors(region, end), strict=True):
            with self.source.indented(head):
                self._assign(region[index].arguments, given)
                self.source.add(f"{place} = {index}")

    def _assign(self, targets: list[Value], values: list[Value]) -> None:
        left, right = [], []
        for target, value in zip(targets, values, strict=True):
            if target in self.live:
                left.append(f"v{target.number}")
                right.append(self.expressions.use(value, self.analysis.forms[target]))
                if target in self.marked:
                    left.append(f"u{target.number}")
                    right.append(self.marks(value))
        if left:
            self.source.add(f"{', '.join(left)} = {', '.join(right)}")

    def marks(self, value: Value) -> str:
        return f"u{value.number}" if value in self.marked else "None"

    def _control(self, operation: Operation) -> None:
        self.pause()
        source, regions, results = self.source, operation.regions, operation.results
        if operation.name == INLINED:
            self.region(regions[0], results)
        elif operation.name == "scf.if":
            heads = (f"if {self.decide(operation.operands[0], operation)}:", "else:")
            for head, region in zip(heads, regions, strict=True):
                with source.indented(head):
                    self.region(region, results)
        elif operation.name == "scf.for":
            counter, *carried = regions[0][0].arguments
            self._assign(carried, operation.operands[3:])
            bounds = ", ".join(self.decide(each, operation) for each in operation.operands[:3])
            if counter in self.marked:
                source.add(f"u{counter.number} = None")
            rounds = f"run.rounds({self.names.of(operation)}, {bounds})"
            with source.indented(f"for v{counter.number} in {rounds}:"):
                self.region(regions[0], carried)
            self._assign(results, carried)
        else:
            self._while(operation)

    def _while(self, loop: Operation) -> None:
        source, ((before,), after) = self.source, loop.regions
        *operations, end = before.operations
        condition, *passed = end.operands
        self._assign(before.arguments, loop.operands)
        with source.indented(f"for _ in range({MAX_ROUNDS}):"):
            for operation in operations:
                self.operation(operation)
            self.pause()
            with source.indented(f"if not {self.decide(condition, loop)}:"):
                self._assign(loop.results, passed)
                source.add("break")
            self._assign(after[0].arguments, passed)
            self.region(after, before.arguments)
        with source.indented("else:"):
            source.add(
                f"run.endless({self.names.of(loop)}, {condition in self.analysis.from_memory})"
            )


class _ProgramWriter(_Writer):
    """Adds what only a whole program has: its accesses, its checks and the steps that it costs."""

    def __init__(
        self,
        analysis: Analysis,
        names: Names,
        source: _Source,
        answers: Answers,
        costs: Costs,
        computes: bool,
    ) -> None:
        super().__init__(analysis, names, source, analysis.used if computes else analysis.timed)
        self._answers, self._costs, self._computes = answers, costs, computes
        self.expressions.uses_tensor_cores = answers.uses_tensor_cores
        self.marked = analysis.from_memory & self.live if computes else set()
        self._pending: list[Instruction] = []
        self._threads = thread_maps(analysis, answers)
        self._invariant = set(analysis.body[0].arguments)
        self._at_top = set(analysis.body[0].operations)
        # What the compiler did at an expression belongs to the last operation that came of it.
        blocks = [block for each in analysis.operations for part in each.regions for block in part]
        self._placed = {
            each
            for block in (*analysis.body, *blocks)
            for each in {step.chain: step for step in block.operations[:-1]}.values()
        }

    def operation(self, operation: Operation) -> None:
        name = operation.name
        if name in LOADS:
            self._access(operation)
        if name == "ttg.barrier" and not self._answers.places:
            self._charge(operation, Barrier())
        if name == "ttg.barrier" or operation in self._placed:
            self._exchange(operation)
        if name in ACCESSES - LOADS:
            self._access(operation)
        elif name not in (*LOADS, "ttg.barrier"):
            self._compute(operation)
        for action in self._costs.of(operation):
            self._charge(operation, action)

    def pause(self) -> None:
        if self._pending:
            name = f"steps{next(self.source.numbers)}"
            self.source.once.append(f"{name} = run.codes({self.names.of(tuple(self._pending))})")
            self.source.add(f"trace += {name}")
            self._pending = []

    def decide(self, value: Value, operation: Operation) -> str:
        if value in self.analysis.from_memory:
            self.source.add("run.ordering.branch(run.number)")
        if value in self.marked:
            use = self.names.of(f"decide a branch at {operation.site}")
            self.source.add(
                f"if u{value.number} is not None: run.use_undefined(u{value.number}, {use})"
            )
        return super().decide(value, operation)

    def _compute(self, operation: Operation) -> None:
        if operation.name not in CONTROL and operation.results:
            self.expressions.require(operation)
        # An overflow is a finding only where a program comes to it.
        is_invariant = (
            (operation in self._at_top or operation.name not in MAY_OVERFLOW)
            and not operation.regions
            and operation.name not in _PROGRAM_QUERIES
            and all(each in self._invariant for each in operation.operands)
        )
        # A float's arithmetic stays in the program, where a NaN that it makes is noted.
        is_quiet = not (operation.operands and operation.results and operation.type.is_float)
        if is_invariant and is_quiet and operation.results and operation.results[0] in self.live:
            self.source.once += self.computation(operation)
            self._invariant.update(operation.results)
            return
        super().operation(operation)
        if operation.name not in CONTROL and any(each in self.marked for each in operation.results):
            self._follow_marks(operation)

    def _follow_marks(self, operation: Operation) -> None:
        marks = [self.marks(each) for each in operation.operands]
        are_defined = " and ".join(f"{each} is None" for each in marks if each != "None") or "True"
        values = (
            self.expressions.arrays(operation.operands) if undefined.needs_values(operation) else []
        )
        rule = self.names.of(undefined.propagation(operation))
        call = f"{rule}({', '.join([f'''({', '.join(marks)},)''', *values])})"
        targets = [f"u{each.number}" for each in operation.results]
        if operation.name == "tt.split":
            self.source.add(f"{', '.join(targets)} = (None, None) if {are_defined} else {call}")
        else:
            self.source.add(f"{' = '.join(targets)} = None if {are_defined} else {call}")

    def _exchange(self, operation: Operation) -> None:
        for action in self._costs.exchanges(operation):
            self._charge(operation, action)
        has_barrier = (
            operation.name == "ttg.barrier" or self._answers.place(operation.chain).barriers
        )
        if has_barrier and not operation.name.startswith("tt.atomic"):
            self.source.add("run.epoch += 1")

    def _charge(self, operation: Operation, action: Action) -> None:
        """Arithmetic in a row on one line is one step."""
        step, pending = Instruction(*operation.site, action), self._pending
        last = pending[-1].action if pending and pending[-1][:2] == step[:2] else None
        if (
            isinstance(last, Arithmetic)
            and isinstance(action, Arithmetic)
            and last.dtype is action.dtype
        ):
            total = last.operations + action.operations, max(last.elements, action.elements)
            pending[-1] = step._replace(action=Arithmetic(*total, action.dtype))
        else:
            pending.append(step)

    def _access(self, operation: Operation) -> None:
        self.expressions.require(operation)
        analysis, name, use = self.analysis, operation.name, self.expressions.use
        (pointers, *operands), mask = operation.operands, mask_of(operation)
        # A compiler issues a load ahead of arithmetic that it does not depend on.
        is_held = any(isinstance(each.action, Barrier | Product) for each in self._pending)
        if is_held or name != "tt.load" or not analysis.from_memory.isdisjoint([pointers, mask]):
            self.pause()
        has_barrier = bool(self._answers.place(operation.chain).barriers)
        access = self.names.of(
            Access(operation, analysis, self._threads.get(operation), has_barrier)
        )
        self.source.add(f"mask = {use(mask, Form.INDEX)}[0]" if mask else "mask = None")
        given = operands[bool(mask) :] if name in LOADS else operands[: len(operands) - bool(mask)]
        check = partial(self._check_defined, access)
        check(pointers, "mask", "decide an address")
        check(mask, "None", "decide a mask")
        head, result = (
            f"run, memories, v{pointers.number}, mask",
            next(iter(operation.results), None),
        )
        if name == "tt.atomic_poll":
            self._poll(operation, access, head)
        elif name in LOADS and result in self.live:
            self._load(operation, f"{access}.load({head}, ", given)
        elif name in LOADS or not self.live.issuperset(given):
            self.source.add(f"{access}.time({head})")
        else:
            for value in given:
                check(value, "mask", "reach a store")
            call = f"{'store' if name in STORES else 'update'}({head}, "
            call = f"{access}.{call}{', '.join(self.expressions.arrays(given))})"
            self.source.add(self.expressions.assignment([result], call) if result else call)
            if result in self.marked:
                self.source.add(f"u{operation.results[0].number} = None")

    def _load(self, operation: Operation, call: str, other: list[Value]) -> None:
        (result,) = operation.results
        filler = self.expressions.arrays(other)[0] if other else "None"
        self.source.add(f"v{result.number}, u{result.number} = {call}{filler})")
        if other and other[0] in self.marked:
            own, others = f"u{result.number}", f"u{other[0].number}"
            fill = self.names.of(undefined.with_filling)
            self.source.add(f"if {others} is not None: {own} = {fill}({own}, {others}, mask)")
        if not result.type.shape:
            self.source.add(self.expressions.assignment([result], f"v{result.number}"))

    def _poll(self, operation: Operation, access: str, head: str) -> None:
        """Nothing else runs meanwhile, so the first look is the last."""
        (result,), wanted = operation.results, self.expressions.arrays(operation.operands[1:2])[0]
        self.source.add(f"found = {access}.load({head}, None)[0] == {wanted}")
        if len(operation.operands) < 3:
            self.source.add(f"if not found.all(): run.endless({self.names.of(operation)}, True)")
        self.source.add(f"run.ordering.branch(run.number); u{result.number} = None")
        self.source.add(self.expressions.assignment([result], "found"))

    def _check_defined(self, access: str, value: Value | None, mask: str, use: str) -> None:
        if value in self.marked:
            assert value is not None
            marks = f"u{value.number}"
            self.source.add(
                f"if {marks} is not None: {access}.check_defined(run, {mask}, {marks}, {use!r})"
            )


def _listed(values: list[Value]) -> str:
    return ", ".join(f"v{each.number}" for each in values)
