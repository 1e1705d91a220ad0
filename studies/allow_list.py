"""The allow-list of work that may be called validated, from the rows that were scored."""

from collections import defaultdict
from collections.abc import Sequence

from xpusim.configs.accuracy import ScoredWork
from xpusim.sim.signatures import WorkSignature
from xpusim.studies import holdout
from xpusim.studies.holdout import Interval, Residual

# Work with fewer rows than this on a device is not listed, and with fewer than _OWN_RANGE_ROWS
# its range also takes in that of the same kind of work on every device and in every type.
_FEWEST_ROWS, _OWN_RANGE_ROWS = 10, 50
# A library runs the same kernels for these, so where both were scored they share their sizes.
_HALVES = {"float16": "bfloat16", "bfloat16": "float16"}


def kind_of(residual: Residual) -> str:
    """That of its last launch; any before it prepare that one."""
    return residual.signatures[-1].kind


def allow_lists(residuals: Sequence[Residual]) -> dict[str, list[ScoredWork]]:
    """Each device's list, from its residuals on new shapes."""
    by_kind = holdout.intervals(residuals, kind_of)
    groups: dict[tuple[str, ...], list[tuple[Residual, WorkSignature]]] = defaultdict(list)
    for each in residuals:
        for sign in each.signatures:
            groups[each.device, sign.kind, sign.dtype, *sign.sizes].append((each, sign))
    lists: dict[str, list[ScoredWork]] = defaultdict(list)
    for (device, kind, dtype, *dimensions), members in sorted(groups.items()):
        rows, signatures = zip(*members, strict=True)
        pooled = by_kind.get(kind_of(rows[0]))
        if len(rows) < _FEWEST_ROWS or pooled is None:
            continue
        own = holdout.interval([each.ratio for each in rows])
        twins = groups.get((device, kind, _HALVES.get(dtype, ""), *dimensions), [])
        if len(twins) >= _FEWEST_ROWS:
            signatures += tuple(sign for _, sign in twins)
        columns = {name: [sign.sizes[name] for sign in signatures] for name in dimensions}
        lists[device].append(
            ScoredWork(
                kind=kind,
                dtype=dtype,
                sizes={name: (min(sizes), max(sizes)) for name, sizes in columns.items()},
                stacks=tuple(sorted({each.stack for each in rows})),
                rows=len(rows),
                interval=own if len(rows) >= _OWN_RANGE_ROWS else _spanning(own, pooled),
            )
        )
    return lists


def _spanning(first: Interval, second: Interval) -> Interval:
    return min(first[0], second[0]), max(first[1], second[1])
