"""The allocator against a model that keeps one flag for each aligned cell."""

from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xpusim.memory.space import AddressSpace

BASE, CELL, CELLS = 4096, 16, 48


def holes(taken):
    """(length, first cell) of each free run."""
    runs = (list(run) for used, run in groupby(range(CELLS), taken.__contains__) if not used)
    return [(len(run), run[0]) for run in runs]


def best_fit(taken, cells, segment):
    for length, first in sorted(holes(taken)):
        for start in range(first, first + length - cells + 1):
            if not segment or cells > segment or start % segment + cells <= segment:
                return start
    return None


@pytest.mark.parametrize("segment", [None, 8])
@given(steps=st.lists(st.tuples(st.booleans(), st.integers(1, 12 * CELL)), min_size=20))
def test_allocation_follows_the_naive_model(segment, steps):
    space = AddressSpace("gm", BASE, CELLS * CELL + 5, CELL, segment and segment * CELL)
    blocks, taken, peak = [], set(), 0
    for freeing, number in steps:
        if freeing and blocks:
            block = blocks.pop(number % len(blocks))
            space.free(BASE + block[0] * CELL)
            taken -= set(block)
        else:
            cells = -(-number // CELL)
            start = best_fit(taken, cells, segment)
            assert space.allocate(number, "x") == (None if start is None else BASE + start * CELL)
            if start is not None:
                blocks.append(range(start, start + cells))
                taken |= set(blocks[-1])
        peak = max(peak, len(taken))
        free, largest = CELLS - len(taken), max(holes(taken), default=(0, 0))[0]
        assert (space.free_bytes, space.largest_hole) == (free * CELL, largest * CELL)
        assert space.peak_bytes == peak * CELL
        assert space.fragmentation == pytest.approx(1 - largest / free if free else 0)
    for block in blocks:
        space.free(BASE + block[0] * CELL)
    assert space.allocate(CELLS * CELL, "everything") == BASE
