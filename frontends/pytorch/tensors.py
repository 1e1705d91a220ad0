"""Tensors on the card: ordinary PyTorch tensors, whose storages hold an address and no bytes.

PyTorch's C++ knows the card as its spare backend, PrivateUse1. The bytes, where they are known,
lie in a CPU storage on the side.
"""

import mmap
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from xpusim.devices.streams import Stream
from xpusim.memory import dtypes
from xpusim.memory.buffer import StorageRef
from xpusim.memory.errors import Unimplemented
from xpusim.memory.host import require_host_memory
from xpusim.memory.origins import Site
from xpusim.memory.strides import Strided, span_bytes
from xpusim.numerics.arrays import Shape
from xpusim.sim.trace import MemoryRole

# Most of what a backend needs is private, and has no types.
C: Any = torch._C
aten: Any = torch.ops.aten

BACKEND, _SPARE = "xpusim", C._get_privateuse1_backend_name()
CARD, CUDA = torch.device(_SPARE, 0), torch.device("cuda", 0)
CPU, META = torch.device("cpu"), torch.device("meta")
HALVES = (torch.float16, torch.bfloat16)
true_device: Callable[[Tensor], torch.device] = C.TensorBase.device.__get__
_SET_STORAGE = aten.set_.source_Storage_storage_offset
# Linux's MAP_NORESERVE lets a mapping be larger than the machine's memory.
_MAPPED_BYTES, _UNRESERVED = 2**20, 0x4000
_HUGE_PAGED_BYTES = 2**28
_BY_SIZE = {1: dtypes.int8, 2: dtypes.float16, 4: dtypes.float32}


class Geometry(NamedTuple):
    """All of a tensor but its storage and its place in that."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Geometry":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Those of the smallest storage that holds it."""
        return span_bytes(self.shape, self.strides, self.dtype.itemsize)

    def on(self, device: torch.device) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


class Use(NamedTuple):
    """A stream's last launch on a storage. `epoch` is as in the race detector."""

    epoch: int
    name: str
    site: Site | None


class Storage:
    """What lies behind one of torch's storages on the card.

    One with no `ref` is a weight that an estimate keeps on the host, where it takes no memory.
    Its values may be `known` without any `data`, if they are all zero. `guesses` are the
    assumptions that they rest on.
    """

    def __init__(
        self,
        owner: Any,
        nbytes: int,
        known: bool,
        ref: StorageRef | None = None,
        stream: Stream | None = None,
        on_drop: Callable[["Storage"], None] | None = None,
    ) -> None:
        self.on_drop, self.owner, self.nbytes, self.known = on_drop, owner, nbytes, known
        self.ref, self.stream = ref, stream
        self.data: UntypedStorage | None = None
        self.guesses: frozenset[str] = frozenset()
        self.role: MemoryRole | None = None
        # An estimate never keeps the values of a parameter, however it is filled.
        self.is_learnt = False
        self.is_written = not nbytes
        # Whether a collective has used it, and whether it took the place of an emptied storage.
        self.is_exchanged = self.is_regrown = False
        # The streams other than its own that have used it, and those named to `record_stream`.
        self.visitors: dict[Stream, Use] = {}
        self.recorded: set[Stream] = set()

    def bytes(self) -> UntypedStorage:
        if self.data is None:
            self.data = zeroed_storage(self.nbytes)
        return self.data

    def forget(self) -> None:
        self.known, self.data = False, None

    def __del__(self) -> None:
        if self.on_drop:
            self.on_drop(self)


def zeroed_storage(nbytes: int) -> UntypedStorage:
    """The system supplies a large one's pages only when they are written."""
    if nbytes < _MAPPED_BYTES:
        return torch.zeros(nbytes, dtype=torch.uint8, device=CPU).untyped_storage()
    pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | _UNRESERVED)
    if nbytes <= _HUGE_PAGED_BYTES:  # far fewer faults; a larger one may be written only in spots
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()


def is_on_card(tensor: Tensor) -> bool:
    return true_device(tensor) == CARD


def find_storage(tensor: Tensor) -> Storage | None:
    """None unless it is a plain tensor on the card, and not another's wrapper."""
    if not is_on_card(tensor) or C._functorch.is_functorch_wrapped_tensor(tensor):
        return None
    return vars(tensor.untyped_storage()).get("behind") if C._has_storage(tensor) else None


def storage_of(tensor: Tensor) -> Storage:
    try:
        found: Storage = vars(tensor.untyped_storage())["behind"]
    except KeyError:
        raise Unimplemented(
            "A tensor on the card was made from a raw pointer, as a CUDA extension or DLPack would."
        ) from None
    return found


def bind(tensor: Tensor, storage: Storage, geometry: Geometry, offset: int = 0) -> Tensor:
    """Point a tensor at a storage that is new."""
    if storage.ref:
        address = storage.ref.allocation.address if storage.nbytes else 0
    else:  # it passes for host memory, whose address libraries may read from
        address = storage.bytes().data_ptr()
    untyped = C._construct_storage_from_data_pointer(address, CARD, storage.nbytes)
    untyped.behind = storage
    return set_storage(tensor, untyped, geometry, offset)


def new_tensor(storage: Storage, geometry: Geometry) -> Tensor:
    return bind(C._acc.create_empty_tensor((0,), geometry.dtype), storage, geometry)


def set_storage(tensor: Tensor, storage: UntypedStorage, geometry: Geometry, offset: int) -> Tensor:
    # The CPU's kernel only sets fields, so it serves the card too.
    _SET_STORAGE._op_dk(C.DispatchKey.CPU, tensor, storage, offset, *geometry[:2])
    return tensor


def host_tensor(storage: UntypedStorage, geometry: Geometry, offset: int = 0) -> Tensor:
    return set_storage(torch.empty(0, dtype=geometry.dtype, device=CPU), storage, geometry, offset)


def host_view(tensor: Tensor) -> Tensor:
    """The same elements as a CPU tensor. One that is not on the card is its own."""
    if not is_on_card(tensor):
        return tensor
    data = storage_of(tensor).bytes()
    view = host_tensor(data, Geometry.of(tensor), int(tensor.storage_offset()))
    view = view.conj() if tensor.is_conj() else view
    return view._neg_view() if tensor.is_neg() else view


def require_plain(tensor: Tensor, user: str) -> None:
    is_sparse = tensor.layout not in (torch.strided, torch.jagged)
    kinds = {"Sparse": is_sparse, "Quantized": tensor.is_quantized, "Nested": tensor.is_nested}
    for kind in filter(kinds.get, kinds):
        raise Unimplemented(f"{kind} tensors are not simulated on the card, and {user} needs them.")


def require_room(nbytes: int, name: str) -> None:
    require_host_memory(nbytes, f"Computing {name}", "Add --estimate")


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """An operator's arguments or results, with each tensor replaced."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, list):
        return [map_tensors(function, each) for each in value]
    if isinstance(value, tuple):
        return tuple([map_tensors(function, each) for each in value])
    return value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, value)
    return found


def strided(tensor: Tensor) -> Strided:
    return Strided(tuple(tensor.shape), tensor.stride())


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def element_type(dtype: torch.dtype) -> dtypes.DType:
    """A type that the cost model lacks, such as a complex one, takes one of its size."""
    return dtypes.DTYPE_BY_NAME.get(type_name(dtype)) or _BY_SIZE.get(
        dtype.itemsize, dtypes.float64
    )
