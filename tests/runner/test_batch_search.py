"""The search for the largest batch, against counting up."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xpusim.devices import InvalidArgument
from xpusim.runner.batch_search import largest_batch


@given(st.integers(0, 1100), st.integers(0, 900), st.integers(1, 300), st.integers(1, 64))
def test_it_finds_what_counting_finds_in_few_tries(floor, fixed, each, granule):
    def peak(batch):
        """The optimiser's peak hides small batches, and memory comes in whole segments."""
        return -(-max(floor * 100, fixed * 100 + each * batch) // granule) * granule

    tried = []

    def needs(batch):
        tried.append(batch)
        return peak(batch) if peak(batch) <= 100_000 else None

    counted = next(batch for batch in range(10**6) if peak(batch + 1) > 100_000)
    assert largest_batch(needs, 100_000) == counted
    assert len(set(tried)) == len(tried) <= 2 * counted.bit_length() + 6


def test_memory_that_ignores_the_batch_is_an_error():
    with pytest.raises(InvalidArgument, match="does not seem to depend"):
        largest_batch(lambda batch: 1, 100)
