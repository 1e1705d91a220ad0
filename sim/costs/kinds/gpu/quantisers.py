"""The passes that quantise a product's activations on a GPU."""

import numpy as np

from xpusim.configs.quantised import (
    ProductCosts,
    ProductName,
    product_costs,
    product_design,
    product_name,
)
from xpusim.sim.costs import passes
from xpusim.sim.costs.accumulator import CostAccumulator
from xpusim.sim.costs.kinds.gpu.machine import GPU
from xpusim.sim.costs.kinds.gpu.quantised import scheme_of
from xpusim.sim.work import Operands, Quantising, RowQuantising, Streaming


def kernel_for(gpu: GPU, work: Quantising) -> ProductName | None:
    """The kernel that the pass feeds, if its library has a quantiser of its own."""
    scheme = scheme_of(work.levels, not isinstance(work, RowQuantising))
    name = product_name(gpu.spec.quantised_library, gpu.spec.compute_capability, scheme)
    return name if product_design(name).own_quantiser else None


def algorithms(
    gpu: GPU, work: Quantising, operands: Operands, costs: ProductCosts | None = None
) -> list[CostAccumulator]:
    """The plain pass, or else the library's own kernel. A fit passes its own `costs`."""
    name = kernel_for(gpu, work)
    if isinstance(work, RowQuantising):
        if name is None:
            return passes.reduction(gpu, work, operands)
        # A block takes a whole row, and keeps it on chip between its two passes.
        one_pass, walked = Streaming(work.rows * work.length, work.dtype, work.ops), work.length
    else:
        one_pass, walked = work, 0
    (accumulator,) = passes.streaming(gpu, one_pass, operands)
    if name:
        costs = costs or product_costs(name)
        shared = accumulator.busiest_elements * costs.quantise_cycles
        accumulator.busy("instructions", np.maximum(shared, walked * costs.quantise_row_cycles))
        accumulator.delay(gpu.spec.launch.start * (costs.quantise_launches - 1))
    return [accumulator]
