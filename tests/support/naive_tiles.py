"""The rules of docs/tiles.md, one program and one element at a time, with whole histories.

A kernel is a list of statements on int32s. Their indices, masks and conditions are Python
expressions in the lane `k`, the program's number `p` and the lane's register `v`.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from math import prod

POISON = -1
MODULUS = 97


@dataclass(frozen=True)
class Place:
    """One index is added to a pointer. Two index the array's axes, or for `local` one its row."""

    array: str
    indices: tuple[str, ...]


@dataclass(frozen=True)
class Statement:
    """A load or an atomic adds its result to the register of its width, modulo MODULUS."""

    op: str
    width: int = 1
    place: Place | None = None
    source: Place | None = None
    mask: str | None = None
    condition: str | None = None
    number: int = 0


@dataclass(frozen=True)
class Machine:
    kind: str
    threads: int
    alignment: int

    def thread(self, lane, lanes):
        if self.kind == "gpu":
            return lane % self.threads
        return lane if lanes < self.threads else lane * self.threads // lanes


@dataclass
class Memory:
    values: list
    written: list
    on_chip: bool = False
    history: dict = field(default_factory=lambda: defaultdict(list))


@dataclass
class View:
    memory: Memory
    offset: int
    shape: tuple


@dataclass(eq=False)
class Copy:
    line: int
    lanes: int
    source: Memory
    read: list
    target: Memory
    writes: list
    values: list


ATOMICS = {
    "add": lambda old, v: old + v,
    "max": max,
    "min": min,
    "xchg": lambda old, v: v,
    "cas": lambda old, v: v if old == 1 else old,
}


def conflict(first, second):
    return first != second or first == "write"


class Checker:
    """`findings` maps (kind, the statement's number) to the first program that it happened in."""

    def __init__(self, machine, arguments, shared_shape, local_size):
        self.machine, self.views = machine, dict(arguments)
        self.shared_shape, self.local_size = shared_shape, local_size
        self.findings = {}
        # For each flag, the (program, epoch)s whose accesses it has published.
        self.published = defaultdict(set)

    def run(self, statements, programs, widths):
        """Gives each program's registers."""
        return [self.run_program(statements, p, widths) for p in range(programs)]

    def run_program(self, statements, p, widths):
        self.p, self.epoch, self.known, self.pending = p, 0, set(), set()
        self.registers = {n: [(k + p) % 5 for k in range(n)] for n in widths}
        self.holds_data = set()
        self.copies, self.in_flight = {}, []
        cores = self.machine.threads
        for name, shape in (("shared", self.shared_shape), ("local", (cores, self.local_size))):
            size = prod(shape)
            self.views[name] = View(Memory([POISON] * size, [False] * size, True), 0, shape)
        for self.line, statement in enumerate(statements):
            if statement.condition is None or eval(statement.condition, {"p": p}):
                getattr(self, "do_" + statement.op.partition("_")[0])(statement)
        for copy in list(self.in_flight):
            if not copy.target.on_chip and copy.writes:
                self.found("copy-not-awaited", copy.line)
            self.land(copy)
        return self.registers

    def found(self, kind, line=None):
        self.findings.setdefault((kind, self.line if line is None else line), self.p)

    def evaluate(self, expression, width):
        code = compile(expression, "<lane>", "eval")
        return [
            eval(code, {"k": k, "p": self.p, "v": v}) for k, v in enumerate(self.registers[width])
        ]

    def resolve(self, place, width, mask, verb):
        """The memory, the count of lanes, the (lane, element)s in bounds, and the lanes outside."""
        view = self.views[place.array]
        indices = list(zip(*(self.evaluate(each, width) for each in place.indices), strict=True))
        taken = self.evaluate(mask or "True", width)
        if place.array == "local":
            indices = [(core, j) for core in range(view.shape[0]) for (j,) in indices]
        inside, outside = [], []
        for lane, index in enumerate(indices):
            if not taken[lane % width]:
                continue
            if len(index) == 1:
                element = view.offset + index[0]
                fits = 0 <= element < len(view.memory.values)
            else:
                element = view.offset + index[0] * view.shape[1] + index[1]
                fits = all(0 <= i < n for i, n in zip(index, view.shape, strict=True))
            inside.append((lane, element)) if fits else outside.append(lane)
        if outside:
            self.found(f"out-of-bounds-{verb}")
        return view.memory, len(indices), inside, outside

    def check(self, memory, lanes, touched, mode):
        writers = defaultdict(set)
        for lane, element in touched:
            if mode != "write" and not memory.written[element]:
                self.found("uninitialized-read")
            for copy in self.in_flight:
                if copy.target is memory and any(e == element for _, e in copy.writes):
                    self.found("copy-not-awaited")
                if (
                    mode != "read"
                    and copy.source is memory
                    and any(e == element for _, e in copy.read)
                ):
                    self.found("copy-source-overwritten")
            thread = self.machine.thread(lane, lanes)
            writers[element].add(thread)
            for other, who in memory.history[element]:
                if not conflict(mode, other):
                    continue
                if memory.on_chip and who != thread:
                    self.found("missing-barrier")
                elif not memory.on_chip and who[0] != self.p and who not in self.known:
                    self.found("read-write-race" if "read" in (mode, other) else "write-write-race")
        if mode == "write" and any(len(each) > 1 for each in writers.values()):
            self.found("write-write-race")
        for _, element in touched:
            memory.written[element] |= mode != "read"

    def remember(self, memory, lanes, touched, mode):
        for lane, element in touched:
            if memory is self.views["shared"].memory:
                memory.history[element].append((mode, self.machine.thread(lane, lanes)))
            elif not memory.on_chip:
                memory.history[element].append((mode, (self.p, self.epoch)))

    def access(self, statement, mode):
        verb = "read" if mode == "read" else "write"
        memory, lanes, touched, outside = self.resolve(
            statement.place, statement.width, statement.mask, verb
        )
        self.check(memory, lanes, touched, mode)
        self.remember(memory, lanes, touched, mode)
        return memory, lanes, touched, outside

    def accumulate(self, width, results):
        register = self.registers[width]
        self.registers[width] = [
            (register[k] + sum(results[k::width])) % MODULUS for k in range(width)
        ]
        self.holds_data.add(width)

    def do_load(self, statement):
        memory, lanes, touched, outside = self.access(statement, "read")
        results = [POISON if lane in outside else statement.number for lane in range(lanes)]
        for lane, element in touched:
            results[lane] = memory.values[element]
        self.accumulate(statement.width, results)

    def do_store(self, statement):
        memory, _, touched, _ = self.access(statement, "write")
        for lane, element in touched:
            memory.values[element] = self.registers[statement.width][lane % statement.width]

    def do_atomic(self, statement):
        memory, lanes, touched, outside = self.access(statement, "atomic")
        formula, register = ATOMICS[statement.op.partition("_")[2]], self.registers[statement.width]
        results = [POISON if lane in outside else 0 for lane in range(lanes)]
        for lane, element in touched:
            results[lane] = old = memory.values[element]
            memory.values[element] = formula(old, register[lane % statement.width])
        if len(touched) == 1 and not memory.on_chip:
            flag = self.published[id(memory), touched[0][1]]
            self.pending |= flag
            flag |= self.known | {(self.p, epoch) for epoch in range(self.epoch + 1)}
            self.epoch += 1
        self.accumulate(statement.width, results)

    def do_branch(self, statement):
        if statement.width in self.holds_data:
            self.known |= self.pending
        if sum(self.registers[statement.width]) % 2:
            self.registers[statement.width] = [v + 1 for v in self.registers[statement.width]]

    def do_multiply(self, statement):
        if (statement.width - 1 + self.p) * statement.number >= 2**31:
            self.found("int32-overflow")

    def do_barrier(self, _):
        self.views["shared"].memory.history.clear()

    def do_copy(self, statement):
        width, inward = statement.width, statement.place.array == "shared"
        source, lanes, read, outside = self.resolve(statement.source, width, statement.mask, "read")
        mask = None if inward else statement.mask
        target, _, writes, _ = self.resolve(statement.place, width, mask, "write")
        self.check_alignment(*((writes, read) if inward else (read, writes)))
        values = [POISON if lane in outside else statement.number for lane in range(lanes)]
        for lane, element in read:
            values[lane] = source.values[element]
        for memory, touched, mode in ((source, read, "read"), (target, writes, "write")):
            self.check(memory, lanes, touched, mode)
        self.copies[self.line] = Copy(self.line, lanes, source, read, target, writes, values)
        self.in_flight.append(self.copies[self.line])

    def check_alignment(self, near, far):
        far, last = dict(far), None
        for pair in ((element, far[lane]) for lane, element in near if lane in far):
            starts = pair if self.machine.kind == "gpu" else pair[:1]
            is_new_piece = last != (pair[0] - 1, pair[1] - 1)
            if is_new_piece and any(4 * each % self.machine.alignment for each in starts):
                self.found("misaligned")
            last = pair

    def do_wait(self, statement):
        if (copy := self.copies.get(statement.number)) in self.in_flight:
            self.land(copy)

    def do_fence(self, _):
        for copy in list(self.in_flight):
            self.land(copy)

    def land(self, copy):
        self.in_flight.remove(copy)
        self.remember(copy.source, copy.lanes, copy.read, "read")
        self.remember(copy.target, copy.lanes, copy.writes, "write")
        for lane, element in copy.writes:
            copy.target.values[element] = copy.values[lane]
