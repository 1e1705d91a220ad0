"""Vector clocks, against plain dictionaries."""

import random

from xpusim.devices.clocks import VectorClock


def test_clocks_know_what_dictionaries_do_and_never_change():
    rng, clocks = random.Random(0), [(VectorClock(), {})]
    for number in range(400):
        (clock, known), (other, theirs) = rng.choice(clocks[-20:]), rng.choice(clocks)
        if number % 2:
            stream = rng.choice([0, 1, 2, 511, 512, 700, 1600])
            clocks.append((clock.advanced(stream, number), known | {stream: number}))
        else:
            both = {s: max(known.get(s, -1), theirs.get(s, -1)) for s in known | theirs}
            clocks.append((clock.merged(other), both))
            assert (clocks[-1][0] is clock) == (both == known)
    for clock, known in clocks:
        assert {s: n for s, n in enumerate(clock.numbers(1601).tolist()) if n >= 0} == known
        assert [clock[s] for s in (*known, 5, 9999)] == [*known.values(), -1, -1]
