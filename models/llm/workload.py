"""The requests that a server is sent."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from xpusim.sim.batching import Request

Mode: TypeAlias = Literal["batch", "concurrency", "rate"]
# Each client sends this many requests in turn, unless a number is given.
ROUNDS = 10


class Lengths(NamedTuple):
    """Drawn evenly from this range."""

    least: int
    most: int

    @property
    def mean(self) -> float:
        return (self.least + self.most) / 2


class Workload(NamedTuple):
    """`requests` come all at once, from `clients` that each await an answer, or at a `rate`."""

    input_len: Lengths
    output_len: Lengths
    requests: int
    clients: int | None = None
    rate: float | None = None
    seed: int = 0

    @property
    def mode(self) -> Mode:
        return "rate" if self.rate else "concurrency" if self.clients else "batch"

    @property
    def at_once(self) -> int:
        """How many requests are wanted to run together."""
        return 1 if self.rate else min(self.requests, self.clients or self.requests)

    @property
    def most_tokens(self) -> int:
        """In the cache of one request, which never holds its last."""
        return self.input_len.most + self.output_len.most - 1

    def drawn(self) -> list[Request]:
        """At a rate, they arrive as a Poisson process whose gaps have exactly the mean asked."""
        random, count = np.random.default_rng(self.seed), self.requests
        gaps = np.zeros(count)
        if self.rate:
            gaps = random.exponential(size=count)
            gaps /= gaps.mean() * self.rate
        inputs, outputs = (
            random.integers(*each, count, endpoint=True).tolist()
            for each in (self.input_len, self.output_len)
        )
        return list(map(Request, inputs, outputs, (gaps.cumsum() - gaps[0]).tolist()))
