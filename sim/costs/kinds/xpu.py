"""A Kunlun-style card: clusters, SDNN engines, and an L3 that software manages."""

from functools import partial

from xpusim.configs.specs import XPUSpec
from xpusim.sim.costs import attention_partitioned, gemm_partitioned, passes, sorting, strided
from xpusim.sim.costs.gemm_partitioned import GemmUnit, PartitionedMachine
from xpusim.sim.costs.hardware import AccessPath, Algorithms, Engine, Machine
from xpusim.sim.programs import Programs
from xpusim.sim.work import Attention, Gemm, Scan, Sort

# What each core fetches in one DMA.
_CORE_ELEMENTS = 64


class XPU(PartitionedMachine):
    """An XPU's machine."""

    spec: XPUSpec

    def gemm_unit(self, work: Gemm) -> GemmUnit:
        sdnn, engine = self.spec.sdnn, self.matrix
        if work.matrix_engine and engine and engine.supports(work.dtype):
            peak = engine.macs_per_cycle[work.dtype.name]
            return GemmUnit(engine, peak, (sdnn.block,) * 3, sdnn.weight_memory)
        return self.vector_unit(work, lanes=self.spec.cluster.cores)

    def staging_room(self, work: Programs) -> int:
        return self.spec.sdnn.weight_memory  # they go straight to the matrix engine


def build(spec: XPUSpec, prefix: str) -> Machine:
    cluster = spec.cluster
    sorts = partial(sorting.comparison_sorts, cores=cluster.cores, shares_rows=True)
    return XPU(
        spec=spec,
        vector=Engine.of(prefix + "cluster", cluster, cluster.macs_per_cycle),
        matrix=Engine.of(prefix + "sdnn", spec.sdnn, spec.sdnn.macs_per_cycle),
        levels={prefix + "l3": spec.l3, prefix + "gm": spec.gm},
        main=prefix + "gm",
        link=spec.link,
        streaming_units=cluster.count,
        block_elements=cluster.cores * _CORE_ELEMENTS,
        unit_memory=cluster.shared_memory,
        access=AccessPath(dma_cycles=cluster.dma_cycles),
        algorithms={
            **passes.ALGORITHMS,
            **gemm_partitioned.ALGORITHMS,
            Attention: Algorithms(attention_partitioned.algorithms),
            Scan: Algorithms(strided.tree_scans, strided.branches),
            Sort: Algorithms(sorts, sorting.branches),
        },
    )
