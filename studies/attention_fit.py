"""Fitting the attention kernels' coefficients to measured layers."""

from typing import cast

from xpusim.configs.attention import KernelCosts, KernelName
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.kinds.gpu.attention import fused, kernel_for
from xpusim.sim.costs.kinds.gpu.machine import GPU
from xpusim.sim.machine import describe
from xpusim.sim.work import Attention
from xpusim.studies.library_fit import Factor, LibraryFit
from xpusim.studies.samples import Batch

# How hard each scope's factors are pulled towards 1.
_PULL = {"all": 0.1, "generation": 0.4, "library": 0.4, "kernel": 0.4}
# The first follows the card's memory. The others rest on too few rows to tell kernels apart.
_SHARED_BY_ALL = ("read_recovery",)
_BY_LIBRARY = ("fp8_efficiency", "exposed", "sequence_cycles", "cast_efficiency")


def _launch(batch: Batch) -> tuple[GPU, Attention]:
    return cast(GPU, describe(batch.spec)), cast(Attention, batch.launches[0][0])


def kernel_of(batch: Batch) -> KernelName:
    return kernel_for(*_launch(batch))


def _factors_of(batch: Batch) -> list[Factor]:
    return [
        (key, scope, label)
        for key in KernelCosts._fields
        for scope, label in kernel_of(batch).groups().items()
        if scope == "all" or key not in _SHARED_BY_ALL
        if scope != "kernel" or key not in _BY_LIBRARY
    ]


def _kernel_seconds(batch: Batch, trials: Array) -> Array:
    return fused(*_launch(batch), batch.launches[0][1], KernelCosts(*trials)).finalize()


ATTENTION = LibraryFit(KernelCosts()._asdict(), _PULL, _factors_of, _kernel_seconds)
