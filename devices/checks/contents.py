"""Checks on what memory holds: whether it was written, as which type, and in which layout."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from xpusim.devices.checks import failed_calls
from xpusim.devices.checks.collector import Checks
from xpusim.devices.checks.operands import subject
from xpusim.devices.request import Access, Request
from xpusim.memory.buffer import Region, Selection
from xpusim.memory.dtypes import DType, bfloat16, float16, float64, int8, int16, int64, uint8
from xpusim.memory.findings import Kind
from xpusim.memory.layouts import Layout
from xpusim.memory.ranges import Extent, Hit
from xpusim.memory.shadow import Content, Image
from xpusim.memory.strides import Strided
from xpusim.memory.tensor import Tensor
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.work import Collective, Permutation, Streaming, Transfer

# The permutation that takes each plain layout to the other.
_TO_OTHER = {Layout.NCHW: (Layout.NHWC, (0, 2, 3, 1)), Layout.NHWC: (Layout.NCHW, (0, 3, 1, 2))}
# Paddle's copying kernels move each of these types as another of its size.
_MOVED_AS = {float64: int64, int16: float16, bfloat16: float16, uint8: int8}


def image_of(layout: Layout | None, shape: Shape) -> Image | None:
    """None where the layout is unknown, or where both plain layouts store the same bytes."""
    if layout is Layout.ONEDNN:
        return Image(layout, shape[1:])
    if layout not in _TO_OTHER or len(shape) != 4:
        return None
    channels = shape[1 if layout is Layout.NCHW else 3]
    return Image(layout, shape[1:]) if 1 < channels < prod(shape[1:]) else None


def write_zero_bits(y: Array) -> None:
    """The `compute` of a fill that may be read as any type, since zero bits are 0 in them all."""
    y.fill(0)


def check(checks: Checks, request: Request) -> None:
    for access in request.accesses:
        has_failed = access.extent and access.allocation.shadow.failed
        if has_failed and failed_calls.check(checks, request, access):
            continue
        if not (access.reads and access.extent and access.extent.exact):
            continue
        region, allocation = access.region, access.allocation
        found = allocation.shadow.contents.query(access.extent)
        if isinstance(region, Selection) and len(found) > 1:
            found = _chosen_contents(region)
        if (unwritten := found.get(None)) and request.phase == "download" and len(found) > 1:
            _report_unwritten(checks, region, access.extent, unwritten)
        elif unwritten:
            part = "which was never written"
            if len(found) > 1 or access.extent.nbytes < allocation.nbytes:
                part = f"but {_count(region, unwritten)} never written"
            message = f"{_reading(request, access)}, {part}."
            checks.report(Kind.UNINITIALIZED_READ, message, allocation)
        written = [(content, hit) for content, hit in found.items() if content]
        for (dtype, _), hit in written:
            if dtype not in (None, region.dtype) and not _carries(request, access, dtype):
                message = (
                    f"{_reading(request, access)} as {region.dtype}, but from element "
                    f"{access.element(hit.first)} it was written as {dtype}."
                )
                site = request.site or allocation.shadow.last_write
                checks.report(Kind.TYPE_MISMATCH, message, allocation, site)
                break
        for (_, image), _ in written:
            if image and (taken_as := _mistaken_layout(request, region, image)):
                message = (
                    f"{_reading(request, access)} as {_named(taken_as)}, "
                    f"but it holds {_named(image.layout)}."
                )
                checks.report(Kind.LAYOUT_MISMATCH, message, allocation)
                break
    if request.elementwise:
        _check_same_layout(checks, request)


def written_by(request: Request) -> list[Content | None]:
    """What each operand will hold, where the launch writes it."""
    carries = request.elementwise or isinstance(request.work, Permutation)
    sources = _sources(request) if carries else []
    carried = _carried_image(request, sources)

    def content(access: Access, extent: Extent) -> Content:
        region = access.region
        if not extent.exact:
            return Content()
        if _moves_bytes(request, region):
            return sources[0][1] if sources else Content()
        stated = image_of(region.layout, region.shape)
        image = stated if region.layout else carried or access.allocation.shadow.declared
        return Content(_type_written(request, region), image)

    return [content(a, a.extent) if a.writes and a.extent else None for a in request.accesses]


def record(request: Request, written: Sequence[Content | None]) -> None:
    for index, access in enumerate(request.accesses):
        if access.extent and (content := written[index]):
            shadow = access.allocation.shadow
            shadow.contents.assign(access.extent, content)
            shadow.last_write = request.origin.site
            if request.phase == "upload":  # the layout was that of these values, not of later ones
                shadow.declared = None


def forget_layout(tensor: Tensor) -> Tensor:
    """The tensor with no stated layout, and with none remembered of its memory."""
    shadow = tensor.buffer.allocation.shadow
    shadow.declared = None
    shadow.contents.relabel(lambda content: Content(content.dtype))
    return tensor.with_layout(None)


def check_output(checks: Checks, tensor: Tensor) -> None:
    """An operator's result must be written throughout."""
    allocation = tensor.buffer.ref.allocation
    if (sole := allocation.shadow.contents.sole) and sole[1] - sole[0] == allocation.nbytes:
        return
    region = tensor.region()
    extent = region.extent().within(0, allocation.nbytes)
    if extent and allocation.live and (hit := allocation.shadow.contents.query(extent).get(None)):
        _report_unwritten(checks, region, extent, hit)


def _chosen_contents(region: Selection) -> dict[Content | None, Hit]:
    """What the index chooses. Nothing is claimed where an estimate lacks its values."""
    values = None
    if index := region.index:
        held = index.buffer.allocation
        if held.storage is None or held.values_absent or not index.in_bounds:
            return {}
        values = index.array()
    allocation, extent = region.buffer.allocation, region.chosen(values)
    extent = extent and extent.within(0, allocation.nbytes)
    return allocation.shadow.contents.query(extent) if extent else {}


def _report_unwritten(checks: Checks, region: Region, extent: Extent, hit: Hit) -> None:
    allocation = region.buffer.allocation
    size = extent.nbytes // region.dtype.itemsize
    message = (
        f"'{allocation.name}' is a result of {size:,} elements, "
        f"but {_count(region, hit)} never written."
    )
    site = allocation.shadow.last_write or allocation.allocated_at
    checks.report(Kind.UNWRITTEN_OUTPUT, message, allocation, site)


def _reading(request: Request, access: Access) -> str:
    return subject(request, Access(access.operand, access.region, True, False))


def _named(layout: Layout) -> str:
    return "a blocked oneDNN format" if layout is Layout.ONEDNN else layout.name


def _count(region: Region, hit: Hit) -> str:
    count, first = -(-hit.nbytes // region.dtype.itemsize), hit.first // region.dtype.itemsize
    return (
        f"element {first:,} was" if count == 1 else f"{count:,} elements, from {first:,} on, were"
    )


def _only_moves(request: Request) -> bool:
    work = request.work
    if isinstance(work, Collective):
        return work.op not in ("all_reduce", "reduce_scatter")
    return isinstance(work, Transfer) or (isinstance(work, Streaming) and work.ops == 0)


def _moves_bytes(request: Request, region: Region) -> bool:
    """As in C, a copy through uint8 is memcpy and a fill with bytes is memset: any type suits."""
    is_fill = len(request.accesses) == 1 and request.accesses[0].writes
    as_bytes = region.dtype == uint8 or (region.dtype == int8 and is_fill)
    return request.untyped or (as_bytes and request.phase != "upload" and _only_moves(request))


def _carries(request: Request, access: Access, held: DType | None) -> bool:
    """Whether a read only moves data of the type held, unchanged, under its own type's name."""
    via = access.region.dtype
    if _moves_bytes(request, access.region):
        return True
    if request.phase == "download" or access.operand == "index":
        return False
    same_size = held is None or _MOVED_AS.get(held) == via
    if isinstance(request.work, Permutation):  # bytes would be torn from their elements
        return same_size or (held is not None and via in (int8, uint8) and held.itemsize == 1)
    return _only_moves(request) and (same_size or via == int8)


def _type_written(request: Request, region: Region) -> DType | None:
    """Data that is carried under another type's name keeps its own; None if that is a mixture."""
    if request.compute is write_zero_bits:
        return None
    if region.dtype != uint8 and region.dtype not in _MOVED_AS.values():
        return region.dtype
    if not (_only_moves(request) or isinstance(request.work, Permutation)):
        return region.dtype
    held = {
        content.dtype if _carries(request, access, content.dtype) else region.dtype
        for access in request.accesses
        if access.reads and access.extent and access.region.dtype == region.dtype
        if access.operand != "index"
        for content in access.allocation.shadow.contents.query(access.extent)
        if content
    }
    return None if len(held) > 1 else next(iter(held), region.dtype)


def _mistaken_layout(request: Request, region: Region, held: Image) -> Layout | None:
    if request.phase == "download" and region.layout is None:
        return None
    order = Strided(region.shape, region.strides).memory_order() if region.strides else ()
    if list(order) != sorted(order):
        return None  # a permuted view's label is that of its own axes, not of its memory
    if stated := image_of(region.layout, region.shape):
        return stated.layout if stated.layout is not held.layout else None
    if region.layout is None and region.strides is None and held.layout in _TO_OTHER:
        # With no label, dimensions in the other layout's order give the mistake away.
        other, axes = _TO_OTHER[held.layout]
        if held.shape != region.shape[1:] == tuple(held.shape[axis - 1] for axis in axes[1:]):
            return other
    return None


def _sources(request: Request) -> list[tuple[Access, Content]]:
    """The inputs that are as large as the output and hold one kind of content throughout."""
    target = request.accesses[-1].region if request.accesses else None
    sources = []
    for access in request.accesses:
        if target and access.reads and access.extent and access.region.size == target.size:
            content, *others = access.allocation.shadow.contents.query(access.extent)
            if content and not others:
                whole = content.image and target.size % prod(content.image.shape) == 0
                in_order = access.region.row_major and target.row_major
                sources.append((access, content if whole and in_order else Content(content.dtype)))
    return sources


def _check_same_layout(checks: Checks, request: Request) -> None:
    images = [(access, content.image) for access, content in _sources(request) if content.image]
    for (first, a), (second, b) in pairwise(images):
        if a.layout is not b.layout:
            message = (
                f"{request.name} pairs the elements of '{first.allocation.name}', which holds "
                f"{_named(a.layout)}, with those of '{second.allocation.name}', which holds "
                f"{_named(b.layout)}."
            )
            checks.report(Kind.LAYOUT_MISMATCH, message, second.allocation)


def _carried_image(request: Request, sources: list[tuple[Access, Content]]) -> Image | None:
    """The layout after an elementwise launch, or a transpose between layouts, is its source's."""
    work = request.work
    image = next((content.image for _, content in sources if content.image), None)
    if image is None or request.elementwise or not isinstance(work, Permutation):
        return image
    other, axes = _TO_OTHER.get(image.layout, (None, None))
    if work.axes == axes and work.shape[1:] == image.shape:
        return image_of(other, tuple(work.shape[axis] for axis in work.axes))
    return None
