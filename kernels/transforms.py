"""The conversions that the dispatcher inserts around a kernel, each costed and noted."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xpusim.devices import Context, eigen
from xpusim.memory import DType, MemoryDesc, SelectedRows, Tensor

FROM_VIEW = "from a view to a contiguous tensor"


def map_tensors(value: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    """The value with each tensor in it converted."""
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, SelectedRows):
        return replace(value, value=convert(value.value))
    if isinstance(value, dict):
        return {key: map_tensors(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(item, convert) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    found: list[Tensor] = []

    def collect(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(value, collect)
    return found


def contiguous(ctx: Context, view: Tensor) -> Tensor:
    out = _empty_like(ctx, view, view.dtype)
    if out.size:
        ctx.copy(out, view)
    return out


def copied_view(ctx: Context, operator: str, operand: str, view: Tensor) -> Tensor:
    """A contiguous copy, made by a kernel that cannot follow these particular strides."""
    note_conversion(ctx, operator, operand, [FROM_VIEW])
    return contiguous(ctx, view)


def note_conversion(ctx: Context, operator: str, operand: str, steps: list[str]) -> None:
    ctx.note(f"{operator}: '{operand}' was converted {', and '.join(steps)}.")


def cast(ctx: Context, tensor: Tensor, dtype: DType) -> Tensor:
    out = _empty_like(ctx, tensor, dtype)
    eigen.cast(ctx, tensor, out)
    return out


def move(card: Context, tensor: Tensor, destination: Context) -> Tensor:
    """A copy between a card and its host, queued on the card."""
    out = _empty_like(destination, tensor, tensor.dtype)
    card.copy(out, tensor)
    return out


def _empty_like(ctx: Context, tensor: Tensor, dtype: DType) -> Tensor:
    form = tensor.format
    shape = form.dims if isinstance(form, MemoryDesc) else tensor.shape
    out = ctx.empty(shape, dtype, form, name=tensor.buffer.allocation.name)
    return replace(out, shape=tensor.shape, lod=tensor.lod)
