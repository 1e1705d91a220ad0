"""Pictures of a line's accesses, in plain characters within 80 columns."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding

from xpusim.configs.units import format_size
from xpusim.reports import access_pictures as pictures
from xpusim.reports.console import plain
from xpusim.reports.schema_kernel import AccessReport, KernelReport, TilingReport
from xpusim.sim.accesses import BANKS

_WIDTH, _ROWS, _BAR = 76, 4, 32


def draw_access(access: AccessReport, kernel: KernelReport, with_tiling: bool) -> RenderableType:
    if access.measure == "sectors":
        rows = _sectors(access, kernel.sector_bytes)
    elif access.measure == "passes":
        rows = _banks(access)
    else:
        rows = _pieces(
            access, kernel.full_transfer_bytes if access.measure == "transfers" else None
        )
    parts = [plain(pictures.caption(access)), _indented(rows)]
    if with_tiling and access.tiling:
        caption = pictures.tiling_caption(access.array, access.tiling)
        parts += [plain(caption), _indented(_tiling(access.tiling))]
    return Padding(Group(*parts), (0, 0, 0, 2), expand=False)


def _indented(rows: Iterator[str]) -> RenderableType:
    return Padding(plain("\n".join(rows)), (0, 0, 0, 2), expand=False)


def _slot(lanes: Sequence[int]) -> str:
    return "  ." if not lanes else f"{min(lanes):>3}" if len({*lanes}) == 1 else "  *"


def _sectors(access: AccessReport, size: int) -> Iterator[str]:
    found = pictures.sectors(access, size)
    width = max(size // 16, min(use.nbytes for uses in found.values() for use in uses))
    digits, boxes = len(f"{max(found):,}"), []
    for address, uses in found.items():
        slots = (
            _slot([u.lane for u in uses if u.offset < at + width and at < u.offset + u.nbytes])
            for at in range(0, size, width)
        )
        boxes.append(f"{address:>{digits},} [{''.join(slots)} ]")
    across = max(1, (_WIDTH + 2) // (len(boxes[0]) + 2))
    shown = boxes[: across * _ROWS]
    yield from ("  ".join(shown[at : at + across]) for at in range(0, len(shown), across))
    if more := len(boxes) - len(shown):
        yield f"and {pictures.counted(more, 'more sector')}"
    text = "".join(shown)
    keys = ["; . is unused"] * ("." in text) + ["; * is several"] * ("*" in text)
    yield f"(a sector's address [the lane for each {width} B]{''.join(keys)})"


def _banks(access: AccessReport) -> Iterator[str]:
    turns, shared = pictures.banks(access), False
    for first in (0, BANKS // 2):
        half = turns[first : first + BANKS // 2]
        if not (passes := max(map(len, half))):
            yield f"banks {first} to {first + len(half) - 1} are idle"
            continue
        yield "bank   " + "".join(f"{first + at:>3}" for at in range(len(half)))
        for turn in range(passes):
            if turn < _ROWS - 1 or turn == passes - 1:
                slots = "".join(_slot(each[turn] if turn < len(each) else ()) for each in half)
                shared |= "*" in slots
                yield f"pass {turn + 1:<2}{slots}"
            elif turn == _ROWS - 1:
                yield "..."
    yield f"(the lane that each bank serves in each pass{'; * is several at once' * shared})"


def _pieces(access: AccessReport, full: int | None) -> Iterator[str]:
    shown = access.pieces[:_ROWS]
    yield f"core  {'address':>11}  {'size':>9}" + "  the port's time" * bool(full)
    for core, address, nbytes in shown:
        row = f"{core:>4}  {address:>11,}  {format_size(nbytes):>9}"
        moving = full and max(1, round(_BAR * min(1, nbytes / full)))
        yield f"{row}  [{'#' * moving:.<{_BAR}}]" if moving else row
    if access.cost > len(shown):
        yield f"and {access.cost - len(shown):,} more"
    if full:
        yield "(# moves data; . waits for the next transfer to be set up)"


def _tiling(tiling: TilingReport) -> Iterator[str]:
    """Programs are A to D. Each set of them that shares a cell has a further letter."""
    names = [pictures.program_name(each) for each in tiling.programs]
    letters = {f"{1 << bit:x}": "ABCD"[bit] for bit in range(4)}
    used = sorted({*"".join(tiling.first + tiling.later)} - {"0"})
    letters |= dict(zip((d for d in used if d not in letters), "EFGHJKLMNPQ", strict=False))
    rows = [
        "".join(
            letters.get(now) or letters.get(then, ".").lower()
            for now, then in zip(first, later, strict=False)
        )
        for first, later in zip(tiling.first, tiling.later, strict=False)
    ]
    keys = [
        f"{letters[digit]}: program{'s' * (len(bits) > 1)} "
        + ", ".join(names[bit] for bit in bits if bit < len(names))
        for digit in sorted(used, key=letters.__getitem__)
        for bits in [pictures.cell_programs(digit)]
    ]
    keys += ["small letters: their next accesses"] * any(row != row.upper() for row in rows)
    if len(rows) >= len(keys) and len(rows[0]) + 2 + max(map(len, keys), default=0) <= _WIDTH:
        keys += [""] * (len(rows) - len(keys))
        yield from (f"{row}  {key}".rstrip() for row, key in zip(rows, keys, strict=True))
    else:
        yield from (*rows, "; ".join(keys))
