"""The caching allocator against its rules, each with sizes worked out by hand."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xpusim.memory.caching import CachingAllocator
from xpusim.memory.caching_settings import CachingSettings
from xpusim.memory.errors import InvalidArgument, Unimplemented
from xpusim.memory.space import AddressSpace

MIB = 2**20


class Card:
    def __init__(self, options="", capacity=1024 * MIB):
        self.changes = []
        self.allocator = CachingAllocator(
            AddressSpace("gm", 2**40, capacity, 256),
            capacity,
            lambda address, nbytes, *_: self.changes.append((address, nbytes)),
        )
        self.allocator.settings = CachingSettings().updated(options)

    def take(self, nbytes, stream="main"):
        self.allocator.stream = stream
        grant = self.allocator.allocate(int(nbytes), "x", "tensor", "gm")
        return grant and (grant, int(nbytes))

    def give(self, taken):
        self.allocator.free(*taken, "tensor")

    @property
    def reserved(self):
        return self.allocator.reserved_bytes


@pytest.mark.parametrize(
    ("nbytes", "block", "segment"),
    [
        (1, 512, 2 * MIB),
        (513, 1024, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB - 512, 10 * MIB - 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # a rest of exactly 1 MiB is not split off
        (11 * MIB - 512, 11 * MIB - 512, 12 * MIB),
    ],
)
def test_rounding(nbytes, block, segment):
    card = Card()
    assert (card.take(nbytes)[0].footprint, card.reserved) == (block, segment)


def test_the_smallest_block_that_fits_is_taken_and_neighbours_merge():
    card = Card()
    a, b, c, d = (card.take(n * MIB) for n in (6, 3, 4, 7))
    card.give(a)
    card.give(c)
    again = card.take(4 * MIB)
    assert again[0].address == c[0].address
    card.give(again)
    card.give(b)
    assert card.take(13 * MIB)[0].address == a[0].address
    assert (d[0].footprint, card.reserved) == (7 * MIB, 20 * MIB)


def test_pools_and_streams_do_not_lend_to_one_another():
    card = Card()
    card.give(card.take(20 * MIB))
    card.take(512)
    card.take(20 * MIB, "side")
    assert card.reserved == 42 * MIB


def test_when_the_driver_refuses_whole_free_segments_go_back():
    card = Card(capacity=64 * MIB)
    card.take(2 * MIB)  # it keeps 20 MiB
    card.give(card.take(30 * MIB))
    assert card.take(46 * MIB) is None
    assert card.take(44 * MIB)
    assert (card.reserved, card.allocator.retries, card.allocator.failures) == (64 * MIB, 1, 1)


def test_a_block_that_is_held_is_active_but_not_allocated():
    card = Card()
    first = card.take(20 * MIB)
    card.allocator.hold(first[0].address)
    card.give(first)
    figures = [
        card.allocator.statistics[n, None].current for n in ("allocated_bytes", "active_bytes")
    ]
    assert figures == [0, 20 * MIB]
    assert card.take(20 * MIB)[0].address != first[0].address
    card.allocator.release(first[0].address)
    assert card.take(20 * MIB)[0].address == first[0].address


def test_oversize_blocks_are_not_split():
    card = Card("max_split_size_mb:64")
    card.give(card.take(100 * MIB))
    card.take(30 * MIB)
    card.take(80 * MIB)
    assert card.reserved == 210 * MIB
    assert card.take(82 * MIB)[0].footprint == 100 * MIB


def test_divisions_round_to_steps_between_powers_of_two():
    assert Card("roundup_power2_divisions:4").take(1200 * 2**10)[0].footprint == 1280 * 2**10
    card = Card("roundup_power2_divisions:[16:2, >:8]")
    assert [card.take(n * MIB)[0].footprint // MIB for n in (17, 65)] == [24, 72]


def test_an_expandable_segment_grows_by_pages_and_gives_back_its_middle():
    card = Card("expandable_segments:True", capacity=100 * MIB)
    _, middle, _ = (card.take(n * MIB) for n in (15, 50, 15))
    assert card.reserved == 80 * MIB
    card.give(middle)  # the pages from 20 to 60 MiB are wholly free
    assert card.take(60 * MIB)
    assert card.reserved == 100 * MIB


@pytest.mark.parametrize("options", ["", "expandable_segments:True", "max_split_size_mb:24"])
@given(
    st.lists(
        st.one_of(
            st.tuples(st.integers(1, 2 * MIB) | st.integers(1, 70 * MIB), st.sampled_from("ab")),
            st.integers(0, 9),
            st.none(),
        ),
        max_size=40,
    )
)
def test_blocks_never_overlap_and_lie_in_what_is_reserved(options, actions):
    card, live = Card(options, capacity=200 * MIB), []
    for action in actions:
        if action is None:
            card.allocator.empty_cache()
        elif isinstance(action, tuple):
            live += filter(None, [card.take(*action)])
        elif live:
            card.give(live.pop(action % len(live)))
        pages = set()
        for address, nbytes in card.changes:
            pages ^= set(range(address // (2 * MIB), (address + abs(nbytes)) // (2 * MIB)))
        spans = sorted((grant.address, grant.address + grant.footprint) for grant, _ in live)
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans))
        assert all(grant.footprint >= nbytes for grant, nbytes in live)
        assert all({at // (2 * MIB) for at in range(*span, MIB)} <= pages for span in spans)
        assert 2 * MIB * len(pages) == card.reserved <= 200 * MIB
    for each in live:
        card.give(each)
    card.allocator.empty_cache()
    assert card.reserved == 0


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ("expandable_segment:True", InvalidArgument, "expandable_segments"),
        ("expandable_segments:yes", InvalidArgument, "True or False"),
        ("max_split_size_mb:-1", InvalidArgument, "positive"),
        ("max_split_size_mb=64", InvalidArgument, "NAME:VALUE"),
        ("backend:cudaMallocAsync", Unimplemented, "cudaMallocAsync"),
    ],
)
def test_bad_options(options, kind, text):
    with pytest.raises(kind, match=text):
        Card(options)
