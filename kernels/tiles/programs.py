"""What a program knows of itself, and its on-chip memory."""

from math import prod

from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.on_chip import OnChipMemory
from xpusim.kernels.tiles.references import Ref
from xpusim.kernels.tiles.running import current
from xpusim.kernels.tiles.scalars import Int32
from xpusim.memory import as_dtype, float32
from xpusim.memory.buffer import ShapeLike, as_shape
from xpusim.memory.dtypes import DTypeLike
from xpusim.numerics.arrays import Shape
from xpusim.sim.programs import Barrier


def program_id(axis: int = 0) -> Int32:
    return _on_axis(current().ids, axis, 0)


def num_programs(axis: int = 0) -> Int32:
    return _on_axis(current().grid, axis, 1)


def num_threads() -> int:
    """A program's threads on a GPU, its cluster's cores on an XPU, and 1 on a CPU."""
    return current().lanes.threads


def ds(start: int, size: int) -> slice:
    """The slice of `size` elements from `start`."""
    return slice(start, start + size)


def shared(shape: ShapeLike, dtype: DTypeLike = float32, name: str | None = None) -> Ref:
    """An unwritten array in the SM's or the cluster's shared memory, until the program ends."""
    dims = as_shape(shape)
    return Ref(OnChipMemory(current(), dims, as_dtype(dtype), name, is_local=False), 0, dims)


def local(shape: ShapeLike, dtype: DTypeLike = float32, name: str | None = None) -> Ref:
    """An array of this shape in each of an XPU cluster's cores: [cores, *shape] in all."""
    running, dims = current(), as_shape(shape)
    memory = OnChipMemory(running, dims, as_dtype(dtype), name, is_local=True)
    strides = (memory.pitch, *(prod(dims[axis + 1 :]) for axis in range(len(dims))))
    return Ref(memory, 0, (running.lanes.threads, *dims), strides)


def barrier() -> None:
    """Hold each thread until all have come, so that they see one another's shared memory."""
    running = current()
    running.step(Barrier())
    running.barriers += 1
    running.epoch += 1


def _on_axis(values: Shape, axis: int, beyond: int) -> Int32:
    if not isinstance(axis, int) or not 0 <= axis <= 2:
        raise InvalidArgument(f"A grid's axes are 0, 1 and 2, not {axis!r}.")
    return Int32(values[axis] if axis < len(values) else beyond)
