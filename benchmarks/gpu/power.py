"""The card's mean power while one kernel runs over and over."""

import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import pynvml
import torch
from library_kernels import PASSES
from timing import Row, allow_tf32, capture, event_us, tensor

# The driver averages power over a second, so the readings of the first are thrown away.
_SETTLE_SECONDS, _READ_SECONDS = 1.2, 0.6


def _sustained(call: Callable[..., object], make: Callable[[], Sequence[object]]) -> Row:
    card = pynvml.nvmlDeviceGetHandleByIndex(torch.cuda.current_device())
    replay, count = capture(call, make)
    replays = max(1, round(2e4 / event_us(replay)))
    watts: list[float] = []
    megahertz: list[int] = []

    def read() -> None:
        time.sleep(_SETTLE_SECONDS)
        for _ in range(6):
            watts.append(pynvml.nvmlDeviceGetPowerUsage(card) / 1e3)
            megahertz.append(pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM))
            time.sleep(_READ_SECONDS / 6)

    reader, latencies = threading.Thread(target=read), []
    reader.start()
    while reader.is_alive():
        burst = event_us(lambda: [replay() for _ in range(replays)])
        if watts:
            latencies.append(burst / replays / count)
    return {
        "power_limit_w": pynvml.nvmlDeviceGetEnforcedPowerLimit(card) // 1000,
        "latency_us": round(statistics.median(latencies), 2),
        "watts": round(statistics.mean(watts), 1),
        "clock_mhz": round(statistics.mean(megahertz)),
    }


def energy(_: random.Random) -> Iterator[Row]:
    """A pass over memory has `m` rows and `n` columns."""
    pynvml.nvmlInit()
    blank = dict.fromkeys(("batch", "heads", "kv_heads", "head_dim", "seq"), "")
    small = ((256, 256, 256), (1024, 1024, 1024), (16, 8192, 8192), (4096, 4096, 4096))
    large = ((1, 8192, 8192), (128, 8192, 8192), (512, 4096, 4096), (2048,) * 3, (8192,) * 3)
    for dtype in ("bfloat16", "float16", "tf32", "float32", "float64", "int8"):
        allow_tf32(dtype == "tf32")
        multiply = torch._int_mm if dtype == "int8" else torch.matmul
        for m, n, k in small + large * (dtype == "bfloat16"):
            m = max(m, 32) if dtype == "int8" else m
            figures = _sustained(
                lambda a, b, multiply=multiply: multiply(a, b.t()),
                lambda shapes=((m, k), (n, k)), t=dtype: [tensor(t, *each) for each in shapes],
            )
            yield {"dtype": dtype, "op": "gemm", "m": m, "n": n, "k": k} | blank | figures
    allow_tf32(False)
    for op in ("add", "gelu", "softmax", "layer_norm", "transpose", "sum"):
        for rows in (16, 512, 16384):
            shapes = [(rows, 4096)] * (2 if op == "add" else 1)
            figures = _sustained(
                PASSES[op][0], lambda shapes=shapes: [tensor("float16", *each) for each in shapes]
            )
            yield {"dtype": "float16", "op": op, "m": rows, "n": 4096, "k": ""} | blank | figures
