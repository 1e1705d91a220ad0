"""Timing calls on a CUDA GPU, and drawing the sizes to time."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence

import torch

Row = dict[str, object]
DTYPES = {
    "float64": torch.float64,
    "float32": torch.float32,
    "tf32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "int8": torch.int8,
}
# Calls cycle through this many copies of their inputs, which is xpusim's `--cache rotating`.
COPIES = 6


def draw(rng: random.Random, low: float, high: float, multiple: int = 1) -> int:
    """A size whose logarithm is uniform, rounded to a multiple."""
    size = math.exp(rng.uniform(math.log(low), math.log(high)))
    return max(1, round(size / multiple)) * multiple


def tensor(dtype: str, *shape: int) -> torch.Tensor:
    """Random values, since a card runs faster and cooler on zeros."""
    if dtype == "int8":
        return torch.randint(-100, 100, shape, dtype=torch.int8, device="cuda")
    return torch.randn(shape, dtype=DTYPES[dtype], device="cuda")


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def event_us(call: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) * 1e3)


def capture(
    call: Callable[..., object], make: Callable[[], Sequence[object]]
) -> tuple[Callable[[], None], int]:
    """A function that replays a CUDA graph of calls on rotating inputs, and the number of calls."""
    inputs = [make() for _ in range(COPIES)]
    call(*inputs[0])
    once = event_us(lambda: call(*inputs[1]))
    count = COPIES * (8 if once < 200 else 1)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            for index in range(count):
                call(*inputs[index % COPIES])
        finally:
            graph.capture_end()

    def replay(_alive: object = inputs) -> None:
        graph.replay()

    return replay, count


def graph_us(call: Callable[..., object], make: Callable[[], Sequence[object]]) -> float:
    """One call's share of a graph's replay: the median of five, after one to warm up."""
    replay, count = capture(call, make)
    repeats = 5 if event_us(replay) < 1e5 else 1
    latency = statistics.median(event_us(replay) for _ in range(repeats)) / count
    del replay
    if torch.cuda.memory_reserved() > 20 * 2**30:
        torch.cuda.empty_cache()
    return round(latency, 2)


def host_us(call: Callable[[], object], calls: int, warm_ups: int = 3) -> float:
    """One call's share of a loop that ends in a wait, by the host's clock: the median of three."""
    for _ in range(warm_ups):
        call()
    loops = []
    for _ in range(3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        loops.append(time.perf_counter() - start)
    return round(statistics.median(loops) / calls * 1e6, 2)
