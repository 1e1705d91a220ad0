"""The L3 planner, against naive versions, brute force and a mixed-integer program."""

import random
from itertools import combinations, product

import numpy as np
import pytest
from exact_placement import optimum_seconds
from hypothesis import given
from hypothesis import strategies as st

from xpusim.memory.errors import InvalidArgument
from xpusim.memory.placement import Item, Problem, Term, paddle, plan

KIB, MIB = 1 << 10, 1 << 20


def meet(a, b):
    return a.first <= b.last and b.first <= a.last


def assert_packs(problem, offsets, capacity):
    alive = []
    for index in sorted(offsets, key=lambda i: problem.items[i].first):
        item, start = problem.items[index], offsets[index]
        assert start % 64 == 0
        assert 0 <= start <= capacity - item.nbytes
        alive = [(other, at) for other, at in alive if meet(item, other)]
        assert all(start + item.nbytes <= at or at + other.nbytes <= start for other, at in alive)
        alive.append((item, start))


class Unpriced:
    """Terms that fail on any use."""


def subsets(count):
    return [set(chosen) for size in range(count + 1) for chosen in combinations(range(count), size)]


@st.composite
def problems(draw, max_items=30, steps=12):
    """Arbitrary lifetimes, and terms whose savings each need some set of their items."""
    items, has_scratch = [], set()
    for _ in range(draw(st.integers(0, max_items))):
        nbytes = 64 * draw(st.sampled_from([1, 1, 256, 512, 1024]) | st.integers(1, 1500))
        first = draw(st.integers(0, steps))
        if first not in has_scratch and draw(st.integers(0, 4)) == 4:
            has_scratch.add(first)
            items.append(Item(nbytes, first, first, scratch=True))
        else:
            items.append(Item(nbytes, first, draw(st.integers(first, steps))))
    terms = []
    for _ in range(draw(st.integers(len(items) // 2, len(items)))):
        members = draw(st.lists(st.integers(0, len(items) - 1), max_size=6, unique=True))
        entries = 2 ** len(members)
        saving = st.tuples(st.integers(0, entries - 1), st.integers(0, 9))
        savings = draw(st.lists(saving, min_size=1, max_size=4))
        seconds = [
            40.0 - sum(saved for needs, saved in savings if index & needs == needs)
            for index in range(entries)
        ]
        terms.append(Term(tuple(members), seconds))
    return Problem(items, terms)


capacities = st.sampled_from([0, 63, 64 * KIB, 128 * KIB]) | st.integers(0, 400 * KIB)


class Network:
    """A chain of launches priced by a roofline. A convolution also writes a max buffer."""

    def __init__(self):
        self.items, self.terms, self.max_of = [], [], {}

    def _new(self, nbytes, scratch=False):
        self.items.append(Item(nbytes, len(self.terms), len(self.terms), scratch))
        return len(self.items) - 1

    def launch(self, nbytes, *inputs, compute=None, scratch=0):
        reads, writes = list(inputs), [self._new(nbytes)]
        if compute is not None:
            reads += [self.max_of[i] for i in inputs[:1] if i in self.max_of]
            self.max_of[writes[0]] = self._new(64)
            writes.append(self.max_of[writes[0]])
        for item in reads:
            self.items[item] = self.items[item]._replace(last=len(self.terms))
        operands = reads + writes + ([self._new(scratch, scratch=True)] if scratch else [])
        seconds = []
        for index in range(2 ** len(operands)):
            in_l3 = {item for bit, item in enumerate(operands) if index >> bit & 1}
            gm = sum(self.items[item].nbytes for item in operands if item not in in_l3) / 435e9
            latency = sum(150e-9 if in_l3.issuperset(side) else 400e-9 for side in (reads, writes))
            seconds.append(1e-6 + latency + (gm**3 + (compute or 0) ** 3) ** (1 / 3))
        self.terms.append(Term(tuple(operands), seconds))
        return writes[0]


def network(block, unit, seed, repeats=2):
    net, rng = Network(), random.Random(seed)

    def conv(units, *inputs):
        scratch = rng.choice([0, 0, unit])
        return net.launch(units * unit, *inputs, compute=rng.uniform(0, 3e-6), scratch=scratch)

    x = conv(8)
    for scale in [4] * repeats + [2] * repeats + [1] * repeats:
        if block == "residual":
            x = conv(4 * scale, conv(scale, conv(scale, x)), x)
        elif block == "dense":
            grown = net.items[x].nbytes + unit
            x = net.launch(grown, x, conv(1, conv(scale, net.launch(grown - unit, x))))
        else:
            ends = [conv(scale, conv(rng.randint(1, 2 * scale), x)) for _ in range(4)]
            x = net.launch(4 * scale * unit, *ends)
    return Problem(net.items, net.terms)


def naive_buffers(items):
    """memory_optimize_pass: one buffer at a time takes each tensor that meets none of its own."""
    left = [i for i, item in enumerate(items) if not item.scratch]
    left.sort(key=lambda i: -items[i].nbytes)
    while left:
        members = []
        for i in left:
            if not any(meet(items[i], items[j]) for j in members):
                members.append(i)
        left = [i for i in left if i not in members]
        yield members


def test_seconds_reads_bit_i_for_the_ith_item_of_a_term():
    items = [Item(64, 0, 0)] * 3
    problem = Problem(items, [Term((2, 0), [8, 7, 4, 1]), Term((1,), [30, 10]), Term((), [100])])
    placements = [(), {2}, {0}, {0, 2}, {1}]
    assert [problem.seconds(placed) for placed in placements] == [138, 137, 134, 131, 118]


def test_none_places_only_the_scratch_that_fits():
    items = [Item(64, 0, 1), Item(128, 0, 0, scratch=True), Item(192, 1, 1, scratch=True)]
    assert plan(Problem(items, Unpriced()), 191, "none") == {1: 0}


def test_paddle_on_a_worked_example():
    """Buffers of {90}, {60, 40, 40} and {50, 50} KiB in 100 get 0, 40 and 50, leaving 10."""
    tensors = [(90, 0, 5), (60, 2, 3), (40, 0, 1), (40, 4, 5), (50, 0, 2), (50, 3, 5)]
    items = [Item(kib * KIB, first, last) for kib, first, last in tensors]
    items += [Item(10 * KIB, 2, 2, scratch=True), Item(10 * KIB + 64, 3, 3, scratch=True)]
    offsets = plan(Problem(items, Unpriced()), 100 * KIB, "paddle")
    assert offsets == {2: 0, 3: 0, 4: 40 * KIB, 5: 40 * KIB, 6: 90 * KIB}


@given(problems(max_items=16), capacities)
def test_paddle_serves_the_most_bytes_that_any_slots_could(problem, capacity):
    items = problem.items
    buffers = [members for members in naive_buffers(items) if len(members) > 1]
    requests = [[items[i].nbytes for i in members] for members in buffers]
    most = max(
        sum(
            size
            for slot, sizes in zip(slots, requests, strict=True)
            for size in sizes
            if size <= slot
        )
        for slots in product(*({0, *sizes} for sizes in requests))
        if sum(slots) <= capacity
    )
    offsets = plan(problem, capacity, "paddle")
    assert sum(items[i].nbytes for i in offsets if not items[i].scratch) == most
    assert all(len({offsets[i] for i in members if i in offsets}) <= 1 for members in buffers)


def test_paddle_with_thousands_of_sizes_is_close_to_exact():
    """Two buffers each see 1 to 2,000 units. One whole slot and half another serve the most."""
    items = [Item(64 * size, size, size) for size in range(1, 2001) for _ in range(2)]
    problem = Problem(items, Unpriced())
    offsets = plan(problem, 64 * 3000, "paddle")
    assert_packs(problem, offsets, 64 * 3000)
    exact = 64 * (sum(range(2001)) + sum(range(1001)))
    assert 0.99 * exact <= sum(items[i].nbytes for i in offsets) <= exact


@given(problems(), capacities, st.booleans())
def test_plans_pack_and_best_is_never_slower(problem, capacity, quick):
    plans = [plan(problem, capacity, name, quick=quick) for name in ("best", "paddle", "none")]
    for offsets in plans:
        assert_packs(problem, offsets, capacity)
    assert problem.seconds(plans[0]) == min(map(problem.seconds, plans))
    assert plan(problem, capacity, "best", quick=quick) == plans[0]


@given(problems(), st.integers(0, 1000))
def test_with_enough_bytes_everything_is_placed_unpriced(problem, spare):
    problem = Problem(problem.items, Unpriced())
    capacity = problem.enough_bytes() + spare
    offsets = plan(problem, capacity, "best")
    assert len(offsets) == len(problem.items)
    assert_packs(problem, offsets, capacity)


@pytest.mark.parametrize("block", ["residual", "dense", "branching"])
def test_enough_bytes_is_near_the_most_alive_at_once(block):
    problem = network(block, 49 * KIB, seed=0)
    peak = max(
        sum(item.nbytes for item in problem.items if item.first <= step <= item.last)
        for step in range(len(problem.terms))
    )
    assert peak <= problem.enough_bytes() <= 1.1 * peak


@given(problems(max_items=7, steps=4), capacities)
def test_the_integer_program_equals_brute_force(problem, capacity):
    def has_room(chosen):
        items = [problem.items[i] for i in chosen]
        loads = (sum(it.nbytes for it in items if it.first <= s <= it.last) for s in range(5))
        return max(loads) <= capacity

    least = min(map(problem.seconds, filter(has_room, subsets(len(problem.items)))))
    assert optimum_seconds(problem, capacity) == least
    assert problem.seconds(plan(problem, capacity, "best")) >= least


@given(
    st.sampled_from(["residual", "dense", "branching"]),
    st.sampled_from([49 * KIB, 64 * KIB, 98 * KIB, 196 * KIB]),
    st.integers(0, 1000),
    st.sampled_from([MIB, 2 * MIB, 4 * MIB]),
)
def test_best_is_within_two_percent_of_the_bound_on_networks(block, unit, seed, capacity):
    problem = network(block, unit, seed, repeats=1)
    offsets = plan(problem, capacity, "best")
    assert_packs(problem, offsets, capacity)
    assert 1 - 1e-9 <= problem.seconds(offsets) / optimum_seconds(problem, capacity) <= 1.02


def test_best_finds_a_saving_that_needs_two_items_together():
    items = [Item(MIB - 64, 0, 1), Item(64, 0, 1), Item(MIB // 2, 1, 2)]
    problem = Problem(items, [Term((0, 1), [9, 9, 9, 1]), Term((2,), [9, 2])])
    assert plan(problem, MIB, "best").keys() == {0, 1}


def test_best_gives_up_a_small_item_for_an_exact_fit():
    items = [Item(64, 0, 0), Item(MIB // 2, 0, 0), Item(MIB // 2, 0, 0)]
    problem = Problem(items, [Term((0,), [2, 1]), Term((1, 2), [9, 9, 9, 1])])
    assert plan(problem, MIB, "best").keys() == {1, 2}


def test_items_that_live_for_the_whole_run_are_chosen_by_what_they_save():
    chain = network("residual", 49 * KIB, seed=0, repeats=50)
    useful, useless = len(chain.items), len(chain.items) + 1
    items = [*chain.items, *[Item(MIB // 2, 0, len(chain.terms))] * 2]
    terms = [*chain.terms, Term((useful,), [1e-2, 0]), Term((useless,), [1e-9, 0])]
    problem = Problem(items, terms)
    offsets = plan(problem, 2 * MIB, "best")
    assert_packs(problem, offsets, 2 * MIB)
    assert offsets.keys() & {useful, useless} == {useful}


@pytest.mark.parametrize("seed", range(3))
def test_many_long_lifetimes(seed):
    rng = random.Random(seed)
    births = [rng.randrange(1000) for _ in range(300)]
    items = [Item(64 * rng.randint(1, 999), first, first + rng.randrange(400)) for first in births]
    problem = Problem(items, [Term((i,), [rng.random(), 0]) for i in range(len(items))])
    assert_packs(problem, plan(problem, MIB, "best"), MIB)
    enough = problem.enough_bytes()
    everything = plan(problem, enough, "best")
    assert len(everything) == len(items)
    assert_packs(problem, everything, enough)

    expected, used = {}, 0
    for members in naive_buffers(items):
        if len(members) > 1:
            expected |= dict.fromkeys(members, used)
            used += items[members[0]].nbytes
    assert plan(problem, used, "paddle") == expected


@pytest.mark.parametrize(
    ("capacity", "strategy", "message"),
    [(-1, "best", "0 or more"), (64, "fastest", "use none, paddle, best")],
)
def test_bad_arguments(capacity, strategy, message):
    with pytest.raises(InvalidArgument, match=message):
        plan(Problem([], []), capacity, strategy)


@pytest.mark.parametrize("seed", range(6))
def test_many_buffers_get_nearly_the_slots_of_a_full_knapsack(seed):
    rng = np.random.default_rng(seed)
    requests = [rng.integers(1, 12, rng.integers(2, 5)).tolist() for _ in range(400)]
    capacity = int(rng.integers(100, 3000))

    def served(sizes, slot):
        return sum(size for size in sizes if size <= slot)

    most = np.zeros(capacity + 1)  # by the room given to the buffers so far
    for sizes in requests:
        before = most.copy()
        for slot in sizes:
            most[slot:] = np.maximum(most[slot:], before[:-slot] + served(sizes, slot))
    slots = paddle._slot_sizes(requests, capacity)
    assert sum(slots) <= capacity
    assert most[-1] - max(map(sum, requests)) <= sum(map(served, requests, slots)) <= most[-1]
