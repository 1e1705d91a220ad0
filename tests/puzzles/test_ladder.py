"""Each puzzle accepts honest answers, and tells a wrong, racy or slow one what is amiss."""

import re

import pytest
from puzzle_answers import FOLDER, edited, failures, line_of, marked, rewritten, source

from xpusim.puzzles.ladder import LADDER
from xpusim.puzzles.marking import cases_of

NAMES = [puzzle.name for puzzle in LADDER]
each_puzzle = pytest.mark.parametrize("name", NAMES)


DIFFERS, SPREAD = "differs from the reference", "spread the work over more programs"
UNMASKED_ATOMICS = {"tl.atomic_add(own + bins, 1, inside)": "tl.atomic_add(own + bins, 1)"}
TURNED_ADDRESSES = {
    "out.at[left + i, top + j], tile.T, (left + i < n) & (top + j < m)": (
        "out.at[left + j, top + i], tile, (left + j < n) & (top + i < m)"
    )
}
SINGLE_BUFFER = {
    "    fetch(0)\n": "",
    "            fetch(step + 1)\n": "            pass\n",
    "        tl.fence()\n": "        fetch(step)\n        tl.fence()\n",
}
STRIDED_DMA = {
    "    tl.copy(part, pairs + j, j < pairs.size).wait()\n": "",
    "part[:, 0::2], part[:, 1::2]": (
        "(tl.load(pairs + j[:, c::2], j[:, c::2] < pairs.size) for c in (0, 1))"
    ),
}
FAULTS = [
    ("add", {"a + b": "a - b"}, "values", DIFFERS),
    ("add", {"tl.cdiv(x.size, BLOCK)": "max(1, x.size // BLOCK)"}, "values", "left unwritten"),
    ("add", {"a + b, inside": "a + b"}, "no bugs", "Mask the lanes"),
    ("add", {"BLOCK = 1024": "BLOCK = 2**17"}, "time", SPREAD),
    ("broadcast", {"tile * factors + shifts": "(tile + shifts) * factors"}, "values", DIFFERS),
    ("broadcast", {"(i < m) & (j < n)": "i < m"}, "no bugs", "out-of-bounds"),
    ("broadcast", {"32, 64": "512, 512"}, "time", SPREAD),
    ("smooth", {"tl.maximum(i - 1, 0), inside": "i - 1, inside & (i > 0)"}, "values", "at [0]"),
    ("smooth", {"tl.maximum(i - 1, 0)": "i - 1"}, "no bugs", "element -1"),
    ("smooth", {"BLOCK = 1024": "BLOCK = 2**17"}, "time", SPREAD),
    ("reverse", {"i < x.size // 2": "i < (x.size - 1) // 2"}, "values", "in 2 of"),
    ("reverse", {"x.size // 2": "x.size"}, "no bugs", "race"),
    ("reverse", {"BLOCK = 512": "BLOCK = 2**17"}, "time", SPREAD),
    ("reverse", {"    reverse[": "    ctx.empty(x.size)\n    reverse["}, "memory", "scratch"),
    ("row-sums", {"range(0, n, BLOCK)": "range(0, min(n, 4096), BLOCK)"}, "values", DIFFERS),
    ("row-sums", {"[x.shape[0]]": "[x.shape[0], 2]"}, "no bugs", "write-write-race"),
    ("row-sums", {"sums += tl": "tl.load(x.at[row, j], j < n); sums += tl"}, "traffic", "once"),
    ("row-sums", {"BLOCK = 512": "BLOCK = 32"}, "time", "larger and unbroken tiles"),
    ("total", {"i < x.size": "i < x.size - 1"}, "values", DIFFERS),
    ("total", {"tl.atomic_add(out, part)": "out[0] += part"}, "no bugs", "race"),
    ("total", {"BLOCK = 2048": "BLOCK = 420_000"}, "time", SPREAD),
    ("total", {"tl.sum(": "(", "add(out,": "add(out + 0 * i,"}, "time", "take turns"),
    ("histogram", UNMASKED_ATOMICS, "values", "at [0]"),
    ("histogram", {"    tl.barrier()  # counted\n": ""}, "no bugs", "missing-barrier"),
    ("histogram", {"own + bins": "counts + bins"}, "traffic", "in shared memory"),
    ("scan", {"blocks < tl": "blocks <= tl"}, "values", DIFFERS),
    ("scan", {"totals[tl.program_id(0)]": "totals[0]"}, "no bugs", "race"),
    ("scan", {"BLOCK = 2048": "BLOCK = 2**18"}, "time", SPREAD),
    ("softmax", {" - tl.max(values)": ""}, "values", "It made an infinity at line"),
    ("softmax", {"BLOCK = 1024": "BLOCK = 1000"}, "values", "left unwritten"),
    ("softmax", {', other=float("-inf")': ""}, "values", DIFFERS),
    ("softmax", {"values - ": "tl.load(x.at[row, j], inside, -1e9) - "}, "traffic", "a row once"),
    ("transpose", {"tile.T": "tile"}, "values", DIFFERS),
    ("transpose", TURNED_ADDRESSES, "coalescing", "32 sectors"),
    ("transpose", {"TILE = 32": "TILE = 16"}, "coalescing", "32 elements wide"),
    ("banks", {"stage[j, i]": "stage[i, j]"}, "values", DIFFERS),
    ("banks", {"    tl.barrier()\n": ""}, "no bugs", "missing-barrier"),
    ("banks", {"TILE + 1": "TILE"}, "banks", "32-way bank conflict"),
    ("banks", {"TILE + 1": "TILE + 2"}, "banks", "2-way bank conflict"),
    ("banks", {"stage[j, i]": "stage[i, j].T"}, "method", "indices swapped"),
    ("matmul", {"b_tile, sums)": "b_tile)"}, "values", DIFFERS),
    ("matmul", {"(down < k) & (j < n)": "j < n"}, "no bugs", "out-of-bounds-read"),
    ("matmul", {"64, 32": "16, 64"}, "traffic", "the larger its tile"),
    ("matmul", {"64, 32": "320, 16"}, "time", SPREAD),
    ("double-buffer", {"fetch(step + 1)": "fetch(step - 1 if step else 1)"}, "values", DIFFERS),
    ("double-buffer", {"        tl.fence()\n": ""}, "no bugs", "copy-not-awaited"),
    ("double-buffer", {"        tl.barrier()\n": ""}, "no bugs", "missing-barrier"),
    ("double-buffer", SINGLE_BUFFER, "overlap", "overlap for 0%"),
    (
        "double-buffer",
        {"dot(a_tiles[step % 2]": "dot(a[rows, tl.ds(step * STEP, STEP)]"},
        "method",
        "tl.copy",
    ),
    ("attention", {"mixed * fade": "mixed"}, "values", DIFFERS),
    ("attention", {"j[None, :] < n": "j[None, :] >= 0"}, "values", DIFFERS),
    ("attention", {"= 32, 64, 64": "= 16, 128, 64"}, "traffic", "32 queries or more"),
    (
        "attention",
        {"    attention[": "    ctx.empty((256, 768))\n    attention["},
        "memory",
        "scores",
    ),
    ("dma", {"1::2": "0::2"}, "values", DIFFERS),
    ("dma", {".wait()": ""}, "no bugs", "copy-not-awaited"),
    ("dma", {"64, 256": "64, 2048"}, "no bugs", "on-chip-overflow"),
    ("dma", STRIDED_DMA, "transfers", "transfers of 4 bytes"),
    ("l3", {"tl.abs(block)": "block"}, "values", DIFFERS),
    ("l3", {"        scale[": "    scale["}, "no bugs", "guard"),
    ("l3", {"(ctx, kept, peaks, out)": "(ctx, x, peaks, out)"}, "traffic", "Keep in L3"),
    ("l3", {"BLOCK = 16384": "BLOCK = 2**20"}, "time", "8 clusters"),
    # Edges that are right in the first program alone.
    ("broadcast", {"j < n": "j % 128 < n"}, "no bugs", "out-of-bounds"),
    ("transpose", {"top + i < m": "i < m - top % 64"}, "no bugs", "out-of-bounds"),
    ("matmul", {"i < m": "i % TILE < m"}, "no bugs", "out-of-bounds"),
    ("matmul", {"j < n": "j % TILE < n"}, "no bugs", "out-of-bounds"),
    ("attention", {"i < m": "i % 64 < m"}, "no bugs", "out-of-bounds"),
    ("dma", {"i < out.size": "i % (CORES * EACH) < out.size"}, "no bugs", "out-of-bounds"),
    ("l3", {"tl.cdiv(x.size, BLOCK)": "max(1, x.size // BLOCK)"}, "values", "left unwritten"),
]

HONEST = {
    "add": {"1024": "128"},
    "broadcast": {"32, 64": "1, 512"},
    "smooth": {"1024": "4096"},
    "reverse": {"512": "2048", "i < x.size // 2": "i <= mirror", "cdiv(x.size // 2": "cdiv(x.size"},
    "row-sums": {"512": "128"},
    "total": {"2048": "8192"},
    "histogram": {"2048": "512"},
    "scan": {"2048": "1024"},
    "softmax": {'float("-inf")': "-1e30", "(ctx, x, out)\n\n": "(ctx, x, out, num_warps=1)\n\n"},
    "transpose": {"TILE = 32": "TILE = 64"},
    "banks": {
        "TILE + 1": "TILE",
        "stage[i, j]": "stage[i, i ^ j]",
        "stage[j, i]": "stage[j, i ^ j]",
    },
    "matmul": {"64, 32": "32, 32", "b_tile, sums)": "b_tile, sums, tf32=True)"},
    "double-buffer": {"64, 32": "32, 64"},
    "attention": {"= 32, 64, 64": "= 64, 32, 64"},
    "dma": {
        "tl.copy(part, pairs + j, j < pairs.size).wait()": (
            "part = tl.load(pairs + j, j < pairs.size)"
        )
    },
    "l3": {"16384": "65536"},
}
THREE_PASS_SCAN = """
@tl.kernel
def blocks(x, out, totals):
    i = tl.program_id(0) * 1024 + tl.arange(1024)
    tile = tl.load(x + i, i < x.size)
    tl.store(out + i, tl.cumsum(tile), i < x.size)
    totals[tl.program_id(0)] = tl.sum(tile)

@tl.kernel
def offsets(totals):
    tile = totals[:]
    totals[:] = tl.cumsum(tile) - tile

@tl.kernel
def shift(out, totals):
    i = tl.program_id(0) * 1024 + tl.arange(1024)
    tl.store(out + i, tl.load(out + i, i < out.size) + totals[tl.program_id(0)], i < out.size)

def launch(ctx, x, out):
    totals = ctx.empty(count := tl.cdiv(x.size, 1024))
    blocks[count](ctx, x, out, totals)
    offsets[1](ctx, totals)
    shift[count](ctx, out, totals)
"""
HISTOGRAM_BY_COMPARING = """
@tl.kernel
def count(values, counts):
    i = tl.program_id(0) * 1024 + tl.arange(1024)
    hits = tl.load(values + i, i < values.size, -1)[:, None] == tl.arange(64)[None, :]
    tl.atomic_add(counts.at[:], tl.sum(hits.to(tl.int32), 0))

def launch(ctx, values, counts):
    count[tl.cdiv(values.size, 1024)](ctx, values, counts)
"""


def test_every_puzzle_has_its_two_files_in_order():
    files = [f"{n:02}_{name.replace('-', '_')}.py" for n, name in enumerate(NAMES, 1)]
    for kind in ("starters", "solutions"):
        assert sorted(path.name for path in (FOLDER / kind).glob("*.py")) == files
        for puzzle in LADDER:
            text = source(puzzle.name, kind)
            assert text.startswith(f"# device: {puzzle.device}\n# puzzle: {puzzle.name}\n")
            assert text.endswith(f'puzzles.check("{puzzle.name}", launch, ctx)\n')
    assert {name for name, _, mark, _ in FAULTS if mark == "values"} == set(NAMES)
    assert {name for name, _, mark, _ in FAULTS if mark != "values"} == set(NAMES)


@each_puzzle
def test_the_solution_passes(name, tmp_path):
    attempt = marked(tmp_path, source(name))
    assert attempt.solved, failures(attempt)
    assert not attempt.report.findings


@each_puzzle
def test_another_honest_answer_passes_on_another_seed(name, tmp_path):
    attempt = marked(tmp_path, edited(name, HONEST[name]), seed=NAMES.index(name) + 1)
    assert attempt.solved, failures(attempt)


@pytest.mark.parametrize(
    ("name", "code"),
    [("scan", THREE_PASS_SCAN), ("histogram", HISTOGRAM_BY_COMPARING)],
    ids=["scan", "histogram"],
)
def test_another_algorithm_passes(name, code, tmp_path):
    attempt = marked(tmp_path, rewritten(name, code))
    assert attempt.solved, failures(attempt)


@each_puzzle
def test_the_starter_runs_and_lacks_only_its_values(name, tmp_path):
    text = source(name, "starters")
    ((mark, message),) = failures(marked(tmp_path, text)).items()
    assert mark == "values"
    assert "is never written" in message or "differs" in message  # some start with values
    assert "\nMarked: " in text
    assert "\nHints:\n" in text


@pytest.mark.parametrize(
    ("name", "edits", "mark", "gist"), FAULTS, ids=[f"{each[0]}-{each[2]}" for each in FAULTS]
)
def test_a_faulty_answer_is_told_why(name, edits, mark, gist, tmp_path):
    attempt = marked(tmp_path, edited(name, edits))
    assert not attempt.solved
    assert gist in failures(attempt)[mark]
    if gist == DIFFERS and not attempt.report.findings:
        pitfall = LADDER[NAMES.index(name)].pitfall
        assert pitfall
        assert failures(attempt)[mark].endswith(f". {pitfall}")


@each_puzzle
def test_reading_an_input_on_the_host_spoils_the_solution(name, tmp_path):
    header, first = re.search(r"def launch\(ctx, (\w+).*\n", source(name)).group(0, 1)
    text = edited(name, {header: f"{header}    {first}.numpy()\n"})
    message = failures(marked(tmp_path, text))["on the card"]
    assert message.startswith(f"{line_of(text, '.numpy()')} copies values to the host")


@each_puzzle
def test_numpy_inside_the_kernel_spoils_the_solution(name, tmp_path):
    peeking = """
import numpy as np
from types import SimpleNamespace

def peeking(function):
    def call(*arguments, **options):
        tile = function(*arguments, **options)
        np.asarray(tile)
        return tile
    return call

tl = SimpleNamespace(**vars(tl) | {n: peeking(vars(tl)[n]) for n in ("load", "dot", "sqrt")})
"""
    text = edited(name, {"import tiles as tl\n": f"import tiles as tl\n{peeking}"})
    assert "values into Python or NumPy" in failures(marked(tmp_path, text))["on the card"]


@pytest.mark.parametrize("puzzle", LADDER, ids=NAMES)
def test_a_seed_decides_the_cases(puzzle):
    first, again, other = ([case.label for case in cases_of(puzzle, seed)] for seed in (0, 0, 7))
    assert first == again != other
