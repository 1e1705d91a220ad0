"""A context run to a plan that was made for a whole model."""

from collections.abc import Iterable

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.devices.allocator import Place
from xpusim.devices.backends import context_on
from xpusim.devices.context import Context
from xpusim.devices.device import Device, Precision
from xpusim.memory.dtypes import DType
from xpusim.memory.space import AddressSpace
from xpusim.memory.tensor import Tensor
from xpusim.numerics.arrays import Array, Shape

_BOUNDLESS = 2**62
# A model has one stream, and every result is checked to be written throughout.
_MAX_READ_RUNS = 2**10


def boundless(spec: DeviceSpec, *, values: bool, precision: Precision) -> Context:
    """An unchecked context whose global memory, and whose host's, never runs out."""
    device = Device(spec, values=values, checks="off", precision=precision)
    for each, base in ((device.host, 2 * _BOUNDLESS), (device, device.gm.base)):
        gm = each.gm
        each.gm = AddressSpace(gm.name, base, _BOUNDLESS, gm.alignment, gm.segment)
    return context_on(device)


def follow(ctx: Context, tensors: Iterable[Place], scratch_offset: int | None) -> None:
    """Say where the next tensors go, and where guards' L3 scratch starts, if they get any."""
    ctx.checks.max_read_runs = _MAX_READ_RUNS
    ctx._allocator.plan = iter(tensors)
    ctx._scratch.follow_plan(scratch_offset)


def holding(ctx: Context, name: str, shape: Shape, dtype: DType, values: Array | None) -> Tensor:
    """A tensor that takes over an array as its storage, or that has no values.

    The sanitizer takes it for unwritten until `copies.upload_held`.
    """
    tensor = ctx.empty(shape, dtype, name=name)
    allocation = tensor.buffer.allocation
    if values is None:
        allocation.values_absent = True
    else:
        aligned = np.require(values, dtype.numpy, ["C", "A", "W"])
        allocation.storage = aligned.reshape(-1).view(np.uint8)
    return tensor
