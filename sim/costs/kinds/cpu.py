"""A CPU socket: cores with vector lanes and private caches, which share a last-level cache."""

from math import gcd

import numpy as np

from xpusim.configs.specs import CPUSpec
from xpusim.sim.costs import attention_partitioned, gemm_partitioned, passes, sorting, strided
from xpusim.sim.costs.formulas import hit_rate
from xpusim.sim.costs.gemm_partitioned import GemmUnit, PartitionedMachine
from xpusim.sim.costs.hardware import AccessPath, Algorithms, Engine, Machine, PrivateCache
from xpusim.sim.work import Attention, Gemm, Scan, Sort

# The least work for which a library starts another thread.
_GRAIN_ELEMENTS = 32768
_PAGE_BYTES = 4096
_L1_BYTES = 32 * 2**10


class CPU(PartitionedMachine):
    """A CPU's machine."""

    spec: CPUSpec

    def gemm_unit(self, work: Gemm) -> GemmUnit:
        return self.vector_unit(work, lanes=max(1, self.spec.core.vector // work.dtype.itemsize))

    def untiled_transpose(self, rows: int, row_bytes: int) -> tuple[float, float]:
        core, line = self.spec.core, self.spec.llc.line
        # Rows a multiple of the page apart fall in the same cache sets, and evict one another.
        crowding, column = max(1, gcd(row_bytes, _PAGE_BYTES) / line), rows * line
        overflow = np.log2(max(1, column * crowding / _L1_BYTES)) * (crowding > 1)
        misses = core.transpose_miss_cycles * (1 - hit_rate(_L1_BYTES, column))
        cycles = core.transpose_cycles + misses + core.transpose_conflict_cycles * overflow
        return cycles, core.transpose_efficiency


def build(spec: CPUSpec, prefix: str) -> Machine:
    core = spec.core
    own = PrivateCache(core.cache, core.cache_bytes_per_cycle, core.llc_bytes_per_cycle)
    return CPU(
        spec=spec,
        vector=Engine.of(prefix + "cores", core, core.macs_per_cycle, own),
        levels={prefix + "llc": spec.llc, prefix + "gm": spec.gm},
        main=prefix + "gm",
        cache=prefix + "llc" if spec.llc.size else None,
        streaming_units=min(core.count, core.streaming_threads or core.count),
        block_elements=_GRAIN_ELEMENTS,
        unit_memory=core.cache,
        access=AccessPath(),
        algorithms={
            **passes.ALGORITHMS,
            **gemm_partitioned.ALGORITHMS,
            Attention: Algorithms(attention_partitioned.algorithms),
            Scan: Algorithms(strided.serial_scans, strided.branches),
            Sort: Algorithms(sorting.comparison_sorts, sorting.branches),
        },
    )
