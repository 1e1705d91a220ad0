"""PyTorch's storages as the memories of a launch, and pointers into them."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch

from xpusim.frontends.pytorch.tensors import Geometry, Storage, host_tensor
from xpusim.frontends.triton.arguments import TensorArgument
from xpusim.frontends.triton.indexing import from_array
from xpusim.frontends.triton.numbers import DType, wrapped
from xpusim.frontends.triton.running import Run
from xpusim.kernels.tiles.memories import ElementAccess
from xpusim.kernels.tiles.off_chip import OffChipMemory
from xpusim.kernels.tiles.patterns import Pattern
from xpusim.kernels.tiles.running import LaunchState
from xpusim.kernels.tiles.views import View
from xpusim.memory.buffer import Buffer
from xpusim.memory.dtypes import DTYPE_BY_NAME, int8
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array
from xpusim.sim.programs import AccessKind


def bytes_of(storage: Storage) -> Array:
    return host_tensor(storage.bytes(), Geometry((storage.nbytes,), (1,), torch.uint8)).numpy()


class StorageMemory(OffChipMemory):
    """`storing` has the values of the store being checked, and `missing` a load's unset lanes."""

    def __init__(self, run: Run, operand: str, storage: Storage, dtype: DType) -> None:
        assert storage.ref is not None
        self.storage, self.views, self._run = storage, list[View](), run
        self.storing: Array | None = None
        self.missing: Array | None = None
        self._is_private = False
        element = int8 if dtype.itemsize == 1 else DTYPE_BY_NAME[dtype.name]
        super().__init__(run, operand, Buffer(storage.ref, element, 0), run.locks)
        self.name = operand

    def values(self) -> Array | None:
        """An estimate asks for them only where they decide something."""
        if self.flat is None and self.storage.known and not self._is_private:
            self.flat = bytes_of(self.storage)[: self.size * self._itemsize].view(self.dtype.numpy)
        return self.flat

    def make_private(self, keeps_values: bool) -> None:
        """Before a launch that is only timed writes to it."""
        if not keeps_values:
            self.flat = None
        elif not self._is_private and (flat := self.values()) is not None:
            self.flat = flat.copy()
        self._is_private = True

    def take_as_written(self) -> None:
        """Since another memory may write the same bytes, as elements of another size."""
        self._gaps = None

    def report_unwritten(
        self, running: LaunchState, touch: ElementAccess, access_kind: AccessKind, missing: Array
    ) -> None:
        """What is loaded and then thrown away does no harm."""
        if access_kind is not AccessKind.LOAD:
            super().report_unwritten(running, touch, access_kind, missing)
        elif missing.any():
            self.missing = missing

    def check_one_writer(self, running: LaunchState, touch: ElementAccess) -> None:
        if (values := self.storing) is not None:
            chosen = touch.chosen
            which = np.searchsorted(chosen.distinct, chosen.offsets)
            winners = np.empty(len(chosen.distinct), values.dtype)
            winners[which] = values
            if (differs := _differ(winners[which], values)).any():
                what = f"stores different values in {touch.describe(differs)} at once"
                running.report(Kind.WRITE_WRITE_RACE, what, self.allocation)

    def _matters(self, touch: ElementAccess, racing: Array) -> bool:
        """Kernels often store a value that is there already, or that others store too."""
        if not self._run.computes:
            return False
        if self.storing is None or (present := touch.read()) is None:
            return True
        return bool(_differ(present, self.storing)[racing].any())

    def _find_values(self, running: LaunchState) -> Array | None:
        return self.values() if self._run.computes else None

    def _find_gaps(self) -> Array | None:
        return None if self.storage.is_written or not self._run.computes else super()._find_gaps()


def _differ(a: Array, b: Array) -> Array:
    return np.asarray(a.view(f"u{a.itemsize}") != b.view(f"u{a.itemsize}"))


class Anywhere:
    """The view of pointers that were made from integers. Their offsets count from address 0.

    Those that are not aligned lie `odd` bytes further, which is no fault until they are used.
    """

    memory, is_dense, low, high = None, False, 0, 0

    def __init__(self, dtype: DType, odd: Any = 0) -> None:
        self.dtype, self.odd = dtype, odd


Pointer: TypeAlias = tuple[Any, Pattern, int]


class Memories:
    """Those that a launch has reached. Types of one size share a memory."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.reached: dict[tuple[Storage, int], StorageMemory] = {}
        self._whole: dict[StorageMemory, View] = {}

    def argument(self, given: TensorArgument, dtype: DType) -> Pointer:
        name, storage, start, shape, strides = given
        memory = self._memory(name, storage, dtype)
        if start and memory.name == name:  # messages count elements from the storage's first
            memory.name = f"storage of {name}"
        if shape is None:
            return self._view(storage, dtype), self._run.single, start
        memory.draw_as(name, start, shape, strides)
        memory.views.append(View(memory, name, start, shape, strides))
        return memory.views[-1], self._run.single, start

    def addresses(self, pointer: Pointer) -> Array:
        view, pattern, base = pointer
        size = (view.memory or view).dtype.itemsize
        start = view.memory.address if view.memory else view.odd
        return np.asarray(pattern.values * size + wrapped(base * size, 64) + start)

    def at(self, addresses: Any, dtype: DType, storage: Storage | None = None) -> Pointer:
        """Pointers to these addresses, which are known to be meant for any `storage` given."""
        low, high, odd = int(addresses.min()), int(addresses.max()), addresses % dtype.itemsize
        if not storage and (found := self._holding(low)) is self._holding(high):
            storage = found
        if not storage or odd.any():
            return Anywhere(dtype, odd if odd.any() else 0), *from_array(
                self._run, addresses // dtype.itemsize
            )
        view = self._view(storage, dtype)
        return view, *from_array(self._run, (addresses - view.memory.address) // dtype.itemsize)

    def retyped(self, pointer: Pointer, dtype: DType) -> Pointer:
        memory = pointer[0].memory
        return self.at(self.addresses(pointer), dtype, memory and memory.storage)

    def selected(self, chooses: Any, a: Pointer, b: Pointer, dtype: DType) -> Pointer:
        if a[0] is b[0]:
            offsets = (pattern.values + wrapped(base, 64) for _, pattern, base in (a, b))
            return a[0], *from_array(self._run, np.where(chooses, *offsets))
        return self.at(np.where(chooses, self.addresses(a), self.addresses(b)), dtype)

    def split(self, pointer: Pointer, active: Array) -> Iterator[tuple[Pointer | None, Array]]:
        """Pointers from anywhere, by storage, with their lanes. Those that reach none come last."""
        addresses, left = np.broadcast_to(self.addresses(pointer), active.shape), active.copy()
        size = pointer[0].dtype.itemsize
        if (addresses[active] % size).any():
            self._run.report(
                Kind.MISALIGNED, f"uses a pointer that is not aligned to its {size} bytes"
            )
        addresses = addresses - addresses % size
        for address in np.unique(addresses[active]).tolist():
            if left.any() and (storage := self._holding(address)):
                start = _address(storage)
                lanes = left & (addresses >= start) & (addresses < start + storage.nbytes)
                if lanes.any():
                    left &= ~lanes
                    yield (
                        self.at(np.where(lanes, addresses, start), pointer[0].dtype, storage),
                        lanes,
                    )
        if left.any():
            yield None, left

    def _memory(self, name: str, storage: Storage, dtype: DType) -> StorageMemory:
        if (key := (storage, dtype.itemsize)) not in self.reached:
            self.reached[key] = StorageMemory(self._run, name, storage, dtype)
            if len(same := [each for each in self.reached.values() if each.storage is storage]) > 1:
                for each in same:
                    each.take_as_written()
        return self.reached[key]

    def _view(self, storage: Storage, dtype: DType) -> Any:
        memory = self._memory(f"pointer {len(self.reached)}", storage, dtype)
        if memory not in self._whole:
            self._whole[memory] = View(memory, memory.operand, 0, (memory.size,), (1,))
            memory.views.append(self._whole[memory])
        return self._whole[memory]

    def _holding(self, address: int) -> Storage | None:
        if not (after := bisect_right(self._live, address, key=_address)):
            return None
        storage = self._live[after - 1]
        return storage if address < _address(storage) + storage.nbytes else None

    @cached_property
    def _live(self) -> list[Storage]:
        return sorted(
            (each for each in self._run.card.memory.storages if each.nbytes), key=_address
        )


def _address(storage: Storage) -> int:
    assert storage.ref is not None
    return storage.ref.allocation.address
