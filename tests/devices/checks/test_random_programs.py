"""Random programs give the findings of a naive byte-by-byte checker, step by step.

For a longer search, set XPUSIM_RANDOM_PROGRAMS to the number of programs; `-s` shows the tally.
"""

import os
from collections import Counter
from dataclasses import dataclass

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from naive_checker import HOST, Block, Checker, Use

from xpusim import devices, memory, sim
from xpusim.configs import load_spec

EXAMPLES = int(os.environ.get("XPUSIM_RANDOM_PROGRAMS", 150))
SPEC = load_spec("kunlun-r200")
TYPES = ["float32", "float32", "int32", "float16", "uint8"]
EXPECTED = """clean out-of-bounds-read out-of-bounds-write use-after-free use-after-guard
stale-pointer double-free invalid-free leak uninitialized-read unwritten-output type-mismatch
host-pointer wrong-device misaligned overlap write-write-race read-write-race scratch-race
missing-wait"""


@dataclass
class Held:
    pointer: memory.Buffer
    block: Block
    tensor: memory.Tensor | None = None


class Both:
    """Does each step on a device and in the naive checker, and returns what the latter finds."""

    def __init__(self, values):
        self.ctx = ctx = devices.create(SPEC, checks="collect", values=values)
        self.naive = Checker()
        self.streams = [ctx.current_stream, ctx.stream(), ctx.stream()]
        self.held, self.guards, self.events = [], [], []

    def on_a_new_line(self, function, *args, **kwargs):
        """Findings fold by the line that allocated the buffer, so each has a line of its own."""
        source = "\n" * len(self.held) + "function(*args, **kwargs)"
        return eval(source.join("()"), {"function": function, "args": args, "kwargs": kwargs})

    def pick(self, age, host=None):
        suitable = [h for h in self.held if host in (None, h.block.kind == "host")]
        return suitable[-1 - age % len(suitable)]

    def operand(self, held, mode, view):
        """A region of the buffer, and the same one for the naive checker."""
        skip, dtype, offset, shape, strides = view
        dtype = dtype or held.pointer.dtype.name
        start = skip + offset * np.dtype(dtype).itemsize
        if shape is None:
            shape = (max(0, held.block.nbytes - start) // np.dtype(dtype).itemsize,)
        pointer = (held.pointer.reinterpret("uint8") + skip).reinterpret(dtype) + offset
        region = pointer.view(shape, strides)
        return region, Use(held.block, mode, dtype, start, shape, strides or (1,))

    def allocate(self, kind, count, dtype, filled):
        name, ctx = f"b{len(self.held)}", self.ctx.host if kind == "host" else self.ctx
        block = self.naive.allocate(name, kind, count * np.dtype(dtype).itemsize)
        if kind == "raw":
            self.held.append(Held(self.on_a_new_line(ctx.malloc, count, dtype, name), block))
            return
        tensor = self.on_a_new_line(ctx.random if filled else ctx.empty, count, dtype, name=name)
        block.types = dict.fromkeys(range(block.nbytes if filled else 0), dtype)
        self.held.append(Held(tensor.buffer, block, tensor if kind == "tensor" else None))

    def free(self, age, offset):
        held = self.pick(age)
        (self.ctx.host if held.block.kind == "host" else self.ctx).free(held.pointer + offset)
        return self.naive.free(held.block, offset)

    def move(self, stream, age):
        old = self.pick(age, host=False)
        if old.tensor is None:
            return None
        with self.ctx.on(self.streams[stream]):
            level = "l3" if old.pointer.level == "gm" else "gm"
            self.on_a_new_line(self.ctx.move, old.tensor, level)
        block = self.naive.allocate(old.block.name, "tensor", old.block.nbytes)
        new, old.tensor = Held(old.tensor.buffer, block, old.tensor), None
        self.held.append(new)
        uses = [self.operand(old, "reads", WHOLE)[1], self.operand(new, "writes", WHOLE)[1]]
        found = self.naive.launch(stream, uses, copy=True)
        if not old.block.ended_by:  # bytes move as they are, written or not
            block.types = dict(old.block.types)
        found = {each for each in found if each[0] not in ("uninitialized-read", "type-mismatch")}
        return found | self.naive.free(old.block, 0, "move")

    def enter(self):
        self.guards.append(self.ctx.guard().__enter__())
        self.naive.enter_guard()

    def exit(self):
        if self.guards:
            self.guards.pop().__exit__(None, None, None)
            self.naive.exit_guard()

    def scratch(self, depth, arena, count, dtype):
        if not self.guards:
            self.enter()
        guard, name = self.guards[-1 - depth % len(self.guards)], f"b{len(self.held)}"
        take = guard.alloc_l3 if arena == "l3" else guard.alloc
        pointer = self.on_a_new_line(take, count, dtype, name)
        block = self.naive.scratch(name, arena, count * np.dtype(dtype).itemsize)
        self.held.append(Held(pointer, block))

    def launch(self, stream, operands, stray):
        """`stray` lets an operand be on the wrong side of the link."""
        on_host = stream == HOST
        groups, uses = {"reads": {}, "writes": {}, "updates": {}}, []
        for number, (age, mode, view) in enumerate(operands):
            region, use = self.operand(self.pick(age, None if stray else on_host), mode, view)
            groups[mode][f"p{number}"] = region
            uses.append(use)
        # Where two outputs overlap either may win; the device stores `updates` last.
        uses.sort(key=lambda use: use.reads and use.writes)

        def compute(**arrays):
            for name in groups["writes"] | groups["updates"]:
                arrays[name][...] = 0

        ctx = self.ctx.host if on_host else self.ctx
        with ctx.on(ctx.current_stream if on_host else self.streams[stream]):
            ctx.submit("step", work=sim.Streaming(1, memory.float32), compute=compute, **groups)
        return self.naive.launch(stream, uses)

    def copy(self, stream, sides, ages, offsets, count, as_bytes):
        source, target = map(self.pick, ages, sides)
        dtype = "uint8" if as_bytes else source.pointer.dtype.name
        src, read = self.operand(source, "reads", (0, dtype, offsets[0], (count,), None))
        dst, write = self.operand(target, "writes", (0, dtype, offsets[1], (count,), None))
        with self.ctx.on(self.streams[stream]):
            self.ctx.copy(dst, src)
        return self.naive.launch(stream, [read, write], copy=True)

    def download(self, age, host, view):
        region, use = self.operand(self.pick(age, host), "reads", view)
        (self.ctx.host if host else self.ctx).download(region)
        return self.naive.download(use)

    def record(self, stream):
        self.events.append((self.streams[stream].record(), self.naive.record(stream)))

    def wait(self, waiter, other, age):
        """For an event recorded earlier, or else for another stream."""
        if age is not None and self.events:
            target, node = self.events[-1 - age % len(self.events)]
        else:
            target, node = self.streams[other], self.naive.record(other)
        (self.ctx.synchronize if waiter == HOST else self.streams[waiter].wait)(target)
        self.naive.wait(waiter, node)

    def synchronize(self):
        self.ctx.synchronize()
        for stream in range(len(self.streams)):
            self.naive.wait(HOST, self.naive.record(stream))

    def reset_trace(self):
        self.ctx.reset_trace()

    def finish(self):
        self.ctx.checks.finish()
        return self.naive.finish()


def of(*choices):
    return st.sampled_from(choices)


def step(name, *arguments):
    return st.tuples(st.just(name), *arguments).map(lambda one: [one])


def joined(parts):
    return [one for part in parts for one in part]


def weighted(*pairs):
    return of(*[each for weight, each in pairs for _ in range(weight)]).flatmap(lambda each: each)


WHOLE = (0, None, 0, None, None)
STREAM, AGE, COUNT, TYPE = of(0, 1, 2), of(0, 0, 0, 1, 1, 2, 3, 5), of(16, 8, 24, 5), of(*TYPES)
AXES = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 7)), min_size=1, max_size=3)
VIEW = weighted(
    (3, st.just(WHOLE)),
    (3, of(*[(0, None, first, (count,), None) for first in (0, 2, 4) for count in (1, 2, 4)])),
    (2, of(*[(0, None, first, (2,), (2,)) for first in range(4)])),
    (
        3,
        st.builds(
            lambda skip, dtype, offset, axes: (skip, dtype, offset, *zip(*axes, strict=True)),
            of(0, 0, 0, 1, 2),
            of(None, None, *TYPES),
            st.integers(-2, 9),
            AXES,
        ),
    ),
)
OPERAND = st.tuples(AGE, of("writes", "reads", "writes", "reads", "updates"), VIEW)
OPERANDS = weighted((2, st.tuples(OPERAND)), (1, st.lists(OPERAND, min_size=2, max_size=3)))
LAUNCH = step("launch", STREAM, OPERANDS, of(*[False] * 9, True))
SCRATCH = step("scratch", of(0, 1), of("l3", "l3", "gm"), COUNT, TYPE)
SIDES = of((True, False), (False, True), (False, False))
COPY = step("copy", STREAM, SIDES, *[st.tuples(x, x) for x in (AGE, of(0, 2))], of(4, 8), of(0, 1))
WAIT = step("wait", of(0, 1, 2, HOST), STREAM, of(None, 0, 1, 2))
SCOPE = st.tuples(step("enter"), SCRATCH, LAUNCH, LAUNCH, step("exit")).map(joined)
ALLOCATE = step("allocate", of("tensor", "raw", "host"), COUNT, TYPE, st.booleans())
DOWNLOAD = step("download", of(0, 0, 1), of(False, False, True), st.just(WHOLE) | VIEW)
FREE = step("free", AGE, of(0, 0, 0, 1))
STEPS = weighted(
    (10, LAUNCH),
    (2, step("launch", st.just(HOST), OPERANDS, of(False, False, True))),
    (4, COPY),
    (2, DOWNLOAD),
    (3, st.tuples(ALLOCATE, LAUNCH, DOWNLOAD | LAUNCH).map(joined)),
    (2, FREE | st.tuples(FREE, FREE).map(joined)),
    (3, st.tuples(step("move", STREAM, AGE), LAUNCH).map(joined)),
    (2, SCRATCH),
    (2, step("enter") | step("exit")),
    (2, st.tuples(SCOPE, WAIT, SCOPE).map(joined)),
    (3, step("record", STREAM)),
    (8, WAIT),
    (1, step("synchronize") | step("reset_trace")),
)
START = [("allocate", kind, 16, "float32", True) for kind in ("host", "raw", "tensor")]


def test_findings_equal_those_of_the_naive_checker():
    seen = Counter()

    @settings(max_examples=EXAMPLES)
    @given(st.lists(STEPS, min_size=12, max_size=40).map(joined), st.booleans())
    def compare(program, values):
        both = Both(values)
        for number, (name, *arguments) in enumerate([*START, *program, ("finish",)]):
            expected = getattr(both, name)(*arguments)
            found = {(str(each.kind), each.buffer) for each in both.ctx.checks.findings}
            both.ctx.checks.clear()
            assert found == (expected or set()), (number - len(START), name, arguments)
            if expected is not None:
                seen.update({kind for kind, _ in expected} or ["clean"])

    compare()
    print(dict(seen))
    assert set(seen) == set(EXPECTED.split())
    assert seen["clean"] > EXAMPLES
