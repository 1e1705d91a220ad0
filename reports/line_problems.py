"""What is wasteful in a kernel's lines: why, what to try, and what the cost model says it saves."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from xpusim.configs.units import format_size
from xpusim.reports.schema import microseconds
from xpusim.reports.schema_kernel import ProblemReport
from xpusim.sim.accesses import BANK_BYTES, AccessExample
from xpusim.sim.costs import estimate_cost
from xpusim.sim.costs.programs.mending import Waste, full_transfer_bytes, mended, waste_of
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.programs import OffChip, OnChip, ProgramCosts, Programs, StepCost

_MOST_PRICED = 8
# Wasteful accesses that take less of their line's time are only its ragged edges.
_LEAST_PART = 0.2


def line_problems(
    priced: PlacedTask, work: Programs, costs: ProgramCosts
) -> dict[tuple[str, int], list[ProblemReport]]:
    machine = priced.machine
    wasteful: dict[tuple[str, int, Waste], list[StepCost]] = defaultdict(list)
    spent: dict[tuple[str, int, bool], float] = defaultdict(float)
    for each in costs.steps:
        if isinstance(each.step.action, OnChip | OffChip):
            spent[*each.step[:2], isinstance(each.step.action, OnChip)] += each.seconds
        if waste := waste_of(machine, each.step.action):
            wasteful[each.step.file, each.step.line, waste].append(each)
    seconds = {key: sum(each.seconds for each in steps) for key, steps in wasteful.items()}
    ranked = sorted(
        (
            key
            for key in wasteful
            if seconds[key] >= _LEAST_PART * spent[*key[:2], key[2] == "bank conflict"]
        ),
        key=lambda key: -seconds[key],
    )
    problems = defaultdict(list)
    for rank, (file, line, waste) in enumerate(ranked):
        steps = wasteful[file, line, waste]
        examples = [each for each in work.examples if (each.file, each.line) == (file, line)]
        why, remedy = _explained(priced, waste, steps, examples)
        saved = microseconds(_saving(priced, work, steps)) if rank < _MOST_PRICED else None
        problems[file, line].append(
            ProblemReport(kind=waste, why=why, remedy=remedy, saves_us=saved)
        )
    return problems


def _saving(priced: PlacedTask, work: Programs, steps: Sequence[StepCost]) -> float:
    wanted = {each.step for each in steps}
    better = mended(priced.machine, work, [c for c, s in enumerate(work.steps) if s in wanted])
    before, after = (
        estimate_cost(priced.machine, each, priced.operands) for each in (work, better)
    )
    return max(0.0, before.seconds - after.seconds)


def _explained(
    priced: PlacedTask, waste: Waste, steps: Sequence[StepCost], examples: Sequence[AccessExample]
) -> tuple[str, str]:
    if waste == "bank conflict":
        uses = [(s.times, a) for s in steps if isinstance(a := s.step.action, OnChip)]
        ways = sum(n * a.wavefronts for n, a in uses) / sum(n * a.ideal for n, a in uses)
        return _conflict(ways, _worst([each for each in examples if each.on_chip]))
    moves = [(s.times, a) for s in steps if isinstance(a := s.step.action, OffChip)]
    kinds, operands = {move.kind.value for _, move in moves}, [move.operand for _, move in moves]
    examples = [each for each in examples if not each.on_chip and each.kind in kinds]
    # Arguments that share a buffer go by the first one's name, except in their examples.
    examples = [each for each in examples if each.array in operands] or examples
    arrays = dict.fromkeys([each.array for each in examples] or operands)
    verb = {"load": "load of", "store": "store to", "atomic": "atomic on", "copy in": "copy from"}
    what = verb.get(min(kinds), "copy to") if len(kinds) == 1 else "access to"
    subject = f"The {what} {' and '.join(map(repr, arrays))}"
    nbytes, requests, sectors, _, runs = (
        sum(n * move.coalescing[at] for n, move in moves) for at in range(5)
    )
    worst = _worst(examples)
    if waste == "small DMA":
        return _small_transfers(subject, nbytes / runs, full_transfer_bytes(priced.machine), worst)
    line = priced.spec.gm.line
    if not priced.machine.threads:
        return (
            f"{subject} is not coalesced: it uses {nbytes / sectors / line:.0%} of the {line}-byte "
            f"cache lines that it touches{_apart(worst, 'elements')}.",
            "Run the tile's last axis along the array's rows",
        )
    why = (
        f"{subject} is not coalesced: a warp touches {sectors / requests:.3g} sectors where "
        f"{max(1, nbytes / requests / line):.3g} would do"
    )
    if worst and worst.kind == "atomic" and _repeats(worst):
        return (
            f"{why}, as lanes that update one element take turns.",
            "Combine the values within the program first, and update each element once",
        )
    remedy = "Change the index or the data's layout, so that threads touch neighbouring elements"
    if worst and _stride(worst) and worst.tiling and worst.tiling.shape[0] > 1:
        remedy = "Let neighbouring threads run along a row, and do any transpose in shared memory"
    return f"{why}{_apart(worst, 'threads')}.", remedy


def _conflict(ways: float, worst: AccessExample | None) -> tuple[str, str]:
    array = f" in '{worst.array}'" if worst else ""
    why = f"There are {ways:.3g}-way bank conflicts{array}: threads of a warp"
    if worst and worst.kind == "atomic" and _repeats(worst):
        return (
            f"{why} update the same element, and take turns.",
            "Combine the values first, or keep several copies of the array",
        )
    why += f" want different words of one bank, and take turns{_apart(worst, 'threads')}."
    if worst and abs(_stride(worst)) >= 8 * BANK_BYTES:
        padding = max(1, BANK_BYTES // worst.itemsize)
        elements = "one element" if padding == 1 else f"{padding} elements"
        return (
            why,
            f"Add {elements} of padding to each row, so that a column spreads over the banks",
        )
    return why, "Give neighbouring threads neighbouring words, or add padding to the array"


def _small_transfers(
    subject: str, size: float, full: int | None, worst: AccessExample | None
) -> tuple[str, str]:
    assert full
    why = (
        f"{subject} moves in small DMAs of {size:,.0f} B, and a DMA takes as long to set up as "
        f"{format_size(full)} take to move."
    )
    if worst and _repeats(worst):
        return why, "Load each element once, a whole tile at a time, and reuse it on chip"
    if worst and worst.cost > worst.least:
        return why, f"Give each core one contiguous piece of {format_size(full)} or more"
    return (
        why,
        f"Use a larger, wider tile, so that each core moves {format_size(full)} or more in a row",
    )


def _worst(examples: Sequence[AccessExample]) -> AccessExample | None:
    return max(examples, key=lambda each: each.cost / each.least, default=None)


def _repeats(example: AccessExample) -> bool:
    return len({piece.address for piece in example.pieces}) < len(example.pieces)


def _stride(example: AccessExample | None) -> int:
    """The bytes from each piece to the next, if that is always the same."""
    steps = {b.address - a.address for a, b in pairwise(example.pieces)} if example else set()
    return steps.pop() if len(steps) == 1 else 0


def _apart(example: AccessExample | None, noun: str) -> str:
    stride = abs(_stride(example))
    return f", because neighbouring {noun} are {format_size(stride)} apart" if stride else ""
