"""Timing two things against each other in one run. Import it before NumPy."""

import os
import statistics
import time
from collections.abc import Callable

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"


def compare(
    label: str,
    ours: Callable[[], object],
    peer: Callable[[], object],
    target: float | None,
    runs: int = 31,
    warm: bool = True,
) -> bool:
    """Print the ratio of median times over interleaved runs; True if it meets the target."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(runs + warm):
        for samples, function in zip(times, (ours, peer), strict=True):
            start = time.perf_counter()
            function()
            samples.append(time.perf_counter() - start)
    mine, theirs = (statistics.median(samples[warm:]) * 1e3 for samples in times)
    met = target is None or mine <= target * theirs
    verdict = f" ({target}x {'met' if met else 'MISSED'})" if target else ""
    print(f"{label}: {mine:.1f} / {theirs:.1f} ms = {mine / theirs:.3g}x{verdict}")
    return met
