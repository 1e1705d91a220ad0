"""The time and the host memory that `xpusim llm` takes."""

import resource
import sys
from functools import partial

from harness import compare  # isort: split

import recordings

from xpusim import runner
from xpusim.models.llm.steps import forget_steps

MOST_BYTES = 500e6


def afresh(**options):
    """With no recording, cost or grid remembered from an earlier point."""
    forget_steps()
    return recordings.afresh(runner.estimate_llm, "llama-3.1-70b", "h100-sxm", cards=8, **options)


def main() -> bool:
    resnet = partial(recordings.afresh, recordings.latency, recordings.GPU)
    met = []
    for load in ({"batch": 1}, {"batch": 16}, {"batch": 48}):
        for output_len in (16, 1024, 32768):
            point = partial(afresh, output_len=output_len, **load)
            label = f"Llama-70B on 8 cards, {load}, {output_len:,} tokens out, over ResNet-50"
            met.append(compare(label, point, resnet, 2, runs=7))
    lengths = {"input_len": "256-2048", "output_len": "64-512"}
    many, few = (partial(afresh, rate=10, requests=n, **lengths) for n in (10_000, 1_000))
    met.append(compare("10,000 requests over 1,000", many, few, 12, runs=3, warm=False))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    met.append(peak < MOST_BYTES)
    print(f"peak host memory: {peak / 1e6:.0f} MB (500 MB {'met' if met[-1] else 'MISSED'})")
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
