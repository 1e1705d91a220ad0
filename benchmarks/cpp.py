"""A small primitive called from C++, against the same call from Python; and the build's cache."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness  # noqa: F401 (it limits the threads)

from xpusim import devices
from xpusim.devices import xdnn
from xpusim.frontends.cpp import toolchain
from xpusim.runner import programs

CALLS, RUNS = 5000, 7
PROGRAM = """#include <chrono>
#include <cstdio>
#include "xpu/xdnn.h"
namespace xpu = baidu::xpu::api;
int main() {
  xpu::Context* ctx = xpu::create_context();
  xpu::ctx_guard guard(ctx);
  float *x = guard.alloc<float>(64), *y = guard.alloc<float>(64);
  xpu::constant(ctx, x, 64, -1);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < %d; ++i) if (xpu::%s) return 1;
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  std::printf("%%f", taken.count());
}"""
JOBS = {
    "abs(ctx, x, y, 64)": lambda ctx, x, y: xdnn.abs(ctx, x, y, 64),
    "transpose(ctx, x, y, {8, 8}, {1, 0})": lambda ctx, x, y: xdnn.transpose(
        ctx, x, y, (8, 8), (1, 0)
    ),
}


def from_cpp(source: Path) -> float:
    with tempfile.TemporaryFile() as printed:
        assert programs.execute(str(source), [], None, {}, stdout=printed.fileno()).status == 0
        printed.seek(0)
        return float(printed.read())


def from_python(call: object) -> float:
    ctx = devices.create("kunlun-r200", checks="collect")
    with ctx.guard() as guard:
        x, y = guard.alloc(64, "float32"), guard.alloc(64, "float32")
        xdnn.constant(ctx, x, 64, -1)
        start = time.perf_counter()
        for _ in range(CALLS):
            assert call(ctx, x, y) == 0
        return time.perf_counter() - start


def main(source: Path) -> bool:
    met = []
    for text, call in JOBS.items():
        source.write_text(PROGRAM % (CALLS, text))
        pairs = [(from_cpp(source), from_python(call)) for _ in range(RUNS)]
        ours, theirs = (sorted(each)[RUNS // 2] / CALLS * 1e6 for each in zip(*pairs, strict=True))
        met.append(ours <= 1.5 * theirs)
        print(f"{text}: {ours:.0f} / {theirs:.0f} us = {ours / theirs:.2f}x (1.5x)")
    started, real = [], subprocess.run
    toolchain.subprocess.run = lambda *given, **named: started.append(1) or real(*given, **named)
    from_cpp(source)
    print(f"Runs of the compiler for an unchanged source: {len(started)} (0)")
    return all(met) and not started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch, "loop.cc")))
