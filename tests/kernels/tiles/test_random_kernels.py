"""Random small kernels agree with a naive checker, on values and on findings."""

import re
from dataclasses import dataclass
from math import prod

import naive_tiles as naive
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from naive_tiles import Machine, Place, Statement

from xpusim import devices
from xpusim.kernels import tiles as tl

MACHINES = {
    "a100-sxm4-80g": Machine("gpu", 32, 16),
    "kunlun-r200": Machine("xpu", 64, 32),
    "xeon-8380": Machine("cpu", 1, 1),
}
SHAPE, SHARED, LOCAL, FLAGS = (12, 16), (6, 16), 8, 4
SIZE = prod(SHAPE)


@dataclass
class Case:
    device: str
    grid: tuple[int, ...]
    widths: tuple[int, ...]
    written: tuple[int, int]  # the part of y that holds values
    alias: int  # z starts at this row of x
    statements: list[Statement]


def index(random, width, size):
    """Mostly within `size`."""
    a, b = random.choice([1, 1, 2, 3]), random.choice([0, 0, 1, 4, 8])
    return random.choice(
        [
            "k",
            f"k + {b}",
            f"p * {width} + k",
            f"p * {width} + k - {b}",
            f"(k * {a} + p * {b}) % {size}",
            f"({width - 1} - k + {b}) % {size}",
            f"{size - 1} - p * {width} - k",
            f"(k + p) // {a + 1} % {size}",
            f"(k ^ {a}) % {size}",
            f"k * 0 + {b}",
            f"v % {size}",
            f"v - {b}",
        ]
    )


def place(random, width, array):
    rows, columns = SHARED if array == "shared" else SHAPE
    if array == "local":
        return Place(array, (index(random, width, LOCAL),))
    flat = index(random, width, rows * columns)
    style = random.choice(["pointer", "pointer", "split", "axes"])
    if style == "pointer":
        return Place(array, (flat,))
    if style == "split":
        return Place(array, (f"({flat}) // {columns}", f"({flat}) % {columns}"))
    return Place(array, (index(random, width, rows), index(random, width, columns)))


def statement(random, kind, width, arrays, earlier):
    limit = random.randrange(width + 2)
    masks = [f"k < {limit}", f"k + p >= {limit}", "v % 2 == 0", "(k % 3 != 1) & (k > p)"]
    common = {
        "width": width,
        "mask": random.choice(masks) if random.random() < 0.35 else None,
        "condition": condition(random),
    }
    if kind == "copy":
        ends = [place(random, width, "shared"), place(random, width, random.choice("xyz"))]
        random.shuffle(ends)
        return Statement(kind, place=ends[0], source=ends[1], number=7, **common)
    if kind == "wait":
        copies = [line for line, each in enumerate(earlier) if each.op == "copy"]
        return Statement("wait", number=random.choice(copies)) if copies else Statement("fence")
    if kind == "flag":
        flag = random.choice(["0", "1", f"p % {FLAGS}", f"(p + 1) % {FLAGS}"])
        where = Place("flags", (f"k + {flag}",))
        return Statement("atomic_add", 1, where, condition=common["condition"])
    if kind in ("load", "store", "atomic"):
        op = f"atomic_{random.choice(list(naive.ATOMICS))}" if kind == "atomic" else kind
        return Statement(op, place=place(random, width, random.choice(arrays)), number=3, **common)
    return Statement(kind, width, condition=common["condition"], number=2 ** random.randint(24, 30))


def condition(random):
    choices = ["p == 0", "p == 1", "p % 2", "p > 1", "p % 3 == 2"]
    return random.choice(choices) if random.random() < 0.3 else None


def random_case(random):
    """Each theme keeps to few kinds of statement, so that they meet often."""
    device = random.choice(list(MACHINES))
    on_chip = ["shared", "shared", "local"] if device == "kunlun-r200" else ["shared"]
    accesses = ["load", "store"] * 2 + ["atomic"]
    copies = ["copy", "copy", "wait", "fence", "barrier"]
    kinds, arrays = random.choice(
        [
            (accesses, "xyz"),
            (accesses + ["flag", "branch"] * 4, "x"),
            (accesses + ["barrier"] * 2, on_chip),
            (accesses + copies * 2, ["shared", "shared", "y"]),
            ([*accesses, *copies, "flag", "flag", "branch", "multiply"], [*on_chip, *"xyz"]),
        ]
    )
    widths, statements = (1, random.choice([2, 4, 8]), random.choice([16, 40, 72])), []
    for _ in range(random.randint(2, 12)):
        kind = random.choice(kinds)
        width = 1 if kind == "branch" and random.random() < 0.7 else random.choice(widths)
        statements.append(statement(random, kind, width, arrays, statements))
    grid = random.choice([(1,), (2,), (3,), (5,), (2, 2), (3, 2), (1, 2, 2)])
    written = random.choice([(0, 0), (0, 50), (30, 110), (0, SIZE)])
    return Case(device, grid, widths, written, random.choice([0, 0, 1, 5]), statements)


def spelt(statement, line):
    """The statement in the tile language, on one line."""
    op, n, number = statement.op, statement.width, statement.number

    def tiled(expression):
        return expression and re.sub(r"\b[kv]\b", rf"\g<0>{n}", expression)

    def pointers(place):
        indices = ", ".join(map(tiled, place.indices))
        if place.array == "local":
            return f"local.at[:, {indices}]"
        return (
            f"{place.array} + ({indices})" if "," not in indices else f"{place.array}.at[{indices}]"
        )

    mask = tiled(statement.mask)
    if op == "store":
        return f"tl.store({pointers(statement.place)}, v{n}, {mask})"
    if op == "copy":
        ends = f"{pointers(statement.place)}, {pointers(statement.source)}"
        return f"copies[{line}] = tl.copy({ends}, {mask}, {number})"
    if statement.place is None:
        return {
            "wait": f"{number} in copies and copies[{number}].wait()",
            "branch": f"v{n} = v{n} + 1 if tl.sum(v{n}) % 2 else v{n}",
            "multiply": f"(k{n} + p) * {number}",
        }.get(op, f"tl.{op}()")
    operands = {"load": f"{mask}, {number}", "atomic_cas": f"1, v{n}, {mask}"}
    result = f"tl.{op}({pointers(statement.place)}, {operands.get(op, f'v{n}, {mask}')})"
    if statement.place.array == "local":
        result = f"tl.sum({result}, 0)"
    return f"v{n} = (v{n} + {result}) % {naive.MODULUS}"


def source(case):
    """The kernel's text, and the line of its first statement."""
    lines = [
        "def kernel(x, y, z, flags, registers):",
        "p = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)",
        "p = p * tl.num_programs(0) + tl.program_id(0)",
        f"copies, shared = {{}}, tl.shared({SHARED}, tl.int32)",
        f"local = tl.local({LOCAL}, tl.int32)" if case.device == "kunlun-r200" else "pass",
        *(f"k{n} = tl.arange({n}); v{n} = (k{n} + p) % 5" for n in case.widths),
    ]
    first = len(lines) + 1
    for line, each in enumerate(case.statements):
        lines.append((f"if {each.condition}: " if each.condition else "") + spelt(each, line))
    lines += [f"registers[p, {row}, :{n}] = v{n}" for row, n in enumerate(case.widths)]
    return "\n    ".join(lines), first


def compare(case):
    programs, (low, high), start = prod(case.grid), case.written, case.alias * SHAPE[1]
    z_shape, data = (SHAPE[0] - case.alias, SHAPE[1]), np.arange(SIZE, dtype=np.int32) * 7 % 23
    is_written = [low <= i < high for i in range(SIZE)]
    memories = [
        naive.Memory(data.tolist(), [True] * SIZE),
        naive.Memory(np.where(is_written, data, naive.POISON).tolist(), is_written),
        naive.Memory([0] * FLAGS, [True] * FLAGS),
    ]
    views = {
        "x": naive.View(memories[0], 0, SHAPE),
        "y": naive.View(memories[1], 0, SHAPE),
        "z": naive.View(memories[0], start, z_shape),
        "flags": naive.View(memories[2], 0, (FLAGS,)),
    }
    checker = naive.Checker(MACHINES[case.device], views, SHARED, LOCAL)
    expected = checker.run(case.statements, programs, case.widths)

    ctx = devices.create(case.device, checks="collect")
    x, y = ctx.to_device(data.reshape(SHAPE)), ctx.empty(SHAPE, "int32")
    if high:
        ctx.copy((y.buffer + low).view(high - low), (x.buffer + low).view(high - low))
    flags = ctx.to_device(np.zeros(FLAGS, np.int32))
    registers = ctx.to_device(np.zeros((programs, 3, max(case.widths)), np.int32))
    (text, first), scope = source(case), {"tl": tl}
    exec(compile(text, "<random kernel>", "exec"), scope)
    z = (x.buffer + start).view(z_shape)
    tl.kernel(scope["kernel"])[case.grid](ctx, x, y, z, flags, registers, num_warps=1)

    found = {}
    for finding in ctx.checks.findings:
        program = int(np.ravel_multi_index(finding.program, case.grid, order="F"))
        found.setdefault((str(finding.kind), finding.location.line - first), program)
    assert found == checker.findings, text
    ctx.checks.clear()
    for tensor, memory in zip((x, y, flags), memories, strict=True):
        assert tensor.numpy().ravel().tolist() == memory.values, text
    for got, wanted in zip(registers.numpy(), expected, strict=True):
        assert {n: got[row, :n].tolist() for row, n in enumerate(case.widths)} == wanted, text
    return found


def ordering_case(random):
    """Many programs and flags around a few elements, so that chains of order decide the races."""
    statements = []
    for _ in range(random.randint(4, 14)):
        kind = random.choice(["flag", "flag", "flag", "load", "store", "atomic_max"])
        when = random.choice([f"p == {random.randrange(7)}", "p % 2", "p > 3", "p < 3", None])
        if kind == "flag":
            statements.append(statement(random, kind, 1, "", []))
            statements += [Statement("branch")] * (random.random() < 0.7)
        else:
            where = Place("x", (random.choice(["k", "k + 1", "k + p % 2", "k + p // 2"]),))
            statements.append(Statement(kind, random.choice([1, 2]), where, condition=when))
    return Case("a100-sxm4-80g", (7,), (1, 2, 3), (0, 0), 0, statements)


@settings(max_examples=40)
@given(st.randoms(use_true_random=True).map(ordering_case))
def test_atomics_order_programs_as_the_naive_checker_says(case):
    compare(case)


@settings(max_examples=120)
@given(st.randoms(use_true_random=True).map(random_case))
def test_random_kernels_agree_with_the_naive_checker(case):
    compare(case)
