"""Fitting the coefficients of quantised products to measured linear layers."""

from dataclasses import replace
from functools import reduce
from typing import cast

import numpy as np

from xpusim.configs.quantised import ProductCosts
from xpusim.memory.errors import InvalidArgument
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.kinds.gpu import quantisers
from xpusim.sim.costs.kinds.gpu.machine import GPU
from xpusim.sim.costs.kinds.gpu.quantised import kernel_for, products
from xpusim.sim.machine import describe
from xpusim.sim.work import Gemm, Quantising
from xpusim.studies.library_fit import Factor, LibraryFit
from xpusim.studies.samples import Batch

# How hard each scope's factors are pulled towards 1.
_PULL = {"all": 0.15, "generation": 0.6, "library": 0.3, "scheme": 0.25, "kernel": 0.3}
# These follow the card's memory, or belong to a single kernel or way of timing.
_SHARED_BY_ALL = (
    "read_recovery",
    "profiler_launches",
    "profiled_draw",
    "draw_onset",
    "packing_launches",
    "packing_cycles",
)
# Power is the hardware's, so one kernel's slowness at length must find another cause.
_BY_GENERATION = ("long_draw",)


def _factors_of(batch: Batch) -> list[Factor]:
    gpu, work = describe(batch.spec), cast(Gemm, batch.launches[-1][0])
    if not (isinstance(gpu, GPU) and (name := kernel_for(gpu, work))):
        raise InvalidArgument(f"{batch.rows[0].where}: no library's kernel takes this product.")
    return [
        (key, scope, label)
        for key in ProductCosts._fields
        for scope, label in name.groups().items()
        if scope == "all" or key not in _SHARED_BY_ALL
        if scope in ("all", "generation") or key not in _BY_GENERATION
    ]


def _kernel_seconds(batch: Batch, trials: Array) -> Array:
    gpu, costs = cast(GPU, describe(batch.spec)), ProductCosts(*trials)
    *before, (work, operands) = batch.launches
    assert isinstance(work, Gemm)
    # A small change keeps each row's fastest tile, which frees the plans' axis for the trials.
    tiled = products(gpu, work, operands, ProductCosts(*trials[:, 0]))[0]
    chosen = replace(gpu, chosen_plans=tiled.finalize().argmin(axis=1, keepdims=True))
    times = (each.finalize() for each in products(chosen, work, operands, costs))
    seconds: Array = reduce(np.minimum, times)
    for quantising, its_operands in before:
        assert isinstance(quantising, Quantising)
        (accumulator,) = quantisers.algorithms(gpu, quantising, its_operands, costs)
        seconds = seconds + accumulator.finalize()
    return seconds


QUANTISED = LibraryFit(ProductCosts()._asdict(), _PULL, _factors_of, _kernel_seconds)
