"""Copies: uploads and downloads, shown beside the latency, and queued copies, which are in it."""

from collections.abc import Callable, Sequence

import numpy as np

from xpusim.devices.device import Device
from xpusim.devices.launch import submit
from xpusim.devices.request import Request
from xpusim.devices.traversal import elementwise_work
from xpusim.memory.buffer import Region
from xpusim.memory.dtypes import uint8
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.layouts import MemoryDesc
from xpusim.memory.tensor import Tensor
from xpusim.numerics.arrays import Array
from xpusim.sim.work import COPY_ENGINE, PEER, Collective, Streaming, Transfer, Work


def upload(device: Device, tensor: Tensor, fill: Callable[[Array], None]) -> None:
    def store(dst: Array) -> None:
        if isinstance(tensor.format, MemoryDesc):
            values = np.empty(tensor.format.dims, dst.dtype)
            fill(values)
            tensor.format.pack(values, dst)
        elif tensor.dtype.per_byte > 1:
            fill(values := np.empty(tensor.shape, tensor.dtype.numpy))
            np.copyto(dst, tensor.dtype.stored(values))
        else:
            fill(dst)

    request = Request(
        "upload", _array_copy(device, tensor.region(), to_device=True), store, "upload"
    )
    submit(device, device.streams.host, request.on(writes={"dst": tensor}))


def holding(tensor: Tensor, values: Array | None) -> Tensor:
    """The tensor, which takes over an array as its storage, or with None has no values.

    The sanitizer takes it for unwritten until `upload_held`.
    """
    allocation = tensor.buffer.allocation
    if values is None:
        allocation.values_absent = True
    else:
        dtype = tensor.dtype
        if dtype.per_byte == 1 or values.dtype != np.uint8:  # or else they are packed already
            values = dtype.stored(np.asarray(values, dtype.numpy))
        aligned = np.require(values, None, ["C", "A", "W"])
        allocation.storage = aligned.reshape(-1).view(np.uint8)
    return tensor


def upload_held(device: Device, tensors: Sequence[Tensor]) -> None:
    """Record one upload of tensors whose storage is already filled, such as a model's weights."""
    nbytes = sum(tensor.nbytes for tensor in tensors)
    work: Work = Transfer(nbytes, "to_device", blocking=True)
    if device.is_cpu:
        work = Streaming(nbytes, uint8, ops=0)
    request = Request("upload", work, lambda **_: None, "upload")
    writes = {f"dst{index}": tensor for index, tensor in enumerate(tensors)}
    submit(device, device.streams.host, request.on(writes=writes))


def download(device: Device, region: Region) -> Array | None:
    """A card's memory is waited for; the host reads its own as it stands. None in an estimate."""
    if not device.is_cpu:
        writers = sorted(region.buffer.allocation.written_on & device.streams.by_name.keys())
        device.wait([device.streams.by_name[name] for name in writers])
    copies: list[Array] = []
    work = _array_copy(device, region, to_device=False)
    request = Request("download", work, lambda src: copies.append(src.copy()), "download")
    submit(device, device.streams.host, request.on(reads={"src": region}))
    return copies[0] if copies else None


def queued_copy(device: Device, dst: Region, src: Region, *, blocking: bool = False) -> Request:
    if (dst.size, dst.dtype) != (src.size, src.dtype):
        raise InvalidArgument(
            f"Cannot copy {src.size} {src.dtype} elements into {dst.size} of {dst.dtype}."
        )
    name, nbytes = "copy", src.size * src.dtype.itemsize
    if dst.strides and any(
        n > 1 and not step for n, step in zip(dst.shape, dst.strides, strict=True)
    ):
        raise InvalidArgument("Cannot copy into a broadcast view, whose elements share memory.")
    walked, read = dst, src
    if dst.shape != src.shape:  # the elements pair in order, so a contiguous side takes any shape
        walked = dst if src.strides is None else Region(dst.buffer, src.shape)
        read = Region(src.buffer, walked.shape, src.strides)
    work: Work = elementwise_work(src.dtype, 0, walked, read)
    own_src, own_dst = (device.owns(region.buffer.allocation) for region in (src, dst))
    if own_src != own_dst:
        other = getattr((src if own_dst else dst).buffer.ref.owner, "device", None)
        if other and other.is_peer_of(device):
            return peer_copy(device, other, dst, src)
    if own_src != own_dst and not device.is_cpu:
        pinned = getattr((src if own_dst else dst).buffer.ref.owner, "_pins_memory", False)
        work = Transfer(nbytes, "to_device" if own_dst else "to_host", pinned, blocking)
        name = f"copy_{work.direction}"
    request = Request(
        name, work, lambda src, dst: np.copyto(dst, src.reshape(dst.shape)), elementwise=True
    )
    return request.on(reads={"src": src}, writes={"dst": dst})


def peer_copy(
    device: Device, other: Device, dst: Region, src: Region, name: str = "copy_peer"
) -> Request:
    """A copy by this card's copy engine, over the link between it and the other."""
    ranks = device.rank, other.rank
    pair = device.system.with_room_for(max(ranks) + 1).group_of(ranks)
    work = Collective("send_recv", src.size * src.dtype.itemsize, pair, COPY_ENGINE)
    source, target = (PEER, "dst") if other.owns(src.buffer.allocation) else ("src", PEER)

    def move(**arrays: Array) -> None:
        into = arrays[target]
        np.copyto(into, arrays[source].view(into.dtype).reshape(into.shape))

    request = Request(name, work, move, elementwise=True, peer=other)
    return request.on(reads={source: src}, writes={target: dst})


def _array_copy(device: Device, region: Region, *, to_device: bool) -> Work:
    """A NumPy array is pageable, and the call that takes or gives it returns when it is copied."""
    if device.is_cpu:
        return Streaming(region.size, region.dtype, ops=0)
    nbytes = region.size * region.dtype.itemsize
    return Transfer(nbytes, "to_device" if to_device else "to_host", blocking=True)
