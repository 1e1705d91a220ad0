"""The geometry of an access's pictures, which access.html draws."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from xpusim.configs.units import format_size
from xpusim.reports import access_pictures as pictures
from xpusim.reports.schema_kernel import AccessReport, KernelReport, TilingReport
from xpusim.sim.accesses import BANKS

# A request has its threads in a row at the top, and what they touch in a row below.
_LEFT, _WIDTH, _CELL, _HEIGHT, _BELOW = 62, 672, 21, 18, 62
_LANES, _TRANSFERS, _GAP, _WIDEST, _DIGIT = 32, 12, 6, 168, 6.2
_MAP_WIDTH, _MAP_HEIGHT, _MAP_LEFT, _MAP_TOP = 224, 108, 44, 16


class Box(NamedTuple):
    """A rectangle of a class in source.css, with its `text` and its `tip` for the pointer."""

    kind: str
    x: float
    y: float
    width: float
    height: float
    text: str = ""
    tip: str = ""


class Label(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str = "start"


@dataclass
class Drawing:
    """A wire joins a thread, at its first x, to the place in memory at its second."""

    caption: str
    width: float
    height: float
    boxes: list[Box] = field(default_factory=list)
    wires: list[tuple[float, float]] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    @property
    def path(self) -> str:
        return "".join(f"M{a:.1f} {_HEIGHT}L{b:.1f} {_BELOW}" for a, b in dict.fromkeys(self.wires))


def drawings(access: AccessReport, kernel: KernelReport) -> dict[str, Any]:
    request = Drawing(pictures.caption(access), _LEFT + _WIDTH + 2, _BELOW + _HEIGHT + 18)
    if access.measure == "sectors":
        _sectors(request, access, kernel.sector_bytes)
    elif access.measure == "passes":
        _banks(request, access)
    else:
        _pieces(
            request, access, kernel.full_transfer_bytes if access.measure == "transfers" else None
        )
    tiling = access.tiling
    return {
        "measure": access.measure,
        "is_bad": pictures.wastefulness(access, kernel) >= 2,
        "request": request,
        "tiling": tiling and _tiling(access.array, tiling),
        "programs": tiling and list(map(pictures.program_name, tiling.programs)),
        "is_shared": tiling and not {*"".join(tiling.first + tiling.later)} <= {*"01248"},
        "repeats": tiling and any(row.strip("0") for row in tiling.later),
    }


def _lane_x(lane: int) -> float:
    return _LEFT + (lane + 0.5) * _CELL


def _row_names(drawing: Drawing, above: str, below: str, under: str = "") -> None:
    for text, y in ((above, 13), (below, _BELOW + 13), (under, _BELOW + _HEIGHT + 13)):
        drawing.labels.append(Label(_LEFT - 6, y, text, "end"))


def _lanes(drawing: Drawing, access: AccessReport) -> None:
    spans = defaultdict(list)
    for lane, address, nbytes in access.pieces:
        spans[lane].append(f"{nbytes} B at address {address:,}")
    for lane in range(_LANES):
        kind = "thread" if lane in spans else "masked" if lane in access.masked else "idle"
        tip = f"Lane {lane}: {', '.join(spans[lane]) or kind}"
        drawing.boxes.append(Box(kind, _LEFT + lane * _CELL, 0, _CELL - 2, _HEIGHT, str(lane), tip))


def _sectors(drawing: Drawing, access: AccessReport, size: int) -> None:
    _lanes(drawing, access)
    _row_names(drawing, "lane", "sector", "address")
    found = pictures.sectors(access, size)
    apart = [b - a > size for a, b in pairwise(found)]
    gap = min(_GAP, _WIDTH / len(found) / 4)
    width = min(_WIDEST, (_WIDTH - gap * sum(apart)) / len(found))
    x = free = float(_LEFT)
    for (address, uses), is_apart in zip(found.items(), [*apart, False], strict=True):
        wanted = {at for use in uses for at in range(use.offset, use.offset + use.nbytes)}
        for offset, nbytes in sorted({use[1:] for use in uses}):
            start, length = x + width * offset / size, width * nbytes / size
            drawing.boxes.append(Box("used", start, _BELOW, length, _HEIGHT))
        drawing.wires += [
            (_lane_x(use.lane) - 1, x + width * (use.offset + use.nbytes / 2) / size)
            for use in uses
        ]
        tip = f"The sector at address {address:,}: {len(wanted)} of its {size} bytes are used"
        drawing.boxes.append(Box("sector", x, _BELOW, width, _HEIGHT, tip=tip))
        text = f"{address:,}"
        if free <= x <= drawing.width - len(text) * _DIGIT:
            drawing.labels.append(Label(x, _BELOW + _HEIGHT + 13, text))
            free = x + (len(text) + 2) * _DIGIT
        x += width + gap * is_apart


def _banks(drawing: Drawing, access: AccessReport) -> None:
    _lanes(drawing, access)
    turns = pictures.banks(access)
    passes, top = max(map(len, turns)), _BELOW + _HEIGHT + 3
    step = max(3, min(_HEIGHT, 96 // passes))
    _row_names(drawing, "lane", "bank", "pass 1")
    for bank in range(BANKS):
        x = _LEFT + bank * _CELL
        tip = f"Bank {bank}: {pictures.counted(len(turns[bank]), 'pass', 'es')}"
        drawing.boxes.append(Box("bank", x, _BELOW, _CELL - 2, _HEIGHT, str(bank), tip))
        for turn, lanes in enumerate(turns[bank]):
            text = (str(lanes[0]) if len(lanes) == 1 else "*") * (step >= _HEIGHT - 6)
            tip = f"Pass {turn + 1} serves lane {', '.join(map(str, lanes))}"
            drawing.boxes.append(Box("used", x, top + turn * step, _CELL - 2, step, text, tip))
            drawing.wires += [(_lane_x(lane) - 1, _lane_x(bank) - 1) for lane in lanes]
    drawing.height = top + passes * step + 2
    if passes > 1:
        drawing.labels.append(Label(_LEFT - 6, drawing.height - 6, f"pass {passes}", "end"))


def _pieces(drawing: Drawing, access: AccessReport, full: int | None) -> None:
    shown = access.pieces[:_TRANSFERS]
    _row_names(drawing, "core", "DMA" if full else "piece", "address")
    longest = len(f"{max(address for _, address, _ in shown):,}")
    shown = shown[: int((_WIDTH - 70) / max(50, (longest + 1) * _DIGIT))]
    pitch, at = min(_WIDEST, (_WIDTH - 70) / len(shown)), 0
    for core, own in groupby(shown, lambda piece: piece[0]):
        pieces = list(own)
        middle = _LEFT + (at + len(pieces) / 2) * pitch - _GAP / 2
        drawing.boxes.append(Box("thread", middle - 14, 0, 28, _HEIGHT, str(core), f"Core {core}"))
        for _, address, nbytes in pieces:
            x, width, at = _LEFT + at * pitch, pitch - _GAP, at + 1
            moving = max(1.5, width * min(1, nbytes / (full or nbytes)))
            tip = f"Core {core}: {nbytes:,} B at address {address:,}"
            drawing.boxes.append(Box("used", x, _BELOW, moving, _HEIGHT))
            drawing.boxes.append(Box("sector", x, _BELOW, width, _HEIGHT, format_size(nbytes), tip))
            drawing.wires.append((middle, x + width / 2))
            drawing.labels.append(Label(x, _BELOW + _HEIGHT + 13, f"{address:,}"))
    if access.cost > len(shown):
        more = f"{access.cost - len(shown):,} more"
        drawing.labels.append(Label(_LEFT + at * pitch, _BELOW + 13, more))


def _tiling(array: str, tiling: TilingReport) -> Drawing:
    """It keeps the array's proportions, as far as they can be seen."""
    (top, left), (tall, wide) = tiling.corner, tiling.cell
    rows, columns = len(tiling.first), len(tiling.first[0])
    scale = min(_MAP_WIDTH / (columns * wide), _MAP_HEIGHT / (rows * tall))
    across, down = max(wide * scale, 72 / columns), max(tall * scale, 8, 24 / rows)
    width, height = columns * across, rows * down
    caption = pictures.tiling_caption(array, tiling)
    drawing = Drawing(caption, _MAP_LEFT + _MAP_WIDTH + 2, _MAP_TOP + height + 2)
    for y, (first, later) in enumerate(zip(tiling.first, tiling.later, strict=False)):
        cells = [(a, "") if a != "0" else (b, " later") for a, b in zip(first, later, strict=False)]
        x = 0
        for (digit, when), run in groupby(cells):
            length, programs = len(list(run)), pictures.cell_programs(digit)
            names = [
                pictures.program_name(p) for n, p in enumerate(tiling.programs) if n in programs
            ]
            place = _MAP_LEFT + x * across, _MAP_TOP + y * down, length * across, down
            if programs:
                tip = f"Program {' and '.join(names)}"
                drawing.boxes.append(Box(f"programs{int(digit, 16)}{when}", *place, tip=tip))
            x += length
    drawing.boxes.append(Box("array", _MAP_LEFT, _MAP_TOP, width, height))
    right = min(tiling.shape[1], left + columns * wide) - 1
    bottom = min(tiling.shape[0], top + rows * tall) - 1
    drawing.labels += [
        Label(_MAP_LEFT, 11, f"{left:,}"),
        Label(_MAP_LEFT + width, 11, f"{right:,}", "end"),
    ]
    if bottom > top:
        drawing.labels += [
            Label(_MAP_LEFT - 4, _MAP_TOP + 9, f"{top:,}", "end"),
            Label(_MAP_LEFT - 4, _MAP_TOP + height, f"{bottom:,}", "end"),
        ]
    return drawing
