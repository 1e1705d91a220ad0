"""Continuous batching over a paged cache: which requests each of a server's steps works on.

Steps that only decode, between one event and the next, are taken together as a *run*. The work
thus grows with the requests, and not with their tokens.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from math import ceil
from typing import NamedTuple


class Chunk(NamedTuple):
    """Tokens of a prompt, after the `past` that are cached already."""

    tokens: int
    past: int


class Step(NamedTuple):
    """One pass of the model: `decodes` sequences with a mean `context`, and parts of prompts."""

    decodes: int
    context: float
    chunks: tuple[Chunk, ...] = ()

    @property
    def tokens(self) -> int:
        return self.decodes + sum(chunk.tokens for chunk in self.chunks)


class Policy(NamedTuple):
    """A step takes up to `step_tokens` tokens and `sequences` sequences, in each of its `lanes`.

    `splits` lets a prompt span steps, and `mixes` lets prompts share a step with decoding. With
    `reserves`, a request waits until its whole answer has room, and so is never evicted.
    """

    step_tokens: int
    sequences: int
    splits: bool
    mixes: bool
    reserves: bool
    lanes: int = 1


class PagedCache(NamedTuple):
    """It has `pages` pages, each with `page_tokens` tokens of one layer.

    A layer with a `window` keeps a ring of pages, which a request takes whole when it starts.
    """

    pages: int
    page_tokens: int
    full_layers: int
    windowed_layers: int = 0
    window: int = 0

    def pages_for(self, tokens: int, final_tokens: int | None = None) -> int:
        ring = min(final_tokens or tokens, self.window + self.page_tokens - 1)
        pages, ring_pages = -(-tokens // self.page_tokens), -(-ring // self.page_tokens)
        return pages * self.full_layers + ring_pages * self.windowed_layers


@dataclass(slots=True, eq=False)
class Request:
    """`sent`, `first` and `last` count the runs that had ended by then, and by those tokens."""

    input_len: int
    output_len: int
    # In seconds. Under a fixed concurrency, the server sets it.
    arrival: float = 0.0
    sent: int = 0
    first: int = 0
    last: int = 0
    generated: int = 0
    cached: int = 0
    # While it decodes: its cached tokens, less the count of decoding steps so far.
    offset: int = 0

    @property
    def final_tokens(self) -> int:
        """Its last token is never cached."""
        return self.input_len + self.output_len - 1


class Occupancy(NamedTuple):
    """When a run starts, the requests that run and that wait during it, and its most pages."""

    start: float
    running: int
    waiting: int
    pages: int


class Schedule(NamedTuple):
    """`times` has the start, and then the end of each run, in seconds."""

    times: list[float]
    runs: list[tuple[Step, int]]
    evictions: int
    peak_pages: int
    peak_sequences: int
    # The most requests that were ever waiting to start.
    peak_queue: int
    occupancy: list[Occupancy]


def serve(
    requests: Sequence[Request],
    policy: Policy,
    cache: PagedCache,
    seconds_of: Callable[[Step], float],
    concurrency: int | None = None,
) -> Schedule:
    """Each request must fit the cache alone. They come in order, at their `arrival`.

    With a `concurrency`, that many come at once, and each answer brings the next request instead.
    """
    return _Server(requests, policy, cache, seconds_of, concurrency).run()


class _Server:
    def __init__(
        self,
        requests: Sequence[Request],
        policy: Policy,
        cache: PagedCache,
        seconds_of: Callable[[Step], float],
        concurrency: int | None,
    ) -> None:
        self._policy, self._cache, self._seconds_of = policy, cache, seconds_of
        self._coming, self._clients = deque(requests), concurrency
        self._waiting: deque[Request] = deque()
        self._prefilling: deque[Request] = deque()
        # In the order of their starts, each with its number in the heap of `_ends`.
        self._decoding: dict[Request, int] = {}
        self._ends: list[tuple[int, int, Request]] = []
        # How many of them have each offset within a page, which says when they take a new one.
        self._phases = [0] * cache.page_tokens
        self._steps = self._offsets = self._starts = self._pages = 0
        self._now, self._times = 0.0, [0.0]
        self._runs: list[tuple[Step, int]] = []
        self._occupancy: list[Occupancy] = []
        self._evictions = self._peak_pages = self._peak_sequences = self._peak_queue = 0

    def run(self) -> Schedule:
        while self._coming or self._waiting or self._prefilling or self._decoding:
            self._receive()
            mixes, evictions = self._policy.mixes, self._evictions
            if mixes:
                self._make_room()
            chunks = self._next_chunks(may_start=evictions == self._evictions)
            if not (chunks or mixes):
                self._make_room()
            self._peak_queue = max(self._peak_queue, len(self._waiting))
            if chunks:
                self._prefill(chunks)
            elif self._decoding:
                self._decode()
        peaks = self._peak_pages, self._peak_sequences, self._peak_queue
        return Schedule(self._times, self._runs, self._evictions, *peaks, self._occupancy)

    def _receive(self) -> None:
        coming = self._coming
        if self._clients is None and not (self._waiting or self._prefilling or self._decoding):
            self._now = max(self._now, coming[0].arrival)
        while coming and (
            coming[0].arrival <= self._now if self._clients is None else self._clients
        ):
            request = coming.popleft()
            if self._clients:
                self._clients -= 1
                request.arrival = self._now
            request.sent = len(self._runs)
            self._waiting.append(request)

    def _held(self, request: Request, tokens: int) -> int:
        final = request.final_tokens
        return self._cache.pages_for(final if self._policy.reserves else tokens, final)

    def _growth(self, steps: int) -> int:
        """The pages that the decoding requests take in this many more steps."""
        if self._policy.reserves:
            return 0
        size = self._cache.page_tokens
        rounds, rest = divmod(steps, size)
        filled = sum(self._phases[(-self._steps - ahead) % size] for ahead in range(rest))
        return (rounds * len(self._decoding) + filled) * self._cache.full_layers

    def _make_room(self) -> None:
        """For one more step. The latest to start gives way, and will compute its cache again."""
        while self._pages + self._growth(1) > self._cache.pages:
            if self._prefilling:
                request = self._prefilling.pop()
                self._pages -= self._held(request, request.input_len + request.generated)
            else:
                self._stop(request := next(reversed(self._decoding)))
            request.cached = 0
            self._waiting.appendleft(request)
            self._evictions += 1

    def _next_chunks(self, may_start: bool) -> list[Chunk]:
        """One for each of the first requests in `_prefilling`, which takes those that start."""
        policy, chunks = self._policy, list[Chunk]()
        budget = policy.step_tokens * policy.lanes - policy.mixes * len(self._decoding)
        free = self._cache.pages - policy.mixes * self._growth(1)
        while budget > 0 or not (chunks or policy.splits):
            is_new = len(chunks) == len(self._prefilling)
            if is_new and not (may_start and self._waiting):
                break
            request = self._waiting[0] if is_new else self._prefilling[len(chunks)]
            tokens = request.input_len + request.generated - request.cached
            if not policy.splits and chunks and tokens > budget and len(chunks) >= policy.lanes:
                break
            if is_new:
                running, pages = len(self._decoding) + len(chunks), self._held(request, tokens)
                # A page to spare for each request keeps a new one from being evicted at once.
                spare = 0 if policy.reserves else running * self._cache.full_layers
                if running >= policy.sequences * policy.lanes or self._pages + pages + spare > free:
                    break
                self._pages += pages
                self._prefilling.append(self._waiting.popleft())
            tokens = min(tokens, budget, policy.step_tokens) if policy.splits else tokens
            chunks.append(Chunk(tokens, request.cached))
            budget -= tokens
        return chunks

    def _prefill(self, chunks: list[Chunk]) -> None:
        decodes = len(self._decoding) * self._policy.mixes
        self._spend(Step(decodes, self._context(1) if decodes else 0, tuple(chunks)), 1)
        unfinished = []
        for chunk in chunks:
            request = self._prefilling.popleft()
            request.cached += chunk.tokens
            if request.cached < request.input_len + request.generated:
                unfinished.append(request)
            else:
                request.first = request.first or len(self._runs)
                self._start(request)
        self._prefilling.extendleft(reversed(unfinished))
        self._finish()

    def _decode(self) -> None:
        """Until a request ends or arrives, the cache fills, or the context has doubled."""
        count, free = len(self._decoding), self._cache.pages - self._pages
        steps = min(self._ends[0][0] - self._steps, ceil(self._context(1)))
        if self._growth(steps) > free:
            steps = bisect_right(range(1, steps), free, key=self._growth)
        if self._coming and self._clients is None:
            wait = self._coming[0].arrival - self._now
            each = self._seconds_of(Step(count, self._context(1)))
            steps = min(steps, max(1, ceil(wait / each)))
        self._spend(Step(count, self._context(steps)), steps)
        self._finish()

    def _context(self, steps: int) -> float:
        """The mean keys that a decoding request sees over the next steps, its new one included."""
        return self._offsets / len(self._decoding) + self._steps + (steps + 1) / 2

    def _spend(self, step: Step, count: int) -> None:
        start = self._now
        self._now += count * self._seconds_of(step)
        self._times.append(self._now)
        self._runs.append((step, count))
        if step.decodes:
            self._pages += self._growth(count)
            self._steps += count
        self._peak_pages = max(self._peak_pages, self._pages)
        running = len(self._decoding) + len(self._prefilling)
        self._peak_sequences = max(self._peak_sequences, running)
        self._occupancy.append(Occupancy(start, running, len(self._waiting), self._pages))

    def _start(self, request: Request) -> None:
        request.offset = request.cached - self._steps
        self._starts += 1
        self._decoding[request] = self._starts
        heappush(self._ends, (request.final_tokens - request.offset, self._starts, request))
        self._offsets += request.offset
        self._phases[request.offset % len(self._phases)] += 1

    def _stop(self, request: Request) -> None:
        del self._decoding[request]
        cached = request.offset + self._steps
        request.generated = cached - request.input_len + 1
        self._pages -= self._held(request, cached)
        self._offsets -= request.offset
        self._phases[request.offset % len(self._phases)] -= 1
        while self._ends and self._decoding.get(self._ends[0][2]) != self._ends[0][1]:
            heappop(self._ends)

    def _finish(self) -> None:
        while self._ends and self._ends[0][0] <= self._steps:
            request = self._ends[0][2]
            self._stop(request)
            request.last = len(self._runs)
            if self._clients is not None:
                self._clients += 1
