"""The types in which a run's matrix products are computed."""

from collections import Counter

from xpusim.sim.pricing import PlacedTask
from xpusim.sim.timeline import Timeline
from xpusim.sim.work import Attention, Convolution, Gemm

# A type with less than this share of the operations, such as a last layer's, is not named.
_NOTICEABLE = 0.1


def product_types(timeline: Timeline) -> list[str]:
    """Of matrix products, convolutions and attention, with the most used first."""
    operations = Counter[str]()
    for priced, total in timeline.totals.items():
        if name := _product_type(priced):
            operations[name] += sum(priced.cost.operations.values()) * total.launches
    least = _NOTICEABLE * operations.total()
    return [name for name, count in operations.most_common() if count >= least]


def _product_type(priced: PlacedTask) -> str | None:
    work, matrix = priced.task.work, priced.machine.matrix
    if isinstance(work, Attention):
        return work.dtype.name
    if not isinstance(work, Gemm | Convolution):
        return None
    has_tf32 = matrix is not None and "tf32" in matrix.macs_per_cycle
    return "tf32" if work.tf32 and has_tf32 and work.dtype.name == "float32" else work.dtype.name
