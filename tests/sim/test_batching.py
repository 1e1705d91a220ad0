"""Continuous batching, against a server that takes one step at a time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xpusim.sim.batching import Chunk, PagedCache, Policy, Request, Step, serve

ROOMY = PagedCache(10**6, 4, 1)
MIXING = Policy(step_tokens=8, sequences=100, splits=True, mixes=True, reserves=False)


def seconds(step):
    """Each term is linear in the context, so a run's mean gives its exact time."""
    return 1 + 0.01 * step.decodes * step.context + 0.1 * step.tokens


def step_by_step(lengths, arrivals, pages, page):
    """Whole prompts first, pages on demand, and the latest to start evicted.

    Gives the times of each request's first and last tokens, and the number of evictions.
    """
    now, evictions, done = 0.0, 0, [0] * len(lengths)
    first, last, waiting, running = {}, {}, list(range(len(lengths))), []

    def held(ahead=0):
        return sum(-(-(lengths[i][0] + done[i] - 1 + ahead) // page) for i in running)

    while waiting or running:
        now = now if running else max(now, arrivals[waiting[0]])
        starting, used = [], held()
        while waiting and arrivals[i := waiting[0]] <= now:
            used += -(-(lengths[i][0] + done[i]) // page)
            if used + len(running) + len(starting) > pages:
                break
            starting.append(waiting.pop(0))
        if starting:
            now += 1 + 0.1 * sum(lengths[i][0] + done[i] for i in starting)
        else:
            while held(ahead=1) > pages:
                waiting.insert(0, running.pop())
                evictions += 1
            now += 1 + sum(0.1 + 0.01 * (lengths[i][0] + done[i]) for i in running)
        for i in starting or running:
            done[i] += 1
            first.setdefault(i, now)
            last[i] = now
        running = [i for i in running + starting if done[i] < lengths[i][1]]
    return [(first[i], last[i]) for i in range(len(lengths))], evictions


LENGTHS = st.lists(st.tuples(st.integers(1, 30), st.integers(1, 40)), min_size=1, max_size=12)


@given(LENGTHS, st.integers(18, 60))
def test_runs_take_the_time_of_their_steps(lengths, pages):
    requests = [Request(*each) for each in lengths]
    policy = Policy(10**6, 100, splits=False, mixes=False, reserves=False)
    schedule = serve(requests, policy, PagedCache(pages, 4, 1), seconds)
    times, evictions = step_by_step(lengths, [0] * len(lengths), pages, 4)
    found = [schedule.times[mark] for each in requests for mark in (each.first, each.last)]
    assert found == pytest.approx([time for pair in times for time in pair])
    assert schedule.evictions == evictions


@given(
    LENGTHS,
    st.tuples(st.integers(4, 40), st.integers(1, 6), *[st.booleans()] * 3, st.integers(1, 3)),
    st.integers(0, 40),
    st.sampled_from([None, 1, 5]),
)
def test_every_policy_finishes_within_its_cache(lengths, policy, spare, clients):
    cache = PagedCache(2 * 18 + 3 + spare, 4, 2, 1, 9)
    requests = [Request(*each, arrival=3.0 * at) for at, each in enumerate(lengths)]
    schedule = serve(requests, Policy(*policy), cache, seconds, clients)
    assert all(each.sent < each.first <= each.last for each in requests)
    assert schedule.peak_pages <= cache.pages
    assert schedule.peak_sequences <= min(policy[1] * policy[5], clients or 100)
    tokens = sum(step.tokens * count for step, count in schedule.runs)
    needed = sum(each.final_tokens for each in requests)
    assert tokens >= needed if schedule.evictions else tokens == needed
    assert not (policy[4] and schedule.evictions)


def test_a_long_prompt_is_split_and_shares_its_steps_with_decoding():
    schedule = serve([Request(3, 5), Request(14, 1)], MIXING, ROOMY, seconds)
    assert schedule.runs == [
        (Step(0, 0, (Chunk(3, 0), Chunk(5, 0))), 1),
        (Step(1, 4, (Chunk(7, 5),)), 1),
        (Step(1, 5, (Chunk(2, 12),)), 1),
        (Step(1, 6.5), 2),
    ]


def test_a_request_starts_after_the_step_in_which_it_arrives():
    requests = [Request(4, 100), Request(4, 1, arrival=10.5), Request(4, 1, arrival=500)]
    schedule = serve(requests, MIXING, ROOMY, lambda step: 1)
    assert [schedule.times[each.first] for each in requests] == [1, 12, 501]


def test_the_work_does_not_grow_with_the_answers():
    assert len(serve([Request(1000, 10**6)], MIXING, ROOMY, seconds).runs) < 125 + 12


def test_a_windowed_layer_holds_only_its_ring():
    assert PagedCache(0, 16, 1, 3, window=128).pages_for(1600) == 100 + 3 * 9
