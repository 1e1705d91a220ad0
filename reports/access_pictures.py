"""What the picture of an access holds and says, in the terminal and on the page alike."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from xpusim.configs.units import format_size
from xpusim.reports.schema_kernel import AccessReport, KernelReport, TilingReport
from xpusim.sim.accesses import BANK_BYTES, BANKS

_VERBS = {
    "load": "reads",
    "store": "writes",
    "atomic": "updates",
    "copy in": "copies from",
    "copy out": "copies to",
}
# No lane moves more in one instruction.
_WIDEST_BYTES = 32


class Use(NamedTuple):
    """The bytes of a sector that one lane wants."""

    lane: int
    offset: int
    nbytes: int


def sectors(access: AccessReport, size: int) -> dict[int, list[Use]]:
    """By each sector's address, in order."""
    found = defaultdict(list)
    for lane, address, nbytes in access.pieces:
        end = address + min(nbytes, _WIDEST_BYTES)
        for start in range(address - address % size, end, size):
            first = max(address, start)
            found[start].append(Use(lane, first - start, min(end, start + size) - first))
    return dict(sorted(found.items()))


def banks(access: AccessReport) -> list[list[list[int]]]:
    """For each bank, the lanes that it serves in each pass. Readers of one word share a pass."""
    turns: list[dict[tuple[int, int], list[int]]] = [defaultdict(list) for _ in range(BANKS)]
    for address, uses in sectors(access, BANK_BYTES).items():
        for use in uses:
            turn = address, use.lane if access.kind == "atomic" else 0
            turns[address // BANK_BYTES % BANKS][turn].append(use.lane)
    return [sorted(each.values()) for each in turns]


def wastefulness(access: AccessReport, kernel: KernelReport) -> float:
    """Its cost over the least that its bytes allow."""
    nbytes = sum(nbytes for *_, nbytes in access.pieces)
    if access.measure == "transfers":
        return (kernel.full_transfer_bytes or 0) * len(access.pieces) / nbytes
    if access.measure == "pieces":
        return 0 if access.on_chip else kernel.sector_bytes * len(access.pieces) / nbytes
    return access.cost / access.least


def caption(access: AccessReport) -> str:
    who = f"Program {program_name(access.program)}"
    if access.warp is not None:
        who = f"Warp {access.warp} of {who.lower()}"
    what, cost = f"{who} {_VERBS[access.kind]} '{access.array}'", access.cost
    if access.measure == "passes":
        verdict = "with no conflict" if cost <= access.least else f"where {access.least} would do"
        text = f"{what} in {counted(cost, 'pass', 'es')} over the banks, {verdict}."
    elif access.measure == "sectors":
        verdict = "coalesced" if cost <= access.least else f"where {access.least} would do"
        turns = ", counting each turn at an element" * (access.kind == "atomic")
        text = f"{what} in {counted(cost, 'sector')}{turns}, {verdict}."
    else:
        sizes = sorted(format_size(n) for n in {nbytes for *_, nbytes in access.pieces})
        noun = "DMA transfer" if access.measure == "transfers" else "contiguous piece"
        size = f" of {sizes[0]}" if len(sizes) == 1 and cost == len(access.pieces) else ""
        text = f"{what} in {counted(cost, noun)}{size}."
    if access.masked:
        text += f" {'Lanes' if access.masked[1:] else 'Lane'} {_runs(access.masked)}: masked."
    return text


def tiling_caption(array: str, tiling: TilingReport) -> str:
    (rows, columns), (top, left), (tall, wide) = tiling.shape, tiling.corner, tiling.cell
    bottom = min(rows, top + tall * len(tiling.first))
    right = min(columns, left + wide * len(tiling.first[0]))
    if rows == 1:
        part = "all" if right - left == columns else f"elements {left:,} to {right - 1:,} of"
        return f"Who touches '{array}': {part} its {columns:,}{' elements' * (part == 'all')}."
    if (bottom - top, right - left) == tiling.shape:
        return f"Who touches '{array}': all its {rows:,} x {columns:,} elements."
    return (
        f"Who touches '{array}': rows {top:,} to {bottom - 1:,} and columns {left:,} to "
        f"{right - 1:,} of its {rows:,} x {columns:,}."
    )


def cell_programs(digit: str) -> list[int]:
    return [bit for bit in range(4) if int(digit, 16) >> bit & 1]


def program_name(ids: Sequence[int]) -> str:
    ids = list(ids)
    while ids[2:] == [0]:
        ids.pop()
    return str(ids[0]) if len(ids) == 1 else str(tuple(ids))


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"


def _runs(numbers: Sequence[int]) -> str:
    starts = [n for n in numbers if n - 1 not in numbers]
    ends = [n for n in numbers if n + 1 not in numbers]
    return ", ".join(f"{a} to {b}" if a < b else str(a) for a, b in zip(starts, ends, strict=False))
