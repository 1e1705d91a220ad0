"""A CUDA GPU: streaming multiprocessors with tensor cores, behind an L2 cache."""

from functools import partial

from xpusim.configs.specs import GPUSpec
from xpusim.sim.costs import passes, sorting, strided
from xpusim.sim.costs.hardware import AccessPath, Algorithms, Engine, Machine, Threads
from xpusim.sim.costs.kinds.gpu import attention, convolution, quantised, quantisers
from xpusim.sim.costs.kinds.gpu.machine import GPU
from xpusim.sim.costs.kinds.gpu.tiles import WARP
from xpusim.sim.work import Attention, BlockQuantising, Convolution, Gemm, RowQuantising, Scan, Sort

# A block of 256 threads with four elements each, as elementwise CUDA kernels are launched.
_BLOCK_ELEMENTS = 1024
_ACCESS = AccessPath(least_cache_bytes=24 * 2**10, writes_through=True, wavefront_bytes=128)
_ALGORITHMS = {
    **passes.ALGORITHMS,
    Gemm: Algorithms(quantised.algorithms, quantised.branches),
    **dict.fromkeys((BlockQuantising, RowQuantising), Algorithms(quantisers.algorithms)),
    Convolution: Algorithms(convolution.algorithms, convolution.branches),
    Attention: Algorithms(attention.algorithms, attention.branches),
    Scan: Algorithms(partial(strided.tree_scans, looks_back=True), strided.branches),
    Sort: Algorithms(sorting.radix_sorts, sorting.branches),
}


def build(spec: GPUSpec, prefix: str) -> Machine:
    sm = spec.sm
    bandwidth = max(sm.count * sm.l2_bytes_per_cycle * spec.clock, 1.5 * spec.gm.bandwidth)
    l2 = spec.l2.model_copy(update={"bandwidth": spec.l2.bandwidth or bandwidth})
    return GPU(
        spec=spec,
        vector=Engine.of(prefix + "cuda_cores", sm, sm.macs_per_cycle),
        matrix=Engine.of(prefix + "tensor_cores", sm, sm.tensor_macs_per_cycle),
        levels={prefix + "l2": l2, prefix + "gm": spec.gm},
        main=prefix + "gm",
        cache=prefix + "l2" if l2.size else None,
        link=spec.link,
        streaming_units=sm.count,
        block_elements=_BLOCK_ELEMENTS,
        unit_memory=sm.shared_memory,
        threads=Threads(WARP, sm.max_threads),
        access=_ACCESS,
        matrix_alignment=sm.tensor_alignment,
        algorithms=_ALGORITHMS,
    )
