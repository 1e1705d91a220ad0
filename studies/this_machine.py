"""Measuring the local CPU through NumPy."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterator
from math import log2
from pathlib import Path

import numpy as np
import psutil

from xpusim.configs.accuracy import Family
from xpusim.configs.units import parse_size
from xpusim.studies.measurements import Row, Table

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_SECONDS_EACH = 0.05
_ROUNDS = 3
_CASES = 36
_LARGEST_ELEMENTS = 2**24
# The best rate seen is taken to be this share of the peak.
_BEST_EFFICIENCY = 0.92

ASSUMPTIONS = {
    "core.macs_per_cycle": "from the fastest matrix product measured",
    "gm.bandwidth": "enough for every core at the fastest rate measured",
    "llc.bandwidth": "enough for every core",
    "core.streaming_threads": "NumPy runs all but its matrix products on one thread",
}

_Case = tuple[Family, dict[str, object], Callable[[], Callable[[], object]]]


def measure(track: Callable[[list[_Case]], Iterator[_Case]] = iter) -> Table:
    """Time each case in several rounds, so that a passing disturbance spoils at most one."""
    cases = list(_cases())
    times = [_seconds(prepare()) for _, _, prepare in track(cases * _ROUNDS)]
    rows = []
    for index, (family, columns, _) in enumerate(cases):
        latency = statistics.median(times[index :: len(cases)]) * 1e6
        values = {key: str(value) for key, value in columns.items()}
        rows.append(Row(family, "this machine", [], values | {"latency_us": str(latency)}))
    return Table(Path("this-machine.csv"), [], rows)


def datasheet(table: Table) -> dict[str, object]:
    """What the system says of itself, with peaks set from the measurements."""
    cores: int = min(psutil.cpu_count(logical=False) or 1, _threads_allowed())
    frequency = psutil.cpu_freq() if hasattr(psutil, "cpu_freq") else None
    megahertz = round((frequency.max or frequency.current) if frequency else 0) or 3000
    caches = sorted(
        parse_size(file.read_text().strip() + "iB") for file in _CACHES.glob("index*/size")
    )
    private, shared = caches[-2:] if len(caches) >= 3 else (2**20, 2**24)
    best = max(
        row.integer("m")
        * row.integer("n")
        * row.integer("k")
        / (row.latency_us or 1)
        * (row.text("dtype") == "float32")
        for row in table.rows
        if row.family == "gemm"
    )
    macs = best / (cores * megahertz * _BEST_EFFICIENCY)
    return {
        "kind": "cpu",
        "description": f"This {platform.machine()} machine, through NumPy {np.__version__}",
        "source": "the operating system",
        "clock": f"{megahertz} MHz",
        "cache": "warm",
        "launch.issue": "0 us",
        "launch.wait": "0 us",
        "gm.size": psutil.virtual_memory().total,
        "gm.bandwidth": f"{cores * megahertz * 32} MB/s",
        "gm.latency": "90 ns",
        "llc.size": shared,
        "llc.bandwidth": f"{cores * megahertz * 128} MB/s",
        "core.count": cores,
        "core.cache": private,
        "core.streaming_threads": 1,
        "core.macs_per_cycle.float32": round(macs, 2),
        "core.macs_per_cycle.float64": round(macs / 2, 2),
    }


def _threads_allowed() -> int:
    limits = (os.environ.get(name, "") for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"))
    usable: int | None = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    return next((int(limit) for limit in limits if limit.isdecimal() and int(limit)), usable or 1)


def _cases() -> Iterator[_Case]:
    generator = np.random.default_rng(0)

    def size(low: int, high: int, round_one: bool) -> int:
        drawn = low * (high / low) ** generator.random()
        return 1 << round(log2(drawn)) if round_one else round(drawn)

    for index in range(_CASES):
        # Every third case has power-of-two sizes, whose rows collide in the caches.
        m, n, k = (size(48, 2000, index % 3 == 0) for _ in range(3))
        shape = {"batch": 1, "m": m, "n": n, "k": k, "trans_a": 0, "trans_b": 0}
        yield "gemm", {"dtype": "float32", **shape}, _call(np.matmul, (m, k), (k, n))
        elements = 2**14 * (_LARGEST_ELEMENTS / 2**14) ** (index / (_CASES - 1))
        rows = size(int(elements**0.5 / 2), int(elements**0.5 * 2), index % 3 == 0)
        cols = size(int(elements / rows), int(elements / rows) + 1, index % 3 == 0)
        columns = {"dtype": "float32", "rows": rows, "cols": cols}
        op, function = (("add", np.add), ("mul", np.multiply))[index % 2]
        yield "memory_bound", {**columns, "op": op}, _call(function, (rows, cols), (rows, cols))
        yield (
            "memory_bound",
            {**columns, "op": "transpose"},
            _call(lambda x: x.T.copy(), (rows, cols)),
        )


def _call(
    function: Callable[..., object], *shapes: tuple[int, int]
) -> Callable[[], Callable[[], object]]:
    def prepare() -> Callable[[], object]:
        arrays = [np.full(shape, 1.5, np.float32) for shape in shapes]
        return lambda: function(*arrays)

    return prepare


def _seconds(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    while sum(times) < _SECONDS_EACH and len(times) < 200:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
