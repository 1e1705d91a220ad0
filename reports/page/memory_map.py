"""The data behind the memory map: each level's buffers, its blocks of lasting ones and its peak."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from xpusim.configs.units import format_size
from xpusim.reports.page.lanes import lanes_of
from xpusim.reports.page.texts import Texts
from xpusim.reports.schema import BufferReport, ReportData
from xpusim.reports.wording import unprefixed
from xpusim.reports.wording_pytorch import role

# More buffers than this that last the whole run are drawn as one block for each kind.
_MAX_LASTING = 12
# Shares of a map's height: of one such block, of them all beside a few buffers, and of a gap.
_BLOCK_SHARE, _BLOCKS_BESIDE_FEW, _GAP_SHARE = 0.11, 0.6, 0.03


def fullest_card(report: ReportData) -> int | None:
    """The rank of the card whose global memory has the highest peak, if several were simulated."""
    if not report.system or len(report.system.simulated) < 2:
        return None
    return max(report.system.simulated, key=lambda card: card.peak_bytes).rank


def shown_levels(report: ReportData) -> list[str]:
    """Of a system, those of the fullest card and of the host. Otherwise all."""
    if not report.system:
        return list(report.memory)
    prefix = f"card{rank}_" if (rank := fullest_card(report)) else ""
    return [
        name
        for name in report.memory
        if name == prefix + unprefixed(name) or name.startswith("host_")
    ]


def data(report: ReportData, text: Texts) -> dict[str, Any]:
    """Maps name their buffers by their places in `buffers`."""
    by_level: dict[str, list[BufferReport]] = {name: [] for name in shown_levels(report)}
    for buffer in report.buffers:
        if buffer.level in by_level:
            by_level[buffer.level].append(buffer)
    maps, rows = [], list[list[Any]]()
    for level, buffers in by_level.items():
        if buffers:
            maps.append(_map(report, level, dict(enumerate(buffers, len(rows))), text))
            rows += (_row(each, text) for each in buffers)
    return {"maps": maps, "buffers": rows}


def _kind(buffer: BufferReport) -> str:
    if buffer.spilled:
        return "spilled"
    return "scratch" if buffer.guard is not None else role(buffer.role or "tensors")


def _row(buffer: BufferReport, text: Texts) -> list[Any]:
    return [
        *map(text, (buffer.name, buffer.level, _kind(buffer))),
        *(round(buffer.start_us, 4), round(buffer.end_us, 4), buffer.offset, buffer.nbytes),
        buffer.written_by,
        buffer.read_by,
    ]


def _map(
    report: ReportData, level: str, buffers: dict[int, BufferReport], text: Texts
) -> dict[str, Any]:
    blocks = _blocks(buffers, report.latency_us)
    in_blocks = {number for numbers in blocks for number in numbers}
    apart = {number: each for number, each in buffers.items() if number not in in_blocks}
    share = _block_share(len(blocks), len(apart))
    scale = _Scale(((b.offset, b.offset + b.nbytes) for b in apart.values()), share * len(blocks))
    scopes = sorted({each.guard for each in apart.values() if each.guard is not None})
    guards = [report.guards[number] for number in scopes]
    lanes = lanes_of([(guard.start_us, guard.end_us) for guard in guards])
    return {
        "level": level,
        "peakBytes": report.memory[level].peak_bytes,
        "capacity": report.memory[level].capacity_bytes,
        "atPeak": [n for n, each in buffers.items() if each.at_peak] or _most_at_once(buffers),
        "blocks": [
            [numbers, place * share, (place + 0.92) * share] for place, numbers in enumerate(blocks)
        ],
        "boxes": [[n, scale.at(b.offset), scale.at(b.offset + b.nbytes)] for n, b in apart.items()],
        "ticks": _ticks(scale),
        "guards": [
            [text(guard.name), guard.start_us, guard.end_us, lane]
            for guard, lane in zip(guards, lanes, strict=True)
        ],
    }


def _blocks(buffers: dict[int, BufferReport], latency_us: float) -> Sequence[list[int]]:
    """The buffers that last the whole run, by kind, for the kinds that have many."""
    lasting: dict[str, list[int]] = defaultdict(list)
    for number, each in buffers.items():
        if each.start_us == 0 and each.end_us >= latency_us:
            lasting[_kind(each)].append(number)
    return [numbers for numbers in lasting.values() if len(numbers) > _MAX_LASTING]


def _block_share(blocks: int, others: int) -> float:
    """A block's part of the map's height, which is more where there is little else to show."""
    if others > _MAX_LASTING:
        return _BLOCK_SHARE
    return (_BLOCKS_BESIDE_FEW if others else 1) / max(1, blocks)


def _most_at_once(buffers: dict[int, BufferReport]) -> list[int]:
    """A report of an earlier release does not say what is live at the peak, but its times do."""
    changes: dict[float, int] = defaultdict(int)
    for each in buffers.values():
        changes[each.start_us] += each.nbytes
        changes[each.end_us] -= each.nbytes
    times = sorted(changes)
    live = list(accumulate(map(changes.__getitem__, times)))
    when = times[live.index(max(live))]
    return [number for number, each in buffers.items() if each.start_us <= when < each.end_us]


def _ticks(scale: "_Scale") -> list[tuple[float, str]]:
    """Addresses too close together for four digits to tell apart are counted from the lowest."""
    marks = list(dict.fromkeys(scale.marks()))
    labels = [format_size(address) for address in marks]
    if len(set(labels)) < len(labels):
        labels[1:] = [f"+{format_size(address - marks[0])}" for address in marks[1:]]
    return list(zip(map(scale.at, marks), labels, strict=True))


class _Scale:
    """Addresses as heights from `floor` to 1, with the ranges that nothing uses closed up."""

    def __init__(self, ranges: Iterable[tuple[int, int]], floor: float) -> None:
        self._used: list[list[int]] = []
        for start, end in sorted(ranges):
            if self._used and start <= self._used[-1][1]:
                self._used[-1][1] = max(self._used[-1][1], end)
            else:
                self._used.append([start, end])
        self._starts = [start for start, _ in self._used]
        widest = _GAP_SHARE * sum(end - start for start, end in self._used)
        following = [*self._starts[1:], None]
        heights = (
            end - start + (min(after - end, widest) if after else 0)
            for (start, end), after in zip(self._used, following, strict=False)
        )
        self._bases = [0.0, *accumulate(heights)]
        self._floor = floor

    def at(self, address: int) -> float:
        part = bisect_right(self._starts, address) - 1
        share = (self._bases[part] + address - self._starts[part]) / self._bases[-1]
        return round(self._floor + (1 - self._floor) * share, 5)

    def marks(self) -> list[int]:
        """Addresses to label, evenly spread in height."""
        marks = []
        for quarter in range(5) if self._used else ():
            height = self._bases[-1] * quarter / 4
            part = min(bisect_right(self._bases, height), len(self._used)) - 1
            start, end = self._used[part]
            marks.append(min(end, start + round(height - self._bases[part])))
        return marks
