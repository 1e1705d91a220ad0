"""Products with a matrix that an index chooses for each."""

from math import ceil

import numpy as np

from xpusim.numerics.arrays import Array


def grouped_product(x: Array, weight: Array, index: Array, transposed: bool) -> Array:
    """x @ weight[index], as one product for each matrix that is chosen."""
    batch = np.broadcast_shapes(x.shape[:-2], index.shape)
    x, index = np.broadcast_to(x, (*batch, *x.shape[-2:])), np.broadcast_to(index, batch)
    matrices = weight.mT if transposed else weight
    out = np.empty((*x.shape[:-1], matrices.shape[2]), x.dtype)
    for expert in np.unique(index):
        rows = x[chosen := index == expert]
        sums = rows.reshape(-1, rows.shape[-1]) @ matrices[expert]
        out[chosen] = sums.reshape(*rows.shape[:-1], -1)
    return out


def experts_in_use(experts: int, choices: int) -> int:
    """How many distinct ones are expected among independent, uniform choices, rounded up."""
    return min(choices, ceil(experts * (1 - (1 - 1 / experts) ** choices)))
